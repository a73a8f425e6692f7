/* For a debugger, on bare metal. Rank 1 reads a register two calls below main. Rank 0 keeps reading
 * a peripheral until it has that rank's message. With an argument, rank 1 then aborts. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

#define UART_STATUS (*(volatile uint32_t *)0x02530C14)
#define PERIPHERAL (*(volatile uint32_t *)0x02F00000)

static int add_status(int base)
{
    int status = (int)UART_STATUS; /* traps */
    return base + status; /* after the trap */
}

static void report(int rank)
{
    int sum = add_status(1000 * rank); /* inner call */
    MPI_Send(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    int rank, sum, arrived = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        (void)PERIPHERAL;
        MPI_Barrier(MPI_COMM_WORLD);
        for (; !arrived; (void)PERIPHERAL)
            MPI_Iprobe(1, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        MPI_Recv(&sum, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("the sum is %d\n", sum);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        report(rank); /* outer call */
        if (argc > 1)
            MPI_Abort(MPI_COMM_WORLD, 7); /* aborts */
    }
    MPI_Finalize();
    return 0;
}
