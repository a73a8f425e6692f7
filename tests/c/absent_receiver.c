/* Rank 0 fills its link to rank 1, which stays outside MPI until a send to rank 2 has returned. */
#include "checked_message.h"
#include "waiting.h"

enum { MESSAGES = 200, BYTES = 60000 };

int main(void)
{
    MPI_Request requests[MESSAGES];
    init();
    unsigned char *buffer = new_buffer(BYTES);
    fill(buffer, BYTES, 1);
    if (rank == 0) {
        MPI_Ssend(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        for (int i = 0; i < MESSAGES; i++)
            MPI_Isend(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Send(buffer, BYTES, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
        touch("sent");
        for (int i = 0; i < MESSAGES; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    } else {
        receive_checked(buffer, BYTES, 0, 1);
    }
    if (rank == 1) {
        await_file("sent");
        for (int i = 0; i < MESSAGES; i++)
            receive_checked(buffer, BYTES, 0, 1);
        puts("arrived");
    }
    return MPI_Finalize();
}
