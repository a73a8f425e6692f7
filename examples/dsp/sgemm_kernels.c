/* The DSPs' side of sgemm.c. */
#include <k2dsp.h>
#include <string.h>

/* A tile of C stays in L2 while slices of A and B pass by, DEPTH thick. Together they take 512 KiB.
 * The larger the tile, the fewer times A and B are read. */
enum { TILE = 256, DEPTH = 64, FLOAT = sizeof(float) };

typedef struct {
    uint32_t rows, columns, depth, is_first;
} sizes;

typedef struct {
    uint32_t top, left, rows, columns;
} tile;

typedef struct {
    float *a, *b;
    uint32_t depth;
    k2dsp_copy_id copies[2];
} slice;

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static void fetch(slice *to, const k2dsp_call *call, tile at, uint32_t k)
{
    const sizes *size = call->arguments;
    const float *a = call->buffers[0].data, *b = call->buffers[1].data;
    to->depth = least(DEPTH, size->depth - k);
    to->copies[0] = k2dsp_copy_2d(to->a, DEPTH * FLOAT, a + at.top * size->depth + k,
                                  size->depth * FLOAT, to->depth * FLOAT, at.rows);
    to->copies[1] = k2dsp_copy_2d(to->b, TILE * FLOAT, b + k * size->columns + at.left,
                                  size->columns * FLOAT, at.columns * FLOAT, to->depth);
}

/* Two rows of C take four rows of B at a time, which spares loads and stores. */
static void multiply(float *restrict c, const float *restrict a, const float *restrict b, tile at,
                     uint32_t depth)
{
    for (uint32_t i = 0; i < at.rows; i += 2, c += 2 * TILE, a += 2 * DEPTH)
        for (uint32_t k = 0; k < depth; k += 4) {
            const float *upper = a + k, *lower = upper + DEPTH, *row = b + k * TILE;
            for (size_t j = 0; j < at.columns; j++) {
                float b0 = row[j], b1 = row[j + TILE], b2 = row[j + 2 * TILE], b3 = row[j + 3 * TILE];
                c[j] += upper[0] * b0 + upper[1] * b1 + upper[2] * b2 + upper[3] * b3;
                c[j + TILE] += lower[0] * b0 + lower[1] * b1 + lower[2] * b2 + lower[3] * b3;
            }
        }
}

/* Adds A times B to C, or sets C to it. They are buffers 0 to 2, and their sides are multiples of
 * 32. While one slice is being multiplied, EDMA fetches the next. */
static int sgemm(const k2dsp_call *call)
{
    const sizes *size = call->arguments;
    const uint32_t across = (size->columns + TILE - 1) / TILE, cores = (uint32_t)call->cores;
    float *sum = k2dsp_scratch(TILE * TILE * FLOAT);
    slice slices[2];
    uint32_t height = TILE;
    for (int side = 0; side < 2; side++) {
        slices[side].a = k2dsp_scratch(TILE * DEPTH * FLOAT);
        slices[side].b = k2dsp_scratch(DEPTH * TILE * FLOAT);
    }
    /* A small matrix gets lower tiles, so that every core has one. */
    while (height > 2 && size->rows / height * across < cores)
        height /= 2;

    for (uint32_t index = (uint32_t)call->core; index / across * height < size->rows; index += cores) {
        uint32_t top = index / across * height, left = index % across * TILE;
        tile at = {top, left, least(height, size->rows - top), least(TILE, size->columns - left)};
        float *c = (float *)call->buffers[2].data + top * size->columns + left;
        uint32_t stride = size->columns * FLOAT, row_bytes = at.columns * FLOAT;

        fetch(&slices[0], call, at, 0);
        if (size->is_first)
            memset(sum, 0, at.rows * TILE * FLOAT);
        else
            k2dsp_copy_wait(k2dsp_copy_2d(sum, TILE * FLOAT, c, stride, row_bytes, at.rows));
        for (uint32_t k = 0, side = 0; k < size->depth; k += DEPTH, side ^= 1) {
            if (k + DEPTH < size->depth)
                fetch(&slices[side ^ 1], call, at, k + DEPTH);
            k2dsp_copy_wait(slices[side].copies[0]);
            k2dsp_copy_wait(slices[side].copies[1]);
            multiply(sum, slices[side].a, slices[side].b, at, slices[side].depth);
        }
        k2dsp_copy_wait(k2dsp_copy_2d(c, stride, sum, TILE * FLOAT, row_bytes, at.rows));
    }
    return 0;
}

K2DSP_KERNELS(K2DSP_KERNEL(sgemm));
