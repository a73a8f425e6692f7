/* A DSP core's main loop: it takes commands from its rank, and runs kernels. mpi/dsp/src/lib.rs has
 * a sequence diagram. */
#include "runtime.h"

#include "machine.h"
#include "trace.h"

/* Scratch lies between the image and the stack. */
#define SCRATCH_END (L2_END - STACK_BYTES)

k2dsp_launch k2dsp_running;
static uint32_t scratch;

static uint32_t whole_lines(uint32_t bytes)
{
    return (bytes + K2DSP_LINE - 1) / K2DSP_LINE * K2DSP_LINE;
}

uint32_t k2dsp_scratch_left(void)
{
    return scratch < SCRATCH_END ? SCRATCH_END - scratch : 0;
}

void *k2dsp_scratch(uint32_t bytes)
{
    void *start = k2dsp_pointer(scratch);
    if (bytes > k2dsp_scratch_left())
        k2dsp_fail("it asks for %lu bytes of scratch, and %lu are left", (unsigned long)bytes,
                   (unsigned long)k2dsp_scratch_left());
    scratch += whole_lines(bytes);
    k2dsp_trace_scratch(scratch);
    return start;
}

/* Where the part of core number `core` begins, if parts are made of whole `grain`s. */
static uint32_t bound(uint32_t first, uint32_t end, uint32_t grain, uint32_t core, uint32_t cores)
{
    uint32_t skipped = first / grain, grains = (end + grain - 1) / grain - skipped;
    uint32_t item = (skipped + grains / cores * core + grains % cores * core / cores) * grain;
    return item < first ? first : item > end ? end : item;
}

k2dsp_range k2dsp_share(const k2dsp_call *call, uint32_t first, uint32_t end, uint32_t item_bytes)
{
    uint32_t grain = 1, core = (uint32_t)call->core, cores = (uint32_t)call->cores;
    while (grain * item_bytes % K2DSP_LINE != 0)
        grain *= 2;
    return (k2dsp_range){bound(first, end, grain, core, cores),
                         bound(first, end, grain, core + 1, cores)};
}

static const k2dsp_kernel *find(const uint8_t *name)
{
    for (const k2dsp_kernel *kernel = k2dsp_kernels; kernel->name; kernel++)
        for (int at = 0; (uint8_t)kernel->name[at] == name[at]; at++)
            if (name[at] == 0)
                return kernel;
    return NULL;
}

void k2dsp_for_written_buffers(void (*operation)(const void *data, uint32_t bytes))
{
    for (uint32_t i = 0; i < k2dsp_running.buffer_count; i++) {
        const k2dsp_span *buffer = &k2dsp_running.buffers[i];
        if (buffer->is_written)
            operation(k2dsp_pointer(buffer->address), buffer->bytes);
    }
}

static int run(const k2dsp_kernel *kernel, const k2dsp_launch *launch)
{
    k2dsp_call call = {.core = (int)launch->core, .cores = (int)launch->cores,
                       .rank = (int)launch->rank, .ranks = (int)launch->ranks,
                       .buffer_count = (int)launch->buffer_count,
                       .arguments = launch->arguments, .argument_bytes = launch->argument_bytes};
    int result;
    /* Invalidate output buffers too: a line is written back whole, so the bytes that the kernel
     * does not change must be current. */
    for (int i = 0; i < call.buffer_count; i++) {
        call.buffers[i].data = k2dsp_pointer(launch->buffers[i].address);
        call.buffers[i].bytes = launch->buffers[i].bytes;
        k2dsp_invalidate(call.buffers[i].data, call.buffers[i].bytes);
    }
    scratch = whole_lines(IMAGE_END());
    k2dsp_trace_own(k2dsp_address(&k2dsp_own->core), sizeof k2dsp_own->core);
    k2dsp_trace_own(k2dsp_address(k2dsp_own->events), sizeof k2dsp_own->events);
    k2dsp_trace_own(k2dsp_address(k2dsp_own->operands), sizeof k2dsp_own->operands);
    k2dsp_trace_begin(launch);
    result = kernel->run(&call);
    k2dsp_leave_barriers(result);
    k2dsp_end_messages();
    k2dsp_end_copies(K2DSP_ALL_COPIES);
    k2dsp_trace_arrival();
    k2dsp_for_written_buffers(k2dsp_write_back);
    k2dsp_trace_end();
    return result;
}

void k2dsp_main(void)
{
    k2dsp_open_channel();
    for (;;) {
        const k2dsp_kernel *kernel;
        k2dsp_event end = {.kind = K2DSP_UNKNOWN};
        /* Copied, because message results may wrap round the ring and reuse its slot. */
        k2dsp_next_launch(&k2dsp_running);
        k2dsp_await_predecessor();
        kernel = find(k2dsp_running.name);
        if (kernel) {
            uint64_t cycles = k2dsp_cycles();
            end.kind = K2DSP_DONE;
            end.code = (uint32_t)run(kernel, &k2dsp_running);
            cycles = k2dsp_cycles() - cycles;
            end.address = (uint32_t)cycles;
            end.bytes = (uint32_t)(cycles >> 32);
        }
        k2dsp_own->core.ended = k2dsp_running.serial;
        k2dsp_post(&end);
    }
}
