/* Quantiles: find the panel by its running mass, and invert its polynomial by Newton's method. */
#include "masses.h"
#include "vecmath.h"

#define MAX_NEWTON_STEPS 20

INLINE double first_guess(const table_side *side, int64_t panel, double share) {
    return share * polynomial(side->guess + panel * TABLE_GUESS_TERMS, TABLE_GUESS_TERMS, 2 * share - 1);
}

/* The position, from `s` onward, below which a panel holds `share` of its mass. */
INLINE double refine(const table_panel *panel, double share, double s) {
    for (int k = 0; k < MAX_NEWTON_STEPS; k++) {
        double mean, rate = share_rate(panel, s, s, &mean), step = (s * mean - share) / rate;
        s -= step;
        if (__builtin_expect(fabs(step) < 1e-8, 1)) return s;
    }
    return NAN;
}

INLINE double position_of(const table_side *side, int64_t j, double mass) {
    double share = lesser(mass / side->panel[j].mass, 1);
    return refine(&side->panel[j], share, first_guess(side, j, share));
}

/* An unresolved panel will do if it holds little of `mass`, or is too narrow for the place in it to matter. */
INLINE int is_usable(const table_side *side, int64_t j, double mass) {
    const table_panel *panel = &side->panel[j];
    return (panel->inverse_width != 0) &
           ((panel->slack <= TABLE_DOUBT * mass) | (panel->width <= 0.01 * TABLE_DOUBT * fabs(side->edge[j])));
}

INLINE double point_at(const table_side *side, int64_t j, double s) {
    return lesser(side->edge[j] + s * side->panel[j].width, side->edge[j + 1]);
}

/* The point with `mass` below it, to an accuracy that is judged against the mass `wanted`. */
static double point_above(const table_side *side, double mass, double wanted) {
    int64_t j = search(&side->by_mass, side->below, side->count, mass);
    return is_usable(side, j, wanted) ? point_at(side, j, position_of(side, j, mass - side->below[j])) : NAN;
}

/* A point, or where it is close to the start, its distance from there, which keeps more digits. */
typedef struct {
    double x;
    int is_distance;
} destination;

/* The point that lies `mass` beyond `from`, on side `flip`. */
static destination advance(const density_table *table, int flip, table_place from, double mass) {
    const table_side *side = &table->side[flip], *other = &table->side[1 - flip];
    if (from.x == -INFINITY) return (destination){point_above(side, mass, mass), 0};
    const table_panel *panel = &side->panel[from.panel];
    table_mass first = mass_in_panel(other, mirror(side, from));
    if (!(first.doubt <= TABLE_DOUBT * mass)) return (destination){NAN, 0};

    if (mass <= first.mass) {
        if (!is_usable(side, from.panel, mass)) return (destination){NAN, 0};
        double start = position(side, from), mean;
        double s = position_of(side, from.panel, mass_in_panel(side, from).mass + mass);
        double step = mass / panel->mass / share_rate(panel, start, s, &mean);
        return (destination){step * panel->width, 1};
    }
    int64_t j = from.panel + 1;
    if (j == side->count) return (destination){NAN, 0};
    double rest = mass - first.mass, below = side->below[j], above = other->below[side->count - j];
    if (rest > side->panel[j].mass && lesser(below, above) <= TABLE_CANCELLATION * mass) {
        double x = below <= above ? point_above(side, below + rest, mass) : -point_above(other, above - rest, mass);
        return (destination){x, 0};
    }
    while (j < side->count - 1 && rest > side->panel[j].mass) rest -= side->panel[j++].mass;
    if (!is_usable(side, j, mass)) return (destination){NAN, 0};
    return (destination){(side->edge[j] - from.x) + position_of(side, j, rest) * side->panel[j].width, 1};
}

static double quantile_on_support(const table_view *view, table_frame frame, double tail, int flip) {
    const density_table *table = view->table;
    table_place low = place_of(view, frame, view->low), high = place_of(view, frame, view->high);
    table_mass whole = mass_between(table, low, high, (view->high - view->low) / frame.scale);
    double mass = tail * whole.mass;
    if (!(whole.doubt <= TABLE_DOUBT * whole.mass && table->neglected <= TABLE_DOUBT * mass)) return NAN;
    destination to = advance(table, flip, flip ? mirror(&table->side[0], high) : low, mass);
    double origin = !to.is_distance ? frame.f : flip ? view->high : view->low;
    return lesser(greater(origin + (flip ? -frame.scale : frame.scale) * to.x, view->low), view->high);
}

/* In passes, so that the processor overlaps the long chains of dependent operations of many samples. */
static void quantiles_on_line(const table_view *view, const gibbs_block *block, const double *tail,
                              const int32_t *flip) {
    const density_table *table = view->table;
    int32_t panel[GIBBS_BLOCK];
    double share[GIBBS_BLOCK], *out = block->value;
    for (int64_t i = 0; i < block->n; i++) {
        const table_side *side = &table->side[flip[i]];
        double mass = tail[i] * TABLE_TOTAL;
        int64_t j = search(&side->by_mass, side->below, side->count, mass);
        int usable = is_usable(side, j, mass) & (table->neglected <= TABLE_DOUBT * mass);
        panel[i] = (int32_t)j;
        share[i] = usable ? lesser((mass - side->below[j]) / side->panel[j].mass, 1) : NAN;
    }
    for (int64_t i = 0; i < block->n; i++) out[i] = first_guess(&table->side[flip[i]], panel[i], share[i]);
    for (int64_t i = 0; i < block->n; i++) {
        if (!isnan(out[i])) out[i] = refine(&table->side[flip[i]].panel[panel[i]], share[i], out[i]);
    }
    for (int64_t i = 0; i < block->n; i++) {
        table_frame frame = frame_of(view, block, i);
        double x = point_at(&table->side[flip[i]], panel[i], out[i]);
        out[i] = frame.f + frame.scale * (x * (double)(1 - 2 * flip[i]));
    }
}

void TARGET(table_quantiles)(const table_view *view, const gibbs_block *block) {
    const double *q = block->arg[GIBBS_Y];
    const double half_cell = block->quantity == TABLE_SAMPLE ? 0x1p-54 : 0;
    const int32_t from_above = block->quantity == TABLE_ISF;
    double tail[GIBBS_BLOCK], *out = block->value;
    int32_t flip[GIBBS_BLOCK];
    for (int64_t i = 0; i < block->n; i++) {
        /* 1 - q is exact wherever it is the smaller. */
        double near = q[i] + half_cell, far = (1 - q[i]) - half_cell;
        flip[i] = (far < near) ^ from_above;
        tail[i] = lesser(near, far);
    }
    if (on_whole_line(view)) {
        quantiles_on_line(view, block, tail, flip);
        return;
    }
    for (int64_t i = 0; i < block->n; i++) {
        out[i] = quantile_on_support(view, frame_of(view, block, i), tail[i], flip[i]);
    }
}
