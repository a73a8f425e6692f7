/* Broadcasts into buffers that are longer than the root's. An argument gives the longest, in bytes. */
#include "c_api.h"

enum { BLANK = 0xee, FORMS = 3 };

static unsigned char *memory;
static MPI_Datatype spread;

static unsigned char pattern(int at, int bytes)
{
    return (unsigned char)((at + bytes) % 199);
}

static void bcast(int form, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    MPI_Request request;

    if (form == 0) {
        MPI_Bcast(memory, count, type, root, comm);
    } else if (form == 1) {
        MPI_Ibcast(memory, count, type, root, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Bcast_init(memory, count, type, root, comm, MPI_INFO_NULL, &request);
        for (int start = 0; start < 2; start++) {
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
    }
}

static void give(int form, int bytes, int root, MPI_Comm comm)
{
    for (int at = 0; at < bytes; at++)
        memory[at] = pattern(at, bytes);
    bcast(form, bytes, MPI_BYTE, root, comm);
}

/* `spread` has 7 bytes and then a gap, so most broadcasts end within one of its items. */
static void take(int form, int bytes, int room, int is_spread, int root, MPI_Comm comm)
{
    int items = (room + 6) / 7, span = items * 8, got = 0;

    memset(memory, BLANK, (size_t)span);
    bcast(form, is_spread ? items : room, is_spread ? spread : MPI_BYTE, root, comm);
    for (int at = 0; at < span; at++) {
        int is_data = got < bytes && !(is_spread && at % 8 == 7);
        EXPECT(memory[at] == (is_data ? pattern(got++, bytes) : BLANK));
    }
}

/* Each rank takes its turn at having the right size, one more byte, and much more. */
static void every_size(int longest, MPI_Comm inter)
{
    static const int sizes[] = {1, 8, 9, 10, 700, 8192, 8193, 40000, 140000, 270000};
    int turn = 0;

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (int form = 0; form < FORMS; form++, turn++) {
            int bytes = sizes[i], root = turn % size, is_spread = (rank + turn) % 4 == 3;
            int rooms[] = {bytes, bytes + 1, 9000 + bytes, 300000};
            int room = rooms[(rank * 3 + turn + turn / 4) % 4];
            if (rank == root)
                give(form, bytes, root, WORLD);
            else
                take(form, bytes, rank == (root + 1) % size && form == 0 ? longest : room, is_spread, root, WORLD);
            if (rank == 0)
                give(form, bytes, MPI_ROOT, inter);
            else
                take(form, bytes, room, is_spread, 0, inter);
        }
}

/* The last rank has too little room. It fails, and no other rank succeeds with wrong data. */
static void too_short(int bytes, int room)
{
    int is_short = rank == size - 1, code;

    memset(memory, rank == 0 ? 1 : BLANK, (size_t)bytes);
    code = MPI_Bcast(memory, is_short ? room : bytes, MPI_BYTE, 0, WORLD);
    if (is_short)
        REFUSED(code, MPI_ERR_TRUNCATE, "room for");
    else
        EXPECT(code != MPI_SUCCESS || !memchr(memory, BLANK, (size_t)bytes));
}

int main(int argc, char **argv)
{
    int longest = argc > 1 ? atoi(argv[1]) : 300000;
    MPI_Datatype seven;
    MPI_Comm side, inter;

    init();
    memory = malloc(2 * (size_t)longest);
    MPI_Type_contiguous(7, MPI_BYTE, &seven);
    MPI_Type_create_resized(seven, 0, 8, &spread);
    MPI_Type_commit(&spread);
    MPI_Comm_split(WORLD, rank == 0, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 0, 0, &inter);
    every_size(longest, inter);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    too_short(9, 8);
    too_short(10, 9);
    too_short(140000, 139999);
    too_short(270000, 269999);
    return finish("all checked");
}
