/* persistent_window write|leave|hold NAME [NODE], read PORT, or refuse NODE. Region r has 100000 r + 8 bytes. */
#define _GNU_SOURCE
#include "c_api.h"
#include <stdint.h>
#include <unistd.h>

/* A region ends in a counter of its readers. */
static MPI_Aint data_bytes(int region)
{
    return 100000 * (MPI_Aint)region;
}

static unsigned char pattern(int region, MPI_Aint at)
{
    return (unsigned char)(at * 7 + at / 251 + region);
}

static int allocate(const char *name, const char *node, MPI_Aint bytes, unsigned char **base, MPI_Win *win)
{
    MPI_Info info = info_of("k2mpi_window_name", name);
    if (node)
        MPI_Info_set(info, "k2mpi_window_node", node);
    return MPI_Win_allocate(bytes, 4, info, MPI_COMM_WORLD, base, win);
}

/* Each rank fills the next one's region. */
static MPI_Win fill(const char *name, const char *node)
{
    int next = (rank + 1) % size, found, length = MPI_MAX_PORT_NAME;
    unsigned char *base, *bytes = malloc(data_bytes(next) + 1);
    char port[MPI_MAX_PORT_NAME];
    MPI_Info info;
    MPI_Win win;

    allocate(name, node, data_bytes(rank) + 8, &base, &win);
    for (MPI_Aint at = 0; at < data_bytes(next); at++)
        bytes[at] = pattern(next, at);
    MPI_Win_fence(0, win);
    MPI_Put(bytes, data_bytes(next), MPI_BYTE, next, 0, data_bytes(next), MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (MPI_Aint at = 0; base && at < data_bytes(rank); at++)
        EXPECT(base[at] == pattern(rank, at));
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, "k2mpi_window_port", &length, port, &found);
    EXPECT(found);
    printf("wrote %s, %s\n", port, base ? "mapped" : "far");
    fflush(stdout);
    free(bytes);
    return win;
}

static void read_region(MPI_Win win, int region)
{
    MPI_Aint bytes, end = data_bytes(region) / 4;
    unsigned char *copy, *base;
    int unit, count;

    MPI_Win_shared_query(win, region, &bytes, &unit, &base);
    EXPECT(bytes == data_bytes(region) + 8 && unit == 4);
    copy = malloc(bytes);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, region, 0, win);
    MPI_Get(copy, bytes - 8, MPI_BYTE, region, 0, bytes - 8, MPI_BYTE, win);
    REFUSED(MPI_Put(copy, 9, MPI_BYTE, region, end, 9, MPI_BYTE, win), MPI_ERR_RMA_RANGE, "do not lie inside");
    /* Only the lock keeps this count right. */
    MPI_Get(&count, 1, MPI_INT, region, end, 1, MPI_INT, win);
    MPI_Win_flush(region, win);
    count++;
    MPI_Put(&count, 1, MPI_INT, region, end, 1, MPI_INT, win);
    EXPECT(MPI_Win_unlock(region, win) == MPI_SUCCESS);
    for (MPI_Aint at = 0; at < bytes - 8; at++)
        EXPECT(copy[at] == pattern(region, at));
    free(copy);
}

static void read_all(const char *port)
{
    int regions, one = 1, counts[2];
    MPI_Comm connection;
    MPI_Win win;

    /* Disconnecting without opening the window must release it at once. */
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &connection);
    MPI_Comm_disconnect(&connection);

    MPI_Comm_connect(rank == size - 1 ? port : NULL, MPI_INFO_NULL, size - 1, MPI_COMM_WORLD, &connection);
    MPI_Comm_remote_size(connection, &regions);
    MPI_Win_create_dynamic(MPI_INFO_NULL, connection, &win);
    MPI_Comm_set_errhandler(connection, MPI_ERRORS_RETURN);
    REFUSED(MPI_Send(&one, 1, MPI_INT, 0, 0, connection), MPI_ERR_OTHER, "persistent window");
    MPI_Comm_disconnect(&connection);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    REFUSED(MPI_Get(counts, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC, "epoch");
    for (int region = 0; region < regions; region++)
        read_region(win, region);

    MPI_Win_fence(0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock_all(0, win);
    MPI_Get(counts, 2, MPI_INT, 0, 0, 2, MPI_INT, win);
    MPI_Win_unlock_all(win);
    EXPECT(counts[0] == counts[1]);
    if (rank == 0)
        printf("read %d regions, as have %d ranks\n", regions, counts[0]);
    MPI_Win_free(&win);
}

/* The window "kept" exists on `node`. */
static void refusals(const char *node)
{
    char port[MPI_MAX_PORT_NAME];
    unsigned char *base;
    MPI_Comm none;
    MPI_Win win;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REFUSED(allocate("kept", node, 8, &base, &win), MPI_ERR_OTHER, "exists already");
    REFUSED(allocate("a/b", node, 8, &base, &win), MPI_ERR_OTHER, "a name has");
    REFUSED(allocate(rank ? "one" : "other", node, 8, &base, &win), MPI_ERR_INFO_VALUE, "the ranks differ");
    REFUSED(allocate("huge", node, PTRDIFF_MAX, &base, &win), MPI_ERR_OTHER, "too large");
    REFUSED(allocate("lost", "c9n9", 8, &base, &win), MPI_ERR_SPAWN, "c9n9");
    snprintf(port, sizeof port, "window:absent@%s", node);
    REFUSED(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &none), MPI_ERR_PORT, "no such window");
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    if (!strcmp(argv[1], "read")) {
        read_all(argv[2]);
    } else if (!strcmp(argv[1], "refuse")) {
        refusals(argv[2]);
    } else {
        MPI_Win win = fill(argv[2], argv[3]);

        if (!strcmp(argv[1], "hold"))
            pause();
        if (!strcmp(argv[1], "write"))
            MPI_Win_free(&win);
    }
    return MPI_Finalize();
}
