/* Runs a list of kernel calls at each step of a time loop, and moves rows between their operands. */
#pragma once
#include "common.h"

enum { ARGUMENTS = 19, MOVED_ROWS = 16 };

/* On x86-64 an address is passed as an integer is, and a function ignores arguments beyond its own. */
typedef int Kernel(long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, long,
                   long, long, long);

/* At step t, from `first_step` on, each argument is its base plus t times its slope. */
typedef struct { Kernel *kernel; long first_step, bases[ARGUMENTS], slopes[ARGUMENTS]; } Call;

int run_program(long threads, const Call *calls, long count, long start, long stop, long direction) {
    for (long t = start; t != stop; t += direction)
        for (const Call *call = calls; call < calls + count; call++) {
            long a[ARGUMENTS];
            EACH(k, ARGUMENTS) a[k] = call->bases[k] + t * call->slopes[k];
            if (t >= call->first_step &&
                call->kernel(threads, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12],
                             a[13], a[14], a[15], a[16], a[17], a[18]))
                return 1;
        }
    return 0;
}

typedef struct {
    long rows, width;
    const float *from;
    long from_step;
    const long *picks;
    const float *mask;
    long mask_step;
    const float *addend;
    long addend_step;
    float *to;
    long to_step;
} Combination;

static void combine_rows(const void *arguments, long item, float *scratch) {
    Combination p = *(const Combination *)arguments;
    for (long row = item * MOVED_ROWS; row < min(p.rows, (item + 1) * MOVED_ROWS); row++) {
        const float *x = p.from + (p.picks ? p.picks[row] : row) * p.from_step;
        float *y = p.to + row * p.to_step;
        long m = row * p.mask_step, a = row * p.addend_step;
        if (p.mask && p.addend) EACH(j, p.width) y[j] = x[j] * p.mask[m + j] + p.addend[a + j];
        else if (p.mask) EACH(j, p.width) y[j] = x[j] * p.mask[m + j];
        else if (p.addend) EACH(j, p.width) y[j] = x[j] + p.addend[a + j];
        else EACH(j, p.width) y[j] = x[j];
    }
}

/* to = from[picks] * mask + addend, where the last three may be null, and the addend may be `to`. */
int combine(long threads, long rows, long width, const float *from, long from_step, const long *picks,
            const float *mask, long mask_step, const float *addend, long addend_step, float *to, long to_step) {
    Combination p = {rows, width, from, from_step, picks, mask, mask_step, addend, addend_step, to, to_step};
    return share_out(threads, combine_rows, &p, ceil_div(rows, MOVED_ROWS), 0, rows * width * 2);
}
