/* The attention model's output layer: its loss, and the pointer-generator's mixture. reference.py is the reference. */
#include "products.c"
#include "vocabulary.c"

#define LEAST_PROBABILITY 1e-20f /* as in backends/pointer.py */
enum { NO_COPY = 0 };            /* the copy id of a position that cannot be copied */

/* One row's copy distribution. Attention to a position that cannot be copied counts as generating. */
typedef struct { i64 length; const i64 *ids; const float *attention; float choice, copying, generating; } Pointer;

INLINE Pointer pointer_of(float gate, const float *attention, const i64 *ids, i64 length) {
    Pointer p = {length, ids, attention, sigmoid(gate), sigmoid(-gate)};
    p.generating = p.choice;
    for (i64 s = 0; s < length; s++) p.generating += ids[s] == NO_COPY ? p.copying * attention[s] : 0;
    return p;
}

/* Computes `Pointer.mix`, from logits (rows, size) to log-probabilities (rows, size + positions). */
KERNEL(mix, Mixture,
    i64 rows, size, positions; const i64 *lengths, *copy_ids, *owners;
    const float *logits, *gates, *attention; float *logprobs;)

static void mix_row(const void *arguments, i64 row, float *scratch) {
    const Mixture *p = arguments;
    i64 owner = p->owners[row], n = p->size;
    const i64 *ids = p->copy_ids + owner * p->positions;
    Pointer pointer = pointer_of(p->gates[row], p->attention + row * p->positions, ids, p->lengths[owner]);
    float *x = p->logprobs + row * (n + p->positions), shift = logf(pointer.generating);
    log_softmax_of(p->logits + row * n, x, n);
    EACH(j, n) x[j] += shift;
    EACH(s, p->positions) x[n + s] = -INFINITY;
    for (i64 s = 0; s < pointer.length; s++) {
        float probability = expf(x[ids[s]]) + pointer.copying * pointer.attention[s];
        x[ids[s]] = logf(probability < LEAST_PROBABILITY ? LEAST_PROBABILITY : probability);
    }
}

static int mix(i64 threads, const Mixture *p) {
    return share_out(threads, mix_row, p, p->rows, 0, p->rows * (p->size + 40 * p->positions));
}

/* Maps `hidden` (rows, width) to the three `sums` of `Loss`, `chunk` rows at a time.
   `places` gives each row's index in the flattened (steps, pairs) layout of `logprobs` and of the pointer's inputs.
   If `dhidden` is given, it also backpropagates the smoothed loss times `scale`, and adds to the other gradients. */
KERNEL(output_loss, OutputLoss,
    i64 kind, rows, width, size, chunk, pairs, positions;
    const float *hidden; const Word *forth, *back; const float *scales, *bias;
    const i64 *labels, *places;
    double smoothing, generator_weight; const float *scale, *spread;
    const float *gates, *attention; const i64 *lengths, *copy_ids, *owners;
    double *sums; float *logprobs;
    float *dhidden, *dweight, *dbias, *dgates, *dattention;)

typedef struct { const OutputLoss *whole; i64 first; float *logits, *shares; } Chunk;

/* Computes `Backend.pointer_loss` for one row. */
static void pointer_row(const void *arguments, i64 row, float *scratch) {
    const Chunk *chunk = arguments;
    const OutputLoss *p = chunk->whole;
    i64 n = p->size, label = p->labels[chunk->first + row], place = p->places[chunk->first + row];
    if (label < 0) return loss_row(&(Loss){1, n, chunk->logits + row * n, &label, .with_gradient = 1,
                                           .shares = chunk->shares + 3 * row}, 0, scratch);
    i64 owner = p->owners ? p->owners[place % p->pairs] : place % p->pairs;
    const i64 *ids = p->copy_ids + owner * p->positions;
    Pointer pointer = pointer_of(p->gates[place], p->attention + place * p->positions, ids, p->lengths[owner]);

    float *x = chunk->logits + row * n, *exps = scratch, *mixture = scratch + n;
    float top = largest(x, n), sum = exponentials(x, top, exps, n), below = -sum_of(x, top, n);
    int is_known = label < n, is_in_source = 0;
    float log_sum = logf(sum), own_nll = is_known ? log_sum + (top - x[label]) : 0;
    float own = is_known ? expf(-own_nll) : 0;
    EACH(j, n) mixture[j] = exps[j] * (pointer.generating / sum);
    memset(mixture + n, 0, p->positions * sizeof(float));
    mixture[label] = pointer.generating * own;
    for (i64 s = 0; s < pointer.length; s++) {
        if (ids[s] == NO_COPY) continue;
        mixture[ids[s]] += pointer.copying * pointer.attention[s];
        is_in_source |= ids[s] == label;
    }

    float probability = mixture[label], nll = -logf(probability < LEAST_PROBABILITY ? LEAST_PROBABILITY : probability);
    float generator = is_known * (1 - p->smoothing) * p->generator_weight, mixed = 1 - p->smoothing - generator;
    float spread = p->smoothing / (n - 1), *share = chunk->shares + 3 * row;
    share[0] = mixed * nll + generator * own_nll + spread * (n * log_sum + below - own_nll);
    share[1] = nll, share[2] = probability >= largest(mixture, n + p->positions);
    p->logprobs[place] = is_in_source ? -nll : is_known ? logf(pointer.generating) - own_nll : -INFINITY;
    if (!p->dhidden) return;

    float scale = *p->scale, dprobability = probability < LEAST_PROBABILITY ? 0 : -scale * mixed / probability;
    float dgenerating = dprobability * own, dcopying = 0;
    float down_nll = is_known * (scale * (generator - spread) - dgenerating * pointer.generating);
    EACH(j, n) x[j] = exps[j] * ((down_nll + scale * spread * n) / sum) - scale * spread;
    if (is_known) x[label] -= down_nll;
    for (i64 s = 0; s < pointer.length; s++) {
        float dcopy = ids[s] == NO_COPY ? dgenerating : ids[s] == label ? dprobability : 0;
        p->dattention[place * p->positions + s] += pointer.copying * dcopy, dcopying += pointer.attention[s] * dcopy;
    }
    p->dgates[place] += pointer.choice * pointer.copying * (dgenerating - dcopying);
}

static int chunk_loss(i64 threads, const Chunk *chunk, i64 rows) {
    const OutputLoss *p = chunk->whole;
    if (p->gates) return share_out(threads, pointer_row, chunk, rows, 2 * p->size + p->positions, rows * p->size * 2);
    const i64 *labels = p->labels + chunk->first;
    Loss loss = {rows, p->size, chunk->logits, labels, p->smoothing, *p->scale, !!p->dhidden, chunk->shares, p->spread};
    int status = cross_entropy(threads, &loss);
    for (i64 row = 0; row < rows; row++)
        if (labels[row] >= 0) p->logprobs[p->places[chunk->first + row]] = -chunk->shares[3 * row + 1];
    return status;
}

static int output_loss(i64 threads, const OutputLoss *p) {
    memset(p->sums, 0, 3 * sizeof(double));
    for (i64 row = 0; row < p->rows; row++)
        if (p->labels[row] >= p->size + (p->gates ? p->positions : 0)) return BAD_ID;
    if (!p->rows) return DONE;
    i64 most = ceil_div(p->rows, ceil_div(p->rows, p->chunk));
    Buffer buffer = new_buffer(most * (p->size + 3));
    Layer layer = {p->kind, p->size, p->width, p->forth, p->back, p->scales, p->bias};
    int status = buffer.whole ? DONE : NO_MEMORY;
    for (i64 first = 0; first < p->rows && !status; first += most) {
        i64 rows = min(most, p->rows - first), start = first * p->width;
        Chunk chunk = {p, first, buffer.floats, buffer.floats + most * p->size};
        status = layer_forward(threads, layer, rows, p->hidden + start, chunk.logits)
                     ?: chunk_loss(threads, &chunk, rows);
        for (i64 k = 0; k < 3 * rows && !status; k++) p->sums[k % 3] += chunk.shares[k];
        if (p->dhidden && !status)
            status = layer_backward(threads, layer, rows, p->hidden + start, chunk.logits, p->dhidden + start,
                                    p->dweight, p->dbias);
    }
    free(buffer.whole);
    return status;
}
