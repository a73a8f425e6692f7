/* The cases on which scripts/bench races MPI libraries.
 *
 * Usage: race CASE...   Prints "CASE microseconds" for each.
 *
 * Every payload is written before it is sent and checked when it arrives, so that a library gains
 * nothing by leaving data in the wrong core's cache. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST = 4 << 20,
    WINDOW = 64,     /* sends in flight in a stream */
    POSTED = 1000,   /* receives to match among */
    STRIDED = 4096,  /* doubles in a strided exchange */
    STRIDE = 8,
    PIECE = 8,       /* words that a rank has side by side in a file */
    BATCHES = 9,
};
static const double BATCH_SECONDS = 0.015;

static int rank, ranks;
static uint64_t *out, *in;
static MPI_Datatype column;
static MPI_Win window;
static MPI_File file;
static uint64_t last_round;

static void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "race: rank %d: %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void fill(uint64_t *words, int count, uint64_t first)
{
    for (int i = 0; i < count; i++)
        words[i] = first + (uint64_t)i;
}

static void check(const uint64_t *words, int count, uint64_t first)
{
    uint64_t wrong = 0;
    for (int i = 0; i < count; i++)
        wrong |= words[i] ^ (first + (uint64_t)i);
    require(!wrong, "wrong data arrived");
}

/* Each case does its operation once, on `words` of 8 bytes whose values depend on `round`. */

static void ping_pong(int words, uint64_t round)
{
    for (int turn = 0; turn < 2; turn++) {
        if (rank == turn) {
            fill(out, words, round + (uint64_t)turn);
            MPI_Send(out, words, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, words, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(in, words, round + (uint64_t)turn);
        }
    }
}

static void hand_over(int from)
{
    if (rank == from)
        MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, POSTED, MPI_COMM_WORLD);
    else
        MPI_Recv(NULL, 0, MPI_BYTE, 1 - rank, POSTED, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static MPI_Request requests[POSTED];
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE; /* hidden from GCC's size check */

static void stream(int words, uint64_t round)
{
    if (rank == 0)
        fill(out, words, round);
    for (int i = 0; i < words; i++) {
        if (rank == 0)
            MPI_Isend(&out[i], 1, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, &requests[i]);
        else
            MPI_Irecv(&in[i], 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(words, requests, no_statuses);
    if (rank == 1)
        check(in, words, round);
    hand_over(1);
}

/* The messages come in the reverse of the order in which their receives were posted. */
static void match(int words, uint64_t round)
{
    if (rank == 0) {
        fill(out, words, round);
        hand_over(1);
        for (int tag = words - 1; tag >= 0; tag--)
            MPI_Send(&out[tag], 1, MPI_UINT64_T, 1, tag, MPI_COMM_WORLD);
        return;
    }
    for (int tag = 0; tag < words; tag++)
        MPI_Irecv(&in[tag], 1, MPI_UINT64_T, 0, tag, MPI_COMM_WORLD, &requests[tag]);
    hand_over(1);
    MPI_Waitall(words, requests, no_statuses);
    check(in, words, round);
}

static void strided(int words, uint64_t round)
{
    double *from = (double *)out, *to = (double *)in, sum = 0;
    for (int i = 0; i < words; i++)
        from[i * STRIDE] = (double)round + rank;
    MPI_Sendrecv(from, 1, column, 1 - rank, 0, to, 1, column, 1 - rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < words; i++)
        sum += to[i * STRIDE];
    require(sum == words * ((double)round + 1 - rank), "wrong column arrived");
}

static void barrier(int words, uint64_t round)
{
    (void)words, (void)round;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(int words, uint64_t round)
{
    double *from = (double *)out, *to = (double *)in;
    double expected = ranks * ((double)round + (ranks - 1) / 2.0);
    uint64_t bits, wrong = 0;
    for (int i = 0; i < words; i++)
        from[i] = (double)round + rank;
    MPI_Allreduce(from, to, words, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    memcpy(&bits, &expected, sizeof bits);
    for (int i = 0; i < words; i++)
        wrong |= in[i] ^ bits;
    require(!wrong, "wrong sum");
}

/* The root takes turns, so that it cannot run ahead of the others. */
static void broadcast(int words, uint64_t round)
{
    int root = (int)(round % (uint64_t)ranks);
    if (rank == root)
        fill(out, words, round);
    MPI_Bcast(rank == root ? out : in, words, MPI_UINT64_T, root, MPI_COMM_WORLD);
    if (rank != root)
        check(in, words, round);
}

/* Rank 0 puts, and flushes each; rank 1 checks the last when all is over. */
static void put(int words, uint64_t round)
{
    last_round = round;
    if (rank == 0) {
        fill(out, words, round);
        MPI_Put(out, words, MPI_UINT64_T, 1, 0, words, MPI_UINT64_T, window);
        MPI_Win_flush(1, window);
    }
}

/* The ranks' pieces take turns in the file; each reads its last back when all is over. */
static void write_strided(int words, uint64_t round)
{
    last_round = round;
    fill(out, words, round + (uint64_t)rank);
    require(!MPI_File_write_at_all(file, 0, out, words, MPI_UINT64_T, MPI_STATUS_IGNORE), "cannot write");
}

static const struct test_case {
    const char *name;
    void (*run)(int words, uint64_t round);
    int words;
    int operations; /* what one run is divided by */
} cases[] = {
    {"pingpong-8B", ping_pong, 1, 2},
    {"pingpong-1KiB", ping_pong, 128, 2},
    {"pingpong-16KiB", ping_pong, 2 << 10, 2},
    {"pingpong-256KiB", ping_pong, 32 << 10, 2},
    {"pingpong-1MiB", ping_pong, 128 << 10, 2},
    {"pingpong-4MiB", ping_pong, LONGEST / 8, 2},
    {"stream-8B", stream, WINDOW, WINDOW},
    {"strided-32KiB", strided, STRIDED, 1},
    {"match-1000", match, POSTED, POSTED},
    {"barrier", barrier, 0, 1},
    {"allreduce-8B", allreduce, 1, 1},
    {"allreduce-1MiB", allreduce, 128 << 10, 1},
    {"bcast-64KiB", broadcast, 8 << 10, 1},
    {"put-8B", put, 1, 1},
    {"write-strided-4MiB", write_strided, LONGEST / 8, 1},
};

/* The time of the slowest rank. */
static double time_batch(const struct test_case *test, int runs)
{
    static uint64_t round;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime(), slowest;
    for (int run = 0; run < runs; run++)
        test->run(test->words, round++);
    double mine = MPI_Wtime() - start;
    MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return slowest;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The median of several batches. Finding their length is the warm-up. */
static double microseconds(const struct test_case *test)
{
    double times[BATCHES];
    int runs = 2;
    time_batch(test, runs);
    while (time_batch(test, runs) < BATCH_SECONDS || time_batch(test, runs) < BATCH_SECONDS)
        runs *= 2;
    for (int batch = 0; batch < BATCHES; batch++)
        times[batch] = time_batch(test, runs);
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2] * 1e6 / runs / test->operations;
}

/* A window changes how some libraries poll, so it exists only for its own case. */
static double microseconds_in_window(const struct test_case *test)
{
    uint64_t *words;
    MPI_Win_allocate(64, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &window);
    MPI_Win_lock_all(0, window);
    double time = microseconds(test);
    MPI_Win_sync(window);
    if (rank == 1)
        check(words, test->words, last_round);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return time;
}

static double microseconds_in_file(const struct test_case *test)
{
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Datatype pieces;
    require(!MPI_File_open(MPI_COMM_WORLD, "race.data", mode, MPI_INFO_NULL, &file), "cannot open");
    MPI_Type_vector(test->words / PIECE, PIECE, PIECE * ranks, MPI_UINT64_T, &pieces);
    MPI_Type_commit(&pieces);
    MPI_File_set_view(file, 8 * PIECE * rank, MPI_UINT64_T, pieces, "native", MPI_INFO_NULL);
    double time = microseconds(test);
    MPI_File_read_at(file, 0, in, test->words, MPI_UINT64_T, MPI_STATUS_IGNORE);
    check(in, test->words, last_round + (uint64_t)rank);
    MPI_Type_free(&pieces);
    MPI_File_close(&file);
    return time;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    out = aligned_alloc(4096, LONGEST);
    in = aligned_alloc(4096, LONGEST);
    require(out && in, "out of memory");
    MPI_Type_vector(STRIDED, 1, STRIDE, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    for (int arg = 1; arg < argc; arg++) {
        const struct test_case *test = cases, *end = cases + sizeof cases / sizeof *cases;
        while (test < end && strcmp(test->name, argv[arg]))
            test++;
        require(test < end, "no such case");
        double time = test->run == put           ? microseconds_in_window(test)
                    : test->run == write_strided ? microseconds_in_file(test)
                                                 : microseconds(test);
        if (rank == 0)
            printf("%s %.4f\n", test->name, time);
    }
    MPI_Type_free(&column);
    MPI_Finalize();
    return 0;
}
