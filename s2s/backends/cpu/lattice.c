/* The forward-backward algorithm on an edit transducer's lattice. backends/lattice.py explains the moves. */
#pragma once
#include "common.h"

#define NEVER -1e4
#define LEAST_LOGPROB -69.f
enum { DELETE, COPY, INSERT };

typedef struct {
    float *logits; long steps, positions, size; const long *lengths, *copy_ids, *labels, *step_counts;
    float *logprobs, *nll, *visits;
} Lattices;

/* Log-probabilities: of the moves that lead towards the target, of getting here, and of the rest from here. */
typedef struct { double deleting, inserting, substituting, copying, alpha, beta; float scale; } Point;

INLINE double log_add(double a, double b) {
    double top = a > b ? a : b, gap = fabs(a - b);
    return gap > 18 ? top : top + log1pf(expf(-gap));
}

/* Leaves the logits as probabilities, but for the point's `scale`. */
static void weigh_moves(float *x, long size, long label, long copy_id, int is_last, int is_end, Point *point) {
    long moves = INSERT + 2 * size, open = is_last ? INSERT + size : moves;
    int can_copy = copy_id >= 0 && !is_last, can_write = !is_end && label < size;
    if (!can_copy) x[COPY] = NEVER;
    float top = largest(x, open), sum = 0;
    float deleting = x[DELETE], copying = can_copy && !is_end && copy_id == label ? x[COPY] : NEVER;
    float inserting = can_write ? x[INSERT + label] : NEVER;
    float substituting = can_write && !is_last ? x[INSERT + size + label] : NEVER;
    REDUCE(+ : sum, j, open) sum += x[j] = exponential(x[j] - top);
    memset(x + open, 0, (moves - open) * sizeof(float));
    double total = top + logf(sum);
    *point = (Point){deleting - total, inserting - total, substituting - total, copying - total, 0, 0, 1 / sum};
}

/* Returns the pair's log-probability. */
static double lattice_forward(Point *points, long steps, long length, float *logprobs) {
    double before = 0;
    for (long t = 0; t < steps; t++) {
        Point *row = points + t * length;
        double prefix = NEVER * 1e6;
        for (long i = 0; i < length; i++) {
            double alpha = i ? NEVER : 0;
            if (t) {
                const Point *above = row + i - length, *corner = above - 1;
                alpha = above->alpha + above->inserting;
                if (i) alpha = log_add(alpha, corner->alpha + log_add(corner->substituting, corner->copying));
            }
            prefix = log_add(prefix, alpha);
            row[i].alpha = i ? log_add(alpha, row[i - 1].alpha + row[i - 1].deleting) : alpha;
        }
        if (t) logprobs[t - 1] = prefix - before;
        before = prefix;
    }
    const Point *last = points + steps * length - 1;
    logprobs[steps - 1] = last->alpha + last->deleting - before;
    return last->alpha + last->deleting;
}

/* Turns each point's probabilities into the nll's gradient, and notes how likely a path is to pass it. */
static void lattice_backward(const Lattices *p, long pair, Point *points, double total) {
    long steps = p->step_counts[pair], length = p->lengths[pair], size = p->size, moves = INSERT + 2 * size;
    for (long t = steps - 1; t >= 0; t--)
        for (long i = length - 1; i >= 0; i--) {
            Point *point = points + t * length + i;
            int writes = t < steps - 1, reads = i < length - 1;
            double none = NEVER * 1e6, diagonal = writes && reads ? point[length + 1].beta : none;
            double deleting = point->deleting + (reads ? point[1].beta : writes ? none : 0);
            double inserting = point->inserting + (writes ? point[length].beta : none);
            double substituting = point->substituting + diagonal, copying = point->copying + diagonal;
            point->beta = log_add(log_add(deleting, inserting), log_add(substituting, copying));

            double share = point->alpha - total;
            if (share + point->beta < -16) continue;
            long place = (pair * p->steps + t) * p->positions + i, label = p->labels[pair * p->steps + t];
            float *x = p->logits + place * moves, visits = p->visits[place] = expf(share + point->beta);
            EACH(j, moves) x[j] *= visits * point->scale;
            x[DELETE] -= exponential(share + deleting);
            x[COPY] -= exponential(share + copying);
            if (!writes || label >= size) continue;
            x[INSERT + label] -= exponential(share + inserting);
            x[INSERT + size + label] -= exponential(share + substituting);
        }
}

static void lattice_pair(const void *arguments, long pair, float *scratch) {
    const Lattices *p = arguments;
    long steps = p->step_counts[pair], length = p->lengths[pair], moves = INSERT + 2 * p->size;
    Point *points = (Point *)scratch;
    for (long t = 0; t < steps; t++)
        for (long i = 0; i < length; i++)
            weigh_moves(p->logits + ((pair * p->steps + t) * p->positions + i) * moves, p->size,
                        p->labels[pair * p->steps + t], p->copy_ids[pair * p->positions + i], i == length - 1,
                        t == steps - 1, points + t * length + i);
    float *logprobs = p->logprobs + pair * p->steps;
    double total = lattice_forward(points, steps, length, logprobs);
    int is_possible = 1;
    for (long t = 0; t < steps; t++) is_possible &= !(logprobs[t] < NEVER / 2);
    if (!is_possible) {
        for (long t = 0; t < steps; t++) logprobs[t] = LEAST_LOGPROB;
        return;
    }
    p->nll[pair] = -total;
    if (p->visits) lattice_backward(p, pair, points, total);
}

/* The results start at zero. With `visits`, the logits of each point that has any become their gradient. */
int lattice(long threads, float *logits, long pairs, long steps, long positions, long size, const long *lengths,
            const long *copy_ids, const long *labels, const long *step_counts, float *logprobs, float *nll,
            float *visits) {
    Lattices p = {logits, steps, positions, size, lengths, copy_ids, labels, step_counts, logprobs, nll, visits};
    long points = steps * positions;
    return share_out(threads, lattice_pair, &p, pairs, points * sizeof(Point) / sizeof(float), pairs * points * 500);
}
