/* dma_pairs ROUNDS: each rank swaps messages of 32 to 256 KiB with every rank of the other nodes at once.
 * Their places wander over more DMA memory than a Hyperlink window shows. All must go by RDMA. */
#include "checked_message.h"

#include <mpi-ext.h>

enum { LONGEST = 256 << 10, PLACES = 640, MOST_RANKS = 16 };

/* Successive places lie in different segments, and no two of one round overlap. */
static unsigned char *place(unsigned char *buffer, int round, int slot)
{
    return buffer + (round * 2 * size + slot) * 37 % PLACES * (LONGEST + 128) + round % 2 * 9;
}

static int length(int round, int from, int to)
{
    return LONGEST >> (round + from + to) % 4;
}

int main(int argc, char **argv)
{
    char names[MOST_RANKS][MPI_MAX_PROCESSOR_NAME], own[MPI_MAX_PROCESSOR_NAME] = "";
    unsigned char *buffer;
    int name_length;
    MPI_Count sent = 0, direct, copied;

    init();
    require(argc == 2 && size <= MOST_RANKS, "give the rounds, and at most 16 ranks", 0);
    MPI_Get_processor_name(own, &name_length);
    MPI_Allgather(own, sizeof own, MPI_CHAR, names, sizeof own, MPI_CHAR, MPI_COMM_WORLD);
    MPI_Alloc_mem(PLACES * (LONGEST + 128), MPI_INFO_NULL, &buffer);

    for (int round = 0; round < atoi(argv[1]); round++) {
        MPI_Request requests[2 * MOST_RANKS];
        int count = 0, wrong = 0;
        for (int peer = 0; peer < size; peer++) {
            if (!strcmp(names[peer], own))
                continue;
            unsigned char *out = place(buffer, round, peer), *in = place(buffer, round, size + peer);
            int bytes = length(round, rank, peer);
            fill(out, bytes, (unsigned)((round * size + rank) * size + peer));
            MPI_Irecv(in, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
            MPI_Isend(out, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
            sent += bytes;
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < size; peer++) {
            const unsigned char *in = place(buffer, round, size + peer);
            unsigned key = (unsigned)((round * size + peer) * size + rank);
            int bytes = strcmp(names[peer], own) ? length(round, peer, rank) : 0;
            for (int at = 0; at < bytes; at++)
                wrong |= in[at] ^ byte_at(at, key);
            require(!wrong, "it has the wrong bytes", key);
        }
    }
    MPIX_Dsp_get_traffic(&direct, &copied);
    require(direct == sent, "some went in fragments", 0);
    MPI_Free_mem(buffer);
    puts("checked");
    return MPI_Finalize();
}
