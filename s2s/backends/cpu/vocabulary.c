/* Work on rows as wide as the vocabulary: the loss, and what search needs. */
#pragma once
#include "common.h"

typedef struct {
    float *logits; long size; const long *labels; float smoothing; long with_gradient; float *shares;
} Loss;

static void loss_row(const void *arguments, long row, float *scratch) {
    const Loss *p = arguments;
    long n = p->size, label = p->labels[row];
    float *x = p->logits + row * n, *share = p->shares + 3 * row;
    if (label < 0) {
        memset(share, 0, 3 * sizeof(float));
        if (p->with_gradient) memset(x, 0, n * sizeof(float));
        return;
    }
    float spread = p->smoothing / (n - 1), peak = 1 - p->smoothing - spread, top = largest(x, n), sum = 0, below = 0;
    SUM2(sum, below, j, n) below += top - x[j], sum += scratch[j] = exponential(x[j] - top);
    share[1] = logf(sum) + (top - x[label]);
    share[0] = peak * share[1] + spread * (n * logf(sum) + below);
    share[2] = x[label] >= top;
    if (!p->with_gradient) return;
    float factor = 1 / sum;
    EACH(j, n) x[j] = scratch[j] * factor - spread;
    x[label] -= peak;
}

int cross_entropy(long threads, float *logits, long rows, long size, const long *labels, double smoothing,
                  long with_gradient, float *shares) {
    Loss p = {logits, size, labels, smoothing, with_gradient, shares};
    return share_out(threads, loss_row, &p, rows, size, rows * size);
}

typedef struct { float *rows; long size, count; float *values; long *ids; } Rows;

static void log_softmax_row(const void *arguments, long row, float *scratch) {
    long n = ((const Rows *)arguments)->size;
    float *x = ((const Rows *)arguments)->rows + row * n, top = largest(x, n), sum = 0;
    REDUCE(+ : sum, j, n) sum += exponential(x[j] - top);
    float shift = logf(sum);
    EACH(j, n) x[j] = x[j] - top - shift;
}

int log_softmax(long threads, float *logits, long rows, long size) {
    Rows p = {logits, size};
    return share_out(threads, log_softmax_row, &p, rows, 0, rows * size);
}

/* Most runs of 64 hold nothing above the last value kept, and cost one comparison a vector. */
static void top_row(const void *arguments, long row, float *scratch) {
    const Rows *p = arguments;
    const float *x = p->rows + row * p->size;
    float *values = p->values + row * p->count;
    long *ids = p->ids + row * p->count, last = p->count - 1;
    for (long start = 0; start < p->size; start += 64) {
        int above = start <= last || start + 64 > p->size;
        if (!above) {
            float bar = values[last];
            REDUCE(| : above, j, 64) above |= x[start + j] > bar;
        }
        for (long j = start; above && j < min(p->size, start + 64); j++) {
            if (j > last && !(x[j] > values[last])) continue;
            long k = min(j, last);
            for (; k && x[j] > values[k - 1]; k--) values[k] = values[k - 1], ids[k] = ids[k - 1];
            values[k] = x[j], ids[k] = j;
        }
    }
}

int top(long threads, float *from, long rows, long size, long count, float *values, long *ids) {
    Rows p = {from, size, count, values, ids};
    return share_out(threads, top_row, &p, rows, 0, rows * size / 2);
}
