/* An edit transducer's output layer, and the forward-backward algorithm on its lattice. */
#include "edits.h"

/* Maps source states (sentences, positions, width) and target states (pairs, steps, width) to the three `sums` of
   `Loss` and to `logprobs` (steps, pairs), which must start at zero. Without `owners`, each pair has its own source.
   If `dsource` is given, it also backpropagates the nll times `scale`, and adds to the gradients.
   It processes about `chunk` lattice points at once, so that they stay in the cache. */
KERNEL(lattice, Lattices,
    i64 kind, pairs, steps, positions, width, size, chunk;
    const float *source, *target; const Word *forth, *back; const float *scales, *bias;
    const i64 *lengths, *copy_ids, *owners, *labels, *step_counts;
    const float *scale;
    double *sums; float *logprobs;
    float *dsource, *dtarget, *dweight, *dbias;)

/* The lattice points of a chunk of pairs, without padding. `starts` gives the index of each pair's first point. */
typedef struct {
    const Lattices *whole; i64 first; const i64 *starts; double *nll; float *hidden, *logits, *visits;
} Points;

/* A point's log-probabilities: of each move that fits the target, of reaching it (alpha), and of finishing (beta). */
typedef struct { double deleting, inserting, substituting, copying, alpha, beta; float scale; } Point;

INLINE i64 owner_of(const Lattices *p, i64 pair) { return p->owners ? p->owners[pair] : pair; }
INLINE i64 points_of(const Lattices *p, i64 pair) { return p->step_counts[pair] * p->lengths[owner_of(p, pair)]; }

static void join_pair(const void *arguments, i64 item, float *scratch) {
    const Points *points = arguments;
    const Lattices *p = points->whole;
    i64 pair = points->first + item, owner = owner_of(p, pair), length = p->lengths[owner], n = p->width;
    for (i64 t = 0; t < p->step_counts[pair]; t++)
        join_states(p->source + owner * p->positions * n, length, p->target + (pair * p->steps + t) * n, n,
                    points->hidden + (points->starts[item] + t * length) * n);
}

/* Overwrites the logits with values that become probabilities when multiplied by the point's `scale`. */
static Point move_probabilities(float *x, i64 size, i64 label, i64 copy_id, int is_last, int is_end) {
    int can_write = !is_end && label < size;
    float deleting = x[DELETE], copying = !is_last && !is_end && copy_id == label ? x[COPY] : NEVER;
    float inserting = can_write ? x[INSERT + label] : NEVER;
    float substituting = can_write && !is_last ? x[INSERT + size + label] : NEVER;
    Softmax softmax = softmax_of_moves(x, x, size, copy_id >= 0, is_last);
    double total = softmax.total;
    return (Point){deleting - total, inserting - total, substituting - total, copying - total, 0, 0, softmax.scale};
}

/* Returns the pair's log-probability, and writes each token's to `logprobs` with a stride of `apart`. */
static double lattice_forward(Point *points, i64 steps, i64 length, float *logprobs, i64 apart) {
    double before = 0;
    for (i64 t = 0; t < steps; t++) {
        Point *row = points + t * length;
        double prefix = NEVER * 1e6;
        for (i64 i = 0; i < length; i++) {
            double alpha = i ? NEVER : 0;
            if (t) {
                const Point *above = row + i - length, *corner = above - 1;
                alpha = above->alpha + above->inserting;
                if (i) alpha = log_add(alpha, corner->alpha + log_add(corner->substituting, corner->copying));
            }
            prefix = log_add(prefix, alpha);
            row[i].alpha = i ? log_add(alpha, row[i - 1].alpha + row[i - 1].deleting) : alpha;
        }
        if (t) logprobs[(t - 1) * apart] = prefix - before;
        before = prefix;
    }
    const Point *last = points + steps * length - 1;
    logprobs[(steps - 1) * apart] = last->alpha + last->deleting - before;
    return last->alpha + last->deleting;
}

/* Writes to `visits` the posterior probability of passing each point. Most points are on no likely path and stay 0.
   At the other points, the moves' probabilities are overwritten with the loss's gradient. */
static void lattice_backward(const Lattices *p, i64 pair, Point *points, double total, float *logits, float *visits) {
    i64 steps = p->step_counts[pair], length = p->lengths[pair], size = p->size, moves = INSERT + 2 * size;
    float scale = *p->scale;
    for (i64 t = steps - 1; t >= 0; t--)
        for (i64 i = length - 1; i >= 0; i--) {
            Point *point = points + t * length + i;
            int writes = t < steps - 1, reads = i < length - 1;
            double none = NEVER * 1e6, diagonal = writes && reads ? point[length + 1].beta : none;
            double deleting = point->deleting + (reads ? point[1].beta : writes ? none : 0);
            double inserting = point->inserting + (writes ? point[length].beta : none);
            double substituting = point->substituting + diagonal, copying = point->copying + diagonal;
            point->beta = log_add(log_add(deleting, inserting), log_add(substituting, copying));

            double share = point->alpha - total;
            if (share + point->beta < -16) continue;
            i64 label = p->labels[t * p->pairs + pair];
            float *x = logits + (t * length + i) * moves, passing = exponential(share + point->beta);
            visits[t * length + i] = passing;
            EACH(j, moves) x[j] *= scale * passing * point->scale;
            x[DELETE] -= scale * exponential(share + deleting);
            x[COPY] -= scale * exponential(share + copying);
            if (!writes || label >= size) continue;
            x[INSERT + label] -= scale * exponential(share + inserting);
            x[INSERT + size + label] -= scale * exponential(share + substituting);
        }
}

static void lattice_pair(const void *arguments, i64 item, float *scratch) {
    const Points *chunk = arguments;
    const Lattices *p = chunk->whole;
    i64 pair = chunk->first + item, owner = owner_of(p, pair), moves = INSERT + 2 * p->size;
    i64 steps = p->step_counts[pair], length = p->lengths[owner];
    Point *points = (Point *)scratch;
    float *logits = chunk->logits + chunk->starts[item] * moves, *visits = chunk->visits + chunk->starts[item];
    for (i64 t = 0; t < steps; t++)
        for (i64 i = 0, point = t * length; i < length; i++, point++) {
            i64 label = p->labels[t * p->pairs + pair], copy_id = p->copy_ids[owner * p->positions + i];
            float *x = logits + point * moves;
            points[point] = move_probabilities(x, p->size, label, copy_id, i == length - 1, t == steps - 1);
        }
    float *logprobs = p->logprobs + pair;
    double total = lattice_forward(points, steps, length, logprobs, p->pairs);
    int is_possible = 1;
    for (i64 t = 0; t < steps; t++) is_possible &= !(logprobs[t * p->pairs] < NEVER / 2);
    for (i64 t = 0; t < steps && !is_possible; t++) logprobs[t * p->pairs] = LEAST_LOGPROB;
    chunk->nll[item] = is_possible ? -total : 0;
    memset(visits, 0, steps * length * sizeof(float));
    if (p->dsource && is_possible) lattice_backward(p, pair, points, total, logits, visits);
}

/* Backpropagates through the output layer for the visited points only, after moving them to the front. */
static int points_backward(i64 threads, const Points *chunk, i64 pairs, Layer layer, float *dhidden) {
    const Lattices *p = chunk->whole;
    i64 n = p->width, moves = layer.outputs, visited = 0;
    for (i64 point = 0; point < chunk->starts[pairs]; point++) {
        if (!chunk->visits[point]) continue;
        memmove(chunk->logits + visited * moves, chunk->logits + point * moves, moves * sizeof(float));
        memmove(chunk->hidden + visited++ * n, chunk->hidden + point * n, n * sizeof(float));
    }
    int status = layer_backward(threads, layer, visited, chunk->hidden, chunk->logits, dhidden, p->dweight, p->dbias);
    const float *hidden = chunk->hidden, *visits = chunk->visits;
    for (i64 pair = chunk->first; pair < chunk->first + pairs && !status; pair++)
        for (i64 t = 0; t < p->step_counts[pair]; t++)
            for (i64 i = 0; i < p->lengths[pair]; i++) {
                if (!*visits++) continue;
                float *dsource = p->dsource + (pair * p->positions + i) * n;
                float *dtarget = p->dtarget + (pair * p->steps + t) * n;
                EACH(j, n) {
                    float grad = dhidden[j];
                    grad = hidden[j] > 0 ? grad : 0;
                    dsource[j] += grad, dtarget[j] += grad;
                }
                hidden += n, dhidden += n;
            }
    return status;
}

enum { MOST_PAIRS = 256 }; /* per chunk */

static int lattice(i64 threads, const Lattices *p) {
    i64 moves = INSERT + 2 * p->size, longest = p->steps * p->positions, starts[MOST_PAIRS + 1] = {0};
    i64 room = ceil_div(min(p->pairs * longest, p->chunk + longest), 16) * 16;
    Buffer buffer = new_buffer(room * (p->width * (p->dsource ? 2 : 1) + moves + 1));
    if (!buffer.whole) return NO_MEMORY;
    double nll[MOST_PAIRS], total = 0, correct = 0;
    float *hidden = buffer.floats, *logits = hidden + room * p->width;
    Points chunk = {p, 0, starts, nll, hidden, logits, logits + room * moves};
    Layer layer = {p->kind, moves, p->width, p->forth, p->back, p->scales, p->bias};
    int status = DONE;
    for (i64 pairs; chunk.first < p->pairs && !status; chunk.first += pairs) {
        for (pairs = 0; pairs < min(MOST_PAIRS, p->pairs - chunk.first) && starts[pairs] < p->chunk; pairs++)
            starts[pairs + 1] = starts[pairs] + points_of(p, chunk.first + pairs);
        i64 count = starts[pairs], floats = longest * sizeof(Point) / sizeof(float);
        status = share_out(threads, join_pair, &chunk, pairs, 0, count * p->width)
                     ?: layer_forward(threads, layer, count, chunk.hidden, chunk.logits)
                     ?: share_out(threads, lattice_pair, &chunk, pairs, floats, count * 500)
                     ?: p->dsource ? points_backward(threads, &chunk, pairs, layer, chunk.visits + room) : DONE;
        for (i64 k = 0; k < pairs && !status; k++) total += nll[k];
    }
    for (i64 pair = 0; pair < p->pairs; pair++)
        for (i64 t = 0; t < p->step_counts[pair]; t++) correct += p->logprobs[t * p->pairs + pair] > -logf(2);
    p->sums[0] = p->sums[1] = total, p->sums[2] = correct;
    free(buffer.whole);
    return status;
}
