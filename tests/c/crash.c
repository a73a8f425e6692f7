/* crash KIND [ADDRESS or SECONDS]: on bare metal, the last rank fails in the given way while the
 * others wait for it in a barrier. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int descend(int depth)
{
    volatile char frame[1024] = {0};
    return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}

int main(int argc, char **argv)
{
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) {
        const char *kind = argv[1];
        printf("about to %s\n", kind);
        if (strcmp(kind, "read") == 0)
            return (int)*(volatile uint32_t *)strtoul(argv[2], NULL, 0);
        if (strcmp(kind, "recurse") == 0)
            return descend(0);
        if (strcmp(kind, "trap") == 0)
            __builtin_trap();
        if (strcmp(kind, "abort") == 0)
            MPI_Abort(MPI_COMM_WORLD, 7);
        if (strcmp(kind, "leave") == 0)
            return 0;
        if (strcmp(kind, "touch") == 0)
            ++*(volatile uint32_t *)strtoul(argv[2], NULL, 0);
        if (strcmp(kind, "compute") == 0)
            for (double start = MPI_Wtime(); MPI_Wtime() - start < atof(argv[2]);)
                continue;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
