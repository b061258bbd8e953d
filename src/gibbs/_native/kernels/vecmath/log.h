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

/* Each method gives:
 *
 * log_less_shift(x, shift): log(x / 2^shift) for x from REAL_MIN to LOG_CEILING.
 * vlog1p_in_range(x): for x in (-1, LOG_CEILING] or NaN. It uses x itself, which keeps its low bits. */
#if USES_TABLES

/* x rounded to four bits after the point. */
INLINE vec nearest_step(vec x) {
    const real_bits step = (real_bits)1 << (MANTISSA_BITS - 4);
    return (vec)(((bits)x + step / 2) & -step);
}

/* log((step + gap) / 2^shift). */
INLINE vec log_from_step(vec step, vec gap, vec shift) {
    /* step / 2^k is in [0.75, 1.5), so that k log 2 does not cancel against the table. */
    const vec k = binary_exponent((vec)((bits)step + ((real_bits)1 << (MANTISSA_BITS - 1)))) - shift;
    const vec s = gap / vfma(gap, splat(0.5), step), z = s * s;
    const vec log_step = vfma(k, splat(LN2), look_up_by_bits(LOG_STEPS, (bits)step >> (MANTISSA_BITS - 4)));
    return vfma(s * z, POLYNOMIAL(z, LOG_STEP_REMAINDER), s) + log_step;
}

INLINE vec log_less_shift(vec x, vec shift) {
    return log_from_step(nearest_step(x), x - nearest_step(x), shift);
}

INLINE vec vlog1p_in_range(vec x) {
    return log_from_step(nearest_step(1 + x), x - (nearest_step(1 + x) - 1), splat(0));
}

#else

/* The biased exponent as a number, less its bias and `shift`. */
INLINE vec unbiased(bits exponent, vec shift) {
    const vec whole = splat(1 / REAL_EPSILON);
    return (vec)(exponent | (bits)whole) - (whole + EXPONENT_BIAS + shift);
}

/* log(2^k (1 + x)). */
INLINE vec log_assemble(vec k, vec x) {
    return vfma(k, splat(LN2_HIGH), x + vfma(k, splat(LN2_LOW), log1p_minus_x_near_zero(x)));
}

INLINE vec log_less_shift(vec x, vec shift) {
    bits exponent = log_exponent(x);
    vec mantissa = (vec)((bits)x - ((exponent - EXPONENT_BIAS) << MANTISSA_BITS));
    return log_assemble(unbiased(exponent, shift), mantissa - 1);
}

INLINE vec vlog1p_in_range(vec x) {
    const bits exponent = log_exponent(1 + x);
    const vec shrink = (vec)((2 * EXPONENT_BIAS - exponent) << MANTISSA_BITS);
    return log_assemble(unbiased(exponent, splat(0)), vfma(x, shrink, shrink - 1));
}

#endif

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

/* vlog(x), or else not finite. The tables need no test above their range, where k overflows. */
INLINE vec log_unless_extreme(vec x) {
    const mask usual = USES_TABLES ? ge(x, splat(REAL_MIN)) : is_in_log_range(x);
    return choose(usual, log_in_range(x), splat(NAN));
}

/* The same for log1p, of x >= 0. */
INLINE vec log1p_unless_extreme(vec x) {
    const vec y = vlog1p_in_range(x);
    return USES_TABLES ? y : choose(gt(x, splat(LOG_CEILING)), splat(NAN), y);
}

INLINE mask is_beyond_log1p_range(vec x) { return mask_or(le(x, splat(-1)), gt(x, splat(LOG_CEILING))); }

INLINE vec vlog1p(vec x) {
    vec y = vlog1p_in_range(x);
    mask extreme = is_beyond_log1p_range(x);
    if (RARELY(any_lane(extreme))) y = choose(extreme, vlog(1 + x), y);
    return choose(eq(x, splat(0)), x, y);
}

#endif
