#include "residual.h"

/* The derivatives in alpha diverge logarithmically at 2; there they are given at 2 less this. */
#define BARRON_STEP_BACK 1e-6

/* The integrals of exp(c t), t exp(c t) and t^2 exp(c t) from 0 to `end`. */
INLINE curve exponential_moments(vec c, vec end) {
    /* 1 / (k! (k + 3)): the series of the last one, from which the others follow without cancelling. */
    static const real series[] = {
        1 / (355687428096000.0 * 20), 1 / (20922789888000.0 * 19), 1 / (1307674368000.0 * 18),
        1 / (87178291200.0 * 17),     1 / (6227020800.0 * 16),     1 / (479001600.0 * 15),
        1 / (39916800.0 * 14),        1 / (3628800.0 * 13),        1 / (362880.0 * 12),
        1 / (40320.0 * 11),           1 / (5040.0 * 10),           1 / (720.0 * 9),
        1 / (120.0 * 8),              1 / (24.0 * 7),              1 / (6.0 * 6),
        1 / (2.0 * 5),                1 / 4.0,                     1 / 3.0};
    vec a = c * end, grown = vexp(a), inverse = 1 / a;
    vec near2 = POLYNOMIAL(a, series), near1 = splat(0.5) * vfma(-a, near2, grown),
        near0 = vfma(-a, near1, grown);
    vec far0 = (grown - 1) * inverse, far1 = (grown - far0) * inverse, far2 = (grown - 2 * far1) * inverse;
    mask near = lt(vabs(a), splat(1));
    return (curve){choose(near, near0, far0) * end, choose(near, near1, far1) * end * end,
                   choose(near, near2, far2) * end * end * end};
}

/* With b = |alpha - 2|, w = u^2 / b and L = log(1 + w), rho is b/2 times the integral of exp(alpha t / 2) up
 * to L. Its derivatives in alpha are such integrals too, which do not cancel near alpha = 0 or 2. */
INLINE rho barron_rho(vec u, vec given_alpha, pass *now) {
    mask quadratic = eq(given_alpha, splat(2));
    vec alpha = choose(quadratic, splat(2 - BARRON_STEP_BACK), given_alpha), half = alpha * splat(0.5);
    vec b = vabs(alpha - 2), root = 1 / vsqrt(b), w = (u * root) * (u * root);
    vec level = early(now, log1p_square(w, u, root, now)), exponent = half * level;
    vec r = 1 / (1 + w), q = w * r, power = exp_less(exponent, 0);
    mask usual = le(vabs(exponent), splat(50));
    vec grown = choose(usual, exp_less(exponent, 1), splat(NAN));
    vec damping = power * r, slope = power * (u * r);
    if (now->careful) {
        usual = mask_and(usual, is_finite(w));
        /* Damping in two steps, so that u times it underflows no sooner than it must. */
        vec step = vexp((half - 1) * splat(0.5) * level);
        grown = choose(usual, grown, vexpm1(exponent)), q = choose(is_finite(w), q, splat(1));
        damping = choose(usual, damping, step * step), slope = choose(usual, slope, u * step * step);
    }
    mask logarithmic = lt(vabs(alpha), splat(1e-30));
    vec value = choose(logarithmic, b * splat(0.5), b / alpha) * choose(logarithmic, level, grown);
    if (now->careful) value = choose(gt(grown, splat(REAL_MAX)), vexp(exponent + vlog(b / alpha)), value);

    curve top = exponential_moments(half, level), middle = exponential_moments(half - 1, level);
    vec squares = top.value - 2 * middle.value + exponential_moments(half - 2, level).value;
    return (rho){.value = choose(quadratic, splat(0.5) * u * u, value),
                 .u = choose(quadratic, u, slope),
                 .uu = choose(quadratic, splat(1), damping * vfma(alpha - 2, q, splat(1))),
                 .t = b * splat(0.25) * (top.slope - top.value + middle.value),
                 .ut = slope * splat(0.5) * (level - q),
                 .tt = b * splat(0.125) * (top.curve - 2 * (top.slope - middle.slope) + squares) -
                       vcopysign(splat(0.25), alpha - 2) * squares};
}
