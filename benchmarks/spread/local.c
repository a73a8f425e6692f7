/* The spread's cases for one rank: datatypes, reductions, objects, requests and files. */
#include <complex.h>
#include <stddef.h>
#include <stdint.h>

#include "spread.h"

enum { BLOCKS = 16384, ELEMENTS = 16384, REQUESTS = 256 };

static int lengths[BLOCKS], places[BLOCKS];
static MPI_Aint byte_places[BLOCKS];
static MPI_Datatype members[BLOCKS];

/* Each shape is made of doubles, and has the one at index 0 first. */
static const char *const shapes[] = {
    "indexed-block", "indexed", "hindexed", "struct", "vector", "vector-of-5", "face-x", "face-y",
    "darray", "records", "indexed-records", "transpose",
};

static MPI_Datatype make_shape(int shape)
{
    MPI_Datatype type, inner, part;
    int cube[] = {64, 64, 64}, origin[] = {0, 0, 0};
    switch (shape) {
    case 0: MPI_Type_create_indexed_block(BLOCKS, 1, places, MPI_DOUBLE, &type); break;
    case 1: MPI_Type_indexed(BLOCKS, lengths, places, MPI_DOUBLE, &type); break;
    case 2: MPI_Type_create_hindexed(BLOCKS, lengths, byte_places, MPI_DOUBLE, &type); break;
    case 3: MPI_Type_create_struct(BLOCKS, lengths, byte_places, members, &type); break;
    case 4: MPI_Type_vector(BLOCKS, 1, 4, MPI_DOUBLE, &type); break;
    case 5: MPI_Type_vector(BLOCKS / 4, 5, 8, MPI_DOUBLE, &type); break;
    case 6:
    case 7: {
        int face[] = {62, shape == 6 ? 62 : 1, shape == 6 ? 1 : 62};
        MPI_Type_create_subarray(3, cube, face, origin, MPI_ORDER_C, MPI_DOUBLE, &type);
        break;
    }
    case 8: {
        int cyclic[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC};
        MPI_Type_create_darray(4, 0, 2, (int[]){250, 250}, cyclic, (int[]){4, 4}, (int[]){2, 2},
                               MPI_ORDER_C, MPI_DOUBLE, &type);
        break;
    }
    case 9:
    case 10:
        MPI_Type_indexed(3, (int[]){3, 1, 2}, (int[]){0, 4, 6}, MPI_DOUBLE, &part);
        MPI_Type_create_resized(part, 0, 72, &inner);
        if (shape == 9)
            MPI_Type_contiguous(BLOCKS / 4, inner, &type);
        else
            MPI_Type_create_indexed_block(BLOCKS / 4, 1, places, inner, &type);
        MPI_Type_free(&part);
        MPI_Type_free(&inner);
        break;
    default:
        MPI_Type_vector(128, 1, 130, MPI_DOUBLE, &inner);
        MPI_Type_create_hvector(128, 1, 8, inner, &type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

static void datatypes(void)
{
    unsigned seed = 1;
    for (int i = 0, place = 0; i < BLOCKS; i++, place += 4 + rand_r(&seed) % 7) {
        places[i] = place;
        byte_places[i] = 8 * place;
        lengths[i] = 1 + rand_r(&seed) % 3;
        members[i] = MPI_DOUBLE;
    }
    for (int shape = 0; shape < COUNT(shapes); shape++) {
        MPI_Datatype type;
        int position, size;
        CASE("commit-%s", shapes[shape]) {
            type = make_shape(shape);
            MPI_Type_free(&type);
        }
        type = make_shape(shape);
        MPI_Type_size(type, &size);
        CASE("pack-%s", shapes[shape]) {
            position = 0;
            MPI_Pack(out, 1, type, in, BUFFER_BYTES, &position, MPI_COMM_SELF);
        }
        expect(in[0] == 0 && in[size / 8 - 1] >= size / 8 - 1);
        CASE("unpack-%s", shapes[shape]) {
            position = 0;
            MPI_Unpack(out + 1, size, &position, in, 1, type, MPI_COMM_SELF);
        }
        expect(in[0] == 1);
        CASE("self-%s", shapes[shape])
            MPI_Sendrecv(out, 1, type, 0, 0, in, 1, type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        expect(in[0] == 0);
        MPI_Type_free(&type);
    }

    MPI_Aint position;
    CASE("pack-external") {
        position = 0;
        MPI_Pack_external("external32", out, ELEMENTS, MPI_DOUBLE, in, BUFFER_BYTES, &position);
    }
    CASE("unpack-external") {
        position = 0;
        MPI_Unpack_external("external32", in, 8 * ELEMENTS, &position, out, ELEMENTS, MPI_DOUBLE);
    }
    CASE("pack-8B") {
        int at = 0;
        MPI_Pack(out + 1, 1, MPI_DOUBLE, in, 8, &at, MPI_COMM_SELF);
    }
    expect(in[0] == 1);
}

/* The operands are ones, so that no repetition overflows into slower numbers. */
#define REDUCE(op_name, op, name, T, datatype)                                                     \
    do {                                                                                           \
        T *left = (T *)out, *right = (T *)in;                                                      \
        for (int i = 0; i < ELEMENTS; i++)                                                         \
            left[i] = right[i] = 1;                                                                \
        CASE("%s-%s", op_name, name) MPI_Reduce_local(left, right, ELEMENTS, datatype, op);        \
        expect(op == MPI_SUM || op == MPI_BXOR || right[ELEMENTS - 1] == 1);                       \
    } while (0)

#define REDUCE_COMPLEX(...)                                                                        \
    REDUCE("sum", MPI_SUM, __VA_ARGS__);                                                           \
    REDUCE("prod", MPI_PROD, __VA_ARGS__)

#define REDUCE_REAL(...)                                                                           \
    REDUCE_COMPLEX(__VA_ARGS__);                                                                   \
    REDUCE("max", MPI_MAX, __VA_ARGS__)

#define REDUCE_INTEGER(...)                                                                        \
    REDUCE_REAL(__VA_ARGS__);                                                                      \
    REDUCE("land", MPI_LAND, __VA_ARGS__);                                                         \
    REDUCE("bxor", MPI_BXOR, __VA_ARGS__)

#define REDUCE_PAIR(name, T, datatype)                                                             \
    do {                                                                                           \
        struct { T value; int index; } *left = (void *)out, *right = (void *)in;                   \
        for (int i = 0; i < ELEMENTS; i++) {                                                       \
            left[i].value = (T)(i % 3), left[i].index = 1;                                         \
            right[i].value = 1, right[i].index = 0;                                                \
        }                                                                                          \
        CASE("minloc-%s", name) MPI_Reduce_local(left, right, ELEMENTS, datatype, MPI_MINLOC);     \
        expect(right[0].index == 1 && right[1].index == 0 && right[2].value == 1);                 \
        CASE("maxloc-%s", name) MPI_Reduce_local(left, right, ELEMENTS, datatype, MPI_MAXLOC);     \
        expect(right[2].index == 1 && right[2].value == 2);                                        \
    } while (0)

static void reductions(void)
{
    REDUCE_INTEGER("int8", int8_t, MPI_INT8_T);
    REDUCE_INTEGER("uint16", uint16_t, MPI_UINT16_T);
    REDUCE_INTEGER("int", int, MPI_INT);
    REDUCE_INTEGER("int64", int64_t, MPI_INT64_T);
    REDUCE_REAL("float", float, MPI_FLOAT);
    REDUCE_REAL("double", double, MPI_DOUBLE);
    REDUCE_REAL("long-double", long double, MPI_LONG_DOUBLE);
    REDUCE_COMPLEX("float-complex", float complex, MPI_C_FLOAT_COMPLEX);
    REDUCE_COMPLEX("double-complex", double complex, MPI_C_DOUBLE_COMPLEX);
    REDUCE_COMPLEX("long-double-complex", long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
    REDUCE_PAIR("short-int", short, MPI_SHORT_INT);
    REDUCE_PAIR("2int", int, MPI_2INT);
    REDUCE_PAIR("long-int", long, MPI_LONG_INT);
    REDUCE_PAIR("float-int", float, MPI_FLOAT_INT);
    REDUCE_PAIR("double-int", double, MPI_DOUBLE_INT);
    REDUCE_PAIR("long-double-int", long double, MPI_LONG_DOUBLE_INT);
    reset_buffers();
    CASE("max-8B") MPI_Reduce_local(out + 1, in, 1, MPI_DOUBLE, MPI_MAX);
    expect(in[0] == 1);
}

static void objects(void)
{
    MPI_Group world, group, other;
    MPI_Comm comm;
    MPI_Info info, copy;
    MPI_Aint lower, extent;
    int number, found, key, zero = 0;
    char text[MPI_MAX_OBJECT_NAME];
    void *value;

    CASE("comm-rank") MPI_Comm_rank(MPI_COMM_WORLD, &number);
    CASE("wtime") in[0] = MPI_Wtime();
    CASE("type-size") MPI_Type_size(MPI_DOUBLE, &number);
    CASE("type-extent") MPI_Type_get_extent(MPI_DOUBLE, &lower, &extent);
    CASE("comm-name") MPI_Comm_get_name(MPI_COMM_WORLD, text, &number);
    CASE("dims-create") MPI_Dims_create(720, 3, (int[]){0, 0, 0});
    CASE("alloc-mem") {
        MPI_Alloc_mem(4096, MPI_INFO_NULL, &value);
        MPI_Free_mem(value);
    }

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    CASE("group-incl-union") {
        MPI_Group_incl(world, 1, &zero, &group);
        MPI_Group_union(world, group, &other);
        MPI_Group_free(&group);
        MPI_Group_free(&other);
    }
    CASE("group-translate") MPI_Group_translate_ranks(world, 1, &zero, world, &number);
    expect(number == 0);
    MPI_Group_free(&world);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &key);
    CASE("attribute-set") MPI_Comm_set_attr(MPI_COMM_SELF, key, &key);
    CASE("attribute-get") MPI_Comm_get_attr(MPI_COMM_SELF, key, &value, &found);
    expect(found && value == &key);
    CASE("attribute-tag-ub") MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &value, &found);
    CASE("dup-self") {
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_free(&comm);
    }

    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    CASE("info-set") MPI_Info_set(info, "key", "value");
    CASE("info-dup") {
        MPI_Info_dup(info, &copy);
        MPI_Info_free(&copy);
    }
    MPI_Info_free(&info);

    MPI_Cart_create(MPI_COMM_SELF, 2, (int[]){1, 1}, (int[]){1, 1}, 0, &comm);
    CASE("cart-shift") MPI_Cart_shift(comm, 1, 1, &number, &found);
    CASE("cart-rank") MPI_Cart_rank(comm, (int[]){0, 0}, &number);
    MPI_Comm_free(&comm);
}

static void requests(void)
{
    static MPI_Request pending[REQUESTS];
    MPI_Comm self = MPI_COMM_SELF;
    MPI_Status status;
    int flag, index, indices[REQUESTS];

    CASE("self-8B") MPI_Sendrecv(out + 1, 1, MPI_DOUBLE, 0, 0, in, 1, MPI_DOUBLE, 0, 0, self, &status);
    expect(in[0] == 1);
    CASE("self-1MiB")
        MPI_Sendrecv(out, 1 << 17, MPI_DOUBLE, 0, 0, in, 1 << 17, MPI_DOUBLE, 0, 0, self, &status);
    MPI_Sendrecv(out, 1, MPI_DOUBLE, 0, 0, in, 1, MPI_DOUBLE, 0, 0, self, &status);
    CASE("get-count") MPI_Get_count(&status, MPI_DOUBLE, &index);
    CASE("self-allreduce") MPI_Allreduce(out + 2, in, 1, MPI_DOUBLE, MPI_SUM, self);
    expect(in[0] == 2);
    CASE("self-barrier") MPI_Barrier(self);
    CASE("proc-null") {
        MPI_Irecv(in, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, self, &pending[0]);
        MPI_Isend(out, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, self, &pending[1]);
        MPI_Waitall(2, pending, no_statuses);
    }
    CASE("iprobe-nothing") MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, self, &flag, &status);
    CASE("cancel") {
        MPI_Irecv(in, 1, MPI_DOUBLE, 0, 0, self, pending);
        MPI_Cancel(pending);
        MPI_Wait(pending, &status);
    }
    CASE("recv-init-free") {
        MPI_Recv_init(in, 1, MPI_DOUBLE, 0, 0, self, pending);
        MPI_Request_free(pending);
    }

    for (int i = 0; i < REQUESTS; i++)
        MPI_Irecv(&in[i], 1, MPI_DOUBLE, 0, i, self, &pending[i]);
    CASE("test-pending") MPI_Test(pending, &flag, &status);
    CASE("testany-pending") MPI_Testany(REQUESTS, pending, &index, &flag, &status);
    CASE("testall-pending") MPI_Testall(REQUESTS, pending, &flag, no_statuses);
    CASE("testsome-pending") MPI_Testsome(REQUESTS, pending, &index, indices, no_statuses);
    for (int i = 0; i < REQUESTS; i++)
        MPI_Send(&out[i], 1, MPI_DOUBLE, 0, i, self);
    MPI_Waitall(REQUESTS, pending, no_statuses);
}

/* Writes and reads `count` doubles through a view of `filetype`, which it frees. */
static void access_view(MPI_File file, const char *name, MPI_Datatype filetype, int count)
{
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    MPI_Type_commit(&filetype);
    MPI_File_set_view(file, 0, MPI_DOUBLE, filetype, "native", MPI_INFO_NULL);
    MPI_Type_free(&filetype);
    CASE("write-%s", name) MPI_File_write_at(file, 0, out + 1, count, MPI_DOUBLE, ignore);
    CASE("write-all-%s", name) MPI_File_write_at_all(file, 0, out + 1, count, MPI_DOUBLE, ignore);
    MPI_File_write_at(file, 0, out + 1, count, MPI_DOUBLE, ignore);
    CASE("read-%s", name) MPI_File_read_at(file, 0, in, count, MPI_DOUBLE, ignore);
    expect(!memcmp(in, out + 1, 8 * (size_t)count));
    CASE("read-all-%s", name) MPI_File_read_at_all(file, 0, in, count, MPI_DOUBLE, ignore);
    expect(!memcmp(in, out + 1, 8 * (size_t)count));
}

static void files(void)
{
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Datatype type;
    MPI_Request request;
    MPI_File file;

    CASE("open-close") {
        MPI_File_open(MPI_COMM_SELF, "spread.data", mode, MPI_INFO_NULL, &file);
        MPI_File_close(&file);
    }
    MPI_File_open(MPI_COMM_SELF, "spread.data", mode, MPI_INFO_NULL, &file);
    CASE("iwrite-8B") {
        MPI_File_iwrite_at(file, 0, out, 1, MPI_DOUBLE, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CASE("set-view") MPI_File_set_view(file, 0, MPI_DOUBLE, MPI_DOUBLE, "native", MPI_INFO_NULL);
    MPI_Type_contiguous(1, MPI_DOUBLE, &type);
    access_view(file, "8B", type, 1);
    MPI_Type_contiguous(1, MPI_DOUBLE, &type);
    access_view(file, "1MiB", type, 1 << 17);
    MPI_Type_vector(BLOCKS, 1, 4, MPI_DOUBLE, &type);
    access_view(file, "every-4th", type, BLOCKS);
    MPI_Type_vector(1024, 64, 128, MPI_DOUBLE, &type);
    access_view(file, "rows", type, 1024 * 64);
    MPI_Type_create_indexed_block(BLOCKS, 1, places, MPI_DOUBLE, &type);
    access_view(file, "indexed", type, BLOCKS);
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    void (*const groups[])(void) = {datatypes, reductions, objects, requests, files, NULL};
    return run_groups(argc, argv, 1, groups);
}
