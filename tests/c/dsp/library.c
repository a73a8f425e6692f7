/* library PART...: runs the kernels of library_kernels.c. The parts are `cores`, `copies`,
 * `messages`, `talk` and `mistakes`. */
#include "offload.h"

enum { BYTES = 6 << 20, SMALL = 32 << 10, MSMC_BYTES = 256 << 10 };

static uint32_t *words;
static int cores;

static void among_cores(void)
{
    /* Different sets of cores take turns, so that their counts of barriers differ. */
    for (int count = cores; count > 0; count /= 2) {
        run("take_turns", count, words, SMALL, 0);
        run("reduce", count, NULL, 0, 0);
    }
    run("take_turns", ALL, words, BYTES, 0);
}

static void copies(void)
{
    /* Each way in which a copy becomes PaRAM sets, and in which the cache is maintained for it. */
    static const uint32_t shapes[][3] = {{100, 100, 3},  {1000, 33, 9},     {700, 5, 300},
                                         {32768, 40, 5}, {32769, 40, 70},   {70000, 66000, 2},
                                         {2, 1, 66000},  {65536, 65536, 1}};
    uint32_t *sram = allocate("msmc", MSMC_BYTES);
    MPIX_Dsp_buffer buffers[] = {{words, BYTES, MPIX_DSP_WRITE}, {sram, MSMC_BYTES, MPIX_DSP_WRITE}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        MPI_Request request;
        MPIX_Dsp_offload("copy_rows", (int)i % cores, 1, buffers, 2, shapes[i], sizeof *shapes, WORLD,
                         &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(sram[0] == 0x04030201);
        sram[0] = 0;
    }
    MPI_Free_mem(sram);
    run("scatter", ALL, words, SMALL, 0);
    EXPECT(has_pattern(words, 21 * 4 * cores, 0));
}

static void mistakes(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    REFUSED(run("blunder", ALL, words, BYTES, 0), MPI_ERR_OTHER,
            "failed: it waits in a barrier, but DSP 1 returned 0");
    REFUSED(run("blunder", ALL, words, BYTES, 1), MPI_ERR_OTHER, "DSP 1 returned -42");
    REFUSED(run("blunder", 2, words, BYTES, 2), MPI_ERR_OTHER,
            "the kernel blunder on DSP 1 failed: it asks for 100 bytes of scratch, and 0 are left");
    REFUSED(run("blunder", 2, words, BYTES, 3), MPI_ERR_OTHER, "rows of 8 bytes overlap");
    REFUSED(run("blunder", 2, words, BYTES, 4), MPI_ERR_OTHER, "the destination of a copy, at 0x8");
    REFUSED(run("blunder", 2, words, BYTES, 5), MPI_ERR_NO_MEM, "no room for 1966080000 bytes");
    REFUSED(run("blunder", 2, words, BYTES, 6), MPI_ERR_OTHER, "0000, and so on");

    REFUSED(run("abandon_copies", 1, words, BYTES, 0), MPI_ERR_OTHER, "it gives up");
    memset(words, 0, BYTES);
    EXPECT(run("reduce", ALL, words, BYTES, 0) == MPI_SUCCESS);
    for (int word = 0; word < BYTES / 4; word++)
        EXPECT(words[word] == 0);
    EXPECT(run("scatter", ALL, words, SMALL, 0) == MPI_SUCCESS && has_pattern(words, 21 * 4 * cores, 0));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(int argc, char **argv)
{
    init();
    MPIX_Dsp_get_cores(&cores);
    words = allocate("ddr", BYTES);
    for (int part = 1; part < argc; part++) {
        if (strcmp(argv[part], "cores") == 0)
            among_cores();
        else if (strcmp(argv[part], "copies") == 0)
            copies();
        else if (strcmp(argv[part], "messages") == 0)
            run("pass_on", ALL, words, SMALL, 0);
        else if (strcmp(argv[part], "talk") == 0)
            run("talk", ALL, NULL, 0, 0);
        else
            mistakes();
    }
    MPI_Free_mem(words);
    puts("done");
    return MPI_Finalize();
}
