/* Programs for a fabric that loses links. Usage: failover ROUNDS, or failover waiting. */
#include <unistd.h>

#include "checked_message.h"

enum { BYTES = 150000, WORDS = 8192, CALLS = 12 };

static void expect_filled(const unsigned char *buffer, unsigned key)
{
    int wrong = 0;
    for (int place = 0; place < BYTES; place++)
        wrong |= buffer[place] ^ byte_at(place, key);
    require(!wrong, "it has the wrong bytes", key);
}

/* Each rank sends to the one `shift` after it: between both kinds of buffer, and into its window. */
static void pass_on(int shift, unsigned key, unsigned char *buffers[2][2], unsigned char *exposed, MPI_Win window)
{
    int to = (rank + shift) % size, from = (rank + size - shift) % size;
    for (int kind = 0; kind < 2; kind++, key += (unsigned)size) {
        MPI_Request request;
        fill(buffers[kind][0], BYTES, key + (unsigned)rank);
        MPI_Isend(buffers[kind][0], BYTES, MPI_BYTE, to, 0, MPI_COMM_WORLD, &request);
        receive_checked(buffers[kind][1], BYTES, from, key + (unsigned)from);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    fill(buffers[1][0], BYTES, key + (unsigned)rank);
    MPI_Win_fence(0, window);
    MPI_Put(buffers[1][0], BYTES, MPI_BYTE, to, 0, BYTES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    expect_filled(exposed, key + (unsigned)from);
}

/* A broadcast that is shorter than its buffers stays in flight while the blocking calls go on. */
static void collectives(int round)
{
    static int sums[WORDS], sent[WORDS];
    int root = round % size;
    MPI_Request request;

    for (int i = 0; i < WORDS; i++)
        sent[i] = rank == root ? round + i : -1;
    if (rank != root)
        MPI_Ibcast(sent, WORDS, MPI_INT, root, MPI_COMM_WORLD, &request);
    else
        MPI_Ibcast(sent, WORDS / 2, MPI_INT, root, MPI_COMM_WORLD, &request);
    for (int call = 0; call < CALLS; call++) {
        int count = call ? 1 : WORDS;
        for (int i = 0; i < count; i++)
            sums[i] = rank + call + i;
        MPI_Allreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++)
            EXPECT(sums[i] == size * (size - 1) / 2 + size * (call + i));
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < WORDS / 2; i++)
        EXPECT(sent[i] == round + i);
}

/* Sums that round must give the same bits whatever the routes. */
static void expect_same_sums(int round)
{
    static double terms[WORDS], sums[WORDS], first[WORDS];

    for (int i = 0; i < WORDS; i++)
        terms[i] = 1.0 / (1 + rank + size * i);
    MPI_Allreduce(terms, round ? sums : first, WORDS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(!round || !memcmp(sums, first, sizeof sums));
}

static void traffic(int rounds)
{
    unsigned char *buffers[2][2] = {{new_buffer(BYTES), new_buffer(BYTES)}}, *exposed;
    MPI_Win window;

    for (int side = 0; side < 2; side++)
        MPI_Alloc_mem(BYTES + 1, MPI_INFO_NULL, &buffers[1][side]);
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    for (int round = 0; round < rounds; round++) {
        pass_on(1 + round % (size - 1), (unsigned)(3 * size * round), buffers, exposed, window);
        collectives(round);
        expect_same_sums(round);
    }
    MPI_Win_free(&window);
}

/* Rank 1 sends a message that breaks the link, and leaves MPI. Rank 0 names no source. */
static void waiting(void)
{
    static char bytes[12000];
    if (rank == 1) {
        MPI_Send(bytes, sizeof bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        sleep(600);
    }
    for (;;)
        MPI_Recv(bytes, sizeof bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc == 2 && size > 1);
    if (!strcmp(argv[1], "waiting"))
        waiting();
    traffic(atoi(argv[1]));
    MPI_Finalize();
    if (rank == 0)
        puts("checked");
    return 0;
}
