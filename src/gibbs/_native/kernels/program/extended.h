/* Doubles with an exponent of their own, so that they neither overflow nor underflow before 2^(2^50).
 * Within the range of a double they round as the evaluator does. */
#ifndef GIBBS_PROGRAM_EXTENDED_H
#define GIBBS_PROGRAM_EXTENDED_H

#include "operations.h"

/* fraction * 2^exponent, with |fraction| in [1/2, 1); or 0, an infinity or NaN, with an exponent of 0. */
typedef struct {
    double fraction, exponent;
} extended;

/* Beyond this, sums of exponents would soon stop being exact. */
#define LARGEST_EXPONENT 0x1p50
#define LN2_ROUNDING 2.3190468138462996e-17 /* log 2 - LN2 */
#define ON_DOUBLE(vector_function, x) vector_function(splat(x))[0]

INLINE bool is_special(extended x) { return x.fraction == 0 || !isfinite(x.fraction); }
INLINE bool is_huge(extended x) { return x.exponent > 1000; }
INLINE bool is_minute(extended x) { return x.exponent < -1000; }
INLINE extended with_fraction(extended x, double fraction) { return (extended){fraction, x.exponent}; }
INLINE extended magnitude(extended x) { return with_fraction(x, fabs(x.fraction)); }

/* x * 2^exponent, in which the exponent may have passed its limit. */
INLINE extended scaled(double x, double exponent) {
    uint64_t pattern;
    if (x == 0 || !isfinite(x)) return (extended){x, 0};
    if (fabs(x) < DBL_MIN) x *= 0x1p60, exponent -= 60;
    memcpy(&pattern, &x, sizeof x);
    const int64_t own = (int64_t)(pattern >> 52 & 0x7ff) - 1022;
    pattern -= (uint64_t)own << 52;
    memcpy(&x, &pattern, sizeof x);
    return (extended){x, exponent + (double)own};
}

INLINE extended widen(double x) { return scaled(x, 0); }

INLINE double narrow(extended x) {
    if (fabs(x.exponent) <= 1000) return x.fraction * ON_DOUBLE(two_to, x.exponent);
    if (fabs(x.exponent) > 1100) return x.fraction * (x.exponent > 0 ? INFINITY : 0);
    return ldexp(x.fraction, (int)x.exponent);
}

/* The nearest double, but finite and not 0 if x is. */
INLINE double saturated(extended x) {
    return narrow((extended){x.fraction, x.exponent > 1024 ? 1024 : x.exponent < -1070 ? -1070 : x.exponent});
}

INLINE extended product(extended a, extended b) {
    return scaled(a.fraction * b.fraction, a.exponent + b.exponent);
}

INLINE extended quotient(extended a, extended b) {
    return scaled(a.fraction / b.fraction, a.exponent - b.exponent);
}

/* Sets x and y to a and b over one power of two, and returns its exponent. One that is negligible beside
 * the other only stays so. */
INLINE double aligned(extended a, extended b, double *x, double *y) {
    *x = a.fraction, *y = b.fraction;
    if (is_special(a) || is_special(b)) return a.exponent + b.exponent;
    const double gap = fabs(a.exponent - b.exponent), shrink = ON_DOUBLE(two_to, gap < 200 ? -gap : -200);
    *(a.exponent > b.exponent ? y : x) *= shrink;
    return a.exponent > b.exponent ? a.exponent : b.exponent;
}

INLINE extended sum(extended a, extended b) {
    double x, y, exponent = aligned(a, b, &x, &y);
    return scaled(x + y, exponent);
}

INLINE extended root(extended x) {
    const int64_t odd = (int64_t)x.exponent & 1;
    return scaled(sqrt(x.fraction * (double)(1 + odd)), (x.exponent - (double)odd) / 2);
}

INLINE extended exponential(extended power) {
    const double x = saturated(power), n = round(x * LOG2_E);
    if (!(fabs(x) > 700) || isinf(x)) return widen(ON_DOUBLE(vexp, x));
    if (fabs(n) > 2 * LARGEST_EXPONENT) return (extended){0.5, copysign(2 * LARGEST_EXPONENT, n)};
    return scaled(ON_DOUBLE(vexp, fma(n, -LN2, x) - n * LN2_ROUNDING), n);
}

INLINE double logarithm(extended x) {
    if (!is_huge(x) && !is_minute(x)) return ON_DOUBLE(vlog, narrow(x));
    return x.exponent * LN2 + (ON_DOUBLE(vlog, x.fraction) + x.exponent * LN2_ROUNDING);
}

static extended raised(extended base, extended power) {
    const double b = saturated(power), plain = vpower(splat(saturated(base)), splat(b))[0];
    if (is_special(base) || is_special(power) || (!is_huge(base) && !is_minute(base) && isnormal(plain)))
        return widen(plain);
    /* As in usual_power: with base = 2^k m, b k is formed exactly. */
    const bool is_low = fabs(base.fraction) < SQRT_HALF;
    const double k = base.exponent - is_low, m = fabs(base.fraction) * (1 + is_low), n = round(b * k);
    const double sign = base.fraction < 0 ? pow(-1, b) : 1;
    if (fabs(n) > 2 * LARGEST_EXPONENT) return scaled(sign, copysign(2 * LARGEST_EXPONENT, n));
    const extended rest = exponential(widen(fma(b, k, -n) * LN2 + b * log(m)));
    return scaled(sign * rest.fraction, rest.exponent + n);
}

#endif
