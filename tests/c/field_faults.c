/* field_faults NAME: the situations in which other MPI libraries have lost data, memory or time. */
#include "c_api.h"
#include <stddef.h>
#include <sys/resource.h>

#define MILLION 1000000

/* A message must never be seen before its last byte is. Two ranks. */
static void short_messages(void)
{
    unsigned char pattern[512], in[256];
    MPI_Status status;
    int count;

    for (int i = 0; i < 512; i++)
        pattern[i] = (unsigned char)(i * 7);
    /* Bursts, so that the two overlap in the ring even when they seldom run at once. */
    for (int first = 0; first < MILLION; first += 500) {
        MPI_Request sends[500];
        for (int i = first; i < first + 500; i++)
            MPI_Isend(pattern + i % 251, 1 + i % 256, MPI_BYTE, !rank, 0, WORLD, &sends[i - first]);
        for (int i = first; i < first + 500; i++) {
            MPI_Recv(in, sizeof in, MPI_BYTE, !rank, 0, WORLD, &status);
            MPI_Get_count(&status, MPI_BYTE, &count);
            EXPECT(count == 1 + i % 256 && !memcmp(in, pattern + i % 251, (size_t)count));
        }
        MPI_Waitall(500, sends, MPI_STATUSES_IGNORE);
    }
}

static int holds(const char *bytes, double first, double second)
{
    return !memcmp(bytes, (double[]){first, second}, 2 * sizeof first);
}

/* ARM faults on a 64-bit access that is not aligned. Two ranks. */
static void misaligned(void)
{
    _Alignas(8) char out[24], in[24];
    MPI_Win window;

    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &window);
    for (int at = 1; at < 8; at++) {
        memcpy(out + at, (double[]){rank + 1, at}, 16);
        MPI_Sendrecv(out + at, 2, MPI_DOUBLE, !rank, 0, in + 8 - at, 2, MPI_DOUBLE, !rank, 0, WORLD,
                     MPI_STATUS_IGNORE);
        EXPECT(holds(in + 8 - at, 2 - rank, at));
        MPI_Allreduce(out + at, in + at, 2, MPI_DOUBLE, MPI_SUM, WORLD);
        EXPECT(holds(in + at, 3, 2 * at));
        MPI_Win_fence(0, window);
        MPI_Accumulate(out + at, 2, MPI_DOUBLE, !rank, at, 2, MPI_DOUBLE, MPI_SUM, window);
        MPI_Win_fence(0, window);
        EXPECT(holds(in + at, 5 - rank, 3 * at));
    }
    MPI_Win_free(&window);
}

#define SWAP_PADDED(wide, wide_type)                                                               \
    do {                                                                                           \
        struct padded {                                                                            \
            char before;                                                                           \
            wide value;                                                                            \
            char after;                                                                            \
        } out[2] = {{1, 2.5, 3}, {4, 5.5, 6}}, in[2] = {{0}};                                      \
        MPI_Aint at[] = {0, offsetof(struct padded, value), offsetof(struct padded, after)}, lb, extent; \
        MPI_Datatype type, members[] = {MPI_CHAR, wide_type, MPI_CHAR};                            \
        MPI_Type_create_struct(3, (int[]){1, 1, 1}, at, members, &type);                           \
        MPI_Type_commit(&type);                                                                    \
        MPI_Type_get_extent(type, &lb, &extent);                                                   \
        MPI_Sendrecv(out, 2, type, !rank, 0, in, 2, type, !rank, 0, WORLD, MPI_STATUS_IGNORE);     \
        EXPECT(extent == sizeof *in && in[1].before == 4 && in[1].value == 5.5 && in[1].after == 6); \
        MPI_Type_free(&type);                                                                      \
    } while (0)

/* The padding after a struct's last member differs between machines. Two ranks. */
static void padded_structs(void)
{
    SWAP_PADDED(double, MPI_DOUBLE);
    SWAP_PADDED(long double, MPI_LONG_DOUBLE);
}

/* A count that fits an int, of more bytes than an int or a 32-bit machine can count. Two ranks. */
static void huge_count(void)
{
    enum { COUNT = 1 << 29, STEP = 1000003 };
    MPI_Status status;
    int count;

    if (sizeof(size_t) == 4) {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        REFUSED(MPI_Send(&count, COUNT, MPI_DOUBLE, !rank, 0, WORLD), MPI_ERR_COUNT, "536870912");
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
        MPI_Get_count(&status, MPI_INT, &count);
        EXPECT(count == COUNT);
        for (int i = COUNT - 1; i > 0; i -= STEP)
            EXPECT(data[i] == i);
        MPI_Get_count(&status, MPI_BYTE, &count);
        EXPECT(count == MPI_UNDEFINED);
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
        CASE(short_messages), CASE(misaligned), CASE(padded_structs), CASE(huge_count),
        CASE(flood),          CASE(barriers),   {0},
    };

    init();
    EXPECT(argc == 2);
    find_case(cases, argv[1])->run();
    return MPI_Finalize();
}
