/* Long collectives, with their results checked.
 * Usage: long_collectives CALL BYTES    one call, such as bcast, and no other traffic
 *        long_collectives all BYTES     every call, in every form, on several communicators */
#include "c_api.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };

static int *in, *out, words, form, me, ranks;
static MPI_Comm comm;

/* Calls MPI_Bcast, MPI_Ibcast or MPI_Bcast_init, and so on. */
#define CALL(Name, name, ...)                                                                      \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        if (form == BLOCKING) {                                                                    \
            MPI_##Name(__VA_ARGS__, comm);                                                         \
        } else if (form == NONBLOCKING) {                                                          \
            MPI_I##name(__VA_ARGS__, comm, &request);                                              \
        } else {                                                                                   \
            MPI_##Name##_init(__VA_ARGS__, comm, MPI_INFO_NULL, &request);                         \
            MPI_Start(&request);                                                                   \
        }                                                                                          \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                     \
        if (form == PERSISTENT)                                                                    \
            MPI_Request_free(&request);                                                            \
    } while (0)

static int operand(int of, int at)
{
    return at % 9973 * (of + 1);
}

static int sum(int at)
{
    return at % 9973 * (ranks * (ranks + 1) / 2);
}

static void fill(void)
{
    for (int at = 0; at < words; at++) {
        in[at] = operand(me, at);
        out[at] = -1;
    }
}

static void use(MPI_Comm next)
{
    comm = next;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
}

static void bcast(int root)
{
    fill();
    CALL(Bcast, bcast, in, words, MPI_INT, root);
    for (int at = 0; at < words; at++)
        EXPECT(in[at] == operand(root, at));
}

static void allreduce(MPI_Op op, int in_place)
{
    int *result = in_place ? in : out;

    fill();
    CALL(Allreduce, allreduce, in_place ? MPI_IN_PLACE : in, result, words, MPI_INT, op);
    for (int at = 0; at < words; at++)
        EXPECT(result[at] == sum(at));
}

static void allgather(void)
{
    int each = words / ranks;

    fill();
    CALL(Allgather, allgather, in, each, MPI_INT, out, each, MPI_INT);
    for (int at = 0; at < each * ranks; at++)
        EXPECT(out[at] == operand(at / each, at % each));
}

static void reduce(int root)
{
    fill();
    CALL(Reduce, reduce, in, out, words, MPI_INT, MPI_SUM, root);
    for (int at = 0; at < words; at++)
        EXPECT(out[at] == (me == root ? sum(at) : -1));
}

static void reduce_scatter(void)
{
    int each = words / ranks;

    fill();
    CALL(Reduce_scatter_block, reduce_scatter_block, in, out, each, MPI_INT, MPI_SUM);
    for (int at = 0; at < each; at++)
        EXPECT(out[at] == sum(me * each + at));
}

/* Blocks grow with the rank, from none at rank 0. */
static void uneven_blocks(void)
{
    int counts[ranks], starts[ranks];

    for (int of = 0; of < ranks; of++) {
        counts[of] = of * (2 * words / ranks / ranks);
        starts[of] = of ? starts[of - 1] + counts[of - 1] : 0;
    }
    fill();
    CALL(Reduce_scatter, reduce_scatter, in, out, counts, MPI_INT, MPI_SUM);
    CALL(Allgatherv, allgatherv, out, counts[me], MPI_INT, in, counts, starts, MPI_INT);
    for (int at = 0; at < starts[ranks - 1] + counts[ranks - 1]; at++)
        EXPECT(in[at] == sum(at));
}

static void add(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int at = 0; at < *count; at++)
        ((int *)right)[at] += ((int *)left)[at];
}

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(right, left, (size_t)*count * sizeof(int));
}

static void users_operations(void)
{
    MPI_Op op;

    MPI_Op_create(add, 1, &op);
    allreduce(op, form % 2);
    MPI_Op_free(&op);
    MPI_Op_create(keep_left, 0, &op);
    fill();
    CALL(Allreduce, allreduce, in, out, words, MPI_INT, op);
    for (int at = 0; at < words; at++)
        EXPECT(out[at] == operand(0, at));
    MPI_Op_free(&op);
}

/* A sum that rounds has the same bits on every rank, each time that it is made in one form. */
static void same_bits(void)
{
    float *mine = (float *)in, *total = (float *)out, *first = malloc((size_t)words * sizeof(float));

    for (int at = 0; at < words; at++)
        mine[at] = 1.0f / (float)(me + at % 101 + 3);
    for (form = 0; form < FORMS; form++) {
        CALL(Allreduce, allreduce, mine, first, words, MPI_FLOAT, MPI_SUM);
        MPI_Bcast(first, words, MPI_FLOAT, 0, comm);
        CALL(Allreduce, allreduce, mine, total, words, MPI_FLOAT, MPI_SUM);
        EXPECT(!memcmp(first, total, (size_t)words * sizeof(float)));
    }
    free(first);
}

/* Two persistent calls are in flight together, and are started again with other data. */
static void restarted_together(void)
{
    int *copy = malloc((size_t)words * sizeof(int));
    MPI_Request requests[2];

    MPI_Allreduce_init(in, out, words, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &requests[0]);
    MPI_Bcast_init(copy, words, MPI_INT, ranks - 1, comm, MPI_INFO_NULL, &requests[1]);
    for (int turn = 1; turn <= 2; turn++) {
        for (int at = 0; at < words; at++)
            in[at] = copy[at] = turn * operand(me, at);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int at = 0; at < words; at++)
            EXPECT(out[at] == turn * sum(at) && copy[at] == turn * operand(ranks - 1, at));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    free(copy);
}

static void every_call(void)
{
    for (form = 0; form < FORMS; form++) {
        bcast((form + 1) % ranks);
        reduce(ranks - 1 - form % ranks);
        allreduce(MPI_SUM, form != 1);
        allgather();
        reduce_scatter();
        uneven_blocks();
        users_operations();
    }
}

int main(int argc, char **argv)
{
    MPI_Comm part;

    init();
    EXPECT(argc == 3);
    words = atoi(argv[2]) / (int)sizeof(int);
    in = malloc((size_t)words * sizeof(int));
    out = malloc((size_t)words * sizeof(int));
    use(WORLD);
    if (!strcmp(argv[1], "bcast")) {
        bcast(0);
    } else if (!strcmp(argv[1], "allreduce")) {
        allreduce(MPI_SUM, 0);
    } else if (!strcmp(argv[1], "allgather")) {
        allgather();
    } else if (!strcmp(argv[1], "reduce")) {
        reduce(0);
    } else if (!strcmp(argv[1], "reduce_scatter")) {
        reduce_scatter();
    } else {
        every_call();
        same_bits();
        restarted_together();
        MPI_Comm_split(WORLD, rank % 2, -rank, &part);
        use(part);
        every_call();
    }
    return finish("checked");
}
