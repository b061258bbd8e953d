/* Searches that close in on one point: the bottom of a well, a root, an edge, a kink or a jump. */
#include "work.h"

#define MAX_WELLS 64
#define MAX_ZOOMS 40

static void spread_evenly(const quad_work *work, double low, double high, double *y) {
    const double step = high / (NODES - 1) - low / (NODES - 1);
    for (int i = 0; i < NODES; i++) {
        y[i] = smaller(low + i * step, high);
        if (is_discrete(work)) y[i] = rint(y[i]);
    }
    y[NODES - 1] = high;
}

static bool are_adjacent(const quad_work *work, double a, double b) {
    return nextafter(a, b) == b || (is_discrete(work) && fabs(a - b) <= 1);
}

typedef struct {
    double bottom, depth, width;
} well;

/* Closes in on the least value near point `from` of the scan: of the energy, or else of sign * a switch. */
static int descend(quad_work *work, const quad_kernel *of_switch, double sign, int from, well *found) {
    double low = work->y[from - 1], high = work->y[from + 1], y[NODES], value[NODES];
    found->bottom = work->y[from];
    found->depth = of_switch ? sign * work->bound[from] : work->energy[from];
    for (int zoom = 0; zoom < MAX_ZOOMS && found->depth > (of_switch ? 0 : -INFINITY); zoom++) {
        spread_evenly(work, low, high, y);
        TRY(of_switch ? quad_values(work, *of_switch, y, NODES, value) : quad_energy(work, y, NODES, value));
        for (int i = 0; i < NODES; i++)
            if ((value[i] *= sign) < found->depth) found->depth = value[i], found->bottom = y[i];
        int left = 0, right = NODES - 1;
        while (left + 1 < NODES && y[left + 1] < found->bottom) left++;
        while (right > 0 && y[right - 1] > found->bottom) right--;
        bool stuck = y[left] == low && y[right] == high;
        low = y[left], high = y[right];
        /* Around a pole the rise never gets small, so the search runs on to the last bit. */
        if (stuck || larger(value[left], value[right]) - found->depth < 0.02 * (of_switch ? found->depth : 1))
            break;
    }
    found->width = high - low;
    return QUAD_OK;
}

static bool is_narrow_well(const quad_work *work, int i) {
    const double *energy = work->energy;
    if (!(energy[i] < energy[i - 1] && energy[i] <= energy[i + 1])) return false;
    if (energy[i] == energy[i + 1] && !(i + 2 < work->n_points && energy[i + 2] > energy[i])) return false;
    if (energy[i] == -INFINITY) return isfinite(energy[i + 1]);
    if (is_discrete(work) && work->y[i + 1] - work->y[i - 1] <= 2) return false;
    double rise = larger(energy[i - 1], energy[i + 1]) - energy[i];
    return rise > RESOLVED_RISE + 64 * DBL_EPSILON * fabs(energy[i] + work->base);
}

/* Descends into the lowest wells that the scan did not resolve. Those with mass become anchors. */
int quad_find_wells(quad_work *work) {
    int wells[MAX_WELLS + 1], count = 0, status = QUAD_OK, any;
    quad_any_well[work->isa](work->energy, work->n_points, RESOLVED_RISE, &any);
    for (int r = 0; any && r < work->n_rays; r++) {
        const ray *along = &work->rays[r];
        for (int j = 1, i = along->inner + along->sign; j < along->count; j++, i += along->sign) {
            if (i == 0 || i == work->n_points - 1 || !is_narrow_well(work, i)) continue;
            int at = count;
            for (; at > 0 && work->energy[wells[at - 1]] > work->energy[i]; at--) wells[at] = wells[at - 1];
            wells[at] = i;
            count += count < MAX_WELLS;
        }
    }
    for (int k = 0; k < count; k++) {
        well found;
        TRY(descend(work, NULL, 1, wells[k], &found));
        if (!((work->shift - found.depth) + (rough_log(found.width) - work->log_unit) > -2 * NEGLIGIBLE))
            continue;
        work->n_wells++;
        work->wells_span[0] = smaller(work->wells_span[0], found.bottom);
        work->wells_span[1] = larger(work->wells_span[1], found.bottom);
        /* Too many anchors would thin the scan, and the panels find the other wells. */
        bool room = work->n_wells <= MAX_WELLS / 2 || found.depth < work->least_energy - RESOLVED_RISE;
        if (room && quad_add_anchor(work, found.bottom)) status = QUAD_RETRY;
    }
    return status;
}

typedef bool side_test(double value);
static bool is_positive(double value) { return value > 0; }
static bool is_number(double value) { return isfinite(value); }

/* Brings two points that the test tells apart together, at the change nearest to `from`. */
static int close_in(quad_work *work, quad_kernel kernel, side_test *test, double *from, double *to) {
    double y[NODES], value[NODES];
    for (int zoom = 0; zoom < MAX_ZOOMS && !are_adjacent(work, *from, *to); zoom++) {
        const int first = *from < *to ? 0 : NODES - 1, step = first ? -1 : 1;
        spread_evenly(work, smaller(*from, *to), larger(*from, *to), y);
        TRY(quad_values(work, kernel, y, NODES, value));
        int i = first + step;
        while (i != NODES - 1 - first && test(value[i]) == test(value[first])) i += step;
        *from = y[i - step];
        *to = y[i];
    }
    return QUAD_OK;
}

int quad_find_edge(quad_work *work, double *good, double *bad) {
    return close_in(work, work->model->energy, is_number, good, bad);
}

int quad_overflowed(quad_work *work, double good, double bad, bool *answer) {
    const quad_model *model = work->model;
    *answer = true;
    if (!model->overflows) return QUAD_OK;
    work->arg[GIBBS_Y] = good;
    int before = model->overflows(model->owner, work->arg, work->caller);
    work->arg[GIBBS_Y] = bad;
    int after = before < 0 ? -1 : model->overflows(model->owner, work->arg, work->caller);
    double energy = 0;
    if (after > 0 && model->exact) TRY(quad_values(work, model->energy, &bad, 1, &energy));
    /* In inf / inf, one step's overflow takes the place of the next's. */
    *answer = after > before || isnan(energy);
    return after < 0 ? QUAD_RAISED : QUAD_OK;
}

static int anchor_root(quad_work *work, quad_kernel of_switch, double from, double to, bool *added) {
    TRY(close_in(work, of_switch, is_positive, &from, &to));
    *added |= quad_add_anchor(work, to);
    return QUAD_OK;
}

/* Anchors the roots of a switch: where it changes sign, or dips across 0 and back between two points. */
static int find_roots_of(quad_work *work, const quad_kernel *of_switch, bool *added) {
    const double *y = work->y, *value = work->bound;
    TRY(quad_values(work, *of_switch, y, work->n_points, work->bound));
    for (int i = 1, searches = 0; i < work->n_points && searches < MAX_WELLS / 2; i++) {
        /* A switch that has merely underflowed to 0 has no root here. */
        if (fabs(y[i]) > FAR || !(magnitude(value[i - 1], value[i]) > 1 / FAR) || isnan(value[i - 1]))
            continue;
        const double sign = value[i] > 0 ? 1 : -1, height = sign * value[i];
        if (is_positive(value[i - 1]) != is_positive(value[i])) {
            searches++;
            TRY(anchor_root(work, *of_switch, y[i - 1], y[i], added));
        } else if (i + 1 < work->n_points && height < sign * value[i - 1] && height < sign * value[i + 1] &&
                   1.1 * height < magnitude(value[i - 1], value[i + 1])) {
            well dip;
            searches++;
            TRY(descend(work, of_switch, sign, i, &dip));
            for (int side = -1; side <= 1 && dip.depth < 0; side += 2)
                TRY(anchor_root(work, *of_switch, y[i + side], dip.bottom, added));
        }
    }
    return QUAD_OK;
}

int quad_find_roots(quad_work *work) {
    bool added = false;
    for (int k = 0; k < work->model->n_unsolved; k++)
        TRY(find_roots_of(work, &work->model->switches[k], &added));
    return added ? QUAD_RETRY : QUAD_OK;
}

static int component_values(quad_work *work, int component, const double *y, double *value) {
    double energy[NODES], range[2];
    TRY(quad_energy(work, y, NODES, energy));
    quad_range[work->isa](energy, range);
    if (range[0] == -INFINITY) {
        for (int i = 0; i < NODES; i++) value[i] = energy[i] == -INFINITY;
        return QUAD_OK;
    }
    quad_weigh[work->isa](energy, range[0], 0, value);
    if (component == 0) return QUAD_OK;
    TRY(work->fill_factors(work, y, NODES));
    quad_multiply[work->isa](value, work->factors[component - 1], value);
    return QUAD_OK;
}

/* The start of the largest difference of this order, or -1 if it does not stand out from the others. */
static int roughest(double *value, int order) {
    const int count = NODES - order;
    for (int pass = 1; pass <= order; pass++)
        for (int i = 0; i < NODES - pass; i++) value[i] = value[i + 1] - value[i];
    int peak = 0, lower = 0;
    for (int i = 1; i < count; i++)
        if (fabs(value[i]) > fabs(value[peak])) peak = i;
    for (int i = 0; i < count; i++) lower += 16 * fabs(value[i]) < fabs(value[peak]);
    return 2 * lower > count ? peak : -1;
}

/* Follows the largest fourth difference inwards for as long as it stands out. */
int quad_find_break(quad_work *work, const panel *within, int component, int *kind, double *where) {
    double y[NODES], value[NODES];
    int count, zoom;
    quad_nodes(work, within, y, &count);
    const double first = y[0], last = y[NODES - 1];
    double low = first, high = last;
    for (zoom = 0; zoom < 24 && !are_adjacent(work, low, high); zoom++) {
        /* Over a few floats the points are uneven, and only a jump or a pole can still be seen. */
        const double grain = is_discrete(work) ? 1 : DBL_EPSILON * magnitude(low, high);
        const int order = high - low < 4 * NODES * grain ? 1 : 4;
        spread_evenly(work, low, high, y);
        TRY(component_values(work, component, y, value));
        int peak = roughest(value, order);
        if (peak < 0) break;
        low = y[peak];
        high = y[peak + order];
        if (zoom == 2 && (low == first || high == last)) break;
    }
    *kind = zoom < 2 ? BREAK_NONE : low == first || high == last ? BREAK_AT_END : BREAK_INSIDE;
    *where = are_adjacent(work, low, high) ? high : low + (high - low) / 2;
    return QUAD_OK;
}
