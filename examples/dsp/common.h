/* What fft.c, pipeline.c and sgemm.c need. */
#include <mpi-ext.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static inline void *dsp_memory(size_t bytes)
{
    void *memory;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, MPIX_DSP_MEMORY, "ddr");
    MPI_Alloc_mem((MPI_Aint)bytes, info, &memory);
    MPI_Info_free(&info);
    return memory;
}

/* Random bits for one element of an array, on which all ranks agree. */
static inline uint32_t noise(int array, int row, int column)
{
    uint64_t bits = (uint64_t)array << 48 | (uint64_t)row << 24 | (uint64_t)column;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 29) * 0x9E3779B97F4A7C15u + 1;
    return (uint32_t)(bits >> 32);
}

/* Prints what all ranks have sent so far, and how much of it passed through an A15. */
static inline void report_traffic(int rank)
{
    MPI_Count own[2], all[2];
    MPIX_Dsp_get_traffic(&own[0], &own[1]);
    MPI_Reduce(own, all, 2, MPI_COUNT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("DMA moved %lld bytes, and the A15s copied %lld\n", (long long)all[0],
               (long long)all[1]);
}
