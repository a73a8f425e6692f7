/* endpoint CASE...: each rank uses its own channel of the endpoint "fpga". */
#include "offload.h"

enum { BYTES = 4096 + 128, WORDS = BYTES / 4, MEMORY = 0x1000 };

static MPIX_Endpoint fpga;
static MPI_Request request;

/* Starts a request with `call`, and gives how it ends. */
#define DONE(call) (OK(call), MPI_Wait(&request, MPI_STATUS_IGNORE))

static MPIX_Ring open_ring(int count, const char *memory)
{
    MPIX_Ring ring;
    MPI_Info info = info_of(MPIX_DSP_MEMORY, memory);
    OK(MPIX_Ring_open(fpga, 0x40 * rank, count, BYTES, info, &ring));
    MPI_Info_free(&info);
    return ring;
}

static int next(MPIX_Ring ring, uint32_t **block, int *bytes)
{
    MPI_Status status;
    OK(MPIX_Ring_next(ring, block, &request));
    int code = MPI_Wait(&request, &status);
    *bytes = count_of(&status, MPI_BYTE);
    return code;
}

/* The next block, which must be that one of the test pattern. */
static uint32_t *expect(MPIX_Ring ring, uint32_t number)
{
    uint32_t *block;
    int bytes;
    OK(next(ring, &block, &bytes));
    EXPECT(bytes == BYTES && has_pattern(block, BYTES, number * WORDS));
    return block;
}

static void spin(double seconds)
{
    int flag;
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        MPI_Iprobe(0, 99, WORLD, &flag, MPI_STATUS_IGNORE);
}

/* A buffer that the program holds is left alone, and what it writes there harms no later block. */
static void stream(void)
{
    for (int in_sram = 0; in_sram < 2; in_sram++) {
        MPIX_Ring ring = open_ring(3, in_sram ? "msmc" : "ddr");
        for (uint32_t number = 0; number < 24; number += 2) {
            uint32_t *first = expect(ring, number), *second = expect(ring, number + 1);
            memset(second, 0xFF, BYTES);
            OK(MPIX_Ring_release(ring, second));
            spin(0.001);
            EXPECT(has_pattern(first, BYTES, number * WORDS));
            OK(MPIX_Ring_release(ring, first));
        }
        MPI_Count received, lost;
        OK(MPIX_Ring_get_counts(ring, &received, &lost));
        EXPECT(received == 24 && lost == 0);
        OK(MPIX_Ring_close(&ring));
        EXPECT(ring == MPIX_RING_NULL);
    }
}

/* The endpoint still has credit when the ring is closed, and takes a while to stop. */
static void reuse(void)
{
    enum { COUNT = 200 };
    MPIX_Ring ring = open_ring(COUNT, "ddr");
    uint32_t *first = expect(ring, 0);
    OK(MPIX_Ring_close(&ring));
    uint32_t *again = allocate("ddr", COUNT * BYTES);
    EXPECT(again == first);
    memset(again, 0, COUNT * BYTES);
    spin(0.02);
    for (int i = 0; i < COUNT * WORDS; i++)
        EXPECT(again[i] == 0);
    MPI_Free_mem(again);
}

static void kernel(void)
{
    MPIX_Ring ring = open_ring(2, "ddr");
    for (int32_t key = 0; key < 4 * WORDS; key += WORDS) {
        MPI_Request steps[3];
        MPIX_Dsp_buffer block = {NULL, BYTES, MPIX_DSP_READ};
        OK(MPIX_Ring_next(ring, &block.base, &steps[0]));
        OK(MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &steps[1]));
        OK(MPIX_Dsp_offload_after(2, steps, "check", 0, 1, &block, 1, &key, 4, WORLD, &steps[2]));
        OK(MPI_Wait(&steps[0], MPI_STATUS_IGNORE));
        REFUSED(MPIX_Ring_release(ring, block.base), MPI_ERR_BUFFER, "check is still using");
        REFUSED(MPIX_Ring_close(&ring), MPI_ERR_BUFFER, "check is still using");
        OK(MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD));
        OK(MPI_Waitall(3, steps, MPI_STATUSES_IGNORE));
        OK(MPIX_Ring_release(ring, block.base));
    }

    /* One buffer of a kernel may span two of the ring's. */
    MPI_Request steps[2];
    int32_t key = 4 * WORDS;
    MPIX_Dsp_buffer both = {expect(ring, 4), 2 * BYTES, MPIX_DSP_READ};
    uint32_t *second = expect(ring, 5);
    OK(MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &steps[0]));
    OK(MPIX_Dsp_offload_after(1, steps, "check", 0, 1, &both, 1, &key, 4, WORLD, &steps[1]));
    REFUSED(MPIX_Ring_release(ring, second), MPI_ERR_BUFFER, "check is still using");
    OK(MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD));
    OK(MPI_Waitall(2, steps, MPI_STATUSES_IGNORE));
    /* MPI_Finalize stops a ring that is left open. */
}

static void transfers(void)
{
    enum { LONG = 40000 };
    static uint32_t plain[LONG / 4];
    uint32_t *shared = allocate("ddr", LONG);
    for (uint32_t i = 0; i < LONG / 4; i++)
        plain[i] = 7 + i;
    OK(DONE(MPIX_Endpoint_write(fpga, MEMORY, plain, LONG, &request)));
    OK(DONE(MPIX_Endpoint_read(fpga, MEMORY, shared, LONG, &request)));
    EXPECT(has_pattern(shared, LONG, 7));
    OK(DONE(MPIX_Endpoint_swrite(fpga, MEMORY, shared + 2, 16, &request)));
    OK(DONE(MPIX_Endpoint_doorbell(fpga, 0xBEEF, &request)));
    OK(DONE(MPIX_Endpoint_read(fpga, MEMORY + 4, plain, 12, &request)));
    EXPECT(has_pattern(plain, 12, 10) && plain[3] == 10);
    OK(DONE(MPIX_Endpoint_write(fpga, MEMORY, NULL, 0, &request)));
    MPI_Free_mem(shared);
}

/* With --sim-stream-rate. The error's count must be the gap in the pattern. */
static void overrun(void)
{
    MPIX_Ring ring = open_ring(2, "ddr");
    MPI_Count received, lost = 0;
    while (lost < 3)
        OK(MPIX_Ring_get_counts(ring, &received, &lost));
    uint32_t *first = expect(ring, 0), *block;
    expect(ring, 1);
    OK(MPIX_Ring_release(ring, first));

    char text[MPI_MAX_ERROR_STRING];
    int bytes, length, code = next(ring, &block, &bytes);
    REFUSED(code, MPI_ERR_TRUNCATE, "overrun: fpga has dropped ");
    MPI_Error_string(code, text, &length);
    int dropped = atoi(strstr(text, "dropped ") + 8);
    EXPECT(dropped >= lost && bytes == BYTES && has_pattern(block, BYTES, (2 + dropped) * WORDS));
    OK(MPIX_Ring_get_counts(ring, &received, &lost));
    EXPECT(received == 3 && lost >= dropped);
    OK(MPIX_Ring_close(&ring));
}

/* Prints the size and the first byte of each block, up to the end of the stream. */
static void file(void)
{
    MPIX_Ring ring = open_ring(1, "ddr");
    uint32_t *block;
    int bytes;
    while (OK(next(ring, &block, &bytes)), bytes > 0) {
        printf("%d bytes of %c\n", bytes, ((char *)block)[bytes - 1]);
        OK(MPIX_Ring_release(ring, block));
    }
    OK(next(ring, &block, &bytes));
    EXPECT(bytes == 0);
    OK(MPIX_Ring_close(&ring));
}

/* With a file of three blocks. Past its end no kernel runs, and no held buffer is named. */
static void end(void)
{
    MPIX_Ring ring = open_ring(4, "ddr");
    uint32_t *held;
    int bytes, is_cancelled;
    for (int i = 0; i < 3; i++)
        OK(next(ring, &held, &bytes));
    for (int i = 0; i < 3; i++) {
        MPI_Request steps[2];
        MPI_Status statuses[2];
        MPIX_Dsp_buffer block = {NULL, BYTES, MPIX_DSP_READ};
        OK(MPIX_Ring_next(ring, &block.base, &steps[0]));
        OK(MPIX_Dsp_offload_after(1, steps, "check", 0, 1, &block, 1, &i, 4, WORLD, &steps[1]));
        OK(MPI_Waitall(2, steps, statuses));
        MPI_Test_cancelled(&statuses[1], &is_cancelled);
        EXPECT(count_of(&statuses[0], MPI_BYTE) == 0 && is_cancelled && block.base == held + WORDS);
    }
    OK(MPIX_Ring_close(&ring));
}

/* With --sim-stream-rate, and the endpoint's cable cut by a long write. What had come is delivered. */
static void cut_off(void)
{
    static char filler[900 << 10];
    MPIX_Ring ring = open_ring(3, "ddr");
    MPI_Count received, lost = 0;
    for (; lost == 0; spin(0.01))
        OK(MPIX_Ring_get_counts(ring, &received, &lost));
    uint32_t *first = expect(ring, 0);
    EXPECT(DONE(MPIX_Endpoint_write(fpga, MEMORY, filler, sizeof filler, &request)) != MPI_SUCCESS);
    OK(MPIX_Ring_release(ring, first));
    /* These outlast the ring's attempts to send that credit. */
    for (int i = 0; i < 2; i++)
        EXPECT(DONE(MPIX_Endpoint_doorbell(fpga, 0, &request)) != MPI_SUCCESS);
    expect(ring, 1);
    expect(ring, 2);
    int bytes;
    REFUSED(next(ring, &first, &bytes), MPI_ERR_OTHER, "cannot receive from the endpoint fpga");
    OK(MPIX_Ring_get_counts(ring, &received, &lost));
    printf("%d received\n", (int)received);
    fflush(stdout);
}

/* With a link that is cut: a block is whole or it is reported, and the stream goes on. */
static void cut(void)
{
    MPIX_Ring ring = open_ring(4, "ddr");
    MPI_Count failed = 0, received, lost;
    for (uint32_t number = 0; number < 100; number++) {
        uint32_t *block;
        int bytes, code = next(ring, &block, &bytes);
        if (code == MPI_SUCCESS) {
            EXPECT(has_pattern(block, BYTES, number * WORDS));
            OK(MPIX_Ring_release(ring, block));
        } else {
            REFUSED(code, MPI_ERR_OTHER, "packets were lost");
            failed += 1;
        }
    }
    OK(MPIX_Ring_get_counts(ring, &received, &lost));
    EXPECT(lost == failed && received == 100 - failed);
    printf("%d damaged\n", (int)failed);
    OK(MPIX_Ring_close(&ring));
}

/* With a slow stream. */
static void cancel(void)
{
    MPIX_Ring ring = open_ring(2, "ddr");
    MPI_Request two[2];
    MPI_Status statuses[2];
    void *buffers[3];
    int is_cancelled[2];
    OK(MPIX_Ring_next(ring, &buffers[0], &two[0]));
    OK(MPIX_Ring_next(ring, &buffers[1], &two[1]));
    REFUSED(MPIX_Ring_next(ring, &buffers[2], &request), MPI_ERR_BUFFER, "2 buffers is still awaited");
    REFUSED(MPIX_Ring_release(ring, buffers[0]), MPI_ERR_BUFFER, "holds no buffer");
    OK(MPI_Cancel(&two[0]));
    OK(MPI_Waitall(2, two, statuses));
    MPI_Test_cancelled(&statuses[0], &is_cancelled[0]);
    MPI_Test_cancelled(&statuses[1], &is_cancelled[1]);
    OK(MPIX_Ring_next(ring, &buffers[2], &request));
    EXPECT(is_cancelled[0] && is_cancelled[1] && buffers[2] == buffers[0]);
    OK(MPIX_Ring_close(&ring));
    OK(MPI_Wait(&request, &statuses[0]));
}

static void mistakes(void)
{
    MPIX_Endpoint other;
    MPIX_Ring ring = open_ring(1, "ddr"), bad;
    char bytes[8] = {0};
    REFUSED(MPIX_Endpoint_open("c1n2", WORLD, &other), MPI_ERR_NAME, "the topology has fpga");
    REFUSED(MPIX_Ring_open(fpga, 0, 1, 128, MPI_INFO_NULL, &bad), MPI_ERR_ARG, "already");
    REFUSED(MPIX_Ring_open(fpga, 0x44, 1, 128, MPI_INFO_NULL, &bad), MPI_ERR_ARG, "multiple of 64");
    REFUSED(MPIX_Ring_open(fpga, 0x40, 0, 128, MPI_INFO_NULL, &bad), MPI_ERR_COUNT, "one buffer");
    REFUSED(MPIX_Ring_open(fpga, 0x40, 1, 100, MPI_INFO_NULL, &bad), MPI_ERR_COUNT, "of 128");
    REFUSED(MPIX_Ring_open(fpga, 0x80000, 1, 128, MPI_INFO_NULL, &bad), MPI_ERR_OTHER, "no channel");
    REFUSED(MPIX_Endpoint_swrite(fpga, MEMORY, bytes, 4, &request), MPI_ERR_ARG, "multiples of 8");
    REFUSED(MPIX_Endpoint_read(fpga, -1, bytes, 4, &request), MPI_ERR_ARG, "32 bits");
    REFUSED(MPIX_Endpoint_doorbell(fpga, 1 << 16, &request), MPI_ERR_ARG, "65535");
    REFUSED(DONE(MPIX_Endpoint_read(fpga, 1 << 20, bytes, 8, &request)), MPI_ERR_OTHER,
            "read 8 bytes at 0x100000 in the endpoint fpga: an SRIO request was answered with an error");
    OK(DONE(MPIX_Endpoint_read(fpga, MEMORY, bytes, 8, &request)));
    OK(MPIX_Ring_close(&ring));
}

/* Dies with its ring open. */
static void die(void)
{
    expect(open_ring(2, "ddr"), 0);
    abort();
}

/* The channel must have been stopped. */
static void idle(void)
{
    uint32_t registers[5];
    OK(DONE(MPIX_Endpoint_read(fpga, 0x40 * rank, registers, sizeof registers, &request)));
    EXPECT(registers[2] == 0 && registers[4] != 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(stream), CASE(reuse),  CASE(kernel),   CASE(transfers), CASE(overrun), CASE(file),
        CASE(cut),    CASE(cancel), CASE(mistakes), CASE(die),       CASE(idle),    CASE(end),
        CASE(cut_off), {0}};
    init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    OK(MPIX_Endpoint_open("fpga", WORLD, &fpga));
    for (int i = 1; i < argc; i++)
        find_case(cases, argv[i])->run();
    OK(MPIX_Endpoint_close(&fpga));
    return finish("done");
}
