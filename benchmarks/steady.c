/* Whether memory stays flat. Two ranks exchange ten million messages of mixed lengths and kinds,
 * with changing tags, and each prints its resident memory after the first million and at the end.
 *
 * Usage: steady [MILLIONS] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BURST = 50, LONGEST = 100000, ROUNDS_A_MILLION = 1000000 / (2 * BURST) };

static char out[LONGEST], in[BURST][LONGEST];
static MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE; /* hidden from GCC's size check */

static long resident_kib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmRSS: %ld", &kib);
    fclose(status);
    return kib;
}

/* In odd rounds the messages come before their receives. */
static void exchange(int peer, int round)
{
    MPI_Request requests[2 * BURST];
    for (int i = 0; i < BURST; i++) {
        int length = i > 0 ? i * i : round % 100 ? 0 : LONGEST;
        (i % 7 ? MPI_Isend : MPI_Issend)(out, length, MPI_CHAR, peer, round + i, MPI_COMM_WORLD,
                                         &requests[i]);
    }
    if (round % 2)
        MPI_Probe(peer, round + BURST - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < BURST; i++)
        MPI_Irecv(in[i], LONGEST, MPI_CHAR, i % 5 ? peer : MPI_ANY_SOURCE, round + i, MPI_COMM_WORLD,
                  &requests[BURST + i]);
    MPI_Waitall(2 * BURST, requests, no_statuses);
}

int main(int argc, char **argv)
{
    int rank, rounds = (argc > 1 ? atoi(argv[1]) : 10) * ROUNDS_A_MILLION;
    long early = 0;
    resident_kib(); /* so that its own code is counted both times */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 1; round <= rounds; round++) {
        exchange(1 - rank, round);
        if (round == ROUNDS_A_MILLION)
            early = resident_kib();
    }
    printf("rank %d: %ld KiB after a million messages, and %ld at the end\n", rank, early,
           resident_kib());
    return MPI_Finalize();
}
