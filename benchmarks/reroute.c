/* reroute STOP: each rank swaps checked messages with every other, in heap and DMA buffers by turns,
 * until the file STOP appears. After each round, rank 0 prints the time of day. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 4096 };

int main(int argc, char **argv)
{
    int rank, size, stops = 0, *buffers[2];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    buffers[0] = malloc(2 * WORDS * sizeof(int));
    MPI_Alloc_mem(2 * WORDS * sizeof(int), MPI_INFO_NULL, &buffers[1]);

    for (int round = 0; !stops; round++) {
        int *out = buffers[round % 2], *in = out + WORDS;
        for (int shift = 1; shift < size; shift++) {
            int to = (rank + shift) % size, from = (rank + size - shift) % size;
            for (int word = 0; word < WORDS; word++)
                out[word] = word ^ (round * size + rank);
            MPI_Sendrecv(out, WORDS, MPI_INT, to, 0, in, WORDS, MPI_INT, from, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            for (int word = 0; word < WORDS; word++)
                if (in[word] != (word ^ (round * size + from)))
                    MPI_Abort(MPI_COMM_WORLD, 3);
        }
        stops = rank == 0 && access(argv[1], F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &stops, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        if (rank == 0) {
            struct timespec now;
            clock_gettime(CLOCK_REALTIME, &now);
            printf("%lld.%06ld\n", (long long)now.tv_sec, now.tv_nsec / 1000);
            fflush(stdout);
        }
    }
    return MPI_Finalize();
}
