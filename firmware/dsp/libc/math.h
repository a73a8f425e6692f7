/* What a kernel has of <math.h>: single precision, to within one unit in the last place. Nothing
 * sets errno. A C66x takes a denormal number for zero. */
#ifndef K2DSP_MATH_H
#define K2DSP_MATH_H

#define M_E 2.71828182845904523536
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_SQRT2 1.41421356237309504880

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)

/* These are exact, or correctly rounded. */
float fabsf(float x);
float copysignf(float size, float sign);
float fminf(float x, float y);
float fmaxf(float x, float y);
float truncf(float x);
float floorf(float x);
float ceilf(float x);
float roundf(float x);
float rintf(float x);
float fmodf(float x, float y);
float ldexpf(float x, int exponent);
float frexpf(float x, int *exponent);
float sqrtf(float x);

float cbrtf(float x);
float hypotf(float x, float y);
float expf(float x);
float exp2f(float x);
float logf(float x);
float log2f(float x);
float log10f(float x);
float powf(float x, float y);
float sinf(float x);
float cosf(float x);
float tanf(float x);
float asinf(float x);
float acosf(float x);
float atanf(float x);
float atan2f(float y, float x);
float sinhf(float x);
float coshf(float x);
float tanhf(float x);

#endif
