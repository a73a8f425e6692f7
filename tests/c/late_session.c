/* A first session after MPI_Finalize. An argument names something else for rank 0 to do then. */
#include "c_api.h"

#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 30000 };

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
    MPI_Session session;
    void *block;
    int ends[2];

    init();
    EXPECT(!pipe(ends));
    MPI_Alloc_mem(1000, MPI_INFO_NULL, &block);
    communicate(WORLD, 10);
    MPI_Finalize();
    /* The library has left no child, and nothing that holds the program's descriptors. */
    close(ends[1]);
    EXPECT(wait(NULL) == -1 && read(ends[0], in, 1) == 0);

    if (!strcmp(instead, "dma"))
        REFUSED(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), MPI_ERR_OTHER, "MPI_Alloc_mem");
    MPI_Free_mem(block);
    if (!strcmp(instead, "exit")) {
        if (rank == 0)
            _exit(0);
        usleep(300000);
    } else {
        use_session(instead);
        use_session(instead);
    }
    if (rank == size - 1)
        puts("all checked");
    return 0;
}
