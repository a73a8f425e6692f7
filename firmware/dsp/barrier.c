/* Barriers and reductions among a kernel's cores.
 *
 * A C66x has no atomic operations and no coherent cache. So each core counts its arrivals in its own
 * control line, and polls the others'. No core can be more than one barrier ahead of another. */
#include <string.h>

#include "machine.h"
#include "runtime.h"
#include "trace.h"

/* The word `arrival` holds the launch's serial number, a flag, and the count modulo 4. */
#define SERIAL_SHIFT 3
#define HAS_RETURNED 4u
#define COUNT 3u

static uint32_t arrivals;

static uint32_t own_arrival(void)
{
    return k2dsp_running.serial << SERIAL_SHIFT | (arrivals & COUNT);
}

static const k2dsp_channel *channel_of(uint32_t core)
{
    return k2dsp_pointer(k2dsp_running.channels[core]);
}

static const k2dsp_core_line *fresh_line_of(uint32_t core)
{
    const k2dsp_core_line *line = &channel_of(core)->core;
    k2dsp_invalidate(line, sizeof *line);
    return line;
}

static int has_arrived(uint32_t core)
{
    uint32_t theirs = fresh_line_of(core)->arrival;
    if ((theirs ^ own_arrival()) >> SERIAL_SHIFT != 0)
        return 0;
    if (((theirs - arrivals) & COUNT) <= 1)
        return 1;
    if (theirs & HAS_RETURNED)
        k2dsp_fail("it waits in a barrier, but DSP %d returned %d",
                   (int)(CORE() - k2dsp_running.core + core), (int)fresh_line_of(core)->result);
    return 0;
}

void k2dsp_meet(void)
{
    arrivals++;
    k2dsp_own->core.arrival = own_arrival();
    k2dsp_own->core.waits_for = K2DSP_FOR_CORES;
    k2dsp_publish();
    for (uint32_t core = 0; core < k2dsp_running.cores; core++)
        while (!has_arrived(core))
            RELAX();
    k2dsp_own->core.waits_for = 0;
    k2dsp_publish();
}

void k2dsp_leave_barriers(int result)
{
    if (k2dsp_own->core.result != (uint32_t)result) {
        k2dsp_own->core.result = (uint32_t)result;
        k2dsp_publish();
    }
    k2dsp_own->core.arrival = own_arrival() | HAS_RETURNED;
    k2dsp_publish();
    arrivals = 0;
}

void k2dsp_await_predecessor(void)
{
    for (uint32_t core = 0; k2dsp_running.follows != 0 && core < k2dsp_running.cores; core++) {
        uint32_t ended;
        /* A faster core may have ended this kernel too. */
        while ((ended = fresh_line_of(core)->ended) != k2dsp_running.follows &&
               ended != k2dsp_running.serial)
            RELAX();
    }
}

void k2dsp_barrier(const k2dsp_call *call)
{
    k2dsp_end_copies(K2DSP_COPIES_TO_SHARED_MEMORY);
    if (call->cores == 1)
        return;
    k2dsp_trace_arrival();
    k2dsp_for_written_buffers(k2dsp_write_back);
    k2dsp_meet();
    k2dsp_for_written_buffers(k2dsp_invalidate);
    k2dsp_trace_barrier();
}

typedef union {
    int32_t int32[K2DSP_LINE / 4];
    int64_t int64[K2DSP_LINE / 8];
    float float32[K2DSP_LINE / 4];
    double float64[K2DSP_LINE / 8];
} operands;

typedef void combiner(operands *total, const operands *next, uint32_t bytes, k2dsp_op op);

/* A line at a time. Two lines take turns, since a slower core may still be reading the last. */
static void reduce(char *values, uint32_t bytes, k2dsp_op op, combiner *combine)
{
    if (op != K2DSP_SUM && op != K2DSP_MIN && op != K2DSP_MAX)
        k2dsp_fail("%d is not a k2dsp_op", (int)op);
    for (uint32_t done = 0; done < bytes; done += K2DSP_LINE) {
        uint32_t part = bytes - done < K2DSP_LINE ? bytes - done : K2DSP_LINE, turn = arrivals % 2;
        operands total, next;
        memcpy(k2dsp_own->operands[turn], values + done, part);
        k2dsp_write_back(k2dsp_own->operands[turn], part);
        k2dsp_meet();
        k2dsp_trace_signal();
        for (uint32_t core = 0; core < k2dsp_running.cores; core++) {
            k2dsp_invalidate(channel_of(core)->operands[turn], part);
            memcpy(core == 0 ? &total : &next, channel_of(core)->operands[turn], part);
            if (core > 0)
                combine(&total, &next, part, op);
        }
        memcpy(values + done, &total, part);
    }
}

/* Integers are added as `sum_type`, which is unsigned, so that they wrap. */
#define REDUCTION(name, type, field, sum_type)                                                 \
    static void combine_##name(operands *total, const operands *next, uint32_t bytes,          \
                               k2dsp_op op)                                                    \
    {                                                                                          \
        for (uint32_t i = 0; i < bytes / sizeof(type); i++) {                                  \
            type a = total->field[i], b = next->field[i];                                      \
            if (op == K2DSP_SUM)                                                               \
                total->field[i] = (type)((sum_type)a + (sum_type)b);                           \
            else if (op == K2DSP_MIN ? b < a : b > a)                                          \
                total->field[i] = b;                                                           \
        }                                                                                      \
    }                                                                                          \
    void k2dsp_reduce_##name(const k2dsp_call *call, type *values, uint32_t count, k2dsp_op op) \
    {                                                                                          \
        if (call->cores > 1)                                                                   \
            reduce((char *)values, count * (uint32_t)sizeof(type), op, combine_##name);        \
    }

REDUCTION(int32, int32_t, int32, uint32_t)
REDUCTION(int64, int64_t, int64, uint64_t)
REDUCTION(float, float, float32, float)
REDUCTION(double, double, float64, double)
