/* Usage: absent_rank BYTES [CASE...]
 *
 * In each case every rank but 0 starts an operation, and then stays outside MPI until rank 0 has made
 * a file to say that its own part is done. Rank 0 starts only when the others have left MPI. */
#include <pthread.h>

#include "checked_message.h"
#include "waiting.h"

static int bytes, turn;
static unsigned char *buffer;
static MPI_Request request;
static pthread_t main_thread;

static const char *file_of(const char *what, int owner)
{
    static char name[64];
    snprintf(name, sizeof name, "%s-%d-%d", what, owner, turn);
    return name;
}

static void await_absence(void)
{
    for (int other = 1; other < size; other++) {
        await_file(file_of("left", other));
        unlink(file_of("left", other));
    }
}

/* Ends the case's operation. The other ranks make no call until rank 0 is done. */
static void finish_operation(void)
{
    if (rank == 0) {
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        for (int other = 1; other < size; other++)
            touch(file_of("done", other));
    } else {
        touch(file_of("left", rank));
        await_file(file_of("done", rank));
        unlink(file_of("done", rank));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
}

static void expect_message(int length)
{
    for (int place = 0; place < length; place++)
        require(buffer[place] == byte_at(place, turn), "it has the wrong bytes", turn);
}

static void send_to_absent_ranks(int length)
{
    await_absence();
    fill(buffer, length, turn);
    for (int other = 1; other < size; other++)
        OK(MPI_Ssend(buffer, length, MPI_BYTE, other, 0, WORLD));
}

static void receive_from(int source, int length)
{
    if (rank == 0)
        send_to_absent_ranks(length);
    else
        OK(MPI_Irecv(buffer, length, MPI_BYTE, source, 0, WORLD, &request));
    finish_operation();
    expect_message(length);
}

static void irecv(void) { receive_from(0, bytes); }
static void short_irecv(void) { receive_from(0, 8); }
static void any_source(void) { receive_from(MPI_ANY_SOURCE, bytes); }

/* The wait sleeps, and so dismisses the progress thread, while the receive is posted. */
static void irecv_before_a_long_wait(void)
{
    if (rank == 0)
        usleep(100000);
    else
        OK(MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, &request));
    OK(MPI_Barrier(WORLD));
    if (rank == 0)
        send_to_absent_ranks(bytes);
    finish_operation();
    expect_message(bytes);
}

static void imrecv(void)
{
    MPI_Message message;
    if (rank == 0) {
        fill(buffer, bytes, turn);
        OK(MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, WORLD, &request));
        await_absence();
    } else if (rank == 1) {
        OK(MPI_Mprobe(0, 0, WORLD, &message, MPI_STATUS_IGNORE));
        OK(MPI_Imrecv(buffer, bytes, MPI_BYTE, &message, &request));
    }
    finish_operation();
    expect_message(rank < 2 ? bytes : 0);
}

static void persistent(void)
{
    if (rank == 0) {
        send_to_absent_ranks(bytes);
    } else {
        OK(MPI_Recv_init(buffer, bytes, MPI_BYTE, 0, 0, WORLD, &request));
        OK(MPI_Start(&request));
    }
    finish_operation();
    expect_message(bytes);
}

/* The receive starts before it knows its sender's tag. */
static void partitioned(void)
{
    if (rank == 0) {
        await_absence();
        fill(buffer, bytes, turn);
        OK(MPI_Psend_init(buffer, 1, bytes, MPI_BYTE, 1, 0, WORLD, MPI_INFO_NULL, &request));
        OK(MPI_Start(&request));
        OK(MPI_Pready(0, request));
    } else if (rank == 1) {
        OK(MPI_Precv_init(buffer, 1, bytes, MPI_BYTE, 0, 0, WORLD, MPI_INFO_NULL, &request));
        OK(MPI_Start(&request));
    }
    finish_operation();
    expect_message(rank < 2 ? bytes : 0);
}

static void begin_collective(void)
{
    if (rank == 0)
        await_absence();
}

static void ibarrier(void)
{
    begin_collective();
    OK(MPI_Ibarrier(WORLD, &request));
    finish_operation();
}

static void ibcast(void)
{
    begin_collective();
    if (rank == 0)
        fill(buffer, bytes, turn);
    OK(MPI_Ibcast(buffer, bytes, MPI_BYTE, 0, WORLD, &request));
    finish_operation();
    expect_message(bytes);
}

/* Returns the number of terms. */
static int begin_sum(void)
{
    for (int i = 0; i < bytes / 4; i++)
        ((int *)buffer)[i] = i + rank;
    return bytes / 4;
}

static void expect_sum(void)
{
    for (int i = 0; i < bytes / 4; i++)
        EXPECT(((int *)buffer)[i] == size * i + size * (size - 1) / 2);
}

/* The request has the last reference to its communicator. */
static void iallreduce(void)
{
    MPI_Comm copy;
    OK(MPI_Comm_dup(WORLD, &copy));
    begin_collective();
    OK(MPI_Iallreduce(MPI_IN_PLACE, buffer, begin_sum(), MPI_INT, MPI_SUM, copy, &request));
    OK(MPI_Comm_free(&copy));
    finish_operation();
    expect_sum();
}

static void persistent_allreduce(void)
{
    OK(MPI_Allreduce_init(MPI_IN_PLACE, buffer, begin_sum(), MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL,
                          &request));
    begin_collective();
    OK(MPI_Start(&request));
    finish_operation();
    expect_sum();
}

static void idup(void)
{
    MPI_Comm copy;
    begin_collective();
    OK(MPI_Comm_idup(WORLD, &copy, &request));
    finish_operation();
    OK(MPI_Barrier(copy));
    OK(MPI_Comm_free(&copy));
}

static void add_on_main_thread(void *in, void *inout, int *count, MPI_Datatype *type)
{
    EXPECT(pthread_equal(pthread_self(), main_thread) && *type == MPI_INT);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

/* Rank 0 cannot finish alone here, so all ranks just leave the thread some time. */
static void users_reduction(void)
{
    MPI_Op add;
    OK(MPI_Op_create(add_on_main_thread, 1, &add));
    begin_collective();
    OK(MPI_Iallreduce(MPI_IN_PLACE, buffer, begin_sum(), MPI_INT, add, WORLD, &request));
    if (rank != 0)
        touch(file_of("left", rank));
    for (int is_done = 0; !is_done; OK(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE)))
        usleep(30000);
    expect_sum();
    OK(MPI_Op_free(&add));
}

static const struct test_case cases[] = {
    CASE(irecv),       CASE(short_irecv), CASE(any_source),  CASE(irecv_before_a_long_wait),
    CASE(imrecv),      CASE(persistent),  CASE(partitioned), CASE(ibarrier),
    CASE(ibcast),      CASE(iallreduce),  CASE(idup),        CASE(persistent_allreduce),
    CASE(users_reduction), {0},
};

static void run(const struct test_case *test)
{
    turn++;
    memset(buffer, 0, (size_t)bytes);
    OK(MPI_Barrier(WORLD));
    /* The progress thread finds that it has no work left. */
    usleep(30000);
    request = MPI_REQUEST_NULL;
    test->run();
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Request_free(&request));
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    main_thread = pthread_self();
    bytes = atoi(argv[1]);
    buffer = new_buffer(bytes);
    for (int named = 2; named < argc; named++)
        run(find_case(cases, argv[named]));
    for (const struct test_case *test = cases; argc == 2 && test->name; test++)
        run(test);
    return finish("all went on");
}
