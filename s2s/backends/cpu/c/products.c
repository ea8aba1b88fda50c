/* Matrix products C = A B + addend, where B is packed beforehand and reused by many calls.
   Packed B consists of panels of WIDTH columns. A panel has one row of 32-bit words for each step of the sum. */
#pragma once
#include "words.h"

enum { WIDTH = LANES * VECTORS, TILE = 6, BLOCK = 144, DEPTH = 64 * LANES }; /* a tile of C stays in registers */
enum { FEWEST_TILES = 6 };

INLINE uint32_t to_bf16(float x) { return x != x ? 0x7fc0 : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }
INLINE Word pair(float first, float second) { return to_bf16(first) | to_bf16(second) << 16; }

/* Packs `count` lines (rows of A or columns of B) into words. In `from`, the lines are adjacent, and each line's
   `depth` values are `step` apart. Each line's sum is added to its entry of `sums`, unless that is null. */
static void stage_across(i64 kind, const float *from, i64 step, i64 count, i64 depth, Word *to, i64 width,
                         float *sums) {
    for (i64 k = 0; k < depth; k += kind, from += kind * step, to += width) {
        for (i64 ahead = 8; ahead < 8 + kind; ahead++)
            for (i64 j = 0; j < count; j += 16) __builtin_prefetch(from + ahead * step + j);
        if (kind == FP32) EACH(j, count) to[j] = ((const Word *)from)[j];
        else if (k + 1 < depth) EACH(j, count) to[j] = pair(from[j], from[step + j]);
        else EACH(j, count) to[j] = pair(from[j], 0);
        for (i64 m = 0; sums && m < min(kind, depth - k); m++) EACH(j, count) sums[j] += from[m * step + j];
    }
}

static void stage_bf16(const float *from, i64 depth, Word *to) {
    EACH(k, depth / 2) to[k] = pair(from[2 * k], from[2 * k + 1]);
    if (depth % 2) to[depth / 2] = pair(from[depth - 1], 0);
}

/* Transposes four words from each of four lines into a panel. */
INLINE void transpose(const Word *from, i64 step, Word *to) {
    Four rows[4];
    for (int k = 0; k < 4; k++) rows[k] = *(const Four *)(from + k * step);
    transpose_four(rows);
    for (int k = 0; k < 4; k++) *(Four *)(to + k * WIDTH) = rows[k];
}

/* Packs B. Either `column_step` or `depth_step` must be 1. int8 values arrive in words, and are packed as FP32. */
KERNEL(pack, Packing, i64 kind, columns, depth; const float *lines; i64 column_step, depth_step; Word *to;)

static void pack_panel(const void *arguments, i64 panel, float *scratch) {
    Packing p = *(const Packing *)arguments;
    i64 words = ceil_div(p.depth, p.kind), count = min(WIDTH, p.columns - panel * WIDTH);
    const float *from = p.lines + panel * WIDTH * p.column_step;
    Word *to = p.to + panel * WIDTH * words;
    if (count < WIDTH) memset(to, 0, words * WIDTH * sizeof(Word));
    if (p.column_step == 1) return stage_across(p.kind, from, p.depth_step, count, p.depth, to, WIDTH, NULL);
    const Word *lines = (const Word *)from;
    if (p.kind == BF16) {
        for (i64 j = 0; j < count; j++) stage_bf16(from + j * p.column_step, p.depth, (Word *)scratch + j * words);
        lines = (const Word *)scratch, p.column_step = words;
    }
    i64 whole = words / 4 * 4;
    const float *later = from + WIDTH * p.column_step; /* the next panel, if the lines are contiguous */
    const Word *later_to = to + WIDTH * words;
    for (i64 start = 0; start < whole; start += 64)
        for (i64 j = 0; j + 4 <= count; j += 4)
            for (i64 k = start; k < min(whole, start + 64); k += 4, later += 16, later_to += 16) {
                __builtin_prefetch(later, 0, 2), __builtin_prefetch(later_to, 1, 2);
                transpose(lines + j * p.column_step + k, p.column_step, to + k * WIDTH + j);
            }
    for (i64 j = 0; j < count; j++)
        for (i64 k = j < count / 4 * 4 ? whole : 0; k < words; k++) to[k * WIDTH + j] = lines[j * p.column_step + k];
}

static int pack(i64 threads, const Packing *p) {
    i64 floats = p->kind == BF16 ? WIDTH * p->depth : 0;
    return share_out(threads, pack_panel, p, ceil_div(p->columns, WIDTH), floats, p->columns * p->depth);
}

typedef struct {
    const Word *a, *b, *next; /* `next` is prefetched for a later tile */
    i64 row_step, word_step, words, columns;
    const float *row_scales, *scales, *addend;
    const Word *offsets;
    float *c;
    i64 addend_step, c_step;
} Tile;

/* Defines a function for each number format and tile shape, with the loops over its accumulators unrolled.
   The function writes whole vectors to `out`, whose rows are `step` apart. */
#define UNROLLED(n, count) PRAGMA(GCC unroll 24) for (int n = 0; n < (count); n++)
#define SUMS(KIND, Sum, ROWS, WIDE)                                                                         \
    static void sums_##KIND##_##ROWS##_##WIDE(const Tile *t, const float *addend, float *out, i64 step) {   \
        Sum sums[ROWS * WIDE];                                                                              \
        UNROLLED(n, ROWS * WIDE) sums[n] = (Sum){0};                                                        \
        const Word *a = t->a, *b = t->b, *next = t->next;                                                   \
        i64 row_step = t->row_step, word_step = t->word_step, k = t->words;                                 \
        do {                                                                                                \
            __builtin_prefetch(next, 0, 2);                                                                 \
            UNROLLED(n, ROWS * WIDE) {                                                                      \
                Words value = (Words){0} + a[n / WIDE * row_step];                                          \
                Sum sum = sums[n];                                                                          \
                ADD_##KIND(sum, value, ((const Words *)b)[n % WIDE]);                                       \
                sums[n] = sum;                                                                              \
            }                                                                                               \
            a += word_step, b += WIDTH, next += 16;                                                         \
        } while (--k);                                                                                      \
        i64 apart = t->addend_step;                                                                         \
        if (addend) UNROLLED(n, ROWS * WIDE) sums[n] += ((const Sum *)(addend + n / WIDE * apart))[n % WIDE]; \
        UNROLLED(n, ROWS * WIDE) ((Sum *)(out + n / WIDE * step))[n % WIDE] = sums[n];                      \
    }
#define ENTRY(KIND, Sum, ROWS, WIDE) [KIND][ROWS - 1][WIDE - 1] = sums_##KIND##_##ROWS##_##WIDE,
#if VECTORS == 4
#define WIDTHS(DO, ...) DO(__VA_ARGS__, 1) DO(__VA_ARGS__, 2) DO(__VA_ARGS__, 3) DO(__VA_ARGS__, 4)
#else
#define WIDTHS(DO, ...) DO(__VA_ARGS__, 1) DO(__VA_ARGS__, 2)
#endif
#define SHAPES(...) \
    WIDTHS(__VA_ARGS__, 1) WIDTHS(__VA_ARGS__, 2) WIDTHS(__VA_ARGS__, 3) \
    WIDTHS(__VA_ARGS__, 4) WIDTHS(__VA_ARGS__, 5) WIDTHS(__VA_ARGS__, 6)

#ifdef ADD_BF16
#define BF16_SHAPES(DO) SHAPES(DO, BF16, Floats)
#else
#define BF16_SHAPES(DO)
#endif
#ifdef ADD_INT8
#define INT8_SHAPES(DO) SHAPES(DO, INT8, Words)
#else
#define INT8_SHAPES(DO)
#endif
#define EVERY_TILE(DO) SHAPES(DO, FP32, Floats) BF16_SHAPES(DO) INT8_SHAPES(DO)

EVERY_TILE(SUMS)

typedef void Sums(const Tile *, const float *, float *, i64);
static Sums *const SUM_FUNCTIONS[INT8 + 1][TILE][VECTORS] = {EVERY_TILE(ENTRY)};

static void tile(i64 kind, i64 rows, const Tile *t) {
    for (i64 i = 0; i < rows; i++)
        for (i64 j = 0; j < WIDTH; j += 16) __builtin_prefetch(t->c + i * t->c_step + j, 1, 3);
    Sums *sum_up = SUM_FUNCTIONS[kind][rows - 1][(t->columns - 1) / LANES];
    if (kind != INT8 && t->columns % LANES == 0) return sum_up(t, t->addend, t->c, t->c_step);
    _Alignas(64) float sums[TILE][WIDTH];
    sum_up(t, NULL, sums[0], WIDTH);
    for (i64 i = 0; i < rows && kind == INT8; i++)
        EACH(j, t->columns) sums[i][j] = (((Word *)sums[i])[j] - t->offsets[j]) * t->row_scales[i] * t->scales[j];
    for (i64 i = 0; i < rows; i++) {
        float *c = t->c + i * t->c_step;
        if (t->addend) EACH(j, t->columns) c[j] = sums[i][j] + t->addend[i * t->addend_step + j];
        else EACH(j, t->columns) c[j] = sums[i][j];
    }
}

/* Either `a_step` or `depth_step` must be 1. The addend may be null, a single row (step 0), or C itself.
   For int8, `scales` holds the columns' scales, padded to a multiple of 64, then 128 times each column's sum as ints.
   If A's rows are adjacent (`a_step` is 1), each row's sum can be added to `row_sums`. */
KERNEL(multiply, Product,
    i64 kind, rows, columns, depth;
    const float *a; i64 a_step, depth_step;
    const Word *b; const float *scales;
    const float *addend; i64 addend_step;
    float *c; i64 c_step;
    float *row_sums;)

typedef struct {
    const Product *product;
    i64 threads, tiles, panels; /* a block of rows has this many tiles in each of its panels */
    i64 next;                   /* tiles are numbered block by block, then panel by panel */
} Tiling;

/* Points the tile at `depth` steps of A from `start`, converting them to words in `scratch` if needed. */
static void stage(const Product *p, i64 first, i64 rows, i64 start, i64 depth, float *sums, float *scratch,
                  Tile *t) {
    const float *a = p->a + first * p->a_step + start * p->depth_step;
    Word *words = (Word *)scratch + BLOCK;
    t->a = words, t->words = t->row_step = ceil_div(depth, p->kind), t->word_step = 1;
    if (p->depth_step != 1 || p->row_sums) {
        stage_across(p->kind, a, p->depth_step, rows, depth, words, BLOCK, sums);
        t->row_step = 1, t->word_step = BLOCK;
    } else if (p->kind == FP32) {
        t->a = (const Word *)a, t->row_step = p->a_step;
    } else {
        for (i64 i = 0; i < rows; i++, a += p->a_step, words += t->words)
            if (p->kind == BF16) stage_bf16(a, depth, words);
            else scratch[i] = stage_int8(a, depth, (uint8_t *)words);
    }
}

static i64 depth_at_once(const Product *p) { return p->kind == INT8 ? p->depth : min(p->depth, DEPTH * p->kind); }

/* Computes the tiles from `from` up to `to` of one block. They are either whole panels or part of one panel. */
static void multiply_tiles(const Tiling *tiling, i64 from, i64 to, float *scratch) {
    const Product *p = tiling->product;
    i64 tiles = min(to - from, tiling->tiles), words = ceil_div(p->depth, p->kind);
    i64 first_panel = from / tiling->tiles % tiling->panels;
    i64 first = (from / tiling->tiles / tiling->panels * tiling->tiles + from % tiling->tiles) * TILE;
    i64 rows = min(tiles * TILE, p->rows - first), last_panel = first_panel + (to - from) / tiles - 1;
    i64 count = ceil_div(rows, TILE), shortest = count > 0 ? rows / count : 0; /* a thin last tile would be slow */
    float sums[BLOCK] = {0};
    for (i64 start = 0; start < p->depth && rows > 0; start += depth_at_once(p)) {
        i64 depth = min(depth_at_once(p), p->depth - start);
        Tile t = {.c_step = p->c_step, .addend_step = start ? p->c_step : p->addend_step};
        stage(p, first, rows, start, depth, p->row_sums && !first_panel ? sums : NULL, scratch, &t);
        const Word *a = t.a;
        const float *addend = start ? p->c : p->addend;
        for (i64 panel = first_panel; panel <= last_panel; panel++) {
            i64 column = panel * WIDTH;
            t.b = p->b + (panel * words + start / p->kind) * WIDTH, t.columns = min(WIDTH, p->columns - column);
            if (p->kind == INT8)
                t.scales = p->scales + column, t.offsets = (const Word *)t.scales + ceil_div(p->columns, 64) * 64;
            const Word *next = t.b + words * WIDTH;
            if (panel == last_panel && start + depth < p->depth)
                next = p->b + (first_panel * words + (start + depth) / p->kind) * WIDTH;
            for (i64 k = 0, i = 0; k < count; k++) {
                i64 height = shortest + (k < rows - shortest * count);
                t.a = a + i * t.row_step, t.row_scales = scratch + i, t.c = p->c + (first + i) * p->c_step + column;
                t.addend = addend ? addend + (first + i) * t.addend_step + column : NULL;
                t.next = k < ceil_div(WIDTH, 16) && count > 1 ? next + k * t.words * 16 : t.b;
                tile(p->kind, height, &t);
                i += height;
            }
        }
    }
    if (p->row_sums && !first_panel) EACH(i, rows) p->row_sums[first + i] += sums[i];
}

/* Threads claim ever shorter runs of tiles, so that they finish together even if one is slower. */
static void take_tiles(const void *arguments, i64 item, float *scratch) {
    Tiling *p = (Tiling *)arguments;
    i64 block = p->tiles * p->panels, all = ceil_div(p->product->rows, p->tiles * TILE) * block;
    for (i64 from = __atomic_load_n(&p->next, __ATOMIC_RELAXED); from < all;) {
        i64 count = p->threads > 1 ? (all - from) / (2 * p->threads) : all, within = from % p->tiles;
        if (count >= block && from % block == 0) count = count / block * block;
        else if (count >= p->tiles && !within) count = min(count / p->tiles * p->tiles, block - from % block);
        else count = min(count > FEWEST_TILES ? count : FEWEST_TILES, p->tiles - within);
        if (__atomic_compare_exchange_n(&p->next, &from, from + count, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            for (i64 end = from + count; from < end; from = min(end, from + block))
                multiply_tiles(p, from, min(end, from + block), scratch);
    }
}

static int multiply(i64 threads, const Product *p) {
    if (!p->rows) return DONE;
    i64 tiles = ceil_div(ceil_div(p->rows, ceil_div(p->rows, BLOCK)), TILE);
    i64 floats = BLOCK * (1 + ceil_div(depth_at_once(p), p->kind));
    i64 cycles = (p->rows + 4) * p->columns * p->depth / p->kind / LANES;
    Tiling tiling = {p, threads, tiles, ceil_div(p->columns, WIDTH)};
    return share_out(threads, take_tiles, &tiling, threads, floats, cycles);
}

/* Computes the gradient of a weight (outputs, inputs) from `grad`, the gradient of its product with x.
   It adds to `dweight`, or overwrites it if `fresh`. The bias's gradient is added to `dbias`, which may be null. */
KERNEL(weight_gradient, WeightGradient,
    i64 kind, rows, outputs, inputs;
    const float *grad; i64 grad_step;
    const float *x; i64 x_step;
    float *dweight; i64 dweight_step, fresh;
    float *dbias;)

enum { GRADIENT_ROWS = 320 }; /* the most rows that are packed at once, so that they stay in the cache */

static int weight_gradient(i64 threads, const WeightGradient *p) {
    if (!p->rows) return DONE;
    i64 most = ceil_div(p->rows, ceil_div(p->rows, GRADIENT_ROWS * p->kind));
    Buffer packed = new_buffer(ceil_div(p->inputs, WIDTH) * WIDTH * ceil_div(most, p->kind));
    int status = packed.whole ? DONE : NO_MEMORY;
    for (i64 start = 0; start < p->rows && !status; start += most) {
        i64 rows = min(most, p->rows - start);
        Packing packing = {p->kind, p->inputs, rows, p->x + start * p->x_step, 1, p->x_step, (Word *)packed.floats};
        Product product = {
            p->kind, p->outputs, p->inputs, rows,
            .a = p->grad + start * p->grad_step, .a_step = 1, .depth_step = p->grad_step, .b = packing.to,
            .addend = p->fresh && !start ? NULL : p->dweight, .addend_step = p->dweight_step,
            .c = p->dweight, .c_step = p->dweight_step, .row_sums = p->dbias,
        };
        status = pack(threads, &packing) ?: multiply(threads, &product);
    }
    free(packed.whole);
    return status;
}

/* A linear layer's weight (outputs, inputs) and bias, for kernels that multiply matrices amid other work. */
typedef struct { i64 kind, outputs, inputs; const Word *forth, *back; const float *scales, *bias; } Layer;

static int layer_forward(i64 threads, Layer layer, i64 rows, const float *x, float *y) {
    return multiply(threads, &(Product){
        layer.kind, rows, layer.outputs, layer.inputs, .a = x, .a_step = layer.inputs, .depth_step = 1,
        .b = layer.forth, .scales = layer.scales, .addend = layer.bias, .c = y, .c_step = layer.outputs,
    });
}

/* Writes `dx`, and adds to `dweight` and `dbias` unless `dweight` is null. */
static int layer_backward(i64 threads, Layer layer, i64 rows, const float *x, const float *dy, float *dx,
                          float *dweight, float *dbias) {
    i64 in = layer.inputs, out = layer.outputs;
    WeightGradient of_weight = {layer.kind, rows, out, in, dy, out, x, in, dweight, in, .dbias = dbias};
    Product product = {layer.kind, rows, in, out, dy, out, 1, layer.back, .c = dx, .c_step = in};
    return (dweight ? weight_gradient(threads, &of_weight) : DONE) ?: multiply(threads, &product);
}
