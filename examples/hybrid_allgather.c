/* An allgather in which the ranks of a node share one result, and only its leader communicates.
 *
 * Usage: hybrid_allgather [INTS [flat]]   Each rank gives INTS numbers.
 *
 * With "flat" it calls MPI_Allgather instead, for comparison, and every rank keeps a result. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size, ints;

/* The block at each place of the result carries on counting where the one before stopped. */
static void fill(int *result, int place)
{
    for (int i = place * ints; i < (place + 1) * ints; i++)
        result[i] = i;
}

/* Checks this rank's view of the result, and adds up how many copies of it the job has. */
static void report(const int *result, int is_own_copy)
{
    int own[2] = {is_own_copy, 0}, all[2];

    for (int i = 0; i < size * ints; i++)
        own[1] += result[i] != i;
    MPI_Reduce(own, all, 2, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks keep %d results of %zu bytes, with %d errors\n", size, all[0],
               (size_t)size * ints * sizeof *result, all[1]);
}

static void flat(void)
{
    int *result = malloc((size_t)size * ints * sizeof *result);

    if (!result)
        MPI_Abort(MPI_COMM_WORLD, 1);
    fill(result, rank);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, result, ints, MPI_INT, MPI_COMM_WORLD);
    report(result, 1);
    free(result);
}

/* Makes what each rank of the node has stored visible to the others. */
static void meet(MPI_Win window, MPI_Comm node)
{
    MPI_Win_sync(window);
    MPI_Barrier(node);
    MPI_Win_sync(window);
}

/* The blocks lie node by node, which is the order of rank if ranks fill one node after another. */
static void hybrid(void)
{
    MPI_Comm node, leaders;
    MPI_Win window;
    MPI_Aint bytes;
    int local_rank, local_size, unit, *result, *counts = NULL, *starts = NULL, first = 0;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_size(node, &local_size);
    int is_leader = local_rank == 0;
    MPI_Comm_split(MPI_COMM_WORLD, is_leader ? 0 : MPI_UNDEFINED, rank, &leaders);

    MPI_Aint own_bytes = is_leader ? (MPI_Aint)size * ints * (MPI_Aint)sizeof *result : 0;
    MPI_Win_allocate_shared(own_bytes, sizeof *result, MPI_INFO_NULL, node, &result, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &result);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);

    if (is_leader) {
        int nodes, here, count = local_size * ints;
        MPI_Comm_size(leaders, &nodes);
        MPI_Comm_rank(leaders, &here);
        if (!(counts = calloc(2 * (size_t)nodes, sizeof *counts)))
            MPI_Abort(MPI_COMM_WORLD, 1);
        starts = counts + nodes;
        MPI_Allgather(&count, 1, MPI_INT, counts, 1, MPI_INT, leaders);
        for (int other = 1; other < nodes; other++)
            starts[other] = starts[other - 1] + counts[other - 1];
        first = starts[here] / ints;
    }
    MPI_Bcast(&first, 1, MPI_INT, 0, node);

    fill(result, first + local_rank);
    meet(window, node);
    if (is_leader)
        MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_INT, result, counts, starts, MPI_INT, leaders);
    meet(window, node);
    report(result, own_bytes > 0);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Comm_free(&node);
    if (is_leader)
        MPI_Comm_free(&leaders);
    free(counts);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    ints = argc > 1 ? atoi(argv[1]) : 256;
    if (ints < 1 || ints > (1 << 28) / size || (argc > 2 && strcmp(argv[2], "flat"))) {
        fprintf(stderr, "usage: hybrid_allgather [INTS [flat]], with INTS from 1 to %d\n",
                (1 << 28) / size);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    if (argc > 2)
        flat();
    else
        hybrid();
    MPI_Finalize();
    return 0;
}
