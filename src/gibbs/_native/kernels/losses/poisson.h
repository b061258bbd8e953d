#include "formula.h"
#include "gamma.h"

/* exp(f) - y f + log y! cancels at a large rate. With x = rate / y - 1 it is y (x - log1p x) plus what
 * Stirling's series adds to y log y - y. A small count comes here only if f is extreme. */
INLINE vec poisson_of_large_count(vec y, vec f, vec rate, pass *now) {
    vec count = vmax(splat(1), y), inverse_y = 1 / count, ratio = rate / count, x = (rate - y) * inverse_y;
    vec log_ratio = log_unless_extreme(ratio);
    if (now->careful) log_ratio = choose(is_finite(log_ratio), log_ratio, f - vlog(count));
    vec deviance = choose(lt(vabs(x), splat(0.28)), -log1p_minus_x_near_zero(x), (ratio - 1) - log_ratio);
    vec excess = vfma(splat(0.5), f - log_ratio, splat(HALF_LOG_2PI)) + stirling_remainder(inverse_y);
    mask is_plain = mask_or(eq(y, splat(0)), gt(rate, splat(REAL_MAX)));
    vec value = choose(is_plain, rate - y, vfma(y, deviance, excess));
    return choose(mask_and(eq(f, splat(-INFINITY)), gt(y, splat(0))), splat(INFINITY), value);
}

INLINE terms poisson_energy(vec y, vec f, divisor scale, vec unused, pass *now) {
    vec rate = early(now, exp_of(f, now)), index = nearest_table_index(y);
    terms t = {.value = vfma(-y, f, rate) + look_up(LOG_FACTORIALS, index), .grad = {[GIBBS_F] = rate - y}};
    HESS(F, F) = rate;
    mask beyond_table = ne(index, y);
    if (now->careful) beyond_table = mask_or(beyond_table, mask_not(is_finite(t.value)));
    if (!any_lane(beyond_table)) return t;

    mask is_count = mask_and(eq(vround(y), y), mask_and(ge(y, splat(0)), is_finite(y)));
    mask impossible = mask_not(mask_or(is_count, mask_or(is_nan(y), is_nan(f))));
    t.value = choose(beyond_table, poisson_of_large_count(y, f, rate, now), t.value);
    t.value = choose(impossible, splat(INFINITY), t.value);
    return now->careful ? set_derivatives(t, impossible, splat(0)) : t;
}
