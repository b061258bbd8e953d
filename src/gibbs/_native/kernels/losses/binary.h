#include "formula.h"

/* softplus(z) - y z, written from the side of the likelier class so that a confident prediction stays
 * accurate. */
INLINE terms binary_cross_entropy_energy(vec y, vec f, divisor scale, vec unused, pass *now) {
    vec z = divide(f, scale), odds = early(now, exp_of(-vabs(z), now));
    vec likely = 1 / (1 + odds), unlikely = odds * likely;
    mask positive = gt(z, splat(0));
    vec against = choose(positive, 1 - y, y), gap = choose(positive, against - unlikely, unlikely - against);
    vec slope = divide(gap, scale), bend = divide(divide(likely * unlikely, scale), scale);
    vec miss = now->careful ? drop(eq(against, splat(0)), against * vabs(z)) : against * vabs(z);
    vec finite_z = now->careful ? keep(is_finite(z), z) : z;
    vec stretch = vfma(finite_z, bend, divide(slope, scale));
    terms t = {.value = vlog1p_in_range(odds) + miss, .grad = {-z, slope, -finite_z * slope}};
    HESS(Y, F) = -divide(splat(1), scale);
    HESS(Y, SCALE) = divide(z, scale);
    HESS(F, F) = bend;
    HESS(F, SCALE) = -stretch;
    HESS(SCALE, SCALE) = finite_z * (stretch + divide(slope, scale));
    return t;
}
