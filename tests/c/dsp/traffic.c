/* traffic SOURCE TARGET: between two ranks, buffers that only DSPs write and read.
 *
 * Each memory is ddr, msmc or registered. After each kind of call, a rank prints how many buffers
 * it sent with no copy, and whether it copied more than headers. */
#define _GNU_SOURCE
#include "offload.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

enum { BYTES = 256 << 10, HEADERS = 4096, MSMC = 0x0C100000 };

static uint32_t *memory(const char *kind)
{
#ifdef __linux__
    /* A second mapping of the start of CMEM's block of MSMC, which k2mpi knows nothing of. */
    if (strcmp(kind, "registered") == 0) {
        void *alias = mremap(allocate("msmc", BYTES), 0, BYTES, MREMAP_MAYMOVE);
        EXPECT(alias != MAP_FAILED);
        MPIX_Dsp_register(alias, BYTES, MSMC);
        return alias;
    }
#endif
    return allocate(kind, BYTES);
}

static void account(const char *call)
{
    static MPI_Count direct_before, copied_before;
    MPI_Count direct, copied;
    MPIX_Dsp_get_traffic(&direct, &copied);
    printf("%s %d: %g direct%s\n", call, rank, (double)(direct - direct_before) / BYTES,
           copied - copied_before > HEADERS ? ", copies" : "");
    direct_before = direct;
    copied_before = copied;
    /* Or the next call's first fragments could be counted with this one's. */
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    MPI_Request requests[2];
    MPI_Win window;
    init();
    EXPECT(argc > 1);
    uint32_t *words = memory(argv[1 + rank]);

    if (rank == 0) {
        run("fill", ALL, words, BYTES, 1);
        MPI_Isend(words, BYTES, MPI_BYTE, 1, 0, WORLD, &requests[0]);
        start("check", ALL, words, BYTES, 1, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    } else {
        MPI_Recv(words, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        run("check", ALL, words, BYTES, 1);
    }
    account("send");

    run("fill", ALL, words, BYTES, 2 + rank);
    MPI_Bcast(words, BYTES, MPI_BYTE, 0, WORLD);
    run("check", ALL, words, BYTES, 2);
    account("bcast");

    run("fill", ALL, words, BYTES, 4 + rank);
    MPI_Win_create(words, BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    if (rank == 0)
        MPI_Put(words, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    run("check", ALL, words, BYTES, 4);
    account("put");

    run("ping_pong", 2, words, BYTES, 4);
    account("kernels");
    return MPI_Finalize();
}
