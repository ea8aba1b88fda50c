/* One search step of the edit transducer. model/transducer/predictor.py is the reference. */
#include "edits.h"
#include "vocabulary.c"

/* Maps each row's decoder state to its next token's log-probabilities: the vocabulary's columns, then one for each of
   the `copied` source positions. A row whose parent is `first_start` or more has written nothing yet.
   For the next step it stores `logits` (rows, positions, moves) and `passed`, which is the log-probability of passing
   each position minus that position's log normaliser, `total`. */
KERNEL(edit_step, EditStep,
    i64 kind, rows, positions, width, size, copied, first_start, eos;
    const float *source, *target; const Word *forth; const float *scales, *bias;
    const i64 *lengths, *copy_ids, *tokens, *parents, *owners;
    float *alphas, *passed, *logits, *logprobs;)

typedef struct { const EditStep *step; int status; } Stepping;

/* Computes the row's forward log-probabilities (alpha) over source positions, after it has written its token. */
static void edit_alpha(const void *arguments, i64 row, float *scratch) {
    const EditStep *p = arguments;
    i64 owner = p->owners[row], length = p->lengths[owner], token = p->tokens[row], moves = INSERT + 2 * p->size;
    float *alpha = p->alphas + row * p->positions;
    if (p->parents[row] >= p->first_start) {
        for (i64 i = 0; i < length; i++) alpha[i] = i ? NEVER : 0;
        return;
    }
    const float *passed = p->passed + p->parents[row] * p->positions;
    const float *x = p->logits + p->parents[row] * p->positions * moves;
    double moved_on = NEVER;
    for (i64 i = 0; i < length; i++, x += moves) {
        int is_known = token < p->size;
        alpha[i] = log_add(moved_on, passed[i] + (is_known ? x[INSERT + token] : NEVER));
        double copying = p->copy_ids[owner * p->positions + i] == token ? x[COPY] : NEVER;
        moved_on = passed[i] + log_add(is_known ? x[INSERT + p->size + token] : NEVER, copying);
    }
    log_softmax_of(alpha, alpha, length);
}

static void edit_row(const void *arguments, i64 row, float *scratch) {
    Stepping *stepping = (Stepping *)arguments;
    const EditStep *p = stepping->step;
    i64 owner = p->owners[row], length = p->lengths[owner], n = p->size, moves = INSERT + 2 * n;
    float *logits = p->logits + row * p->positions * moves, *y = p->logprobs + row * (n + p->copied);
    join_states(p->source + owner * p->positions * p->width, length, p->target + row * p->width, p->width, scratch);
    Layer layer = {p->kind, moves, p->width, p->forth, .scales = p->scales, .bias = p->bias};
    if (layer_forward(1, layer, length, scratch, logits)) {
        __atomic_store_n(&stepping->status, NO_MEMORY, __ATOMIC_RELAXED);
        return;
    }

    float least = expf(LEAST_LOGPROB), *exps = scratch;
    double deleted = NEVER * 1e6;
    memset(y, 0, (n + p->copied) * sizeof(float));
    for (i64 i = 0; i < length; i++) {
        i64 copy_id = p->copy_ids[owner * p->positions + i];
        float *x = logits + i * moves;
        Softmax softmax = softmax_of_moves(x, exps, n, copy_id >= 0, i == length - 1);
        double passing = log_add(p->alphas[row * p->positions + i], deleted);
        p->passed[row * p->positions + i] = passing - softmax.total;
        deleted = passing - softmax.total + x[DELETE];
        float share = exponential(passing) * softmax.scale;
        EACH(j, n) y[j] += share * (exps[INSERT + j] + exps[INSERT + n + j]);
        if (copy_id >= 0) y[copy_id] += share * exps[COPY] + least;
    }
    EACH(j, n) y[j] = logarithm(y[j] + least);
    EACH(j, p->copied) y[n + j] = y[n + j] == 0 ? -INFINITY : logarithm(y[n + j]);
    y[p->eos] = deleted;
}

static int edit_step(i64 threads, const EditStep *p) {
    i64 moves = INSERT + 2 * p->size, points = p->rows * p->positions;
    Stepping stepping = {p, DONE};
    return share_out(threads, edit_alpha, p, p->rows, 0, points * 100)
               ?: share_out(threads, edit_row, &stepping, p->rows, p->positions * p->width + moves, points * 500)
               ?: stepping.status;
}
