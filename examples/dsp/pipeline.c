/* pipeline [N]: finds the tones in frames of N x N samples that an FPGA streams to the DSPs.
 *
 * Channel r of the FPGA sends rank r its rows of each frame, straight into DSP memory. From there
 * it is as in fft.c: the DSPs transform the rows, the ranks turn the corner, and the DSPs transform
 * the columns. No A15 copies a sample. tones.c makes samples, and pipeline.json is the wiring. */
#include "fft.h"

enum { CHANNEL_BYTES = 0x40, BUFFERS = 2, MOST_RANKS = 64, MOST_TONES = 8 };

static int n, rank, ranks, part; /* a rank has `part` rows, and then as many columns */

/* As MPI_Alltoall, except that a DSP moves the block that stays here. An A15 would copy it. */
static void turn_corner(float complex *to, const float complex *from)
{
    int block = part * part, counts[MOST_RANKS], starts[MOST_RANKS];
    MPI_Aint bytes = (MPI_Aint)sizeof *to * block;
    MPIX_Dsp_buffer own[] = {{from + rank * block, bytes, MPIX_DSP_READ},
                             {to + rank * block, bytes, MPIX_DSP_WRITE}};
    MPI_Request copy;
    MPIX_Dsp_offload("copy", 0, 1, own, 2, NULL, 0, MPI_COMM_WORLD, &copy);
    for (int peer = 0; peer < ranks; peer++) {
        counts[peer] = peer == rank ? 0 : block;
        starts[peer] = peer * block;
    }
    MPI_Alltoallv(from, counts, starts, MPI_C_FLOAT_COMPLEX, to, counts, starts, MPI_C_FLOAT_COMPLEX,
                  MPI_COMM_WORLD);
    MPI_Wait(&copy, MPI_STATUS_IGNORE);
}

static float power(float complex bin)
{
    return crealf(bin) * crealf(bin) + cimagf(bin) * cimagf(bin);
}

/* Has rank 0 print the bins that stand far above the mean. Noise does so once in 10^17 bins. */
static void print_tones(const float complex *spectrum, int frame)
{
    int own[MOST_TONES], all[MOST_RANKS * MOST_TONES], found = 0;
    double mean = 0;
    for (int bin = 0; bin < n * part; bin++)
        mean += power(spectrum[bin]) / ((double)n * part);
    for (int bin = 0; bin < n * part && found < MOST_TONES; bin++)
        if (power(spectrum[bin]) > 40 * mean)
            own[found++] = bin / part * n + rank * part + bin % part;
    while (found < MOST_TONES)
        own[found++] = -1;
    MPI_Gather(own, MOST_TONES, MPI_INT, all, MOST_TONES, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < ranks * MOST_TONES; i++)
        if (all[i] >= 0)
            printf("frame %d has a tone at row %d, column %d\n", frame, all[i] / n, all[i] % n);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    n = argc > 1 ? atoi(argv[1]) : 256;
    if (n < 1 || n > 4096 || (n & (n - 1)) != 0 || n % (16 * ranks) != 0 || ranks > MOST_RANKS) {
        if (rank == 0)
            fprintf(stderr, "N must be a power of two up to 4096, and a multiple of %d; "
                            "there may be %d ranks\n", 16 * ranks, MOST_RANKS);
        MPI_Finalize();
        return 2;
    }
    part = n / ranks;
    size_t bytes = sizeof(float complex) * part * n;
    float complex *a = dsp_memory(bytes), *b = dsp_memory(bytes), *samples;

    /* An overrun is an error, which the default handler makes fatal. */
    MPIX_Endpoint fpga;
    MPIX_Ring ring;
    MPIX_Endpoint_open("fpga", MPI_COMM_WORLD, &fpga);
    MPIX_Ring_open(fpga, CHANNEL_BYTES * rank, BUFFERS, (MPI_Aint)bytes, MPI_INFO_NULL, &ring);
    for (int frame = 0;; frame++) {
        MPI_Request request;
        MPI_Status status;
        int count;
        MPIX_Ring_next(ring, &samples, &request);
        MPI_Wait(&request, &status);
        MPI_Get_count(&status, MPI_C_FLOAT_COMPLEX, &count);
        MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
        if (count < part * n)
            break; /* a channel has ended */

        fft_rows(b, samples, n, part, 1);
        MPIX_Ring_release(ring, samples);
        turn_corner(a, b);
        fft_rows(b, a, n, part, ranks);
        print_tones(b, frame);
    }
    MPIX_Ring_close(&ring);
    MPIX_Endpoint_close(&fpga);

    report_traffic(rank);
    MPI_Free_mem(a);
    MPI_Free_mem(b);
    MPI_Finalize();
    return 0;
}
