/* The C66x's caches, fences and signals. Nothing keeps its caches coherent with the A15's.
 *
 * Registers are from TI's CSL, and the sequences follow its RTOS. Those need interrupts to be off
 * during a cache operation; here they are on only while the core sleeps. */
#include "port.h"

#include "machine.h"
#include "trace.h"

#define L2CFG 0x01840000u
#define L2_CACHE_256K 4u
/* The address register of a block operation. Writing the next, a count of words, starts it. */
#define L2_WRITE_BACK 0x01844000u
#define L2_INVALIDATE 0x01844018u
#define MOST_BYTES (4u * 0xFF00u)
#define MOST_ROWS 64
#define L2_WRITE_BACK_AND_INVALIDATE_ALL 0x01845004u
#define MAR(address) (0x01848000u + 4u * ((address) >> 24))
#define CACHED_AND_PREFETCHED 9u
/* Events 96 to 127: a write clears them, and a mask keeps them from causing exceptions. */
#define EVTCLR3 0x0180004Cu
#define EXPMASK3 0x018000CCu
/* Events 120, 122, 124 and 126: L1P, L1D, L2 or the external port refused the core an access. */
#define PROTECTION_FAULTS 0x55000000u
/* The events of interrupts 4 to 7, a byte for each. */
#define INTMUX1 0x01800104u
#define IPC_EVENT 105u
#define XPFCMD 0x08000300u
#define IPCAR (0x02620280u + 4u * CORE())
#define FIRST_FLAG 4
#define DDR 0x80000000u

#ifdef K2DSP_MODEL
struct k2dsp_machine k2dsp_machine_2;

/* A real core has bare.c's. */
void abort(void)
{
    __builtin_trap();
}
#endif

/* Two errata require a second MFENCE and 16 idle cycles. */
void k2dsp_fence(void)
{
    MFENCE();
    MFENCE();
    IDLE_16_CYCLES();
}

/* The register reads 0 once the operation has ended. */
static void cache_operation(uint32_t starter, uint32_t value)
{
    WRITE(starter, value);
    k2dsp_fence();
    while (READ(starter) != 0)
        continue;
}

/* A block operation visits every line of its range, cached or not. So beyond about the cache's size,
 * or for many rows, it is quicker to empty the whole cache. */
static void maintain(uint32_t operation, const void *first, uint32_t stride, uint32_t row_bytes,
                     uint32_t rows)
{
    int is_whole = rows > MOST_ROWS || (uint64_t)row_bytes * rows > MOST_BYTES - K2DSP_LINE;
    if (row_bytes == 0)
        return;
    if (is_whole)
        cache_operation(L2_WRITE_BACK_AND_INVALIDATE_ALL, 1);
    for (uint32_t row = 0; row < rows && !is_whole; row++) {
        uint32_t address = ADDRESS(first) + row * stride, skipped = address % K2DSP_LINE;
        WRITE(operation, address - skipped);
        cache_operation(operation + 4, (skipped + row_bytes + 3) / 4);
    }
    /* The prefetch buffer would hand the old bytes straight back. */
    if (is_whole || operation == L2_INVALIDATE) {
        WRITE(XPFCMD, 1);
        k2dsp_fence();
    }
}

void k2dsp_write_back_rows(const void *first, uint32_t stride, uint32_t row_bytes, uint32_t rows)
{
    maintain(L2_WRITE_BACK, first, stride, row_bytes, rows);
}

void k2dsp_invalidate_rows(const void *first, uint32_t stride, uint32_t row_bytes, uint32_t rows)
{
    maintain(L2_INVALIDATE, first, stride, row_bytes, rows);
}

void k2dsp_write_back(const void *data, uint32_t bytes)
{
    maintain(L2_WRITE_BACK, data, 0, bytes, 1);
}

void k2dsp_invalidate(const void *data, uint32_t bytes)
{
    k2dsp_trace_invalidation(data, bytes);
    maintain(L2_INVALIDATE, data, 0, bytes, 1);
}

/* The rank puts the channel's address, in cache lines, in the core's IPC flags. That works with any
 * loader. */
k2dsp_channel *k2dsp_port_start(void)
{
    uint32_t address, line;
    WRITE(EVTCLR3, PROTECTION_FAULTS);
    WRITE(EXPMASK3, ~PROTECTION_FAULTS);
    WRITE(INTMUX1, (READ(INTMUX1) & ~0xFFu) | IPC_EVENT);
    WRITE(L2CFG, L2_CACHE_256K);
    /* Reading it back stalls the core until the cache has its new size. */
    (void)READ(L2CFG);
    for (address = DDR; address != 0; address += 1u << 24)
        WRITE(MAR(address), CACHED_AND_PREFETCHED);
    k2dsp_fence();
    while ((line = (READ(IPCAR) >> FIRST_FLAG) % K2DSP_DOORBELL) == 0)
        RELAX();
    return POINTER(line * K2DSP_LINE);
}

/* Doorbells coalesce, so each is cleared before the caller reads the ring. */
void k2dsp_await_signal(uint32_t signal, uint32_t queue)
{
    switch (signal) {
    case K2DSP_IPC:
        while ((READ(IPCAR) >> FIRST_FLAG & K2DSP_DOORBELL) == 0)
            AWAIT_INTERRUPT();
        WRITE(IPCAR, K2DSP_DOORBELL << FIRST_FLAG);
        break;
    case K2DSP_QUEUE:
        while (READ(queue) == 0)
            RELAX();
        break;
    default:
        RELAX();
    }
    k2dsp_fence();
}

uint64_t k2dsp_cycles(void)
{
    return CYCLES();
}

void *k2dsp_pointer(uint32_t address)
{
    return POINTER(address);
}

uint32_t k2dsp_address(const void *pointer)
{
    return ADDRESS(pointer);
}
