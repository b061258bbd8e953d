/* Stirling's series on vectors, for normalisers whose terms cancel when taken from a library's lgamma.
 * For double and x > 0. Errors are absolute, about 1e-14, so not small relative to a zero of the function. */
#ifndef GIBBS_GAMMA_H
#define GIBBS_GAMMA_H

#include "vecmath.h"

/* The series are exact to rounding from here on; a smaller argument is shifted up by as much. */
#define STIRLING_FROM 10

/* B_2k / (2k (2k - 1)) for k = 8 down to 1, each through term(2k - 1, coefficient). */
#define STIRLING_TERMS(term)                                                                        \
    {term(15, -3617.0 / 122400), term(13, 1.0 / 156), term(11, -691.0 / 360360), term(9, 1.0 / 1188), \
     term(7, -1.0 / 1680),       term(5, 1.0 / 1260), term(3, -1.0 / 360),       term(1, 1.0 / 12)}
#define STIRLING_VALUE(power, c) (c)
#define STIRLING_SLOPE(power, c) (-(power) * (c))
#define STIRLING_CURVE(power, c) ((power) * ((power) + 1) * (c))

/* lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), from r = 1 / x. */
INLINE vec stirling_remainder(vec r) {
    static const real terms[] = STIRLING_TERMS(STIRLING_VALUE);
    return r * POLYNOMIAL(r * r, terms);
}

INLINE mask below_stirling(vec x) { return lt(x, splat(STIRLING_FROM)); }
INLINE vec shifted_up(vec x) { return x + keep(below_stirling(x), splat(STIRLING_FROM)); }

/* x (x + 1) ... (x + 9) is a polynomial in t = x (x + 9). Its derivatives in t sum the steps' reciprocals.
 * The three functions have no branch, so that the compiler shares their terms. */
static const real STEPS[] = {1, 60, 1308, 12176, 40320}, STEPS_SLOPE[] = {5, 240, 3924, 24352, 40320},
                  STEPS_CURVATURE[] = {20, 720, 7848, 24352};
INLINE vec steps_variable(vec x) { return x * (x + 9); }
INLINE vec steps_product(vec x) {
    return choose(below_stirling(x), steps_variable(x) * POLYNOMIAL(steps_variable(x), STEPS), splat(1));
}

INLINE vec lgamma_with(vec log(vec), vec x) {
    vec z = shifted_up(x), rest = splat(HALF_LOG_2PI - 0.5) + stirling_remainder(1 / z);
    return vfma(z - splat(0.5), log(z) - 1, rest) - log(steps_product(x));
}

INLINE vec digamma_with(vec log(vec), vec x) {
    static const real terms[] = STIRLING_TERMS(STIRLING_SLOPE);
    vec z = shifted_up(x), r = 1 / z;
    vec steps = POLYNOMIAL(steps_variable(x), STEPS_SLOPE) / steps_product(x) * (2 * x + 9);
    return log(z) + r * vfma(r, POLYNOMIAL(r * r, terms), splat(-0.5)) - keep(below_stirling(x), steps);
}

INLINE vec vlgamma(vec x) { return lgamma_with(vlog, x); }
INLINE vec vdigamma(vec x) { return digamma_with(vlog, x); }

INLINE vec vtrigamma(vec x) {
    static const real terms[] = STIRLING_TERMS(STIRLING_CURVE);
    vec r = 1 / shifted_up(x), t = steps_variable(x), rise = 2 * x + 9;
    vec slope = POLYNOMIAL(t, STEPS_SLOPE) / steps_product(x);
    vec bend = POLYNOMIAL(t, STEPS_CURVATURE) / steps_product(x) * rise * rise;
    vec steps = vfma(slope, vfma(slope * rise, rise, splat(-2)), -bend);
    return vfma(r * r, vfma(r, POLYNOMIAL(r * r, terms), splat(0.5)), r) + keep(below_stirling(x), steps);
}

#endif
