/* k2dsp.h: what a kernel for the K2H's DSPs can use, besides <math.h>, <stdio.h> and <string.h>. */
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

/* If dsp_timeout is set, gives the kernel that long again before it counts as hung. */
void k2dsp_alive(void);

/* Stops all the kernel's cores, and fails the rank's request with this printf-style text. */
void k2dsp_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* The core's clock cycles, from an arbitrary start. */
uint64_t k2dsp_cycles(void);

/* Waits for all the kernel's cores. What each wrote to the kernel's buffers before it, by stores or
 * by copies, all can read after it. The kernel fails if one of them returns instead. */
void k2dsp_barrier(const k2dsp_call *call);

/* All the kernel's cores call one of these with the same count. Each value is replaced by its sum,
 * minimum or maximum over the cores, taken in their order. Buffers are not synchronised. */
typedef enum { K2DSP_SUM, K2DSP_MIN, K2DSP_MAX } k2dsp_op;
void k2dsp_reduce_int32(const k2dsp_call *call, int32_t *values, uint32_t count, k2dsp_op op);
void k2dsp_reduce_int64(const k2dsp_call *call, int64_t *values, uint32_t count, k2dsp_op op);
void k2dsp_reduce_float(const k2dsp_call *call, float *values, uint32_t count, k2dsp_op op);
void k2dsp_reduce_double(const k2dsp_call *call, double *values, uint32_t count, k2dsp_op op);

/* Scratch is the core's own L2 memory, which is the fastest. This takes some until the kernel
 * returns. It starts a cache line and is not cleared. The kernel fails if too little is left. */
void *k2dsp_scratch(uint32_t bytes);
uint32_t k2dsp_scratch_left(void);

/* Starts a copy by EDMA, between any of DDR, MSMC and L2. Until it has been waited for, leave the
 * source unchanged, and the cache lines of the destination alone. The library maintains the caches.
 * The two must not overlap. Copies run in no order, and all have ended when the kernel has. */
typedef uint32_t k2dsp_copy_id;
#define K2DSP_NO_COPY 0 /* waiting for this returns at once */
k2dsp_copy_id k2dsp_copy(void *to, const void *from, uint32_t bytes);
/* A stride is the bytes from the start of one row to the start of the next. */
k2dsp_copy_id k2dsp_copy_2d(void *to, uint32_t to_stride, const void *from, uint32_t from_stride,
                            uint32_t row_bytes, uint32_t rows);
void k2dsp_copy_wait(k2dsp_copy_id copy);

/* For cores that share memory by a protocol of their own. Both act on every cache line that holds
 * any of the bytes, and have finished when they return. Invalidating may lose stores to those lines.
 * Like an eviction, either may write other lines back. A line may change writers only after a signal
 * that is not in it: a message, a reduction, or a flag in another line. */
void k2dsp_write_back(const void *data, uint32_t bytes);
void k2dsp_invalidate(const void *data, uint32_t bytes);

/* Messages are untyped bytes. The kernel's rank sends and receives them, on the communicator that
 * the kernel was started on. Those in the rank's DSP memory move in place, so there a receive buffer
 * must be whole cache lines or end with its block. Those in L2, and those with a stride, are copied
 * through DDR. Each result is 0 or an MPI error class. */
typedef int k2dsp_request;
typedef struct {
    int source, tag;
    uint32_t bytes;
} k2dsp_status;

k2dsp_request k2dsp_isend(const void *data, uint32_t bytes, int rank, int tag);
k2dsp_request k2dsp_irecv(void *data, uint32_t room, int rank, int tag);
/* The message is the rows, end to end. */
k2dsp_request k2dsp_isend_2d(const void *data, uint32_t stride, uint32_t row_bytes, uint32_t rows,
                             int rank, int tag);
k2dsp_request k2dsp_irecv_2d(void *data, uint32_t stride, uint32_t row_bytes, uint32_t rows,
                             int rank, int tag);
/* `status` may be null. Returns MPI_ERR_REQUEST if the message never started, because
 * K2DSP_MAX_MESSAGES others were pending. */
int k2dsp_wait(k2dsp_request request, k2dsp_status *status);
int k2dsp_send(const void *data, uint32_t bytes, int rank, int tag);
int k2dsp_recv(void *data, uint32_t room, int rank, int tag, k2dsp_status *status);

#endif
