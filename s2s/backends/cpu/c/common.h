/* Arithmetic that the compiler can vectorise. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define EACH(j, n) PRAGMA(omp simd) for (long j = 0; j < (n); j++)
#define REDUCE(how, j, n) PRAGMA(omp simd reduction(how)) for (long j = 0; j < (n); j++)
#define SUM2(x, y, j, n) PRAGMA(omp simd reduction(+ : x, y)) for (long j = 0; j < (n); j++)
#define NORM_EPSILON 1e-6f

INLINE long min(long a, long b) { return a < b ? a : b; }
INLINE long ceil_div(long whole, long part) { return (whole + part - 1) / part; }
INLINE uint32_t bits_of(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE float from_bits(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }

/* 2^n times a Taylor series of the rest, good to 2e-7. The bounds keep denormals away, and let NaN through. */
INLINE float exponential(float x) {
    x = x < -60.f ? -60.f : x;
    x = x > 60.f ? 60.f : x;
    float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    float r = x - n * 0.693147181f;
    float series = 1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return series * from_bits((bits_of(shifted) + 127) << 23);
}

/* For normal numbers above 0, good to 2e-7; NaN stays NaN. A series in (m - 1) / (m + 1), for a mantissa m near 1. */
INLINE float logarithm(float x) {
    int32_t n = (int32_t)(bits_of(x) - bits_of(0.70710678f)) >> 23;
    float m = from_bits(bits_of(x) - ((uint32_t)n << 23)), r = (m - 1) / (m + 1), s = r * r;
    return n * 0.693147181f + 2 * r * (1 + s * (1.f / 3 + s * (1.f / 5 + s * (1.f / 7 + s * (1.f / 9))))) + x * 0;
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
INLINE float fast_tanh(float x) { return 1 - 2 / (1 + exponential(2 * x)); }

INLINE float dot(const float *x, const float *y, long n) {
    float sum = 0;
    REDUCE(+ : sum, j, n) sum += x[j] * y[j];
    return sum;
}

INLINE float largest(const float *x, long n) {
    float top = -INFINITY;
    REDUCE(max : top, j, n) top = x[j] > top ? x[j] : top;
    return top;
}

/* To mean 0 and variance 1; `unit` may be `x`. Returns the factor. */
static float standardize(const float *x, float *unit, long n) {
    float mean = 0, square = 0;
    REDUCE(+ : mean, j, n) mean += x[j];
    mean /= n;
    REDUCE(+ : square, j, n) square += (x[j] - mean) * (x[j] - mean);
    float factor = 1 / sqrtf(square / n + NORM_EPSILON);
    EACH(j, n) unit[j] = (x[j] - mean) * factor;
    return factor;
}

/* A layer norm's backward; `dx` may be `dy`. Adds to `dgain`, and to the offset's gradient `apart` floats after it. */
static void norm_backward(const float *dy, const float *unit, float factor, const float *gain, float *dx, float *dgain,
                          long apart, long n) {
    float mean = 0, slope = 0;
    SUM2(mean, slope, j, n) {
        dgain[j] += dy[j] * unit[j];
        dgain[apart + j] += dy[j];
        mean += dy[j] * gain[j];
        slope += dy[j] * gain[j] * unit[j];
    }
    mean /= n, slope /= n;
    EACH(j, n) dx[j] = factor * (dy[j] * gain[j] - mean - unit[j] * slope);
}
