/* pool STEP...: takes and frees DMA memory. Each step is for every rank, or after RANK: for one, and
 * ends with a barrier. Sizes are in MiB. Only the ends of a block are touched.
 *   take=SIZE     MPI_Alloc_mem
 *   aligned=SIZE  the same, at a multiple of 1 MiB
 *   dsp=SIZE      the same, for the DSPs
 *   register=PHYSICAL  registers 1 MiB of the heap as a block at that address
 *   free          frees the newest block
 *   exchange      swaps the end of that block with the rank half the job away, with no copy
 *   kernel        has the DSPs fill the end of that block
 *   window=SIZE   puts into the end of every rank's part of a new window
 *   churn=SIZE    allocates and frees many times over, and takes no file lock after the first
 *   wait=FILE     prints its process ID, and waits for the file
 *   restart       finalises, and goes on in a session
 */
#define _GNU_SOURCE
#include <stdarg.h>

#include "dsp/offload.h"
#include "waiting.h"

#ifdef __linux__
#include <sys/syscall.h>
#endif

enum { END = 256 << 10, WORDS = END / 4 };

static MPI_Comm comm;
static struct {
    char *base;
    uint32_t *end, mark;
} blocks[16];
static int count, fcntl_calls;

#ifdef __linux__
/* The library takes its file locks through this. */
int fcntl(int file, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    fcntl_calls++;
    return (int)syscall(SYS_fcntl, file, command, argument);
}
#endif

static void add_block(char *base, MPI_Aint bytes)
{
    blocks[count].base = base;
    blocks[count].end = (uint32_t *)(base + bytes - END);
    *(uint32_t *)base = blocks[count].mark = (uint32_t)(getpid() * 16 + count);
    count++;
}

static void take(MPI_Aint bytes, MPI_Info info)
{
    char *base;
    MPI_Alloc_mem(bytes, info, &base);
    add_block(base, bytes);
}

static void register_at(const char *physical)
{
    char *heap = malloc(4 * END + 128), *base = heap + -(uintptr_t)heap % 128;
    MPIX_Dsp_register(base, 4 * END, strtoll(physical, NULL, 16));
    add_block(base, 4 * END);
}

static void check_blocks(void)
{
    for (int index = 0; index < count; index++)
        EXPECT(*(uint32_t *)blocks[index].base == blocks[index].mark);
}

static void fill_words(uint32_t *words, int key)
{
    for (uint32_t i = 0; i < WORDS; i++)
        words[i] = (uint32_t)key + i;
}

static void exchange(uint32_t *end)
{
    int peer = (rank + size / 2) % size;
    MPI_Count before, after, copied;
    fill_words(end, rank);
    MPIX_Dsp_get_traffic(&before, &copied);
    MPI_Sendrecv(end, END, MPI_BYTE, peer, 0, end - WORDS, END, MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
    MPIX_Dsp_get_traffic(&after, &copied);
    EXPECT(has_pattern(end - WORDS, END, (uint32_t)peer));
    EXPECT(after - before == END);
}

static void use_window(MPI_Aint bytes)
{
    static uint32_t words[WORDS];
    char *base;
    MPI_Win window;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &base, &window);
    fill_words(words, rank);
    MPI_Win_fence(0, window);
    for (int target = 0; target < size; target++)
        MPI_Put(words, END, MPI_BYTE, target, bytes - (rank + 1) * END, END, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    for (int origin = 0; origin < size; origin++)
        EXPECT(has_pattern((uint32_t *)(base + bytes - (origin + 1) * END), END, (uint32_t)origin));
    MPI_Win_free(&window);
}

static void churn(MPI_Aint bytes)
{
    int calls[101] = {fcntl_calls};
    for (int round = 1; round <= 100; round++) {
        void *block;
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &block);
        MPI_Free_mem(block);
        calls[round] = fcntl_calls;
    }
    EXPECT(calls[1] > calls[0] && calls[100] == calls[1]);
}

static MPI_Session restart(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Finalize();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return session;
}

int main(int argc, char **argv)
{
    MPI_Session session = MPI_SESSION_NULL;
    init();
    comm = WORLD;
    for (int index = 1; index < argc; MPI_Barrier(comm), index++) {
        char *step = argv[index], *colon = strchr(step, ':'), *value = strchr(step, '=');
        if (colon && atoi(step) != rank)
            continue;
        step = colon ? colon + 1 : step;
        MPI_Aint bytes = value && value[2] != 'x' ? (MPI_Aint)(atof(value + 1) * (1 << 20)) : 0;
        if (value)
            *value++ = 0;
        if (!strcmp(step, "take")) {
            take(bytes, MPI_INFO_NULL);
        } else if (!strcmp(step, "aligned")) {
            take(bytes, info_of("mpi_minimum_memory_alignment", "1048576"));
            EXPECT((uintptr_t)blocks[count - 1].base % (1 << 20) == 0);
        } else if (!strcmp(step, "dsp")) {
            take(bytes, info_of(MPIX_DSP_MEMORY, "ddr"));
        } else if (!strcmp(step, "register")) {
            register_at(value);
        } else if (!strcmp(step, "free")) {
            check_blocks();
            MPI_Free_mem(blocks[--count].base);
        } else if (!strcmp(step, "exchange")) {
            exchange(blocks[count - 1].end);
        } else if (!strcmp(step, "kernel")) {
            fill_words(blocks[count - 1].end, 5);
            EXPECT(run("check", ALL, blocks[count - 1].end, END, 5) == MPI_SUCCESS);
            EXPECT(run("fill", ALL, blocks[count - 1].end, END, 9) == MPI_SUCCESS);
            EXPECT(has_pattern(blocks[count - 1].end, END, 9));
        } else if (!strcmp(step, "window")) {
            use_window(bytes);
        } else if (!strcmp(step, "churn")) {
            churn(bytes);
#ifdef __linux__
        } else if (!strcmp(step, "wait")) {
            printf("process %d waits\n", (int)getpid());
            await_file(value);
#endif
        } else {
            EXPECT(!strcmp(step, "restart"));
            session = restart();
        }
    }
    check_blocks();
    if (rank == 0)
        puts("all checked");
    if (session == MPI_SESSION_NULL)
        return MPI_Finalize();
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}
