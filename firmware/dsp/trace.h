/* What the library tells the model, so that the model can check a kernel's writes and name its
 * mistakes. The model's `dsp/trace.rs` reads it.
 *
 * A record is a kind and its operands, written a word at a time to the address register of L1D's
 * write-back. With no count written that starts nothing, so the same image runs on a board. */
#ifndef K2DSP_TRACE_H
#define K2DSP_TRACE_H

#include "channel.h"
#include "machine.h"

#define K2DSP_TRACE(word) WRITE(0x01844040u, (uint32_t)(word))

/* A kernel begins, and its buffers have been invalidated. */
static inline void k2dsp_trace_begin(const k2dsp_launch *launch)
{
    for (uint32_t i = 0; i < launch->buffer_count; i++) {
        K2DSP_TRACE(1);
        K2DSP_TRACE(launch->buffers[i].address);
        K2DSP_TRACE(launch->buffers[i].bytes);
        K2DSP_TRACE(launch->buffers[i].is_written);
    }
    K2DSP_TRACE(2);
    K2DSP_TRACE(launch->serial);
    K2DSP_TRACE(launch->core);
    K2DSP_TRACE(launch->cores);
    for (const uint8_t *letter = launch->name; *letter; letter++)
        K2DSP_TRACE(*letter);
    K2DSP_TRACE(0);
}

/* The core has passed a barrier, and has invalidated its buffers again. */
static inline void k2dsp_trace_barrier(void)
{
    K2DSP_TRACE(3);
}

/* A message or a reduction has completed, so the core may have learnt what another has done. */
static inline void k2dsp_trace_signal(void)
{
    K2DSP_TRACE(4);
}

/* EDMA is about to write rows at this bus address. */
static inline void k2dsp_trace_copy(uint32_t address, uint32_t row_bytes, uint32_t rows, uint32_t stride)
{
    K2DSP_TRACE(5);
    K2DSP_TRACE(address);
    K2DSP_TRACE(row_bytes);
    K2DSP_TRACE(rows);
    K2DSP_TRACE(stride);
}

/* The kernel has returned, and its buffers have been written back. */
static inline void k2dsp_trace_end(void)
{
    K2DSP_TRACE(6);
}

/* The library itself writes this shared memory, until the present or next kernel ends. */
static inline void k2dsp_trace_own(uint32_t address, uint32_t bytes)
{
    K2DSP_TRACE(7);
    K2DSP_TRACE(address);
    K2DSP_TRACE(bytes);
}

/* The kernel's scratch ends at this local address, so its stack may grow no further. */
static inline void k2dsp_trace_scratch(uint32_t end)
{
    K2DSP_TRACE(8);
    K2DSP_TRACE(end);
}

/* These bytes in particular are about to be invalidated, whatever else goes with them. */
static inline void k2dsp_trace_invalidation(const void *data, uint32_t bytes)
{
    K2DSP_TRACE(9);
    K2DSP_TRACE(ADDRESS(data));
    K2DSP_TRACE(bytes);
}

/* The core has reached a barrier or the kernel's end, and is about to write its buffers back. */
static inline void k2dsp_trace_arrival(void)
{
    K2DSP_TRACE(10);
}

#endif
