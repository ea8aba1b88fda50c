/* Runs a recorded list of kernel calls. program.py writes it. */
#pragma once
#include "kernel.h"

enum { FORWARD_LOOP = -1, BACKWARD_LOOP = -2, MOST_ARGUMENTS = 48 };

EXPORT int call_kernel(i64 threads, i64 kernel, const i64 *arguments);

/* A call is encoded as its kernel's number, its first step, its argument count, all bases, and then all slopes.
   At step t, an argument is its base plus t times its slope.
   A loop is encoded as its direction, its step count, its body's length in words, and then the body's calls. */
static int run_calls(i64 threads, const i64 *words, i64 length, i64 t) {
    int status = DONE;
    for (const i64 *end = words + length; words < end && !status;) {
        i64 kernel = words[0], steps = words[1], count = words[2], arguments[MOST_ARGUMENTS];
        words += 3;
        if (kernel < 0) {
            for (i64 k = 0; k < steps && !status; k++)
                status = run_calls(threads, words, count, kernel == BACKWARD_LOOP ? steps - 1 - k : k);
            words += count;
            continue;
        }
        for (i64 k = 0; k < count; k++) arguments[k] = words[k] + t * words[count + k];
        if (t >= steps) status = call_kernel(threads, kernel, arguments);
        words += 2 * count;
    }
    return status;
}

KERNEL(program, Program, const i64 *words; i64 length;)

static int program(i64 threads, const Program *p) { return run_calls(threads, p->words, p->length, 0); }
