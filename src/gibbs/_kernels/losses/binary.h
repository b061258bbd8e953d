#include "pointwise.h"

/* softplus(z) - y z, written from the side of the likelier class so that a confident prediction stays
 * accurate. */
INLINE terms binary_cross_entropy_energy(vec y, vec f, divisor scale, vec unused, bool careful) {
    vec z = divide(f, scale), odds = vexp_nonpositive(-vabs(z));
    vec inverse = 1 / ((1 + odds) * (2 + odds)), likely = (2 + odds) * inverse, unlikely = odds * likely;
    mask positive = gt(z, splat(0));
    vec against = choose(positive, 1 - y, y), gap = choose(positive, against - unlikely, unlikely - against);
    vec slope = divide(gap, scale), bend = divide(divide(likely * unlikely, scale), scale);
    vec miss = careful ? drop(eq(against, splat(0)), against * vabs(z)) : against * vabs(z);
    vec finite_z = careful ? keep(is_finite(z), z) : z, stretch = vfma(finite_z, bend, divide(slope, scale));
    terms t = {.value = log1p_up_to_one(odds, vfma(odds, odds, odds) * inverse) + miss,
               .grad = {-z, slope, -finite_z * slope}};
    HESS(Y, F) = -divide(splat(1), scale);
    HESS(Y, SCALE) = divide(z, scale);
    HESS(F, F) = bend;
    HESS(F, SCALE) = -stretch;
    HESS(SCALE, SCALE) = finite_z * (stretch + divide(slope, scale));
    return t;
}
