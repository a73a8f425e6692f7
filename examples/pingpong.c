/* pingpong [LARGEST]: the first and last ranks bounce messages of up to LARGEST bytes (4 MiB by
 * default), check what comes back, and print the one-way time and the bandwidth. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_LARGEST (4 << 20)
#define MOST_ROUNDS 1000
#define BYTES_PER_SIZE (8 << 20) /* fewer rounds of long messages keep a run short */

static void fail(const char *cause)
{
    fprintf(stderr, "pingpong: %s\n", cause);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Returns the seconds that one message took. The first round is not timed. */
static double serve(char *out, char *back, int bytes, int rounds, int partner)
{
    double start = 0;

    for (int i = 0; i < bytes; i++)
        out[i] = (char)(i % 251 + bytes);
    for (int round = 0; round <= rounds; round++) {
        if (round == 1)
            start = MPI_Wtime();
        if (bytes)
            out[0] = (char)round;
        MPI_Send(out, bytes, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        MPI_Recv(back, bytes, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    double seconds = (MPI_Wtime() - start) / rounds / 2;
    if (memcmp(out, back, (size_t)bytes))
        fail("a message came back changed");
    return seconds;
}

static void bounce(char *message, int bytes, int rounds)
{
    for (int round = 0; round <= rounds; round++) {
        MPI_Recv(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    int rank, size;
    char *rest = NULL;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2)
        fail("it takes two ranks: try mpirun -np 2");
    long largest = argc > 1 ? strtol(argv[1], &rest, 10) : DEFAULT_LARGEST;
    if (largest < 0 || largest > 1 << 28 || (rest && *rest))
        fail("LARGEST must be a number of bytes, up to 268435456");

    char *out = malloc((size_t)largest + 1), *back = malloc((size_t)largest + 1);
    if (!out || !back)
        fail("out of memory");

    if (rank == 0)
        printf("%10s %12s %12s\n", "bytes", "one way, us", "MB/s");
    for (int bytes = 0; bytes <= largest; bytes = bytes ? bytes * 4 : 1) {
        int rounds = 1 + BYTES_PER_SIZE / (bytes + BYTES_PER_SIZE / MOST_ROUNDS);
        if (rank == 0) {
            double seconds = serve(out, back, bytes, rounds, size - 1);
            printf("%10d %12.2f %12.1f\n", bytes, seconds * 1e6, bytes / seconds / 1e6);
        } else if (rank == size - 1) {
            bounce(back, bytes, rounds);
        }
    }

    free(out);
    free(back);
    MPI_Finalize();
    return 0;
}
