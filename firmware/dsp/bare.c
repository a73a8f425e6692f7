/* What a C library would supply on a real core: zeroed variables, and what compilers call. */
#include "port.h"

extern char k2dsp_zeroed[], k2dsp_zeroed_end[];

/* Version 1, with no resources. Older kernels' remoteproc refuses an image that has no table. */
__attribute__((section(".resource_table"))) uint32_t k2dsp_resource_table[4] = {1};

/* Volatile, lest the compiler turn these loops into calls to themselves. */
void *memcpy(void *to, const void *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at++)
        ((volatile char *)to)[at] = ((const char *)from)[at];
    return to;
}

void *memset(void *to, int value, size_t bytes)
{
    for (size_t at = 0; at < bytes; at++)
        ((volatile char *)to)[at] = (char)value;
    return to;
}

/* GCC's run-time library wants this. */
void abort(void)
{
    for (;;)
        k2dsp_exception(0, 0);
}

/* start.s comes here once there is a stack. */
void k2dsp_boot(void)
{
    memset(k2dsp_zeroed, 0, (size_t)(k2dsp_zeroed_end - k2dsp_zeroed));
    k2dsp_main();
}
