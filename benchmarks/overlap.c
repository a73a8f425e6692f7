/* Usage: overlap NAME
 *
 * Rank 1 starts an operation and computes for 300 ms. Rank 0 does its own part meanwhile, and prints a
 * row for each operation: for each size, the share of that computing for which it had to wait. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COMPUTING 0.3
/* The most that rank 0 may wait, as a share of that. */
#define TARGET 0.1

enum { SHORTEST = 32 << 10, LONGEST = 2 << 20, ROUNDS = 3 };
enum operation { SEND, RECEIVE, ALLREDUCE, OPERATIONS };

static const char *const names[] = {"sender computes", "receiver computes", "allreduce"};
static int rank;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double share_waited(enum operation operation, char *buffer, int bytes)
{
    MPI_Request request;
    MPI_Barrier(MPI_COMM_WORLD);
    /* Rank 1 must have left MPI before rank 0 begins. */
    for (double start = now(); rank == 0 && now() - start < 0.001;)
        ;
    double start = now();
    if (operation == ALLREDUCE)
        MPI_Iallreduce(MPI_IN_PLACE, buffer, bytes / 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    else if ((operation == SEND) == (rank == 1))
        MPI_Isend(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
    while (rank == 1 && now() - start < COMPUTING)
        ;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return (now() - start) / COMPUTING;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Prints the medians of a row, and returns whether all meet the target. */
static int measure(const char *name, enum operation operation, char *buffer)
{
    int is_met = 1;
    if (rank == 0)
        printf("| %s | %s |", name, names[operation]);
    for (int bytes = SHORTEST; bytes <= LONGEST; bytes *= 4) {
        double shares[ROUNDS];
        for (int round = 0; round < ROUNDS; round++)
            shares[round] = share_waited(operation, buffer, bytes);
        qsort(shares, ROUNDS, sizeof *shares, compare);
        is_met &= rank != 0 || shares[ROUNDS / 2] <= TARGET;
        if (rank == 0)
            printf(" %.3f |", shares[ROUNDS / 2]);
    }
    if (rank == 0)
        puts("");
    return is_met;
}

int main(int argc, char **argv)
{
    int is_met = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *buffer = malloc(LONGEST);
    if (argc != 2 || !buffer)
        MPI_Abort(MPI_COMM_WORLD, 2);
    memset(buffer, 0, LONGEST);
    for (enum operation operation = SEND; operation < OPERATIONS; operation++)
        is_met &= measure(argv[1], operation, buffer);
    MPI_Finalize();
    return !is_met;
}
