/* Each function works in double precision, which a C66x has, and rounds once. So plain Taylor
 * series are accurate enough, and nothing overflows on the way. They are weak, since a program may
 * have its own, and so none calls another. */
#include "math.h"

#include <stdint.h>

#define WEAK __attribute__((weak))
#define SIGN 0x80000000u

typedef union {
    float value;
    uint32_t bits;
} float_bits;

typedef union {
    double value;
    uint64_t bits;
} double_bits;

static uint32_t bits_of(float x)
{
    return ((float_bits){.value = x}).bits;
}

static float from_bits(uint32_t bits)
{
    return ((float_bits){.bits = bits}).value;
}

static float magnitude(float x)
{
    return from_bits(bits_of(x) & ~SIGN);
}

static float with_sign(float size, float sign)
{
    return from_bits((bits_of(size) & ~SIGN) | (bits_of(sign) & SIGN));
}

static double two_to(int exponent)
{
    return ((double_bits){.bits = (uint64_t)(exponent + 1023) << 52}).value;
}

/* The largest n with 2^n <= |x|. */
static int exponent_of(double x)
{
    return (int)(((double_bits){.value = x}).bits >> 52 & 0x7FF) - 1023;
}

static float whole_part(float x)
{
    return magnitude(x) < 0x1p23f ? with_sign((float)(int32_t)x, x) : x;
}

static int is_odd(float x)
{
    return magnitude(x) < 0x1p24f && whole_part(x) == x && (int32_t)x % 2 != 0;
}

WEAK float fabsf(float x) { return magnitude(x); }
WEAK float copysignf(float size, float sign) { return with_sign(size, sign); }
WEAK float fminf(float x, float y) { return y < x || isnan(x) ? y : x; }
WEAK float fmaxf(float x, float y) { return y > x || isnan(x) ? y : x; }
WEAK float truncf(float x) { return whole_part(x); }
WEAK float floorf(float x) { return whole_part(x) > x ? whole_part(x) - 1 : whole_part(x); }
WEAK float ceilf(float x) { return whole_part(x) < x ? whole_part(x) + 1 : whole_part(x); }

WEAK float roundf(float x)
{
    float whole = whole_part(x);
    return magnitude(x - whole) >= 0.5f ? whole + with_sign(1, x) : whole;
}

WEAK float rintf(float x)
{
    float whole = whole_part(x), rest = magnitude(x - whole);
    return rest > 0.5f || (rest == 0.5f && is_odd(whole)) ? whole + with_sign(1, x) : whole;
}

/* Long division, of which every step is exact. */
WEAK float fmodf(float x, float y)
{
    double rest = magnitude(x), divisor = magnitude(y);
    if (!isfinite(x) || !(divisor > 0))
        return NAN;
    for (int shift = exponent_of(rest) - exponent_of(divisor); shift >= 0; shift--)
        if (rest >= divisor * two_to(shift))
            rest -= divisor * two_to(shift);
    return with_sign((float)rest, x);
}

WEAK float ldexpf(float x, int exponent)
{
    return (float)(x * two_to(exponent < -300 ? -300 : exponent > 300 ? 300 : exponent));
}

WEAK float frexpf(float x, int *exponent)
{
    *exponent = x == 0 || !isfinite(x) ? 0 : exponent_of(x) + 1;
    return (float)(x * two_to(-*exponent));
}

/* Newton's method for the reciprocal of the root needs no division. */
static double square_root(double x)
{
    double inverse;
    if (!(x > 0) || isinf(x))
        return x < 0 ? NAN : x;
    /* Within a factor of the root of 2. */
    inverse = two_to(-((exponent_of(x) + 1025) / 2 - 512));
    for (int step = 0; step < 7; step++)
        inverse += inverse * (0.5 - 0.5 * x * inverse * inverse);
    return x * inverse;
}

WEAK float sqrtf(float x) { return (float)square_root(x); }

WEAK float hypotf(float x, float y)
{
    return isinf(x) || isinf(y) ? INFINITY : (float)square_root((double)x * x + (double)y * y);
}

/* The sum of x^k / (first + step k)!, for k from 0. */
static double factorial_series(double x, int first, int step)
{
    static const double inverses[] = {
        1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    double sum = 0;
    for (int n = 12 + first; n >= first; n -= step)
        sum = sum * x + inverses[n];
    return sum;
}

/* The sum of x^k / (2k + 1): atanh(t) / t for x = t^2, and atan(t) / t for x = -t^2. */
static double odd_series(double x)
{
    static const double inverses[] = {1,       1. / 3,  1. / 5,  1. / 7,  1. / 9,  1. / 11,
                                      1. / 13, 1. / 15, 1. / 17, 1. / 19, 1. / 21, 1. / 23};
    double sum = 0;
    for (int k = 11; k >= 0; k--)
        sum = sum * x + inverses[k];
    return sum;
}

static double exponential(double x)
{
    int doublings;
    if (isnan(x))
        return x;
    /* Far enough beyond the range of a float. */
    x = x < -200 ? -200 : x > 200 ? 200 : x;
    doublings = (int)(x * (1 / M_LN2) + (x < 0 ? -0.5 : 0.5));
    return factorial_series(x - doublings * M_LN2, 0, 1) * two_to(doublings);
}

static double logarithm(double x)
{
    int exponent;
    if (!(x > 0) || isinf(x))
        return x == 0 ? -INFINITY : x < 0 ? NAN : x;
    exponent = exponent_of(x * M_SQRT2);
    x *= two_to(-exponent);
    x = (x - 1) / (x + 1);
    return exponent * M_LN2 + 2 * x * odd_series(x * x);
}

WEAK float expf(float x) { return (float)exponential(x); }
WEAK float exp2f(float x) { return (float)exponential(x * M_LN2); }
WEAK float logf(float x) { return (float)logarithm(x); }
WEAK float log2f(float x) { return (float)(logarithm(x) * (1 / M_LN2)); }
WEAK float log10f(float x) { return (float)(logarithm(x) * (1 / M_LN10)); }

WEAK float cbrtf(float x)
{
    return with_sign((float)exponential(logarithm(magnitude(x)) * (1. / 3)), x);
}

WEAK float powf(float x, float y)
{
    float size;
    if (y == 0 || x == 1 || (x == -1 && isinf(y)))
        return 1;
    if (x < 0 && isfinite(x) && whole_part(y) != y)
        return NAN;
    size = (float)exponential(y * logarithm(magnitude(x)));
    return is_odd(y) ? with_sign(size, x) : size;
}

static double hyperbolic_sine(double x)
{
    return x * x < 0.25 ? x * factorial_series(x * x, 1, 2) : (exponential(x) - exponential(-x)) / 2;
}

static double hyperbolic_cosine(double x)
{
    return (exponential(x) + exponential(-x)) / 2;
}

WEAK float sinhf(float x) { return (float)hyperbolic_sine(x); }
WEAK float coshf(float x) { return (float)hyperbolic_cosine(x); }
WEAK float tanhf(float x) { return (float)(hyperbolic_sine(x) / hyperbolic_cosine(x)); }

/* 32 binary digits of 2 / pi, of which the first is `first` places after the point. */
static uint32_t two_over_pi(int first)
{
    static const uint32_t words[] = {0,          0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0,
                                     0xDB629599, 0x3C439041, 0xFE5163AB, 0xDEBBC561};
    unsigned place = (unsigned)(first + 31);
    return (uint32_t)(((uint64_t)words[place / 32] << 32 | words[place / 32 + 1]) >> (32 - place % 32));
}

/* sin(|x| + quarters pi / 2). */
static double sine(float x, uint32_t quarters)
{
    double angle = magnitude(x), result;
    if (!isfinite(x))
        return NAN;
    if (angle > M_PI / 4) {
        /* The angle in quarter turns, modulo 4, with 62 places. Earlier digits of 2 / pi would add
         * only whole turns, so this is as accurate for the largest angle as for any. */
        uint64_t mantissa = (bits_of(x) & 0x7FFFFF) | 0x800000;
        int first = exponent_of(angle) - 24;
        uint64_t turns = (mantissa * two_over_pi(first) << 32) + mantissa * two_over_pi(first + 32) +
                         (mantissa * two_over_pi(first + 64) >> 32);
        quarters += (uint32_t)((turns + ((uint64_t)1 << 61)) >> 62);
        angle = (double)(int64_t)(turns << 2) * (M_PI / 2 * 0x1p-64);
    }
    result = quarters % 2 ? factorial_series(-angle * angle, 0, 2)
                          : angle * factorial_series(-angle * angle, 1, 2);
    return quarters % 4 < 2 ? result : -result;
}

/* Gives an odd function's value at x from that at |x|. */
static float odd(double value, float x)
{
    return from_bits(bits_of((float)value) ^ (bits_of(x) & SIGN));
}

WEAK float sinf(float x) { return odd(sine(x, 0), x); }
WEAK float cosf(float x) { return (float)sine(x, 1); }
WEAK float tanf(float x) { return odd(sine(x, 0) / sine(x, 1), x); }

/* The angle of a point for which neither x nor y is negative. */
static double angle_of(double y, double x)
{
    double ratio, base = 0;
    if (y > x)
        return M_PI / 2 - angle_of(x, y);
    if (y == x)
        return y == 0 ? 0 : M_PI / 4;
    ratio = y / x;
    if (ratio > M_SQRT2 - 1) {
        base = M_PI / 4;
        ratio = (ratio - 1) / (ratio + 1);
    }
    return base + ratio * odd_series(-ratio * ratio);
}

/* The same, if x may be. */
static double upper_angle_of(double y, float x)
{
    return bits_of(x) & SIGN ? M_PI - angle_of(y, magnitude(x)) : angle_of(y, x);
}

WEAK float atanf(float x) { return odd(angle_of(magnitude(x), 1), x); }
WEAK float atan2f(float y, float x) { return odd(upper_angle_of(magnitude(y), x), y); }
WEAK float asinf(float x) { return odd(angle_of(magnitude(x), square_root(1 - (double)x * x)), x); }
WEAK float acosf(float x) { return (float)upper_angle_of(square_root(1 - (double)x * x), x); }
