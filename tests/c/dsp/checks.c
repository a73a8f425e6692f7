/* Usage: checks KERNEL BYTES [RUNS]
 * Runs a kernel of checks_kernels.c on two cores, with a written buffer of that size. */
#include "offload.h"

enum { INPUT_BYTES = 64 << 10 };

int main(int argc, char **argv)
{
    init();
    MPI_Aint bytes = atoi(argv[2]);
    void *in = memset(allocate("msmc", INPUT_BYTES), 0, INPUT_BYTES);
    MPIX_Dsp_buffer buffers[] = {{memset(allocate("ddr", bytes), 0, (size_t)bytes), bytes, MPIX_DSP_WRITE},
                                 {in, INPUT_BYTES, MPIX_DSP_READ}};
    for (int runs = argc > 3 ? atoi(argv[3]) : 1; runs > 0; runs--) {
        MPI_Request request;
        MPIX_Dsp_offload(argv[1], 0, 2, buffers, 2, NULL, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return finish("passed");
}
