/* Kernels for rows as wide as the vocabulary: cross-entropy, and log-softmax and top-k for search. */
#pragma once
#include "kernel.h"

/* Writes each row's three terms of `Loss` to `shares`, as `Kernels.cross_entropy` does.
   If `with_gradient`, the logits are overwritten with their gradient times `scale`.
   The smoothing is spread evenly over the wrong tokens, or by the weights `spread`, which sum to 1, over all. */
KERNEL(cross_entropy, Loss,
    i64 rows, size; float *logits; const i64 *labels; double smoothing, scale; i64 with_gradient; float *shares;
    const float *spread;)

static void loss_row(const void *arguments, i64 row, float *scratch) {
    const Loss *p = arguments;
    i64 n = p->size, label = p->labels[row];
    float *x = p->logits + row * n, *share = p->shares + 3 * row;
    if (label < 0) {
        memset(share, 0, 3 * sizeof(float));
        if (p->with_gradient) memset(x, 0, n * sizeof(float));
        return;
    }
    float smoothing = p->smoothing, even = p->spread ? 0 : smoothing / (n - 1), peak = 1 - smoothing - even;
    float top = largest(x, n), sum = exponentials(x, top, scratch, n);
    share[1] = logf(sum) + (top - x[label]);
    if (p->spread) share[0] = peak * share[1] + smoothing * (logf(sum) + top - dot(x, p->spread, n));
    else share[0] = peak * share[1] + even * (n * logf(sum) - sum_of(x, top, n));
    share[2] = x[label] >= top;
    if (!p->with_gradient) return;
    float scale = p->scale, factor = scale / sum;
    if (p->spread) EACH(j, n) x[j] = scratch[j] * factor - scale * smoothing * p->spread[j];
    else EACH(j, n) x[j] = scratch[j] * factor - scale * even;
    x[label] -= scale * peak;
}

static int cross_entropy(i64 threads, const Loss *p) {
    return share_out(threads, loss_row, p, p->rows, p->size, p->rows * p->size);
}

/* The output `y` may be `x`. */
static void log_softmax_of(const float *x, float *y, i64 n) {
    float top = largest(x, n), sum = 0, exps[256];
    for (i64 start = 0; start < n; start += 256) sum += exponentials(x + start, top, exps, min(256, n - start));
    float shift = logf(sum);
    EACH(j, n) y[j] = x[j] - top - shift;
}

KERNEL(log_softmax, Logits, i64 rows, size; float *logits;)

static void log_softmax_row(const void *arguments, i64 row, float *scratch) {
    const Logits *p = arguments;
    log_softmax_of(p->logits + row * p->size, p->logits + row * p->size, p->size);
}

static int log_softmax(i64 threads, const Logits *p) {
    return share_out(threads, log_softmax_row, p, p->rows, 0, p->rows * p->size);
}

KERNEL(top, Top, i64 rows, size, count; const float *x; float *values; i64 *ids;)

/* Finds a row's top values. Most runs have none above the smallest kept, and cost one comparison per vector. */
INLINE void top_by_runs(const Top *p, i64 row, i64 run) {
    const float *x = p->x + row * p->size;
    float *values = p->values + row * p->count;
    i64 *ids = p->ids + row * p->count, last = p->count - 1;
    for (i64 start = 0; start < p->size; start += run) {
        int above = start <= last || run > p->size;
        if (!above) {
            float bar = values[last];
            const float *own = x + min(start, p->size - run);
            REDUCE(| : above, j, run) above |= own[j] > bar;
        }
        for (i64 j = start; above && j < min(p->size, start + run); j++) {
            if (j > last && !(x[j] > values[last])) continue;
            i64 k = min(j, last);
            for (; k && x[j] > values[k - 1]; k--) values[k] = values[k - 1], ids[k] = ids[k - 1];
            values[k] = x[j], ids[k] = j;
        }
    }
}

static void top_row(const void *arguments, i64 row, float *scratch) {
    const Top *p = arguments;
    p->size > 512 ? top_by_runs(p, row, 64) : top_by_runs(p, row, 8);
}

static int top(i64 threads, const Top *p) {
    return share_out(threads, top_row, p, p->rows, 0, p->rows * p->size / 2);
}
