/* What generated loops are written with. A function here may give NaN in a rare case, to do without a branch. */
#ifndef GIBBS_LOOPS_H
#define GIBBS_LOOPS_H

#include "family.h"
#include "program/operations.h"

/* Few x86 processors lack AVX2, so their baseline goes without some loops. */
#if defined(__x86_64__) && GIBBS_VECTOR_BYTES == 16
#define HAS_ALL_LOOPS 0
#else
#define HAS_ALL_LOOPS 1
#endif

/* GROUP vectors go through an expression side by side, and STRIP through one pass before the next starts. */
enum { STRIP = 32, PREFETCH_AHEAD = 2048 / sizeof(real) };

#define EACH _Pragma("GCC unroll 4") for (int j = 0; j < GROUP; j++)
#define EACH_STRIP for (int64_t start = 0, end = 0; next_strip(&start, &end, n, GROUP * LANES);)
#define EACH_GROUP _Pragma("GCC unroll 1") for (int64_t i = start; i < end; i += GROUP * LANES)
#define AT(buffer) (buffer + i + j * LANES)
#define KEPT(buffer) buffer[(uint64_t)(i - start) / LANES + j]
/* Ends a pass, unless tables keep exp and log short. */
#if USES_TABLES
#define PAUSE
#else
#define PAUSE } EACH_GROUP {
#endif
#define PREFETCH(buffer) \
    EACH if (j * GIBBS_VECTOR_BYTES % 64 == 0) __builtin_prefetch(AT(buffer) + PREFETCH_AHEAD)
#define STORE(buffer, x)               \
    do {                               \
        PREFETCH(buffer);              \
        EACH store(AT(buffer), x);     \
        vec sum = splat(-0.0);         \
        EACH sum += x;                 \
        check += sum;                  \
    } while (0)

/* The last group overlaps the one before. */
INLINE bool next_strip(int64_t *start, int64_t *end, int64_t n, int group) {
    if (*end == n) return false;
    *start = n - *end < group ? n - group : *end;
    *end = n - *start < STRIP * LANES ? n - (n - *start) % group : *start + STRIP * LANES;
    return true;
}

/* The product or quotient x of a and b, unless it has underflowed or overflowed. */
INLINE vec nan_unless_in_range(vec x, vec a, vec b) {
    const mask is_exact = mask_or(mask_or(is_zero(a), is_zero(b)), mask_or(is_infinite(a), is_infinite(b)));
    return nan_unless(mask_or(is_exact, mask_not(mask_or(is_tiny(x), is_infinite(x)))), x);
}

INLINE log_halfway only_where(mask m, log_halfway part) { return part.k = nan_unless(m, part.k), part; }
INLINE log_halfway start_log_or_nan(vec x) { return only_where(is_in_log_range(x), start_log(x, splat(0))); }
INLINE log_halfway start_log1p_of_nonnegative(vec x) {
    return only_where(le(x, splat(LOG_CEILING)), start_log1p(x));
}
INLINE log_halfway start_log1p_or_nan(vec x) {
    return only_where(gt(x, splat(-1)), start_log1p_of_nonnegative(x));
}

/* exp(x) - less. Calls with one x share all but their last step. */
INLINE vec exp_less_or_nan(vec x, real less) {
    return exp_less(nan_unless(le(vabs(x), splat(BY_TYPE(700, 80))), x), less);
}
INLINE vec expm1_or_nan(vec x) { return exp_less_or_nan(x, 1); }

#if GIBBS_BITS == 64
INLINE mask is_ordinary(vec x) { return mask_and(ge(x, splat(1e-150)), le(x, splat(LOG_CEILING))); }
INLINE vec gammaln_or_nan(vec x) { return nan_unless(is_ordinary(x), lgamma_with(log_in_range, x)); }
INLINE vec digamma_or_nan(vec x) { return nan_unless(is_ordinary(x), digamma_with(log_in_range, x)); }
INLINE vec trigamma_or_nan(vec x) { return nan_unless(is_ordinary(x), vtrigamma(x)); }
#endif

#endif
