/* One-sided calls between two ranks. Usage: one_sided CASE FLAVOUR, with the cases in main(). */
#include "c_api.h"

#include <signal.h>
#include <unistd.h>

enum { WORDS = 400000, FLAG = WORDS - 1, GUARD = 16, UNTOUCHED = -1 };

static int *words, data[WORDS];
static MPI_Win window;
/* Where rank 1's part starts, in bytes. Only in a dynamic window is that not 0. */
static MPI_Aint base;

static MPI_Aint at(int word)
{
    return base + word * (MPI_Aint)sizeof(int);
}

/* Where the program supplies the memory, some more lies on either side of the window. */
static void open_window(const char *flavour)
{
    MPI_Aint bytes = WORDS * sizeof(int), wider = bytes + 2 * GUARD * sizeof(int);
    int *memory = NULL;

    if (!strcmp(flavour, "allocated")) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &words, &window);
    } else {
        if (!strcmp(flavour, "alloc_mem"))
            MPI_Alloc_mem(wider, MPI_INFO_NULL, &memory);
        else
            memory = malloc(wider);
        memset(memory, UNTOUCHED, wider);
        words = memory + GUARD;
    }
    if (!strcmp(flavour, "dynamic")) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        /* An access may span pieces that touch. */
        MPI_Win_attach(window, words + 1, bytes - (MPI_Aint)sizeof(int));
        MPI_Win_attach(window, words, sizeof(int));
        MPI_Get_address(words, &base);
        MPI_Bcast(&base, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    } else if (memory) {
        MPI_Win_create(words, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    memset(words, UNTOUCHED, bytes);
    for (int i = 0; i < WORDS; i++)
        data[i] = i;
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Fills rank 1's window with `data`, by puts of every kind, all but the flag. */
static void put_everything(void)
{
    MPI_Datatype alternate;
    MPI_Request request;

    for (int i = 0; i < 100; i++)
        MPI_Put(data + i, 1, MPI_INT, 1, at(i), 1, MPI_INT, window);
    MPI_Type_vector(450, 1, 2, MPI_INT, &alternate);
    MPI_Type_commit(&alternate);
    for (int first = 100; first < 102; first++)
        MPI_Put(data + first, 1, alternate, 1, at(first), 1, alternate, window);
    MPI_Type_free(&alternate);

    /* This rank's own window may be memory that the engines can read. It is changed as soon as the
     * standard allows. */
    memcpy(words, data, sizeof data);
    MPI_Rput(words + 1000, 49000, MPI_INT, 1, at(1000), 49000, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(words, 0, 50000 * sizeof(int));
    MPI_Put(words + 50000, 100000, MPI_INT, 1, at(50000), 100000, MPI_INT, window);
    MPI_Win_flush_local(1, window);
    memset(words, 0, sizeof data);
    MPI_Put(data + 150000, FLAG - 150000, MPI_INT, 1, at(150000), FLAG - 150000, MPI_INT, window);
    MPI_Win_flush(1, window);
}

static int is_stopped(int process)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    EXPECT(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

/* Rank 1 is frozen, with all its threads, from before the first put until after the flush. */
static void stopped(void)
{
    int process = getpid();

    MPI_Bcast(&process, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        raise(SIGSTOP);
        EXPECT(!memcmp(words, data, FLAG * sizeof(int)));
    } else if (rank == 0) {
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        while (!is_stopped(process)) {
            MPI_Iprobe(1, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
            usleep(1000);
        }
        put_everything();
        EXPECT(is_stopped(process));
        kill(process, SIGCONT);
    }
    MPI_Win_unlock_all(window);
}

static void await_flag(void)
{
    while (__atomic_load_n(&words[FLAG], __ATOMIC_ACQUIRE) != FLAG)
        usleep(1000);
}

/* Rank 1 makes no MPI call until it sees the end of a put. */
static void unattended(void)
{
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    if (rank == 0)
        MPI_Put(data + WORDS - 9000, 9000, MPI_INT, 1, at(WORDS - 9000), 9000, MPI_INT, window);
    else
        await_flag();
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(rank == 0 || !memcmp(words + WORDS - 9000, data + WORDS - 9000, 9000 * sizeof(int)));
}

/* Rank 1 makes no MPI call until rank 0 has finished whole epochs, and has set the flag. */
static void busy(void)
{
    if (rank == 1) {
        await_flag();
        data[7] += 5;
        data[8] = 5;
        EXPECT(!memcmp(words, data, sizeof data));
        return;
    }
    int five = 5, old, back[3];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    put_everything();
    MPI_Win_unlock(1, window);

    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    MPI_Fetch_and_op(&five, &old, MPI_INT, 1, at(7), MPI_SUM, window);
    MPI_Win_flush(1, window);
    EXPECT(old == 7);
    MPI_Compare_and_swap(&five, &data[8], &old, MPI_INT, 1, at(8), window);
    MPI_Win_flush(1, window);
    MPI_Get(back, 3, MPI_INT, 1, at(7), 3, MPI_INT, window);
    MPI_Win_unlock(1, window);
    EXPECT(old == 8 && back[0] == 12 && back[1] == 5 && back[2] == 9);

    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    MPI_Put(data + FLAG, 1, MPI_INT, 1, at(FLAG), 1, MPI_INT, window);
    MPI_Win_unlock(1, window);
}

/* Rank 1 looks at its window the moment that each epoch ends. */
static void fenced(void)
{
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < WORDS; i++)
            data[i] = i + round;
        MPI_Win_fence(0, window);
        if (rank == 0)
            MPI_Put(data, WORDS, MPI_INT, 1, at(0), WORDS, MPI_INT, window);
        MPI_Win_fence(0, window);
        EXPECT(rank != 1 || !memcmp(words, data, sizeof data));
    }
}

/* An access of one of four kinds to `count` words, which must bring nothing back. */
static int try_access(int kind, MPI_Aint place, int count, int is_locked)
{
    static int result[WORDS];
    int code;

    memset(result, UNTOUCHED, count * sizeof(int));
    if (kind == 0)
        code = MPI_Put(data, count, MPI_INT, 1, place, count, MPI_INT, window);
    else if (kind == 1)
        code = MPI_Get(result, count, MPI_INT, 1, place, count, MPI_INT, window);
    else if (kind == 2)
        code = MPI_Accumulate(data + 1, count, MPI_INT, 1, place, count, MPI_INT, MPI_SUM, window);
    else
        code = MPI_Get_accumulate(data, count, MPI_INT, result, count, MPI_INT, 1, place, count, MPI_INT,
                                  MPI_REPLACE, window);
    /* Only the target knows what is attached to a dynamic window. */
    if (code == MPI_SUCCESS && is_locked)
        code = MPI_Win_flush(1, window);
    for (int i = 0; i < count; i++)
        EXPECT(result[i] == UNTOUCHED);
    return code;
}

static void refuse_every_kind(const char *text)
{
    for (int kind = 0; kind < 4; kind++)
        REFUSED(try_access(kind, at(0), 2, 0), MPI_ERR_RMA_SYNC, text);
}

/* Accesses outside an epoch or outside the window are refused, and write nothing. */
static void erroneous(int has_guards)
{
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    if (rank == 0) {
        refuse_every_kind("epoch");
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        refuse_every_kind("rank 1 is not locked");
        MPI_Win_unlock(0, window);
        MPI_Win_start(MPI_GROUP_EMPTY, 0, window);
        refuse_every_kind("not in the group");
        MPI_Win_complete(window);

        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        for (int kind = 0; kind < 4; kind++) {
            REFUSED(try_access(kind, at(WORDS), 1, 1), MPI_ERR_RMA_RANGE, "rank 1");
            REFUSED(try_access(kind, at(WORDS - 1), 2, 1), MPI_ERR_RMA_RANGE, "rank 1");
            REFUSED(try_access(kind, at(WORDS - 49999), 50000, 1), MPI_ERR_RMA_RANGE, "rank 1");
            REFUSED(try_access(kind, at(-1), 2, 1), base ? MPI_ERR_RMA_RANGE : MPI_ERR_DISP, "");
        }
        EXPECT(MPI_Win_unlock(1, window) == MPI_SUCCESS);
        refuse_every_kind("epoch");
    }
    /* A fence opens no epoch if one of another kind comes next. */
    for (int kind = 0; kind < 3; kind++) {
        MPI_Win_fence(0, window);
        if (kind == 0)
            EXPECT(!MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window) && !MPI_Win_unlock(rank, window));
        else if (kind == 1)
            EXPECT(!MPI_Win_lock_all(0, window) && !MPI_Win_unlock_all(window));
        else
            EXPECT(!MPI_Win_start(MPI_GROUP_EMPTY, 0, window) && !MPI_Win_complete(window));
        refuse_every_kind("epoch");
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    refuse_every_kind("epoch");
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = -has_guards * GUARD; i < WORDS + has_guards * GUARD; i++)
        EXPECT(words[i] == UNTOUCHED);
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc == 3);
    open_window(argv[2]);
    if (!strcmp(argv[1], "erroneous"))
        erroneous(strcmp(argv[2], "allocated") != 0);
    else if (!strcmp(argv[1], "stopped"))
        stopped();
    else if (!strcmp(argv[1], "unattended"))
        unattended();
    else if (!strcmp(argv[1], "fenced"))
        fenced();
    else if (rank < 2)
        busy();
    MPI_Win_free(&window);
    if (rank == 1)
        puts("checked");
    return MPI_Finalize();
}
