/* The topology's SRIO endpoints, such as FPGAs. Include <mpi-ext.h>. */
#ifndef MPI_EXT_ENDPOINT_H
#define MPI_EXT_ENDPOINT_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct MPIX_ABI_Endpoint *MPIX_Endpoint;
typedef struct MPIX_ABI_Ring *MPIX_Ring;
#define MPIX_ENDPOINT_NULL ((MPIX_Endpoint)0)
#define MPIX_RING_NULL ((MPIX_Ring)0)

/* Finds the endpoint that the topology calls `name`. It is not collective. On bare metal it waits
 * until the endpoint answers. The errors of the endpoint, of its rings and of their requests go to
 * the error handler of `comm`, which must outlast them. */
int MPIX_Endpoint_open(const char *name, MPI_Comm comm, MPIX_Endpoint *endpoint);
/* Frees the handle. Its rings and requests go on. */
int MPIX_Endpoint_close(MPIX_Endpoint *endpoint);

/* A rank's writes, reads and doorbells are sent in the order in which it starts them. Each
 * `address` is the endpoint's, and has 32 bits. */

/* NWRITE_R: completes when the endpoint has answered. */
int MPIX_Endpoint_write(MPIX_Endpoint endpoint, MPI_Count address, const void *buf, MPI_Aint size,
                        MPI_Request *request);
/* SWRITE: completes when it has been sent. `address` and `size` are multiples of 8. */
int MPIX_Endpoint_swrite(MPIX_Endpoint endpoint, MPI_Count address, const void *buf, MPI_Aint size,
                         MPI_Request *request);
/* NREAD. */
int MPIX_Endpoint_read(MPIX_Endpoint endpoint, MPI_Count address, void *buf, MPI_Aint size,
                       MPI_Request *request);
/* A doorbell, whose `info` has 16 bits: completes when the endpoint has taken it. */
int MPIX_Endpoint_doorbell(MPIX_Endpoint endpoint, int info, MPI_Request *request);

/* Allocates `count` buffers of `size` bytes, a multiple of 128, and has the channel whose registers
 * are at the endpoint's address `channel` fill them in turn. They are DSP memory: in DDR, unless
 * `info` sets MPIX_DSP_MEMORY to "msmc". */
int MPIX_Ring_open(MPIX_Endpoint endpoint, MPI_Count channel, int count, MPI_Aint size,
                   MPI_Info info, MPIX_Ring *ring);

/* Starts a request for the next block, and at once sets the pointer at `bufptr` to its buffer, so
 * that a kernel can be queued behind the request. The status counts the block's bytes.
 *
 *   a count above 0    the buffer is the program's, until it is released
 *   a count of 0       there is no buffer; with MPI_SUCCESS, the stream has ended
 *   MPI_ERR_TRUNCATE   an overrun: blocks before this one were dropped, and this one is good
 *
 * At the end of the stream the status also says "cancelled", and so a kernel or message that is
 * queued behind the request is cancelled. Cancelling a request also cancels the ring's later ones,
 * and loses no block. */
int MPIX_Ring_next(MPIX_Ring ring, void *bufptr, MPI_Request *request);
/* Lets the endpoint fill a buffer again. Buffers may be released in any order. */
int MPIX_Ring_release(MPIX_Ring ring, const void *buf);
/* The blocks that requests have delivered, and those that have been lost. */
int MPIX_Ring_get_counts(MPIX_Ring ring, MPI_Count *received, MPI_Count *lost);
/* Cancels the ring's requests, stops the stream, and frees all the buffers. If the endpoint does
 * not confirm that it has stopped, this fails and frees nothing. */
int MPIX_Ring_close(MPIX_Ring *ring);

#ifdef __cplusplus
}
#endif

#endif
