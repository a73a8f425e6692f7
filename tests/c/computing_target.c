/* Rank 1 computes, with no MPI call, until rank 0 has sent it a long message and has changed its
 * window. Meanwhile rank 0 asks it, as fast as it can, how far it has got. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 50000, ROUNDS = 100000 };
enum { IS_DONE, PROGRESS };

static int message[COUNT];

int main(int argc, char **argv)
{
    static volatile int words[2];
    int rank, seen = 0, one = 1, wrong = 0;
    MPI_Request request;
    MPI_Win window;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create((void *)words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 1) {
        double sum = 0;
        MPI_Irecv(message, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
        while (!words[IS_DONE]) {
            void *volatile block = malloc(1 + words[PROGRESS] % 500);
            free(block);
            sum += 0.5;
            words[PROGRESS]++;
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++)
            wrong += message[i] != i;
        printf("%d wrong\n", wrong + (2 * sum != words[PROGRESS]));
    } else {
        for (int i = 0; i < COUNT; i++)
            message[i] = i;
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Ssend(message, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        for (int first = -1; first < 0 || seen < first + ROUNDS; first = first < 0 ? seen : first) {
            MPI_Fetch_and_op(NULL, &seen, MPI_INT, 1, PROGRESS, MPI_NO_OP, window);
            MPI_Win_flush(1, window);
        }
        MPI_Accumulate(&one, 1, MPI_INT, 1, IS_DONE, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(1, window);
    }
    MPI_Win_free(&window);
    return MPI_Finalize();
}
