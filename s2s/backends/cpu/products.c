/* Matrix products C = A B + addend, where B was packed beforehand and serves many calls.
   Packed, B is panels of WIDTH columns, each with one row of words for each step of the sum. */
#include "words.h"

enum { WIDTH = LANES * VECTORS, TILE = 6, BLOCK = 144, DEPTH = 64 * LANES }; /* a tile of C stays in registers */
enum { FEWEST_TILES = 6 };

long panel_width(void) { return WIDTH; }

INLINE uint32_t to_bf16(float x) { return x != x ? 0x7fc0 : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }
INLINE Word pair(float first, float second) { return to_bf16(first) | to_bf16(second) << 16; }

/* Words of `count` lines, from values whose lines are adjacent, and whose `depth` steps lie `step` apart.
   Each line is added to its place in `sums`, unless that is null. */
static void stage_across(long kind, const float *from, long step, long count, long depth, Word *to, long width,
                         float *sums) {
    for (long k = 0; k < depth; k += kind, from += kind * step, to += width) {
        for (long ahead = 8; ahead < 8 + kind; ahead++)
            for (long j = 0; j < count; j += 16) __builtin_prefetch(from + ahead * step + j);
        if (kind == FP32) EACH(j, count) to[j] = ((const Word *)from)[j];
        else if (k + 1 < depth) EACH(j, count) to[j] = pair(from[j], from[step + j]);
        else EACH(j, count) to[j] = pair(from[j], 0);
        for (long m = 0; sums && m < min(kind, depth - k); m++) EACH(j, count) sums[j] += from[m * step + j];
    }
}

static void stage_bf16(const float *from, long depth, Word *to) {
    EACH(k, depth / 2) to[k] = pair(from[2 * k], from[2 * k + 1]);
    if (depth % 2) to[depth / 2] = pair(from[depth - 1], 0);
}

/* Four words of four lines, into a panel. */
INLINE void transpose(const Word *from, long step, Word *to) {
    __m128 rows[4];
    for (int k = 0; k < 4; k++) rows[k] = _mm_loadu_ps((const float *)from + k * step);
    _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]);
    for (int k = 0; k < 4; k++) _mm_storeu_ps((float *)to + k * WIDTH, rows[k]);
}

typedef struct { long kind; const float *from; long columns, depth, column_step, depth_step; Word *to; } Packing;

static void pack_panel(const void *arguments, long panel, float *scratch) {
    Packing p = *(const Packing *)arguments;
    long words = ceil_div(p.depth, p.kind), count = min(WIDTH, p.columns - panel * WIDTH);
    const float *from = p.from + panel * WIDTH * p.column_step;
    Word *to = p.to + panel * WIDTH * words;
    if (count < WIDTH) memset(to, 0, words * WIDTH * sizeof(Word));
    if (p.column_step == 1) return stage_across(p.kind, from, p.depth_step, count, p.depth, to, WIDTH, NULL);
    const Word *lines = (const Word *)from;
    if (p.kind == BF16) {
        for (long j = 0; j < count; j++) stage_bf16(from + j * p.column_step, p.depth, (Word *)scratch + j * words);
        lines = (const Word *)scratch, p.column_step = words;
    }
    long whole = words / 4 * 4;
    const float *later = from + WIDTH * p.column_step; /* the next panel, if the lines follow each other */
    const Word *later_to = to + WIDTH * words;
    for (long start = 0; start < whole; start += 64)
        for (long j = 0; j + 4 <= count; j += 4)
            for (long k = start; k < min(whole, start + 64); k += 4, later += 16, later_to += 16) {
                __builtin_prefetch(later, 0, 2), __builtin_prefetch(later_to, 1, 2);
                transpose(lines + j * p.column_step + k, p.column_step, to + k * WIDTH + j);
            }
    for (long j = 0; j < count; j++)
        for (long k = j < count / 4 * 4 ? whole : 0; k < words; k++) to[k * WIDTH + j] = lines[j * p.column_step + k];
}

/* One of the steps is 1. int8 values come already in words, to be packed as FP32. */
int pack(long threads, long kind, const float *from, long columns, long depth, long column_step, long depth_step,
         Word *to) {
    Packing p = {kind, from, columns, depth, column_step, depth_step, to};
    return share_out(threads, pack_panel, &p, ceil_div(columns, WIDTH), kind == BF16 ? WIDTH * depth : 0, columns * depth);
}

typedef struct {
    const Word *a, *b, *next; /* `next` is fetched for a later tile meanwhile */
    long row_step, word_step, words, columns;
    const float *row_scales, *scales, *addend;
    const Word *offsets;
    float *c;
    long addend_step, c_step;
} Tile;

/* Each kind and number of rows is a function of its own, with the loops over its sums unrolled.
   It writes whole vectors to `out`, whose rows lie `step` apart. */
#define UNROLLED(n, count) PRAGMA(GCC unroll 24) for (int n = 0; n < (count); n++)
#define SUMS(KIND, Sum, ROWS)                                                                      \
    static void sums_##KIND##_##ROWS(const Tile *t, const float *addend, float *out, long step) {  \
        Sum sums[ROWS * VECTORS];                                                                  \
        UNROLLED(n, ROWS * VECTORS) sums[n] = (Sum){0};                                            \
        const Word *a = t->a, *b = t->b, *next = t->next;                                          \
        long row_step = t->row_step, word_step = t->word_step, k = t->words;                       \
        do {                                                                                       \
            __builtin_prefetch(next, 0, 2);                                                        \
            UNROLLED(n, ROWS * VECTORS) {                                                          \
                Words value = (Words){0} + a[n / VECTORS * row_step];                              \
                Sum sum = sums[n];                                                                 \
                ADD_##KIND(sum, value, ((const Words *)b)[n % VECTORS]);                           \
                sums[n] = sum;                                                                     \
            }                                                                                      \
            a += word_step, b += WIDTH, next += 16;                                                \
        } while (--k);                                                                             \
        long apart = t->addend_step;                                                               \
        if (addend) UNROLLED(n, ROWS * VECTORS) sums[n] += ((const Sum *)(addend + n / VECTORS * apart))[n % VECTORS]; \
        UNROLLED(n, ROWS * VECTORS) ((Sum *)(out + n / VECTORS * step))[n % VECTORS] = sums[n];    \
    }
#define ALL_SUMS(K, Sum) SUMS(K, Sum, 1) SUMS(K, Sum, 2) SUMS(K, Sum, 3) SUMS(K, Sum, 4) SUMS(K, Sum, 5) SUMS(K, Sum, 6)
#define BY_ROWS(K) [K] = {sums_##K##_1, sums_##K##_2, sums_##K##_3, sums_##K##_4, sums_##K##_5, sums_##K##_6}

ALL_SUMS(FP32, Floats)
#ifdef ADD_BF16
ALL_SUMS(BF16, Floats)
#endif
#ifdef ADD_INT8
ALL_SUMS(INT8, Words)
#endif

static void (*const SUM_FUNCTIONS[INT8 + 1][TILE])(const Tile *, const float *, float *, long) = {
    BY_ROWS(FP32),
#ifdef ADD_BF16
    BY_ROWS(BF16),
#endif
#ifdef ADD_INT8
    BY_ROWS(INT8),
#endif
};

/* The kinds that this CPU has an instruction for, as a bit mask. */
long product_kinds(void) { return FP32 | (SUM_FUNCTIONS[BF16][0] ? BF16 : 0) | (SUM_FUNCTIONS[INT8][0] ? INT8 : 0); }

static void tile(long kind, long rows, const Tile *t) {
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < WIDTH; j += 16) __builtin_prefetch(t->c + i * t->c_step + j, 1, 3);
    if (kind != INT8 && t->columns == WIDTH) return SUM_FUNCTIONS[kind][rows - 1](t, t->addend, t->c, t->c_step);
    _Alignas(64) float sums[TILE][WIDTH];
    SUM_FUNCTIONS[kind][rows - 1](t, NULL, sums[0], WIDTH);
    for (long i = 0; i < rows && kind == INT8; i++)
        EACH(j, WIDTH) sums[i][j] = (((Word *)sums[i])[j] - t->offsets[j]) * t->row_scales[i] * t->scales[j];
    for (long i = 0; i < rows; i++) {
        float *c = t->c + i * t->c_step;
        if (t->addend) EACH(j, t->columns) c[j] = sums[i][j] + t->addend[i * t->addend_step + j];
        else EACH(j, t->columns) c[j] = sums[i][j];
    }
}

typedef struct {
    long kind, rows, columns, depth;
    const float *a;
    long row_step, depth_step;
    const Word *b;
    const float *scales, *addend;
    long addend_step;
    float *c, *row_sums;
    long threads, tiles, panels; /* a block of rows has this many tiles in each of its panels */
    long next;                   /* tiles are numbered block by block, then panel by panel */
} Product;

/* Point the tile at `depth` steps of A from `start`, in words. */
static void stage(const Product *p, long first, long rows, long start, long depth, float *sums, float *scratch,
                  Tile *t) {
    const float *a = p->a + first * p->row_step + start * p->depth_step;
    Word *words = (Word *)scratch + BLOCK;
    t->a = words, t->words = t->row_step = ceil_div(depth, p->kind), t->word_step = 1;
    if (p->depth_step != 1 || p->row_sums) {
        stage_across(p->kind, a, p->depth_step, rows, depth, words, BLOCK, sums);
        t->row_step = 1, t->word_step = BLOCK;
    } else if (p->kind == FP32) {
        t->a = (const Word *)a, t->row_step = p->row_step;
    } else {
        for (long i = 0; i < rows; i++, a += p->row_step, words += t->words)
            if (p->kind == BF16) stage_bf16(a, depth, words);
            else scratch[i] = stage_int8(a, depth, (uint8_t *)words);
    }
}

static long depth_at_once(const Product *p) { return p->kind == INT8 ? p->depth : min(p->depth, DEPTH * p->kind); }

/* Tiles `from` up to `to` of one block: whole panels, or a part of one. */
static void multiply_tiles(const Product *p, long from, long to, float *scratch) {
    long tiles = min(to - from, p->tiles), words = ceil_div(p->depth, p->kind);
    long first_panel = from / p->tiles % p->panels;
    long first = (from / p->tiles / p->panels * p->tiles + from % p->tiles) * TILE;
    long rows = min(tiles * TILE, p->rows - first), last_panel = first_panel + (to - from) / tiles - 1;
    float sums[BLOCK] = {0};
    for (long start = 0; start < p->depth && rows > 0; start += depth_at_once(p)) {
        long depth = min(depth_at_once(p), p->depth - start);
        Tile t = {.c_step = p->columns, .addend_step = start ? p->columns : p->addend_step};
        stage(p, first, rows, start, depth, p->row_sums && !first_panel ? sums : NULL, scratch, &t);
        const Word *a = t.a;
        const float *addend = start ? p->c : p->addend;
        for (long panel = first_panel; panel <= last_panel; panel++) {
            long column = panel * WIDTH;
            t.b = p->b + (panel * words + start / p->kind) * WIDTH, t.columns = min(WIDTH, p->columns - column);
            if (p->kind == INT8) t.scales = p->scales + column, t.offsets = (const Word *)t.scales + p->panels * WIDTH;
            const Word *next = t.b + words * WIDTH;
            if (panel == last_panel && start + depth < p->depth)
                next = p->b + (first_panel * words + (start + depth) / p->kind) * WIDTH;
            for (long i = 0; i < rows; i += TILE) {
                t.a = a + i * t.row_step, t.row_scales = scratch + i, t.c = p->c + (first + i) * p->columns + column;
                t.addend = addend ? addend + (first + i) * t.addend_step + column : NULL;
                t.next = i / TILE < WIDTH / 16 && rows > TILE ? next + i / TILE * t.words * 16 : t.b;
                tile(p->kind, min(TILE, rows - i), &t);
            }
        }
    }
    if (p->row_sums && !first_panel) EACH(i, rows) p->row_sums[first + i] += sums[i];
}

/* Threads take ever shorter runs of tiles, so that they end together even if one is slower. */
static void take_tiles(const void *arguments, long item, float *scratch) {
    Product *p = (Product *)arguments;
    long block = p->tiles * p->panels, all = ceil_div(p->rows, p->tiles * TILE) * block;
    for (long from = __atomic_load_n(&p->next, __ATOMIC_RELAXED); from < all;) {
        long count = p->threads > 1 ? (all - from) / (2 * p->threads) : all, within = from % p->tiles;
        if (count >= block && from % block == 0) count = count / block * block;
        else if (count >= p->tiles && !within) count = min(count / p->tiles * p->tiles, block - from % block);
        else count = min(count > FEWEST_TILES ? count : FEWEST_TILES, p->tiles - within);
        if (__atomic_compare_exchange_n(&p->next, &from, from + count, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            for (long end = from + count; from < end; from = min(end, from + block))
                multiply_tiles(p, from, min(end, from + block), scratch);
    }
}

/* One of A's steps is 1. The addend may be null, a row (step 0), or C itself.
   For int8, `scales` holds each packed column's scale, and then 128 times each one's sum as integers.
   If A's rows are adjacent, each one's sum can be added to `row_sums`. */
int multiply(long threads, long kind, long rows, long columns, long depth, const float *a, long row_step,
             long depth_step, const Word *b, const float *scales, const float *addend, long addend_step, float *c,
             float *row_sums) {
    if (!rows) return 0;
    Product p = {kind, rows, columns, depth, a, row_step, depth_step, b, scales, addend, addend_step, c, row_sums};
    p.threads = threads, p.tiles = ceil_div(ceil_div(rows, ceil_div(rows, BLOCK)), TILE), p.panels = ceil_div(columns, WIDTH);
    long floats = BLOCK * (1 + ceil_div(depth_at_once(&p), kind)), cycles = (rows + 4) * columns * depth / kind / LANES;
    return share_out(threads, take_tiles, &p, threads, floats, cycles);
}
