/* The DSPs' side of scale.c, scale.rs and ../nbody.c. */
#include <k2dsp.h>

/* Multiplies a buffer of floats by the argument. */
static int scale(const k2dsp_call *call)
{
    float *values = call->buffers[0].data;
    const float *factor = call->arguments;
    k2dsp_range mine = k2dsp_share(call, 0, call->buffers[0].bytes / sizeof *values, sizeof *values);
    for (uint32_t i = mine.first; i < mine.end; i++)
        values[i] *= *factor;
    return 0;
}

typedef union {
    double value;
    uint64_t bits;
} number;

/* The root of a positive, normal number, rounded as an A15 rounds it. A C66x has only estimates. */
static double square_root(double value)
{
    const uint64_t one = (uint64_t)1 << 52;
    number square = {value}, root;
    root.bits = (square.bits >> 1) + 1023 * (one / 2);
    for (int i = 0; i < 4; i++)
        root.value = (root.value + value / root.value) / 2;

    /* That may be one unit out in the last place. Go up from below until little is left over. */
    for (root.bits -= 2;; root.bits++) {
        uint64_t digits = root.bits % one + one;
        int shift = (int)(square.bits / one) - 2 * (int)(root.bits / one) + 1075;
        if ((int64_t)(((square.bits % one + one) << shift) - digits * digits) <= (int64_t)digits)
            return root.value;
    }
}

typedef struct {
    double x, y, z;
} vector;

/* Buffer 0 has every body's position, and buffer 1 takes the accelerations of some. */
static int forces(const k2dsp_call *call)
{
    const struct {
        double softening;
        uint32_t first, last;
    } *asked = call->arguments;
    const vector *position = call->buffers[0].data;
    vector *acceleration = call->buffers[1].data;
    uint32_t bodies = call->buffers[0].bytes / sizeof *position;
    k2dsp_range mine = k2dsp_share(call, asked->first, asked->last, sizeof *acceleration);

    for (uint32_t i = mine.first; i < mine.end; i++) {
        vector sum = {0, 0, 0};
        for (uint32_t j = 0; j < bodies; j++) {
            double x = position[j].x - position[i].x;
            double y = position[j].y - position[i].y;
            double z = position[j].z - position[i].z;
            double squared = x * x + y * y + z * z + asked->softening;
            double pull = 1 / (bodies * squared * square_root(squared));
            sum = (vector){sum.x + pull * x, sum.y + pull * y, sum.z + pull * z};
        }
        acceleration[i] = sum;
    }
    return 0;
}

K2DSP_KERNELS(K2DSP_KERNEL(scale), K2DSP_KERNEL(forces));
