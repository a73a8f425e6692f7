/* all_pairs LARGEST: every rank sends every other a checked message of each size up to LARGEST.
 * Each rank then prints how many bytes it had from each peer. */
#include "checked_message.h"

/* Around a cache line, a packet, the start of DMA, the eager limit, a fragment and a ring. */
static const int sizes[] = {0,    1,     8,     57,    255,    256,    257,        4095,
                            4097, 16384, 16385, 32769, 131072, 300001, (1 << 20) + 1, 4 << 20};

int main(int argc, char **argv)
{
    int largest = atoi(argv[1]);
    long total = 0;
    init();
    EXPECT(argc > 1);
    unsigned char *out = new_buffer(largest), *in = new_buffer(largest);

    for (int step = 0; step < (int)(sizeof sizes / sizeof *sizes) && sizes[step] <= largest; step++) {
        for (int shift = 1; shift < size; shift++) {
            int to = (rank + shift) % size, from = (rank + size - shift) % size;
            MPI_Request request;
            fill(out, sizes[step], (unsigned)((step * size + rank) * size + to));
            MPI_Isend(out, sizes[step], MPI_BYTE, to, 0, MPI_COMM_WORLD, &request);
            receive_checked(in, sizes[step], from, (unsigned)((step * size + from) * size + rank));
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        total += sizes[step];
    }
    printf("checked %ld\n", total);
    return MPI_Finalize();
}
