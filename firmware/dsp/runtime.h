/* What the library's files need of each other. */
#ifndef K2DSP_RUNTIME_H
#define K2DSP_RUNTIME_H

#include "port.h"

/* runtime.c: the kernel that is running. */
extern k2dsp_launch k2dsp_running;
void k2dsp_for_written_buffers(void (*operation)(const void *data, uint32_t bytes));

/* channel.c */
extern k2dsp_channel *k2dsp_own;
void k2dsp_open_channel(void);
/* Shows the rank and the other cores what has changed in k2dsp_own->core. */
void k2dsp_publish(void);
/* These wait: for room in the ring, for either kind of command, and to be stopped. */
void k2dsp_post(const k2dsp_event *event);
void k2dsp_next_launch(k2dsp_launch *launch);
k2dsp_result k2dsp_next_result(void);
void k2dsp_await_reset(void) __attribute__((noreturn));

/* barrier.c. The first waits for all the kernel's cores, with no cache maintenance of buffers. */
void k2dsp_meet(void);
void k2dsp_leave_barriers(int result);
/* Waits until the kernel that this one follows has ended on all its cores. */
void k2dsp_await_predecessor(void);

/* copy.c and message.c: these wait for what is still under way. */
typedef enum { K2DSP_ALL_COPIES, K2DSP_COPIES_TO_SHARED_MEMORY } k2dsp_copies;
void k2dsp_end_copies(k2dsp_copies which);
void k2dsp_end_messages(void);

/* Whether a pointer leads into the core's own memory, which the rank cannot see. */
int k2dsp_is_local(const void *pointer);

#endif
