/* Traffic whose modelled time is known, or must not depend on the host.
 *
 *   modelled send|direct|put BYTES   rank 0 moves BYTES to the last rank
 *   modelled bsend BYTES             likewise, with MPI_Bsend
 *   modelled spawn BYTES             likewise, once the last rank has had a spawned job's message
 *   modelled compute MS              rank 0 computes for MS of CPU time, and sleeps as long
 *   modelled poll MS                 rank 0 polls for MS of CPU time
 *   modelled alltoall BYTES          each rank sends BYTES to each
 *   modelled mixed SEED              every kind of call, with pauses that SEED chooses
 */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LONG = 200000, SHORT = 64, ROUNDS = 1500 };

static int rank, size;
static char *out, *in;

static void sleep_us(long micros)
{
    nanosleep(&(struct timespec){micros / 1000000, micros % 1000000 * 1000}, NULL);
}

static void dawdle(void)
{
    sleep_us(rand() % 3 ? 0 : rand() % 8000);
}

static void move(const char *how, int bytes)
{
    char *data;
    if (!strcmp(how, "put")) {
        MPI_Win window;
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &data, &window);
        MPI_Win_fence(0, window);
        if (rank == 0)
            MPI_Put(data, bytes, MPI_BYTE, size - 1, 0, bytes, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        MPI_Win_free(&window);
        return;
    }
    if (!strcmp(how, "direct"))
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &data);
    else
        data = calloc(bytes, 1);
    if (rank == 0 && !strcmp(how, "bsend")) {
        MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
        MPI_Bsend(data, bytes, MPI_BYTE, size - 1, 0, MPI_COMM_WORLD);
    } else if (rank == 0)
        MPI_Send(data, bytes, MPI_BYTE, size - 1, 0, MPI_COMM_WORLD);
    else if (rank == size - 1)
        MPI_Recv(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void move_after_spawned(char **argv, int bytes)
{
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, other);
        return;
    }
    if (rank == size - 1) {
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, other, MPI_STATUS_IGNORE);
    }
    move("send", bytes);
}

static void compute(int millis)
{
    for (clock_t end = clock() + millis * (CLOCKS_PER_SEC / 1000); clock() < end;)
        continue;
    sleep_us(millis * 1000L);
}

static void poll_in_vain(int millis)
{
    for (clock_t end = clock() + millis * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (int i = 0, has_come; i < 1000; i++)
            MPI_Iprobe(size - 1, 0, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
}

static void receive_any(int bytes, int tag)
{
    MPI_Status found = {.MPI_SOURCE = MPI_ANY_SOURCE};
    MPI_Message message;
    if (tag == 11)
        MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found);
    for (int has_come = tag != 12; !has_come; dawdle())
        MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &has_come, &found);
    if (tag == 13) {
        MPI_Mprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &message, &found);
        MPI_Mrecv(in, bytes, MPI_BYTE, &message, &found);
    } else {
        MPI_Recv(in, bytes, MPI_BYTE, found.MPI_SOURCE, tag, MPI_COMM_WORLD, &found);
    }
}

static void receive_together(int bytes, int tag)
{
    MPI_Request *requests = calloc(size, sizeof *requests);
    char *parts = calloc(size, bytes);
    for (int i = 0; i < size - 1; i++)
        MPI_Irecv(parts + i * bytes, bytes, MPI_BYTE, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD,
                  &requests[i]);
    for (int left = size - 1, index, is_done; left > 0; left -= is_done, dawdle())
        MPI_Testany(size - 1, requests, &index, &is_done, MPI_STATUS_IGNORE);
    free(parts);
    free(requests);
}

static void point_to_point(int bytes)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Request requests[2];
    dawdle();
    MPI_Isend(out, bytes, MPI_BYTE, next, 1, MPI_COMM_WORLD, &requests[0]);
    dawdle();
    MPI_Irecv(in, bytes, MPI_BYTE, previous, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    for (int is_done = 0; !is_done; dawdle())
        MPI_Testall(2, requests, &is_done, MPI_STATUSES_IGNORE);

    /* Rank 0 takes the others' messages as they come: at once, after each kind of probe, and
       with all receives posted. */
    for (int tag = 10; tag <= 14; tag++) {
        MPI_Barrier(MPI_COMM_WORLD);
        dawdle();
        if (rank > 0)
            MPI_Send(out, bytes / rank, MPI_BYTE, 0, tag, MPI_COMM_WORLD);
        else if (tag == 14)
            receive_together(bytes, tag);
        else
            for (int left = size - 1; left > 0; left--)
                receive_any(bytes, tag);
    }

    MPI_Irecv(in, bytes, MPI_BYTE, previous, 4, MPI_COMM_WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Issend(out, bytes, MPI_BYTE, next, 4, MPI_COMM_WORLD, &requests[0]);
    MPI_Recv(in, bytes, MPI_BYTE, previous, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int is_done = 0; !is_done;)
        MPI_Test(&requests[0], &is_done, MPI_STATUS_IGNORE);
}

static void collectives(int bytes)
{
    MPI_Request requests[2];
    dawdle();
    MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    dawdle();
    MPI_Bcast(in, bytes, MPI_BYTE, size - 1, MPI_COMM_WORLD);
    MPI_Allgather(out, bytes / size, MPI_BYTE, in, bytes / size, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Alltoall(out, bytes / size, MPI_BYTE, in, bytes / size, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Iallreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    dawdle();
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
    for (int left = 2, index; left > 0; left--, dawdle())
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
}

static void access_window(MPI_Win window, int bytes)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, count = bytes / 8;
    MPI_Win_fence(0, window);
    MPI_Put(out, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window);
    dawdle();
    MPI_Accumulate(out, count, MPI_DOUBLE, next, bytes, count, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    dawdle();
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(in, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window);
    dawdle();
    MPI_Win_unlock(next, window);

    MPI_Request request;
    MPI_Win_lock_all(0, window);
    dawdle();
    MPI_Fetch_and_op(out, in, MPI_DOUBLE, 0, bytes, MPI_SUM, window);
    MPI_Win_flush(0, window);
    MPI_Rget(in, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window, &request);
    for (int is_done = 0; !is_done; dawdle())
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Group world, origin, target;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    dawdle();
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Put(out, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window);
    dawdle();
    MPI_Win_complete(window);
    for (int is_done = 0; !is_done; dawdle())
        MPI_Win_test(window, &is_done);
    MPI_Win_free(&window);
}

static void one_sided(int bytes)
{
    char *part = calloc(2, bytes);
    MPI_Win window;
    MPI_Win_create(part, 2 * bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    access_window(window, bytes);
    free(part);
    MPI_Win_allocate(2 * bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
    access_window(window, bytes);
}

/* A wildcard receive that stays posted over several batches of the trace. */
static void long_lived_receive(void)
{
    MPI_Request request;
    MPI_Irecv(in + SHORT, 1, MPI_BYTE, MPI_ANY_SOURCE, 6, MPI_COMM_WORLD, &request);
    for (int round = 0; round < ROUNDS; round++)
        MPI_Sendrecv(out, 8, MPI_BYTE, rank, 5, in, 8, MPI_BYTE, rank, 5, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    MPI_Send(out, 1, MPI_BYTE, (rank + 1) % size, 6, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int number = atoi(argv[2]);
    if (!strcmp(argv[1], "mixed")) {
        srand(number * size + rank + 1);
        out = calloc(LONG, 1);
        in = calloc(LONG, 1);
        for (int bytes = SHORT; bytes <= LONG; bytes += LONG - SHORT) {
            point_to_point(bytes);
            collectives(bytes);
            one_sided(bytes);
        }
        long_lived_receive();
    } else if (!strcmp(argv[1], "alltoall")) {
        out = calloc(size, number);
        in = calloc(size, number);
        MPI_Alltoall(out, number, MPI_BYTE, in, number, MPI_BYTE, MPI_COMM_WORLD);
    } else if (!strcmp(argv[1], "spawn")) {
        move_after_spawned(argv, number);
    } else if (!strcmp(argv[1], "poll")) {
        if (rank == 0)
            poll_in_vain(number);
    } else if (strcmp(argv[1], "compute")) {
        move(argv[1], number);
    } else if (rank == 0) {
        compute(number);
    }
    return MPI_Finalize();
}
