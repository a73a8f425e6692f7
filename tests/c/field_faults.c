/* field_faults NAME: the situations in which other MPI libraries have lost data, memory or time. */
#include "c_api.h"
#include <sys/resource.h>

#define MILLION 1000000

/* A message must never be seen before its last byte is. Two ranks. */
static void short_messages(void)
{
    unsigned char pattern[512], in[256];
    MPI_Status status;

    for (int i = 0; i < 512; i++)
        pattern[i] = (unsigned char)(i * 7);
    /* Bursts, so that the two overlap in the ring even when they seldom run at once. */
    for (int first = 0; first < MILLION; first += 500) {
        MPI_Request sends[500];
        for (int i = first; i < first + 500; i++)
            MPI_Isend(pattern + i % 251, 1 + i % 256, MPI_BYTE, !rank, 0, WORLD, &sends[i - first]);
        for (int i = first; i < first + 500; i++) {
            MPI_Recv(in, sizeof in, MPI_BYTE, !rank, 0, WORLD, &status);
            int count = count_of(&status, MPI_BYTE);
            EXPECT(count == 1 + i % 256 && !memcmp(in, pattern + i % 251, (size_t)count));
        }
        MPI_Waitall(500, sends, MPI_STATUSES_IGNORE);
    }
}

/* A count that fits an int, of more bytes than an int or a 32-bit machine can count. Two ranks. */
static void huge_count(void)
{
    enum { COUNT = 1 << 29, STEP = 1000003 };
    MPI_Status status;

    if (sizeof(size_t) == 4) {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        REFUSED(MPI_Send(&(int){0}, COUNT, MPI_DOUBLE, !rank, 0, WORLD), MPI_ERR_COUNT, "536870912");
        return;
    }
    int *data = calloc(COUNT, sizeof *data);
    EXPECT(data);
    if (rank == 0) {
        for (int i = COUNT - 1; i > 0; i -= STEP)
            data[i] = i;
        MPI_Send(data, COUNT, MPI_INT, 1, 0, WORLD);
    } else {
        MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, &status);
        EXPECT(count_of(&status, MPI_INT) == COUNT && count_of(&status, MPI_BYTE) == MPI_UNDEFINED);
        for (int i = COUNT - 1; i > 0; i -= STEP)
            EXPECT(data[i] == i);
    }
    free(data);
}

/* Rank 0 looks for something else for 5 s, while each other rank has 200 MB for it. Four ranks. */
static void flood(void)
{
    int message[50] = {0}, next[4] = {0}, found = 0;
    MPI_Status status;
    struct rusage usage;

    if (rank > 0) {
        for (; message[0] < MILLION; message[0]++)
            MPI_Send(message, 50, MPI_INT, 0, 0, WORLD);
    } else {
        for (double start = MPI_Wtime(); MPI_Wtime() < start + 5 && !found;)
            MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &found, &status);
        for (int i = 0; i < 3 * MILLION; i++) {
            MPI_Recv(message, 50, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            EXPECT(message[0] == next[status.MPI_SOURCE]++);
        }
    }
    getrusage(RUSAGE_SELF, &usage);
    EXPECT(!found && usage.ru_maxrss < 100 * 1024);
}

/* With more ranks than cores, a rank that spins costs the others a time slice at each barrier. */
static void barriers(void)
{
    struct rusage usage;

    for (int i = 0; i < 10000; i++)
        MPI_Barrier(WORLD);
    getrusage(RUSAGE_SELF, &usage);
    EXPECT(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec < 10);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(short_messages), CASE(huge_count), CASE(flood), CASE(barriers), {0},
    };

    init();
    EXPECT(argc == 2);
    find_case(cases, argv[1])->run();
    return MPI_Finalize();
}
