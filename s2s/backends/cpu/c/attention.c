/* One step of MLP attention, sentence by sentence. Padding is never read. */
#include "words.h"

/* Runs the forward pass if `contexts` is given, else the backward pass. In the forward pass, `owners` may give each
   row's sentence. `dweights` is the gradient that reaches the weights other than through the context, or null. */
KERNEL(attention, Attention,
    i64 rows, beam, positions, size, width, normed;
    const float *keys, *values;
    const i64 *lengths, *owners;
    const float *queries, *packed;
    float *weights, *contexts;
    const float *dcontexts, *dweights;
    float *dqueries, *dkeys, *totals;)

/* `activate` computes the tanh layer for this many positions at once. With a layer norm, it also stores each one's
   normalised values in `units` and its 1 / standard deviation in `factors`.
   Each stage loops over all the positions, so that the processor can overlap their sums. */
enum { TOGETHER_POSITIONS = 16 };

static void activate(const Attention *p, const float *keys, i64 count, const float *query, float *hidden, float *units,
                     float *factors) {
    i64 n = p->size;
    if (!p->normed) {
        for (i64 s = 0; s < count; s++) EACH(j, n) hidden[s * n + j] = fast_tanh(keys[s * n + j] + query[j]);
        return;
    }
    const float *gain = p->packed + n, *offset = gain + n, share = 1.f / n;
    float means[TOGETHER_POSITIONS], query_sum = sum_of(query, 0, n);
    for (i64 s = 0; s < count; s++) means[s] = (sum_of(keys + s * n, 0, n) + query_sum) * share;
    for (i64 s = 0; s < count; s++) EACH(j, n) units[s * n + j] = keys[s * n + j] + query[j] - means[s];
    for (i64 s = 0; s < count; s++) factors[s] = dot(units + s * n, units + s * n, n);
    for (i64 s = 0; s < count; s++) factors[s] = 1 / sqrtf(factors[s] * share + NORM_EPSILON);
    for (i64 s = 0; s < count; s++) {
        float factor = factors[s], *unit = units + s * n;
        EACH(j, n) hidden[s * n + j] = fast_tanh((unit[j] *= factor) * gain[j] + offset[j]);
    }
}

/* Adds a weighted sum of `count` rows to `sum`, keeping four vectors of it in registers. */
INLINE void add_weighted(float *sum, i64 width, i64 count, const float *weights, i64 weight_step, const float *rows,
                         i64 row_step) {
    i64 j = 0;
    for (; j + 4 * LANES <= width; j += 4 * LANES) {
        Floats *out = (Floats *)(sum + j), s0 = out[0], s1 = out[1], s2 = out[2], s3 = out[3];
        for (i64 k = 0; k < count; k++) {
            const Floats *x = (const Floats *)(rows + k * row_step + j);
            float weight = weights[k * weight_step];
            s0 += weight * x[0], s1 += weight * x[1], s2 += weight * x[2], s3 += weight * x[3];
        }
        out[0] = s0, out[1] = s1, out[2] = s2, out[3] = s3;
    }
    for (i64 k = 0; k < count && j < width; k++)
        EACH(i, width - j) sum[j + i] += weights[k * weight_step] * rows[k * row_step + j + i];
}

static void attend(const void *arguments, i64 row, float *scratch) {
    const Attention *p = arguments;
    i64 sentence = p->owners ? p->owners[row] : row / p->beam;
    i64 n = p->size, length = p->lengths[sentence], first = sentence * p->positions;
    float *weights = p->weights + row * p->positions, *context = p->contexts + row * p->width;
    float *units = scratch + TOGETHER_POSITIONS * n, factors[TOGETHER_POSITIONS];
    for (i64 start = 0; start < length; start += TOGETHER_POSITIONS) {
        i64 count = min(TOGETHER_POSITIONS, length - start);
        activate(p, p->keys + (first + start) * n, count, p->queries + row * n, scratch, units, factors);
        for (i64 s = 0; s < count; s++) weights[start + s] = dot(scratch + s * n, p->packed, n);
    }
    float sum = exponentials(weights, largest(weights, length), weights, length);
    memset(weights + length, 0, (p->positions - length) * sizeof(float));
    memset(context, 0, p->width * sizeof(float));
    EACH(s, length) weights[s] /= sum;
    add_weighted(context, p->width, length, weights, 1, p->values + first * p->width, p->width);
}

static void attend_backward(const void *arguments, i64 row, float *scratch) {
    const Attention *p = arguments;
    i64 n = p->size, length = p->lengths[row], first = row * p->positions;
    const float *weights = p->weights + first, *vector = p->packed;
    float *units = scratch + TOGETHER_POSITIONS * n, *dquery = units + TOGETHER_POSITIONS * n, *dweights = dquery + n;
    float factors[TOGETHER_POSITIONS];
    float *totals = p->totals + row * n * (p->normed ? 3 : 1);
    for (i64 s = 0; s < length; s++)
        dweights[s] = dot(p->dcontexts + row * p->width, p->values + (first + s) * p->width, p->width);
    if (p->dweights) EACH(s, length) dweights[s] += p->dweights[first + s];
    float mean = dot(dweights, weights, length);
    memset(dquery, 0, n * sizeof(float));
    for (i64 s = 0; s < length; s++) {
        i64 k = s % TOGETHER_POSITIONS, count = min(TOGETHER_POSITIONS, length - s);
        if (!k) activate(p, p->keys + (first + s) * n, count, p->queries + row * n, scratch, units, factors);
        float dscore = weights[s] * (dweights[s] - mean), *dkey = p->dkeys + (first + s) * n, *hidden = scratch + k * n;
        EACH(j, n) totals[j] += dscore * hidden[j], hidden[j] = dscore * vector[j] * (1 - hidden[j] * hidden[j]);
        if (p->normed) norm_backward(hidden, units + k * n, factors[k], vector + n, hidden, totals + n, n, n);
        EACH(j, n) dquery[j] += hidden[j], dkey[j] += hidden[j];
    }
    memcpy(p->dqueries + row * n, dquery, n * sizeof(float)); /* `dqueries` may alias `queries` */
}

static int attention(i64 threads, const Attention *p) {
    i64 floats = (2 * TOGETHER_POSITIONS + 1) * p->size + p->positions, cycles = p->rows * p->positions * p->size * 2;
    return share_out(threads, p->contexts ? attend : attend_backward, p, p->rows, floats, cycles);
}

/* Adds to the values' gradient, given the attention weights and the contexts' gradients of all steps. */
KERNEL(attended, Attended,
    i64 steps, rows, positions, width; const i64 *lengths; const float *weights, *dcontexts; float *dvalues;)

static void attended_sentence(const void *arguments, i64 row, float *scratch) {
    Attended p = *(const Attended *)arguments;
    for (i64 s = 0; s < p.lengths[row]; s++) {
        const float *weights = p.weights + row * p.positions + s, *dcontexts = p.dcontexts + row * p.width;
        float *dvalue = p.dvalues + (row * p.positions + s) * p.width;
        add_weighted(dvalue, p.width, p.steps, weights, p.rows * p.positions, dcontexts, p.rows * p.width);
    }
}

static int attended(i64 threads, const Attended *p) {
    return share_out(threads, attended_sentence, p, p->rows, 0, p->steps * p->rows * p->positions * p->width / 8);
}
