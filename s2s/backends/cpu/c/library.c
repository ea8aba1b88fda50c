/* The whole library, as one translation unit. builds.py has the compiler's flags. */
#include "attention.c"
#include "cells.c"
#include "cpu.c"
#include "edit_search.c"
#include "lattice.c"
#include "ngram.c"
#include "output.c"
#include "rows.c"
#include "search.c"
#include "shortlists.c"
#include "update.c"

#define KERNELS(DO)                                                                                                 \
    DO(program) DO(pack) DO(multiply) DO(weight_gradient) DO(combine) DO(clear) DO(add_rows) DO(gather) DO(mask)    \
    DO(project) DO(cell) DO(tanh_all) DO(attention) DO(attended) DO(cross_entropy) DO(output_loss) DO(lattice)      \
    DO(squares) DO(adam) DO(log_softmax) DO(top) DO(listed_logits) DO(mix) DO(edit_step) DO(ngram_step)      \
    DO(ngram_scores) DO(search)
#define TEXT_OF(name) name##_text,
#define ENTRY_OF(name) name##_entry,

/* Returns the kernel's name, a colon and its field declarations, or null for the index after the last kernel. */
EXPORT const char *describe_kernel(i64 kernel) {
    static const char *const texts[] = {KERNELS(TEXT_OF) NULL};
    return texts[kernel];
}

EXPORT int call_kernel(i64 threads, i64 kernel, const i64 *arguments) {
    static int (*const entries[])(i64, const i64 *) = {KERNELS(ENTRY_OF)};
    return entries[kernel](threads, arguments);
}

EXPORT i64 sources_digest(void) { return SOURCES_DIGEST; }
