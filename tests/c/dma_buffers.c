/* Two ranks swap long messages between buffers from MPI_Alloc_mem: whole, strided, into a halo, and to
 * the heap. */
#include "checked_message.h"

enum { BYTES = 1 << 20, RUN = 2048, ROUNDS = 3 };

int main(int argc, char **argv)
{
    unsigned char *out, *in, *ordinary = new_buffer(BYTES);
    MPI_Datatype alternate_runs;
    MPI_Request request;

    init();
    int peer = 1 - rank;
    MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &out);
    MPI_Alloc_mem(2 * BYTES, MPI_INFO_NULL, &in);
    MPI_Type_vector(BYTES / RUN, RUN, 2 * RUN, MPI_BYTE, &alternate_runs);
    MPI_Type_commit(&alternate_runs);

    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned key = 2 * round + (unsigned)peer;
        fill(out, BYTES, 2 * round + (unsigned)rank);
        MPI_Isend(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        receive_checked(in, BYTES, peer, key);
        MPI_Wait(&request, MPI_STATUS_IGNORE);

        for (int place = 0; place < 2 * BYTES; place++)
            in[place] = GUARD;
        MPI_Sendrecv(out, BYTES, MPI_BYTE, peer, 0, in, 1, alternate_runs, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int place = 0; place < BYTES; place++) {
            const unsigned char *byte = in + place + place / RUN * RUN;
            require(byte[0] == byte_at(place, key) && byte[RUN] == GUARD, "a run is wrong", key);
        }
    }
    if (argc > 1 && !strcmp(argv[1], "heap")) {
        /* The bytes on either side share cache lines with the message, and change while it lands. */
        unsigned char *halo = in + 8, steps = 0;
        MPI_Request arrival;
        MPI_Irecv(halo, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &arrival);
        MPI_Isend(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        for (int has_arrived = 0; !has_arrived; MPI_Test(&arrival, &has_arrived, MPI_STATUS_IGNORE))
            halo[-1] = halo[BYTES] = ++steps;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        require(halo[-1] == steps && halo[BYTES] == steps, "a neighbour is wrong", steps);
        for (int place = 0; place < BYTES; place++)
            require(halo[place] == byte_at(place, 2 * (ROUNDS - 1) + (unsigned)peer), "a halo is wrong", 0);

        MPI_Isend(out, BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
        receive_checked(ordinary, BYTES, peer, 2 * (ROUNDS - 1) + (unsigned)peer);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }

    MPI_Type_free(&alternate_runs);
    MPI_Free_mem(in);
    MPI_Free_mem(out);
    free(ordinary);
    puts("checked");
    return MPI_Finalize();
}
