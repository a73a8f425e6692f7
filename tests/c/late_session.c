/* A first session after MPI_Finalize. An argument names something else to do. */
#include "c_api.h"

#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 30000, BYTES = 1000 };

static int out[COUNT], in[COUNT];

/* Passes a long message round a ring, and leaves a buffered one for the library to finish. */
static void communicate(MPI_Comm comm, int value)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, sum;

    out[COUNT - 1] = value + rank;
    MPI_Sendrecv(out, COUNT, MPI_INT, next, 0, in, COUNT, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
    EXPECT(in[COUNT - 1] == value + previous);
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT(sum == value * size);
    if (rank == 0)
        MPI_Bsend(out, COUNT, MPI_INT, size - 1, 1, comm);
    if (rank == size - 1) {
        usleep(50000);
        MPI_Recv(in, COUNT, MPI_INT, 0, 1, comm, MPI_STATUS_IGNORE);
        EXPECT(in[COUNT - 1] == value);
    }
}

/* Memory of both kinds that may be the BTLs', filled with `value`. */
struct memory {
    char *block, *part;
    MPI_Win window;
};

static struct memory allocate(MPI_Comm comm, int value)
{
    struct memory memory;

    MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &memory.block);
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, comm, &memory.part, &memory.window);
    memset(memory.block, value, BYTES);
    memset(memory.part, value, BYTES);
    return memory;
}

static void use_session(const char *instead)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int is_finalized;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    if (rank == 0 && !strcmp(instead, "crash"))
        abort();
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    if (!strcmp(instead, "hang")) {
        MPI_Comm_set_name(comm, "late");
        puts("ready");
        MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 3, comm, MPI_STATUS_IGNORE);
    }
    struct memory new = allocate(comm, 2);
    MPI_Win_free(&new.window);
    MPI_Free_mem(new.block);
    communicate(comm, 20);
    MPI_Finalized(&is_finalized);
    EXPECT(is_finalized);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv)
{
    const char *instead = argc > 1 ? argv[1] : "";
    MPI_Comm unfreed;
    void *gap;
    int ends[2];

    init();
    EXPECT(!pipe(ends));
    MPI_Comm_dup(WORLD, &unfreed);
    MPI_Comm_set_name(unfreed, "unfreed");
    MPI_Alloc_mem(1, MPI_INFO_NULL, &gap);
    struct memory old = allocate(WORLD, 1);
    MPI_Free_mem(gap);
    communicate(WORLD, 10);
    if (!strcmp(instead, "paused"))
        MPI_Pcontrol(0);
    MPI_Finalize();
    /* The library has left no child, and nothing that holds the program's descriptors. */
    close(ends[1]);
    EXPECT(wait(NULL) == -1 && read(ends[0], in, 1) == 0);

    if (!strcmp(instead, "partial") && rank == 1)
        return 0;
    if (!strcmp(instead, "exit")) {
        if (rank == 0)
            _exit(0);
        usleep(300000);
    } else {
        use_session(instead);
        use_session(instead);
    }
    for (int at = 0; at < BYTES; at++)
        EXPECT(old.block[at] == 1 && old.part[at] == 1);
    MPI_Free_mem(old.block);
    if (rank == size - 1)
        puts("all checked");
    return 0;
}
