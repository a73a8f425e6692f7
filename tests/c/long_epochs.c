/* However many accesses an epoch has, and however long they are, no rank's memory grows by much.
 * All other ranks access rank 0, in each kind of epoch. Usage: long_epochs [SHORT_ACCESSES] */
#include "c_api.h"

#include <sys/resource.h>
#include <unistd.h>

enum { WORDS = 4 << 20, LONG_ACCESSES = 3, MOST_GROWTH_KIB = 12 << 10 };

static int short_accesses;
static int words[WORDS], ones[WORDS], result[WORDS];
static MPI_Win window;
/* Two words of every five, which are not evenly spaced. */
static MPI_Datatype uneven;

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void puts_of_a_word(void)
{
    for (int i = 0; i < short_accesses; i++)
        MPI_Put(ones, 1, MPI_INT, 0, (i * size + rank) % WORDS, 1, MPI_INT, window);
}

static void gets_of_a_word(void)
{
    for (int i = 0; i < short_accesses; i++)
        MPI_Get(result + i % WORDS, 1, MPI_INT, 0, i % WORDS, 1, MPI_INT, window);
}

static void long_accumulations(void)
{
    for (int i = 0; i < LONG_ACCESSES; i++)
        MPI_Accumulate(ones, WORDS, MPI_INT, 0, 0, WORDS, MPI_INT, MPI_SUM, window);
}

static void long_fetch(void)
{
    MPI_Get_accumulate(NULL, 0, MPI_INT, result, WORDS, MPI_INT, 0, 0, WORDS, MPI_INT, MPI_NO_OP, window);
}

static void uneven_get(void)
{
    MPI_Get(result, WORDS / 32, uneven, 0, 0, WORDS / 32, uneven, window);
}

static void epoch(const char *kind, void (*accesses)(void))
{
    MPI_Group world, target, origins;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, (int[]){0}, &target);
    MPI_Group_difference(world, target, &origins);
    if (!strcmp(kind, "fence")) {
        MPI_Win_fence(0, window);
        if (rank != 0)
            accesses();
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else if (!strcmp(kind, "lock") && rank != 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        accesses();
        MPI_Win_unlock(0, window);
    } else if (!strcmp(kind, "start") && rank != 0) {
        MPI_Win_start(target, 0, window);
        accesses();
        MPI_Win_complete(window);
    } else if (!strcmp(kind, "start")) {
        usleep(20000);
        MPI_Win_post(origins, 0, window);
        MPI_Win_wait(window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Group_free(&world);
    MPI_Group_free(&target);
    MPI_Group_free(&origins);
}

static void fill(int *array, int value)
{
    for (int i = 0; i < WORDS; i++)
        array[i] = value;
}

int main(int argc, char **argv)
{
    static const char *const kinds[] = {"fence", "lock", "start"};
    MPI_Datatype pair;

    init();
    short_accesses = argc > 1 ? atoi(argv[1]) : 100000;
    EXPECT(short_accesses <= WORDS / size);
    MPI_Type_create_indexed_block(2, 1, (int[]){0, 2}, MPI_INT, &pair);
    MPI_Type_create_resized(pair, 0, 5 * sizeof(int), &uneven);
    MPI_Type_commit(&uneven);
    fill(ones, 1);
    fill(result, 1);
    fill(words, 1);
    MPI_Win_create(words, sizeof words, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    long before = peak_kib();

    for (int kind = 0; kind < 3; kind++) {
        int sum = LONG_ACCESSES * (size - 1);
        fill(words, 0);
        MPI_Barrier(MPI_COMM_WORLD);
        epoch(kinds[kind], long_accumulations);

        fill(result, -1);
        epoch(kinds[kind], long_fetch);
        for (int i = 0; i < WORDS; i++)
            EXPECT((rank == 0 ? words : result)[i] == sum);

        fill(result, -1);
        epoch(kinds[kind], uneven_get);
        for (int i = 0; rank != 0 && i < WORDS; i++)
            EXPECT(result[i] == (i / 5 < WORDS / 32 && (i % 5 == 0 || i % 5 == 2) ? sum : -1));

        epoch(kinds[kind], puts_of_a_word);
        epoch(kinds[kind], gets_of_a_word);
        for (int i = 0; rank != 0 && i < short_accesses; i++)
            EXPECT(result[i] == (i % size ? 1 : sum));

        if (peak_kib() - before > MOST_GROWTH_KIB)
            fprintf(stderr, "%s: rank %d grew by %ld KiB\n", kinds[kind], rank, peak_kib() - before);
        EXPECT(peak_kib() - before <= MOST_GROWTH_KIB);
    }
    MPI_Win_free(&window);
    return finish("checked");
}
