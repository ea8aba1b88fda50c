/* The computations at one point of the edit transducer's lattice. backends/lattice.py explains the moves. */
#pragma once
#include "products.c"

#define NEVER -1e4
#define LEAST_LOGPROB -69.f
enum { DELETE, COPY, INSERT };

INLINE double log_add(double a, double b) {
    double top = a > b ? a : b, gap = fabs(a - b);
    return gap > 18 ? top : top + logarithm(1 + exponential(-gap));
}

/* Computes the output layer's input, relu(source + target), at each source position for one step. */
INLINE void join_states(const float *source, i64 length, const float *target, i64 width, float *hidden) {
    for (i64 i = 0; i < length; i++) EACH(j, width) {
        float sum = source[i * width + j] + target[j];
        hidden[i * width + j] = sum < 0 ? 0 : sum;
    }
}

/* A move's log-probability is its logit minus `total`, and its probability is its entry of `exps` times `scale`. */
typedef struct { double total; float scale; } Softmax;

/* Takes the softmax over the moves, masking out the impossible ones. `exps` may be `logits`. */
INLINE Softmax softmax_of_moves(float *logits, float *exps, i64 size, int can_copy, int is_last) {
    i64 moves = INSERT + 2 * size, open = is_last ? INSERT + size : moves;
    if (!can_copy || is_last) logits[COPY] = NEVER;
    float top = largest(logits, open), sum = exponentials(logits, top, exps, open);
    memset(exps + open, 0, (moves - open) * sizeof(float));
    return (Softmax){(double)top + logarithm(sum), 1 / sum};
}
