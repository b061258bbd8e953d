/* exp, expm1, log and log1p on vectors, each within 3 ULP over its whole range
 * (tests/core/test_vector_math.py). */
#ifndef GIBBS_VECMATH_H
#define GIBBS_VECMATH_H

#include "simd.h"

#include "coefficients.h"

#define LN2 0.693147180559945309417
#define LOG2_E 1.442695040888963407360
#define SQRT_HALF 0.707106781186547524401
#define HALF_LOG_2PI 0.918938533204672741780
/* exp is 0 below the first and infinite above the second. */
#define EXP_FLOOR BY_TYPE(-746, -104.5)
#define EXP_CEILING BY_TYPE(710, 89)

/* Coefficients run from the highest power down. */
INLINE vec horner(vec x, const real *coefficients, int count) {
    vec sum = splat(coefficients[0]);
#pragma GCC unroll 32
    for (int i = 1; i < count; i++) sum = vfma(sum, x, splat(coefficients[i]));
    return sum;
}
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, (int)(sizeof coefficients / sizeof(real)))

/* Splits x into n ln 2 + r with |r| <= ln 2 / 2, and returns r. */
INLINE vec exp_reduce(vec x, vec *n) {
    const vec rounder = splat(1.5 / REAL_EPSILON);
    *n = vfma(x, splat(LOG2_E), rounder) - rounder;
    return vfma(*n, splat(-LN2_LOW), vfma(*n, splat(-LN2_HIGH), x));
}

INLINE vec exp_near_zero(vec r) { return vfma(vfma(POLYNOMIAL(r, EXP_REMAINDER), r, splat(1)), r, splat(1)); }

INLINE vec vexp(vec x) {
    vec n, r = exp_reduce(vmin(splat(EXP_CEILING), vmax(splat(EXP_FLOOR), x)), &n);
    return times_two_to(exp_near_zero(r), n);
}

/* vexp for x <= 0 or NaN. */
INLINE vec vexp_nonpositive(vec x) {
    vec n, r = exp_reduce(vmax(splat(EXP_FLOOR), x), &n);
    return times_two_to_nonpositive(exp_near_zero(r), n);
}

/* exp(x) - less, for |x| <= 50 or NaN. Calls with one x share all but their last step. */
INLINE vec exp_less(vec x, real less) {
    vec n, r = exp_reduce(x, &n), power = two_to(n);
    return vfma(power, vfma(r * r, POLYNOMIAL(r, EXP_REMAINDER), r), power - less);
}

INLINE vec expm1_in_range(vec x) { return exp_less(x, 1); }

INLINE vec vexpm1(vec x) {
    vec y = expm1_in_range(vmax(splat(-50), x));
    mask large = gt(x, splat(50));
    if (RARELY(any_lane(large))) y = choose(large, vexp(x), y);
    return choose(eq(x, splat(0)), x, y);
}

/* log1p(x) - x without cancellation, for 1 + x in [sqrt(1/2), sqrt(2)]. */
INLINE vec log1p_minus_x_near_zero(vec x) {
    vec s = x / (2 + x), z = s * s;
    return s * vfma(z, POLYNOMIAL(z, LOG_REMAINDER), -x);
}

/* log1p for x in [0, 1], from s = x / (2 + x). A caller may get s from a division that it needs anyway. */
INLINE vec log1p_up_to_one(vec x, vec s) {
    return vfma(s, vfma(s * s, POLYNOMIAL(s * s, UNIT_LOG_REMAINDER), -x), x);
}

/* For a positive normal x, the biased exponent k that puts x / 2^k in [sqrt(1/2), sqrt(2)). */
INLINE bits log_exponent(vec x) {
    return ((bits)x + ((bits)splat(1) - (bits)splat(SQRT_HALF))) >> MANTISSA_BITS;
}

/* That k as a number, less `bias`. */
INLINE vec unbiased(bits exponent, vec bias) {
    const vec whole = splat(1 / REAL_EPSILON);
    return (vec)(exponent | (bits)whole) - (whole + bias);
}

/* log(2^k (1 + x)). */
INLINE vec log_assemble(vec k, vec x) {
    return vfma(k, splat(LN2_HIGH), x + vfma(k, splat(LN2_LOW), log1p_minus_x_near_zero(x)));
}

INLINE vec log_of_normal(vec x, vec bias) {
    bits exponent = log_exponent(x);
    vec mantissa = (vec)((bits)x - ((exponent - EXPONENT_BIAS) << MANTISSA_BITS));
    return log_assemble(unbiased(exponent, bias), mantissa - 1);
}

INLINE mask is_normal(vec x) { return mask_and(ge(x, splat(REAL_MIN)), le(x, splat(REAL_MAX))); }

INLINE vec vlog(vec x) {
    const vec bias = splat(EXPONENT_BIAS);
    if (RARELY(any_lane(mask_not(is_normal(x))))) {
        mask subnormal = lt(x, splat(REAL_MIN));
        vec y = log_of_normal(choose(subnormal, x * splat(0x1p60), x), choose(subnormal, bias + 60, bias));
        y = choose(le(x, splat(REAL_MAX)), y, x);
        return choose(le(x, splat(0)), choose(eq(x, splat(0)), splat(-INFINITY), splat(NAN)), y);
    }
    return log_of_normal(x, bias);
}

/* vlog1p for x in (-1, REAL_MAX / 8] or NaN. (1 + x) / 2^k - 1 is formed from x itself, which keeps its low
 * bits. */
INLINE vec vlog1p_in_range(vec x) {
#ifdef HAS_MASK_REGISTERS
    const vec root_two = splat(2 * SQRT_HALF), k = binary_exponent(vfma(x, root_two, root_two));
    const vec shrink = times_two_to(splat(1), -k);
#else
    const bits exponent = log_exponent(1 + x);
    const vec k = unbiased(exponent, splat(EXPONENT_BIAS));
    const vec shrink = (vec)((2 * EXPONENT_BIAS - exponent) << MANTISSA_BITS);
#endif
    return log_assemble(k, vfma(x, shrink, shrink - 1));
}

INLINE mask is_beyond_log1p_range(vec x) { return mask_or(le(x, splat(-1)), gt(x, splat(REAL_MAX / 8))); }

INLINE vec vlog1p(vec x) {
    vec y = vlog1p_in_range(x);
    mask extreme = is_beyond_log1p_range(x);
    if (RARELY(any_lane(extreme))) y = choose(extreme, vlog(1 + x), y);
    return choose(eq(x, splat(0)), x, y);
}

#endif
