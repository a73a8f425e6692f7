/* Usage: absent_sender send|bsend|freed BYTES
 *
 * Rank 0 sends, and then stays outside MPI until rank 1 has made a file to say that the message is
 * there. At the end it waits for its progress thread to stop waking. */
#include "checked_message.h"
#include "thread_sleeps.h"
#include "waiting.h"

#define ROUNDS 3

static void start_send(const char *mode, unsigned char *buffer, int bytes)
{
    MPI_Request request;
    if (!strcmp(mode, "bsend")) {
        MPI_Bsend(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else if (!strcmp(mode, "freed")) {
        MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    } else {
        MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    int bytes = atoi(argv[2]);
    unsigned char *buffer = new_buffer(bytes);
    for (unsigned round = 0; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            fill(buffer, bytes, round);
            /* The thread may fall asleep meanwhile. */
            usleep(round * 300000);
            start_send(argv[1], buffer, bytes);
            while (unlink("arrived") != 0)
                usleep(1000);
        } else {
            receive_checked(buffer, bytes, 0, round);
            touch("arrived");
        }
    }
    if (rank == 0) {
        /* With no work left it ends up asleep for good, however slow the machine is. */
        for (long before = -1, now; (now = sleeps_of_thread("k2mpi-progress")) != before; before = now)
            usleep(600000);
        puts("arrived, and asleep");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
