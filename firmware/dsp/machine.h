/* The few things that a C66x and the model do differently. port.c builds all the rest on them. */
#ifndef K2DSP_MACHINE_H
#define K2DSP_MACHINE_H

#include <stdint.h>

#ifdef K2DSP_MODEL

/* The model's DSP process fills this in when it loads the image. The 1 in its name is its
 * version. */
extern struct k2dsp_machine {
    uint32_t (*read)(uint32_t address);
    void (*write)(uint32_t address, uint32_t value);
    void (*fence)(void);
    void (*rest)(void);
    void *(*pointer)(uint32_t address);
    uint32_t (*address)(const void *pointer);
    uint32_t core;
} k2dsp_machine_1;

#define READ(address) k2dsp_machine_1.read(address)
#define WRITE(address, value) k2dsp_machine_1.write(address, value)
#define MFENCE() k2dsp_machine_1.fence()
#define IDLE_16_CYCLES() ((void)0)
#define RELAX() k2dsp_machine_1.rest()
#define POINTER(address) k2dsp_machine_1.pointer(address)
#define ADDRESS(pointer) k2dsp_machine_1.address(pointer)
#define CORE() k2dsp_machine_1.core

#else

/* In start.s. */
void k2dsp_mfence(void);
void k2dsp_idle(void);
uint32_t k2dsp_dnum(void);

#define READ(address) (*(volatile uint32_t *)POINTER(address))
#define WRITE(address, value) (READ(address) = (value))
#define MFENCE() k2dsp_mfence()
#define IDLE_16_CYCLES() k2dsp_idle()
#define RELAX() ((void)0)
#define POINTER(address) ((void *)(uintptr_t)(address))
#define ADDRESS(pointer) ((uint32_t)(uintptr_t)(pointer))
#define CORE() k2dsp_dnum()

#endif
#endif
