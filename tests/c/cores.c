/* cores STEP...: what bare-metal ranks that share a node have to themselves, and what they share.
 *   introduce  prints who the rank is, a word at a time
 *   globals    each rank keeps its own statics and heap blocks
 *   messages   long messages round the ring of ranks, from the heap and from DMA memory
 *   windows    stores into a shared window, and puts into an allocated one
 *   memory     each rank in turn takes all of its node's DDR, and frees it
 *   linger     goes on after MPI_Finalize, and ends in mid-line
 * With -DNAME='"other"' it is another program, whose statics lie elsewhere. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(holds) ((holds) ? (void)0 : (printf("line %d: not %s\n", __LINE__, #holds), exit(1)))

#ifdef NAME
static volatile int table[3 << 18];
#else
#define NAME "cores"
static volatile int table[16];
#endif

enum { MIB = 1 << 20, LAST = sizeof table / sizeof *table - 1, WORDS = 20000 };

static int rank, size;
static volatile int initialised = 7;

static void introduce(const char *command)
{
    char node[MPI_MAX_PROCESSOR_NAME];
    int length, *program, found;
    MPI_Get_processor_name(node, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &found);
    printf("rank %d ", rank);
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("is %s from %s, program %d, on %s\n", NAME, command, *program, node);
}

static void globals(void)
{
    volatile int *block = malloc(sizeof *block), local = rank;
    EXPECT(initialised == 7 && table[LAST] == 0);
    initialised = table[LAST] = *block = rank;
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(initialised == rank && table[LAST] == rank && *block == rank && local == rank);
}

static void pass_round(int *words)
{
    int from = (rank + size - 1) % size;
    for (int i = 0; i < WORDS; i++)
        words[i] = rank + i;
    MPI_Sendrecv(words, WORDS, MPI_INT, (rank + 1) % size, 0, words + WORDS, WORDS, MPI_INT, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < WORDS; i++)
        EXPECT(words[WORDS + i] == from + i);
}

static void messages(void)
{
    int *from_pool;
    MPI_Alloc_mem(20 * MIB, MPI_INFO_NULL, &from_pool);
    pass_round(from_pool);
    MPI_Free_mem(from_pool);
    pass_round(malloc(2 * WORDS * sizeof(int)));
}

static void windows(void)
{
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint bytes;
    int *own, *next, local_rank, local_size, unit;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_size(node, &local_size);
    EXPECT(local_size > 1);
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &own, &window);
    MPI_Win_shared_query(window, (local_rank + 1) % local_size, &bytes, &unit, &next);
    MPI_Win_fence(0, window);
    *next = local_rank;
    MPI_Win_fence(0, window);
    EXPECT(*own == (local_rank + local_size - 1) % local_size);
    MPI_Win_free(&window);

    MPI_Win_allocate(20 * MIB, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 1000, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    EXPECT(own[1000] == (rank + size - 1) % size);
    MPI_Win_free(&window);
}

/* Allocates blocks until there are no more, and then ever smaller ones. Frees them all, and gives
 * the total of the first kind in MiB. */
static int exhaust(size_t bytes)
{
    void **newest = NULL, **block;
    size_t total = 0;
    for (; (block = malloc(bytes)); newest = block, total += bytes)
        *block = newest;
    for (size_t rest = bytes / 2; rest >= sizeof *block; rest /= 2)
        for (; (block = malloc(rest)); newest = block)
            *block = newest;
    /* The library has memory of its own for these. */
    MPI_Request request;
    char text[8];
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(snprintf(text, sizeof text, "%zu", sizeof text) == 1);
    for (; newest; newest = block) {
        block = *newest;
        free(newest);
    }
    return (int)(total / MIB);
}

static void memory(void)
{
    for (int turn = 0; turn < size; MPI_Barrier(MPI_COMM_WORLD), turn++) {
        if (turn != rank)
            continue;
        EXPECT(exhaust(250000) > 1750);
        EXPECT(exhaust(8 * MIB) > 1850);
        EXPECT(exhaust(1100 * MIB) == 1100);
        EXPECT(!malloc((size_t)2047 * MIB));
        char *text = calloc(1, 1);
        for (int length = 1; length < 1000; length++)
            strcat(text = realloc(text, (size_t)length + 1), "x");
        EXPECT(strspn(text, "x") == 999);
    }
}

int main(int argc, char **argv)
{
    int lingers = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (char **step = argv + 1; *step; step++) {
        if (!strcmp(*step, "introduce"))
            introduce(argv[0]);
        else if (!strcmp(*step, "globals"))
            globals();
        else if (!strcmp(*step, "messages"))
            messages();
        else if (!strcmp(*step, "windows"))
            windows();
        else if (!strcmp(*step, "memory"))
            memory();
        else
            EXPECT((lingers = !strcmp(*step, "linger")));
    }
    MPI_Finalize();
    if (lingers) {
        for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.3;)
            continue;
        printf("rank %d has lingered", rank);
    }
    return 0;
}
