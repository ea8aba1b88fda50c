/* Arithmetic that the compiler can vectorise. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t i64; /* of every size, index and id; a `long` has only 32 bits on Windows */

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#undef min
#else
#define EXPORT
#endif
#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define EACH(j, n) PRAGMA(omp simd) for (i64 j = 0; j < (n); j++)
#define REDUCE(how, j, n) PRAGMA(omp simd reduction(how)) for (i64 j = 0; j < (n); j++)
#define NORM_EPSILON 1e-6f

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define AT(address) (*(Floats *)(address))

#ifdef __clang__
#define SHUFFLE(Indices, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Indices, a, b, ...) __builtin_shuffle(a, b, (Indices){__VA_ARGS__})
#endif

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 ceil_div(i64 whole, i64 part) { return (whole + part - 1) / part; }
INLINE uint32_t bits_of(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE float from_bits(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }

/* Searches the sorted nodes from `low` up to `high` of a prefix tree. Each has `size` bytes, and begins with a symbol.
   Returns the first whose symbol is at least `symbol`, or else `high`. */
INLINE i64 first_symbol_from(const void *nodes, i64 size, i64 low, i64 high, uint32_t symbol) {
    while (low < high) {
        i64 middle = (low + high) / 2;
        uint32_t own;
        memcpy(&own, (const char *)nodes + middle * size, sizeof own);
        if (own < symbol) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Computes exp(x) as 2^n times a Taylor series of the remainder, accurate to 2e-7.
   Clamping x avoids denormals, and lets NaN through. */
INLINE float exponential(float x) {
    x = x < -60.f ? -60.f : x;
    x = x > 60.f ? 60.f : x;
    float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    float r = x - n * 0.693147181f;
    float series = 1 + r * (1 + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return series * from_bits((bits_of(shifted) + 127) << 23);
}

/* Computes log(x) for positive normal numbers, accurate to 2e-7. NaN stays NaN.
   It uses a series in (m - 1) / (m + 1), for a mantissa m near 1. */
INLINE float logarithm(float x) {
    int32_t n = (int32_t)(bits_of(x) - bits_of(0.70710678f)) >> 23;
    float m = from_bits(bits_of(x) - ((uint32_t)n << 23)), r = (m - 1) / (m + 1), s = r * r;
    return n * 0.693147181f + 2 * r * (1 + s * (1.f / 3 + s * (1.f / 5 + s * (1.f / 7 + s * (1.f / 9))))) + x * 0;
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
INLINE float fast_tanh(float x) { return 1 - 2 / (1 + exponential(2 * x)); }

/* Reductions use explicit vectors, because gcc finishes its own by adding the lanes one at a time.
   `SWAPPED` exchanges the lanes that are `d` apart. */
#if LANES == 16
#define SWAPPED(v, d) SHUFFLE(Words, v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d, \
                              8 ^ d, 9 ^ d, 10 ^ d, 11 ^ d, 12 ^ d, 13 ^ d, 14 ^ d, 15 ^ d)
#define FOLD(v, join) v = join(v, SWAPPED(v, 8)), v = join(v, SWAPPED(v, 4)), FOLD_FOUR(v, join)
#elif LANES == 8
#define SWAPPED(v, d) SHUFFLE(Words, v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d, 4 ^ d, 5 ^ d, 6 ^ d, 7 ^ d)
#define FOLD(v, join) v = join(v, SWAPPED(v, 4)), FOLD_FOUR(v, join)
#else
#define SWAPPED(v, d) SHUFFLE(Words, v, v, 0 ^ d, 1 ^ d, 2 ^ d, 3 ^ d)
#define FOLD(v, join) FOLD_FOUR(v, join)
#endif
#define FOLD_FOUR(v, join) v = join(v, SWAPPED(v, (2))), v = join(v, SWAPPED(v, 1))

INLINE Floats plus(Floats a, Floats b) { return a + b; }
INLINE Floats larger(Floats a, Floats b) { return (Floats)(((b > a) & (Words)b) | (~(b > a) & (Words)a)); }
INLINE float sum_of_lanes(Floats v) { return FOLD(v, plus), v[0]; }

/* Sets `sum` to the sum of TERM(LOAD, j) over j < n, where LOAD reads a vector or a float. */
#define ONE(address) (*(address))
#define SUM_OVER(sum, n, TERM)                                                                                 \
    do {                                                                                                       \
        Floats s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};                                                         \
        i64 j = 0;                                                                                             \
        for (; j + 4 * LANES <= (n); j += 4 * LANES) {                                                         \
            s0 += TERM(AT, j), s1 += TERM(AT, j + LANES);                                                      \
            s2 += TERM(AT, j + 2 * LANES), s3 += TERM(AT, j + 3 * LANES);                                      \
        }                                                                                                      \
        for (; j + LANES <= (n); j += LANES) s0 += TERM(AT, j);                                                \
        sum = sum_of_lanes((s0 + s1) + (s2 + s3));                                                             \
        for (; j < (n); j++) sum += TERM(ONE, j);                                                              \
    } while (0)

INLINE float dot(const float *x, const float *y, i64 n) {
    float sum;
#define PRODUCT(LOAD, j) LOAD(x + j) * LOAD(y + j)
    SUM_OVER(sum, n, PRODUCT);
    return sum;
}

/* Returns the sum of x - shift. */
INLINE float sum_of(const float *x, float shift, i64 n) {
    float sum;
#define SHIFTED(LOAD, j) (LOAD(x + j) - shift)
    SUM_OVER(sum, n, SHIFTED);
    return sum;
}

INLINE float sum_of_squares(const float *x, float shift, i64 n) {
    float sum;
#define SQUARE(LOAD, j) SHIFTED(LOAD, j) * SHIFTED(LOAD, j)
    SUM_OVER(sum, n, SQUARE);
    return sum;
}

/* Returns the maximum, ignoring NaN. */
INLINE float largest(const float *x, i64 n) {
    float top = -INFINITY;
    if (n < LANES) {
        for (i64 j = 0; j < n; j++) top = x[j] > top ? x[j] : top;
        return top;
    }
    Floats even = (Floats){0} + top, odd = larger(even, AT(x + n - LANES));
    i64 j = 0;
    for (; j + 2 * LANES <= n; j += 2 * LANES) even = larger(even, AT(x + j)), odd = larger(odd, AT(x + j + LANES));
    if (j + LANES <= n) even = larger(even, AT(x + j));
    even = larger(even, odd);
    return FOLD(even, larger), even[0];
}

/* Writes exp(x - top), and returns the sum. `exps` may be `x`. */
INLINE float exponentials(const float *x, float top, float *exps, i64 n) {
    EACH(j, n) exps[j] = exponential(x[j] - top);
    return sum_of(exps, 0, n);
}

/* Scales x to mean 0 and variance 1, and returns 1 / its standard deviation. The output `unit` may be `x`. */
INLINE float standardize(const float *x, float *unit, i64 n) {
    float share = 1.f / n, mean = sum_of(x, 0, n) * share;
    float factor = 1 / sqrtf(sum_of_squares(x, mean, n) * share + NORM_EPSILON);
    EACH(j, n) unit[j] = (x[j] - mean) * factor;
    return factor;
}

/* Runs a layer norm's backward pass. `dx` may be `dy`.
   It adds to `dgain`, and to the offset's gradient, which starts `apart` floats after `dgain`. */
INLINE void norm_backward(const float *dy, const float *unit, float factor, const float *gain, float *dx, float *dgain,
                          i64 apart, i64 n) {
    EACH(j, n) {
        float grad = dy[j];
        dgain[j] += grad * unit[j], dgain[apart + j] += grad;
        dx[j] = grad * gain[j];
    }
    float share = 1.f / n, mean = sum_of(dx, 0, n) * share, slope = dot(dx, unit, n) * share;
    EACH(j, n) dx[j] = factor * (dx[j] - mean - unit[j] * slope);
}
