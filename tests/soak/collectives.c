/* Collective steps, each in its blocking, non-blocking or persistent form. */
#include "soak.h"

#define CALL(Blocking, Starting, ...)                                                \
    do {                                                                             \
        MPI_Request request;                                                         \
        run->doing = #Blocking;                                                      \
        switch (random_below(&run->rng, 4)) {                                        \
        case 0:                                                                      \
            Starting(__VA_ARGS__, run->comm, &request);                              \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                   \
            break;                                                                   \
        case 1:                                                                      \
            Blocking##_init(__VA_ARGS__, run->comm, MPI_INFO_NULL, &request);        \
            MPI_Start(&request);                                                     \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                   \
            MPI_Request_free(&request);                                              \
            break;                                                                   \
        default:                                                                     \
            Blocking(__VA_ARGS__, run->comm);                                        \
        }                                                                            \
    } while (0)

void movement(struct run *run)
{
    int root = (int)random_below(&run->rng, (uint32_t)run->size), count = random_count(run, run->size);
    int all = count * run->size, mine = count * run->rank, blocks = run->size, first = 0;
    uint32_t key = random_below(&run->rng, 1u << 31);
    struct buffer out = buffer_new(run, all, ANY_LAYOUT), in = buffer_new(run, all, ANY_LAYOUT);
    buffer_fill(&out, 0, all, key, run->rank, 0);
    switch (random_below(&run->rng, 5)) {
    case 0: {
        struct buffer *used = run->rank == root ? &out : &in;
        CALL(MPI_Bcast, MPI_Ibcast, used->words, all, used->item, root);
        buffer_check(run, used, 0, all, key, root, 0);
        blocks = 0;
        break;
    }
    case 1:
        CALL(MPI_Scatter, MPI_Iscatter, out.words, count, out.item, in.words, count, in.item, root);
        buffer_check(run, &in, 0, count, key, root, mine);
        blocks = 0;
        break;
    case 2:
        CALL(MPI_Gather, MPI_Igather, out.words, count, out.item, in.words, count, in.item, root);
        blocks = run->rank == root ? run->size : 0;
        break;
    case 3:
        CALL(MPI_Allgather, MPI_Iallgather, out.words, count, out.item, in.words, count, in.item);
        break;
    default:
        CALL(MPI_Alltoall, MPI_Ialltoall, out.words, count, out.item, in.words, count, in.item);
        first = mine;
    }
    for (int from = 0; from < blocks; from++)
        buffer_check(run, &in, from * count, count, key, from, first);
    buffer_free(run, &out);
    buffer_free(run, &in);
}

/* Composes maps of the form x -> a x + b on 16 bits, which associates but does not commute. */
static uint32_t composed(uint32_t earlier, uint32_t later)
{
    uint32_t scale = later >> 16 | 1;
    return (scale * (earlier >> 16 | 1)) << 16 | ((scale * earlier + later) & 0xFFFF);
}

static void compose(void *earlier, void *later, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((uint32_t *)later)[i] = composed(((uint32_t *)earlier)[i], ((uint32_t *)later)[i]);
}

static uint32_t reduced(MPI_Op op, uint32_t key, int ranks, int index)
{
    uint32_t result = word_of(key, 0, index);
    for (int rank = 1; rank < ranks; rank++) {
        uint32_t next = word_of(key, rank, index), larger = next > result ? next : result;
        result = op == MPI_SUM ? result + next : op == MPI_MAX ? larger : composed(result, next);
    }
    return result;
}

void reduction(struct run *run)
{
    int root = (int)random_below(&run->rng, (uint32_t)run->size), count = random_count(run, run->size);
    int all = count * run->size, results = all, first = 0, ranks = run->size;
    uint32_t key = random_below(&run->rng, 1u << 31), kind = random_below(&run->rng, 3);
    struct buffer out = buffer_new(run, all, DENSE), in = buffer_new(run, all, DENSE);
    MPI_Op op = kind ? MPI_SUM : MPI_MAX;
    if (kind == 2)
        MPI_Op_create(compose, false, &op);
    bool is_in_place = random_below(&run->rng, 3) == 0;
    const void *from = is_in_place ? MPI_IN_PLACE : out.words;
    buffer_fill(&out, 0, all, key, run->rank, 0);
    buffer_fill(&in, 0, is_in_place ? all : 0, key, run->rank, 0);
    switch (random_below(&run->rng, 6)) {
    case 0:
        from = run->rank == root ? from : out.words;
        CALL(MPI_Reduce, MPI_Ireduce, from, in.words, all, in.item, op, root);
        results = run->rank == root ? all : 0;
        break;
    case 1:
        CALL(MPI_Scan, MPI_Iscan, from, in.words, all, in.item, op);
        ranks = run->rank + 1;
        break;
    case 2:
        CALL(MPI_Exscan, MPI_Iexscan, from, in.words, all, in.item, op);
        ranks = run->rank, results = ranks ? all : 0;
        break;
    case 3:
        CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, in.words, count, in.item, op);
        results = count, first = count * run->rank;
        break;
    default:
        CALL(MPI_Allreduce, MPI_Iallreduce, from, in.words, all, in.item, op);
    }
    for (int i = 0; i < results; i++)
        require(run, in.words[i] == reduced(op, key, ranks, first + i));
    if (kind == 2)
        MPI_Op_free(&op);
    buffer_free(run, &out);
    buffer_free(run, &in);
}
