/* The pointwise part of LSTM and GRU cells and of a tanh layer, row by row. The backward pass recomputes the forward.
   A new state may overwrite the old one, and each gradient may overwrite its operand.
   The old state's gradient may overwrite the new state's. */
#include "kernel.h"

enum { LSTM, LNLSTM, LNGLSTM, GRU, LNGRU, LNGGRU, TANH };
enum { CELL_ROWS = 8 }; /* rows per work item; each item has its own row of `totals` */

/* Runs the forward pass if `h` is given, else the backward pass.
   LSTM and LNGLSTM use only a + b, so `b` may be null and `db` is not written. */
KERNEL(cell, Cell,
    i64 kind, rows, size, norm_count;
    const float *a, *b, *old, *mask, *norms;
    float *h, *c;
    const float *dh, *dc;
    float *da, *db, *dold, *totals;)

INLINE void affine(const float *unit, const float *gain, i64 apart, float *y, i64 n) {
    EACH(j, n) y[j] = unit[j] * gain[j] + gain[apart + j];
}

static void lstm_row(const Cell *p, i64 row, float *scratch, float *totals) {
    i64 n = p->size, wide = 4 * n, last = p->norm_count - 2 * n; /* the offset of c's layer norm in `norms` */
    const float *a = p->a + row * wide, *b = p->b ? p->b + row * wide : NULL, *old = p->old + row * n;
    const float *norms = p->norms, *mask = p->mask ? p->mask + row * n : NULL;
    float *i = scratch, *f = i + n, *g = f + n, *o = g + n, *unit_a = o + n, *unit_b = unit_a + wide;
    float *unit_c = unit_b + wide, *out = unit_c + n, *c = p->c ? p->c + row * n : out + n, factors[5];
    if (p->kind == LNLSTM) {
        factors[0] = standardize(a, unit_a, wide), factors[1] = standardize(b, unit_b, wide);
        const float *second = norms + 2 * wide;
        EACH(j, wide) i[j] = unit_a[j] * norms[j] + norms[wide + j] + (unit_b[j] * second[j] + second[wide + j]);
        a = i;
    } else if (b) {
        EACH(j, wide) i[j] = a[j] + b[j];
        a = i;
    }
    if (p->kind == LNGLSTM) {
        for (int k = 0; k < 4; k++) factors[k] = standardize(a + k * n, unit_a + k * n, n);
        affine(unit_a, norms, wide, i, wide);
        a = i;
    }
    EACH(j, 2 * n) i[j] = sigmoid(a[j]);
    EACH(j, n) g[j] = fast_tanh(a[2 * n + j]), o[j] = sigmoid(a[3 * n + j]);
    if (mask) EACH(j, n) c[j] = f[j] * old[j] + i[j] * g[j] * mask[j];
    else EACH(j, n) c[j] = f[j] * old[j] + i[j] * g[j];
    if (norms) factors[4] = standardize(c, unit_c, n), affine(unit_c, norms + last, n, out, n);
    const float *inner = norms ? out : c;
    if (p->h) {
        EACH(j, n) p->h[row * n + j] = o[j] * fast_tanh(inner[j]);
        return;
    }

    const float *dh = p->dh + row * n;
    float *da = p->da + row * wide, *dc = out + 2 * n;
    EACH(j, n) {
        float t = fast_tanh(inner[j]);
        da[3 * n + j] = dh[j] * t * o[j] * (1 - o[j]), dc[j] = dh[j] * o[j] * (1 - t * t);
    }
    if (norms) norm_backward(dc, unit_c, factors[4], norms + last, dc, totals + last, n, n);
    if (p->dc) EACH(j, n) dc[j] += p->dc[row * n + j];
    EACH(j, n) {
        da[j] = dc[j] * g[j] * i[j] * (1 - i[j]);
        da[n + j] = dc[j] * old[j] * f[j] * (1 - f[j]);
        da[2 * n + j] = dc[j] * i[j] * (1 - g[j] * g[j]);
        p->dold[row * n + j] = dc[j] * f[j];
    }
    if (mask) EACH(j, n) da[j] *= mask[j], da[2 * n + j] *= mask[j];
    if (p->kind == LNLSTM) {
        norm_backward(da, unit_b, factors[1], norms + 2 * wide, p->db + row * wide, totals + 2 * wide, wide, wide);
        norm_backward(da, unit_a, factors[0], norms, da, totals, wide, wide);
    }
    for (i64 k = 0; k < wide && p->kind == LNGLSTM; k += n)
        norm_backward(da + k, unit_a + k, factors[k / n], norms + k, da + k, totals + k, wide, n);
}

static void gru_row(const Cell *p, i64 row, float *scratch, float *totals) {
    i64 n = p->size, wide = 3 * n;
    const float *a = p->a + row * wide, *b = p->b + row * wide, *old = p->old + row * n, *norms = p->norms;
    float *r = scratch, *z = r + n, *g = z + n, *unit_a = g + n, *unit_b = unit_a + wide, factors[3];
    if (p->kind == LNGRU) {
        factors[0] = standardize(a, unit_a, wide), factors[1] = standardize(b, unit_b, wide);
        affine(unit_a, norms, wide, r, wide), affine(unit_b, norms + 2 * wide, wide, unit_b + wide, wide);
        a = r, b = unit_b + wide;
    }
    EACH(j, 2 * n) r[j] = a[j] + b[j];
    if (p->kind == LNGGRU) {
        factors[0] = standardize(r, unit_a, n), factors[1] = standardize(z, unit_a + n, n);
        affine(unit_a, norms, 2 * n, r, 2 * n);
    }
    EACH(j, 2 * n) r[j] = sigmoid(r[j]);
    EACH(j, n) g[j] = a[2 * n + j] + r[j] * b[2 * n + j];
    if (p->kind == LNGGRU) factors[2] = standardize(g, unit_b, n), affine(unit_b, norms + 4 * n, n, g, n);
    EACH(j, n) g[j] = fast_tanh(g[j]);
    if (p->h) {
        EACH(j, n) p->h[row * n + j] = g[j] + z[j] * (old[j] - g[j]);
        return;
    }

    const float *dh = p->dh + row * n;
    float *da = p->da + row * wide, *db = p->db + row * wide, *dg = da + 2 * n;
    EACH(j, n) {
        da[n + j] = dh[j] * (old[j] - g[j]) * z[j] * (1 - z[j]);
        dg[j] = dh[j] * (1 - z[j]) * (1 - g[j] * g[j]);
        p->dold[row * n + j] = dh[j] * z[j];
    }
    if (p->kind == LNGGRU) norm_backward(dg, unit_b, factors[2], norms + 4 * n, dg, totals + 4 * n, n, n);
    EACH(j, n) da[j] = dg[j] * b[2 * n + j] * r[j] * (1 - r[j]), db[2 * n + j] = dg[j] * r[j];
    for (i64 k = 0; k < 2 * n && p->kind == LNGGRU; k += n)
        norm_backward(da + k, unit_a + k, factors[k / n], norms + k, da + k, totals + k, 2 * n, n);
    memcpy(db, da, 2 * n * sizeof(float));
    if (p->kind == LNGRU) {
        norm_backward(da, unit_a, factors[0], norms, da, totals, wide, wide);
        norm_backward(db, unit_b, factors[1], norms + 2 * wide, db, totals + 2 * wide, wide, wide);
    }
}

static void tanh_row(const Cell *p, i64 row, float *scratch, float *totals) {
    i64 n = p->size;
    const float *x = p->a + row * n;
    float *unit = scratch + n, factor = 1;
    if (p->norms) factor = standardize(x, unit, n), affine(unit, p->norms, n, scratch, n), x = scratch;
    float *y = p->h ? p->h + row * n : scratch;
    EACH(j, n) y[j] = fast_tanh(x[j]);
    if (p->h) return;
    float *da = p->da + row * n;
    EACH(j, n) da[j] = p->dh[row * n + j] * (1 - y[j] * y[j]);
    if (p->norms) norm_backward(da, unit, factor, p->norms, da, totals, n, n);
}

static void cell_rows(const void *arguments, i64 item, float *scratch) {
    const Cell *p = arguments;
    float *totals = p->totals ? p->totals + item * p->norm_count : NULL;
    for (i64 row = item * CELL_ROWS; row < min(p->rows, (item + 1) * CELL_ROWS); row++)
        (p->kind < GRU ? lstm_row : p->kind < TANH ? gru_row : tanh_row)(p, row, scratch, totals);
}

static int cell(i64 threads, const Cell *p) {
    return share_out(threads, cell_rows, p, ceil_div(p->rows, CELL_ROWS), 16 * p->size, p->rows * p->size * 8);
}

KERNEL(tanh_all, Elements, i64 count; const float *x; float *y;)

static void tanh_run(const void *arguments, i64 item, float *scratch) {
    Elements p = *(const Elements *)arguments;
    EACH(j, min(4096, p.count - item * 4096)) p.y[item * 4096 + j] = fast_tanh(p.x[item * 4096 + j]);
}

static int tanh_all(i64 threads, const Elements *p) {
    return share_out(threads, tanh_run, p, ceil_div(p->count, 4096), 0, p->count);
}
