/* What the library needs of the hardware, and what the start-up code needs of the library. */
#ifndef K2DSP_PORT_H
#define K2DSP_PORT_H

#include "channel.h"

/* Configures the caches, and waits for the channel's address. */
k2dsp_channel *k2dsp_port_start(void);

/* As k2dsp_write_back and k2dsp_invalidate. They lose no store to the lines between the rows. */
void k2dsp_write_back_rows(const void *first, uint32_t stride, uint32_t row_bytes, uint32_t rows);
void k2dsp_invalidate_rows(const void *first, uint32_t stride, uint32_t row_bytes, uint32_t rows);

/* Waits until every load, store and cache operation has ended. */
void k2dsp_fence(void);

/* Waits for the doorbell. It may also return without a new command. */
void k2dsp_await_signal(uint32_t signal, uint32_t queue);

void *k2dsp_pointer(uint32_t address);
uint32_t k2dsp_address(const void *pointer);

/* The main loop, and the exception handler. Neither returns. */
void k2dsp_main(void);
void k2dsp_exception(uint32_t cause, uint32_t address);

#endif
