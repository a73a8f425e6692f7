/* hangs KIND: hangs on 4 ranks. Each rank prints "ready" just before the call that it stays in.
 * The tests find the lines of those calls by the labels in their comments. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define LAST(call) (puts("ready"), call)

static int data[2], result[2];

static void lock_each_other(int rank, MPI_Win window)
{
    MPI_Win_set_name(window, "halo");
    if (rank < 2)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < 2)
        LAST(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, window));
    LAST(MPI_Win_fence(0, window));
}

int main(int argc, char **argv)
{
    MPI_Comm world = MPI_COMM_WORLD, solver, half, spare;
    MPI_Request request;
    MPI_File file;
    MPI_Win window;
    int rank, found = 0, *base;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    /* This gives the ranks different context IDs for the later communicators. */
    if (rank == 1)
        MPI_Comm_dup(MPI_COMM_SELF, &spare);
    MPI_Comm_dup(world, &solver);
    MPI_Comm_set_name(solver, "solver");
    MPI_Comm_split(world, rank % 2, 0, &half);

    if (strcmp(argv[1], "messages") == 0) {
        if (rank == 0)
            LAST(MPI_Ssend(data, 1, MPI_INT, 1, 7, solver)); /* ssend */
        if (rank == 1) {
            MPI_Probe(0, 7, solver, MPI_STATUS_IGNORE);
            LAST(MPI_Recv(data, 1, MPI_INT, 0, 7, world, MPI_STATUS_IGNORE));
        }
        if (rank == 2)
            for (puts("ready"); !found;)
                MPI_Iprobe(0, 3, half, &found, MPI_STATUS_IGNORE); /* iprobe */
    } else if (strcmp(argv[1], "skip") == 0) {
        for (int step = 0; step < 9; step++)
            MPI_Allreduce(data, result, 1, MPI_INT, MPI_SUM, solver);
        if (rank != 2)
            LAST(MPI_Allreduce(data, result, 1, MPI_INT, MPI_SUM, solver)); /* allreduce */
    } else if (strcmp(argv[1], "different") == 0) {
        if (rank == 2)
            LAST(MPI_Comm_dup(solver, &spare));
        MPI_Ibcast(data, 1, MPI_INT, 2, solver, &request);
        LAST(MPI_Wait(&request, MPI_STATUS_IGNORE));
    } else if (strcmp(argv[1], "arguments") == 0) {
        LAST(MPI_Bcast(data, rank < 3 ? 1 : 2, MPI_INT, rank < 2 ? 3 : 0, solver));
    } else if (strcmp(argv[1], "allocated") == 0) {
        MPI_Win_allocate(4, 4, MPI_INFO_NULL, world, &base, &window);
        lock_each_other(rank, window);
    } else if (strcmp(argv[1], "created") == 0) {
        MPI_Win_create(data, 4, 4, MPI_INFO_NULL, world, &window);
        lock_each_other(rank, window);
    } else {
        MPI_File_open(world, "grid", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
        if (rank != 3)
            LAST(MPI_File_write_all(file, data, 1, MPI_INT, MPI_STATUS_IGNORE));
    }
    LAST(MPI_Finalize());
    return 0;
}
