/* k2dsp.h: what a kernel for the K2H's DSPs can use. It needs no C library. */
#ifndef K2DSP_H
#define K2DSP_H

#include <stddef.h>
#include <stdint.h>

#define K2DSP_LINE 128 /* bytes in a cache line; no two writers may share one */
#define K2DSP_MAX_BUFFERS 8
#define K2DSP_MAX_MESSAGES 4 /* that one core may have under way */

/* As in mpi.h. */
#define K2DSP_ANY_SOURCE (-1)
#define K2DSP_ANY_TAG (-2)
#define K2DSP_PROC_NULL (-3)

typedef struct {
    void *data;
    uint32_t bytes;
} k2dsp_buffer;

/* A kernel's arguments. Every core gets the same, apart from `core`. */
typedef struct {
    int core, cores; /* this core's place among those that run the kernel, and their number */
    int rank, ranks; /* in the communicator that the kernel was started on */
    int buffer_count;
    k2dsp_buffer buffers[K2DSP_MAX_BUFFERS];
    const void *arguments; /* aligned for any type */
    uint32_t argument_bytes;
} k2dsp_call;

/* A kernel returns 0. Anything else fails the rank's request. */
typedef struct {
    const char *name;
    int (*run)(const k2dsp_call *call);
} k2dsp_kernel;

/* One file of an image lists its kernels: K2DSP_KERNELS(K2DSP_KERNEL(a), K2DSP_KERNEL(b)); */
#define K2DSP_KERNEL(function) {#function, function}
#define K2DSP_KERNELS(...) const k2dsp_kernel k2dsp_kernels[] = {__VA_ARGS__, {NULL, NULL}}
extern const k2dsp_kernel k2dsp_kernels[];

typedef struct {
    uint32_t first, end;
} k2dsp_range;

/* This core's part of the items from `first` up to `end`, in an array that starts a cache line.
 * The parts are as equal as they can be without sharing a line. */
k2dsp_range k2dsp_share(const k2dsp_call *call, uint32_t first, uint32_t end, uint32_t item_bytes);

/* Gives the kernel another dsp_timeout before it counts as hung. */
void k2dsp_alive(void);

/* Messages are untyped bytes. The kernel's rank sends and receives them, on the communicator that
 * the kernel was started on. They must lie in the rank's DSP memory, and a receive buffer must be
 * whole cache lines or end with its block. Each result is 0 or an MPI error class. */
typedef int k2dsp_request;
typedef struct {
    int source, tag;
    uint32_t bytes;
} k2dsp_status;

k2dsp_request k2dsp_isend(const void *data, uint32_t bytes, int rank, int tag);
k2dsp_request k2dsp_irecv(void *data, uint32_t room, int rank, int tag);
/* `status` may be null. Returns MPI_ERR_REQUEST if the message never started, because
 * K2DSP_MAX_MESSAGES others were pending. */
int k2dsp_wait(k2dsp_request request, k2dsp_status *status);
int k2dsp_send(const void *data, uint32_t bytes, int rank, int tag);
int k2dsp_recv(void *data, uint32_t room, int rank, int tag, k2dsp_status *status);

#endif
