/* A core's end of the two rings to its rank. */
#include "runtime.h"

k2dsp_channel *k2dsp_own;
static uint32_t commands_taken;
/* Launches that came while a kernel was waiting for a result, and how many have come and gone. */
static k2dsp_launch held[K2DSP_MAX_LAUNCHES];
static uint32_t held_in, held_out;

void k2dsp_open_channel(void)
{
    k2dsp_own = k2dsp_port_start();
    k2dsp_own->core.format = K2DSP_FORMAT;
    k2dsp_publish();
}

void k2dsp_publish(void)
{
    k2dsp_write_back(&k2dsp_own->core, sizeof k2dsp_own->core);
}

void k2dsp_alive(void)
{
    k2dsp_own->core.heartbeat++;
    k2dsp_publish();
}

static const k2dsp_rank_line *fresh_rank_line(void)
{
    k2dsp_invalidate(&k2dsp_own->rank, sizeof k2dsp_own->rank);
    return &k2dsp_own->rank;
}

static void post_at_once(const k2dsp_event *event)
{
    k2dsp_event *slot = &k2dsp_own->events[k2dsp_own->core.posted % K2DSP_SLOTS];
    *slot = *event;
    k2dsp_write_back(slot, sizeof *slot);
    k2dsp_own->core.posted++;
    k2dsp_publish();
}

/* One slot is kept for a crash. */
void k2dsp_post(const k2dsp_event *event)
{
    while (k2dsp_own->core.posted - fresh_rank_line()->taken >= K2DSP_SLOTS - 1)
        k2dsp_await_signal(K2DSP_POLL, 0);
    post_at_once(event);
}

static const k2dsp_command *next_command(void)
{
    const k2dsp_command *slot = &k2dsp_own->commands[commands_taken % K2DSP_SLOTS];
    for (;;) {
        const k2dsp_rank_line *rank = fresh_rank_line();
        if (rank->format == K2DSP_FORMAT && rank->posted != commands_taken)
            break;
        k2dsp_await_signal(rank->signal, rank->queue);
    }
    commands_taken++;
    k2dsp_invalidate(slot, sizeof *slot);
    return slot;
}

void k2dsp_next_launch(k2dsp_launch *launch)
{
    *launch = held_out != held_in ? held[held_out++ % K2DSP_MAX_LAUNCHES] : next_command()->launch;
}

k2dsp_result k2dsp_next_result(void)
{
    const k2dsp_command *command;
    while ((command = next_command())->kind == K2DSP_LAUNCH)
        held[held_in++ % K2DSP_MAX_LAUNCHES] = command->launch;
    return command->result;
}

void k2dsp_await_reset(void)
{
    for (;;)
        k2dsp_await_signal(K2DSP_POLL, 0);
}

void k2dsp_exception(uint32_t cause, uint32_t address)
{
    k2dsp_event crash = {.kind = K2DSP_CRASH, .code = cause, .address = address};
    post_at_once(&crash);
    k2dsp_await_reset();
}
