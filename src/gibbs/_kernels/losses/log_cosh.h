#include "residual.h"

/* Beyond this, log cosh u is |u| - log 2 and tanh |u| is 1, to rounding. */
#define LOG_COSH_LINEAR BY_TYPE(20, 10)

/* With t = exp|u| - 1, cosh u - 1 = t^2 / (2 + 2t), which keeps its accuracy near 0, and sinh |u| is t less
 * that. */
INLINE rho log_cosh_rho(vec u, vec unused, pass *now) {
    vec core = vmin(splat(LOG_COSH_LINEAR), vabs(u)), grown = expm1_in_range(core), t = early(now, grown);
    vec excess = early(now, grown * grown / ((1 + grown) + (1 + grown)));
    vec decay = vexp_nonpositive(-2 * vabs(u));
    return (rho){.value = vlog1p_in_range(excess) + (vabs(u) - core),
                 .u = vcopysign(vmin(splat(1), (t - excess) / (1 + excess)), u),
                 .uu = 4 * decay / ((1 + decay) * (1 + decay))};
}

INLINE curve log_cosh_log_z(vec unused) {
    return (curve){.value = splat(2 * HALF_LOG_2PI - LN2)};
}
