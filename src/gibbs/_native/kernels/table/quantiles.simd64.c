/* Quantiles: find the panel by its running mass, and invert its polynomial by Newton's method. */
#include "lanes.h"

#define MAX_NEWTON_STEPS 20
/* The error after a step is about its square. */
#define LAST_STEP 1e-8
/* A tail may be this many times smaller than the running mass that it is added to. */
#define MAX_DILUTION 256.0

/* Where in panel j its mass comes to `mass`. */
static double position_of(const table_side *side, int64_t j, double mass) {
    double share = lesser(mass / side->panel[j].mass, 1);
    double s = share * polynomial(side->guess + j * TABLE_GUESS_TERMS, TABLE_GUESS_TERMS, 2 * share - 1);
    for (int k = 0; k < MAX_NEWTON_STEPS; k++) {
        double mean, rate = share_rate(&side->row[j], s, s, &mean), step = (s * mean - share) / rate;
        s -= step;
        if (fabs(step) < LAST_STEP) return s;
    }
    return NAN;
}

/* An unresolved panel will do if it holds little of `mass`, or is too narrow for a place in it to matter. */
INLINE int is_usable(const table_side *side, int64_t j, double mass) {
    const table_panel *panel = &side->panel[j];
    if (panel->inverse_width == 0) return 0;
    return panel->slack <= TABLE_DOUBT * mass || panel->width <= 0.01 * TABLE_DOUBT * fabs(side->edge[j]);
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
        double step = mass / panel->mass / share_rate(&side->row[from.panel], start, s, &mean);
        return (destination){step * panel->width, 1};
    }
    int64_t j = from.panel + 1;
    if (j == side->count) return (destination){NAN, 0};
    double rest = mass - first.mass, below = side->below[j], above = other->below[side->count - j];
    if (rest > side->panel[j].mass && lesser(below, above) <= TABLE_CANCELLATION * mass) {
        if (below <= above) return (destination){point_above(side, below + rest, mass), 0};
        return (destination){-point_above(other, above - rest, mass), 0};
    }
    while (j < side->count - 1 && rest > side->panel[j].mass) rest -= side->panel[j++].mass;
    if (!is_usable(side, j, mass)) return (destination){NAN, 0};
    return (destination){(side->edge[j] - from.x) + position_of(side, j, rest) * side->panel[j].width, 1};
}

static double careful_quantile(const table_view *view, table_frame frame, double tail, int flip) {
    const density_table *table = view->table;
    table_place low = place_of(view, frame, view->low), high = place_of(view, frame, view->high);
    table_mass whole = {TABLE_TOTAL, 0};
    if (!on_whole_line(view)) whole = mass_between(table, low, high, (view->high - view->low) / frame.scale);
    double mass = tail * whole.mass;
    if (!(whole.doubt <= TABLE_DOUBT * whole.mass && table->neglected <= TABLE_DOUBT * mass)) return NAN;
    destination to = advance(table, flip, flip ? mirror(&table->side[0], high) : low, mass);
    double origin = !to.is_distance ? frame.f : flip ? view->high : view->low;
    return lesser(greater(origin + (flip ? -frame.scale : frame.scale) * to.x, view->low), view->high);
}

/* Masses, each counted from the lower end or, where `flip` is 1, from the upper. */
typedef struct {
    double mass[GIBBS_BLOCK], flip[GIBBS_BLOCK];
} mass_block;

/* From shares of the support's mass to running masses of the table. */
static void aim_within_support(const table_view *view, const gibbs_block *block, const mass_block *tails,
                               mass_block *targets) {
    place_block low, high;
    locate_block(view, block, NULL, view->low, &low);
    locate_block(view, block, NULL, view->high, &high);
    EACH_VECTOR(i, block->n) {
        vec width = splat(view->high - view->low) / frames_of(view, block, i).scale;
        range_lanes whole = range_between(view->table, &low, &high, i, width, false);
        vec mass = load(tails->mass + i) * whole.mass, flip = keep(whole.flip, splat(1));
        vec target = choose(eq(load(tails->flip + i), flip), whole.near + mass, whole.far - mass);
        store(targets->mass + i, choose(ge(mass * splat(MAX_DILUTION), target), target, splat(NAN)));
        store(targets->flip + i, flip);
    }
}

INLINE vec newton_step(const vec *c, vec share, vec s) {
    vec t = 2 * s - 1, mean = c[TABLE_TERMS - 1], slope = splat(0);
#pragma GCC unroll 16
    for (int k = TABLE_TERMS - 2; k >= 0; k--) {
        slope = vfma(slope, t, mean);
        mean = vfma(mean, t, c[k]);
    }
    return vfma(s, mean, -share) / vfma(2 * s, slope, mean);
}

/* The points at which the running masses are reached. */
static void invert_block(const density_table *table, int64_t n, const mass_block *targets, double *x) {
    const table_side *sides = table->side;
    int64_t bucket[GIBBS_BLOCK];
    double rows[GIBBS_BLOCK], ends[GIBBS_BLOCK];
    /* Both sides put masses in the same buckets. */
    EACH_VECTOR(i, n) store_buckets(bucket + i, &sides[0].by_mass, load(targets->mass + i));
    for (int64_t i = 0; i < whole_vectors(n); i++) {
        const int64_t flip = (int64_t)targets->flip[i];
        const table_side *side = &sides[flip];
        int64_t j = search_bucket(&side->by_mass, side->below, side->count, targets->mass[i], bucket[i]);
        rows[i] = (double)(j + flip * side->count);
        ends[i] = side->edge[j + 1];
    }
    EACH_VECTOR(i, n) {
        vec row[ROW_WIDTH], guess[TABLE_GUESS_TERMS], end = load(ends + i);
        gather_rows((const double *)sides[0].row, ROW_WIDTH, load(rows + i), row);
        gather_rows(sides[0].guess, TABLE_GUESS_TERMS, load(rows + i), guess);
        vec share = (if_ample(table, load(targets->mass + i)) - row[ROW_BELOW]) / row[ROW_MASS];
        vec s = share * polynomial_lanes(guess, TABLE_GUESS_TERMS, 2 * share - 1);
        vec step = newton_step(row + ROW_MEAN, share, s);
        s -= step;
        mask unfinished = gt(vabs(step), splat(LAST_STEP));
        if (any_lane(unfinished)) {
            step = keep(unfinished, newton_step(row + ROW_MEAN, share, s));
            s = choose(gt(vabs(step), splat(LAST_STEP)), splat(NAN), s - step);
        }
        vec point = vmin(end, row[ROW_EDGE] + s * (end - row[ROW_EDGE]));
        point = choose(is_nan(row[ROW_INVERSE_WIDTH]), splat(NAN), point);
        store(x + i, point * (1 - 2 * load(targets->flip + i)));
    }
}

void TARGET(table_quantiles)(const table_view *view, const gibbs_block *block) {
    const vec half_cell = splat(block->quantity == TABLE_SAMPLE ? 0x1p-54 : 0);
    const double from_above = block->quantity == TABLE_ISF;
    const int64_t n = block->n;
    mass_block tails, targets;
    EACH_VECTOR(i, n) {
        /* 1 - q is exact wherever it is the smaller. */
        vec q = load_samples(block->arg[GIBBS_Y], i, n), near = q + half_cell, far = (1 - q) - half_cell;
        vec tail = vmin(near, far), flip = choose(lt(far, near), splat(1 - from_above), splat(from_above));
        store(tails.mass + i, tail);
        store(tails.flip + i, flip);
        store(targets.mass + i, tail * splat(TABLE_TOTAL));
        store(targets.flip + i, flip);
    }
    if (!on_whole_line(view)) aim_within_support(view, block, &tails, &targets);
    double x[GIBBS_BLOCK], *out = block->value;
    invert_block(view->table, n, &targets, x);
    EACH_VECTOR(first, n) {
        frame_lanes frame = frames_of(view, block, first);
        vec y = vmin(splat(view->high), vmax(splat(view->low), frame.f + frame.scale * load(x + first)));
        store_samples(out, first, n, y);
        if (!RARELY(any_lane(is_nan(y)))) continue;
        for (int64_t i = first; i < first + at_most_lanes(n - first); i++) {
            if (!isnan(out[i])) continue;
            out[i] = careful_quantile(view, frame_of(view, block, i), tails.mass[i], tails.flip[i] != 0);
        }
    }
}
