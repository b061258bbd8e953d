/* The least and the greatest outcome that has a density: an end of the support, or a wall before it. */
#include "work.h"

#define GAP_REACH 0x1p18

static int first_listed(quad_work *work, int side, double *end) {
    for (double done = 0; done < work->high - work->low; done += NODES) {
        const double start = side ? larger(work->high - done - NODES, work->low) : work->low + done;
        const panel part = {.low = start, .high = side ? work->high - done : work->high};
        double y[NODES], energy[NODES];
        int count;
        quad_nodes(work, &part, y, &count);
        TRY(quad_energy(work, y, count, energy));
        for (int j = 0; j < count; j++) {
            const int i = side ? count - 1 - j : j;
            *end = y[i];
            if (energy[i] != INFINITY) return QUAD_OK;
        }
    }
    return report(work, QUAD_EMPTY, NAN, 0);
}

/* Of two neighbouring floats, the one with fewer digits is more likely the number that was meant. */
static double rounder(double a, double b) {
    uint64_t bits;
    memcpy(&bits, &a, sizeof bits);
    return magnitude(a, b) < 1e-290 ? 0 : bits & 1 ? b : a;
}

/* Leaves `end` alone unless there is a wall. An infinity that overflow causes is none, and as in the scan,
 * neither is one at the far end of a tail. */
static int find_wall(quad_work *work, int side, double *end) {
    const int outward = side ? 1 : -1, outermost = side ? work->n_points - 1 : 0;
    int at = outermost;
    while (!isfinite(work->energy[at])) at -= outward;
    if (at == outermost || work->energy[at + outward] != INFINITY) return QUAD_OK;
    double good = work->y[at], bad = work->y[at + outward], energy;
    bool overflow;
    const bool is_far = fabs(good - work->arg[GIBBS_F]) > FAR * work->unit;
    if (is_far && work->energy[at] > work->least_energy + NEGLIGIBLE) return QUAD_OK;
    TRY(quad_find_edge(work, &good, &bad));
    TRY(quad_energy(work, &good, 1, &energy));
    TRY(quad_overflowed(work, good, bad, &overflow));
    if (overflow || energy > 1e300) return QUAD_OK;
    if (is_discrete(work)) *end = good;
    else if (fabs(bad - *end) > 1 / FAR) *end = rounder(good, bad);
    return QUAD_OK;
}

/* Terms with gaps were listed only until they died out. A wall is a long gap that reaches far beyond. */
static int find_wall_past_gaps(quad_work *work, int side, double *end) {
    if (side) work->high = smaller(work->high + GAP_REACH, *end + 1);
    else work->low = larger(work->low - GAP_REACH, *end);
    const double last = side ? work->high - 1 : work->low;
    double found = NAN;
    bool overflow;
    TRY(first_listed(work, side, &found));
    TRY(quad_overflowed(work, found, last, &overflow));
    if (!overflow && (last == *end || fabs(found - last) > GAP_REACH / 2)) *end = found;
    return QUAD_OK;
}

static int find_end(quad_work *work, int side, double *end) {
    if (work->listed) return first_listed(work, side, end);
    TRY(quad_scan(work));
    if (work->listed) return find_wall_past_gaps(work, side, end);
    const double limit = *end,
                 reach = smaller(fabs(work->centre) + work->horizon, is_discrete(work) ? 0x1p52 : FAR);
    double beyond;
    TRY(find_wall(work, side, end));
    if (*end == limit || !work->model->bounds[0]) return QUAD_OK;
    /* The wall may only be the start of a gap. */
    if (side)
        TRY(quad_find_finite(work, *end + is_discrete(work), smaller(work->high, floor(reach)), 1, &beyond));
    else TRY(quad_find_finite(work, larger(work->low, -floor(reach)), *end, 0, &beyond));
    if (fabs(beyond - *end) > 0x1p-40 * larger(fabs(*end), work->unit))
        *end = fabs(beyond) > reach / 2 ? limit : beyond;
    return QUAD_OK;
}

int quad_find_end(quad_work *work, const quad_sample *sample, int side, double *end, quad_result *result) {
    quad_load(work, sample);
    *end = side ? sample->high : sample->low;
    return conclude(work, find_end(work, side, end), result);
}
