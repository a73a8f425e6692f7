/* The ranks' side of fft_kernels.c. */
#include <complex.h>

#include "common.h"

/* Transforms `rows` rows of n points into the columns of `to`. The rows are in `blocks` runs of
 * columns, end to end. */
static inline void fft_rows(float complex *to, const float complex *from, int n, int rows, int blocks)
{
    MPI_Aint bytes = (MPI_Aint)sizeof *to * rows * n;
    MPIX_Dsp_buffer buffers[] = {{from, bytes, MPIX_DSP_READ}, {to, bytes, MPIX_DSP_WRITE}};
    uint32_t sizes[] = {(uint32_t)n, (uint32_t)rows, (uint32_t)blocks};
    MPI_Request request;
    MPIX_Dsp_offload("fft_rows", 0, MPIX_DSP_ALL_CORES, buffers, 2, sizes, sizeof sizes,
                     MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
