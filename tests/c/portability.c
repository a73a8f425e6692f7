/* portability CASE: what MPI libraries have got wrong on 32-bit ARM. It needs two ranks or more,
 * and prints "ok". */
#include "c_api.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

static int next, previous;

static void pass_round(const void *out, void *in, int count, MPI_Datatype type)
{
    MPI_Sendrecv(out, count, type, next, 0, in, count, type, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

/* A flag that is visible before its data shows as a wrong byte. */
static void short_messages(void)
{
    enum { MESSAGES = 1000000, BURST = 20 };
    static unsigned char pattern[512];
    unsigned char in[256];

    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (unsigned char)(i * 37 + i / 256);
    for (int first = 0; first < MESSAGES / size; first += BURST) {
        for (int i = first; i < first + BURST; i++)
            MPI_Send(pattern + i % 251, 1 + i % 256, MPI_BYTE, next, 0, WORLD);
        for (int i = first; i < first + BURST; i++) {
            MPI_Recv(in, 1 + i % 256, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
            EXPECT(memcmp(in, pattern + i % 251, (size_t)(1 + i % 256)) == 0);
        }
    }
}

enum { MOST_ELEMENTS = 600 };

/* Element i of rank r is (r + 1) * (i + 2^33), which needs both halves of 64 bits. */
static void fill(char *bytes, int count, MPI_Datatype type, int factor)
{
    for (int i = 0; i < count; i++) {
        int64_t whole = factor * (i + ((int64_t)1 << 33));
        double real = (double)whole;
        memcpy(bytes + 8 * i, type == MPI_DOUBLE ? (void *)&real : (void *)&whole, 8);
    }
}

static void misaligned_type(int count, MPI_Datatype type, int offset)
{
    static _Alignas(8) char out[8 * MOST_ELEMENTS + 8], in[sizeof out], expected[sizeof out];
    char *send = out + offset, *receive = in + 8 - offset;
    MPI_Win window;

    fill(send, count, type, rank + 1);
    pass_round(send, receive, count, type);
    fill(expected, count, type, previous + 1);
    EXPECT(memcmp(receive, expected, 8 * (size_t)count) == 0);

    MPI_Allreduce(send, receive, count, type, MPI_SUM, WORLD);
    fill(expected, count, type, size * (size + 1) / 2);
    EXPECT(memcmp(receive, expected, 8 * (size_t)count) == 0);

    fill(receive, count, type, 0);
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    for (int target = 0; target < size; target++)
        MPI_Accumulate(send, count, type, target, 8 - offset, count, type, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    EXPECT(memcmp(receive, expected, 8 * (size_t)count) == 0);
}

/* ARM faults on a 64-bit access that is not aligned. Two elements take the fast path. */
static void misaligned(void)
{
    for (int offset = 1; offset < 8; offset++) {
        misaligned_type(2, MPI_DOUBLE, offset);
        misaligned_type(MOST_ELEMENTS, MPI_DOUBLE, offset);
        misaligned_type(MOST_ELEMENTS, MPI_INT64_T, offset);
    }
}

#define CHECK_STRUCT(middle, middle_type)                                                          \
    do {                                                                                           \
        typedef struct { char first; middle value; char last; } record;                            \
        record out[3], in[3] = {0};                                                                \
        MPI_Aint lower, extent;                                                                    \
        MPI_Aint offsets[] = {0, offsetof(record, value), offsetof(record, last)};                 \
        MPI_Datatype type, types[] = {MPI_CHAR, middle_type, MPI_CHAR};                            \
        MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, types, &type);                        \
        MPI_Type_commit(&type);                                                                    \
        MPI_Type_get_extent(type, &lower, &extent);                                                \
        EXPECT(lower == 0 && extent == sizeof(record));                                            \
        for (int i = 0; i < 3; i++)                                                                \
            out[i] = (record){(char)('a' + i), rank + i + 0.5, (char)('x' + i)};                   \
        pass_round(out, in, 3, type);                                                              \
        for (int i = 0; i < 3; i++)                                                                \
            EXPECT(in[i].first == 'a' + i && in[i].value == previous + i + 0.5 &&                  \
                  in[i].last == 'x' + i);                                                          \
        MPI_Type_free(&type);                                                                      \
    } while (0)

/* The padding after a struct's last member differs between machines. */
static void structs(void)
{
    CHECK_STRUCT(double, MPI_DOUBLE);
    CHECK_STRUCT(long double, MPI_LONG_DOUBLE);
}

/* The sizes are the standard's, and so is `first`, the most significant byte. */
#define CHECK_EXTERNAL(native, type, sample, bytes, first)                                         \
    do {                                                                                           \
        native value = (sample), back = 0;                                                         \
        unsigned char packed[32];                                                                  \
        MPI_Aint written = 0, read = 0;                                                            \
        MPI_Pack_external("external32", &value, 1, type, packed, sizeof packed, &written);         \
        MPI_Unpack_external("external32", packed, written, &read, &back, 1, type);                 \
        EXPECT(written == (bytes) && read == written && packed[0] == (first) && back == value);    \
    } while (0)

static void external32(void)
{
    CHECK_EXTERNAL(char, MPI_CHAR, 'k', 1, 'k');
    CHECK_EXTERNAL(signed char, MPI_SIGNED_CHAR, -2, 1, 0xfe);
    CHECK_EXTERNAL(unsigned char, MPI_UNSIGNED_CHAR, 200, 1, 200);
    CHECK_EXTERNAL(wchar_t, MPI_WCHAR, 0x3b1, 2, 0x03);
    CHECK_EXTERNAL(_Bool, MPI_C_BOOL, 1, 1, 1);
    CHECK_EXTERNAL(short, MPI_SHORT, -300, 2, 0xfe);
    CHECK_EXTERNAL(unsigned short, MPI_UNSIGNED_SHORT, 0xabcd, 2, 0xab);
    CHECK_EXTERNAL(int, MPI_INT, -70000, 4, 0xff);
    CHECK_EXTERNAL(unsigned, MPI_UNSIGNED, 0xabcdef01, 4, 0xab);
    CHECK_EXTERNAL(long, MPI_LONG, -70000, 4, 0xff);
    CHECK_EXTERNAL(unsigned long, MPI_UNSIGNED_LONG, 0xabcdef01, 4, 0xab);
    CHECK_EXTERNAL(long long, MPI_LONG_LONG, 0x1234567890abcdef, 8, 0x12);
    CHECK_EXTERNAL(unsigned long long, MPI_UNSIGNED_LONG_LONG, 0xfedcba9876543210, 8, 0xfe);
    CHECK_EXTERNAL(int8_t, MPI_INT8_T, -2, 1, 0xfe);
    CHECK_EXTERNAL(int16_t, MPI_INT16_T, -300, 2, 0xfe);
    CHECK_EXTERNAL(int32_t, MPI_INT32_T, -70000, 4, 0xff);
    CHECK_EXTERNAL(int64_t, MPI_INT64_T, 0x1234567890abcdef, 8, 0x12);
    CHECK_EXTERNAL(uint8_t, MPI_UINT8_T, 200, 1, 200);
    CHECK_EXTERNAL(uint16_t, MPI_UINT16_T, 0xabcd, 2, 0xab);
    CHECK_EXTERNAL(uint32_t, MPI_UINT32_T, 0xabcdef01, 4, 0xab);
    CHECK_EXTERNAL(uint64_t, MPI_UINT64_T, 0xfedcba9876543210, 8, 0xfe);
    CHECK_EXTERNAL(MPI_Aint, MPI_AINT, -70000, 8, 0xff);
    CHECK_EXTERNAL(MPI_Offset, MPI_OFFSET, 0x1234567890abcdef, 8, 0x12);
    CHECK_EXTERNAL(MPI_Count, MPI_COUNT, 0x1234567890abcdef, 8, 0x12);
    CHECK_EXTERNAL(float, MPI_FLOAT, -1.5f, 4, 0xbf);
    CHECK_EXTERNAL(double, MPI_DOUBLE, -0.1, 8, 0xbf);
    CHECK_EXTERNAL(long double, MPI_LONG_DOUBLE, -0.1L, 16, 0xbf);
    CHECK_EXTERNAL(float _Complex, MPI_C_FLOAT_COMPLEX, __builtin_complex(-1.5f, 2.f), 8, 0xbf);
    CHECK_EXTERNAL(double _Complex, MPI_C_DOUBLE_COMPLEX, __builtin_complex(-0.1, 2.), 16, 0xbf);
    CHECK_EXTERNAL(long double _Complex, MPI_C_LONG_DOUBLE_COMPLEX, __builtin_complex(-0.1L, 2.L), 32,
                   0xbf);
}

/* 2^29 doubles are 2^32 bytes, which 32 bits would take for none. */
static void overflow(void)
{
    double value = 0;

    EXPECT(sizeof(void *) == 4);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    EXPECT(MPI_Send(&value, 1 << 29, MPI_DOUBLE, next, 0, WORLD) != MPI_SUCCESS);
    EXPECT(MPI_Recv(&value, 1 << 29, MPI_DOUBLE, previous, 0, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    EXPECT(MPI_Send_c(&value, (MPI_Count)1 << 32, MPI_BYTE, next, 0, WORLD) != MPI_SUCCESS);
    EXPECT(MPI_Bcast(&value, 1 << 29, MPI_DOUBLE, 0, WORLD) != MPI_SUCCESS);
    EXPECT(MPI_Allreduce(MPI_IN_PLACE, &value, 1 << 29, MPI_DOUBLE, MPI_SUM, WORLD) != MPI_SUCCESS);
}

/* As an MPI_Aint of 32 bits, an address from 0x80000000 on is negative. */
static void sign_change(void)
{
    char *wanted = (char *)0x7fff0000;
    char *pages = mmap(wanted, 0x20000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *above = (int *)(pages + 0x10000), got[4];

    EXPECT(pages == wanted);
    for (int i = -4; i < 8; i++)
        above[i] = 100 + i;
    for (int gap = 0; gap < 2; gap++) {
        MPI_Aint addresses[2], lower, extent;
        MPI_Datatype pair;

        MPI_Get_address(above + gap, &addresses[0]);
        MPI_Get_address(above - 1, &addresses[1]);
        MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_INT}, &pair);
        MPI_Type_commit(&pair);
        MPI_Type_get_extent(pair, &lower, &extent);
        EXPECT(lower == addresses[1] && extent == 8 + 4 * gap);
        MPI_Sendrecv(MPI_BOTTOM, 2, pair, next, 0, got, 4, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(got[0] == 100 + gap && got[1] == 99 && got[2] == 102 + 2 * gap && got[3] == 101 + gap);
        MPI_Type_free(&pair);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(short_messages), CASE(misaligned),  CASE(structs), CASE(external32),
        CASE(overflow),       CASE(sign_change), {0},
    };

    init();
    EXPECT(argc == 2);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    find_case(cases, argv[1])->run();
    MPI_Finalize();
    if (rank == 0)
        puts("ok");
    return 0;
}
