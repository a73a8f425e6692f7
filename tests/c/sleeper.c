/* Usage: sleeper woken|polling
 *
 * Rank 1 waits for a message that is long in coming: first inside MPI, and then outside, where its
 * progress thread does. It counts how often each thread wakes. A slow machine only lowers the rates. */
#include "c_api.h"
#include "thread_sleeps.h"
#include "waiting.h"

static int is_woken;

static void send_late(void)
{
    usleep(600000);
    OK(MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, WORLD));
}

static void await_message(const char *thread, int stays_outside)
{
    MPI_Request request;
    double start = MPI_Wtime();
    long sleeps = -sleeps_of_thread(thread), interrupts = -sleeps_of_thread("k2mpi-interrupt");
    OK(MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, WORLD, &request));
    if (stays_outside) {
        await_file("sent");
        unlink("sent");
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    sleeps += sleeps_of_thread(thread);
    double seconds = MPI_Wtime() - start;
    printf("%s woke %ld times in %.2f s\n", thread, sleeps, seconds);
    EXPECT(sleeps <= (is_woken ? 80 + 4 * seconds : 120 + 100 * seconds));
    while (is_woken && interrupts + sleeps_of_thread("k2mpi-interrupt") == 0)
        usleep(1000);
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc == 2 && size == 2);
    is_woken = !strcmp(argv[1], "woken");
    OK(MPI_Barrier(WORLD));
    if (rank == 0) {
        send_late();
        send_late();
        touch("sent");
    } else {
        await_message("sleeper", 0);
        await_message("k2mpi-progress", 1);
    }
    return finish("slept");
}
