/* Kernels and messages that are queued behind each other. The argument names the case. */
#include <unistd.h>

#include "offload.h"

enum { BYTES = 64 << 10, COUNT = BYTES / 4 };

static uint32_t *words;

static MPI_Request queue(int count, MPI_Request *after, const char *kernel, int32_t argument)
{
    MPI_Request request;
    MPIX_Dsp_buffer buffer = {words, BYTES, strcmp(kernel, "check") ? MPIX_DSP_WRITE : MPIX_DSP_READ};
    OK(MPIX_Dsp_offload_after(count, after, kernel, 0, ALL, &buffer, 1, &argument, sizeof argument,
                              WORLD, &request));
    return request;
}

static int is_complete(MPI_Request request)
{
    int flag;
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    return flag;
}

static int was_cancelled(MPI_Request *request)
{
    MPI_Status status;
    int flag;
    OK(MPI_Wait(request, &status));
    MPI_Test_cancelled(&status, &flag);
    return flag;
}

/* Rank 1 queues a broadcast, a kernel that checks it, one that writes, a send, and a receive. It then
 * makes no call until the last of them has delivered. */
static void while_computing(void)
{
    static volatile int has_ended;
    MPI_Request requests[5];
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        OK(run("fill", ALL, words, BYTES, 7));
        MPI_Ibcast(words, COUNT, MPI_UINT32_T, 0, WORLD, &requests[0]);
        OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
        MPI_Recv(words, COUNT, MPI_UINT32_T, 1, 1, WORLD, MPI_STATUS_IGNORE);
        EXPECT(has_pattern(words, BYTES, 8));
        MPI_Send(&(int){1}, 1, MPI_INT, 1, 2, WORLD);
        return;
    }
    MPI_Ibcast(words, COUNT, MPI_UINT32_T, 0, WORLD, &requests[0]);
    requests[1] = queue(1, &requests[0], "check", 7);
    requests[2] = queue(0, NULL, "fill", 8);
    OK(MPIX_Dsp_isend_after(2, &requests[1], words, COUNT, MPI_UINT32_T, 0, 1, WORLD, &requests[3]));
    OK(MPIX_Dsp_irecv_after(1, &requests[3], (int *)&has_ended, 1, MPI_INT, 0, 2, WORLD, &requests[4]));
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    while (!has_ended)
        continue;
    OK(MPI_Waitall(5, requests, MPI_STATUSES_IGNORE));
}

static void send_pattern(uint32_t key, int count)
{
    static uint32_t pattern[COUNT + 1];
    for (uint32_t i = 0; i <= COUNT; i++)
        pattern[i] = key + i;
    MPI_Send(pattern, count, MPI_UINT32_T, 0, 0, WORLD);
}

static void behind_a_receive(void)
{
    MPI_Request receive, kernel, send;
    /* The program may wait for the receive first, or free it before it has completed. */
    for (int32_t key = 1; key <= 2; key++) {
        MPI_Irecv(words, COUNT, MPI_UINT32_T, 0, 0, WORLD, &receive);
        kernel = queue(1, &receive, "check", key);
        if (key == 2)
            MPI_Request_free(&receive);
        EXPECT(!is_complete(kernel));
        send_pattern((uint32_t)key, COUNT);
        OK(MPI_Wait(&receive, MPI_STATUS_IGNORE));
        OK(MPI_Wait(&kernel, MPI_STATUS_IGNORE));
    }

    MPI_Irecv(words, COUNT, MPI_UINT32_T, 0, 0, WORLD, &receive);
    kernel = queue(1, &receive, "fill", 5);
    OK(MPIX_Dsp_isend_after(1, &kernel, words, 1, MPI_INT, 0, 1, WORLD, &send));
    send_pattern(3, COUNT + 1);
    REFUSED(MPI_Wait(&receive, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "");
    REFUSED(MPI_Wait(&kernel, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "the kernel fill did not start");
    REFUSED(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "a message did not start");
    EXPECT(has_pattern(words, BYTES, 3));

    MPI_Irecv(words, COUNT, MPI_UINT32_T, 0, 0, WORLD, &receive);
    kernel = queue(1, &receive, "fill", 5);
    OK(MPIX_Dsp_isend_after(1, &kernel, words, 1, MPI_INT, 0, 1, WORLD, &send));
    MPI_Cancel(&send);
    EXPECT(was_cancelled(&send) && !is_complete(kernel));
    MPI_Cancel(&receive);
    EXPECT(was_cancelled(&receive) && was_cancelled(&kernel) && has_pattern(words, BYTES, 3));

    /* A null request holds nothing up, and a queued receive can be cancelled once it is posted. */
    OK(MPIX_Dsp_irecv_after(1, &kernel, words, 1, MPI_INT, 0, 1, WORLD, &receive));
    MPI_Cancel(&receive);
    EXPECT(was_cancelled(&receive));
    REFUSED(MPIX_Dsp_isend_after(0, NULL, words, 1, MPI_INT, 9, 1, WORLD, &send), MPI_ERR_RANK, "9");
}

/* The rank queues four kernels, and makes no call until the file `go` exists. */
static void unattended(void)
{
    MPI_Request requests[4];
    for (int i = 0; i < 4; i++)
        requests[i] = queue(0, NULL, i % 2 ? "check" : "fill", i / 2);
    puts("queued");
    while (access("go", F_OK) != 0)
        usleep(1000);
    OK(MPI_Waitall(4, requests, MPI_STATUSES_IGNORE));
}

/* For the hang report: a kernel that never returns, one that waits, and what is behind them. */
static void stuck(void)
{
    MPI_Request requests[4];
    int32_t arguments[] = {0, 128, 0};
    MPIX_Dsp_buffer buffer = {words, BYTES, MPIX_DSP_WRITE};
    MPIX_Dsp_offload("hang", 0, 2, NULL, 0, NULL, 0, WORLD, &requests[0]);
    MPIX_Dsp_offload("receive", 2, 1, &buffer, 1, arguments, sizeof arguments, WORLD, &requests[1]);
    requests[2] = queue(0, NULL, "fill", 0);
    MPIX_Dsp_isend_after(1, &requests[2], words, 1, MPI_INT, 0, 4, WORLD, &requests[3]);
    puts("queued");
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

/* For the profile. */
static void counted(void)
{
    for (int32_t key = 0; key < 3; key++)
        OK(run("fill", 2, words, BYTES, key));
    OK(run("check", 1, words, BYTES, 2));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(while_computing), CASE(behind_a_receive),
                                             CASE(unattended), CASE(stuck), CASE(counted), {0}};
    init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    words = allocate("ddr", BYTES);
    for (int i = 1; i < argc; i++)
        find_case(cases, argv[i])->run();
    return finish("passed");
}
