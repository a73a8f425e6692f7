/* no_copy MIB: moves that much from rank 0's DMA memory to rank 1's in each of several ways, and names
 * each way in which a rank's CPU copied 0.1% of the bytes or more. */
#include "checked_message.h"

#include <mpi-ext.h>

enum { RUN = 4096, STRIDE = RUN + 128, PLAIN = RUN };

static unsigned char *buffer;
static int bytes, room;
static unsigned key;
static MPI_Count copied_before;

static MPI_Count copied(void)
{
    MPI_Count direct, by_cpu;
    MPIX_Dsp_get_traffic(&direct, &by_cpu);
    return by_cpu;
}

/* Rank 0 fills its runs, which are `stride` apart. Rank 1 empties its buffer. */
static void begin(int stride)
{
    key++;
    memset(buffer, GUARD, (size_t)room);
    for (int run = 0; rank == 0 && run < bytes / RUN; run++)
        fill(buffer + run * stride, RUN, key + (unsigned)run);
    MPI_Barrier(MPI_COMM_WORLD);
    copied_before = copied();
}

/* Rank 1 checks its runs, from `offset` on, and all that lies between them. */
static void end(const char *way, int offset, int stride)
{
    int wrong = 0, place = 0;
    if (copied() - copied_before >= bytes / 1000)
        printf("%s: rank %d copied %lld bytes\n", way, rank, (long long)(copied() - copied_before));
    for (int run = 0; rank == 1 && run < bytes / RUN; run++) {
        while (place < offset + run * stride)
            wrong |= buffer[place++] ^ GUARD;
        for (int within = 0; within < RUN; within++)
            wrong |= buffer[place++] ^ byte_at(within, key + (unsigned)run);
    }
    require(rank == 0 || (!wrong && buffer[place] == GUARD), way, key);
}

static void send(int sent, MPI_Datatype from, int offset, int received, MPI_Datatype into)
{
    if (rank == 0)
        MPI_Send(buffer, sent, from, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer + offset, received, into, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Datatype runs;
    MPI_Request request;
    MPI_Win window;

    init();
    require(argc == 2, "give the size", 0);
    bytes = atoi(argv[1]) << 20;
    room = bytes / RUN * STRIDE;
    MPI_Type_vector(bytes / RUN, RUN, STRIDE, MPI_BYTE, &runs);
    MPI_Type_commit(&runs);

    MPI_Alloc_mem(room, MPI_INFO_NULL, &buffer);
    begin(PLAIN);
    send(bytes, MPI_BYTE, 0, bytes, MPI_BYTE);
    end("the first message", 0, PLAIN);
    begin(PLAIN);
    send(bytes, MPI_BYTE, 5, room - 5, MPI_BYTE);
    end("a message that shares cache lines", 5, PLAIN);
    begin(STRIDE);
    send(1, runs, 0, 1, runs);
    end("a strided message", 0, STRIDE);
    MPI_Free_mem(buffer);

    MPI_Win_allocate(room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &buffer, &window);
    begin(STRIDE);
    MPI_Win_fence(0, window);
    if (rank == 0)
        MPI_Put(buffer, 1, runs, 1, 5, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    end("a put", 5, PLAIN);

    begin(PLAIN);
    MPI_Win_fence(0, window);
    if (rank == 1)
        MPI_Get(buffer, 1, runs, 0, 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    end("a get", 0, STRIDE);

    begin(PLAIN);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Rput(buffer, bytes, MPI_BYTE, 1, 0, 1, runs, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_unlock(1, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    end("a put with a request", 0, STRIDE);

    MPI_Win_free(&window);
    MPI_Type_free(&runs);
    puts("checked");
    return MPI_Finalize();
}
