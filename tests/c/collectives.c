/* Datatypes, collectives and topologies through the C interface, on any number of ranks. */
#include "c_api.h"

#include <stddef.h>

enum { MOST_RANKS = 16, LONG_COUNT = 40000 };

static int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

struct record {
    char first;
    long double number;
    char last;
};

static MPI_Datatype record_type;

/* Keeps the left operand's first field and the right one's last, so it does not commute. */
static void join_records(void *in, void *inout, int *count, MPI_Datatype *datatype)
{
    struct record *left = in, *right = inout;
    int bytes;
    MPI_Type_size(*datatype, &bytes);
    EXPECT(bytes == 2 + sizeof(long double) && (*datatype == record_type || record_type == MPI_DATATYPE_NULL));
    for (int i = 0; i < *count; i++)
        right[i] = (struct record){left[i].first, left[i].number + right[i].number, right[i].last};
}

static void reduce_structs(void)
{
    MPI_Aint places[] = {0, offsetof(struct record, number), offsetof(struct record, last)}, extent;
    MPI_Datatype types[] = {MPI_CHAR, MPI_LONG_DOUBLE, MPI_CHAR};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, places, types, &record_type);
    MPI_Type_commit(&record_type);
    MPI_Type_extent(record_type, &extent);
    EXPECT(extent == sizeof(struct record));

    MPI_Op join;
    MPI_Op_create(join_records, 0, &join);
    struct record records[5];
    for (int i = 0; i < 5; i++)
        records[i] = (struct record){'a' + rank, 0.5L * i, 'A' + rank};
    MPI_Allreduce(MPI_IN_PLACE, records, 5, record_type, join, WORLD);
    for (int i = 0; i < 5; i++)
        EXPECT(records[i].first == 'a' && records[i].number == 0.5L * i * size && records[i].last == 'A' + size - 1);

    MPI_Request late;
    MPI_Allreduce_init(MPI_IN_PLACE, records, 5, record_type, join, WORLD, MPI_INFO_NULL, &late);
    MPI_Op_free(&join);
    MPI_Type_free(&record_type);
    MPI_Start(&late);
    MPI_Wait(&late, MPI_STATUS_IGNORE);
    MPI_Request_free(&late);
    EXPECT(records[2].number == size * size);
}

static void reduce_misaligned(void)
{
    for (int offset = 1; offset < 8; offset++) {
        long long words[2][4], mine[3] = {rank, 1LL << 40, -1}, sums[3];
        char *in = (char *)words[0] + offset, *out = (char *)words[1] + 8 - offset;
        memcpy(in, mine, sizeof mine);
        MPI_Scan(in, out, 3, MPI_LONG_LONG, MPI_SUM, WORLD);
        memcpy(sums, out, sizeof sums);
        EXPECT(sums[0] == rank * (rank + 1) / 2 && sums[1] == (rank + 1LL) << 40 && sums[2] == -rank - 1);
    }
}

static void long_messages_in_every_form(void)
{
    static int data[LONG_COUNT], sums[LONG_COUNT];
    MPI_Request once, again;
    MPI_Allreduce_init_c(data, sums, LONG_COUNT, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &again);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < LONG_COUNT; i++)
            data[i] = rank == size - 1 ? i + round : -1;
        MPI_Ibcast(data, LONG_COUNT, MPI_INT, size - 1, WORLD, &once);
        MPI_Wait(&once, MPI_STATUS_IGNORE);
        MPI_Start(&again);
        MPI_Barrier(WORLD);
        MPI_Wait(&again, MPI_STATUS_IGNORE);
        for (int i = 0; i < LONG_COUNT; i++)
            EXPECT(sums[i] == (i + round) * size);
    }
    MPI_Request_free(&again);
    MPI_Reduce(data, rank == 0 ? sums : NULL, LONG_COUNT, MPI_INT, MPI_MAX, 0, WORLD);
    EXPECT(rank > 0 || !memcmp(data, sums, sizeof data));
}

static void blocks(void)
{
    int out[MOST_RANKS], in[MOST_RANKS], mine;
    for (int i = 0; i < size; i++)
        out[i] = 100 * rank + i;
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    for (int i = 0; i < size; i++)
        EXPECT(in[i] == 100 * i + rank);
    MPI_Reduce_scatter_block(out, &mine, 1, MPI_INT, MPI_MIN, WORLD);
    MPI_Allgather(&mine, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    for (int i = 0; i < size; i++)
        EXPECT(in[i] == i);

    /* What only the root uses may be anything elsewhere. */
    int is_root = rank == size / 2, count = is_root ? 1 : -7;
    MPI_Datatype type = is_root ? MPI_INT : MPI_DATATYPE_NULL;
    MPI_Scatter(is_root ? out : NULL, count, type, &mine, 1, MPI_INT, size / 2, WORLD);
    MPI_Gather(&mine, 1, MPI_INT, is_root ? in : NULL, count, type, size / 2, WORLD);
    EXPECT(!is_root || !memcmp(in, out, size * sizeof *in));
}

static void nothing_for_oneself_in_place(void)
{
    int data[MOST_RANKS][2], counts[MOST_RANKS], places[MOST_RANKS];
    for (int i = 0; i < size; i++) {
        counts[i] = i == rank ? 0 : 2;
        places[i] = 2 * i;
        data[i][0] = rank;
        data[i][1] = i;
    }
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, data, counts, places, MPI_INT, WORLD);
    for (int i = 0; i < size; i++)
        EXPECT(data[i][0] == i && data[i][1] == rank);
}

static void decode_large_counts(void)
{
    MPI_Datatype huge, old;
    MPI_Count bytes, ints, addresses, counts, types, given[3];
    int small, combiner;
    MPI_Type_vector_c(1LL << 33, 2, 5, MPI_SHORT, &huge);
    MPI_Type_size(huge, &small);
    MPI_Type_size_c(huge, &bytes);
    EXPECT(small == MPI_UNDEFINED && bytes == 1LL << 35);
    MPI_Type_get_envelope_c(huge, &ints, &addresses, &counts, &types, &combiner);
    EXPECT(ints == 0 && addresses == 0 && counts == 3 && types == 1 && combiner == MPI_COMBINER_VECTOR);
    MPI_Type_get_contents_c(huge, 0, 0, 3, 1, NULL, NULL, given, &old);
    EXPECT(given[0] == 1LL << 33 && given[1] == 2 && given[2] == 5 && old == MPI_SHORT);
    MPI_Type_free(&huge);
}

static void torus(void)
{
    int dims[2] = {0, 0}, me, expected[4], found[4];
    MPI_Comm grid;
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, (int[]){1, 1}, 1, &grid);
    MPI_Comm_rank(grid, &me);
    MPI_Cart_shift(grid, 0, 1, &expected[0], &expected[1]);
    MPI_Cart_shift(grid, 1, 1, &expected[2], &expected[3]);
    MPI_Neighbor_allgather(&me, 1, MPI_INT, found, 1, MPI_INT, grid);
    EXPECT(!memcmp(found, expected, sizeof found));
    MPI_Comm_free(&grid);
}

static void mistakes(void)
{
    int a[MOST_RANKS] = {0}, b[MOST_RANKS];
    MPI_Datatype raw;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Type_contiguous(1, MPI_INT, &raw);
    EXPECT(class_of(MPI_Bcast(a, 1, raw, 0, WORLD)) == MPI_ERR_TYPE);
    EXPECT(class_of(MPI_Bcast(a, -1, MPI_INT, 0, WORLD)) == MPI_ERR_COUNT);
    EXPECT(class_of(MPI_Bcast(a, 1, MPI_INT, size, WORLD)) == MPI_ERR_ROOT);
    EXPECT(class_of(MPI_Alltoall(a, 1, MPI_INT, a, 1, MPI_INT, WORLD)) == MPI_ERR_BUFFER);
    EXPECT(class_of(MPI_Allreduce(a, b, 1, MPI_FLOAT, MPI_BXOR, WORLD)) == MPI_ERR_OP);
    EXPECT(class_of(MPI_Allgather(a, 2, MPI_SHORT, b, 1, MPI_SHORT, WORLD)) == MPI_ERR_TRUNCATE);
    EXPECT(class_of(MPI_Cartdim_get(WORLD, a)) == MPI_ERR_TOPOLOGY);
    EXPECT(MPI_Barrier(WORLD) == MPI_SUCCESS);
    MPI_Type_free(&raw);
}

int main(void)
{
    init();
    EXPECT(size <= MOST_RANKS);
    reduce_structs();
    reduce_misaligned();
    long_messages_in_every_form();
    blocks();
    nothing_for_oneself_in_place();
    decode_large_counts();
    torus();
    mistakes();
    return finish("all checked");
}
