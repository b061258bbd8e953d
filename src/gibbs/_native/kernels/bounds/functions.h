/* The smooth functions of one operand: their values, and how large two derivatives are on a complex disc. */
#ifndef GIBBS_BOUNDS_FUNCTIONS_H
#define GIBBS_BOUNDS_FUNCTIONS_H

#include "bounds.h"
#include "program/operations.h"

#define UNBOUNDED splat(INFINITY)
#define GAMMALN_LEAST_AT 1.4616321449683623
#define GAMMALN_LEAST -0.12148629053584962

static double log_ndtr(double x) {
    const double r = 1 / (x * x);
    if (x > -35) return x > 0 ? log1p(-erfc(x * SQRT_HALF) / 2) : log(erfc(-x * SQRT_HALF) / 2);
    return -x * x / 2 - log(-x) - HALF_LOG_2PI - r * (1 - r * (2.5 - r * (37.0 / 3 - r * 88.25)));
}

__attribute__((noinline)) static vec value_of(int op, vec x) {
    switch (op) {
    case BOUND_square: return x * x;
    case BOUND_sqrt: return vsqrt(x);
    case BOUND_exp: return vexp(x);
    case BOUND_expm1: return vexpm1(x);
    case BOUND_log: return vlog(x);
    case BOUND_log1p: return vlog1p(x);
    case BOUND_softplus: return vmax(splat(0), x) + vlog1p(vexp(-vabs(x)));
    case BOUND_sin: return by_lane(sin, x);
    case BOUND_cos: return by_lane(cos, x);
    case BOUND_arctan: return by_lane(atan, x);
    case BOUND_arcsinh: return by_lane(asinh, x);
    case BOUND_erf: return by_lane(erf, x);
    case BOUND_erfc: return by_lane(erfc, x);
    case BOUND_log_ndtr: return by_lane(log_ndtr, x);
    case BOUND_gammaln: return whole_line_gammaln(x);
    case BOUND_digamma: return whole_line_digamma(x);
    case BOUND_trigamma: return whole_line_trigamma(x);
    case BOUND_stirling: {
        const vec small =
            value_of(BOUND_gammaln, x) - ((x - 0.5) * value_of(BOUND_log, x) - x + HALF_LOG_2PI);
        return choose(eq(x, splat(0)), UNBOUNDED,
                      choose(below_stirling(x), small, stirling_remainder(1 / x)));
    }
    }
    const vec fall = value_of(BOUND_expm1, -2 * vabs(x)), ratio = fall / (fall + 2);
    if (op == BOUND_tanh) return vcopysign(ratio, x);
    const mask is_near = lt(vabs(x), splat(1));
    const vec rest = value_of(BOUND_log1p, choose(is_near, -ratio * ratio, fall / 2));
    return choose(is_near, rest / -2, vabs(x) + rest);
}

/* The greatest size of the first derivative, and of the second times reach^2. */
typedef struct {
    vec slope, swing;
} growth;

INLINE vec inverse_if_positive(vec x) { return 1 / vmax(splat(0), x + 0); }
INLINE vec squared(vec x) { return x * x; }

/* On the disc whose real diameter runs from `left` to `right`. Infinite or NaN if it is not analytic there.
 */
INLINE growth growth_of(int op, vec left, vec right, vec reach) {
    const vec radius = right / 2 - left / 2, centre = vabs(right / 2 + left / 2), square = reach * reach;
    const vec gap = vmax(splat(0), vmax(left, -right)), far = vmax(-left, right);
    switch (op) {
    case BOUND_square: return (growth){2 * far, 2 * square};
    case BOUND_exp:
    case BOUND_expm1: {
        const vec top = value_of(BOUND_exp, right);
        return (growth){top, top * square};
    }
    case BOUND_sin:
    case BOUND_cos: {
        const vec top = value_of(BOUND_exp, radius);
        return (growth){top, top * square};
    }
    case BOUND_softplus:
    case BOUND_logcosh:
    case BOUND_tanh: {
        /* Their poles lie on the imaginary axis: the disc is either aside of that or short of the first. */
        const double rate = op == BOUND_softplus ? 1 : 2;
        const vec small = value_of(BOUND_exp, -rate * gap), aside = inverse_if_positive(1 - small);
        const vec secant = inverse_if_positive(1 - squared(rate * radius) / 8);
        const vec bell = vmin(4 * small * aside * aside, secant * secant);
        if (op == BOUND_softplus)
            return (growth){vmin(choose(lt(right, splat(0)), small, splat(1)) * aside, secant),
                            bell / 4 * square};
        const vec tangent =
            vmin(vmin((1 + small) * aside, secant), far * inverse_if_positive(1 - far * far / 2));
        return op == BOUND_tanh ? (growth){bell, 2 * tangent * bell * square}
                                : (growth){tangent, bell * square};
    }
    case BOUND_arctan:
    case BOUND_arcsinh: {
        const vec r = inverse_if_positive(vhypot(centre, splat(1)) - radius),
                  slope = op == BOUND_arctan ? r * r : r;
        return (growth){slope, 2 * squared(reach * r) * (far * slope)};
    }
    case BOUND_erf:
    case BOUND_erfc:
    case BOUND_log_ndtr: {
        const vec least_square = choose(lt(radius, gap), gap * gap, centre * centre / 2 - radius * radius);
        const vec bell = value_of(BOUND_exp, least_square * (op == BOUND_log_ndtr ? -0.5 : -1));
        if (op != BOUND_log_ndtr) return (growth){1.13 * bell, 2.26 * far * bell * square};
        /* The zeros of ndtr run outwards from 1.92 ± 2.82i. */
        const mask is_flat = mask_and(gt(left, splat(0)), gt(least_square, splat(2)));
        const mask is_clear = mask_or(le(right, splat(1)), le(radius, splat(1.5)));
        return (growth){choose(is_flat, bell, far + 2),
                        choose(is_flat, (far + 1) * bell, choose(is_clear, splat(4), UNBOUNDED)) * square};
    }
    case BOUND_gammaln: {
        const mask is_positive = gt(left, splat(0));
        const vec between_poles = vmin(left - vfloor(left), vfloor(left) + 1 - right) / 2;
        const vec r = inverse_if_positive(choose(is_positive, left, between_poles));
        return (growth){value_of(BOUND_log1p, far) + 2 * r + vmin(splat(1.6), radius * r),
                        reach * r * (reach + reach * r)};
    }
    }
    /* The rest have derivatives that are completely monotone, and so are greatest at the left end. */
    const vec r = inverse_if_positive(op == BOUND_log1p ? left + 1 : left), ratio = squared(reach * r);
    switch (op) {
    case BOUND_sqrt: return (growth){vsqrt(r) / 2, ratio / (4 * vsqrt(r))};
    case BOUND_digamma: return (growth){r + r * r, ratio * (1 + 2 * r)};
    case BOUND_trigamma: return (growth){r * r * (1 + 2 * r), ratio * r * (2 + 6 * r)};
    case BOUND_stirling: return (growth){r * vmin(r / 12, splat(0.5)), ratio * vmin(r / 6, splat(0.7))};
    default: return (growth){r, ratio};
    }
}

#endif
