/* Each mistake gives an error that names it, and the rank goes on. With an argument, a core hangs. */
#include "offload.h"

enum { BYTES = 4096 };

static uint32_t *words;

static void still_works(void)
{
    static int32_t key;
    EXPECT(run("fill", ALL, words, BYTES, ++key) == MPI_SUCCESS);
    EXPECT(has_pattern(words, BYTES, (uint32_t)key));
}

static int start_receive(int32_t offset, int32_t bytes, int32_t rank, MPI_Request *request)
{
    MPIX_Dsp_buffer buffer = {words, BYTES, MPIX_DSP_WRITE};
    int32_t arguments[] = {offset, bytes, rank};
    return MPIX_Dsp_offload("receive", 0, 1, &buffer, 1, arguments, sizeof arguments, WORLD, request);
}

static int receive(int32_t offset, int32_t bytes, int32_t rank)
{
    MPI_Request request;
    EXPECT(start_receive(offset, bytes, rank, &request) == MPI_SUCCESS);
    return MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void in_the_call(void)
{
    static uint32_t ordinary[BYTES / 4];
    MPI_Request request;
    MPIX_Dsp_buffer many[9] = {{words, BYTES, 0}};
    REFUSED(run("fil", ALL, words, BYTES, 0), MPI_ERR_ARG, "the DSP image has no kernel fil");
    REFUSED(run("fill", 9, words, BYTES, 0), MPI_ERR_ARG, "on 9 DSP cores from number 0, but this");
    REFUSED(run("fill", 0, words, BYTES, 0), MPI_ERR_ARG, "on 0 DSP cores");
    REFUSED(run("fill", 1, ordinary, BYTES, 0), MPI_ERR_BUFFER,
            "buffer 0 of the kernel fill is not in DSP memory");
    REFUSED(run("check", 1, words, BYTES + 1, 0), MPI_ERR_BUFFER, "is not in DSP memory");
    REFUSED(run("fill", 1, words + 1, 128, 0), MPI_ERR_BUFFER,
            "buffer 0 of the kernel fill shares a cache line with other data: its 128 bytes start 4");
    REFUSED(run("fill", 1, words, 132, 0), MPI_ERR_BUFFER, "shares a cache line");
    REFUSED(MPIX_Dsp_offload("fill", 0, 1, many, 1, NULL, 0, WORLD, &request), MPI_ERR_ARG,
            "access is 0");
    REFUSED(MPIX_Dsp_offload("fill", 0, 1, NULL, 0, ordinary, 193, WORLD, &request), MPI_ERR_ARG,
            "193 bytes of arguments; the most is 192");
    for (int i = 0; i < 9; i++)
        many[i] = (MPIX_Dsp_buffer){words, BYTES, MPIX_DSP_READ};
    REFUSED(MPIX_Dsp_offload("fill", 0, 1, many, 9, NULL, 0, WORLD, &request), MPI_ERR_ARG,
            "9 buffers; the most is 8");
}

static void in_memory(void)
{
    void *blocks[64];
    int count = 0, code;
    while ((code = try_allocate("msmc", 256 << 10, &blocks[count])) == MPI_SUCCESS)
        count++;
    REFUSED(code, MPI_ERR_NO_MEM, "of MSMC SRAM have no room for 262144 bytes");
    EXPECT(count > 0);
    while (count > 0)
        EXPECT(MPI_Free_mem(blocks[--count]) == MPI_SUCCESS);
    EXPECT(MPI_Free_mem(allocate("msmc", 512 << 10)) == MPI_SUCCESS);

    REFUSED(try_allocate("ddr", 1500 << 20, blocks), MPI_ERR_NO_MEM, "DDR that the DSPs can see");
    REFUSED(try_allocate("l2", 8, blocks), MPI_ERR_INFO_VALUE, "must be ddr or msmc");
    REFUSED(MPIX_Dsp_register(blocks, 8, 0x880000000), MPI_ERR_BUFFER,
            "the DSPs cannot see 8 bytes at the physical address 0x8_8000_0000");
    REFUSED(MPIX_Dsp_register(words, 8, 0x830000000), MPI_ERR_BUFFER, "DSP memory already");
    REFUSED(MPIX_Dsp_deregister(words), MPI_ERR_BASE, "no block was registered");
}

static void in_a_kernel(void)
{
    static char too_long[256];
    MPI_Request request;
    REFUSED(run("refuse", ALL, NULL, 0, 0), MPI_ERR_OTHER, "the kernel refuse on DSP 1 returned -42");
    REFUSED(receive(0, 2 * BYTES, 0), MPI_ERR_BUFFER, "on DSP 0: a message is not in DSP memory");
    REFUSED(receive(0, 4, 0), MPI_ERR_BUFFER, "the room for a message shares a cache line");
    REFUSED(receive(0, 128, 7), MPI_ERR_RANK, "the kernel receive on DSP 0: there is no rank 7");

    start_receive(0, 128, 0, &request);
    REFUSED(MPI_Free_mem(words), MPI_ERR_BUFFER, "the kernel receive is still using the block");
    EXPECT(MPI_Send(too_long, sizeof too_long, MPI_BYTE, 0, 0, WORLD) == MPI_SUCCESS);
    REFUSED(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "but the buffer holds 128");

    /* A kernel that waits behind one that crashes gets fresh cores. */
    MPI_Request behind;
    start("crash", ALL, NULL, 0, 0, &request);
    start("fill", ALL, words, BYTES, 99, &behind);
    REFUSED(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER, "the kernel crash on DSP 1 crashed");
    EXPECT(MPI_Wait(&behind, MPI_STATUS_IGNORE) == MPI_SUCCESS && has_pattern(words, BYTES, 99));

    /* No receive of the stopped kernel is left to take this. */
    EXPECT(MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, 77, NULL, 0, MPI_BYTE, 0, 77, WORLD,
                        MPI_STATUS_IGNORE) == MPI_SUCCESS);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    words = allocate("ddr", BYTES);
    if (argc > 1) {
        REFUSED(run("hang", 1, NULL, 0, 0), MPI_ERR_OTHER, "the kernel hang on DSP 0 has hung");
    } else {
        in_the_call();
        still_works();
        in_memory();
        still_works();
        in_a_kernel();
    }
    still_works();
    EXPECT(MPI_Free_mem(words) == MPI_SUCCESS);
    puts("went on");
    return MPI_Finalize();
}
