/* The step that outages are most likely to hit: long transfers between buffers in DMA memory. */
#define _POSIX_C_SOURCE 200809L
#include "soak.h"

#include <string.h>
#include <time.h>

/* Now and then stays outside MPI for up to 20 ms. */
static void compute(struct run *run)
{
    if (random_below(&run->own_rng, 4) == 0)
        nanosleep(&(struct timespec){.tv_nsec = 1000L * random_below(&run->own_rng, 20000)}, NULL);
}

/* Each rank sends or puts to the one `shift` ahead. The buffer is then reused at once, and must not
 * change again. */
void long_transfer(struct run *run)
{
    int count = (16 << 10) + (int)random_below(&run->rng, 80 << 10), is_put = (int)random_below(&run->rng, 2);
    int shift = 1 + (int)random_below(&run->rng, (uint32_t)(run->size > 1 ? run->size - 1 : 1));
    int ahead = (run->rank + shift) % run->size, behind = (run->rank + run->size - shift) % run->size;
    uint32_t key = random_below(&run->rng, 1u << 31);
    struct buffer out = {.count = count, .stride = 1}, in = out;
    MPI_Alloc_mem(4 * count, MPI_INFO_NULL, &out.words);
    MPI_Alloc_mem(4 * count, MPI_INFO_NULL, &in.words);
    buffer_fill(&out, 0, count, key, run->rank, 0);
    if (is_put) {
        MPI_Win win;
        run->doing = "a long put";
        MPI_Win_create(in.words, 4 * count, 4, MPI_INFO_NULL, run->comm, &win);
        MPI_Win_fence(0, win);
        MPI_Put(out.words, count, MPI_UINT32_T, ahead, 0, count, MPI_UINT32_T, win);
        compute(run);
        MPI_Win_fence(0, win);
        buffer_check(run, &in, 0, count, key, behind, 0);
        MPI_Win_free(&win);
    } else {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        int done;
        run->doing = "a long message";
        MPI_Irecv(in.words, count, MPI_UINT32_T, behind, 0, run->comm, &requests[0]);
        MPI_Isend(out.words, count, MPI_UINT32_T, ahead, 0, run->comm, &requests[1]);
        MPI_Testall(2, requests, &done, statuses);
        compute(run);
        MPI_Waitall(2, requests, statuses);
        buffer_check(run, &in, 0, count, key, behind, 0);
    }
    run->doing = "reusing a buffer";
    memset(in.words, 0, 4 * (size_t)count);
    MPI_Barrier(run->comm);
    for (int i = 0; i < count; i++)
        require(run, in.words[i] == 0);
    MPI_Free_mem(out.words);
    MPI_Free_mem(in.words);
}
