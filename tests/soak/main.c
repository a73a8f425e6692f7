/* Usage: soak SEED STEPS   On up to 64 ranks. Prints "ok". */
#include "soak.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { NESTED_STEPS = 4, THREADS = 3 };

static void (*const steps[])(struct run *) = {
    ordered_messages, overlapping_messages, messages_from_anyone, movement, reduction, window,
    long_transfer, long_transfer,
};

static struct run run_on(MPI_Comm comm, uint64_t seed)
{
    struct run run = {.comm = comm, .rng = seed};
    MPI_Comm_rank(comm, &run.rank);
    MPI_Comm_size(comm, &run.size);
    run.own_rng = ~seed + 7919 * (uint64_t)run.rank;
    return run;
}

static void take_step(struct run *run)
{
    steps[random_below(&run->rng, sizeof steps / sizeof *steps)](run);
}

static void *take_steps_and_free(void *nested)
{
    struct run *run = nested;
    for (int step = 0; step < NESTED_STEPS; step++)
        take_step(run);
    MPI_Comm_free(&run->comm);
    return NULL;
}

static void split(struct run *run)
{
    uint32_t seed = random_below(&run->rng, 1u << 31), colour = random_below(&run->own_rng, 1 + seed % 3);
    MPI_Comm part;
    MPI_Comm_split(run->comm, (int)colour, (int)random_below(&run->own_rng, 4), &part);
    struct run nested = run_on(part, seed + colour);
    take_steps_and_free(&nested);
}

static void fork_threads(struct run *run)
{
    struct run nested[THREADS];
    pthread_t threads[THREADS];
    run->doing = "pthread_create";
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm copy;
        MPI_Comm_dup(run->comm, &copy);
        nested[i] = run_on(copy, random_below(&run->rng, 1u << 31));
        require(run, !pthread_create(&threads[i], NULL, take_steps_and_free, &nested[i]));
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: soak SEED STEPS\n");
        return 2;
    }
    uint64_t seed = strtoull(argv[1], NULL, 10);
    bool has_threads = random_below(&seed, 3) == 0;
    int level;
    MPI_Init_thread(NULL, NULL, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    struct run run = run_on(MPI_COMM_WORLD, seed);
    for (int left = atoi(argv[2]); left > 0; left--) {
        uint32_t kind = random_below(&run.rng, 10);
        (kind == 0 ? split : kind == 1 && has_threads ? fork_threads : take_step)(&run);
    }
    MPI_Finalize();
    if (run.rank == 0)
        puts("ok");
    return 0;
}
