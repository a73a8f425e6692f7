/* On 6 ranks, hangs in a different way on each. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    int rank, value = 0, is_done = 0;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(world, &rank);
    puts("ready");
    switch (rank) {
    case 0:
        MPI_Recv(&value, 1, MPI_INT, 1, 5, world, MPI_STATUS_IGNORE);
        break;
    case 1:
        MPI_Ssend(&value, 1, MPI_INT, 0, 6, world);
        break;
    case 2:
        MPI_Probe(MPI_ANY_SOURCE, 7, world, MPI_STATUS_IGNORE);
        break;
    case 3:
        MPI_Irecv(&value, 1, MPI_INT, 5, MPI_ANY_TAG, world, &request);
        while (!is_done) {
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
            usleep(1000);
        }
        break;
    case 4:
        MPI_Bcast(&value, 1, MPI_INT, 0, world);
        break;
    default:
        for (;;)
            pause();
    }
    return MPI_Finalize();
}
