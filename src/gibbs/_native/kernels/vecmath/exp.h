/* exp and expm1. */
#ifndef GIBBS_EXP_H
#define GIBBS_EXP_H

#include "polynomial.h"

/* exp is 0 below the first and infinite above the second. */
#define EXP_FLOOR BY_TYPE(-746, -104.5)
#define EXP_CEILING BY_TYPE(710, 89)

INLINE vec less_multiple_of_ln2(vec x, vec n) {
    return vfma(n, splat(-LN2_LOW), vfma(n, splat(-LN2_HIGH), x));
}

/* Splits x into n ln 2 + r with a whole n and |r| <= ln 2 / 2, and returns r. */
INLINE vec exp_reduce(vec x, vec *n) {
    const vec rounder = splat(1.5 / REAL_EPSILON);
    *n = vfma(x, splat(LOG2_E), rounder) - rounder;
    return less_multiple_of_ln2(x, *n);
}

/* exp(r) times a power of 2. */
INLINE vec scaled_exp_near_zero(vec r, real factor) {
    const vec remainder = scaled_polynomial(r, SHORT_EXP_REMAINDER, COUNT_OF(SHORT_EXP_REMAINDER), factor);
    return vfma(vfma(remainder, r, splat(factor)), r, splat(factor));
}
INLINE vec exp_near_zero(vec r) { return scaled_exp_near_zero(r, 1); }

/* Each method gives:
 *
 * exp_in_range(x): exp from EXP_FLOOR to EXP_CEILING, or NaN.
 * exp_in_negative_range(x): the same for x <= 0.
 * exp_less(x, less): exp(x) - less, for |x| <= 50 or NaN. Calls with one x share all but their last step. */
#if USES_TABLES

/* x = n ln 2 + r, where n is in sixteenths, and the lowest bits of `step` are those of its fraction. */
typedef struct {
    vec n, r;
    bits step;
} exp_parts;

INLINE exp_parts exp_split(vec x) {
    const vec rounder = splat(1.5 / 16 / REAL_EPSILON), shifted = vfma(x, splat(LOG2_E), rounder);
    return (exp_parts){shifted - rounder, less_multiple_of_ln2(x, shifted - rounder), (bits)shifted};
}

INLINE vec exp_in_range(vec x) {
    const exp_parts part = exp_split(x);
    const vec r = part.r, power = look_up_by_bits(EXP_STEPS, part.step);
    const vec slope = vfma(POLYNOMIAL(r, EXP_STEP_REMAINDER), r, splat(1));
    return times_two_to_floor(vfma(power * r, slope, power), part.n);
}

INLINE vec exp_in_negative_range(vec x) { return exp_in_range(x); }

INLINE vec exp_less(vec x, real less) {
    const exp_parts part = exp_split(x);
    const vec r = part.r, power = times_two_to_floor(look_up_by_bits(EXP_STEPS, part.step), part.n);
    const vec error = look_up_by_bits(EXP_STEP_ERRORS, part.step);
    return vfma(power, vfma(vfma(POLYNOMIAL(r, EXPM1_STEP_REMAINDER), r, splat(1)), r, error), power - less);
}

#else

/* Splits x as exp_reduce does, and leaves n + bias in the lowest bits of `biased`. */
INLINE vec exp_reduce_to_bits(vec x, int bias, bits *biased) {
    const vec rounder = splat(1.5 / REAL_EPSILON + bias), shifted = vfma(x, splat(LOG2_E), rounder);
    *biased = (bits)shifted;
    return less_multiple_of_ln2(x, shifted - rounder);
}

/* 2^n goes in two halves, so that each is a normal number. */
INLINE vec exp_in_range(vec x) {
    bits both;
    const vec r = exp_reduce_to_bits(x, 2 * EXPONENT_BIAS, &both);
    const bits half = both << (MANTISSA_BITS - 1) & (bits)splat(INFINITY);
    return exp_near_zero(r) * (vec)half * (vec)((both << MANTISSA_BITS) - half);
}

/* 2^n is raised into the normal range, and the coefficients are lowered to match. */
INLINE vec exp_in_negative_range(vec x) {
    bits raised;
    const vec r = exp_reduce_to_bits(x, EXPONENT_BIAS + 64, &raised);
    return scaled_exp_near_zero(r, 0x1p-64) * (vec)(raised << MANTISSA_BITS);
}

INLINE vec exp_less(vec x, real less) {
    bits biased;
    const vec r = exp_reduce_to_bits(x, EXPONENT_BIAS, &biased), power = (vec)(biased << MANTISSA_BITS);
    const vec remainder = scaled_polynomial(r, EXP_REMAINDER, COUNT_OF(EXP_REMAINDER), 1);
    return vfma(power, vfma(r * r, remainder, r), power - less);
}

#endif

INLINE vec vexp(vec x) { return exp_in_range(vmin(splat(EXP_CEILING), vmax(splat(EXP_FLOOR), x))); }

/* vexp for x <= 0 or NaN. */
INLINE vec vexp_nonpositive(vec x) { return exp_in_negative_range(vmax(splat(EXP_FLOOR), x)); }

/* vexp(x), or else not finite. AVX-512 scales by any power of 2, so x needs no clamp. */
INLINE vec exp_unless_extreme(vec x) {
#ifdef HAS_MASK_REGISTERS
    return exp_in_range(x);
#else
    return vexp(x);
#endif
}

INLINE vec expm1_in_range(vec x) { return exp_less(x, 1); }

INLINE vec vexpm1(vec x) {
    vec y = expm1_in_range(vmax(splat(-50), x));
    mask large = gt(x, splat(50));
    if (RARELY(any_lane(large))) y = choose(large, vexp(x), y);
    return choose(eq(x, splat(0)), x, y);
}

#endif
