/* Firmware that counts the instructions of a 1 MiB message at each end, with the A15's own counter.
 *
 * Waiting is set aside by sleeping through it: a rank tests its request once, and then sleeps until
 * the timer's next interrupt with the counter stopped. A test that finds nothing to do is still
 * counted, so a slow peer can only add to a count, and the least of several is printed. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 1 << 20, REPEATS = 8, INSTRUCTIONS_RETIRED = 8 };

static void start_counter(void)
{
    __asm__ volatile("mcr p15, 0, %0, c9, c12, 5\n" /* PMSELR: counter 0 */
                     "mcr p15, 0, %1, c9, c13, 1\n" /* PMXEVTYPER: not in Hyp mode */
                     "mcr p15, 0, %2, c9, c12, 1\n" /* PMCNTENSET */
                     "mcr p15, 0, %2, c9, c12, 0\n" /* PMCR: enable */
                     "isb" ::"r"(0), "r"(INSTRUCTIONS_RETIRED), "r"(1));
}

/* The timer's interrupt runs the node's monitor, which is no part of a message. So it is masked
 * from `resume` to `suspend`. */
static uint32_t resume(void)
{
    uint32_t count;
    __asm__ volatile("cpsid i; mrc p15, 0, %0, c9, c13, 2" : "=r"(count)::"memory");
    return count;
}

static uint32_t suspend(void)
{
    uint32_t count;
    __asm__ volatile("mrc p15, 0, %0, c9, c13, 2; cpsie i" : "=r"(count)::"memory");
    return count;
}

static uint32_t cost_of_message(int rank, uint32_t *buffer)
{
    MPI_Request request;
    uint32_t start = resume();
    if (rank == 0)
        MPI_Isend(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    uint32_t cost = suspend() - start;
    for (int is_done = 0; !is_done;) {
        __asm__ volatile("wfi");
        start = resume();
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        cost += suspend() - start;
    }
    return cost;
}

static uint32_t word(int repeat, uint32_t index) { return (index + 1) * (2654435761u + 2 * repeat); }

static uint32_t least_cost(int rank, uint32_t *buffer)
{
    uint32_t least = UINT32_MAX;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (uint32_t i = 0; rank == 0 && i < BYTES / 4; i++)
            buffer[i] = word(repeat, i);
        MPI_Barrier(MPI_COMM_WORLD);
        uint32_t cost = cost_of_message(rank, buffer);
        least = cost < least ? cost : least;
        MPI_Barrier(MPI_COMM_WORLD);
        for (uint32_t i = 0; i < BYTES / 4; i++)
            if (buffer[i] != word(repeat, i))
                MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return least;
}

int main(void)
{
    static const char *const kinds[] = {"heap", "dma"};
    uint32_t *buffers[2] = {malloc(BYTES)};
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &buffers[1]);
    start_counter();
    for (int from = 0; from < 2; from++) {
        for (int to = 0; to < 2; to++) {
            unsigned own = least_cost(rank, buffers[rank == 0 ? from : to]), both[2];
            MPI_Gather(&own, 1, MPI_UNSIGNED, both, 1, MPI_UNSIGNED, 0, MPI_COMM_WORLD);
            if (rank == 0)
                printf("%s %u %s %u\n", kinds[from], both[0], kinds[to], both[1]);
        }
    }
    MPI_Free_mem(buffers[1]);
    free(buffers[0]);
    return MPI_Finalize();
}
