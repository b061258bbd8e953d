/* The losses that are piecewise polynomials. */
#include "residual.h"

INLINE rho squared_error_rho(vec u, vec unused, pass *now) {
    return (rho){.value = u * u, .u = 2 * u, .uu = splat(2)};
}

INLINE curve squared_error_log_z(vec unused) {
    return (curve){.value = splat(HALF_LOG_2PI - LN2 / 2)};
}

INLINE rho absolute_error_rho(vec u, vec unused, pass *now) {
    return (rho){.value = vabs(u), .u = vsign(u)};
}

INLINE curve absolute_error_log_z(vec unused) {
    return (curve){.value = splat(LN2)};
}

INLINE rho huber_rho(vec u, vec delta, pass *now) {
    vec core = vmin(delta, vmax(-delta, u));
    mask tail = gt(vabs(u), delta);
    return (rho){.value = core * vfma(splat(-0.5), core, u),
                 .u = core,
                 .uu = drop(tail, splat(1)),
                 .t = vabs(u) - vabs(core),
                 .ut = keep(tail, vsign(u)),
                 .tt = keep(tail, splat(-1))};
}

/* Z = sqrt(2 pi) erf(delta / sqrt 2) + 2 exp(-delta^2 / 2) / delta. Times min(delta, 1) it cannot overflow.
 */
INLINE curve huber_log_z(vec delta) {
    vec core, shrink = vmin(splat(1), delta);
    EACH_LANE(i) core[i] = (real)(2.506628274631000502416 * erf(delta[i] * SQRT_HALF));
    vec tails = 2 * vexp(delta * delta * splat(-0.5)) * (shrink / delta), z = vfma(core, shrink, tails);
    vec slope = -tails / z / delta;
    return (curve){vlog(z) - vlog(shrink), slope, -slope * (2 / delta + delta + slope)};
}

INLINE rho pinball_rho(vec u, vec tau, pass *now) {
    vec slope = choose(lt(u, splat(0)), tau - 1, keep(gt(u, splat(0)), tau));
    return (rho){.value = u * slope, .u = slope, .t = u, .ut = keep(ne(u, splat(0)), splat(1))};
}

INLINE curve pinball_log_z(vec tau) {
    vec inverse = 1 / (tau * (1 - tau));
    return (curve){-vlog(tau * (1 - tau)), (2 * tau - 1) * inverse,
                   vfma(tau, tau, (1 - tau) * (1 - tau)) * inverse * inverse};
}

INLINE rho epsilon_insensitive_rho(vec u, vec epsilon, pass *now) {
    mask tail = gt(vabs(u), epsilon);
    return (rho){
        .value = vmax(splat(0), vabs(u) - epsilon), .u = keep(tail, vsign(u)), .t = keep(tail, splat(-1))};
}

INLINE curve epsilon_insensitive_log_z(vec epsilon) {
    vec slope = 1 / (1 + epsilon);
    return (curve){splat(LN2) + vlog1p(epsilon), slope, -slope * slope};
}
