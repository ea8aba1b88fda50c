/* Detects the CPU's features. */
#include "products.c"

#if defined(__x86_64__)
#include <cpuid.h>

/* Tests a bit of CPUID leaf 7, which lists the newer instructions. */
static int has_feature(int subleaf, int index, int bit) {
    unsigned r[4];
    return __get_cpuid_count(7, subleaf, r, r + 1, r + 2, r + 3) && r[index] >> bit & 1;
}

static int has_bf16(void) { return has_feature(1, 0, 5); }
static int has_int8(void) { return LANES == 16 ? has_feature(0, 2, 11) : has_feature(1, 0, 4); }
long has_amx(void) { return has_feature(0, 3, 22); }
long is_amd(void) { return !!__builtin_cpu_is("amd"); }

/* Returns the fastest build that this CPU can run. Call it in the baseline build, which runs everywhere. */
const char *best_build(void) {
#define HAS __builtin_cpu_supports
    if (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl")) return "avx512";
    return HAS("avx2") && HAS("fma") ? "avx2" : "baseline";
}
#else
static int has_bf16(void) { return 0; }
static int has_int8(void) { return 0; }
long has_amx(void) { return 0; }
long is_amd(void) { return 0; }
const char *best_build(void) { return "neon"; }
#endif

/* Returns a bit mask of the number formats in which this build can multiply matrices on this CPU. */
long product_kinds(void) {
    long kinds = FP32;
    if (SUM_FUNCTIONS[BF16][0][0] && has_bf16()) kinds |= BF16;
    if (SUM_FUNCTIONS[INT8][0][0] && has_int8()) kinds |= INT8;
    return kinds;
}
