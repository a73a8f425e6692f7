/* Usage: unneeded_peer COMMAND
 *
 * Two ranks talk, and then COMMAND cuts their link. Neither needs the other again. */
#include "checked_message.h"

/* Fails once the other rank has been given up. */
static int look_for(int other)
{
    int is_there;
    return MPI_Iprobe(other, 0, MPI_COMM_WORLD, &is_there, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    unsigned char *buffer = new_buffer(8);
    fill(buffer, 8, rank);
    MPI_Send(buffer, 8, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    receive_checked(buffer, 8, 1 - rank, 1 - rank);
    /* Credits come within some milliseconds of silence. */
    for (double end = MPI_Wtime() + 2; MPI_Wtime() < end;)
        look_for(1 - rank);
    require(rank == 1 || system(argv[1]) == 0, "the command failed", 0);
    while (look_for(1 - rank) == MPI_SUCCESS)
        continue;
    return MPI_Finalize();
}
