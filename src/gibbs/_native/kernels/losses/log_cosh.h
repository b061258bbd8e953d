#include "residual.h"

/* With m = exp(-2 |u|) - 1, log cosh u is |u| + log1p(m / 2). Near 0 that cancels, and -log1p(-tanh^2) / 2
 * does not. */
INLINE rho log_cosh_rho(vec u, vec unused, pass *now) {
    vec size = vabs(u), m = early(now, expm1_in_range(vmax(splat(-50), -2 * size)));
    vec minus_tanh = m / (2 + m), decay = vexp_nonpositive(-2 * size);
    mask near = lt(size, splat(1));
    vec log_term = vlog1p_in_range(choose(near, minus_tanh, splat(0.5)) * choose(near, -minus_tanh, m));
    return (rho){.value = choose(near, splat(-0.5) * log_term, size + log_term),
                 .u = vcopysign(minus_tanh, u),
                 .uu = 4 * decay / ((1 + decay) * (1 + decay))};
}

INLINE curve log_cosh_log_z(vec unused) {
    return (curve){.value = splat(2 * HALF_LOG_2PI - LN2)};
}
