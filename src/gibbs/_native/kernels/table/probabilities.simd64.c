/* Tail probabilities and masses. Each is 1 / (1 + rest / wanted), which is accurate near both 0 and 1, and
 * monotone as long as the two masses are. */
#include "lanes.h"
#include "vecmath.h"

typedef struct {
    table_mass wanted, rest;
} split_mass;

INLINE split_mass split_line(const table_view *view, table_frame frame, double y, int upper) {
    const density_table *table = view->table;
    table_place at = place_of(view, frame, y);
    int flip = at.panel >= table->side[0].middle;
    const table_side *side = &table->side[flip], *other = &table->side[1 - flip];
    table_mass tail = mass_below(side, flip ? mirror(side, at) : at);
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
    table_mass outside = {below.mass + above.mass, below.doubt + above.doubt};
    return (split_mass){mass_of(view, frame, low, high), outside};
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

static void split_line_block(const table_view *view, const gibbs_block *block, double *below, double *above) {
    const density_table *table = view->table;
    const table_side *sides = table->side;
    const vec lower_half = splat(sides[0].below[sides[0].middle]);
    const vec upper_half = splat(sides[1].below[sides[1].middle]);
    place_block at;
    locate_block(view, block, block->arg[GIBBS_Y], 0, &at);
    EACH_VECTOR(i, block->n) {
        mask flip = ge(load(at.panel + i), splat((double)sides[0].middle));
        vec tail = if_ample(table, running_mass(table, &at, i, flip, true));
        /* The two halves are summed apart, and must meet without a step back. */
        vec rest = vmax(choose(flip, lower_half, upper_half), splat(TABLE_TOTAL) - tail);
        store(below + i, choose(flip, rest, tail));
        store(above + i, choose(flip, tail, rest));
    }
}

/* The masses of the pieces that one or two cuts make of the support. */
static void split_support_block(const table_view *view, const gibbs_block *block, const double *const *cuts,
                                int n_cuts, double *const *pieces) {
    place_block places[2];
    locate_block(view, block, NULL, view->low, &places[0]);
    for (int k = 0; k <= n_cuts; k++) {
        place_block *from = &places[k % 2], *to = &places[1 - k % 2];
        locate_block(view, block, k < n_cuts ? cuts[k] : NULL, view->high, to);
        EACH_VECTOR(i, block->n) {
            vec low = k > 0 ? load_samples(cuts[k - 1], i, block->n) : splat(view->low);
            vec high = k < n_cuts ? load_samples(cuts[k], i, block->n) : splat(view->high);
            vec width = (high - low) / frames_of(view, block, i).scale;
            store(pieces[k] + i, range_between(view->table, from, to, i, width, true).mass);
        }
    }
}

void TARGET(table_probabilities)(const table_view *view, const gibbs_block *block) {
    const int quantity = block->quantity, whole_line = on_whole_line(view);
    const int upper = quantity == TABLE_SF || quantity == TABLE_LOG_SF;
    const int logarithm = quantity != TABLE_CDF && quantity != TABLE_SF;
    const double *cuts[2] = {block->arg[GIBBS_Y], block->arg[block->n_args - 1]};
    const int64_t n = block->n;
    double wanted[GIBBS_BLOCK], rest[GIBBS_BLOCK];

    if (quantity == TABLE_LOG_MASS) {
        double above[GIBBS_BLOCK];
        split_support_block(view, block, cuts, 2, (double *[]){rest, wanted, above});
        EACH_VECTOR(i, n) store(rest + i, load(rest + i) + load(above + i));
    } else {
        double *pieces[2] = {upper ? rest : wanted, upper ? wanted : rest};
        if (whole_line) split_line_block(view, block, pieces[0], pieces[1]);
        else split_support_block(view, block, cuts, 1, pieces);
    }
    EACH_VECTOR(first, n) {
        if (!RARELY(any_lane(is_nan(load(wanted + first) + load(rest + first))))) continue;
        for (int64_t i = first; i < first + at_most_lanes(n - first); i++) {
            if (!isnan(wanted[i] + rest[i])) continue;
            table_frame frame = frame_of(view, block, i);
            split_mass split = quantity == TABLE_LOG_MASS ? split_range(view, frame, cuts[0][i], cuts[1][i])
                               : whole_line               ? split_line(view, frame, cuts[0][i], upper)
                                                          : split_support(view, frame, cuts[0][i], upper);
            wanted[i] = is_settled(split, logarithm) ? split.wanted.mass : NAN;
            rest[i] = split.rest.mass;
        }
    }
    EACH_VECTOR(i, n) {
        store_samples(block->value, i, n, share_of(load(wanted + i), load(rest + i), logarithm));
    }
}
