/* The pair n-gram's search step, and its scores for given labels. model/labelling/ngram.py is the reference. */
#include "kernel.h"

enum { LABEL_BITS = 16, ABSENT = -1 }; /* as in counts.py */
enum { NGRAM_ROWS = 40 };              /* rows per work item */

/* A node of the trie, as `_nodes` in ngram.py lays it out. Its children end where those of the next node begin.
   A walk mostly waits for memory, so all that it needs of a node lies in one cache line. */
typedef struct { uint32_t symbol; int32_t first_child; float share, rest; } Node;

/* Extends each row's history by its last label, and gives the log-probabilities of the `size` labels at its place.
   A place is an index into the `sources` (positions, sentences).
   For each of its `order` contexts, a history holds the range of the children that have the last source token.
   The two ends of a range are kept as floats, so that the tape can gather them. */
KERNEL(ngram_step, NgramStep,
    i64 rows, order, size, sentences, start; double uniform;
    const Node *nodes; const float *mask;
    const i64 *sources, *places, *labels;
    const float *before; float *after, *logprobs;)

/* Maps a node to a normal float and back. A float's value would not be exact past 2^24 nodes, so its bits are used. */
enum { NODE_OFFSET = 1 << 24 };
static float float_of_node(int32_t node) { return (union { int32_t bits; float x; }){node + NODE_OFFSET}.x; }
static int32_t node_of_float(float x) { return (union { float x; int32_t bits; }){x}.bits - NODE_OFFSET; }

/* Returns the first child of `context` whose symbol is at least `symbol`, or else the end of its children. */
INLINE i64 first_child_from(const Node *nodes, i64 context, uint32_t symbol) {
    return first_symbol_from(nodes, sizeof(Node), nodes[context].first_child, nodes[context + 1].first_child, symbol);
}

INLINE i64 child_of(const Node *nodes, i64 context, uint32_t symbol) {
    if (context == ABSENT) return ABSENT;
    i64 node = first_child_from(nodes, context, symbol);
    return node < nodes[context + 1].first_child && nodes[node].symbol == symbol ? node : ABSENT;
}

INLINE void prefetch_children(const Node *nodes, i64 context) {
    if (context == ABSENT) return;
    __builtin_prefetch(nodes + nodes[context].first_child);
    __builtin_prefetch(nodes + (nodes[context].first_child + (i64)nodes[context + 1].first_child) / 2);
}

/* Finds the nodes of a row's last 0, 1, ... order - 1 symbols. Its label picks each from a range in its history. */
static void find_contexts(const NgramStep *p, i64 row, i64 *contexts) {
    const Node *nodes = p->nodes;
    const float *range = p->before + row * 2 * p->order;
    for (i64 n = 0; n < p->order; n++) contexts[n] = n ? ABSENT : 0;
    if (p->places[row] < p->sentences) {
        if (p->order > 1) contexts[1] = child_of(nodes, 0, p->start);
        return;
    }
    for (i64 n = 1; n < p->order; n++, range += 2) {
        i64 node = node_of_float(range[0]), end = node_of_float(range[1]);
        while (node < end && (uint16_t)nodes[node].symbol != p->labels[row]) node++;
        if (node < end) prefetch_children(nodes, contexts[n] = node);
    }
}

static void predict_labels(const NgramStep *p, i64 row, const i64 *contexts) {
    const Node *nodes = p->nodes;
    i64 token = p->sources[p->places[row]];
    float *y = p->logprobs + row * p->size, *ranges = p->after + row * 2 * p->order, weight = 1;
    memset(y, 0, p->size * sizeof(float));
    for (i64 n = p->order - 1; n >= 0; n--) {
        ranges[2 * n] = ranges[2 * n + 1] = float_of_node(0);
        if (contexts[n] == ABSENT) continue;
        i64 node = first_child_from(nodes, contexts[n], token << LABEL_BITS);
        ranges[2 * n] = float_of_node(node);
        for (; node < nodes[contexts[n] + 1].first_child; node++) {
            i64 label = nodes[node].symbol - (token << LABEL_BITS);
            if (label >= p->size) break;
            y[label] += weight * nodes[node].share;
        }
        ranges[2 * n + 1] = float_of_node(node);
        weight *= nodes[contexts[n]].rest;
    }
    const float *mask = p->mask + token * p->size, least = weight * p->uniform;
    EACH(j, p->size) y[j] = logarithm(y[j] + least) + mask[j];
}

INLINE void copy_row_before(float *matrix, i64 row, i64 width) {
    memcpy(matrix + row * width, matrix + (row - 1) * width, width * sizeof(float));
}

/* All the contexts are found first, so that their children have time to arrive in the cache.
   A row with the place and the contexts of the row before it, as most of a beam's have, copies that row's step. */
static void ngram_rows(const void *arguments, i64 item, float *scratch) {
    const NgramStep *p = arguments;
    i64 first = item * NGRAM_ROWS, rows = min(NGRAM_ROWS, p->rows - first), contexts[NGRAM_ROWS][p->order];
    for (i64 k = 0; k < rows; k++) find_contexts(p, first + k, contexts[k]);
    for (i64 k = 0, row = first; k < rows; k++, row++) {
        if (!k || p->places[row] != p->places[row - 1] || memcmp(contexts[k], contexts[k - 1], sizeof contexts[k]))
            predict_labels(p, row, contexts[k]);
        else copy_row_before(p->logprobs, row, p->size), copy_row_before(p->after, row, 2 * p->order);
    }
}

static int ngram_step(i64 threads, const NgramStep *p) {
    return share_out(threads, ngram_rows, p, ceil_div(p->rows, NGRAM_ROWS), 0, p->rows * (p->size + 200 * p->order));
}

/* Gives the log-probability of each of the `symbols` (steps, rows), after those before it in its row. */
KERNEL(ngram_scores, NgramScores,
    i64 rows, steps, order, start; double uniform;
    const Node *nodes;
    const i64 *symbols; float *logprobs;)

/* The rows take each step together, so that their nodes' children have time to arrive in the cache.
   A row whose last symbols are those of the row before it, as most of a beam's are, copies that row's step. */
static void ngram_scores_rows(const void *arguments, i64 item, float *scratch) {
    const NgramScores *p = arguments;
    const Node *nodes = p->nodes;
    i64 first = item * NGRAM_ROWS, rows = min(NGRAM_ROWS, p->rows - first);
    i64 histories[NGRAM_ROWS][p->order + 1]; /* the nodes of the last 0, 1, 2, ... symbols */
    i64 alike[NGRAM_ROWS];                   /* how many of the last symbols the row before has too */
    for (i64 row = 0; row < rows; row++) {
        for (i64 n = 0; n <= p->order; n++) histories[row][n] = n ? ABSENT : 0;
        histories[row][1] = child_of(nodes, 0, p->start), alike[row] = p->order;
    }
    for (i64 step = 0; step < p->steps; step++)
        for (i64 row = 0; row < rows; row++) {
            i64 place = step * p->rows + first + row, *contexts = histories[row];
            alike[row] = row && p->symbols[place] == p->symbols[place - 1] ? alike[row] + 1 : 0;
            if (alike[row] >= p->order) {
                memcpy(contexts, histories[row - 1], sizeof histories[row]);
                p->logprobs[place] = p->logprobs[place - 1];
                continue;
            }
            float probability = 0, weight = 1;
            for (i64 n = p->order - 1; n >= 0; n--) {
                i64 node = contexts[n + 1] = child_of(nodes, contexts[n], p->symbols[place]);
                prefetch_children(nodes, node);
                if (node != ABSENT) probability += weight * nodes[node].share;
                if (contexts[n] != ABSENT) weight *= nodes[contexts[n]].rest;
            }
            p->logprobs[place] = logf(probability + weight * p->uniform);
        }
}

static int ngram_scores(i64 threads, const NgramScores *p) {
    i64 cycles = p->rows * p->steps * 200 * p->order;
    return share_out(threads, ngram_scores_rows, p, ceil_div(p->rows, NGRAM_ROWS), 0, cycles);
}
