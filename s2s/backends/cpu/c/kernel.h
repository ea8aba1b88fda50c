/* Declares kernels, and divides their work among torch's threads. */
#pragma once
#include "common.h"

enum { DONE, NO_MEMORY, BAD_ID }; /* a kernel's return codes */

/* Declares `name(threads, arguments)`, where the arguments are a struct whose fields are all 8 bytes wide.
   Python reads the field names from the library, and fills the fields by name. Those that it omits are 0. */
#define KERNEL(name, Arguments, ...)                            \
    typedef struct { __VA_ARGS__ } Arguments;                   \
    static const char name##_text[] = #name ":" #__VA_ARGS__;   \
    static int name(i64 threads, const Arguments *p);           \
    static int name##_entry(i64 threads, const i64 *words) {    \
        Arguments arguments;                                    \
        memcpy(&arguments, words, sizeof arguments);            \
        return name(threads, &arguments);                       \
    }
_Static_assert(sizeof(void *) == 8, "the kernels need a 64-bit system");

/* A buffer aligned to a cache line by hand, since glibc cannot reuse the holes that its own aligned blocks leave. */
typedef struct { void *whole; float *floats; } Buffer;

static Buffer new_buffer(i64 floats) {
    char *whole = malloc(floats * sizeof(float) + 64);
    return (Buffer){whole, whole ? (float *)(whole + 64 - (uintptr_t)whole % 64) : NULL};
}

/* This is the type of `torch_parallel_for`. A separate thread pool would compete with torch's for the cores. */
typedef int32_t ParallelFor(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void *), void *);
static ParallelFor *parallel_for;
EXPORT void use_threads_of(ParallelFor *entry) { parallel_for = entry; }

typedef void Work(const void *arguments, i64 item, float *scratch);
typedef struct { Work *work; const void *arguments; i64 items, next, floats; float *scratch; } Job;

static void take_items(int64_t thread, int64_t end, void *shared) {
    Job *job = shared;
    for (i64 item; (item = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->items;)
        job->work(job->arguments, item, job->scratch + thread * job->floats);
}

/* Runs `work` on every item in parallel. One thread does a whole item, so results do not depend on the thread count.
   `floats` is the size of each thread's scratch buffer, and `cycles` is an estimate of the total cost. */
static int share_out(i64 threads, Work *work, const void *arguments, i64 items, i64 floats, i64 cycles) {
    if (items < 2 || cycles < 30000) threads = 1;
    floats = ceil_div(floats, 16) * 16;
    Buffer scratch = new_buffer(threads * floats);
    if (!scratch.whole) return NO_MEMORY;
    Job job = {work, arguments, items, 0, floats, scratch.floats};
    if (threads > 1) parallel_for(0, threads, 1, take_items, &job);
    else for (i64 item = 0; item < items; item++) work(arguments, item, scratch.floats);
    free(scratch.whole);
    return DONE;
}
