/* Masses read from a table, each with a bound on what the table does not know of it. */
#ifndef GIBBS_TABLE_MASSES_H
#define GIBBS_TABLE_MASSES_H

#include "simd.h"
#include "table.h"

/* The share of a result that may come from unresolved panels. */
#define TABLE_DOUBT 1e-12
/* A difference of running masses may be this many times smaller than they are. */
#define TABLE_CANCELLATION 64.0
/* A range this narrow, against its distance from 0, is visibly changed by the rounding of its ends. */
#define TABLE_NARROW 0x1p-8

typedef struct {
    double x;
    int64_t panel;
} table_place;

typedef struct {
    double mass, doubt;
} table_mass;

#if defined(__FMA__) || defined(__aarch64__)
#define MULTIPLY_ADD(a, b, c) __builtin_fma(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

/* Of an even number of terms, from the constant up. In pairs, they halve the chain of dependent steps. */
INLINE double polynomial(const double *c, int terms, double t) {
    double t2 = t * t, sum = MULTIPLY_ADD(c[terms - 1], t, c[terms - 2]);
    for (int k = terms - 4; k >= 0; k -= 2) sum = MULTIPLY_ADD(sum, t2, MULTIPLY_ADD(c[k + 1], t, c[k]));
    return sum;
}

/* Unlike fmin and fmax, these are one instruction. They give `a` if either is NaN. */
INLINE double lesser(double a, double b) { return b < a ? b : a; }
INLINE double greater(double a, double b) { return b > a ? b : a; }

/* The last j < count with sorted[j] <= x, or 0. */
INLINE int64_t search_bucket(const table_index *index, const double *sorted, int64_t count, double x,
                             int64_t bucket) {
    int64_t first = index->start[bucket], last = index->start[bucket + 1];
    while (RARELY(last - first > 1)) {
        int64_t half = (first + last + 1) / 2;
        if (x >= sorted[half]) first = half;
        else last = half - 1;
    }
    first += x >= sorted[first + 1];
    return first < count ? first : count - 1;
}

INLINE int64_t search(const table_index *index, const double *sorted, int64_t count, double x) {
    return search_bucket(index, sorted, count, x, table_bucket(index, x));
}

INLINE table_place locate(const table_side *side, double x) {
    return (table_place){x, search(&side->by_edge, side->edge, side->count, x)};
}

INLINE table_place mirror(const table_side *side, table_place at) {
    return (table_place){-at.x, side->count - 1 - at.panel};
}

INLINE double position(const table_side *side, table_place at) {
    return (at.x - side->edge[at.panel]) * side->panel[at.panel].inverse_width;
}

/* The share of a panel's mass below s. The polynomial is read at the two nearest multiples of 2^-42, whose
 * values differ by far more than their rounding, and joined by a line: so it never decreases with s. */
INLINE double share_below(const table_row *row, double s) {
    double cells = s * 0x1p42, cell = (double)(int64_t)cells;
    double from = cell * 0x1p-42, to = from + 0x1p-42;
    double least = from * polynomial(row->mean, TABLE_TERMS, 2 * from - 1);
    double most = to * polynomial(row->mean, TABLE_TERMS, 2 * to - 1);
    return lesser(MULTIPLY_ADD(most - least, cells - cell, least), most);
}

/* The share between `from` and `to`, over their distance, however close. `*mean` is taken at `to`. */
INLINE double share_rate(const table_row *row, double from, double to, double *mean) {
    double t_from = 2 * from - 1, t_to = 2 * to - 1;
    double value = row->mean[TABLE_TERMS - 1], divided_difference = 0;
    for (int k = TABLE_TERMS - 2; k >= 0; k--) {
        divided_difference = MULTIPLY_ADD(divided_difference, t_from, value);
        value = MULTIPLY_ADD(value, t_to, row->mean[k]);
    }
    *mean = value;
    return value + 2 * from * divided_difference;
}

/* From the start of a place's panel to the place. */
INLINE table_mass mass_in_panel(const table_side *side, table_place at) {
    const table_panel *panel = &side->panel[at.panel];
    double s = position(side, at);
    /* Infinite panels and NaN fail this test, and so does a point beyond the end of the table. */
    if (RARELY(!(s >= 0 && s <= 1 + 0x1p-40))) {
        int known = panel->inverse_width == 0 && !isnan(at.x);
        return (table_mass){0, !known ? NAN : at.x == -INFINITY ? 0 : panel->slack};
    }
    table_mass part = {panel->mass * share_below(&side->row[at.panel], s), panel->slack};
    /* The whole mass of a panel is known even if its shape is not. */
    if (RARELY(part.doubt != 0) && (s == 0 || at.x == side->edge[at.panel + 1])) part.doubt = 0;
    return part;
}

INLINE table_mass mass_below(const table_side *side, table_place at) {
    table_mass part = mass_in_panel(side, at);
    part.mass = lesser(side->below[at.panel] + part.mass, side->below[at.panel + 1]);
    return part;
}

/* Piece by piece, for a narrow range or one in a valley, where running masses would cancel. */
static table_mass summed_mass(const density_table *table, table_place from, table_place to, double width) {
    const table_side *side = &table->side[0];
    if (from.panel == to.panel) {
        const table_panel *panel = &side->panel[from.panel];
        if (panel->inverse_width == 0) return (table_mass){0, panel->slack};
        const table_row *row = &side->row[from.panel];
        double mean, rate = share_rate(row, position(side, from), position(side, to), &mean);
        return (table_mass){panel->mass * (width * panel->inverse_width * rate), panel->slack};
    }
    table_mass first = mass_in_panel(&table->side[1], mirror(side, from)), last = mass_in_panel(side, to);
    double mass = first.mass;
    for (int64_t j = from.panel + 1; j < to.panel; j++) mass += side->panel[j].mass;
    mass += last.mass;
    if (width < TABLE_NARROW * fabs(from.x)) mass *= width / (to.x - from.x);
    return (table_mass){mass, first.doubt + last.doubt};
}

/* `width` is to.x - from.x as it was before they were rounded. */
INLINE table_mass mass_between(const density_table *table, table_place from, table_place to, double width) {
    const table_side *side = &table->side[0];
    int flip = from.panel >= side->middle || to.x == INFINITY;
    const table_side *nearer = &table->side[flip];
    table_mass near = mass_below(nearer, flip ? mirror(side, to) : from);
    table_mass far = mass_below(nearer, flip ? mirror(side, from) : to);
    table_mass between = {far.mass - near.mass, far.doubt + near.doubt};
    int cancels = between.mass * TABLE_CANCELLATION < far.mass || width < TABLE_NARROW * fabs(from.x);
    if (RARELY(cancels) && !isnan(between.doubt)) between = summed_mass(table, from, to, width);
    between.doubt += table->neglected;
    return between;
}

/* One sample's map from y to the table's variable. */
typedef struct {
    double f, scale;
} table_frame;

INLINE table_frame frame_of(const table_view *view, const gibbs_block *block, int64_t i) {
    double f = ((const double *)block->arg[GIBBS_F])[i], scale = ((const double *)block->arg[GIBBS_SCALE])[i];
    if (!view->residual) return (table_frame){0, 1};
    /* An infinite f or scale has no distribution. */
    return (table_frame){f + (f - f) + (scale - scale), scale};
}

/* A residual that overflows is not the end of the line, since a heavy tail has mass beyond it. */
INLINE table_place place_of(const table_view *view, table_frame frame, double y) {
    double x = (y - frame.f) / frame.scale;
    if (RARELY(isinf(x)) && !isinf(y)) x = copysign(DBL_MAX, x);
    return locate(&view->table->side[0], x);
}

INLINE int on_whole_line(const table_view *view) {
    return view->low == -INFINITY && view->high == INFINITY;
}

#endif
