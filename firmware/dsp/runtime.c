/* A DSP core's main loop: it takes commands from its rank, runs kernels, and asks the rank to pass
 * their messages. mpi/dsp/src/lib.rs has a sequence diagram. */
#include "port.h"

#define MPI_ERR_REQUEST 7

typedef struct {
    enum { FREE, PENDING, COMPLETE } state;
    void *room; /* of a receive */
    k2dsp_result result;
} message;

static k2dsp_channel *channel;
static uint32_t commands_taken;
static message messages[K2DSP_MAX_MESSAGES];

static void publish_line(void)
{
    k2dsp_write_back(&channel->core, sizeof channel->core);
}

static void post_event(k2dsp_event event)
{
    k2dsp_event *slot = &channel->events[channel->core.posted % K2DSP_SLOTS];
    *slot = event;
    k2dsp_write_back(slot, sizeof *slot);
    channel->core.posted++;
    publish_line();
}

/* Waits for the rank's next command. */
static const k2dsp_command *next_command(void)
{
    const k2dsp_rank_line *rank = &channel->rank;
    const k2dsp_command *slot = &channel->commands[commands_taken % K2DSP_SLOTS];
    for (;;) {
        k2dsp_invalidate(rank, sizeof *rank);
        if (rank->format == K2DSP_FORMAT && rank->posted != commands_taken)
            break;
        k2dsp_await_signal(rank->signal, rank->queue);
    }
    commands_taken++;
    k2dsp_invalidate(slot, sizeof *slot);
    return slot;
}

static k2dsp_request start(uint32_t kind, const void *data, uint32_t bytes, int rank, int tag)
{
    k2dsp_request request_id = 0;
    while (request_id < K2DSP_MAX_MESSAGES && messages[request_id].state != FREE)
        request_id++;
    if (request_id == K2DSP_MAX_MESSAGES)
        return request_id;
    messages[request_id].state = PENDING;
    messages[request_id].room = kind == K2DSP_RECEIVE ? (void *)data : NULL;
    /* Write back for a receive too, or a dirty line could later be evicted over the arriving
     * data. */
    k2dsp_write_back(data, bytes);
    post_event((k2dsp_event){.kind = kind, .code = (uint32_t)request_id, .bytes = bytes,
                             .address = k2dsp_address(data), .rank = rank, .tag = tag});
    return request_id;
}

k2dsp_request k2dsp_isend(const void *data, uint32_t bytes, int rank, int tag)
{
    return start(K2DSP_SEND, data, bytes, rank, tag);
}

k2dsp_request k2dsp_irecv(void *data, uint32_t room, int rank, int tag)
{
    return start(K2DSP_RECEIVE, data, room, rank, tag);
}

/* Waits for one message's result. `is_waiting` tells the rank's watchdog that the kernel has not
 * hung. */
static void take_result(void)
{
    k2dsp_result result;
    channel->core.is_waiting = 1;
    publish_line();
    result = next_command()->result;
    channel->core.is_waiting = 0;
    publish_line();
    messages[result.request_id].result = result;
    messages[result.request_id].state = COMPLETE;
}

int k2dsp_wait(k2dsp_request request, k2dsp_status *status)
{
    message *awaited;
    if (request < 0 || request >= K2DSP_MAX_MESSAGES || messages[request].state == FREE)
        return MPI_ERR_REQUEST;
    awaited = &messages[request];
    while (awaited->state != COMPLETE)
        take_result();
    awaited->state = FREE;
    if (awaited->room)
        k2dsp_invalidate(awaited->room, awaited->result.bytes);
    if (status)
        *status = (k2dsp_status){awaited->result.source, awaited->result.tag, awaited->result.bytes};
    return (int)awaited->result.error;
}

int k2dsp_send(const void *data, uint32_t bytes, int rank, int tag)
{
    return k2dsp_wait(k2dsp_isend(data, bytes, rank, tag), NULL);
}

int k2dsp_recv(void *data, uint32_t room, int rank, int tag, k2dsp_status *status)
{
    return k2dsp_wait(k2dsp_irecv(data, room, rank, tag), status);
}

void k2dsp_alive(void)
{
    channel->core.heartbeat++;
    publish_line();
}

/* Where the part of core number `core` begins, if parts are made of whole `grain`s. */
static uint32_t bound(uint32_t first, uint32_t end, uint32_t grain, uint32_t core, uint32_t cores)
{
    uint32_t skipped = first / grain, grains = (end + grain - 1) / grain - skipped;
    uint32_t item = (skipped + grains / cores * core + grains % cores * core / cores) * grain;
    return item < first ? first : item > end ? end : item;
}

k2dsp_range k2dsp_share(const k2dsp_call *call, uint32_t first, uint32_t end, uint32_t item_bytes)
{
    uint32_t grain = 1, core = (uint32_t)call->core, cores = (uint32_t)call->cores;
    while (grain * item_bytes % K2DSP_LINE != 0)
        grain *= 2;
    return (k2dsp_range){bound(first, end, grain, core, cores),
                         bound(first, end, grain, core + 1, cores)};
}

static const k2dsp_kernel *find(const uint8_t *name)
{
    for (const k2dsp_kernel *kernel = k2dsp_kernels; kernel->name; kernel++)
        for (int at = 0; (uint8_t)kernel->name[at] == name[at]; at++)
            if (name[at] == 0)
                return kernel;
    return NULL;
}

static int run(const k2dsp_kernel *kernel, const k2dsp_launch *launch)
{
    k2dsp_call call = {.core = (int)launch->core, .cores = (int)launch->cores,
                       .rank = (int)launch->rank, .ranks = (int)launch->ranks,
                       .buffer_count = (int)launch->buffer_count,
                       .arguments = launch->arguments, .argument_bytes = launch->argument_bytes};
    int result;
    /* Invalidate output buffers too: a line is written back whole, so the bytes that the kernel
     * does not change must be current. */
    for (int i = 0; i < call.buffer_count; i++) {
        call.buffers[i].data = k2dsp_pointer(launch->buffers[i].address);
        call.buffers[i].bytes = launch->buffers[i].bytes;
        k2dsp_invalidate(call.buffers[i].data, call.buffers[i].bytes);
    }
    result = kernel->run(&call);
    for (k2dsp_request left = 0; left < K2DSP_MAX_MESSAGES; left++)
        k2dsp_wait(left, NULL);
    for (int i = 0; i < call.buffer_count; i++)
        if (launch->buffers[i].is_written)
            k2dsp_write_back(call.buffers[i].data, call.buffers[i].bytes);
    return result;
}

void k2dsp_main(void)
{
    channel = k2dsp_port_start();
    channel->core.format = K2DSP_FORMAT;
    publish_line();
    for (;;) {
        /* Copied, because message results may wrap round the ring and reuse its slot. */
        k2dsp_launch launch = next_command()->launch;
        const k2dsp_kernel *kernel = find(launch.name);
        if (kernel)
            post_event((k2dsp_event){.kind = K2DSP_DONE, .code = (uint32_t)run(kernel, &launch)});
        else
            post_event((k2dsp_event){.kind = K2DSP_UNKNOWN});
    }
}

void k2dsp_exception(uint32_t cause, uint32_t address)
{
    post_event((k2dsp_event){.kind = K2DSP_CRASH, .code = cause, .address = address});
    for (;;)
        k2dsp_await_signal(K2DSP_POLL, 0);
}
