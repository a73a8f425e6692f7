/* Rank 0 loses rank 1, which knows nothing of it and may still put into rank 0's window. */
#include <unistd.h>

#include "checked_message.h"

enum { BYTES = 1 << 16 };

int main(void)
{
    void *base;
    MPI_Win window;
    init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_fence(0, window);
    if (rank == 1)
        pause();
    unsigned char *buffer = new_buffer(BYTES);
    fill(buffer, BYTES, 0);
    while (MPI_Send(buffer, 8000, MPI_BYTE, 1, 0, MPI_COMM_WORLD) == MPI_SUCCESS)
        continue;
    puts("the call returned");
    return 1;
}
