/* Kernels that only a C6000 build can run. ../c/dsp/checks.c starts them. */
#include <k2dsp.h>

#define KERNEL(name) static int name(const k2dsp_call *call)
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define OUT ((volatile uint32_t *)call->buffers[0].data)
#define REQUIRE(condition) \
    if (!(condition))      \
    return __LINE__

static volatile int zeroed[100], initialised = 42;

/* What the start-up code, the linker script and the compiler's options must have brought about. */
KERNEL(started)
{
    static volatile float one = 1, zero = 0, three = 3, fifteen = 15;
    static volatile uint64_t large = 1000000000000;
    for (int i = 0; i < 100; i++)
        REQUIRE(zeroed[i] == 0);
    REQUIRE(initialised++ == 42 && initialised == 43);
    REQUIRE(REGISTER(0x01840000) == 4);                               /* L2CFG: 256 KiB of cache */
    REQUIRE(REGISTER(0x01848200) == 9 && REGISTER(0x018483FC) == 9); /* DDR's first and last MAR */
    REQUIRE(fifteen / three == 5 && one / zero == __builtin_inff());
    REQUIRE(large / (uint32_t)(1000 + call->cores) == 998003992);
    return 0;
}

KERNEL(unknown)
{
    __asm__ volatile("xpnd2 .m1 a4, a3\n nop" ::: "A3"); /* unknown */
    return call->core;
}

KERNEL(misaligned)
{
    volatile uintptr_t odd = (uintptr_t)OUT + 2;
    return (int)REGISTER(odd); /* misaligned */
}

KERNEL(over_code)
{
    REGISTER(0x00800004) = (uint32_t)call->core; /* over_code */
    return 0;
}

KERNEL(in_cache)
{
    REGISTER(0x008C0000) = (uint32_t)call->core; /* in_cache */
    return 0;
}

KERNEL(uncached)
{
    REGISTER(0x01848000 + 4 * ((uintptr_t)OUT >> 24)) = 0;
    __asm__ volatile(".word 0x10008000, 0x10008000");
    return (int)*OUT; /* uncached */
}

K2DSP_KERNELS(K2DSP_KERNEL(started), K2DSP_KERNEL(unknown), K2DSP_KERNEL(misaligned),
              K2DSP_KERNEL(over_code), K2DSP_KERNEL(in_cache), K2DSP_KERNEL(uncached));
