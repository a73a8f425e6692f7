/* libc [STEP]: the kernels' C library against the host's, for every STEP-th float.
 *
 * It is linked with a build of that library in which every name starts with `k2_`. */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;

static float from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint64_t random_bits(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

/* In units in the last place. Zeros, infinities and NaNs must be just the same. */
static double error_of(float ours, double exact)
{
    float rounded = (float)exact;
    if (isnan(exact) || isnan(ours))
        return isnan(exact) && isnan(ours) ? 0 : INFINITY;
    if (!signbit(ours) != !signbit(rounded))
        return INFINITY;
    if (isinf(rounded) || exact == 0)
        return ours == rounded ? 0 : INFINITY;
    return fabs(ours - exact) / fmax(ldexp(1, ilogb(exact) - 23), FLT_TRUE_MIN);
}

static const float special[] = {0,    0.5f,   1,       1.5f,    2,       2.5f,         3,
                                1e3f, 0x1p23f, 0x1p24f, FLT_MIN, FLT_MAX, FLT_TRUE_MIN, 0.49999997f,
                                1.5707964f, 0x1.f37c8ap+95f, INFINITY, NAN};
enum { SPECIALS = 2 * sizeof special / sizeof *special };

static float special_at(int index)
{
    return index % 2 ? -special[index / 2] : special[index / 2];
}

static void check(const char *name, double worst, double limit, float x, float y)
{
    printf("%s: %.4f ulp at %a, %a%s\n", name, worst, x, y, worst > limit ? ": too much" : "");
    failures += worst > limit;
}

static void unary(const char *name, float ours(float), double exact(double), double limit, long step)
{
    double worst = 0;
    float at = 0;
    for (int64_t bits = -SPECIALS * step; bits <= UINT32_MAX; bits += step) {
        float x = bits < 0 ? special_at((int)(-bits / step - 1)) : from_bits((uint32_t)bits);
        double error = error_of(ours(x), exact(isnan(x) ? NAN : x));
        if (error > worst)
            worst = error, at = x;
    }
    check(name, worst, limit, at, 0);
}

static void binary(const char *name, float ours(float, float), double exact(double, double),
                   double limit, long step)
{
    double worst = 0;
    float at[2] = {0, 0};
    for (int64_t i = -SPECIALS * SPECIALS; i < UINT32_MAX / step; i++) {
        /* Every other pair is of moderate size, or most powers would overflow. */
        uint32_t kept = i % 2 ? UINT32_MAX : 0x83FFFFFF, set = i % 2 ? 0 : 0x40000000;
        float x = from_bits(((uint32_t)random_bits() & kept) | set) / 16;
        float y = from_bits(((uint32_t)random_bits() & kept) | set) / 16;
        if (i < 0)
            x = special_at((int)(-i - 1) / SPECIALS), y = special_at((int)(-i - 1) % SPECIALS);
        /* Either zero may be the lesser. */
        if (x == 0 && y == 0 && (exact == fmin || exact == fmax))
            continue;
        double error = error_of(ours(x, y), exact(x, y));
        if (error > worst)
            worst = error, at[0] = x, at[1] = y;
    }
    check(name, worst, limit, at[0], at[1]);
}

float k2_frexpf(float, int *), k2_ldexpf(float, int);

static float split_and_scale(float x)
{
    int exponent, expected;
    float fraction = k2_frexpf(x, &exponent);
    failures += isfinite(x) && (fraction != frexpf(x, &expected) || exponent != expected);
    return k2_ldexpf(fraction, exponent - 30);
}

static double scale(double x)
{
    return ldexp(x, -30);
}

#define UNARY(name, limit)      \
    float k2_##name##f(float);  \
    unary(#name "f", k2_##name##f, name, limit, step)
#define BINARY(name, limit)           \
    float k2_##name##f(float, float); \
    binary(#name "f", k2_##name##f, name, limit, step)

static void mathematics(long step)
{
    UNARY(fabs, 0); UNARY(trunc, 0); UNARY(floor, 0); UNARY(ceil, 0); UNARY(round, 0);
    UNARY(rint, 0); UNARY(sqrt, 0.5);
    BINARY(copysign, 0); BINARY(fmin, 0); BINARY(fmax, 0); BINARY(fmod, 0);
    unary("frexpf and ldexpf", split_and_scale, scale, 0.5, step);
    UNARY(cbrt, 0.51); UNARY(exp, 0.51); UNARY(exp2, 0.51); UNARY(log, 0.51); UNARY(log2, 0.51);
    UNARY(log10, 0.51); UNARY(sin, 0.51); UNARY(cos, 0.51); UNARY(tan, 0.51); UNARY(asin, 0.51);
    UNARY(acos, 0.51); UNARY(atan, 0.51); UNARY(sinh, 0.51); UNARY(cosh, 0.51); UNARY(tanh, 0.51);
    BINARY(hypot, 0.51); BINARY(pow, 0.51); BINARY(atan2, 0.51);
}

int k2_snprintf(char *, size_t, const char *, ...);

#define SAME_TEXT(room, ...)                                                        \
    do {                                                                            \
        char ours[1200] = "", theirs[1200] = "";                                    \
        if (k2_snprintf(ours, room, __VA_ARGS__) != snprintf(theirs, room, __VA_ARGS__) || \
            strcmp(ours, theirs) != 0)                                              \
            printf("line %d: [%s] is not [%s]\n", __LINE__, ours, theirs), failures++; \
    } while (0)

static void formatting(void)
{
    static const double numbers[] = {0, -0., 0.5, 1.5, 2.5, 0.05, 9.9999995, 99999.95, 1e-5, 1e-4,
                                     1e6, 0.000099999999, DBL_MAX, DBL_MIN, DBL_TRUE_MIN,
                                     0x1.fffffffffffffp-1022, INFINITY, NAN};
    const int count = sizeof numbers / sizeof *numbers;
    for (int i = 0; i < 20000; i++) {
        char format[20] = "%", *next = format + 1;
        for (const char *flag = "-+ #0"; *flag; flag++)
            if (random_bits() % 4 == 0)
                *next++ = *flag;
        int width = (int)(random_bits() % 40) - 10, precision = (int)(random_bits() % 24) - 4;
        uint64_t bits = random_bits(), integer = i % 8 ? bits >> bits % 64 : 0;
        double number = i % 3 ? numbers[bits % (uint64_t)count] : (double)(int16_t)bits / 1024;
        if (i % 7 == 0)
            memcpy(&number, &bits, sizeof number);
        sprintf(next, "*.*%c", "eEfFgG"[random_bits() % 6]);
        /* glibc drops the zeros of %#g when rounding takes a number to the next power of ten. */
        if (!strchr(format, '#') || !strpbrk(next, "gG") || i % 3 == 0)
            SAME_TEXT(1200, format, width, precision, number);
        sprintf(next, "*.*ll%c", "diuoxX"[random_bits() % 6]);
        SAME_TEXT(1200, format, width, precision, (long long)integer);
    }
    SAME_TEXT(99, "%d %hhd %hu %ld %zu %jd %lld", INT_MIN, 200, -1, LONG_MIN, SIZE_MAX, INTMAX_MAX,
              LLONG_MIN);
    SAME_TEXT(99, "%5s|%-5s|%.2s|%c%3c|%%|%p|%Lg|%.f", "a", "b", "cde", 'f', 'g', (void *)&failures,
              1.5L, 2.5);
    for (volatile size_t room = 0; room < 8; room++)
        SAME_TEXT(room, "%d", 12345);
}

void *k2_memmove(void *, const void *, size_t), *k2_memset(void *, int, size_t);
int k2_memcmp(const void *, const void *, size_t), k2_strcmp(const char *, const char *);
size_t k2_strlen(const char *);

static void strings(void)
{
    for (int i = 0; i < 20000; i++) {
        char ours[64] __attribute__((aligned(8))) = "", theirs[64];
        size_t to = random_bits() % 17, from = random_bits() % 17, bytes = random_bits() % 40;
        for (int at = 0; at < 63; at++)
            ours[at] = (char)random_bits();
        memcpy(theirs, ours, sizeof ours);
        failures += k2_memmove(ours + to, ours + from, bytes) != ours + to;
        memmove(theirs + to, theirs + from, bytes);
        k2_memset(ours + from, i, bytes / 2);
        memset(theirs + from, i, bytes / 2);
        failures += memcmp(ours, theirs, sizeof ours) != 0 || k2_strlen(ours) != strlen(ours);
        failures += (k2_memcmp(ours + to, ours, bytes) < 0) != (memcmp(ours + to, ours, bytes) < 0);
        failures += (k2_strcmp(ours + to, ours) > 0) != (strcmp(ours + to, ours) > 0);
    }
}

int main(int argc, char **argv)
{
    mathematics(argc > 1 ? atol(argv[1]) : 100003);
    formatting();
    strings();
    printf("%d failures\n", failures);
    return failures != 0;
}
