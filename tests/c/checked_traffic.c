/* checked_traffic heap|dma|both ROUNDS BYTES [FILE]: in each round, every rank swaps a checked message of
 * BYTES with every other, with short ones before and behind it that must keep their order. All then
 * sum a number. `both` takes heap and DMA buffers in turn. With FILE it says "running" after
 * one round, and the rounds count only once that file exists. */
#include "checked_message.h"

#include <unistd.h>

enum { SHORT = 24 };

static unsigned key_of(int round, int from, int to, int part)
{
    return (unsigned)(((round * size + from) * size + to) * 3 + part);
}

static void swap(unsigned char *out, unsigned char *in, int bytes, int round, int shift)
{
    int to = (rank + shift) % size, from = (rank + size - shift) % size;
    unsigned char before[SHORT], behind[SHORT], *parts[] = {before, out, behind};
    int lengths[] = {SHORT, bytes, SHORT};
    MPI_Request requests[3];
    MPI_Status statuses[3];

    for (int part = 0; part < 3; part++) {
        fill(parts[part], lengths[part], key_of(round, rank, to, part));
        MPI_Isend(parts[part], lengths[part], MPI_BYTE, to, 0, MPI_COMM_WORLD, &requests[part]);
    }
    for (int part = 0; part < 3; part++)
        receive_checked(in, lengths[part], from, key_of(round, from, rank, part));
    MPI_Waitall(3, requests, statuses);
}

int main(int argc, char **argv)
{
    unsigned char *heap, *dma;

    init();
    EXPECT(argc == 4 || argc == 5);
    int rounds = atoi(argv[2]), bytes = atoi(argv[3]), room = (bytes + SHORT + 256) / 128 * 128;
    heap = new_buffer(2 * room);
    MPI_Alloc_mem(2 * room, MPI_INFO_NULL, &dma);

    for (int round = 0; round < rounds; round++) {
        int sums[2], own[] = {rank + round, rank == 0 && argc == 5 && access(argv[4], F_OK)};
        for (int shift = 1; shift < size; shift++) {
            int is_dma = strcmp(argv[1], "both") ? !strcmp(argv[1], "dma") : (round + shift) % 2;
            unsigned char *buffer = is_dma ? dma : heap;
            swap(buffer, buffer + room, bytes, round, shift);
        }
        MPI_Allreduce(own, sums, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        EXPECT(sums[0] == size * (size - 1) / 2 + size * round);
        rounds += sums[1];
        if (rank == 0 && round == 0 && argc == 5)
            puts("running");
    }
    MPI_Free_mem(dma);
    free(heap);
    if (rank == 0)
        puts("checked");
    return MPI_Finalize();
}
