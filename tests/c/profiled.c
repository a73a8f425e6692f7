/* On 2 ranks, sends short messages with profiling on, and long ones with it off.
 * The tests find the lines of the calls by the labels in their comments. */
#include <mpi.h>
#include <stddef.h>

static char data[100000];

int main(void)
{
    MPI_Comm solver;
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    MPI_Comm_set_name(solver, "the \"solver\"");
    for (int step = 0; step < 3; step++) {
        if (rank == 0)
            MPI_Send(data, 8, MPI_CHAR, 1, 5, solver); /* loop */
        else
            MPI_Recv(data, 8, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, solver, MPI_STATUS_IGNORE);
        MPI_Pcontrol(0);
        MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, !rank, 0, !rank, 0, solver, MPI_STATUS_IGNORE);
        MPI_Pcontrol(1);
    }
    MPI_Send(data, 8, MPI_CHAR, MPI_PROC_NULL, 6, MPI_COMM_WORLD); /* once */
    MPI_Bcast(data, 1, MPI_CHAR, 1, MPI_COMM_WORLD);
    MPI_Pcontrol(0);
    MPI_Bcast(data, sizeof data, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
