/* The one-sided step. A window has `count` words of data, and then a counter. */
#include "soak.h"

enum epoch { FENCE, LOCK, LOCK_ALL, EPOCHS };

static void open_epoch(enum epoch epoch, int target, MPI_Win win)
{
    if (epoch == FENCE)
        MPI_Win_fence(0, win);
    else if (epoch == LOCK)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    else
        MPI_Win_lock_all(0, win);
}

static void close_epoch(struct run *run, enum epoch epoch, int target, MPI_Win win)
{
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    else if (epoch == LOCK)
        MPI_Win_unlock(target, win);
    else
        MPI_Win_unlock_all(win);
    MPI_Barrier(run->comm);
}

/* Each rank writes to the one `shift` ahead, and then reads what the one behind it was sent. */
static void put_and_get(struct run *run, int count, MPI_Win win)
{
    int shift = (int)random_below(&run->rng, (uint32_t)run->size);
    int ahead = (run->rank + shift) % run->size, behind = (run->rank + run->size - 1) % run->size;
    uint32_t key = random_below(&run->rng, 1u << 31);
    enum epoch first = random_below(&run->rng, EPOCHS), second = random_below(&run->rng, EPOCHS);
    struct buffer out = buffer_new(run, count, ANY_LAYOUT), in = buffer_new(run, count, ANY_LAYOUT);
    run->doing = "puts and gets";
    buffer_fill(&out, 0, count, key, run->rank, 0);
    open_epoch(first, ahead, win);
    MPI_Put(out.words, count, out.item, ahead, 0, count, MPI_UINT32_T, win);
    close_epoch(run, first, ahead, win);
    open_epoch(second, behind, win);
    MPI_Get(in.words, count, in.item, behind, 0, count, MPI_UINT32_T, win);
    close_epoch(run, second, behind, win);
    buffer_check(run, &in, 0, count, key, (behind + run->size - shift) % run->size, 0);
    buffer_free(run, &out);
    buffer_free(run, &in);
}

static void take_tickets(struct run *run, int counter, MPI_Win win)
{
    int root = (int)random_below(&run->rng, (uint32_t)run->size);
    enum epoch epoch = random_below(&run->rng, EPOCHS);
    uint32_t one = 1, ticket;
    run->doing = "MPI_Fetch_and_op";
    open_epoch(epoch, root, win);
    MPI_Fetch_and_op(&one, &ticket, MPI_UINT32_T, root, counter, MPI_SUM, win);
    close_epoch(run, epoch, root, win);
    require(run, ticket < (uint32_t)run->size);
    uint64_t taken = (uint64_t)1 << ticket;
    MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_UINT64_T, MPI_BOR, run->comm);
    require(run, taken == UINT64_MAX >> (64 - run->size));
}

void window(struct run *run)
{
    int count = random_count(run, 1), bytes = 4 * (count + 1);
    struct buffer memory = buffer_new(run, count + 1, DENSE);
    uint32_t *words = memory.words;
    MPI_Win win;
    if (random_below(&run->rng, 2))
        MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, run->comm, &words, &win);
    else
        MPI_Win_create(words, bytes, 4, MPI_INFO_NULL, run->comm, &win);
    open_epoch(LOCK, run->rank, win);
    words[count] = 0;
    close_epoch(run, LOCK, run->rank, win);
    put_and_get(run, count, win);
    take_tickets(run, count, win);
    MPI_Win_free(&win);
    buffer_free(run, &memory);
}
