/* one_dma_buffer [fragments]: long messages between rank 0, whose buffer is from MPI_Alloc_mem, and
 * rank 1, whose buffer is on the heap. Rank 0 must copy none of their bytes, and rank 1 each of them
 * once, unless the messages are expected to go in `fragments`. */
#include "checked_message.h"

#include <mpi-ext.h>

enum { LONGEST = 1 << 20, LEAST_BOUNCED = 256 << 10, SHORTEST = 64 << 10, RUN = 2048, AT_ONCE = 36 };

static unsigned char *buffer;
static unsigned key;
static int in_fragments;

/* Checks what this rank has copied since the last call, for messages of so many `bytes`. */
static void check_copies(int bytes)
{
    static MPI_Count direct_before, copied_before;
    MPI_Count direct, copied;
    MPIX_Dsp_get_traffic(&direct, &copied);
    MPI_Count headers = copied - copied_before - (rank == 1 || in_fragments ? bytes : 0);
    require(bytes == 0 || (headers >= 0 && headers < bytes / 100), "the wrong amount was copied", key);
    require(rank == 0 || direct == direct_before, "a bounced message was counted as direct", key);
    direct_before = direct, copied_before = copied;
    MPI_Barrier(WORLD);
}

/* This rank's bytes are in runs of `run`, with as many between them. */
static void pass(int from, int bytes, int run)
{
    MPI_Datatype runs;
    MPI_Type_vector(bytes / run, run, 2 * run, MPI_BYTE, &runs);
    MPI_Type_commit(&runs);
    key++;
    memset(buffer, GUARD, 2 * (size_t)bytes);
    for (int place = 0; rank == from && place < bytes; place++)
        buffer[place + place / run * run] = byte_at(place, key);
    if (rank == from)
        OK(MPI_Send(buffer, 1, runs, 1 - rank, 0, WORLD));
    else
        OK(MPI_Recv(buffer, 1, runs, from, 0, WORLD, MPI_STATUS_IGNORE));
    for (int place = 0; place < bytes; place++) {
        const unsigned char *byte = buffer + place + place / run * run;
        require(byte[0] == byte_at(place, key) && byte[run] == GUARD, "a run is wrong", key);
    }
    MPI_Type_free(&runs);
    check_copies(bytes);
}

/* Many messages at once. Rank 0 sends more than a rank may have bounce buffers. */
static void pass_many(int from)
{
    MPI_Request requests[AT_ONCE];
    int bytes = from == 0 ? SHORTEST : LEAST_BOUNCED, count = AT_ONCE * SHORTEST / bytes;
    for (int i = 0; i < count; i++) {
        unsigned char *part = buffer + i * bytes;
        fill(part, bytes, rank == from ? key + (unsigned)i : 0);
        if (rank == from)
            MPI_Isend(part, bytes, MPI_BYTE, 1 - rank, 0, WORLD, &requests[i]);
        else
            MPI_Irecv(part, bytes, MPI_BYTE, from, 0, WORLD, &requests[i]);
    }
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < count; i++, key++)
        for (int place = 0; place < bytes; place++)
            require(buffer[i * bytes + place] == byte_at(place, key), "it is out of order", key);
    check_copies(count * bytes);
}

/* A receive gets as much of the message as it has `room` for, and nothing behind that changes. */
static void pass_into(int from, int bytes, int room)
{
    int kept = bytes < room ? bytes : room, class;
    key++;
    if (rank == from) {
        fill(buffer, bytes, key);
        OK(MPI_Send(buffer, bytes, MPI_BYTE, 1 - rank, 0, WORLD));
    } else {
        MPI_Status status;
        memset(buffer, GUARD, LONGEST);
        MPI_Error_class(MPI_Recv(buffer, room, MPI_BYTE, from, 0, WORLD, &status), &class);
        EXPECT(class == (room < bytes ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        EXPECT(count_of(&status, MPI_BYTE) == kept);
        for (int place = 0; place < LONGEST; place++)
            require(buffer[place] == (place < kept ? byte_at(place, key) : GUARD), "a byte is wrong", key);
    }
    check_copies(0);
}

int main(int argc, char **argv)
{
    init();
    in_fragments = argc > 1 && !strcmp(argv[1], "fragments");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 0)
        OK(MPI_Alloc_mem(AT_ONCE * SHORTEST, MPI_INFO_NULL, &buffer));
    else
        buffer = new_buffer(AT_ONCE * SHORTEST) + 1;
    check_copies(0);
    for (int from = 0; from < 2; from++) {
        pass(from, LONGEST, LONGEST);
        pass(from, LEAST_BOUNCED + 64, LEAST_BOUNCED + 64);
        pass(from, 150 * RUN, rank == 0 ? RUN : 3);
        pass_many(from);
        /* These end within a cache line. */
        pass_into(from, 300001, LONGEST);
        pass_into(from, 300001, 200003);
    }
    return finish("checked");
}
