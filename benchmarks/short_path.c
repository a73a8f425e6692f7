/* Rank 0 sends and receives 8 bytes many times, in the functions `counted_send` and
 * `counted_receive`, for a tool to count their instructions. Each message is already waiting when
 * its receive starts, so no polling is counted. Prints the number of pairs. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

enum { BURST = 16, BURSTS = 64 };

static double word;

static void send_to(int rank)
{
    for (int i = 0; i < BURST; i++)
        MPI_Send(&word, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD);
}

static void receive_from(int rank)
{
    for (int i = 0; i < BURST; i++)
        MPI_Recv(&word, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noipa)) void counted_send(void) { send_to(1); }
__attribute__((noipa)) void counted_receive(void) { receive_from(1); }

/* The ranks take turns through files, so that waiting never enters the library. */
static void pass_turn(const char *from, const char *to)
{
    while (rename(from, to))
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        fclose(fopen("turn-0", "w"));
    for (int burst = 0; burst <= BURSTS; burst++) {
        if (rank == 0) {
            /* The first burst binds the symbols. */
            burst ? counted_send() : send_to(1);
            pass_turn("turn-0", "offered-1");
            pass_turn("offered-0", "turn-0");
            burst ? counted_receive() : receive_from(1);
        } else {
            pass_turn("offered-1", "turn-1");
            receive_from(0);
            send_to(0);
            pass_turn("turn-1", "offered-0");
        }
    }
    if (rank == 0)
        printf("%d\n", BURST * BURSTS);
    return MPI_Finalize();
}
