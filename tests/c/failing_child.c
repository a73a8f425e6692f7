/* Spawns one copy of itself, which exits with status 3 after MPI_Finalize. */
#include <mpi.h>

int main(int argc, char **argv)
{
    MPI_Comm other;
    int is_child;

    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    is_child = other != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return is_child ? 3 : 0;
}
