/* Usage: absent_sender send|bsend|freed BYTES
 *
 * Rank 0 sends, and then stays outside MPI until rank 1 has made a file to say that the message is
 * there. At the end it waits for its progress thread to stop waking. */
#include <glob.h>

#include "checked_message.h"
#include "waiting.h"

#define ROUNDS 3

/* How often the progress thread has gone to sleep; 0 if there is none. */
static long sleeps_of_progress_thread(void)
{
    glob_t threads;
    long sleeps = 0;
    require(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0, "no threads", 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[256];
        FILE *status = fopen(threads.gl_pathv[i], "r");
        if (status && fgets(line, sizeof line, status) && strstr(line, "k2mpi-progress"))
            while (fgets(line, sizeof line, status))
                sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps);
        if (status)
            fclose(status);
    }
    globfree(&threads);
    return sleeps;
}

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
        for (long before = -1, now; (now = sleeps_of_progress_thread()) != before; before = now)
            usleep(600000);
        puts("arrived, and asleep");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
