/* The few things that a C66x and the model do differently. The library is built on them. */
#ifndef K2DSP_MACHINE_H
#define K2DSP_MACHINE_H

#include <stdint.h>

/* The part of a core's own L2 memory that is not cache. */
#define L2_START 0x00800000u
#define L2_END 0x008C0000u
#define STACK_BYTES (64u << 10) /* at the end of it, which scratch leaves alone */

#ifdef K2DSP_MODEL

/* The model's DSP process fills this in when it loads the image. The 2 in its name is its
 * version. */
extern struct k2dsp_machine {
    uint32_t (*read)(uint32_t address);
    void (*write)(uint32_t address, uint32_t value);
    void (*fence)(void);
    void (*rest)(void);
    void *(*pointer)(uint32_t address);
    uint32_t (*address)(const void *pointer);
    uint32_t core;
    uint64_t (*cycles)(void);
    void (*idle)(void);
} k2dsp_machine_2;

#define READ(address) k2dsp_machine_2.read(address)
#define WRITE(address, value) k2dsp_machine_2.write(address, value)
#define MFENCE() k2dsp_machine_2.fence()
#define IDLE_16_CYCLES() ((void)0)
#define RELAX() k2dsp_machine_2.rest()
#define AWAIT_INTERRUPT() k2dsp_machine_2.idle()
#define POINTER(address) k2dsp_machine_2.pointer(address)
#define ADDRESS(pointer) k2dsp_machine_2.address(pointer)
#define CORE() k2dsp_machine_2.core
#define CYCLES() k2dsp_machine_2.cycles()

/* The image is not in the model's L2 memory, but takes as much room from scratch as if it were. */
extern char __ehdr_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));
#define IMAGE_END() (L2_START + (uint32_t)((uintptr_t)_end - (uintptr_t)__ehdr_start))

#else

/* In start.s. */
void k2dsp_mfence(void);
void k2dsp_idle(void);
void k2dsp_sleep(void);
uint32_t k2dsp_dnum(void);
uint64_t k2dsp_tsc(void);
/* From the linker script. */
extern char k2dsp_zeroed[], k2dsp_zeroed_end[];

#define READ(address) (*(volatile uint32_t *)POINTER(address))
#define WRITE(address, value) (READ(address) = (value))
#define MFENCE() k2dsp_mfence()
#define IDLE_16_CYCLES() k2dsp_idle()
#define RELAX() ((void)0)
#define AWAIT_INTERRUPT() k2dsp_sleep()
#define POINTER(address) ((void *)(uintptr_t)(address))
#define ADDRESS(pointer) ((uint32_t)(uintptr_t)(pointer))
#define CORE() k2dsp_dnum()
#define CYCLES() k2dsp_tsc()
#define IMAGE_END() ADDRESS(k2dsp_zeroed_end)

#endif
#endif
