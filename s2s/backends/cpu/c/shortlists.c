/* Computes the logits of each sentence's shortlist of target tokens, from weights that are stored row by row. */
#include "words.h"

/* Each token's weights are zero-padded to `words` words, a multiple of 16. A -1 in a list gives minus infinity. */
KERNEL(listed_logits, Listed,
    i64 kind, rows, size, words, width;
    const float *x;
    const Word *weights;
    const float *scales, *bias;
    const Word *offsets;
    const i64 *lists, *owners;
    float *logits;)

/* Defines a function for the dot products of one row with four tokens' weights. */
#define DOTS(KIND, Sum, Scalar)                                                                  \
    INLINE void dots_##KIND(const Word *x, const Word *const *weights, i64 words, void *out) {   \
        typedef Scalar Quarter __attribute__((vector_size(16)));                                 \
        union { Sum whole; Quarter quarters[LANES / 4]; } sums[4];                               \
        Sum s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};                                              \
        for (i64 k = 0; k < words; k += LANES) {                                                 \
            Words value = *(const Words *)(x + k);                                               \
            ADD_##KIND(s0, value, *(const Words *)(weights[0] + k));                             \
            ADD_##KIND(s1, value, *(const Words *)(weights[1] + k));                             \
            ADD_##KIND(s2, value, *(const Words *)(weights[2] + k));                             \
            ADD_##KIND(s3, value, *(const Words *)(weights[3] + k));                             \
        }                                                                                        \
        sums[0].whole = s0, sums[1].whole = s1, sums[2].whole = s2, sums[3].whole = s3;          \
        Four folded[4];                                                                          \
        for (int n = 0; n < 4; n++) {                                                            \
            Quarter sum = sums[n].quarters[0];                                                   \
            for (int q = 1; q < LANES / 4; q++) sum += sums[n].quarters[q];                      \
            folded[n] = (Four)sum;                                                               \
        }                                                                                        \
        transpose_four(folded);                                                                  \
        Quarter total = ((Quarter)folded[0] + (Quarter)folded[1]) + ((Quarter)folded[2] + (Quarter)folded[3]); \
        memcpy(out, &total, 16);                                                                 \
    }
DOTS(FP32, Floats, float)
#ifdef ADD_INT8
DOTS(INT8, Words, int32_t)
#else
#define dots_INT8(x, weights, words, out) memset(out, 0, 16) /* never called */
#endif

enum { TOGETHER = 8 }; /* rows of one sentence that share each fetch of weights */

static void listed_rows(const void *arguments, i64 first, float *scratch) {
    const Listed p = *(const Listed *)arguments;
    i64 before = 0, count = 1;
    while (before < first && p.owners[first - before - 1] == p.owners[first]) before++;
    if (before % TOGETHER) return;
    while (count < TOGETHER && first + count < p.rows && p.owners[first + count] == p.owners[first]) count++;
    float row_scales[TOGETHER];
    memset(scratch, 0, count * p.words * sizeof(Word));
    for (i64 i = 0; i < count; i++)
        if (p.kind == FP32) memcpy(scratch + i * p.words, p.x + (first + i) * p.size, p.size * sizeof(float));
        else row_scales[i] = stage_int8(p.x + (first + i) * p.size, p.size, (uint8_t *)(scratch + i * p.words));

    const i64 *list = p.lists + p.owners[first] * p.width;
    for (i64 k = 0; k < p.width; k += 4) {
        const Word *weights[4];
        float bias[4], scales[4], sums[4];
        int32_t offsets[4];
        for (int n = 0; n < 4; n++) {
            i64 token = k + n < p.width ? list[k + n] : -1, later = k + n + 8 < p.width ? list[k + n + 8] : -1;
            for (i64 j = 0; j < p.words && later >= 0; j += 16) __builtin_prefetch(p.weights + later * p.words + j);
            bias[n] = token < 0 ? -INFINITY : p.bias[token], token = token < 0 ? 0 : token;
            weights[n] = p.weights + token * p.words;
            if (p.kind == INT8) scales[n] = p.scales[token], offsets[n] = p.offsets[token];
        }
        for (i64 i = 0; i < count; i++) {
            const Word *x = (const Word *)scratch + i * p.words;
            if (p.kind == FP32) dots_FP32(x, weights, p.words, sums);
            if (p.kind == INT8) {
                int32_t whole[4];
                dots_INT8(x, weights, p.words, whole);
                EACH(n, 4) sums[n] = (whole[n] - offsets[n]) * row_scales[i] * scales[n];
            }
            float *logits = p.logits + (first + i) * p.width + k;
            if (k + 4 <= p.width) EACH(n, 4) logits[n] = sums[n] + bias[n];
            else for (i64 n = 0; k + n < p.width; n++) logits[n] = sums[n] + bias[n];
        }
    }
}

static int listed_logits(i64 threads, const Listed *p) {
    return share_out(threads, listed_rows, p, p->rows, TOGETHER * p->words, p->rows * p->width * p->words / 8);
}
