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

INLINE vec vlgamma(vec x) {
    vec z = shifted_up(x), product = x;
    vec result = vfma(z - splat(0.5), vlog(z) - 1, splat(HALF_LOG_2PI - 0.5) + stirling_remainder(1 / z));
    if (!any_lane(below_stirling(x))) return result;
    for (int i = 1; i < STIRLING_FROM; i++) product *= x + splat(i);
    return result - vlog(choose(below_stirling(x), product, splat(1)));
}

INLINE vec vdigamma(vec x) {
    static const real terms[] = STIRLING_TERMS(STIRLING_SLOPE);
    vec z = shifted_up(x), r = 1 / z, steps = splat(0);
    if (any_lane(below_stirling(x)))
        for (int i = STIRLING_FROM - 1; i >= 0; i--) steps += 1 / (x + splat(i));
    return vlog(z) + r * vfma(r, POLYNOMIAL(r * r, terms), splat(-0.5)) - keep(below_stirling(x), steps);
}

INLINE vec vtrigamma(vec x) {
    static const real terms[] = STIRLING_TERMS(STIRLING_CURVE);
    vec r = 1 / shifted_up(x), steps = splat(0);
    if (any_lane(below_stirling(x)))
        for (int i = STIRLING_FROM - 1; i >= 0; i--) steps += 1 / ((x + splat(i)) * (x + splat(i)));
    return vfma(r * r, vfma(r, POLYNOMIAL(r * r, terms), splat(0.5)), r) + keep(below_stirling(x), steps);
}

#endif
