/* The chain rule from rho(u, shape), with u = (y - f) / scale, to derivatives in every argument. */
#ifndef GIBBS_RESIDUAL_H
#define GIBBS_RESIDUAL_H

#include "formula.h"

/* rho and its derivatives in u and in the shape t. At a kink, `u` is the subgradient nearest to 0.
 * `value` must be NaN where u is. */
typedef struct {
    vec value, u, uu, t, ut, tt;
} rho;

INLINE terms residual_terms(rho formula(vec u, vec shape, pass *now), vec y, vec f, divisor scale,
                            vec shape, pass *now) {
    vec u = divide(y - f, scale);
    /* y - f may overflow where its halves do not. */
    if (now->careful) u = choose(is_finite(y - f), u, 2 * divide(y * splat(0.5) - f * splat(0.5), scale));
    rho r = formula(u, shape, now);
    vec slope = divide(r.u, scale), cross = divide(r.ut, scale), bend = divide(divide(r.uu, scale), scale);
    /* A cusp's curvature is infinite at u = 0, where u times it still vanishes. */
    vec stretch = divide(divide(drop(eq(u, splat(0)), u * r.uu) + r.u, scale), scale);
    terms t = {.value = r.value, .grad = {slope, negated(slope), -u * slope, r.t}};
    HESS(Y, Y) = HESS(F, F) = bend;
    HESS(Y, F) = -bend;
    HESS(Y, SCALE) = -stretch;
    HESS(F, SCALE) = stretch;
    HESS(SCALE, SCALE) = u * (stretch + divide(slope, scale));
    HESS(Y, SHAPE) = cross;
    HESS(F, SHAPE) = -cross;
    HESS(SCALE, SHAPE) = -u * cross;
    HESS(SHAPE, SHAPE) = r.tt;
    return t;
}

/* log(1 + w) for w = (u * root)^2, also where w overflows. */
INLINE vec log1p_square(vec w, vec u, vec root, pass *now) {
    vec near = log1p_unless_extreme(w);
    return now->careful ? choose(is_finite(near), near, 2 * (vlog(vabs(u)) + vlog(root))) : near;
}

#endif
