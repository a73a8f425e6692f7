/* What the programs of the spread share: the choice of cases, and their timing.
 *
 * Usage: PROGRAM [PATTERN...]   Prints "CASE microseconds" for each case that a shell pattern
 *                               matches, or for all.
 *
 *     CASE("pack-%s", name) statement;
 *     expect(condition);
 *
 * The statement runs in batches. The figure is from the fastest batch, at its slowest rank, since
 * a batch is too short to average interruptions out. */
#include <fnmatch.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CASE(...) for (begin_case(__VA_ARGS__); timer.runs_left-- > 0 || next_batch();)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { BUFFER_BYTES = 4 << 20, MOST_BATCHES = 60, LEAST_BATCHES = 4 };
static const double BATCH_SECONDS = 100e-6, CASE_SECONDS = 0.05;

static int rank, ranks;
static char **patterns;
static double *in, *out; /* out[i] is i, until a case says otherwise */
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE; /* hidden from GCC's size check */

static struct {
    char name[80];
    int is_chosen, runs, runs_left, batches;
    double began, batch_began, best;
} timer;

__attribute__((format(printf, 1, 2))) static void begin_case(const char *format, ...)
{
    va_list arguments;
    memset(&timer, 0, sizeof timer);
    va_start(arguments, format);
    vsnprintf(timer.name, sizeof timer.name, format, arguments);
    va_end(arguments);
    timer.is_chosen = !*patterns;
    for (char **pattern = patterns; *pattern; pattern++)
        timer.is_chosen |= !fnmatch(*pattern, timer.name, 0);
}

/* Ends a batch, and says whether there is another. */
static int next_batch(void)
{
    if (!timer.is_chosen)
        return 0;
    double now = MPI_Wtime();
    if (timer.runs == 0) {
        timer.runs = 1;
        timer.began = now;
    } else {
        double times[] = {now - timer.batch_began, now - timer.began};
        MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        if (timer.batches++ == 0 || times[0] / timer.runs < timer.best)
            timer.best = times[0] / timer.runs;
        if (times[0] < BATCH_SECONDS) {
            timer.runs *= 2;
        } else if (timer.batches >= (times[1] < CASE_SECONDS ? MOST_BATCHES : LEAST_BATCHES)) {
            if (rank == 0)
                printf("%s %.4f\n", timer.name, timer.best * 1e6);
            fflush(stdout);
            return 0;
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    timer.runs_left = timer.runs - 1;
    timer.batch_began = MPI_Wtime();
    return 1;
}

/* Checks the result of the latest case, if that ran. */
static void expect(int condition)
{
    if (timer.is_chosen && !condition) {
        fprintf(stderr, "spread: rank %d: wrong result in %s\n", rank, timer.name);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void reset_buffers(void)
{
    for (int i = 0; i < BUFFER_BYTES / 8; i++) {
        out[i] = i;
        in[i] = -1;
    }
}

static int run_groups(int argc, char **argv, int needed_ranks, void (*const *group)(void))
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    patterns = argv + 1;
    in = aligned_alloc(4096, BUFFER_BYTES);
    out = aligned_alloc(4096, BUFFER_BYTES);
    if (ranks != needed_ranks || !in || !out) {
        fprintf(stderr, "%s needs %d ranks, and memory for two buffers\n", argv[0], needed_ranks);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (; *group; group++) {
        reset_buffers();
        (*group)();
    }
    return MPI_Finalize();
}
