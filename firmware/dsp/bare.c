/* What a loader and a C library's start-up code would do for a real core. */
#include <string.h>

#include "machine.h"
#include "port.h"

/* Version 1, with no resources. Older kernels' remoteproc refuses an image that has no table. */
__attribute__((section(".resource_table"))) uint32_t k2dsp_resource_table[4] = {1};

/* GCC's run-time library wants this. */
void abort(void)
{
    for (;;)
        k2dsp_exception(0, 0);
}

/* Nothing unwinds the stack. But libgcc's 64-bit divisions, and code built with -fexceptions, have
 * tables that name these routines. libgcc's own cannot be linked. */
void __c6xabi_unwind_cpp_pr0(void)
{
    abort();
}

void __c6xabi_unwind_cpp_pr3(void)
{
    abort();
}

void __c6xabi_unwind_cpp_pr4(void)
{
    abort();
}

/* start.s comes here once there is a stack. */
void k2dsp_boot(void)
{
    memset(k2dsp_zeroed, 0, (size_t)(k2dsp_zeroed_end - k2dsp_zeroed));
    k2dsp_main();
}
