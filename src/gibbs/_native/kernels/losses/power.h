#include "gamma.h"
#include "residual.h"

INLINE rho power_rho(vec u, vec p, pass *now) {
    vec size = vabs(u);
    mask zero = eq(u, splat(0));
    vec found = early(now, log_of(size, now)), log_size = drop(zero, found);
    vec lowered = drop(zero, exp_of((p - 1) * found, now));
    vec value = lowered * size;
    if (now->careful) value = choose(is_finite(value), value, vexp(p * log_size));
    /* A quick log may be infinite, which for p < 1 would leave a value of 0. */
    else value = vfma(log_size, splat(0), value);
    vec curve_at_zero =
        choose(eq(p, splat(2)), p, keep(mask_and(gt(p, splat(1)), lt(p, splat(2))), splat(INFINITY)));
    return (rho){.value = value,
                 .u = p * vcopysign(lowered, u),
                 .uu = choose(zero, curve_at_zero, p * (p - 1) * lowered / size),
                 .t = value * log_size,
                 .ut = vcopysign(lowered, u) * vfma(p, log_size, splat(1)),
                 .tt = value * log_size * log_size};
}

/* Z = 2 Gamma(1 + 1/p). */
INLINE curve power_log_z(vec p) {
    vec r = 1 / p, digamma = vdigamma(1 + r);
    return (curve){splat(LN2) + vlgamma(1 + r), -digamma * r * r,
                   r * r * r * vfma(vtrigamma(1 + r), r, 2 * digamma)};
}
