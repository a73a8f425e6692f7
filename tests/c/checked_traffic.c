/* checked_traffic heap|dma|both ROUNDS BYTES: in each round, every rank swaps a checked message of
 * BYTES with every other, with short ones before and behind it that must keep their order. All then
 * sum a number. `both` takes heap and DMA buffers in turn. */
#include "checked_message.h"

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
    EXPECT(argc == 4);
    int rounds = atoi(argv[2]), bytes = atoi(argv[3]), room = (bytes + SHORT + 256) / 128 * 128;
    heap = new_buffer(2 * room);
    MPI_Alloc_mem(2 * room, MPI_INFO_NULL, &dma);

    for (int round = 0; round < rounds; round++) {
        int sum, own = rank + round;
        for (int shift = 1; shift < size; shift++) {
            int is_dma = strcmp(argv[1], "both") ? !strcmp(argv[1], "dma") : (round + shift) % 2;
            unsigned char *buffer = is_dma ? dma : heap;
            swap(buffer, buffer + room, bytes, round, shift);
        }
        MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        EXPECT(sum == size * (size - 1) / 2 + size * round);
    }
    MPI_Free_mem(dma);
    free(heap);
    if (rank == 0)
        puts("checked");
    return MPI_Finalize();
}
