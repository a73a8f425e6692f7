/* The spread's cases for two ranks: messages, collectives, communicators, windows and files. */
#include "spread.h"

#define WORLD MPI_COMM_WORLD
#define PEER (1 - rank)

static const struct size {
    const char *name;
    int count; /* of doubles */
} sizes[] = {{"8B", 1}, {"4KiB", 512}, {"256KiB", 32 << 10}};

#define FOR_EACH_SIZE for (const struct size *size = sizes; size < sizes + COUNT(sizes); size++)
#define SIZED_CASE(label) CASE(label "-%s", size->name)
#define OUT out + 1, size->count, MPI_DOUBLE
#define IN in, size->count, MPI_DOUBLE

/* Checks that block `index` of `in` is `factor` times a block that was sent, and clears it. */
static void expect_block(const struct size *size, int index, int factor)
{
    double *last = &in[(index + 1) * size->count - 1];
    expect(*last == factor * size->count);
    *last = -1;
}

static void messages(void)
{
    static char pool[2 << 20];
    MPI_Request both[2];
    MPI_Message message;
    MPI_Status status;
    void *detached;
    int detached_size;

    MPI_Buffer_attach(pool, sizeof pool);
    FOR_EACH_SIZE {
        SIZED_CASE("sendrecv") MPI_Sendrecv(OUT, PEER, 0, IN, PEER, 0, WORLD, &status);
        expect_block(size, 0, 1);
        SIZED_CASE("sendrecv-replace") MPI_Sendrecv_replace(OUT, PEER, 0, PEER, 0, WORLD, &status);
        SIZED_CASE("isend") {
            MPI_Irecv(IN, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &both[0]);
            MPI_Isend(OUT, PEER, 0, WORLD, &both[1]);
            MPI_Waitall(2, both, no_statuses);
        }
        expect_block(size, 0, 1);
        SIZED_CASE("ssend") {
            MPI_Irecv(IN, PEER, 0, WORLD, both);
            MPI_Ssend(OUT, PEER, 0, WORLD);
            MPI_Wait(both, &status);
        }
        expect_block(size, 0, 1);
        SIZED_CASE("bsend") {
            MPI_Bsend(OUT, PEER, 0, WORLD);
            MPI_Recv(IN, PEER, 0, WORLD, &status);
        }
        expect_block(size, 0, 1);
        SIZED_CASE("mprobe") {
            MPI_Isend(OUT, PEER, 0, WORLD, both);
            MPI_Mprobe(PEER, 0, WORLD, &message, &status);
            MPI_Mrecv(IN, &message, &status);
            MPI_Wait(both, &status);
        }
        expect_block(size, 0, 1);
        MPI_Recv_init(IN, PEER, 0, WORLD, &both[0]);
        MPI_Send_init(OUT, PEER, 0, WORLD, &both[1]);
        SIZED_CASE("persistent") {
            MPI_Startall(2, both);
            MPI_Waitall(2, both, no_statuses);
        }
        expect_block(size, 0, 1);
        MPI_Request_free(&both[0]);
        MPI_Request_free(&both[1]);
    }
    MPI_Buffer_detach(&detached, &detached_size);
}

static void add(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((double *)right)[i] += ((double *)left)[i];
}

/* The root takes turns, so that it cannot run ahead of the other rank. */
static void collectives(void)
{
    MPI_Request request;
    MPI_Comm ring;
    MPI_Op own_sum;
    int root = 0;

    MPI_Op_create(add, 1, &own_sum);
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &ring);
    FOR_EACH_SIZE {
        int count = size->count, counts[] = {count, count}, places[] = {0, count}, zeros[] = {0, 0};
        SIZED_CASE("bcast") MPI_Bcast(OUT, root ^= 1, WORLD);
        SIZED_CASE("gather") MPI_Gather(OUT, IN, root ^= 1, WORLD);
        expect_block(size, 1, 1);
        SIZED_CASE("gatherv") MPI_Gatherv(OUT, in, counts, places, MPI_DOUBLE, root ^= 1, WORLD);
        expect_block(size, 1, 1);
        SIZED_CASE("scatter") MPI_Scatter(OUT, IN, root ^= 1, WORLD);
        expect_block(size, 0, 1 + rank);
        SIZED_CASE("allgather") MPI_Allgather(OUT, IN, WORLD);
        expect_block(size, 1, 1);
        SIZED_CASE("allgatherv") MPI_Allgatherv(OUT, in, counts, places, MPI_DOUBLE, WORLD);
        expect_block(size, 1, 1);
        SIZED_CASE("alltoall") MPI_Alltoall(OUT, IN, WORLD);
        expect_block(size, 1, 1 + rank);
        SIZED_CASE("alltoallv")
            MPI_Alltoallv(out + 1, counts, zeros, MPI_DOUBLE, in, counts, places, MPI_DOUBLE, WORLD);
        expect_block(size, 1, 1);
        SIZED_CASE("neighbor-allgather") MPI_Neighbor_allgather(OUT, IN, ring);
        expect_block(size, 1, 1);
        SIZED_CASE("reduce") MPI_Reduce(out + 1, IN, MPI_SUM, root ^= 1, WORLD);
        expect_block(size, 0, 2);
        SIZED_CASE("allreduce-sum") MPI_Allreduce(out + 1, IN, MPI_SUM, WORLD);
        expect_block(size, 0, 2);
        SIZED_CASE("allreduce-user") MPI_Allreduce(out + 1, IN, own_sum, WORLD);
        expect_block(size, 0, 2);
        SIZED_CASE("allreduce-minloc")
            MPI_Allreduce(out, in, (count + 1) / 2, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
        SIZED_CASE("reduce-scatter") MPI_Reduce_scatter_block(out + 1, IN, MPI_SUM, WORLD);
        expect_block(size, 0, 2 + 2 * rank);
        SIZED_CASE("scan") MPI_Scan(out + 1, IN, MPI_SUM, WORLD);
        expect_block(size, 0, 1 + rank);
        SIZED_CASE("iallreduce") {
            MPI_Iallreduce(out + 1, IN, MPI_SUM, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        expect_block(size, 0, 2);
        SIZED_CASE("ialltoall") {
            MPI_Ialltoall(OUT, IN, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        expect_block(size, 1, 1 + rank);
    }
    CASE("ibarrier") {
        MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&ring);
    MPI_Op_free(&own_sum);
}

static void reduce_and_free(MPI_Comm *comm)
{
    MPI_Allreduce(out + 1, in, 1, MPI_DOUBLE, MPI_SUM, *comm);
    expect(in[0] == 2);
    MPI_Comm_free(comm);
}

static void communicators(void)
{
    MPI_Comm comm, inter;
    MPI_Group group;

    MPI_Comm_group(WORLD, &group);
    CASE("dup") {
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_free(&comm);
    }
    CASE("dup-allreduce") {
        MPI_Comm_dup(WORLD, &comm);
        reduce_and_free(&comm);
    }
    CASE("dup-20-allreduces") {
        MPI_Comm_dup(WORLD, &comm);
        for (int i = 1; i < 20; i++)
            MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, comm);
        reduce_and_free(&comm);
    }
    CASE("split-allreduce") {
        MPI_Comm_split(WORLD, 0, -rank, &comm);
        reduce_and_free(&comm);
    }
    CASE("split-type-allreduce") {
        MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
        reduce_and_free(&comm);
    }
    CASE("create-group-allreduce") {
        MPI_Comm_create_group(WORLD, group, 0, &comm);
        reduce_and_free(&comm);
    }
    CASE("cart-allreduce") {
        MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &comm);
        reduce_and_free(&comm);
    }
    CASE("merge-allreduce") {
        MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, PEER, 0, &inter);
        MPI_Intercomm_merge(inter, rank, &comm);
        MPI_Comm_free(&inter);
        reduce_and_free(&comm);
    }
    MPI_Group_free(&group);
}

static void access_window(const char *kind, MPI_Win window)
{
    MPI_Group world, peer;
    MPI_Datatype column;
    long swap[3] = {0};

    MPI_Type_vector(1024, 1, 4, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    MPI_Win_lock_all(0, window);
#define FLUSHED(call) call, MPI_Win_flush(PEER, window)
#define THERE PEER, 1, size->count, MPI_DOUBLE
    FOR_EACH_SIZE {
        CASE("%s-put-%s", kind, size->name) FLUSHED(MPI_Put(OUT, THERE, window));
        FLUSHED(MPI_Put(OUT, THERE, window));
        CASE("%s-get-%s", kind, size->name) FLUSHED(MPI_Get(IN, THERE, window));
        expect_block(size, 0, 1);
        CASE("%s-accumulate-%s", kind, size->name)
            FLUSHED(MPI_Accumulate(OUT, THERE, MPI_SUM, window));
    }
    CASE("%s-put-column", kind) FLUSHED(MPI_Put(out, 1024, MPI_DOUBLE, PEER, 1, 1, column, window));
    CASE("%s-accumulate-column", kind)
        FLUSHED(MPI_Accumulate(out, 1024, MPI_DOUBLE, PEER, 1, 1, column, MPI_SUM, window));
    CASE("%s-fetch-and-op", kind)
        FLUSHED(MPI_Fetch_and_op(swap, swap + 1, MPI_LONG, PEER, 0, MPI_SUM, window));
    CASE("%s-compare-and-swap", kind)
        FLUSHED(MPI_Compare_and_swap(swap, swap + 1, swap + 2, MPI_LONG, PEER, 0, window));
    MPI_Win_unlock_all(window);
    MPI_Type_free(&column);
    MPI_Barrier(WORLD);

    const struct size *size = sizes;
    CASE("%s-lock-put", kind) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, PEER, 0, window);
        MPI_Put(OUT, THERE, window);
        MPI_Win_unlock(PEER, window);
    }
    MPI_Win_get_group(window, &world);
    MPI_Group_excl(world, 1, &rank, &peer);
    CASE("%s-post-put", kind) {
        MPI_Win_post(peer, 0, window);
        MPI_Win_start(peer, 0, window);
        MPI_Put(OUT, THERE, window);
        MPI_Win_complete(window);
        MPI_Win_wait(window);
    }
    MPI_Group_free(&world);
    MPI_Group_free(&peer);
    MPI_Win_fence(0, window);
    CASE("%s-fence-put", kind) {
        MPI_Put(OUT, THERE, window);
        MPI_Win_fence(0, window);
    }
    MPI_Win_free(&window);
}

static void windows(void)
{
    enum { BYTES = 512 << 10 };
    double *memory, *upper = in + BUFFER_BYTES / 16;
    MPI_Win window;

    CASE("win-allocate") {
        MPI_Win_allocate(4096, 8, MPI_INFO_NULL, WORLD, &memory, &window);
        MPI_Win_free(&window);
    }
    CASE("win-create") {
        MPI_Win_create(upper, 4096, 8, MPI_INFO_NULL, WORLD, &window);
        MPI_Win_free(&window);
    }
    MPI_Win_allocate(BYTES, 8, MPI_INFO_NULL, WORLD, &memory, &window);
    memset(memory, 0, BYTES);
    MPI_Barrier(WORLD);
    access_window("allocated", window);
    MPI_Win_create(upper, BYTES, 8, MPI_INFO_NULL, WORLD, &window);
    access_window("created", window);
}

static void files(void)
{
    enum { COUNT = 16384 };
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    MPI_Datatype type;
    MPI_File file;

    CASE("pair-open-write-close") {
        MPI_File_open(WORLD, "spread.data", mode, MPI_INFO_NULL, &file);
        MPI_File_write_at(file, 4096 * rank, out, 512, MPI_DOUBLE, ignore);
        MPI_File_close(&file);
    }
    MPI_File_open(WORLD, "spread.data", mode, MPI_INFO_NULL, &file);
    CASE("pair-write-shared") MPI_File_write_shared(file, out, 1, MPI_DOUBLE, ignore);
    CASE("pair-write-ordered") MPI_File_write_ordered(file, out, 1, MPI_DOUBLE, ignore);

    /* The ranks' doubles take turns, and leave gaps. */
    MPI_Type_vector(COUNT, 1, 4, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    MPI_File_set_view(file, 8 * rank, MPI_DOUBLE, type, "native", MPI_INFO_NULL);
    MPI_Type_free(&type);
    CASE("pair-write-every-4th") MPI_File_write_at(file, 0, out + rank, COUNT, MPI_DOUBLE, ignore);
    MPI_File_read_at(file, 0, in, COUNT, MPI_DOUBLE, ignore);
    expect(!memcmp(in, out + rank, 8 * COUNT));
    CASE("pair-write-all-every-4th") MPI_File_write_at_all(file, 0, out, COUNT, MPI_DOUBLE, ignore);
    MPI_File_write_at_all(file, 0, out, COUNT, MPI_DOUBLE, ignore);
    CASE("pair-read-all-every-4th") MPI_File_read_at_all(file, 0, in, COUNT, MPI_DOUBLE, ignore);
    expect(!memcmp(in, out, 8 * COUNT));
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    void (*const groups[])(void) = {messages, collectives, communicators, windows, files, NULL};
    return run_groups(argc, argv, 2, groups);
}
