/* A kernel's messages, which its rank sends and receives for it.
 *
 * The rank sees only DDR and MSMC, and takes no stride. Any other message is packed into a staging
 * buffer, or unpacked from one. Each request has its own, which the rank lends until the kernel
 * ends. */
#include "runtime.h"
#include "trace.h"

#define MPI_ERR_REQUEST 7

typedef struct {
    char *start;
    uint32_t stride, row_bytes, rows;
} shape;

typedef struct {
    enum { FREE, PENDING, COMPLETE } state;
    int is_receive;
    shape data;
    char *moved; /* what the rank sends or receives: `data.start` or `staging` */
    char *staging;
    uint32_t staging_bytes;
    k2dsp_result result;
} message;

static message messages[K2DSP_MAX_MESSAGES];

/* Takes results until this message has one. */
static void await_result(const message *awaited)
{
    while (awaited->state != COMPLETE) {
        k2dsp_result result;
        k2dsp_own->core.waits_for = K2DSP_FOR_MESSAGE;
        k2dsp_publish();
        result = k2dsp_next_result();
        k2dsp_own->core.waits_for = 0;
        k2dsp_publish();
        messages[result.request_id].result = result;
        messages[result.request_id].state = COMPLETE;
    }
}

/* If the rank has no room, it gives null, and the message has completed with its error. */
static char *staging_for(k2dsp_request request, uint32_t bytes)
{
    message *it = &messages[request];
    if (it->staging_bytes < bytes) {
        k2dsp_event event = {.kind = K2DSP_STAGE, .code = (uint32_t)request, .bytes = bytes};
        it->state = PENDING;
        k2dsp_post(&event);
        await_result(it);
        it->staging = it->result.error ? NULL : k2dsp_pointer(it->result.address);
        it->staging_bytes = it->result.error ? 0 : bytes;
        if (it->staging)
            k2dsp_trace_own(it->result.address, bytes);
    }
    return it->staging;
}

static k2dsp_request start(uint32_t kind, shape data, int rank, int tag)
{
    k2dsp_event event = {.kind = kind, .rank = rank, .tag = tag};
    k2dsp_request request = 0;
    message *it;
    while (request < K2DSP_MAX_MESSAGES && messages[request].state != FREE)
        request++;
    if (request == K2DSP_MAX_MESSAGES)
        return request;
    if ((uint64_t)data.row_bytes * data.rows > UINT32_MAX)
        k2dsp_fail("a message has more than 4 GiB");
    event.code = (uint32_t)request;
    event.bytes = data.row_bytes * data.rows;

    it = &messages[request];
    it->is_receive = kind == K2DSP_RECEIVE;
    it->data = data;
    it->moved = data.start;
    if (event.bytes > 0 && (k2dsp_is_local(data.start) || data.stride != data.row_bytes)) {
        it->moved = staging_for(request, event.bytes);
        if (!it->moved)
            return request;
        if (!it->is_receive && rank != K2DSP_PROC_NULL)
            k2dsp_copy_wait(k2dsp_copy_2d(it->moved, data.row_bytes, data.start, data.stride,
                                          data.row_bytes, data.rows));
    }
    /* Write back for a receive too, or a dirty line could later be evicted over the arriving
     * data. */
    k2dsp_write_back(it->moved, event.bytes);
    it->state = PENDING;
    event.address = k2dsp_address(it->moved);
    k2dsp_post(&event);
    return request;
}

/* The message may end in the middle of a row. */
static void unpack(shape to, const char *from, uint32_t bytes)
{
    uint32_t rows = bytes / to.row_bytes;
    k2dsp_copy_wait(k2dsp_copy_2d(to.start, to.stride, from, to.row_bytes, to.row_bytes, rows));
    k2dsp_copy_wait(
        k2dsp_copy(to.start + rows * to.stride, from + rows * to.row_bytes, bytes % to.row_bytes));
}

int k2dsp_wait(k2dsp_request request, k2dsp_status *status)
{
    message *it;
    if (request < 0 || request >= K2DSP_MAX_MESSAGES || messages[request].state == FREE)
        return MPI_ERR_REQUEST;
    it = &messages[request];
    await_result(it);
    it->state = FREE;
    if (it->is_receive)
        k2dsp_trace_signal();
    if (it->is_receive && it->result.bytes > 0) {
        k2dsp_invalidate(it->moved, it->result.bytes);
        if (it->moved != it->data.start)
            unpack(it->data, it->moved, it->result.bytes);
    }
    if (status) {
        status->source = it->result.source;
        status->tag = it->result.tag;
        status->bytes = it->result.bytes;
    }
    return (int)it->result.error;
}

void k2dsp_end_messages(void)
{
    for (k2dsp_request left = 0; left < K2DSP_MAX_MESSAGES; left++) {
        /* Room on the stack of a kernel that has returned is the library's own by now. */
        if (k2dsp_is_local(messages[left].data.start))
            messages[left].is_receive = 0;
        k2dsp_wait(left, NULL);
        messages[left].staging_bytes = 0;
    }
}

k2dsp_request k2dsp_isend_2d(const void *data, uint32_t stride, uint32_t row_bytes, uint32_t rows,
                             int rank, int tag)
{
    shape sent = {(char *)data, stride, row_bytes, rows};
    return start(K2DSP_SEND, sent, rank, tag);
}

k2dsp_request k2dsp_irecv_2d(void *data, uint32_t stride, uint32_t row_bytes, uint32_t rows,
                             int rank, int tag)
{
    shape room = {data, stride, row_bytes, rows};
    return start(K2DSP_RECEIVE, room, rank, tag);
}

k2dsp_request k2dsp_isend(const void *data, uint32_t bytes, int rank, int tag)
{
    return k2dsp_isend_2d(data, bytes, bytes, 1, rank, tag);
}

k2dsp_request k2dsp_irecv(void *data, uint32_t room, int rank, int tag)
{
    return k2dsp_irecv_2d(data, room, room, 1, rank, tag);
}

int k2dsp_send(const void *data, uint32_t bytes, int rank, int tag)
{
    return k2dsp_wait(k2dsp_isend(data, bytes, rank, tag), NULL);
}

int k2dsp_recv(void *data, uint32_t room, int rank, int tag, k2dsp_status *status)
{
    return k2dsp_wait(k2dsp_irecv(data, room, rank, tag), status);
}
