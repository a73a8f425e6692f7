/* Usage: lost_peer heap|dma [sockets]
 *
 * Rank 0 loses rank 2 in the middle of a long receive from rank 1, which must still succeed. The
 * command line cuts the link, or with `sockets` rank 2 shuts its own connections. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "checked_message.h"
#include "waiting.h"

enum { BYTES = 2 << 20 };

static void shut_connections(void)
{
    for (int descriptor = 3; descriptor < 256; descriptor++) {
        struct sockaddr_in peer;
        socklen_t size = sizeof peer;
        if (getpeername(descriptor, (void *)&peer, &size) == 0 && peer.sin_family == AF_INET)
            shutdown(descriptor, SHUT_RDWR);
    }
}

static void lose_one_and_keep_the_other(unsigned char *buffer)
{
    MPI_Request healthy;
    unsigned char *doomed = new_buffer(BYTES);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &healthy);
    require(MPI_Ssend(doomed, BYTES, MPI_BYTE, 2, 0, MPI_COMM_WORLD) != MPI_SUCCESS, "it left", 2);
    require(MPI_Recv(doomed, 1, MPI_BYTE, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS,
            "it came", 2);
    touch("lost");
    require(MPI_Wait(&healthy, MPI_STATUS_IGNORE) == MPI_SUCCESS, "it failed too", 1);
    for (int place = 0; place < BYTES; place++)
        require(buffer[place] == byte_at(place, 1), "it has the wrong bytes", 1);
    receive_checked(doomed, 8, MPI_ANY_SOURCE, 1);
    puts("rank 1 was unaffected");
}

int main(int argc, char **argv)
{
    MPI_Request request;
    init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    unsigned char *buffer = new_buffer(BYTES);
    if (!strcmp(argv[1], "dma"))
        MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &buffer);

    if (rank == 0) {
        lose_one_and_keep_the_other(buffer);
    } else if (rank == 1) {
        fill(buffer, BYTES, 1);
        /* This makes the connection, so that the long message's RTS leaves at once. */
        MPI_Ssend(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        MPI_Isend(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        await_file("lost");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Send(buffer, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    } else {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (argc > 2)
            shut_connections();
        int failure = MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(failure != MPI_SUCCESS, "it came", 0);
        puts("rank 2 was told");
    }
    int finalized = MPI_Finalize();
    require(rank == 2 || (finalized == MPI_SUCCESS) == (rank == 1), "MPI_Finalize is wrong", 0);
    return 0;
}
