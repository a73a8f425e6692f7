/* Prints the resident memory of a rank that has only started, and the share of a core that it
 * takes while it waits a second for a message. Needs two ranks. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double resident_mib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return (double)kib / 1024;
}

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        double resident = resident_mib(), start = MPI_Wtime();
        clock_t used = clock();
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double share = (double)(clock() - used) / CLOCKS_PER_SEC / (MPI_Wtime() - start);
        printf("resident-MiB %.2f\nwaiting-%%-of-a-core %.3f\n", resident, 100 * share);
    } else {
        sleep(1);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
