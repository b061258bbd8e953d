/* log and log1p. */
#ifndef GIBBS_LOG_H
#define GIBBS_LOG_H

#include "polynomial.h"

#define LOG_CEILING (REAL_MAX / 8)

/* log1p(x) - x without cancellation, for 1 + x in [sqrt(1/2), sqrt(2)]. */
INLINE vec log1p_minus_x_near_zero(vec x) {
    vec s = x / (2 + x), z = s * s;
    return s * vfma(z, POLYNOMIAL(z, LOG_REMAINDER), -x);
}

/* For a positive normal x, the biased exponent k that puts x / 2^k in [sqrt(1/2), sqrt(2)). */
INLINE bits log_exponent(vec x) {
    return ((bits)x + ((bits)splat(1) - (bits)splat(SQRT_HALF))) >> MANTISSA_BITS;
}

/* A log is taken in two halves, before and after its division, so that a loop can keep them apart.
 * Each method gives:
 *
 * start_log(x, shift): for log(x / 2^shift), with x from REAL_MIN to LOG_CEILING.
 * start_log1p(x): for x in (-1, LOG_CEILING] or NaN. It uses x itself, which keeps its low bits.
 * start_log1p_to_one(x): the same for x in [0, 1] or NaN.
 * finish_log(part): the log, which is NaN if `k` is. */
#if USES_TABLES

typedef struct {
    vec k, step, s;
} log_halfway;

/* x rounded to four bits after the point. */
INLINE vec nearest_step(vec x) {
    const real_bits step = (real_bits)1 << (MANTISSA_BITS - 4);
    return (vec)(((bits)x + step / 2) & -step);
}

/* Of log((step + gap) / 2^shift). */
INLINE log_halfway start_from_step(vec step, vec gap, vec shift) {
    /* step / 2^k is in [0.75, 1.5), so that k log 2 does not cancel against the table. */
    const vec k = binary_exponent((vec)((bits)step + ((real_bits)1 << (MANTISSA_BITS - 1)))) - shift;
    return (log_halfway){k, step, gap / vfma(gap, splat(0.5), step)};
}

INLINE log_halfway start_log(vec x, vec shift) {
    return start_from_step(nearest_step(x), x - nearest_step(x), shift);
}

INLINE log_halfway start_log1p(vec x) {
    return start_from_step(nearest_step(1 + x), x - (nearest_step(1 + x) - 1), splat(0));
}

INLINE log_halfway start_log1p_to_one(vec x) { return start_log1p(x); }

INLINE vec finish_log(log_halfway part) {
    const vec in_table = look_up_by_bits(LOG_STEPS, (bits)part.step >> (MANTISSA_BITS - 4));
    const vec z = part.s * part.s;
    return vfma(part.s * z, POLYNOMIAL(z, LOG_STEP_REMAINDER), part.s) + vfma(part.k, splat(LN2), in_table);
}

#else

/* Of log((1 + x) / 2^k), with s = x / (2 + x). The signs are such that log1p(-0) is -0. */
typedef struct {
    vec k, x, s;
} log_halfway;

/* `shift` less the exponent, which is given with its bias. */
INLINE vec less_exponent(bits exponent, vec shift) {
    const vec whole = splat(1 / REAL_EPSILON);
    return (whole + EXPONENT_BIAS + shift) - (vec)(exponent | (bits)whole);
}

/* log_exponent(x), where it stands in a number. */
INLINE bits log_exponent_in_place(vec x) {
    return ((bits)x + ((bits)splat(1) - (bits)splat(SQRT_HALF))) & (bits)splat(INFINITY);
}

INLINE log_halfway start_log(vec x, vec shift) {
    const vec near_zero = (vec)((bits)x + (bits)splat(1) - log_exponent_in_place(x)) - 1;
    return (log_halfway){less_exponent(log_exponent(x), shift), near_zero, near_zero / (2 + near_zero)};
}

INLINE log_halfway start_log1p(vec x) {
    const vec shrink = (vec)(2 * (bits)splat(1) - log_exponent_in_place(1 + x));
    const vec near_zero = vfma(x, shrink, -(1 - shrink)), k = less_exponent(log_exponent(1 + x), splat(0));
    return (log_halfway){k, near_zero, near_zero / (2 + near_zero)};
}

INLINE log_halfway start_log1p_to_one(vec x) {
    const vec half = keep(gt(x, splat(2 * SQRT_HALF - 1)), splat(-0.5)), near_zero = vfma(x, 1 + half, half);
    return (log_halfway){half + half, near_zero, near_zero / (2 + near_zero)};
}

INLINE vec finish_log(log_halfway part) {
    const vec z = part.s * part.s;
    return vfma(part.k, splat(-LN2), vfma(part.s, vfma(z, POLYNOMIAL(z, LOG_REMAINDER), -part.x), part.x));
}

#endif

INLINE vec log_less_shift(vec x, vec shift) { return finish_log(start_log(x, shift)); }
INLINE vec vlog1p_in_range(vec x) { return finish_log(start_log1p(x)); }
INLINE vec log_in_range(vec x) { return log_less_shift(x, splat(0)); }
INLINE mask is_in_log_range(vec x) { return mask_and(ge(x, splat(REAL_MIN)), le(x, splat(LOG_CEILING))); }

INLINE vec vlog(vec x) {
    if (RARELY(any_lane(mask_not(is_in_log_range(x))))) {
        vec shift = choose(lt(x, splat(REAL_MIN)), splat(60), keep(gt(x, splat(LOG_CEILING)), splat(-4)));
        vec y = choose(le(x, splat(REAL_MAX)), log_less_shift(x * two_to(shift), shift), x);
        return choose(le(x, splat(0)), choose(eq(x, splat(0)), splat(-INFINITY), splat(NAN)), y);
    }
    return log_in_range(x);
}

INLINE mask is_beyond_log1p_range(vec x) { return mask_or(le(x, splat(-1)), gt(x, splat(LOG_CEILING))); }

INLINE vec vlog1p(vec x) {
    vec y = vlog1p_in_range(x);
    mask extreme = is_beyond_log1p_range(x);
    if (RARELY(any_lane(extreme))) y = choose(extreme, vlog(1 + x), y);
    return choose(eq(x, splat(0)), x, y);
}

#endif
