/* failures KIND: rank 1 crashes or makes a fatal error, while the others wait in MPI_Finalize.
 * The tests find the lines of the failures by the labels in their comments. */
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FRAME static __attribute__((noinline))

static const char *kind;
static MPI_Comm named, unnamed;
static MPI_Win window;
static MPI_File file;
static int *volatile nowhere;
static volatile int zero, is_failing, is_reporting;

static int is(const char *name)
{
    return strcmp(kind, name) == 0;
}

FRAME int recurse(int depth)
{
    volatile char frame[512] = {0};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void *idle(void *argument)
{
    for (;;)
        pause();
    return argument;
}

/* With a second thread, malloc aborts while it holds its lock. */
FRAME void corrupt_heap(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    char *volatile block = malloc(5000);
    memset(block, 0x7f, malloc_usable_size(block) + 2 * sizeof(size_t));
    free(block); /* heap */
    zero = 0;
}

/* Points the return address and the frames above at nothing, so that the unwinder faults too. */
FRAME void corrupt_stack(void)
{
    char *volatile frame = __builtin_frame_address(0);
    memset(frame, 0x41, 64);
    *nowhere = 1; /* stack */
}

static void own_handler(int number)
{
    _exit(number == SIGSEGV ? 42 : 1);
}

/* The report calls this when it starts to look for symbols. */
int pipe2(int ends[2], int flags)
{
    if (is_failing && is("lookup"))
        *nowhere = 2;
    if (is_failing && is("worker")) {
        is_reporting = 1;
        usleep(300000);
    }
    return syscall(SYS_pipe2, ends, flags);
}

FRAME void *crash_in_worker(void *argument)
{
    *nowhere = 1; /* worker */
    return argument;
}

FRAME void exit_during_report(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, crash_in_worker, NULL);
    while (!is_reporting)
        continue;
    _exit(0);
}

static void (*previous_handler)(int);

static void chaining_handler(int number)
{
    ((void (*)(int, long, long))(void (*)(void))previous_handler)(number, 8, 8);
}

FRAME void fail(void)
{
    int data[4] = {0};
    is_failing = 1;
    if (is("restored"))
        signal(SIGSEGV, signal(SIGSEGV, own_handler));
    if (is("chained"))
        previous_handler = signal(SIGSEGV, chaining_handler);
    if (is("worker"))
        exit_during_report();
    if (is("segv") || is("handled") || is("lookup") || is("restored") || is("chained"))
        *nowhere = 1; /* segv */
    if (is("bus"))
        *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0) = 1; /* bus */
    if (is("fpe"))
        raise(SIGFPE); /* fpe */
    if (is("ill"))
        raise(SIGILL); /* ill */
    if (is("abort"))
        abort(); /* abort */
    if (is("overflow"))
        zero = recurse(0);
    if (is("heap"))
        corrupt_heap();
    if (is("stack"))
        corrupt_stack();
    if (is("buffer"))
        MPI_Pack(data, 4, MPI_INT, (void *)64, 16, data, named); /* buffer */
    if (is("truncate"))
        MPI_Recv(data, 2, MPI_INT, 0, 7, named, MPI_STATUS_IGNORE); /* truncate */
    if (is("unnamed"))
        MPI_Send(data, 1, MPI_INT, 99, 0, unnamed); /* unnamed */
    if (is("window"))
        MPI_Win_unlock(0, window); /* window */
    if (is("file"))
        MPI_File_seek(file, -1, MPI_SEEK_SET); /* file */
    zero = 0;
}

int main(int argc, char **argv)
{
    int rank, data[4] = {0};

    kind = argv[1];
    if (is("handled"))
        signal(SIGSEGV, own_handler);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &unnamed);
    MPI_Comm_dup(MPI_COMM_WORLD, &named);
    MPI_Comm_set_name(named, "solver");
    MPI_Win_create(data, sizeof data, 1, MPI_INFO_NULL, named, &window);
    MPI_Win_set_name(window, "halo");
    MPI_File_open(named, "grid", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    if (rank == 0)
        MPI_Send(data, 4, MPI_INT, 1, 7, named);
    if (rank == 1 || argc > 2)
        fail(); /* main */
    return MPI_Finalize() + zero;
}
