/* The DSPs' side of fft.c and pipeline.c. */
#include <k2dsp.h>
#include <math.h>

typedef struct {
    float re, im;
} complex;

/* The rows that are transformed together. For 4096 points, four buffers then take 512 KiB. */
enum { BATCH = 4 };

/* Transforms BATCH rows of n points into the columns of `out`. `roots` has exp(-2 pi i k / n). */
static void transform(complex (*restrict out)[BATCH], const complex *restrict in,
                      const complex *restrict roots, uint32_t n)
{
    for (uint32_t i = 0, reversed = 0; i < n; i++) {
        uint32_t bit = n / 2;
        for (uint32_t row = 0; row < BATCH; row++)
            out[reversed][row] = in[row * n + i];
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
    }
    for (uint32_t half = 1, step = n / 2; half < n; half *= 2, step /= 2)
        for (uint32_t group = 0; group < n; group += 2 * half)
            for (uint32_t k = 0; k < half; k++) {
                complex *restrict even = out[group + k], *restrict odd = out[group + k + half];
                complex root = roots[k * step];
                for (uint32_t row = 0; row < BATCH; row++) {
                    complex a = even[row], b = odd[row];
                    complex t = {b.re * root.re - b.im * root.im, b.re * root.im + b.im * root.re};
                    even[row] = (complex){a.re + t.re, a.im + t.im};
                    odd[row] = (complex){a.re - t.re, a.im - t.im};
                }
            }
}

typedef struct {
    uint32_t n, rows, blocks;
} sizes;

/* Starts to gather a batch. Buffer 0 holds the matrix as `blocks` runs of columns, end to end. */
static void fetch(k2dsp_copy_id copies[BATCH], complex *to, const k2dsp_call *call, uint32_t first)
{
    const sizes *size = call->arguments;
    const complex *matrix = call->buffers[0].data;
    uint32_t width = size->n / size->blocks, bytes = width * sizeof *to;
    for (uint32_t row = 0; row < BATCH; row++)
        copies[row] = k2dsp_copy_2d(to + row * size->n, bytes, matrix + (first + row) * width,
                                    size->rows * bytes, bytes, size->blocks);
}

/* Transforms each row of buffer 0 into a column of buffer 1. While one batch is being transformed,
 * EDMA fetches the next and stores the last. */
static int fft_rows(const k2dsp_call *call)
{
    const sizes *size = call->arguments;
    const uint32_t n = size->n, run = BATCH * sizeof(complex);
    complex *result = call->buffers[1].data, *roots = k2dsp_scratch(n / 2 * sizeof *roots);
    void *in[2] = {k2dsp_scratch(n * run), k2dsp_scratch(n * run)};
    void *out[2] = {k2dsp_scratch(n * run), k2dsp_scratch(n * run)};
    k2dsp_copy_id fetches[BATCH], stores[2] = {K2DSP_NO_COPY, K2DSP_NO_COPY};
    k2dsp_range mine = k2dsp_share(call, 0, size->rows, sizeof *result);
    if (mine.first == mine.end)
        return 0;

    fetch(fetches, in[0], call, mine.first);
    for (uint32_t k = 0; k < n / 2; k++) {
        float angle = (float)(-2 * M_PI * k / n);
        roots[k] = (complex){cosf(angle), sinf(angle)};
    }
    for (uint32_t first = mine.first, side = 0; first < mine.end; first += BATCH, side ^= 1) {
        for (uint32_t row = 0; row < BATCH; row++)
            k2dsp_copy_wait(fetches[row]);
        if (first + BATCH < mine.end)
            fetch(fetches, in[side ^ 1], call, first + BATCH);
        k2dsp_copy_wait(stores[side]);
        transform(out[side], in[side], roots, n);
        stores[side] =
            k2dsp_copy_2d(result + first, size->rows * sizeof *result, out[side], run, run, n);
    }
    return 0;
}

/* Copies buffer 0 to buffer 1, by EDMA. */
static int copy(const k2dsp_call *call)
{
    k2dsp_range mine = k2dsp_share(call, 0, call->buffers[0].bytes, 1);
    char *to = call->buffers[1].data, *from = call->buffers[0].data;
    if (mine.first < mine.end)
        k2dsp_copy(to + mine.first, from + mine.first, mine.end - mine.first);
    return 0;
}

K2DSP_KERNELS(K2DSP_KERNEL(fft_rows), K2DSP_KERNEL(copy));
