/* files CASE...: MPI-IO, on 4 ranks. */
#define _FILE_OFFSET_BITS 64
#include "c_api.h"
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/resource.h>
#include <unistd.h>

#define IGNORE MPI_STATUS_IGNORE

enum { ROWS = 600, COLUMNS = 502, SHARE = ROWS * COLUMNS / 4 };

static int mine[SHARE], back[SHARE];

static MPI_File open_file(const char *name, int mode)
{
    MPI_File file;
    MPI_Info hints = info_of("cb_buffer_size", "70000");

    MPI_Info_set(hints, "cb_nodes", "3");
    OK(MPI_File_open(MPI_COMM_WORLD, name, mode, hints, &file));
    MPI_Info_free(&hints);
    return file;
}

static MPI_File create(const char *name)
{
    return open_file(name, MPI_MODE_CREATE | MPI_MODE_RDWR);
}

/* Sets this rank's view to its quarter of a matrix whose elements count up, and fills `mine` with
 * that quarter. */
static void view_quarter(MPI_File file, MPI_Offset start, const char *representation)
{
    int sizes[] = {ROWS, COLUMNS}, part[] = {ROWS / 2, COLUMNS / 2};
    int corner[] = {rank / 2 * part[0], rank % 2 * part[1]};
    MPI_Datatype quarter;

    for (int i = 0; i < SHARE; i++)
        mine[i] = (corner[0] + i / part[1]) * COLUMNS + corner[1] + i % part[1];
    MPI_Type_create_subarray(2, sizes, part, corner, MPI_ORDER_C, MPI_INT, &quarter);
    MPI_Type_commit(&quarter);
    OK(MPI_File_set_view(file, start, MPI_INT, quarter, representation, MPI_INFO_NULL));
    MPI_Type_free(&quarter);
}

static void expect_back(void)
{
    EXPECT(!memcmp(mine, back, sizeof mine));
    memset(back, 0, sizeof back);
}

/* Leaves files to compare: serial, and one for each way to write the same in parallel. */
static void subarray(void)
{
    MPI_File file = create("collective");
    MPI_Request request;
    MPI_Status status;

    view_quarter(file, 0, "native");
    OK(MPI_File_write_all(file, mine, SHARE, MPI_INT, &status));
    EXPECT(count_of(&status, MPI_INT) == SHARE);
    OK(MPI_File_read_at_all(file, 0, back, SHARE, MPI_INT, IGNORE));
    expect_back();
    OK(MPI_File_close(&file));

    file = create("non-blocking");
    view_quarter(file, 0, "native");
    OK(MPI_File_iwrite_all(file, mine, 1000, MPI_INT, &request));
    OK(MPI_File_write_all_begin(file, mine + 1000, SHARE - 1000, MPI_INT));
    OK(MPI_File_write_all_end(file, mine + 1000, IGNORE));
    OK(MPI_Wait(&request, IGNORE));
    OK(MPI_File_close(&file));

    file = create("independent");
    view_quarter(file, 0, "native");
    OK(MPI_File_write(file, mine, SHARE, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 0, back, SHARE, MPI_INT, IGNORE));
    expect_back();
    OK(MPI_File_close(&file));

    if (rank == 0) {
        FILE *serial = fopen("serial", "wb");
        for (int i = 0; i < ROWS * COLUMNS; i++)
            EXPECT(fwrite(&i, sizeof i, 1, serial) == 1);
        EXPECT(!fclose(serial));
    }
}

/* A collective write leaves alone the bytes that no rank names, and a read stops at the end. */
static void gaps(void)
{
    enum { EACH = 30000, ALL = 5 * EACH };
    static unsigned char bytes[ALL], spread[2 * EACH];
    MPI_File file = create("gaps");
    MPI_Datatype fifth, every_other;
    MPI_Status status;
    MPI_Offset position;

    memset(bytes, 0xee, ALL);
    OK(MPI_File_write_at_all(file, 0, bytes, rank ? 0 : ALL, MPI_BYTE, IGNORE));
    MPI_Type_create_resized(MPI_BYTE, 0, 5, &fifth);
    MPI_Type_vector(EACH, 1, 2, MPI_BYTE, &every_other);
    MPI_Type_commit(&fifth);
    MPI_Type_commit(&every_other);
    OK(MPI_File_set_view(file, rank, MPI_BYTE, fifth, "native", MPI_INFO_NULL));
    memset(spread, rank, sizeof spread);
    OK(MPI_File_write_all(file, spread, 1, every_other, IGNORE));

    OK(MPI_File_seek(file, -7, MPI_SEEK_END));
    OK(MPI_File_read_all(file, bytes, 100, MPI_BYTE, &status));
    OK(MPI_File_get_position(file, &position));
    EXPECT(count_of(&status, MPI_BYTE) == 7 && position == EACH && bytes[6] == rank && bytes[7] == 0xee);
    OK(MPI_File_read_at(file, EACH - 3, bytes, 100, MPI_BYTE, &status));
    EXPECT(count_of(&status, MPI_BYTE) == 3);

    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read(file, bytes, ALL, MPI_BYTE, IGNORE));
    for (int i = 0; i < ALL; i++)
        EXPECT(bytes[i] == (i % 5 == 4 ? 0xee : i % 5));
    OK(MPI_File_close(&file));
}

/* A view of `count` bytes, each at the `own` place of a cell of 5. It leaves cells out if `is_irregular`. */
static int view_cells(MPI_File file, int own, int count, int is_irregular)
{
    MPI_Datatype cells;
    for (int i = 0, cell = 0; i < count; i++, cell += is_irregular ? 1 + i * i % 7 % 3 : 1)
        mine[i] = 5 * cell;
    MPI_Type_create_indexed_block(count, 1, mine, MPI_BYTE, &cells);
    MPI_Type_commit(&cells);
    OK(MPI_File_set_view(file, own, MPI_BYTE, cells, "native", MPI_INFO_NULL));
    MPI_Type_free(&cells);
    return mine[count - 1];
}

/* Three ranks write neighbouring bytes of a growing file at once, and the fourth does so without MPI. */
static void neighbours(void)
{
    enum { EACH = 20000, ROUNDS = 6 };
    static unsigned char bytes[EACH], all[15 * EACH], expected[15 * EACH];

    for (int round = 0; round < ROUNDS; round++) {
        MPI_File file = open_file("neighbours", MPI_MODE_CREATE | (round < 2 ? MPI_MODE_WRONLY : MPI_MODE_RDWR));
        OK(MPI_File_set_size(file, 0));
        int plain = open("neighbours", O_RDWR), end = view_cells(file, rank, EACH, round % 2) + 4;
        memset(expected, 0, sizeof expected);
        for (int i = 0; i < EACH; i++) {
            bytes[i] = (unsigned char)(i + rank + round);
            for (int writer = 0; writer < 4; writer++)
                expected[mine[i] + writer] = (unsigned char)(i + writer + round);
        }
        if (rank < 3)
            OK(MPI_File_write(file, bytes, EACH, MPI_BYTE, IGNORE));
        for (int i = 0; i < EACH && rank == 3; i++)
            EXPECT(pwrite(plain, &bytes[i], 1, mine[i] + rank) == 1);
        MPI_Barrier(WORLD);
        EXPECT(read(plain, all, sizeof all) == end && !memcmp(all, expected, (size_t)end));
        if (round >= 2) {
            OK(MPI_File_read_at(file, 0, all, EACH, MPI_BYTE, IGNORE));
            EXPECT(!memcmp(all, bytes, EACH));
        }
        close(plain);
        OK(MPI_File_close(&file));
    }
}

/* Each rank writes 40,000 runs, alone and then together. The test counts the system calls. */
static void short_runs(void)
{
    MPI_File file = open_file("short-runs", MPI_MODE_CREATE | MPI_MODE_WRONLY);
    view_cells(file, rank, 40000, 1);
    OK(MPI_File_write_at(file, 0, back, 40000, MPI_BYTE, IGNORE));
    OK(MPI_File_write_at_all(file, 0, back, 40000, MPI_BYTE, IGNORE));
    OK(MPI_File_close(&file));
}

/* The folder "small" has room for 64 KiB. */
static void full_disk(void)
{
    MPI_File file = create("small/file");
    view_cells(file, rank, 40000, 0);
    REFUSED(MPI_File_write_at(file, 0, back, 40000, MPI_BYTE, IGNORE), MPI_ERR_NO_SPACE, "small/file");
    OK(MPI_File_close(&file));
}

/* The matrix straddles 4 GiB, in a file that is mostly a hole. */
static void large(void)
{
    const MPI_Offset start = ((MPI_Offset)1 << 32) - 4000, end = start + 4 * sizeof mine;
    MPI_File file = open_file("large", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Offset size, offset;
    int value;

    view_quarter(file, start, "native");
    OK(MPI_File_write_all(file, mine, SHARE, MPI_INT, IGNORE));
    OK(MPI_File_get_size(file, &size));
    OK(MPI_File_get_byte_offset(file, SHARE - 1, &offset));
    EXPECT(size == end && offset == start + 4 * mine[SHARE - 1]);
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_read_at(file, 0, back, SHARE, MPI_INT, IGNORE));
    expect_back();
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, end - 4, &value, 1, MPI_INT, IGNORE));
    EXPECT(value == ROWS * COLUMNS - 1);
    OK(MPI_File_set_size(file, start));
    OK(MPI_File_get_size(file, &size));
    EXPECT(size == start);
    OK(MPI_File_close(&file));
}

/* Records appended through the shared pointer neither overlap nor leave gaps. */
static void shared(void)
{
    enum { RECORDS = 50 };
    MPI_File file = create("log");
    int all[4 + 4 * RECORDS], next[4] = {0};

    for (int i = 0; i < RECORDS; i++)
        OK(MPI_File_write_shared(file, &(int){4 * i + rank}, 1, MPI_INT, IGNORE));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
    OK(MPI_File_sync(file));
    OK(MPI_File_read_at(file, 0, all, 4 + 4 * RECORDS, MPI_INT, IGNORE));
    for (int i = 0; i < 4 * RECORDS; i++)
        EXPECT(all[i] / 4 == next[all[i] % 4]++);
    EXPECT(all[4 * RECORDS + rank] == rank && next[rank] == RECORDS);
    OK(MPI_File_close(&file));
}

/* All ranks write the same scattered words, and each read finds those of just one write. */
static void atomic(void)
{
    enum { WORDS = 200 };
    MPI_File file = create("atomic");
    MPI_Datatype alternate;

    MPI_Type_create_resized(MPI_INT, 0, 8, &alternate);
    MPI_Type_commit(&alternate);
    OK(MPI_File_set_view(file, 0, MPI_INT, alternate, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    for (int round = 0; round < 30; round++) {
        for (int i = 0; i < WORDS; i++)
            mine[i] = 4 * round + rank;
        OK(MPI_File_write_at(file, 0, mine, WORDS, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, back, WORDS, MPI_INT, IGNORE));
        EXPECT(!memcmp(back, back + 1, (WORDS - 1) * sizeof *back));
    }
    OK(MPI_File_close(&file));
}

/* A representation that keeps each int in one byte. */
static int byte_extent(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    (void)type, (void)state;
    *extent = 1;
    return MPI_SUCCESS;
}

static int narrow(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state)
{
    for (int i = 0; i < count; i++)
        ((char *)stored)[i] = (char)((int *)user)[first + i];
    return type == MPI_INT && state == &rank ? MPI_SUCCESS : MPI_ERR_OTHER;
}

static int widen(void *user, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state)
{
    for (int i = 0; i < count; i++)
        ((int *)user)[first + i] = ((char *)stored)[i];
    return type == MPI_INT && state == &rank ? MPI_SUCCESS : MPI_ERR_OTHER;
}

static void representations(void)
{
    MPI_File file = create("portable");
    MPI_Status status;
    MPI_Aint extent;
    unsigned char raw[4];

    view_quarter(file, 0, "external32");
    OK(MPI_File_write_all(file, mine, SHARE, MPI_INT, IGNORE));
    OK(MPI_File_read_at_all(file, 0, back, SHARE, MPI_INT, IGNORE));
    expect_back();
    OK(MPI_File_get_type_extent(file, MPI_LONG, &extent));
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 4 * 0x010203, raw, 4, MPI_BYTE, IGNORE));
    EXPECT(extent == 4 && !memcmp(raw, "\0\1\2\3", 4));

    OK(MPI_Register_datarep("bytes", widen, narrow, byte_extent, &rank));
    REFUSED(MPI_Register_datarep("bytes", widen, narrow, byte_extent, 0), MPI_ERR_DUP_DATAREP, "bytes");
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "bytes", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, &(int){70 + rank}, 1, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 1, back, 9, MPI_INT, &status));
    EXPECT(count_of(&status, MPI_INT) == 3 && back[0] == 71 && back[2] == 73 && back[3] == 0);
    REFUSED(MPI_File_write(file, &(float){1}, 1, MPI_FLOAT, IGNORE), MPI_ERR_CONVERSION, "bytes");
    OK(MPI_File_close(&file));
}

static int try_open(const char *name, int mode)
{
    MPI_File file;
    int code = MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file);
    EXPECT(file == MPI_FILE_NULL);
    return code;
}

/* Needs a file called denied that it may not read. */
static void errors(void)
{
    const int new_file = MPI_MODE_CREATE | MPI_MODE_WRONLY;
    MPI_File file = open_file("/dev/full", MPI_MODE_WRONLY);
    MPI_Request request;
    MPI_Status status;

    REFUSED(MPI_File_write(file, mine, 1, MPI_INT, &status), MPI_ERR_NO_SPACE, "/dev/full");
    EXPECT(count_of(&status, MPI_INT) == 0);
    REFUSED(MPI_File_read(file, mine, 1, MPI_INT, IGNORE), MPI_ERR_ACCESS, "MPI_MODE_WRONLY");
    view_quarter(file, 0, "native");
    REFUSED(MPI_File_write_all(file, mine, SHARE, MPI_INT, IGNORE), MPI_ERR_NO_SPACE, "/dev/full");
    OK(MPI_File_iwrite_all(file, mine, SHARE, MPI_INT, &request));
    REFUSED(MPI_Wait(&request, IGNORE), MPI_ERR_NO_SPACE, "/dev/full");
    REFUSED(MPI_File_write_at_all(file, rank == 2 ? -1 : 0, mine, 0, MPI_INT, IGNORE), MPI_ERR_ARG, "is -1");
    REFUSED(MPI_File_write(file, mine, 3, MPI_BYTE, IGNORE), MPI_ERR_TYPE, "etypes");
    REFUSED(MPI_File_write_at(file, INT64_MAX / 4, mine, 1, MPI_INT, IGNORE), MPI_ERR_ARG, "largest file");
    REFUSED(MPI_File_write_all_end(file, mine, IGNORE), MPI_ERR_IO, "begun");
    REFUSED(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "ebcdic", MPI_INFO_NULL),
            MPI_ERR_UNSUPPORTED_DATAREP, "ebcdic");
    OK(MPI_File_close(&file));
    REFUSED(MPI_File_sync(file), MPI_ERR_FILE, "MPI_FILE_NULL");

    REFUSED(try_open("nowhere/file", new_file), MPI_ERR_NO_SUCH_FILE, "nowhere/file");
    REFUSED(try_open("denied", MPI_MODE_RDONLY), MPI_ERR_ACCESS, "denied");
    REFUSED(try_open("denied", new_file | MPI_MODE_EXCL), MPI_ERR_FILE_EXISTS, "denied");
    REFUSED(try_open(".", MPI_MODE_RDONLY), MPI_ERR_BAD_FILE, "directory");
    REFUSED(try_open(rank == 3 ? "absent" : "files", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE, "absent");
    REFUSED(try_open("files", MPI_MODE_RDONLY | MPI_MODE_CREATE), MPI_ERR_AMODE, "MPI_MODE_RDONLY");
    REFUSED(try_open("new", rank ? new_file : MPI_MODE_RDWR), MPI_ERR_NOT_SAME, "amode");

    /* The kernel takes the first part of this write, and refuses the rest. */
    file = create("limited");
    signal(SIGXFSZ, SIG_IGN);
    EXPECT(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000}));
    REFUSED(MPI_File_write(file, mine, 1000, MPI_INT, IGNORE), MPI_ERR_IO, "limited");
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(subarray), CASE(gaps),            CASE(large),  CASE(shared),
        CASE(atomic),   CASE(representations), CASE(errors), CASE(neighbours),
        CASE(short_runs), CASE(full_disk), {0},
    };

    init();
    EXPECT(size == 4 && argc > 1);
    while (*++argv)
        find_case(cases, *argv)->run();
    return MPI_Finalize();
}
