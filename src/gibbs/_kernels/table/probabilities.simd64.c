/* Tail probabilities and masses. Each is 1 / (1 + rest / wanted), which is accurate near both 0 and 1, and
 * monotone as long as the two masses are. */
#include "masses.h"
#include "vecmath.h"

typedef struct {
    table_mass wanted, rest;
} split_mass;

INLINE split_mass split_line(const table_view *view, table_frame frame, double y, int upper) {
    const density_table *table = view->table;
    table_place at = place_of(view, frame, y);
    /* Arithmetic, not branches: which half a sample lies in cannot be predicted. */
    int64_t flip = at.panel >= table->side[0].middle;
    const table_side *side = &table->side[flip], *other = &table->side[1 - flip];
    at.x *= (double)(1 - 2 * flip);
    at.panel += flip * (side->count - 1 - 2 * at.panel);
    table_mass tail = mass_below(side, at);
    double masses[2] = {tail.mass, greater(TABLE_TOTAL - tail.mass, other->below[other->middle])};
    double doubt = tail.doubt + table->neglected;
    return (split_mass){{masses[flip ^ upper], doubt}, {masses[flip ^ upper ^ 1], doubt}};
}

INLINE table_mass mass_of(const table_view *view, table_frame frame, double low, double high) {
    if (low >= high) return (table_mass){0, 0};
    table_place from = place_of(view, frame, low), to = place_of(view, frame, high);
    return mass_between(view->table, from, to, (high - low) / frame.scale);
}

INLINE split_mass split_support(const table_view *view, table_frame frame, double y, int upper) {
    y = lesser(greater(y, view->low), view->high);
    table_mass below = mass_of(view, frame, view->low, y), above = mass_of(view, frame, y, view->high);
    return upper ? (split_mass){above, below} : (split_mass){below, above};
}

static split_mass split_range(const table_view *view, table_frame frame, double low, double high) {
    low = lesser(greater(low, view->low), view->high);
    high = lesser(greater(high, view->low), view->high);
    table_mass below = mass_of(view, frame, view->low, low), above = mass_of(view, frame, high, view->high);
    return (split_mass){mass_of(view, frame, low, high), {below.mass + above.mass, below.doubt + above.doubt}};
}

/* A probability needs no accuracy below the smallest normal number, but its logarithm does. */
INLINE int is_settled(split_mass split, int logarithm) {
    double wanted = split.wanted.mass, rest = split.rest.mass;
    double wanted_size = logarithm ? wanted : greater(wanted, DBL_MIN * rest);
    double rest_size = logarithm ? greater(rest, DBL_MIN * wanted) : wanted + rest;
    return (split.wanted.doubt <= TABLE_DOUBT * wanted_size) & (split.rest.doubt <= TABLE_DOUBT * rest_size);
}

INLINE vec share_of(vec wanted, vec rest, int logarithm) {
    vec odds = rest / wanted;
    mask huge = gt(odds, splat(0x1p1000));
    if (!any_lane(huge)) return logarithm ? splat(0) - vlog1p(odds) : splat(1) / (splat(1) + odds);
    if (!logarithm) return choose(huge, wanted / rest, splat(1) / (splat(1) + odds));
    return choose(huge, vlog(wanted) - vlog(rest), splat(0) - vlog1p(odds));
}

void TARGET(table_probabilities)(const table_view *view, const gibbs_block *block) {
    const int quantity = block->quantity, whole_line = on_whole_line(view);
    const int upper = quantity == TABLE_SF || quantity == TABLE_LOG_SF;
    const int logarithm = quantity != TABLE_CDF && quantity != TABLE_SF;
    const double *y = block->arg[GIBBS_Y], *last = block->arg[block->n_args - 1];
    const int64_t n = block->n;
    double wanted[GIBBS_BLOCK], rest[GIBBS_BLOCK], *out = block->value;

    for (int64_t i = 0; i < n; i++) {
        table_frame frame = frame_of(view, block, i);
        split_mass split = quantity == TABLE_LOG_MASS ? split_range(view, frame, y[i], last[i])
                           : whole_line               ? split_line(view, frame, y[i], upper)
                                                      : split_support(view, frame, y[i], upper);
        wanted[i] = is_settled(split, logarithm) ? split.wanted.mass : NAN;
        rest[i] = split.rest.mass;
    }
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, share_of(load(wanted + i), load(rest + i), logarithm));
    if (i < n) {
        vec share = share_of(load_partial(wanted + i, n - i), load_partial(rest + i, n - i), logarithm);
        store_partial(out + i, share, n - i);
    }
}
