/* One step of MLP attention, sentence by sentence. Padding is never read. */
#include "common.h"

typedef struct {
    long beam, positions, size, width, normed;
    const float *keys, *values;
    const long *lengths, *owners;
    const float *queries, *packed;
    float *weights, *contexts;
    const float *dcontexts;
    float *dqueries, *dkeys, *totals;
    const float *dweights; /* from anything but the context, or null */
} Attention;

/* The tanh layer at one position. With a norm, it also leaves `unit` and returns the norm's factor. */
INLINE float activate(const Attention *p, const float *key, const float *query, float *hidden, float *unit) {
    long n = p->size;
    if (!p->normed) {
        EACH(j, n) hidden[j] = fast_tanh(key[j] + query[j]);
        return 1;
    }
    EACH(j, n) unit[j] = key[j] + query[j];
    float factor = standardize(unit, unit, n);
    EACH(j, n) hidden[j] = fast_tanh(unit[j] * p->packed[n + j] + p->packed[2 * n + j]);
    return factor;
}

static void attend(const void *arguments, long row, float *scratch) {
    const Attention *p = arguments;
    long sentence = p->owners ? p->owners[row] : row / p->beam;
    long n = p->size, length = p->lengths[sentence], first = sentence * p->positions;
    float *weights = p->weights + row * p->positions, *context = p->contexts + row * p->width, sum = 0;
    for (long s = 0; s < length; s++) {
        activate(p, p->keys + (first + s) * n, p->queries + row * n, scratch, scratch + n);
        weights[s] = dot(scratch, p->packed, n);
    }
    float top = largest(weights, length);
    for (long s = 0; s < length; s++) sum += weights[s] = exponential(weights[s] - top);
    memset(weights + length, 0, (p->positions - length) * sizeof(float));
    memset(context, 0, p->width * sizeof(float));
    for (long s = 0; s < length; s++) {
        const float weight = weights[s] /= sum, *value = p->values + (first + s) * p->width;
        EACH(j, p->width) context[j] += weight * value[j];
    }
}

static void attend_backward(const void *arguments, long row, float *scratch) {
    const Attention *p = arguments;
    long n = p->size, length = p->lengths[row], first = row * p->positions;
    const float *weights = p->weights + first, *vector = p->packed;
    float *hidden = scratch, *unit = hidden + n, *dquery = unit + n, *dweights = dquery + n;
    float *totals = p->totals + row * n * (p->normed ? 3 : 1);
    for (long s = 0; s < length; s++)
        dweights[s] = dot(p->dcontexts + row * p->width, p->values + (first + s) * p->width, p->width);
    if (p->dweights) EACH(s, length) dweights[s] += p->dweights[first + s];
    float mean = dot(dweights, weights, length);
    memset(dquery, 0, n * sizeof(float));
    for (long s = 0; s < length; s++) {
        float dscore = weights[s] * (dweights[s] - mean), *dkey = p->dkeys + (first + s) * n;
        float factor = activate(p, p->keys + (first + s) * n, p->queries + row * n, hidden, unit);
        EACH(j, n) totals[j] += dscore * hidden[j], hidden[j] = dscore * vector[j] * (1 - hidden[j] * hidden[j]);
        if (p->normed) norm_backward(hidden, unit, factor, vector + n, hidden, totals + n, n, n);
        EACH(j, n) dquery[j] += hidden[j], dkey[j] += hidden[j];
    }
    memcpy(p->dqueries + row * n, dquery, n * sizeof(float)); /* which may be the query */
}

/* Forward if `contexts` is given, else backward. Forward, `owners` may name each row's sentence. */
int attention(long threads, long rows, long beam, long positions, long size, long width, long normed, const float *keys,
              const float *values, const long *lengths, const long *owners, const float *queries, const float *packed,
              float *weights, float *contexts, const float *dcontexts, float *dqueries, float *dkeys, float *totals,
              const float *dweights) {
    Attention p = {beam,    positions, size,    width,    normed,    keys,     values, lengths, owners,
                   queries, packed,    weights, contexts, dcontexts, dqueries, dkeys,  totals,  dweights};
    return share_out(threads, contexts ? attend : attend_backward, &p, rows, 3 * size + positions,
                     rows * positions * size * 2);
}
