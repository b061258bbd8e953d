#include "gamma.h"
#include "residual.h"

/* Written in 1 / df, so that df may be infinite. w = u^2 / df, r = 1 / (1 + w) and q = 1 - r. */
INLINE rho student_t_rho(vec u, vec df, pass *now) {
    vec inverse = 1 / df, root = vsqrt(inverse), gain = 1 + inverse, w = (u * root) * (u * root);
    mask nearly_normal = gt(df, splat(BY_TYPE(1e12, 1e4))), huge = eq(w, splat(INFINITY));
    vec log_term = log1p_square(w, u, root, now), r = 1 / (1 + w), q = w * r, ur = u * r;
    vec value = choose(nearly_normal, splat(NAN), (df + 1) * splat(0.5)) * log_term;
    if (now->careful) {
        /* At such a df, w may underflow. */
        mask quadratic = mask_and(nearly_normal, mask_not(ge(w, splat(REAL_EPSILON / 4))));
        value = choose(quadratic, gain * splat(0.5) * u * u, (df + 1) * splat(0.5) * log_term);
        q = choose(huge, splat(1), q), ur = choose(huge, df / u, ur);
    }
    vec excess = choose(lt(q, splat(0.25)), -log1p_minus_x_near_zero(-q), log_term - q);
    return (rho){.value = value,
                 .u = gain * ur,
                 .uu = gain * r * (r - q),
                 .t = splat(0.5) * vfma(-q, inverse, excess),
                 .ut = ur * inverse * vfma(-r, inverse, q),
                 .tt = splat(0.5) * q * inverse * vfma(1 + r, inverse, -q)};
}

/* log Z = log(2 pi) / 2 + h(df / 2), with h(x) = lgamma(x) - lgamma(x + 1/2) + log(x) / 2. The terms of h
 * cancel for a large x, so it has its own series: that of Stirling's with term k times 2 - 2^-k. */
#define HALF_STEP(power) (2 - 1.0 / (1 << (power)))
#define HALF_STEP_VALUE(power, c) (HALF_STEP(power) * STIRLING_VALUE(power, c))
#define HALF_STEP_SLOPE(power, c) (HALF_STEP(power) * STIRLING_SLOPE(power, c))
#define HALF_STEP_CURVE(power, c) (HALF_STEP(power) * STIRLING_CURVE(power, c))

INLINE curve student_t_log_z(vec df) {
    static const real values[] = STIRLING_TERMS(HALF_STEP_VALUE), slopes[] = STIRLING_TERMS(HALF_STEP_SLOPE),
                      curves[] = STIRLING_TERMS(HALF_STEP_CURVE);
    vec x = df * splat(0.5), r = 1 / shifted_up(x), r2 = r * r;
    curve h = {r * POLYNOMIAL(r2, values), r2 * POLYNOMIAL(r2, slopes), r2 * r * POLYNOMIAL(r2, curves)};
    mask shifted = below_stirling(x);
    if (any_lane(shifted)) {
        vec ratio = splat(1), slope = splat(0), bend = splat(0), first = 1 / x;
        for (int i = STIRLING_FROM - 1; i >= 0; i--) {
            vec low = x + splat(i), high = low + splat(0.5), step = 1 / (low * high);
            ratio = vfma(ratio, high * step * splat(0.5), ratio);
            slope += step;
            bend += (low + high) * step * step;
        }
        h.value += keep(shifted, vlog(ratio * vsqrt(x * r)));
        h.slope += keep(shifted, splat(0.5) * (first - r - slope));
        h.curve += keep(shifted, splat(0.5) * (r2 - first * first + bend));
    }
    return (curve){splat(HALF_LOG_2PI) + h.value, h.slope * splat(0.5), h.curve * splat(0.25)};
}
