/* The K2H's DSPs: memory that they share, and kernels as requests. Include <mpi-ext.h>. */
#ifndef MPI_EXT_DSP_H
#define MPI_EXT_DSP_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This library takes DSP memory wherever it takes a buffer. */
#define MPIX_DSP_AWARE_SUPPORT 1
/* 1 if this rank is running on a K2H, real or virtual, and otherwise 0. */
int MPIX_Query_dsp_support(void);

/* The info key with which MPI_Alloc_mem gives DSP memory. Its value is "ddr" or "msmc". */
#define MPIX_DSP_MEMORY "k2mpi_dsp_memory"

/* Makes DSP memory of contiguous, coherent memory that the program has mapped, such as CMEM's. */
int MPIX_Dsp_register(void *base, MPI_Aint size, MPI_Count physical_address);
int MPIX_Dsp_deregister(void *base);

/* How many of the node's cores are this rank's. */
int MPIX_Dsp_get_cores(int *count);

#define MPIX_DSP_READ 1
#define MPIX_DSP_WRITE 2 /* and read */
typedef struct {
    const void *base;
    MPI_Aint size;
    int access;
} MPIX_Dsp_buffer;

#define MPIX_DSP_ALL_CORES (-1)

/* Starts a kernel on `cores` of the rank's cores, from `first_core` on. It gets the buffers, which
 * are DSP memory, and a copy of the arguments. Its messages are the rank's on `comm`. */
int MPIX_Dsp_offload(const char *kernel, int first_core, int cores, const MPIX_Dsp_buffer buffers[],
                     int buffer_count, const void *arguments, int argument_size, MPI_Comm comm,
                     MPI_Request *request);

/* MPIX_Dsp_offload, MPI_Isend and MPI_Irecv, queued to start once all the requests in `after` have
 * completed. Those remain the program's, to wait for or to free at any time. If one of them fails or
 * is cancelled, the new request ends likewise without starting. */
int MPIX_Dsp_offload_after(int after_count, const MPI_Request after[], const char *kernel,
                           int first_core, int cores, const MPIX_Dsp_buffer buffers[],
                           int buffer_count, const void *arguments, int argument_size,
                           MPI_Comm comm, MPI_Request *request);
int MPIX_Dsp_isend_after(int after_count, const MPI_Request after[], const void *buf, int count,
                         MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request *request);
int MPIX_Dsp_irecv_after(int after_count, const MPI_Request after[], void *buf, int count,
                         MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
                         MPI_Request *request);

/* The bytes that this rank has sent over hlink and srio with no copy, and those that it has copied
 * into and out of their rings and bounce buffers, headers included. */
int MPIX_Dsp_get_traffic(MPI_Count *direct, MPI_Count *copied);

#ifdef __cplusplus
}
#endif

#endif
