/* The operands of matrix products are stored in 32-bit words. A word holds one fp32, two bf16 or four int8 values
   that are consecutive along the summed dimension. */
#pragma once
#include "kernel.h"

/* A tile of a product has VECTORS vectors in each row: 4 with 32 registers, and 2 with 16. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTORS 4
#else
#define VECTORS 2
#endif
enum { FP32 = 1, BF16 = 2, INT8 = 4 }; /* values in a word */

typedef int32_t Word __attribute__((may_alias));
typedef int32_t Four __attribute__((vector_size(16), aligned(4), may_alias));

/* cpu.c detects whether the CPU has these instructions. They are in assembly because, with intrinsics, gcc copies
   every accumulator at every step. */
#define ADD_BY(instruction, sum, a, b) __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define ADD_FP32(sum, a, b) sum += (Floats)(a) * (Floats)(b)
#if defined(__AVX512F__) && (__GNUC__ >= 10 || __clang_major__ >= 9)
#define ADD_BF16(sum, a, b) ADD_BY("vdpbf16ps", sum, a, b)
#endif
#if defined(__AVX512F__)
#define ADD_INT8(sum, a, b) ADD_BY("vpdpbusd", sum, a, b)
#elif defined(__AVX2__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define ADD_INT8(sum, a, b) ADD_BY("%{vex%} vpdpbusd", sum, a, b)
#endif

INLINE void transpose_four(Four *rows) {
    Four low01 = SHUFFLE(Four, rows[0], rows[1], 0, 4, 1, 5), high01 = SHUFFLE(Four, rows[0], rows[1], 2, 6, 3, 7);
    Four low23 = SHUFFLE(Four, rows[2], rows[3], 0, 4, 1, 5), high23 = SHUFFLE(Four, rows[2], rows[3], 2, 6, 3, 7);
    rows[0] = SHUFFLE(Four, low01, low23, 0, 1, 4, 5), rows[1] = SHUFFLE(Four, low01, low23, 2, 3, 6, 7);
    rows[2] = SHUFFLE(Four, high01, high23, 0, 1, 4, 5), rows[3] = SHUFFLE(Four, high01, high23, 2, 3, 6, 7);
}

/* Quantises a row to int8, and returns its scale. The instruction needs this operand unsigned, so 128 stands for 0. */
static float stage_int8(const float *from, i64 depth, uint8_t *to) {
    float top = 0, poison = 0;
    REDUCE(max : top, k, depth) top = fabsf(from[k]) > top ? fabsf(from[k]) : top;
    REDUCE(+ : poison, k, depth) poison += from[k] * 0;
    float factor = top > 1e-30f ? 127 / top : 0;
    EACH(k, depth) to[k] = bits_of(from[k] * factor + (0x1.8p23f + 128));
    memset(to + depth, 128, -depth & 3);
    return top / 127 + poison;
}
