/* Runs a recorded list of kernel calls. program.py writes it. */
#pragma once
#include "kernel.h"

enum { FORWARD_LOOP = -1, BACKWARD_LOOP = -2, MOST_ARGUMENTS = 48 };

int call_kernel(long threads, long kernel, const long *arguments);

/* A call is encoded as its kernel's number, its first step, its argument count, all bases, and then all slopes.
   At step t, an argument is its base plus t times its slope.
   A loop is encoded as its direction, its step count, its body's length in words, and then the body's calls. */
static int run_calls(long threads, const long *words, long length, long t) {
    int status = DONE;
    for (const long *end = words + length; words < end && !status;) {
        long kernel = words[0], steps = words[1], count = words[2], arguments[MOST_ARGUMENTS];
        words += 3;
        if (kernel < 0) {
            for (long k = 0; k < steps && !status; k++)
                status = run_calls(threads, words, count, kernel == BACKWARD_LOOP ? steps - 1 - k : k);
            words += count;
            continue;
        }
        for (long k = 0; k < count; k++) arguments[k] = words[k] + t * words[count + k];
        if (t >= steps) status = call_kernel(threads, kernel, arguments);
        words += 2 * count;
    }
    return status;
}

KERNEL(program, Program, const long *words; long length;)

static int program(long threads, const Program *p) { return run_calls(threads, p->words, p->length, 0); }
