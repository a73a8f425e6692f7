/* The memory that a core shares with its rank: a command ring, an event ring, and a control line
 * for each side.
 *
 * mpi/dsp/src/layout.rs has the same structures and explains them. A test checks that the two
 * agree. */
#ifndef K2DSP_CHANNEL_H
#define K2DSP_CHANNEL_H

#include "k2dsp.h"

#define K2DSP_FORMAT 0x4B324402u
#define K2DSP_CORES 8
#define K2DSP_SLOTS 8
#define K2DSP_MAX_LAUNCHES 4
#define K2DSP_NAME_BYTES 48
#define K2DSP_ARGUMENT_BYTES 192
#define K2DSP_TEXT_BYTES 104
#define K2DSP_EDMA_CHANNELS 8
#define K2DSP_EDMA_SETS 31 /* for each channel */
#define K2DSP_DOORBELL 0x2000000u /* an IPC flag; those below it hold the channel's address */

enum { K2DSP_POLL = 1, K2DSP_IPC, K2DSP_QUEUE };
enum { K2DSP_LAUNCH = 1, K2DSP_RESULT };
enum { K2DSP_DONE = 1, K2DSP_UNKNOWN, K2DSP_CRASH, K2DSP_SEND, K2DSP_RECEIVE, K2DSP_STAGE,
       K2DSP_PRINT, K2DSP_FAIL };
enum { K2DSP_FOR_MESSAGE = 1, K2DSP_FOR_CORES };

typedef struct {
    uint32_t address, bytes, is_written;
} k2dsp_span;

typedef struct {
    uint32_t core, cores, rank, ranks, buffer_count, argument_bytes;
    uint8_t name[K2DSP_NAME_BYTES];
    k2dsp_span buffers[K2DSP_MAX_BUFFERS];
    uint64_t arguments[K2DSP_ARGUMENT_BYTES / 8];
    uint32_t serial, channels[K2DSP_CORES], follows, padding[20];
} k2dsp_launch;

typedef struct {
    uint32_t request_id, error;
    int32_t source, tag;
    uint32_t bytes, address, padding;
} k2dsp_result;

typedef struct {
    uint32_t kind;
    k2dsp_result result;
    k2dsp_launch launch;
} k2dsp_command;

typedef struct {
    uint32_t kind, code, address, bytes;
    int32_t rank, tag;
    char text[K2DSP_TEXT_BYTES];
} k2dsp_event;

typedef struct {
    uint32_t controller, engine, queue, first_channel, first_set;
} k2dsp_edma;

typedef struct {
    uint32_t format, signal, queue, posted, taken;
    k2dsp_edma edma;
    uint32_t padding[22];
} k2dsp_rank_line;

typedef struct {
    uint32_t format, heartbeat, waits_for, posted, arrival, result, ended, padding[25];
} k2dsp_core_line;

typedef struct {
    k2dsp_rank_line rank;
    k2dsp_core_line core;
    k2dsp_command commands[K2DSP_SLOTS];
    k2dsp_event events[K2DSP_SLOTS];
    uint64_t operands[2][K2DSP_LINE / 8];
} k2dsp_channel;

/* So that every compiler checks that it has added no padding. */
typedef char k2dsp_channel_size[sizeof(k2dsp_channel) == 44 * K2DSP_LINE ? 1 : -1];

#endif
