/* Kernels that would go wrong on a board, and some like them that would not. Buffer 0 is written,
 * and buffer 1 only read. Both start as zeros. */
#include <k2dsp.h>
#include <string.h>

#define OUT ((volatile uint32_t *)call->buffers[0].data)
#define IN ((volatile uint32_t *)call->buffers[1].data)
#define WORDS (call->buffers[0].bytes / 4)
#define LINE_WORDS (K2DSP_LINE / 4)
#define KERNEL(name) static int name(const k2dsp_call *call)

/* Core 1 then seldom starts before core 0 has ended, which hides the harm. */
static void stagger(const k2dsp_call *call)
{
    uint64_t start = k2dsp_cycles();
    while (k2dsp_cycles() - start < (uint64_t)call->core * 20000000)
        continue;
}

KERNEL(partial_sums)
{
    stagger(call);
    OUT[LINE_WORDS + call->core] = (uint32_t)call->core;
    return 0;
}

KERNEL(flushed_sums)
{
    stagger(call);
    k2dsp_invalidate(call->buffers[0].data, K2DSP_LINE);
    OUT[call->core] = 1;
    k2dsp_write_back(call->buffers[0].data, K2DSP_LINE);
    return 0;
}

KERNEL(after_a_barrier)
{
    k2dsp_barrier(call);
    return partial_sums(call);
}

KERNEL(copy_and_store)
{
    uint32_t one = 1;
    if (call->core == 0)
        k2dsp_copy_wait(k2dsp_copy(call->buffers[0].data, &one, 4));
    else
        OUT[1] = 1;
    return 0;
}

/* Core 0 signals, but has not written the line back. */
KERNEL(late_copy)
{
    uint32_t one = 1;
    if (call->core == 0) {
        OUT[0] = 1;
        return k2dsp_send(NULL, 0, call->rank, 0);
    }
    for (int i = 0; i < 10; i++)
        stagger(call);
    k2dsp_recv(NULL, 0, call->rank, 0, NULL);
    k2dsp_copy_wait(k2dsp_copy((uint32_t *)call->buffers[0].data + 1, &one, 4));
    return 0;
}

KERNEL(one_too_many)
{
    for (uint32_t i = 0; call->core == 0 && i <= WORDS; i++)
        OUT[i] = 0; /* overrun */
    return 0;
}

KERNEL(into_input)
{
    if (call->core == 1)
        IN[5000] = 0; /* read-only */
    return 0;
}

KERNEL(copy_too_many)
{
    if (call->core == 0)
        k2dsp_copy_2d(call->buffers[0].data, 128, k2dsp_scratch(64), 4, 4, WORDS / LINE_WORDS + 2);
    return 0;
}

KERNEL(deep_stack)
{
    volatile char large[400 << 10];
    k2dsp_scratch(500 << 10);
    large[0] = (char)call->core;
    return large[0];
}

KERNEL(null_store)
{
    if (call->core == 1)
        *(volatile int *)call->buffers[7].data = 1; /* null */
    return 0;
}

KERNEL(null_copy)
{
    if (call->core == 1)
        memcpy(call->buffers[7].data, call->buffers[1].data, WORDS); /* memcpy */
    return 0;
}

/* One line passes between two cores in every way that is safe. */
KERNEL(in_turn)
{
    volatile char large[400 << 10];
    uint32_t mine = (uint32_t)call->core + 1;
    void *line = call->buffers[0].data, *flag = (char *)line + K2DSP_LINE;
    for (int core = 0; core < 2; core++) {
        if (call->core == core)
            OUT[core] = mine;
        k2dsp_barrier(call);
    }

    if (call->core == 1) {
        k2dsp_recv(NULL, 0, call->rank, 0, NULL);
        k2dsp_invalidate(line, K2DSP_LINE);
    }
    OUT[2 + call->core] = mine;
    k2dsp_write_back(line, K2DSP_LINE);
    if (call->core == 0)
        k2dsp_send(NULL, 0, call->rank, 0);
    k2dsp_barrier(call);

    while (call->core == 1 && OUT[LINE_WORDS] == 0)
        k2dsp_invalidate(flag, K2DSP_LINE);
    k2dsp_invalidate(line, K2DSP_LINE);
    OUT[4 + call->core] = mine;
    k2dsp_write_back(line, K2DSP_LINE);
    if (call->core == 0) {
        OUT[LINE_WORDS] = 1;
        k2dsp_write_back(flag, K2DSP_LINE);
    }
    k2dsp_barrier(call);

    k2dsp_copy_wait(k2dsp_copy((uint32_t *)line + 6 + call->core, &mine, 4));
    k2dsp_barrier(call);
    large[0] = 0;
    for (uint32_t i = 0; i < 8; i++)
        large[0] |= OUT[i] != i % 2 + 1;
    k2dsp_barrier(call);
    if (call->core == 1)
        memset(line, 0, call->buffers[0].bytes);
    return large[0];
}

K2DSP_KERNELS(K2DSP_KERNEL(partial_sums), K2DSP_KERNEL(flushed_sums), K2DSP_KERNEL(after_a_barrier),
              K2DSP_KERNEL(copy_and_store), K2DSP_KERNEL(one_too_many), K2DSP_KERNEL(into_input),
              K2DSP_KERNEL(copy_too_many), K2DSP_KERNEL(deep_stack), K2DSP_KERNEL(null_store),
              K2DSP_KERNEL(null_copy), K2DSP_KERNEL(late_copy), K2DSP_KERNEL(in_turn));
