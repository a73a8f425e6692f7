/* Short ways to use the kernels of kernels.c. */
#include <mpi-ext.h>
#include <stdint.h>

#include "../c_api.h"

#define ALL MPIX_DSP_ALL_CORES

static inline int try_allocate(const char *memory, MPI_Aint bytes, void *base)
{
    MPI_Info info = info_of(MPIX_DSP_MEMORY, memory);
    int code = MPI_Alloc_mem(bytes, info, base);
    MPI_Info_free(&info);
    return code;
}

static inline uint32_t *allocate(const char *memory, MPI_Aint bytes)
{
    uint32_t *words;
    EXPECT(try_allocate(memory, bytes, &words) == MPI_SUCCESS);
    return words;
}

/* All kernels but `check` may write their buffer. */
static inline int start(const char *kernel, int cores, void *base, MPI_Aint bytes, int32_t argument,
                        MPI_Request *request)
{
    MPIX_Dsp_buffer buffer = {base, bytes, strcmp(kernel, "check") ? MPIX_DSP_WRITE : MPIX_DSP_READ};
    return MPIX_Dsp_offload(kernel, 0, cores, &buffer, 1, &argument, sizeof argument, WORLD, request);
}

static inline int run(const char *kernel, int cores, void *base, MPI_Aint bytes, int32_t argument)
{
    MPI_Request request;
    int code = start(kernel, cores, base, bytes, argument, &request);
    return code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static inline int has_pattern(const uint32_t *words, MPI_Aint bytes, uint32_t key)
{
    for (uint32_t i = 0; i < (uint32_t)bytes / 4; i++)
        if (words[i] != key + i)
            return 0;
    return 1;
}
