/* Lays a ring over the job with reordering, and prints the nodes in the order of the new ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank, size, length;
    char own[MPI_MAX_PROCESSOR_NAME] = "";
    MPI_Comm ring;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 1, &ring);
    MPI_Comm_rank(ring, &rank);
    MPI_Get_processor_name(own, &length);

    char (*all)[sizeof own] = calloc(size, sizeof own);
    MPI_Gather(own, sizeof own, MPI_CHAR, all, sizeof own, MPI_CHAR, 0, ring);
    for (int i = 0; rank == 0 && i < size; i++)
        puts(all[i]);
    free(all);
    return MPI_Finalize();
}
