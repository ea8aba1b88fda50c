/* The pair n-gram's search step, and its scores for given labels. model/labelling/ngram.py is the reference. */
#include "kernel.h"

enum { LABEL_BITS = 16, ABSENT = -1 }; /* as in counts.py */

/* Extends each row's history by its last label, and gives the log-probabilities of the `size` labels at its place.
   A place is an index into the `sources` (positions, sentences). The children of node n are firsts[n] up to
   firsts[n + 1]. A history holds `order` nodes, each as a float so that the tape can gather it. */
KERNEL(ngram_step, NgramStep,
    i64 rows, order, size, sentences, start; double uniform;
    const i64 *keys; const float *shares, *rests; const int32_t *firsts; const float *mask;
    const i64 *sources, *places, *labels;
    const float *before; float *after, *logprobs;)

/* Maps a node to a normal float and back. A float's value would not be exact past 2^24 nodes, so its bits are used. */
enum { NODE_OFFSET = 1 << 24 };
static float float_of_node(int32_t node) { return (union { int32_t bits; float x; }){node + NODE_OFFSET}.x; }
static int32_t node_of_float(float x) { return (union { float x; int32_t bits; }){x}.bits - NODE_OFFSET; }

typedef struct { const i64 *keys; const int32_t *firsts; } Trie;

/* Returns the first child of `context` whose symbol is at least `symbol`, or else the end of its children. */
static i64 first_child_from(const Trie *p, i64 context, uint32_t symbol) {
    return first_key_from(p->keys, p->firsts[context], p->firsts[context + 1], symbol);
}

static i64 child_of(const Trie *p, i64 context, uint32_t symbol) {
    if (context == ABSENT) return ABSENT;
    i64 node = first_child_from(p, context, symbol);
    return node < p->firsts[context + 1] && (uint32_t)p->keys[node] == symbol ? node : ABSENT;
}

static void ngram_row(const void *arguments, i64 row, float *scratch) {
    const NgramStep *p = arguments;
    const Trie *trie = &(Trie){p->keys, p->firsts};
    i64 place = p->places[row], token = p->sources[place], is_first = place < p->sentences;
    uint32_t last = is_first ? p->start : p->sources[place - p->sentences] << LABEL_BITS | p->labels[row];
    float *y = p->logprobs + row * p->size, weight = 1;
    memset(y, 0, p->size * sizeof(float));
    for (i64 n = p->order - 1; n >= 0; n--) {
        i64 shorter = n == 1 ? 0 : !n || is_first ? ABSENT : node_of_float(p->before[row * p->order + n - 1]);
        i64 context = n ? child_of(trie, shorter, last) : 0;
        p->after[row * p->order + n] = float_of_node(context);
        if (context == ABSENT) continue;
        i64 node = first_child_from(trie, context, token << LABEL_BITS);
        for (; node < p->firsts[context + 1]; node++) {
            i64 label = (uint32_t)p->keys[node] - (token << LABEL_BITS);
            if (label >= p->size) break;
            y[label] += weight * p->shares[node];
        }
        weight *= p->rests[context];
    }
    const float *mask = p->mask + token * p->size, least = weight * p->uniform;
    EACH(j, p->size) y[j] = logarithm(y[j] + least) + mask[j];
}

static int ngram_step(i64 threads, const NgramStep *p) {
    return share_out(threads, ngram_row, p, p->rows, 0, p->rows * (p->size + 200 * p->order));
}

/* Gives the log-probability of each of the `symbols` (steps, rows), after those before it in its row. */
KERNEL(ngram_scores, NgramScores,
    i64 rows, steps, order, start; double uniform;
    const i64 *keys; const float *shares, *rests; const int32_t *firsts;
    const i64 *symbols; float *logprobs;)

static void ngram_scores_row(const void *arguments, i64 row, float *scratch) {
    const NgramScores *p = arguments;
    const Trie *trie = &(Trie){p->keys, p->firsts};
    i64 contexts[p->order + 1]; /* the nodes of the last 0, 1, 2, ... symbols */
    for (i64 n = 0; n <= p->order; n++) contexts[n] = n ? ABSENT : 0;
    contexts[1] = child_of(trie, 0, p->start);
    for (i64 place = row; place < p->steps * p->rows; place += p->rows) {
        float probability = 0, weight = 1;
        for (i64 n = p->order - 1; n >= 0; n--) {
            i64 node = contexts[n + 1] = child_of(trie, contexts[n], p->symbols[place]);
            if (node != ABSENT) probability += weight * p->shares[node];
            if (contexts[n] != ABSENT) weight *= p->rests[contexts[n]];
        }
        p->logprobs[place] = logf(probability + weight * p->uniform);
    }
}

static int ngram_scores(i64 threads, const NgramScores *p) {
    return share_out(threads, ngram_scores_row, p, p->rows, 0, p->rows * p->steps * 200 * p->order);
}
