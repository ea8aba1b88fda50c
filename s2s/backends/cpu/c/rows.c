/* Moves rows between the other kernels' operands, and makes dropout masks. */
#include "kernel.h"

enum { MOVED_ROWS = 16, STRIP = 128, RUN = 16384 }; /* rows, columns or elements per work item */

/* Computes to = x * mask * each row's scale + addend. The last three may be null, and the addend may be `to`.
   The mask repeats every `mask_rows` rows. */
KERNEL(combine, Combination,
    i64 rows, width; const float *scales;
    const float *x; i64 x_step;
    const float *mask; i64 mask_step, mask_rows;
    const float *addend; i64 addend_step;
    float *to; i64 to_step;)

static void combine_rows(const void *arguments, i64 item, float *scratch) {
    Combination p = *(const Combination *)arguments;
    for (i64 row = item * MOVED_ROWS; row < min(p.rows, (item + 1) * MOVED_ROWS); row++) {
        const float *x = p.x + row * p.x_step, factor = p.scales ? p.scales[row] : 1;
        float *y = p.to + row * p.to_step;
        i64 m = p.mask ? row % p.mask_rows * p.mask_step : 0, a = row * p.addend_step;
        if (p.mask && p.addend) EACH(j, p.width) y[j] = factor * x[j] * p.mask[m + j] + p.addend[a + j];
        else if (p.mask) EACH(j, p.width) y[j] = factor * x[j] * p.mask[m + j];
        else if (p.addend) EACH(j, p.width) y[j] = factor * x[j] + p.addend[a + j];
        else EACH(j, p.width) y[j] = factor * x[j];
    }
}

static int combine(i64 threads, const Combination *p) {
    return share_out(threads, combine_rows, p, ceil_div(p->rows, MOVED_ROWS), 0, p->rows * p->width * 2);
}

KERNEL(clear, Clearing, i64 count; float *to;)

static int clear(i64 threads, const Clearing *p) {
    memset(p->to, 0, p->count * sizeof(float));
    return DONE;
}

KERNEL(add_rows, RowSum, i64 rows, width; const float *x; float *to;)

static int add_rows(i64 threads, const RowSum *p) {
    for (i64 row = 0; row < p->rows; row++) EACH(j, p->width) p->to[j] += p->x[row * p->width + j];
    return DONE;
}

/* Sets each row of `picked` to the sum of `count` rows of the table, times its scale if `scales` is given.
   A negative index adds nothing. With `backward`, it adds each row of `picked` to those rows of the table instead. */
KERNEL(gather, Gathering,
    i64 rows, width, count, table_rows, backward; const i64 *picks; const float *scales;
    float *table; i64 table_step;
    float *picked; i64 picked_step;)

static void gather_rows(const void *arguments, i64 item, float *scratch) {
    Gathering p = *(const Gathering *)arguments;
    for (i64 row = item * MOVED_ROWS; row < min(p.rows, (item + 1) * MOVED_ROWS); row++) {
        float *y = p.picked + row * p.picked_step, scale = p.scales ? p.scales[row] : 1;
        int is_written = 0;
        for (const i64 *pick = p.picks + row * p.count; pick < p.picks + (row + 1) * p.count; pick++) {
            if (*pick < 0) continue;
            const float *x = p.table + *pick * p.table_step;
            if (is_written) EACH(j, p.width) y[j] += scale * x[j];
            else EACH(j, p.width) y[j] = scale * x[j];
            is_written = 1;
        }
        if (!is_written) memset(y, 0, p.width * sizeof(float));
    }
}

static void scatter_strip(const void *arguments, i64 item, float *scratch) {
    Gathering p = *(const Gathering *)arguments;
    i64 first = item * STRIP, width = min(STRIP, p.width - first);
    for (i64 row = 0; row < p.rows; row++) {
        const float *y = p.picked + row * p.picked_step + first, scale = p.scales ? p.scales[row] : 1;
        for (const i64 *pick = p.picks + row * p.count; pick < p.picks + (row + 1) * p.count; pick++) {
            if (*pick < 0) continue;
            float *x = p.table + *pick * p.table_step + first;
            EACH(j, width) x[j] += scale * y[j];
        }
    }
}

static int gather(i64 threads, const Gathering *p) {
    i64 picks = p->rows * p->count, cycles = picks * p->width * 2;
    for (i64 k = 0; k < picks; k++)
        if (p->picks[k] >= p->table_rows) return BAD_ID;
    if (p->backward) return share_out(threads, scatter_strip, p, ceil_div(p->width, STRIP), 0, cycles);
    return share_out(threads, gather_rows, p, ceil_div(p->rows, MOVED_ROWS), 0, cycles);
}

/* Makes the same mask as `dropout_mask` does from the same random draws. */
KERNEL(mask, Masking, i64 count, least; double scale; const int16_t *draws; float *to;)

static void mask_run(const void *arguments, i64 item, float *scratch) {
    Masking p = *(const Masking *)arguments;
    int least = p.least;
    float scale = p.scale;
    EACH(j, min(RUN, p.count - item * RUN)) p.to[item * RUN + j] = p.draws[item * RUN + j] >= least ? scale : 0;
}

static int mask(i64 threads, const Masking *p) {
    return share_out(threads, mask_run, p, ceil_div(p->count, RUN), 0, p->count);
}

/* Computes a linear layer with one output, y = x weight + addend, where the addend may be `y`.
   If `dy` is given, it runs the backward pass, which adds to `dx`, `dweight` and, unless it is null, `dbias`. */
KERNEL(project, Projection,
    i64 rows, width; const float *x, *weight, *addend; i64 addend_step; float *y;
    const float *dy; float *dx, *dweight, *dbias;)

static int project(i64 threads, const Projection *p) {
    for (i64 row = 0, n = p->width; row < p->rows; row++) {
        const float *x = p->x + row * n;
        if (!p->dy) {
            p->y[row] = dot(x, p->weight, n) + p->addend[row * p->addend_step];
            continue;
        }
        float dy = p->dy[row], *dx = p->dx + row * n;
        EACH(j, n) dx[j] += dy * p->weight[j], p->dweight[j] += dy * x[j];
        if (p->dbias) *p->dbias += dy;
    }
    return DONE;
}
