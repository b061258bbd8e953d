/* The evaluator's operations on vectors, with NumPy's and SciPy's answers at NaN, zero and infinity. */
#ifndef GIBBS_PROGRAM_OPERATIONS_H
#define GIBBS_PROGRAM_OPERATIONS_H

#include "tiles.h"
#include "vecmath.h"
#if GIBBS_BITS == 64
#include "gamma.h"
#endif

#define HALF_TURN 3.14159265358979323846

INLINE vec truth(mask m) { return keep(m, splat(1)); }
INLINE mask is_zero(vec x) { return eq(x, splat(0)); }
INLINE mask is_infinite(vec x) { return gt(vabs(x), splat(REAL_MAX)); }
INLINE mask is_tiny(vec x) { return lt(vabs(x), splat(REAL_MIN)); }

INLINE vec vminimum(vec a, vec b) { return choose(is_nan(a), a, vmin(a, b)); }
INLINE vec vmaximum(vec a, vec b) { return choose(is_nan(a), a, vmax(a, b)); }

/* `x` with the lanes of `which` taken from the C library instead. */
__attribute__((noinline))
static vec patched(vec x, mask which, double (*function)(double, double), vec a, vec b) {
    vec chosen = truth(which);
    EACH_LANE(i) if (chosen[i] != 0) x[i] = (real)function(a[i], b[i]);
    return x;
}

INLINE vec by_lane(double (*function)(double), vec x) {
    EACH_LANE(i) x[i] = (real)function(x[i]);
    return x;
}

/* With the divisor's sign, as Python's. */
static inline double floored_remainder(double a, double b) {
    const double r = fmod(a, b);
    return r == 0 ? copysign(0, b) : (r < 0) != (b < 0) ? r + b : r;
}

/* A positive whole divisor times the quotient of a moderate number is exact. */
INLINE vec vremainder(vec a, vec b) {
    const vec r = a - vfloor(a / b) * b, usual = r + keep(lt(r, splat(0)), b);
    const mask is_moderate = lt(vabs(a) + b, splat(0.5 / REAL_EPSILON));
    const mask other = mask_not(mask_and(is_moderate, mask_and(gt(b, splat(0)), eq(vfloor(b), b))));
    return any_lane(other) ? patched(usual, other, floored_remainder, a, b) : usual;
}

INLINE vec usual_hypot(vec a, vec b) { return vsqrt(vfma(a, a, b * b)); }

INLINE mask is_extreme_hypot(vec a, vec b) {
    vec squared = vfma(a, a, b * b);
    return mask_or(lt(squared, splat(REAL_MIN / REAL_EPSILON)), mask_not(is_finite(squared)));
}

INLINE vec vhypot(vec a, vec b) {
    mask extreme = is_extreme_hypot(a, b);
    return any_lane(extreme) ? patched(usual_hypot(a, b), extreme, hypot, a, b) : usual_hypot(a, b);
}

/* With a = 2^k m, a^b = 2^(b k) exp(b log m). b k is formed exactly, so the error is about 1 + |b| / 2 ULP
 * rather than the |b log a| of exp(b log a). */
INLINE vec usual_power(vec a, vec b) {
    const vec whole = splat(1 / REAL_EPSILON), rounder = splat(1.5 / REAL_EPSILON);
    bits exponent = log_exponent(a);
    vec k = (vec)(exponent | (bits)whole) - (whole + EXPONENT_BIAS);
    vec near_zero = (vec)((bits)a - ((exponent - EXPONENT_BIAS) << MANTISSA_BITS)) - 1;
    vec small = b * (near_zero + log1p_minus_x_near_zero(near_zero));
    vec b_high = (vec)((bits)b & ~(real_bits)0xfff), large = b_high * k;
    vec n = vfma(small, splat(LOG2_E), large + rounder) - rounder;
    vec m, r = exp_reduce(vfma(vfma(b - b_high, k, large - n), splat(LN2), small), &m);
    const vec limit = splat(1.5 * EXPONENT_BIAS);
    return times_two_to(exp_near_zero(r), vmin(limit, vmax(-limit, n + m)));
}

INLINE mask is_unusual_power(vec a, vec b) {
    return mask_not(mask_and(is_in_log_range(a), le(vabs(b), splat(64))));
}

INLINE vec vpower(vec a, vec b) {
    mask vanishes = mask_and(is_zero(a), gt(b, splat(0)));
    mask unusual = mask_and(is_unusual_power(a, b), mask_not(vanishes));
    vec result = drop(vanishes, usual_power(a, b));
    return any_lane(unusual) ? patched(result, unusual, pow, a, b) : result;
}

#if GIBBS_BITS == 64
/* The reflection formulas, given the function's value at 1 - x. Also the limits at +inf, and NaN. */
static double reflect_gammaln(double x, double mirror) {
    if (isinf(x)) return INFINITY;
    return log(HALF_TURN) - log(fabs(sin(HALF_TURN * (x - round(x))))) - mirror;
}
static double reflect_digamma(double x, double mirror) {
    if (x == 0 || x == INFINITY) return x == 0 ? -INFINITY : x;
    return x == round(x) ? NAN : mirror - HALF_TURN / tan(HALF_TURN * (x - round(x)));
}
static double reflect_trigamma(double x, double mirror) {
    double ratio = HALF_TURN / sin(HALF_TURN * (x - round(x)));
    return x == INFINITY ? 0 : ratio * ratio - mirror;
}

#define ON_WHOLE_LINE(name, for_positive)                                                            \
    INLINE vec whole_line_##name(vec x) {                                                            \
        mask other = mask_not(mask_and(gt(x, splat(0)), le(x, splat(REAL_MAX))));                    \
        vec y = for_positive(choose(other, choose(is_finite(x), 1 - x, splat(1)), x));               \
        return RARELY(any_lane(other)) ? patched(y, other, reflect_##name, x, y) : y;                \
    }
ON_WHOLE_LINE(gammaln, vlgamma)
ON_WHOLE_LINE(digamma, vdigamma)
ON_WHOLE_LINE(trigamma, vtrigamma)
#endif

#endif
