/* misuse WHEN: makes one bad call under the default error handler: before, during or after MPI. */
#include <mpi.h>

int main(int argc, char **argv)
{
    char when = argc > 1 ? argv[1][0] : 0;

    if (when != 'b')
        MPI_Init(&argc, &argv);
    if (when == 'a')
        MPI_Finalize();
    MPI_Send(&when, 1, MPI_CHAR, 7, 0, MPI_COMM_WORLD);
    return 0;
}
