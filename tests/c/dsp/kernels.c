/* The kernels that the programs beside this file start. Word i of the pattern `key` is key + i. */
#include <k2dsp.h>

#define WORDS(call, index) ((uint32_t *)(call)->buffers[index].data)
#define COUNT(call, index) ((call)->buffers[index].bytes / 4)
#define ARGUMENT(call, index) (((const int32_t *)(call)->arguments)[index])
/* The kernel's result is then the line that failed. */
#define REQUIRE(condition) \
    if (!(condition))      \
    return __LINE__

static void write_pattern(uint32_t *words, k2dsp_range range, uint32_t key)
{
    for (uint32_t i = range.first; i < range.end; i++)
        words[i] = key + i;
}

static int has_pattern(const uint32_t *words, k2dsp_range range, uint32_t key)
{
    for (uint32_t i = range.first; i < range.end; i++)
        if (words[i] != key + i)
            return 0;
    return 1;
}

static k2dsp_range share(const k2dsp_call *call)
{
    return k2dsp_share(call, 0, COUNT(call, 0), 4);
}

static int fill(const k2dsp_call *call)
{
    write_pattern(WORDS(call, 0), share(call), (uint32_t)ARGUMENT(call, 0));
    return 0;
}

/* Every core reads all of it. */
static int check(const k2dsp_call *call)
{
    k2dsp_range all = {0, COUNT(call, 0)};
    REQUIRE(has_pattern(WORDS(call, 0), all, (uint32_t)ARGUMENT(call, 0)));
    return 0;
}

/* Ranks 0 and 1 pass the buffer to and fro, and each changes its key. Each core has its own tag. */
static int ping_pong(const k2dsp_call *call)
{
    k2dsp_range mine = share(call);
    uint32_t *words = WORDS(call, 0), bytes = 4 * (mine.end - mine.first);
    int peer = 1 - call->rank;
    for (uint32_t turn = 0; turn < (uint32_t)ARGUMENT(call, 0); turn++) {
        k2dsp_status status;
        if (turn % 2 == (uint32_t)call->rank) {
            write_pattern(words, mine, turn);
            REQUIRE(k2dsp_send(words + mine.first, bytes, peer, call->core) == 0);
            continue;
        }
        REQUIRE(k2dsp_recv(words + mine.first, bytes, K2DSP_ANY_SOURCE, call->core, &status) == 0);
        REQUIRE(status.source == peer && status.tag == call->core && status.bytes == bytes);
        REQUIRE(has_pattern(words, mine, turn));
    }
    return 0;
}

/* Sends its rank the first quarter of its buffer, into the second half, which it has just written. */
static int echo(const k2dsp_call *call)
{
    uint32_t *words = WORDS(call, 0), quarter = COUNT(call, 0) / 4;
    k2dsp_request requests[K2DSP_MAX_MESSAGES + 1];
    write_pattern(words, (k2dsp_range){0, 4 * quarter}, 5);
    requests[0] = k2dsp_irecv(words + 2 * quarter, 8 * quarter, call->rank, K2DSP_ANY_TAG);
    requests[1] = k2dsp_isend(words, 4 * quarter - 4, call->rank, 9);
    for (int i = 2; i <= K2DSP_MAX_MESSAGES; i++)
        requests[i] = k2dsp_isend(words, 4, K2DSP_PROC_NULL, 0);
    for (int i = K2DSP_MAX_MESSAGES; i >= 0; i--)
        REQUIRE((k2dsp_wait(requests[i], NULL) == 0) == (i < K2DSP_MAX_MESSAGES));
    REQUIRE(has_pattern(words + 2 * quarter, (k2dsp_range){0, quarter - 1}, 5));
    REQUIRE(has_pattern(words, (k2dsp_range){3 * quarter - 1, 4 * quarter}, 5));
    return 0;
}

/* The arguments are an offset in the buffer, a size, and a rank. */
static int receive(const k2dsp_call *call)
{
    char *room = (char *)WORDS(call, 0) + ARGUMENT(call, 0);
    return k2dsp_recv(room, (uint32_t)ARGUMENT(call, 1), ARGUMENT(call, 2), 0, NULL);
}

static int refuse(const k2dsp_call *call)
{
    return call->core == 1 ? -42 : 0;
}

/* Core 1 crashes, while the others wait for a message that never comes. */
static int crash(const k2dsp_call *call)
{
    if (call->core == 1)
        *(volatile uint32_t *)call->buffers[K2DSP_MAX_BUFFERS - 1].data = 1;
    return k2dsp_recv(NULL, 0, call->rank, 77, NULL);
}

static int hang(const k2dsp_call *call)
{
    while (call)
        continue;
    return 0;
}

K2DSP_KERNELS(K2DSP_KERNEL(fill), K2DSP_KERNEL(check), K2DSP_KERNEL(ping_pong), K2DSP_KERNEL(echo),
              K2DSP_KERNEL(receive), K2DSP_KERNEL(refuse), K2DSP_KERNEL(crash), K2DSP_KERNEL(hang));
