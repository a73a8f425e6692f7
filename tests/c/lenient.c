/* Erroneous calls that Open MPI lets pass. With the argument "strict", each must be refused. */
#include "c_api.h"

enum { MOST_RANKS = 16, LONG = 20000 };

static int is_strict, data[MOST_RANKS * LONG];

/* Whether `call` ran. In strict mode it must fail with `class`, and otherwise succeed. */
#define PASSES(call, class) passes(__LINE__, call, class)

static int passes(int line, int code, int class)
{
    refused(__FILE__, line, code, is_strict ? class : MPI_SUCCESS, "");
    return !is_strict;
}

static void fill(int *block, int count, int value)
{
    for (int i = 0; i < count; i++)
        block[i] = value + i;
}

/* Whether the block counts up from `value` in steps of `step`. */
static int holds(const int *block, int count, int value, int step)
{
    for (int i = 0; i < count; i++)
        if (block[i] != value + i * step)
            return 0;
    return 1;
}

static void expect_all_blocks(int count, int ranks)
{
    for (int from = 0; from < ranks; from++)
        EXPECT(holds(data + from * count, count, from, 1));
}

/* A rank uses its own block for its other buffer, or with `at_start` the first block. */
static void blocks_in_place(int count, int at_start, MPI_Comm comm)
{
    int me, ranks, counts[MOST_RANKS], places[MOST_RANKS], *own;
    MPI_Request request;

    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    own = data + (at_start ? 0 : me * count);
    for (int i = 0; i < ranks; i++)
        counts[i] = count, places[i] = i * count;
    for (int turn = 0; turn < 4; turn++) {
        int root = turn % 2 * (ranks - 1), code;
        memset(data, -1, sizeof(int) * (size_t)(ranks * count));
        fill(own, count, me);
        code = turn < 2 ? MPI_Gather(own, count, MPI_INT, data, count, MPI_INT, root, comm)
                        : MPI_Gatherv(own, count, MPI_INT, data, counts, places, MPI_INT, root, comm);
        if (PASSES(code, MPI_ERR_BUFFER) && me == root)
            expect_all_blocks(count, ranks);

        if (me != root)
            memset(own, -1, sizeof(int) * (size_t)count);
        code = turn < 2 ? MPI_Scatter(data, count, MPI_INT, own, count, MPI_INT, root, comm)
                        : MPI_Scatterv(data, counts, places, MPI_INT, own, count, MPI_INT, root, comm);
        if (PASSES(code, MPI_ERR_BUFFER))
            EXPECT(holds(own, count, me, 1));

        memset(data, -1, sizeof(int) * (size_t)(ranks * count));
        fill(own, count, me);
        if (turn < 2)
            code = MPI_Allgather(own, count, MPI_INT, data, count, MPI_INT, comm);
        else if (turn == 2)
            code = MPI_Allgatherv(own, count, MPI_INT, data, counts, places, MPI_INT, comm);
        else if (!(code = MPI_Iallgather(own, count, MPI_INT, data, count, MPI_INT, comm, &request)))
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (PASSES(code, MPI_ERR_BUFFER))
            expect_all_blocks(count, ranks);
    }
}

/* Rank 0's block is short, and the others send their long ones from where it goes. */
static void unequal_blocks_from_the_start(void)
{
    int counts[MOST_RANKS], places[MOST_RANKS];

    for (int i = 0; i < size; i++)
        counts[i] = i ? LONG : 1, places[i] = i * LONG;
    fill(data, counts[rank], rank);
    OK(MPI_Allgatherv(data, counts[rank], MPI_INT, data, counts, places, MPI_INT, WORLD));
    for (int from = 0; from < size; from++)
        EXPECT(holds(data + places[from], counts[from], from, 1));
}

/* Whether `data` has the sum of the first `ranks` ranks' operands, from item `first` on. */
static int holds_sum(int count, int ranks, int first)
{
    return holds(data, count, ranks * (ranks - 1) / 2 + ranks * first, ranks);
}

static void reductions_in_place(int count)
{
    int counts[MOST_RANKS];

    fill(data, count, rank);
    if (PASSES(MPI_Allreduce(data, data, count, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER))
        EXPECT(holds_sum(count, size, 0));
    fill(data, count, rank);
    if (PASSES(MPI_Reduce(data, data, count, MPI_INT, MPI_SUM, 0, is_strict ? MPI_COMM_SELF : WORLD), MPI_ERR_BUFFER))
        EXPECT(rank ? holds(data, count, rank, 1) : holds_sum(count, size, 0));
    fill(data, count, rank);
    if (PASSES(MPI_Scan(data, data, count, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER))
        EXPECT(holds_sum(count, rank + 1, 0));
    fill(data, count, rank);
    if (PASSES(MPI_Exscan(data, data, count, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER))
        EXPECT(holds_sum(count, rank ? rank : 1, 0));
    fill(data, size * count, rank);
    if (PASSES(MPI_Reduce_scatter_block(data, data, count, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER))
        EXPECT(holds_sum(count, size, rank * count));
    for (int i = 0; i < size; i++)
        counts[i] = count;
    fill(data, size * count, rank);
    if (PASSES(MPI_Reduce_scatter(data, data, counts, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER))
        EXPECT(holds_sum(count, size, rank * count));
    fill(data, count, 1);
    if (PASSES(MPI_Reduce_local(data, data, count, MPI_INT, MPI_SUM), MPI_ERR_BUFFER))
        EXPECT(holds(data, count, 2, 2));
}

static void longer_bcast(void)
{
    int words[2] = {rank, rank}, code = MPI_Bcast(words, rank == 1 ? 2 : 1, MPI_INT, 0, WORLD);

    if (rank == 1 && PASSES(code, MPI_ERR_COUNT))
        EXPECT(words[0] == 0 && words[1] == 1);
}

static void types(void)
{
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR};
    unsigned char own[2] = {(unsigned char)(126 + 3 * rank), (unsigned char)rank}, found[2], expected[2];
    int64_t truth = 1, truths;
    int pair[2] = {rank, rank + 1};
    MPI_Datatype raw;

    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        OK(MPI_Allreduce(own, expected, 2, MPI_UNSIGNED_CHAR, ops[i], WORLD));
        if (PASSES(MPI_Allreduce(own, found, 2, MPI_BYTE, ops[i], WORLD), MPI_ERR_OP))
            EXPECT(!memcmp(found, expected, 2));
    }
    if (PASSES(MPI_Allreduce(&truth, &truths, 1, MPI_LOGICAL8, MPI_SUM, WORLD), MPI_ERR_OP))
        EXPECT(truths == size);
    MPI_Type_contiguous(2, MPI_INT, &raw);
    if (PASSES(MPI_Allgather(pair, 2, MPI_INT, data, 1, raw, WORLD), MPI_ERR_TYPE))
        expect_all_blocks(2, size);
    MPI_Type_free(&raw);
}

static void buffered_send(int count)
{
    fill(data, count, rank);
    if (PASSES(MPI_Bsend(data, count, MPI_INT, (rank + 1) % size, 0, WORLD), MPI_ERR_BUFFER)) {
        fill(data, count, -1);
        MPI_Recv(data, count, MPI_INT, (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(holds(data, count, (rank + size - 1) % size, 1));
    }
}

static void messages(void)
{
    static char room[40];
    void *detached;
    int bytes;
    MPI_Request request;

    buffered_send(1);
    buffered_send(LONG);
    MPI_Buffer_attach(room, sizeof room);
    buffered_send(10);
    REFUSED(MPI_Bsend(data, LONG, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "of 40 are free");
    MPI_Buffer_detach(&detached, &bytes);
    MPI_Recv_init(data, 1, MPI_INT, 0, 0, WORLD, &request);
    PASSES(MPI_Cancel(&request), MPI_ERR_REQUEST);
    MPI_Request_free(&request);
}

static void windows(void)
{
    double cell = 0, one = 1, two = 2, five = 5, old;
    int next = (rank + 1) % size;
    MPI_Request request;
    MPI_Win window;

    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    PASSES(MPI_Win_sync(window), MPI_ERR_RMA_SYNC);
    PASSES(MPI_Put(&one, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, 1, MPI_DOUBLE, window), MPI_ERR_RMA_SYNC);
    REFUSED(MPI_Rput(&one, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, window, &request), MPI_ERR_RMA_SYNC, "");
    MPI_Win_fence(0, window);
    if (PASSES(MPI_Rput(&one, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, window, &request), MPI_ERR_RMA_SYNC))
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Win_fence(0, window);
    if (PASSES(MPI_Raccumulate(&one, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, MPI_SUM, window, &request), MPI_ERR_RMA_SYNC))
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Win_fence(0, window);
    if (PASSES(MPI_Rget(&old, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, window, &request), MPI_ERR_RMA_SYNC))
        EXPECT(!MPI_Wait(&request, MPI_STATUS_IGNORE) && old == 2);
    MPI_Win_fence(0, window);
    PASSES(MPI_Compare_and_swap(&five, &two, &old, MPI_DOUBLE, next, 0, window), MPI_ERR_TYPE);
    MPI_Win_fence(0, window);
    OK(MPI_Accumulate(&one, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, MPI_SUM, window));
    if (PASSES(MPI_Win_free(&window), MPI_ERR_RMA_SYNC))
        EXPECT(cell == 6);
    else
        EXPECT(!MPI_Win_fence(0, window) && !MPI_Win_free(&window));
}

static void accumulated_logicals(void)
{
    signed char cell = 0, truth = 1;
    MPI_Win window;
    int is_done;

    MPI_Win_create(&cell, 1, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, window);
    is_done = PASSES(MPI_Accumulate(&truth, 1, MPI_LOGICAL1, rank, 0, 1, MPI_LOGICAL1, MPI_SUM, window), MPI_ERR_OP);
    OK(MPI_Accumulate(&truth, 1, MPI_BYTE, rank, 0, 1, MPI_BYTE, MPI_SUM, window));
    MPI_Win_fence(0, window);
    EXPECT(cell == (is_done ? 2 : 1));
    MPI_Win_free(&window);
}

static void representations(void)
{
    unsigned char bytes[4];
    char name[MPI_MAX_DATAREP_STRING];
    MPI_Aint position = 0;
    MPI_Offset start;
    MPI_Datatype etype, filetype;
    MPI_File file;

    MPI_File_open(WORLD, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    if (PASSES(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "EXTERNAL32", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP))
        EXPECT(!MPI_File_get_view(file, &start, &etype, &filetype, name) && !strcmp(name, "external32"));
    if (PASSES(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "NATIVE", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP))
        EXPECT(!MPI_File_get_view(file, &start, &etype, &filetype, name) && !strcmp(name, "native"));
    MPI_File_close(&file);
    if (PASSES(MPI_Pack_external("EXTERNAL32", &(int){7}, 1, MPI_INT, bytes, 4, &position), MPI_ERR_ARG))
        EXPECT(bytes[3] == 7);
}

/* These have no plain meaning, or would give wrong data. */
static void always_refused(void)
{
    REFUSED(MPI_Alltoall(data, 1, MPI_INT, data, 1, MPI_INT, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    REFUSED(MPI_Gather(data, 2, MPI_INT, data, 1, MPI_INT, 0, MPI_COMM_SELF), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    REFUSED(MPI_Allreduce(data, data + 1, 1, MPI_PACKED, MPI_SUM, WORLD), MPI_ERR_OP, "MPI_PACKED");
    REFUSED(MPI_Allreduce(data, data + 1, 1, MPI_C_BOOL, MPI_SUM, WORLD), MPI_ERR_OP, "MPI_C_BOOL");
}

int main(int argc, char **argv)
{
    is_strict = argc > 1 && !strcmp(argv[1], "strict");
    init();
    EXPECT(size <= MOST_RANKS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int count = 1; count <= LONG; count += LONG - 1) {
        /* A root that refuses its call would leave the others waiting. */
        for (int at_start = 0; at_start < 2; at_start++)
            blocks_in_place(count, at_start, is_strict ? MPI_COMM_SELF : WORLD);
        reductions_in_place(count);
    }
    if (!is_strict)
        unequal_blocks_from_the_start();
    longer_bcast();
    types();
    messages();
    windows();
    accumulated_logicals();
    representations();
    always_refused();
    return finish("all checked");
}
