/* Kernels on two ranks play ping-pong while neither program calls MPI. */
#include <unistd.h>

#include "offload.h"

enum { BYTES = 8 * 128, TURNS = 41 };

int main(int argc, char **argv)
{
    MPI_Request request;
    MPI_Init(&argc, &argv);
    volatile uint32_t *words = allocate("ddr", BYTES);
    words[0] = 0;
    start("ping_pong", ALL, (void *)words, BYTES, TURNS, &request);
    puts("started");
    while (words[0] != TURNS - 1)
        usleep(1000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    puts("played");
    return MPI_Finalize();
}
