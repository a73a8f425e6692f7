/* The kernels of library.c, which use all that k2dsp.h offers. */
#include <k2dsp.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define BYTES(call, index) ((uint8_t *)(call)->buffers[index].data)
#define ARGUMENT(call, index) (((const uint32_t *)(call)->arguments)[index])
#define REQUIRE(condition) ((condition) ? (void)0 : k2dsp_fail("line %d: %s", __LINE__, #condition))

/* Some rows, whose byte i is that of the pattern `key`. */
typedef struct {
    uint8_t *start;
    uint32_t stride, row_bytes, rows;
} shape;

static uint8_t pattern(uint32_t key, uint32_t i)
{
    return (uint8_t)(key + i + (i >> 8) + (i >> 16));
}

static void fill(shape it, uint32_t key)
{
    for (uint32_t row = 0; row < it.rows; row++)
        for (uint32_t at = 0; at < it.row_bytes; at++)
            it.start[row * it.stride + at] = pattern(key, row * it.row_bytes + at);
}

static int holds(shape it, uint32_t key)
{
    for (uint32_t row = 0; row < it.rows; row++)
        for (uint32_t at = 0; at < it.row_bytes; at++)
            if (it.start[row * it.stride + at] != pattern(key, row * it.row_bytes + at))
                return 0;
    return 1;
}

static shape plain(void *start, uint32_t bytes)
{
    return (shape){start, bytes, bytes, 1};
}

static k2dsp_copy_id copy(shape to, shape from)
{
    return k2dsp_copy_2d(to.start, to.stride, from.start, from.stride, to.row_bytes, to.rows);
}

/* In each round every core writes its part, by stores or by a copy, and then reads all parts. */
static int take_turns(const k2dsp_call *call)
{
    enum { PART = 2 * K2DSP_LINE };
    shape own = plain(k2dsp_scratch(PART), PART);
    for (uint32_t round = 0; round < 6; round++) {
        shape part = plain(BYTES(call, 0) + call->core * PART, PART);
        fill(round % 2 ? own : part, 10 * round + (uint32_t)call->core);
        if (round % 2)
            copy(part, own);
        k2dsp_barrier(call);
        for (int core = 0; core < call->cores; core++)
            REQUIRE(holds(plain(BYTES(call, 0) + core * PART, PART), 10 * round + (uint32_t)core));
        k2dsp_barrier(call);
    }
    return 0;
}

static int reduce(const k2dsp_call *call)
{
    enum { COUNT = 70 };
    const int cores = call->cores, sum = cores * (cores - 1) / 2;
    int32_t integers[COUNT];
    int64_t large = -((int64_t)call->core << 40);
    float low = 0.5f - (float)call->core;
    double ordered = call->core == 0 ? 1e16 : 1;
    for (int i = 0; i < COUNT; i++)
        integers[i] = call->core * i;
    k2dsp_reduce_int32(call, integers, COUNT, K2DSP_SUM);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(integers[i] == sum * i);
    integers[0] = call->core == cores / 2 ? 9 : -call->core;
    k2dsp_reduce_int32(call, integers, 1, K2DSP_MAX);
    k2dsp_reduce_int64(call, &large, 1, K2DSP_SUM);
    k2dsp_reduce_float(call, &low, 1, K2DSP_MIN);
    k2dsp_reduce_double(call, &ordered, 1, K2DSP_SUM);
    REQUIRE(integers[0] == 9 && integers[1] == sum && large == -((int64_t)sum << 40));
    REQUIRE(low == 1.5f - (float)cores && ordered == 1e16);
    return 0;
}

/* Rows go from buffer 0 to scratch and back elsewhere, and from there to buffer 1 and to the stack.
 * The arguments are the stride, the bytes in a row, and the rows. */
static int copy_rows(const k2dsp_call *call)
{
    const uint32_t stride = ARGUMENT(call, 0), row_bytes = ARGUMENT(call, 1), rows = ARGUMENT(call, 2);
    const uint32_t span = stride * (rows - 1) + row_bytes;
    shape first = {BYTES(call, 0) + 3, stride, row_bytes, rows}, second = first, last = first;
    shape local = {k2dsp_scratch(row_bytes * rows), row_bytes, row_bytes, rows};
    uint8_t stack[100];
    k2dsp_copy_id id;
    second.start += call->buffers[0].bytes / 2;
    last.start = BYTES(call, 1);
    last.stride = row_bytes;
    fill(first, 1);
    fill(second, 2);
    second.start[-1] = second.start[span] = 77;
    k2dsp_copy_wait(copy(local, first));
    REQUIRE(holds(local, 1));

    id = copy(second, local);
    /* The lines between the rows stay the core's. */
    if (stride > row_bytes + 4 * K2DSP_LINE)
        second.start[row_bytes + 2 * K2DSP_LINE] = 78;
    k2dsp_copy_wait(id);
    k2dsp_copy_wait(id);
    REQUIRE(holds(second, 1) && second.start[-1] == 77 && second.start[span] == 77);
    REQUIRE(stride <= row_bytes + 4 * K2DSP_LINE || second.start[row_bytes + 2 * K2DSP_LINE] == 78);

    k2dsp_copy_wait(copy(last, second));
    k2dsp_copy_wait(k2dsp_copy(stack, last.start, sizeof stack));
    REQUIRE(holds(last, 1) && holds(plain(stack, sizeof stack), 1));
    return 0;
}

/* More copies than there are channels, of which none is waited for. All cores' share each line. */
static int scatter(const k2dsp_call *call)
{
    uint32_t *values = k2dsp_scratch(20 * 4), *words = call->buffers[0].data;
    uint32_t index = (uint32_t)call->core, last = 20 * (uint32_t)call->cores + index;
    k2dsp_copy_wait(k2dsp_copy(&words[last], &last, 4));
    for (int i = 0; i < 20; i++, index += (uint32_t)call->cores) {
        values[i] = index;
        k2dsp_copy(&words[index], &values[i], 4);
    }
    return 0;
}

/* Each core passes messages of every shape to the same core of the next rank. */
static int pass_on(const k2dsp_call *call)
{
    enum { ROW = 24, ROWS = 10, STRIDE = 200, PART = 16 * K2DSP_LINE };
    const int to = (call->rank + 1) % call->ranks, from = (call->rank + call->ranks - 1) % call->ranks;
    uint8_t stack[2][ROW * ROWS], *own = BYTES(call, 0) + call->core * 2 * PART;
    uint8_t *scratch = k2dsp_scratch(2 * PART);
    const shape shapes[][2] = {
        {plain(stack[0], ROW), plain(scratch + 1, ROW)},
        {plain(scratch, ROW * ROWS), {own + 5, STRIDE, ROW, ROWS}},
        {{own + PART, STRIDE, ROW, ROWS}, plain(stack[1], ROW * ROWS)},
        {{scratch, STRIDE, ROW, ROWS}, {scratch + PART, 2 * ROW, ROW, ROWS}},
        {{scratch, STRIDE, ROW, ROWS}, {scratch + PART, 2 * ROW, ROW, ROWS}}};
    k2dsp_status status;
    k2dsp_request request;
    for (uint32_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        shape sent = shapes[i][0], room = shapes[i][1];
        fill(sent, 7 * i + (uint32_t)call->rank);
        request = k2dsp_irecv_2d(room.start, room.stride, room.row_bytes, room.rows, from, call->core);
        REQUIRE(!k2dsp_wait(k2dsp_isend_2d(sent.start, sent.stride, sent.row_bytes, sent.rows, to,
                                           call->core), NULL));
        REQUIRE(!k2dsp_wait(request, &status) && status.bytes == room.row_bytes * room.rows);
        REQUIRE(status.source == from && holds(room, 7 * i + (uint32_t)from));
    }

    /* One that ends in the middle of a row. */
    memset(scratch, '.', 12);
    request = k2dsp_irecv_2d(scratch, 4, 3, 3, from, call->core);
    REQUIRE(!k2dsp_send("abcd", 4, to, call->core) && !k2dsp_wait(request, &status));
    REQUIRE(status.bytes == 4 && memcmp(scratch, "abc.d.......", 12) == 0);
    return 0;
}

static int talk(const k2dsp_call *call)
{
    uint64_t before = k2dsp_cycles();
    for (int line = 0; line < 20; line++) {
        printf("core %d, ", call->core);
        printf("line %2d: %.4f %g\n", line, sinf((float)line), powf(2, (float)line));
    }
    printf("%0300lld", -(1LL << 40));
    REQUIRE(k2dsp_cycles() > before);
    return 0;
}

/* Core 1 makes the mistake that the argument chooses, while the others wait for it. */
static int blunder(const k2dsp_call *call)
{
    uint8_t *scratch = k2dsp_scratch(k2dsp_scratch_left());
    REQUIRE((uintptr_t)scratch % K2DSP_LINE == 0 && k2dsp_scratch_left() == 0);
    scratch[512 << 10] = 1;
    if (call->core == 1)
        switch (ARGUMENT(call, 0)) {
        case 0: return 0;
        case 1: return -42;
        case 2: k2dsp_scratch(100); break;
        case 3: k2dsp_copy_2d(scratch, 4, BYTES(call, 0), 8, 8, 2); break;
        case 4: k2dsp_copy(scratch, BYTES(call, 0), 1 << 20); break;
        case 5: k2dsp_wait(k2dsp_irecv_2d(scratch, 0, 1 << 15, 60000, 0, 0), NULL); break;
        default: k2dsp_fail("%0200d, and so on\n", 0);
        }
    k2dsp_barrier(call);
    return 0;
}

/* Leaves EDMA with as much to write as it can hold, and fails. */
static int abandon_copies(const k2dsp_call *call)
{
    enum { ROW = 1 << 16, ROWS = 30 };
    uint8_t *ones = memset(k2dsp_scratch(ROW), 1, ROW);
    for (int i = 0; i < 8; i++)
        k2dsp_copy_2d(BYTES(call, 0), ROW, ones, 0, ROW - 1, ROWS);
    k2dsp_fail("it gives up");
}

K2DSP_KERNELS(K2DSP_KERNEL(take_turns), K2DSP_KERNEL(reduce), K2DSP_KERNEL(copy_rows),
              K2DSP_KERNEL(scatter), K2DSP_KERNEL(pass_on), K2DSP_KERNEL(talk), K2DSP_KERNEL(blunder),
              K2DSP_KERNEL(abandon_copies));
