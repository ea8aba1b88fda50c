/* Operands of products are held in 32-bit words, of one fp32, two bf16 or four int8 values that follow each other
   along the sum. */
#pragma once
#include <immintrin.h>
#include "common.h"

#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 4 };
#elif defined(__AVX2__) && defined(__FMA__)
enum { LANES = 8, VECTORS = 2 };
#else
#error "the kernels need AVX2 and FMA"
#endif
enum { FP32 = 1, BF16 = 2, INT8 = 4 }; /* values in a word */

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Word __attribute__((may_alias));

/* With the intrinsics for these instructions, gcc copies every sum at every step, which halves the speed. */
#define ADD_BY(instruction, sum, a, b) __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define ADD_FP32(sum, a, b) sum += (Floats)(a) * (Floats)(b)
#if defined(__AVX512BF16__)
#define ADD_BF16(sum, a, b) ADD_BY("vdpbf16ps", sum, a, b)
#endif
#if defined(__AVX512VNNI__)
#define ADD_INT8(sum, a, b) ADD_BY("vpdpbusd", sum, a, b)
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
#define ADD_INT8(sum, a, b) ADD_BY("%{vex%} vpdpbusd", sum, a, b)
#endif

/* Each row has a scale of its own, which is returned. The instruction wants this side unsigned: 128 stands for 0. */
static float stage_int8(const float *from, long depth, uint8_t *to) {
    float top = 0, poison = 0;
    REDUCE(max : top, k, depth) top = fabsf(from[k]) > top ? fabsf(from[k]) : top;
    REDUCE(+ : poison, k, depth) poison += from[k] * 0;
    float factor = top > 1e-30f ? 127 / top : 0;
    EACH(k, depth) to[k] = bits_of(from[k] * factor + (0x1.8p23f + 128));
    memset(to + depth, 128, -depth & 3);
    return top / 127 + poison;
}
