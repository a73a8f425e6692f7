/* A profiling tool: it counts the program's calls of two functions, and reports at the end. */
#include <mpi.h>
#include <stdio.h>

static int calls;

int MPI_Comm_rank(MPI_Comm comm, int *rank)
{
    calls++;
    return PMPI_Comm_rank(comm, rank);
}

int MPI_Comm_size(MPI_Comm comm, int *size)
{
    calls++;
    return PMPI_Comm_size(comm, size);
}

int MPI_Finalize(void)
{
    int error = PMPI_Finalize();
    printf("%d calls\n", calls);
    return error;
}
