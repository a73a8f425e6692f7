/* Rank 0 sends and receives 8 bytes many times, for their instructions to be counted. Each message
 * is already waiting when its receive starts, so no polling is counted.
 *
 * Usage: fast_path        For callgrind, which counts in `counted_send` and `counted_receive`.
 *                          Prints the number of pairs. The ranks must share a folder.
 *        fast_path NAME   Counts with the processor's own counter, and prints the result.
 * With WINDOW set in the environment, a window that needs the progress thread is open meanwhile. */
#include <linux/perf_event.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BURST = 16, BURSTS = 64 };

static double word;
static int counter = -1;

static void send_to(int rank)
{
    for (int i = 0; i < BURST; i++)
        MPI_Send(&word, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD);
}

static void receive_from(int rank)
{
    for (int i = 0; i < BURST; i++)
        MPI_Recv(&word, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noinline)) void counted_send(void) { send_to(1); }
__attribute__((noinline)) void counted_receive(void) { receive_from(1); }

static void open_counter(void)
{
    struct perf_event_attr event = {
        .type = PERF_TYPE_HARDWARE,
        .size = sizeof event,
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    counter = (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
    if (counter < 0) {
        perror("fast_path: cannot count instructions");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static uint64_t instructions(void)
{
    uint64_t count;
    return counter >= 0 && read(counter, &count, sizeof count) == sizeof count ? count : 0;
}

static uint64_t cost_of(void (*burst)(void))
{
    uint64_t before = instructions();
    burst();
    return instructions() - before;
}

/* The ranks take turns through files, so that waiting never enters the library. */
static void pass_turn(const char *from, const char *to)
{
    while (rename(from, to))
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static void take_turns_by_files(int rank)
{
    if (rank == 0)
        fclose(fopen("turn-0", "w"));
    for (int burst = 0; burst <= BURSTS; burst++) {
        if (rank == 0) {
            /* The first burst binds the symbols. */
            burst ? counted_send() : send_to(1);
            pass_turn("turn-0", "offered-1");
            pass_turn("offered-0", "turn-0");
            burst ? counted_receive() : receive_from(1);
        } else {
            pass_turn("offered-1", "turn-1");
            receive_from(0);
            send_to(0);
            pass_turn("turn-1", "offered-0");
        }
    }
    if (rank == 0)
        printf("%d\n", BURST * BURSTS);
}

/* A reply that is late can only add to the count. */
static void take_turns_by_time(const char *name)
{
    unsigned long long send = 0, receive = 0;
    open_counter();
    for (int burst = 0; burst <= BURSTS; burst++) {
        send += cost_of(counted_send);
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
        receive += cost_of(counted_receive);
        if (burst == 0)
            send = receive = 0;
    }
    send /= BURST * BURSTS;
    receive /= BURST * BURSTS;
    printf("Instructions for 8 bytes on %s: send %llu + receive %llu = %llu\n", name, send, receive,
           send + receive);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win window = MPI_WIN_NULL;
    if (getenv("WINDOW"))
        MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (argc == 1) {
        take_turns_by_files(rank);
    } else if (rank == 0) {
        take_turns_by_time(argv[1]);
    } else {
        for (int burst = 0; burst <= BURSTS; burst++) {
            receive_from(0);
            send_to(0);
        }
    }
    if (window != MPI_WIN_NULL)
        MPI_Win_free(&window);
    return MPI_Finalize();
}
