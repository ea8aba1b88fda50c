/* Plain beam search over a batch of sentences. search/plain.py is the reference. */
#include "programs.c"
#include "vocabulary.c"

enum { WIDEST_BEAM = 64 }; /* as in beams.py */

/* An empty hypothesis is marked done, and has infinite cost. `row` is the index of its decoder state, and `node` is
   its place in the tree of allowed outputs. */
typedef struct { float cost, nll; int32_t done, token, row, node; } Hypothesis;

/* A sentence's `limit` is set to 0 when its search ends. */
typedef struct { int32_t step, limit; float expected; } Sentence;

/* Runs up to `steps` search steps. The recorded `calls` compute each row's scores from its token, parent, owner and
   place, which is the index of its step and sentence in a time-major batch.
   The scores are log-probabilities if `normalised`, else logits. They have a column for each token of the vocabulary
   or shortlist, and then one for each of the `copied` source positions.
   A row is fed its last token, or the unknown token if that is a copy that the vocabulary lacks.
   `history` holds, for each sentence slot and step, all hypotheses' tokens and then all their parents.
   `keys` and the fields beside it are an `OutputTree`, if the search has one. */
KERNEL(search, Pool,
    i64 steps, slots, most_steps, size, columns, copied, normalised, stops_at_first;
    i64 vocabulary, pad, bos, eos, unknown, blanks;
    const i64 *blank_tokens, *blank_columns, *lists;
    double prune, margin, brevity;
    const float *length_penalties;
    const i64 *calls; i64 call_words;
    Sentence *sentences;
    Hypothesis *beams;
    int32_t *history;
    const i64 *keys, *first_children, *runs, *own; i64 run_length, own_positions;
    i64 *tokens, *fed, *parents, *owners, *places, *nodes;
    float *scores, *values;
    i64 *ids;)

static i64 offers_of(const Pool *p) { return min(p->size, p->columns + p->copied); }

enum { ABSENT_NODE = -1 }; /* as in search/allowed.py, where the symbols -1 and -2 stand for the source token */

static i64 child_in_tree(const Pool *p, i64 node, i64 symbol) {
    i64 end = p->first_children[node + 1];
    i64 child = first_symbol_from(p->keys, sizeof *p->keys, p->first_children[node], end, symbol);
    return child < end && (uint32_t)p->keys[child] == symbol ? child : ABSENT_NODE;
}

/* Returns the node to which a column leads in the tree of allowed outputs. */
static i64 node_after(const Pool *p, i64 node, i64 slot, i64 column) {
    i64 position = column < p->columns ? p->sentences[slot].step : column - p->columns;
    const i64 *own = p->own + 2 * (slot * p->own_positions + min(position, p->own_positions - 1));
    if (column >= p->columns) return child_in_tree(p, node, own[0]);
    const i64 *run = p->runs + column * p->run_length;
    for (i64 k = 0; k < p->run_length && run[k] != p->bos && node != ABSENT_NODE; k++)
        node = child_in_tree(p, node, run[k] < 0 ? own[-1 - run[k]] : run[k]);
    return node;
}

/* Finds a row's likeliest tokens, excluding padding, the start marker, and any that leave the output empty or blank. */
static void offer(const void *arguments, i64 row, float *scratch) {
    const Pool *p = arguments;
    i64 offers = offers_of(p), width = p->columns + p->copied, *ids = p->ids + row * offers;
    Sentence sentence = p->sentences[p->owners[row]];
    float *x = p->scores + row * width;
    int only_space = 0;
    for (i64 k = 0; k < p->blanks && sentence.step == 1; k++) only_space |= p->tokens[row] == p->blank_tokens[k];
    if (!p->normalised) log_softmax_of(x, x, width);
    x[p->pad] = x[p->bos] = -INFINITY;
    if (only_space || (!sentence.step && p->size == 1)) x[p->eos] = -INFINITY;
    for (i64 k = 0; k < p->blanks && (only_space || sentence.limit == 1); k++) x[p->blank_columns[k]] = -INFINITY;
    for (i64 j = 0; p->keys && j < width; j++)
        if (x[j] > -INFINITY && node_after(p, p->nodes[row], p->owners[row], j) == ABSENT_NODE) x[j] = -INFINITY;
    top_row(&(Top){1, width, offers, x, p->values + row * offers, ids}, 0, NULL);
    for (i64 *id = ids; p->lists && id < ids + offers; id++)
        *id = *id < p->columns ? p->lists[p->owners[row] * p->columns + *id] : p->vocabulary + *id - p->columns;
}

static float final_cost(const Pool *p, float cost, i64 words, float expected) {
    if (!words) return INFINITY;
    return cost / p->length_penalties[words - 1] + (float)p->brevity * fmaxf(0, expected / words - 1);
}

/* Keeps the lowest-cost candidates among the finished hypotheses and the live ones' extensions. */
static void choose(const Pool *p, const Hypothesis *beam, Hypothesis *next, int32_t *parents) {
    i64 offers = offers_of(p);
    for (i64 k = 0; k < p->size; k++) next[k] = (Hypothesis){INFINITY, INFINITY, 1, p->pad}, parents[k] = 0;
    for (i64 parent = 0; parent < p->size; parent++)
        for (i64 n = 0; n < (beam[parent].done ? 1 : offers); n++) {
            Hypothesis child = beam[parent];
            i64 k = p->size - 1, place = child.row * offers + n;
            if (child.done) child.token = p->pad;
            else child.token = p->ids[place], child.nll = child.cost -= p->values[place];
            if (!(child.cost < next[k].cost)) break;
            for (; k && child.cost < next[k - 1].cost; k--) next[k] = next[k - 1], parents[k] = parents[k - 1];
            next[k] = child, parents[k] = parent;
        }
}

/* Advances a sentence's beam by one step, and returns whether its search has ended. */
static int advance(const Pool *p, i64 slot) {
    Sentence *sentence = p->sentences + slot;
    Hypothesis *beam = p->beams + slot * p->size, next[WIDEST_BEAM];
    int32_t *tokens = p->history + (slot * p->most_steps + sentence->step) * 2 * p->size;
    choose(p, beam, next, tokens + p->size);
    float best = INFINITY, likeliest = INFINITY;
    for (Hypothesis *h = next; h < next + p->size; h++) {
        if (p->keys && !h->done) h->node = node_after(p, h->node, slot, h->token);
        if (h->token == p->eos) h->done = 1, h->cost = final_cost(p, h->cost, sentence->step, sentence->expected);
        if (isfinite(h->cost) && h->nll < likeliest) likeliest = h->nll;
    }
    for (Hypothesis *h = next; h < next + p->size; h++) {
        if (p->margin && h->nll > likeliest + (float)p->margin) h->cost = INFINITY;
        if (h->done && h->cost < best) best = h->cost;
    }
    int live = 0, finished = 0;
    for (i64 k = 0; k < p->size; k++) {
        Hypothesis h = next[k];
        if (!isfinite(h.cost) || (p->prune && h.cost > best + (float)p->prune)) h.cost = INFINITY, h.done = 1;
        beam[k] = h, tokens[k] = h.token, live |= !h.done, finished |= h.done && isfinite(h.cost);
    }
    return ++sentence->step >= sentence->limit || !live || (p->stops_at_first && finished);
}

static int search(i64 threads, const Pool *p) {
    for (i64 step = 0; step < p->steps; step++) {
        i64 rows = 0;
        for (i64 slot = 0; slot < p->slots; slot++)
            for (i64 k = 0; k < p->size && p->sentences[slot].limit; k++) {
                Hypothesis *h = p->beams + slot * p->size + k;
                if (h->done) continue;
                p->tokens[rows] = h->token, p->fed[rows] = h->token < p->vocabulary ? h->token : p->unknown;
                p->parents[rows] = h->row, p->owners[rows] = slot, p->nodes[rows] = h->node;
                p->places[rows] = p->sentences[slot].step * p->slots + slot;
                h->row = rows++;
            }
        if (!rows) break;
        int status = run_calls(threads, p->calls, p->call_words, rows)
                         ?: share_out(threads, offer, p, rows, 0, rows * p->columns);
        if (status) return status;
        for (i64 slot = 0; slot < p->slots; slot++)
            if (p->sentences[slot].limit && advance(p, slot)) p->sentences[slot].limit = 0;
    }
    return DONE;
}
