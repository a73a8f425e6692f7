/* Asynchronous copies, on the EDMA channels that go with this core.
 *
 * A copy takes a channel, and becomes a list of PaRAM sets, each of which links to the next and
 * triggers it. A set's strides have only 16 bits, so rows that lie further apart take a set each. If
 * the channel's sets run out, the list is refilled whenever the core starts or waits for a copy. */
#include <string.h>

#include "machine.h"
#include "runtime.h"
#include "trace.h"

#define LEASE (k2dsp_own->rank.edma)
/* Of a pair of registers with a bit for each channel, the one that has this core's. */
#define PAIR(offset) (LEASE.controller + (offset) + LEASE.first_channel / 32 * 4)
#define DCHMAP(channel) (LEASE.controller + 0x100 + 4 * (channel))
#define DMAQNUM (LEASE.controller + 0x240 + LEASE.first_channel / 8 * 4)
#define EMCR PAIR(0x308)
#define DRAE PAIR(0x340 + 8 * CORE())
/* A shadow region shows only the channels that DRAE grants it. */
#define SHADOW(offset) PAIR(0x2000 + 0x200 * CORE() + (offset))
#define ECR SHADOW(0x08)
#define ESR SHADOW(0x10)
#define EECR SHADOW(0x28)
#define SECR SHADOW(0x40)
#define IECR SHADOW(0x58)
#define IPR SHADOW(0x68)
#define ICR SHADOW(0x70)
#define PARAM(set) (0x4000 + 32 * (set))
#define ERRSTAT (LEASE.engine + 0x120)
#define ERRCLR (LEASE.engine + 0x128)

/* In a set. */
#define AB_SYNC (1u << 2)
#define TCC(channel) ((channel) << 12)
#define TCINTEN (1u << 20)
#define TCCHEN (1u << 22)
#define END_OF_LIST 0xFFFFu
#define MOST_COUNT 0xFFFFu
#define LONGEST_STEP_BACK 0x8000u
/* A row that is too long for one array is cut into arrays of this size. */
#define PIECE_BYTES 0x4000u

/* MPAXH of the segment through which this core's EDMA reaches MSMC (0) or DDR (1). */
#define MPAXH(memory) (0x0BC00204u + 0x400 * (memory) + 0x40 * CORE())
#define UNSHARED (1u << 7)

#define MSMC_START 0x0C000000u
#define MSMC_END 0x0C600000u
#define DDR_START 0x80000000u

/* What one set moves. */
typedef struct {
    uint32_t from, to, array_bytes, arrays, from_step, to_step;
} frame;

typedef struct {
    k2dsp_copy_id id; /* K2DSP_NO_COPY once it has ended */
    void *destination;
    uint32_t from, to, from_stride, to_stride, row_bytes, rows;
    uint32_t next_row, next_byte; /* the first that no set has been written for */
} copy;

static copy copies[K2DSP_EDMA_CHANNELS];
static k2dsp_copy_id last_id;
static int has_claimed; /* in this kernel */
static uint32_t former_segments[2];

int k2dsp_is_local(const void *pointer)
{
    return ADDRESS(pointer) - L2_START < L2_END - L2_START;
}

static uint32_t bit_of(uint32_t index)
{
    return 1u << (LEASE.first_channel % 32 + index);
}

static uint32_t first_set_of(uint32_t index)
{
    return LEASE.first_set + K2DSP_EDMA_SETS * index;
}

/* This waits for the first copy, so that other kernels leave EDMA to other software. DRAE comes
 * first: it also tells whoever stops this core that the channels may be busy.
 *
 * EDMA must not snoop the A15s' caches, since the core does not. They may hold a line from before
 * the core wrote it, and EDMA would read that. */
static void claim_channels(void)
{
    uint32_t all = bit_of(0) * ((1u << K2DSP_EDMA_CHANNELS) - 1);
    WRITE(DRAE, all);
    WRITE(EECR, all);
    WRITE(IECR, all);
    WRITE(ECR, all);
    WRITE(SECR, all);
    WRITE(EMCR, all);
    WRITE(ICR, all);
    WRITE(DMAQNUM, LEASE.queue * 0x11111111u);
    for (uint32_t index = 0; index < K2DSP_EDMA_CHANNELS; index++)
        WRITE(DCHMAP(LEASE.first_channel + index), first_set_of(index) << 5);
    WRITE(ERRCLR, READ(ERRSTAT));
    for (uint32_t memory = 0; memory < 2; memory++) {
        former_segments[memory] = READ(MPAXH(memory));
        WRITE(MPAXH(memory), former_segments[memory] | UNSHARED);
    }
    has_claimed = 1;
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static frame next_frame(copy *it)
{
    uint32_t left = it->row_bytes - it->next_byte;
    uint32_t stride = it->from_stride > it->to_stride ? it->from_stride : it->to_stride;
    frame next = {it->from + it->next_row * it->from_stride + it->next_byte,
                  it->to + it->next_row * it->to_stride + it->next_byte,
                  left, 1, it->from_stride, it->to_stride};
    if (left > MOST_COUNT) {
        next.array_bytes = next.from_step = next.to_step = PIECE_BYTES;
        next.arrays = least((left - 1) / PIECE_BYTES, MOST_COUNT);
        it->next_byte += next.arrays * PIECE_BYTES;
        return next;
    }
    if (it->next_byte == 0 && stride <= LONGEST_STEP_BACK)
        next.arrays = least(it->rows - it->next_row, MOST_COUNT);
    /* Steps are signed, so this common stride fits only if the last row goes first. */
    if (stride == LONGEST_STEP_BACK) {
        next.from += (next.arrays - 1) * next.from_step;
        next.to += (next.arrays - 1) * next.to_step;
        next.from_step = 0 - next.from_step;
        next.to_step = 0 - next.to_step;
    }
    it->next_row += next.arrays;
    it->next_byte = 0;
    return next;
}

static uint32_t halves(uint32_t high, uint32_t low)
{
    return high << 16 | (low & 0xFFFF);
}

static void start_list(uint32_t index)
{
    copy *it = &copies[index];
    int is_last = 0;
    for (uint32_t set = first_set_of(index); !is_last; set++) {
        frame next = next_frame(it);
        uint32_t words = LEASE.controller + PARAM(set);
        is_last = it->next_row == it->rows || set + 1 == first_set_of(index + 1);
        WRITE(words, AB_SYNC | TCC(LEASE.first_channel + index) | (is_last ? TCINTEN : TCCHEN));
        WRITE(words + 4, next.from);
        WRITE(words + 8, halves(next.arrays, next.array_bytes));
        WRITE(words + 12, next.to);
        WRITE(words + 16, halves(next.to_step, next.from_step));
        WRITE(words + 20, is_last ? END_OF_LIST : PARAM(set + 1));
        WRITE(words + 24, 0);
        WRITE(words + 28, 1);
    }
    /* The core's stores to the source come before the trigger. */
    k2dsp_fence();
    WRITE(ESR, bit_of(index));
}

/* Goes on with, or ends, each copy whose list has run. */
static void poll(void)
{
    uint32_t completions = READ(IPR);
    for (uint32_t index = 0; index < K2DSP_EDMA_CHANNELS; index++) {
        copy *it = &copies[index];
        if (!(completions & bit_of(index)))
            continue;
        WRITE(ICR, bit_of(index));
        /* A transfer that meets an error completes all the same. */
        if (READ(ERRSTAT) != 0)
            k2dsp_fail("EDMA met a bus error in one of its copies");
        if (it->next_row < it->rows) {
            start_list(index);
        } else {
            if (!k2dsp_is_local(it->destination))
                k2dsp_invalidate_rows(it->destination, it->to_stride, it->row_bytes, it->rows);
            it->id = K2DSP_NO_COPY;
        }
    }
}

void k2dsp_copy_wait(k2dsp_copy_id id)
{
    const copy *it = &copies[id % K2DSP_EDMA_CHANNELS];
    if (id == K2DSP_NO_COPY || it->id != id)
        return;
    for (poll(); it->id == id; poll())
        RELAX();
}

void k2dsp_end_copies(k2dsp_copies which)
{
    for (const copy *it = copies; it < copies + K2DSP_EDMA_CHANNELS; it++)
        if (which == K2DSP_ALL_COPIES || !k2dsp_is_local(it->destination))
            k2dsp_copy_wait(it->id);
    if (which == K2DSP_ALL_COPIES && has_claimed) {
        for (uint32_t memory = 0; memory < 2; memory++)
            WRITE(MPAXH(memory), former_segments[memory]);
        has_claimed = 0;
    }
}

/* Where EDMA finds some rows. */
static uint32_t global_address(const void *first, uint32_t stride, const copy *it, const char *name)
{
    uint32_t address = ADDRESS(first);
    uint64_t end = address + (uint64_t)stride * (it->rows - 1) + it->row_bytes;
    if (address >= L2_START && end <= L2_END)
        return address + ((0x10 + CORE()) << 24);
    if (address >= DDR_START ? end > UINT32_MAX : address < MSMC_START || end > MSMC_END)
        k2dsp_fail("the %s of a copy, at %#lx, is not all in DDR, MSMC or L2", name,
                   (unsigned long)address);
    return address;
}

/* Whether the core may have stored to an address. It never does in a buffer that is only read. */
static int may_be_dirty(uint32_t address)
{
    int is_only_read = 0;
    for (uint32_t i = 0; i < k2dsp_running.buffer_count; i++) {
        const k2dsp_span *buffer = &k2dsp_running.buffers[i];
        if (address - buffer->address < buffer->bytes) {
            if (buffer->is_written)
                return 1;
            is_only_read = 1;
        }
    }
    return !is_only_read;
}

#ifdef K2DSP_MODEL
/* A host-built kernel's stack and variables have no address in the model. So they pass through the
 * part of L2 where the stack would be, before the call returns. */
static k2dsp_copy_id bounce(char *to, const char *from, const copy *it)
{
    char *spare = POINTER(L2_END - STACK_BYTES);
    uint32_t width = least(it->row_bytes, STACK_BYTES), height = STACK_BYTES / width;
    for (uint32_t top = 0; top < it->rows; top += height)
        for (uint32_t left = 0; left < it->row_bytes; left += width) {
            uint32_t rows = least(height, it->rows - top), bytes = least(width, it->row_bytes - left);
            const char *source = from + top * it->from_stride + left;
            char *target = to + top * it->to_stride + left;
            if (!k2dsp_is_local(from))
                k2dsp_copy_wait(k2dsp_copy_2d(spare, width, source, it->from_stride, bytes, rows));
            for (uint32_t row = 0; row < rows; row++) {
                char *middle = spare + row * width;
                memcpy(k2dsp_is_local(to) ? target + row * it->to_stride : middle,
                       k2dsp_is_local(from) ? source + row * it->from_stride : middle, bytes);
            }
            if (!k2dsp_is_local(to))
                k2dsp_copy_wait(k2dsp_copy_2d(target, it->to_stride, spare, width, bytes, rows));
        }
    return K2DSP_NO_COPY;
}
#endif

k2dsp_copy_id k2dsp_copy_2d(void *to, uint32_t to_stride, const void *from, uint32_t from_stride,
                            uint32_t row_bytes, uint32_t rows)
{
    copy it = {K2DSP_NO_COPY, to, 0, 0, from_stride, to_stride, row_bytes, rows, 0, 0};
    uint32_t index;
    if (row_bytes == 0 || rows == 0)
        return K2DSP_NO_COPY;
    if (rows > 1 && to_stride < row_bytes)
        k2dsp_fail("a copy's rows of %lu bytes overlap, since it puts them %lu apart",
                   (unsigned long)row_bytes, (unsigned long)to_stride);
    if (LEASE.controller == 0)
        k2dsp_fail("it has no EDMA channels, since its rank cannot map the EDMA registers; "
                   "`k2mpi setup` gives access to them");
#ifdef K2DSP_MODEL
    if (ADDRESS(to) == L2_START || ADDRESS(from) == L2_START)
        return bounce(to, from, &it);
#endif
    it.from = global_address(from, from_stride, &it, "source");
    it.to = global_address(to, to_stride, &it, "destination");
    if (from_stride == row_bytes && to_stride == row_bytes) {
        it.row_bytes *= rows;
        it.rows = 1;
    }
    if (!k2dsp_is_local(to))
        k2dsp_trace_copy(it.to, it.row_bytes, it.rows, to_stride);
    /* Hardware keeps the core's own memory coherent. */
    if (!k2dsp_is_local(from) && may_be_dirty(it.from))
        k2dsp_write_back_rows(from, from_stride, it.row_bytes, it.rows);
    /* Or a dirty line could be evicted over the copy. */
    if (!k2dsp_is_local(to))
        k2dsp_write_back_rows(to, to_stride, it.row_bytes, it.rows);

    if (!has_claimed)
        claim_channels();
    poll();
    it.id = last_id = last_id == UINT32_MAX ? 1 : last_id + 1;
    index = it.id % K2DSP_EDMA_CHANNELS;
    k2dsp_copy_wait(copies[index].id);
    copies[index] = it;
    start_list(index);
    return it.id;
}

k2dsp_copy_id k2dsp_copy(void *to, const void *from, uint32_t bytes)
{
    return k2dsp_copy_2d(to, bytes, from, bytes, bytes, 1);
}
