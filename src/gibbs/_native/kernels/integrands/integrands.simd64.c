#include "integrands.h"

#include "tiles.h"
#include "vecmath.h"

INLINE vec at(const void *values, int64_t i, int64_t n) {
    return load_per_row((const double *)values + i, n - i);
}

void TARGET(gibbs_deviation)(const gibbs_block *block, const double *h, int squared) {
    const void *centre = block->arg[block->n_args - 2], *unit = block->arg[block->n_args - 1];
    for (int64_t i = 0, n = block->n; i < n; i += LANES) {
        const vec deviation = (at(h, i, n) - at(centre, i, n)) / at(unit, i, n);
        store_per_row((double *)block->value + i, squared ? deviation * deviation : deviation, n - i);
    }
}

void TARGET(gibbs_shared_divergence)(const gibbs_block *block, const double *inside, const double *q_energy) {
    const void *offset = block->arg[block->n_args - 2], *unit = block->arg[block->n_args - 1];
    for (int64_t i = 0, n = block->n; i < n; i += LANES) {
        const vec q = at(q_energy, i, n), x = (q - at(block->value, i, n)) + at(offset, i, n);
        const vec grown = expm1_in_range(vmin(splat(50), vmax(splat(-50), x)));
        const mask is_small = lt(vabs(x), splat(LN2 / 2));
        const vec excess = choose(is_small, x * x * POLYNOMIAL(x, EXP_REMAINDER), grown - x);
        const mask outside = ne(at(inside, i, n), at(block->arg[GIBBS_Y], i, n));
        const mask only_p = mask_or(mask_or(outside, eq(q, splat(INFINITY))), gt(x, splat(50)));
        const vec share = choose(only_p, splat(1), excess / (2 + grown));
        store_per_row((double *)block->value + i, share / at(unit, i, n), n - i);
    }
}
