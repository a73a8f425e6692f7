/* lease ROLE ...: jobs that show who can write to a rank's DMA memory. A GATE is a file to wait for.
 *   late GATE            the last rank puts into the window of rank 0, which prints its process ID first
 *   keep GATE MEMORY     rank 0 fills some plain, ddr or msmc memory, and checks it afterwards
 *   outlive GATE MEMORY  the same, having finalised
 */
#include "dsp/offload.h"
#include "waiting.h"

enum { BYTES = 4 << 20 };

static void put_late(const char *gate)
{
    static char junk[1 << 16];
    char *base;
    MPI_Win window;
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    memset(junk, 0xEE, sizeof junk);
    MPI_Win_lock_all(0, window);
    if (rank == size - 1) {
        MPI_Put(junk, sizeof junk, MPI_BYTE, 0, 0, sizeof junk, MPI_BYTE, window);
        MPI_Win_flush(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("process %d waits\n", (int)getpid());
    await_file(gate);
    if (rank == size - 1) {
        MPI_Put(junk, sizeof junk, MPI_BYTE, 0, BYTES / 2, sizeof junk, MPI_BYTE, window);
        MPI_Win_flush(0, window);
        touch("landed");
    }
    pause();
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    if (strcmp(argv[1], "late") == 0)
        put_late(argv[2]);

    unsigned char *memory, mark = (unsigned char)argv[1][0];
    int outlives = strcmp(argv[1], "outlive") == 0;
    int bytes = strcmp(argv[3], "msmc") == 0 ? 8192 : BYTES;
    if (strcmp(argv[3], "plain") == 0)
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory);
    else
        memory = (unsigned char *)allocate(argv[3], bytes);
    memset(memory, mark, (size_t)bytes);
    if (outlives)
        MPI_Finalize();
    if (rank == 0) {
        puts("filled");
        await_file(argv[2]);
        int changed = 0;
        for (int at = 0; at < bytes; at++)
            changed += memory[at] != mark;
        printf("%d bytes changed\n", changed);
    }
    return outlives ? 0 : MPI_Finalize();
}
