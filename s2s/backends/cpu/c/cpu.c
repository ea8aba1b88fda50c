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
EXPORT i64 has_amx(void) { return has_feature(0, 3, 22); }

EXPORT i64 is_amd(void) {
    unsigned r[4];
    return __get_cpuid(0, r, r + 1, r + 2, r + 3) && r[1] == signature_AMD_ebx;
}

/* Returns the fastest build that this CPU can run. Call it in the baseline build, which runs everywhere.
   The system must also save the wider registers, which XCR0 tells. */
EXPORT const char *best_build(void) {
    unsigned r[4] = {0}, needed = bit_OSXSAVE | bit_AVX | bit_FMA, saved, unused;
    __get_cpuid(1, r, r + 1, r + 2, r + 3);
    if ((r[2] & needed) != needed) return "baseline";
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if ((saved & 0x6) != 0x6 || !has_feature(0, 1, 5)) return "baseline";
    int has_avx512 = has_feature(0, 1, 16) && has_feature(0, 1, 17) && has_feature(0, 1, 30) && has_feature(0, 1, 31);
    return has_avx512 && (saved & 0xe0) == 0xe0 ? "avx512" : "avx2"; /* those bits are F, DQ, BW and VL */
}
#else
static int has_bf16(void) { return 0; }
static int has_int8(void) { return 0; }
EXPORT i64 has_amx(void) { return 0; }
EXPORT i64 is_amd(void) { return 0; }
EXPORT const char *best_build(void) { return "neon"; }
#endif

/* Returns a bit mask of the number formats in which this build can multiply matrices on this CPU. */
EXPORT i64 product_kinds(void) {
    i64 kinds = FP32;
    if (SUM_FUNCTIONS[BF16][0][0] && has_bf16()) kinds |= BF16;
    if (SUM_FUNCTIONS[INT8][0][0] && has_int8()) kinds |= INT8;
    return kinds;
}
