/* Each rank's DSPs scale one block while another arrives from the rank before. */
#include <mpi-ext.h>
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 65536 };

int main(int argc, char **argv)
{
    int rank, ranks;
    float *mine, *theirs, factor = 2;
    MPI_Info info;
    MPI_Request requests[2];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Info_create(&info);
    MPI_Info_set(info, MPIX_DSP_MEMORY, "ddr");
    MPI_Alloc_mem(COUNT * sizeof *mine, info, &mine);
    MPI_Alloc_mem(COUNT * sizeof *theirs, info, &theirs);
    MPI_Info_free(&info);
    for (int i = 0; i < COUNT; i++)
        mine[i] = (float)(rank + i);

    MPIX_Dsp_buffer buffer = {mine, COUNT * sizeof *mine, MPIX_DSP_WRITE};
    MPIX_Dsp_offload("scale", 0, MPIX_DSP_ALL_CORES, &buffer, 1, &factor, sizeof factor,
                     MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(theirs, COUNT, MPI_FLOAT, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);

    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Isend(mine, COUNT, MPI_FLOAT, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    printf("rank %d got %g to %g\n", rank, theirs[0], theirs[COUNT - 1]);

    MPI_Free_mem(mine);
    MPI_Free_mem(theirs);
    return MPI_Finalize();
}
