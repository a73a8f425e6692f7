/* Usage: flows PATTERN BYTES [timed]
 *
 * Long messages that contend for links. The same source runs on k2mpi's virtual SoCs and on SimGrid's
 * SMPI; scripts/simgrid compares the two. With `timed`, each rank prints when it has finished.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int size;

/* The same on every rank, and with every C library. */
static unsigned scramble(unsigned number)
{
    number = (number + 1) * 2654435761u;
    return (number ^ number >> 15) * 2246822519u >> 8;
}

/* How many quarters of a message `from` sends to `to`. */
static int quarters(const char *pattern, int from, int to, int round)
{
    unsigned chance = scramble((round * size + from) * size + to);
    if (from == to)
        return 0;
    if (!strcmp(pattern, "pair"))
        return 4 * (from == 0 && to == size - 1);
    if (!strcmp(pattern, "shift"))
        return 4 * (to == (from + size / 2 - 1) % size);
    if (!strcmp(pattern, "incast"))
        return 4 * (to == 0);
    if (!strcmp(pattern, "alltoall"))
        return 1;
    /* `random` and `rounds`: about three peers each, with sizes that differ. */
    return chance % size < 3 ? 1 + chance / size % 4 : 0;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *pattern = argv[1];
    int bytes = atoi(argv[2]);
    char *out = calloc(bytes, 1), *in = calloc(bytes, size);
    MPI_Request *requests = calloc(2 * size, sizeof *requests);

    double start = MPI_Wtime();
    for (int round = 0; round < (strcmp(pattern, "rounds") ? 1 : 4); round++) {
        int count = 0;
        for (int peer = 0; peer < size; peer++) {
            int coming = quarters(pattern, peer, rank, round) * (bytes / 4);
            int going = quarters(pattern, rank, peer, round) * (bytes / 4);
            if (coming)
                MPI_Irecv(in + (size_t)peer * bytes, coming, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                          &requests[count++]);
            if (going)
                MPI_Isend(out, going, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    }
    if (argc > 3)
        printf("%.9f\n", MPI_Wtime() - start);
    free(requests);
    free(in);
    free(out);
    return MPI_Finalize();
}
