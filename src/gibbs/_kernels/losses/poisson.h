#include "gamma.h"
#include "pointwise.h"

/* log y! - (y log y - y), for a count y. */
INLINE vec log_factorial_excess(vec y, vec log_y, vec inverse_y) {
    static const real small[16] = {
        0, 1.0, 1.3068528194400546, 1.4959226032237258, 1.6328763858683832, 1.7403021806115442,
        1.828694396641771, 1.9037903176782212, 1.9690705693065629, 2.0268062840554952};
    vec result = vfma(splat(0.5), log_y, splat(HALF_LOG_2PI)) + stirling_remainder(inverse_y);
    return choose(below_stirling(y), look_up(small, y), result);
}

/* exp(f) - y f + log y! cancels at a large rate. With x = rate / y - 1 it is y (x - log1p x) plus that
 * excess. */
INLINE terms poisson_energy(vec y, vec f, divisor scale, vec unused, bool careful) {
    vec rate = vexp(f), count = vmax(splat(1), y), log_y = log_of(count, careful), inverse_y = 1 / count;
    vec gap = rate - y, x = gap * inverse_y;
    vec deviance = choose(lt(vabs(x), splat(0.28)), -y * log1p_minus_x_near_zero(x), vfma(y, log_y - f, gap));
    deviance = choose(mask_or(eq(y, splat(0)), gt(rate, splat(REAL_MAX))), gap, deviance);
    terms t = {.value = deviance + log_factorial_excess(y, log_y, inverse_y), .grad = {[GIBBS_F] = gap}};
    HESS(F, F) = rate;
    mask is_count = mask_and(eq(vround(y), y), mask_and(ge(y, splat(0)), is_finite(y)));
    mask impossible = mask_not(mask_or(is_count, mask_or(is_nan(y), is_nan(f))));
    t.value = choose(impossible, splat(INFINITY), t.value);
    return careful ? set_derivatives(t, impossible, splat(0)) : t;
}
