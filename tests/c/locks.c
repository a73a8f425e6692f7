/* Programs that lock windows, all of which must end. They need four ranks or more.
 * Usage: locks FLAVOUR CASE..., with the cases in main(). A number is the seed of a random program,
 * and FIRST-LAST a range of seeds. */
#include "c_api.h"

#include <stdint.h>
#include <unistd.h>

/* Enough words that a put of all but the first goes by DMA where it can. */
enum { WINDOWS = 2, WORDS = 1026, MOST_RANKS = 64, ROUNDS = 40 };

static int *memory[WINDOWS];
static MPI_Win windows[WINDOWS];

static int load(int window, int target, int word)
{
    int value;
    MPI_Get(&value, 1, MPI_INT, target, word, 1, MPI_INT, windows[window]);
    MPI_Win_flush(target, windows[window]);
    return value;
}

static void store(int window, int target, int word, int value)
{
    MPI_Put(&value, 1, MPI_INT, target, word, 1, MPI_INT, windows[window]);
    MPI_Win_flush(target, windows[window]);
}

static void lock(int type, int target)
{
    MPI_Win_lock(type, target, 0, windows[0]);
}

static void unlock(int target)
{
    MPI_Win_unlock(target, windows[0]);
}

static void notify(int other)
{
    MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
}

static void await_notice(int other)
{
    MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Two ranks lock rank 2 and then rank 0. The second must not have rank 0 before it has rank 2. */
static void ordered(void)
{
    if (rank > 1)
        return;
    if (rank == 1)
        await_notice(0);
    lock(MPI_LOCK_EXCLUSIVE, 2);
    if (rank == 0) {
        store(0, 2, 0, 1);
        notify(1);
        usleep(100000);
    }
    lock(MPI_LOCK_EXCLUSIVE, 0);
    unlock(2);
    unlock(0);
}

/* Once MPI_Win_lock_all has returned, no writer gets in, even where nothing has been accessed. */
static void held(void)
{
    if (rank == 0) {
        MPI_Win_lock_all(0, windows[0]);
        notify(1);
        usleep(100000);
        EXPECT(load(0, 2, 0) == 0);
        MPI_Win_unlock_all(windows[0]);
    } else if (rank == 1) {
        await_notice(0);
        lock(MPI_LOCK_EXCLUSIVE, 2);
        store(0, 2, 0, 1);
        unlock(2);
    }
}

/* Half the ranks lock all, while the others lock one rank after another. */
static void all_and_one(void)
{
    for (int round = 0; round < 100; round++) {
        if (rank < size / 2) {
            MPI_Win_lock_all(0, windows[0]);
            usleep(100);
            for (int target = 0; target < size; target++)
                EXPECT(load(0, target, 0) < size);
            MPI_Win_unlock_all(windows[0]);
        } else {
            int target = (round + rank) % size;
            lock(MPI_LOCK_EXCLUSIVE, target);
            MPI_Put(&rank, 1, MPI_INT, target, 0, 1, MPI_INT, windows[0]);
            unlock(target);
            usleep(100);
        }
    }
}

/* Readers poll a flag, and some reader always holds the lock. Rank 0 must get in to set the flag. */
static void poll_flag(int locks_all)
{
    int target = size - 1;

    MPI_Win_lock_all(0, windows[1]);
    if (rank == 0) {
        for (int other = 1; other < size; other++)
            await_notice(other);
        lock(MPI_LOCK_EXCLUSIVE, target);
        store(0, target, 0, 1);
        unlock(target);
    }
    for (int round = 0, flag = rank == 0; !flag; round++) {
        locks_all ? (void)MPI_Win_lock_all(0, windows[0]) : lock(MPI_LOCK_SHARED, target);
        flag = load(0, target, 0);
        if (round == 0)
            notify(0);
        usleep(20000 + 3100 * rank);
        locks_all ? (void)MPI_Win_unlock_all(windows[0]) : unlock(target);
    }
    MPI_Win_unlock_all(windows[1]);
}

static void readers(void)
{
    poll_flag(0);
}

static void readers_of_all(void)
{
    poll_flag(1);
}

/* Writers poll flags, each under two locks in falling order. Rank 0 must lock all to set them. */
static void writers(void)
{
    if (rank == 0) {
        for (int other = 1; other < size; other++)
            await_notice(other);
        MPI_Win_lock_all(0, windows[0]);
        for (int target = 0; target < size; target++)
            store(0, target, 0, 1);
        MPI_Win_unlock_all(windows[0]);
    }
    for (int round = 0, flag = rank == 0; !flag; round++) {
        lock(MPI_LOCK_EXCLUSIVE, rank);
        usleep(3000);
        lock(MPI_LOCK_EXCLUSIVE, rank - 1);
        flag = load(0, rank, 0);
        if (round == 0)
            notify(0);
        usleep(3000);
        unlock(rank - 1);
        unlock(rank);
    }
}

/* Readers run a collective while they hold the lock, until a writer has got in often enough. One
 * reader comes late, so that it finds the writer queued. */
static void collective_under_lock(void)
{
    enum { WRITES = 30 };
    MPI_Comm others;

    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &others);
    for (int count = 0; count < WRITES;) {
        if (rank < 2)
            usleep(1000 + 2000 * rank);
        lock(rank == 0 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 2);
        if (rank == 0) {
            store(0, 2, 0, ++count);
        } else {
            int seen = load(0, 2, 0);
            MPI_Allreduce(&seen, &count, 1, MPI_INT, MPI_MIN, others);
            EXPECT(seen == count);
        }
        unlock(2);
    }
    MPI_Comm_free(&others);
}

/* Two readers take two locks in opposite orders, while a writer waits for each. */
static void crossed(void)
{
    if (rank < 2) {
        lock(MPI_LOCK_SHARED, rank);
        MPI_Sendrecv(NULL, 0, MPI_INT, 1 - rank, 0, NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        notify(rank + 2);
        usleep(100000);
        lock(MPI_LOCK_SHARED, 1 - rank);
        EXPECT(load(0, 1 - rank, 0) == 0);
        unlock(0);
        unlock(1);
    } else if (rank < 4) {
        await_notice(rank - 2);
        lock(MPI_LOCK_EXCLUSIVE, rank - 2);
        unlock(rank - 2);
    }
}

static uint64_t state;

/* A random number below `limit`. */
static int random_below(int limit)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)limit);
}

static void shuffle(int *items, int count)
{
    for (int i = 0; i < count; i++) {
        int other = random_below(i + 1);
        items[i] = items[other];
        items[other] = i;
    }
}

/* One lock of a random program, and what the part held when it was taken. */
struct hold {
    int window, target, is_exclusive, value;
};

static int writes[WINDOWS][MOST_RANKS];

/* All words of a rank's window are equal unless a writer holds its lock. A writer begins by
 * incrementing the first word. */
static void enter(struct hold *hold)
{
    hold->value = load(hold->window, hold->target, 0);
    EXPECT(load(hold->window, hold->target, 1 + random_below(WORDS - 1)) == hold->value);
    if (hold->is_exclusive)
        store(hold->window, hold->target, 0, ++hold->value);
}

/* A writer ends by incrementing the other words, and relies on the unlock to complete that put. */
static void leave(const struct hold *hold, int *words)
{
    EXPECT(load(hold->window, hold->target, 0) == hold->value);
    if (!hold->is_exclusive)
        return;
    for (int i = 1; i < WORDS; i++)
        words[i] = hold->value;
    MPI_Put(words + 1, WORDS - 1, MPI_INT, hold->target, 1, WORDS - 1, MPI_INT, windows[hold->window]);
    writes[hold->window][hold->target]++;
}

/* In each round a rank takes some locks, in an order that all share, and releases them in any. */
static void random_program(int seed)
{
    static int words[WORDS];
    int order[WINDOWS][MOST_RANKS] = {{0}}, totals[WINDOWS][MOST_RANKS];

    state = (uint64_t)seed;
    int first_window = random_below(WINDOWS), rarity = 2 + random_below(size), rarity_of_all = 2 + random_below(6);
    for (int window = 0; window < WINDOWS; window++)
        shuffle(order[window], size);
    state += (uint64_t)rank << 32;
    memset(writes, 0, sizeof writes);

    for (int round = 0; round < ROUNDS; round++) {
        struct hold holds[WINDOWS * MOST_RANKS];
        int count = 0, has_all[WINDOWS], releases[WINDOWS * MOST_RANKS] = {0};
        for (int turn = 0; turn < WINDOWS; turn++) {
            int window = (first_window + turn) % WINDOWS;
            if ((has_all[window] = !random_below(rarity_of_all)))
                MPI_Win_lock_all(0, windows[window]);
            for (int i = 0; i < size; i++) {
                if (random_below(rarity))
                    continue;
                struct hold *hold = &holds[count++];
                *hold = (struct hold){window, order[window][i], !has_all[window] && random_below(2), 0};
                int type = hold->is_exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED;
                if (!has_all[window])
                    MPI_Win_lock(type, hold->target, 0, windows[window]);
                enter(hold);
                if (!random_below(8))
                    usleep(random_below(500));
            }
        }
        shuffle(releases, count);
        for (int i = 0; i < count; i++) {
            const struct hold *hold = &holds[releases[i]];
            leave(hold, words);
            if (!has_all[hold->window])
                MPI_Win_unlock(hold->target, windows[hold->window]);
        }
        for (int window = 0; window < WINDOWS; window++)
            if (has_all[window])
                MPI_Win_unlock_all(windows[window]);
    }
    MPI_Allreduce(writes, totals, WINDOWS * MOST_RANKS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int window = 0; window < WINDOWS; window++) {
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, windows[window]);
        for (int i = 0; i < WORDS; i++)
            EXPECT(memory[window][i] == totals[window][rank]);
        MPI_Win_unlock(rank, windows[window]);
    }
}

/* Runs a case on new windows that hold zeros. */
static void run(const char *flavour, void (*named)(void), int seed)
{
    MPI_Aint bytes = WORDS * sizeof(int);
    static int own[WINDOWS][WORDS];

    for (int i = 0; i < WINDOWS; i++) {
        if (!strcmp(flavour, "allocated"))
            MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &memory[i], &windows[i]);
        else
            MPI_Win_create(memory[i] = own[i], bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
        memset(memory[i], 0, bytes);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    named ? named() : random_program(seed);
    for (int i = 0; i < WINDOWS; i++)
        MPI_Win_free(&windows[i]);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(ordered), CASE(held),           CASE(all_and_one), CASE(readers),
        CASE(writers), CASE(readers_of_all), CASE(crossed),     CASE(collective_under_lock), {0},
    };

    init();
    EXPECT(argc > 2 && size >= 4 && size <= MOST_RANKS);
    for (int i = 2; i < argc; i++) {
        int first, last, found = sscanf(argv[i], "%d-%d", &first, &last);
        for (int seed = first; found > 0 && seed <= (found == 2 ? last : first); seed++)
            run(argv[1], NULL, seed);
        if (found < 1)
            run(argv[1], find_case(cases, argv[i])->run, 0);
    }
    return finish("checked");
}
