/* The scan: the energy on a ladder of distances from each anchor, over the whole floating-point range. */
#include "work.h"

#define MAX_ROUNDS 24
#define MAX_SEARCHES 4

/* Anchors are the finite ends and every point where something is known to happen. */
bool quad_add_anchor(quad_work *work, double y) {
    if (is_discrete(work)) y = floor(y);
    if (!(y > work->low && y < work->high) || work->n_anchors == QUAD_MAX_ANCHORS) return false;
    const double same = is_discrete(work) ? 0 : 8 * DBL_EPSILON * fabs(y);
    double *anchors = work->anchors;
    int at = 0;
    while (at < work->n_anchors && anchors[at] < y - same) at++;
    if (at < work->n_anchors && anchors[at] <= y + same) return false;
    for (int i = work->n_anchors++; i > at; i--) anchors[i] = anchors[i - 1];
    anchors[at] = y;
    return true;
}

/* Ratios between rungs: dense near the unit of y, sparser far from it. */
typedef struct {
    double dense, medium, sparse, dense_from, dense_to, even_steps;
} ladder;

static const ladder LADDERS[] = {
    {1.0443, 1.42, 4.1, 0x1p-30, 0x1p50, 128},  {1.091, 2.01, 0x1.1p8, 0x1p-16, 0x1p36, 48},
    {1.26, 4.1, 0x1.1p32, 0x1p-10, 0x1p30, 12}, {1.6, 4.1, 0x1.1p32, 0x1p-3, 0x1p10, 4},
    {2.01, 0x1.1p8, 0x1.1p64, 0x1p-4, 0x1p8, 3}, {0x1.1p8, 0x1.1p16, 0x1.1p256, 1, 1, 1},
};
enum {
    DENSEST_LADDER = 0,
    USUAL_LADDER = 2,
    PROVEN_LADDER = 3,
    N_LADDERS = sizeof LADDERS / sizeof *LADDERS
};

static bool add_ray(quad_work *work, const ladder *rungs, double origin, double stop, int sign) {
    const bool discrete = is_discrete(work);
    const double length = fabs(stop - origin), even_step = length / rungs->even_steps;
    const double dense_from = rungs->dense_from * smaller(work->unit, length);
    const double dense_to = rungs->dense_to * work->unit,
                 near_middle = length / smaller(256, 2 * rungs->even_steps * rungs->even_steps);
    const double medium_from = origin != 0 ? 0 : 0x1p-64 * smaller(work->unit, length);
    const double medium_to = 0x1p64 * larger(work->unit, fabs(origin));
    const double last = smaller(length, (DBL_MAX - fabs(origin)) / 8);
    double *y = work->y + work->n_points;
    int count = 0, room = MAX_POINTS - work->n_points;
    /* An irregular start keeps the rungs off round numbers. */
    double distance = larger(coarseness(work, origin) * 0x1.3p-49, 0x1.3p-1000);
    if (discrete) distance = sign > 0 ? 0 : 1;
    if (!discrete && distance > length / 2) distance = length / 2;
    while (distance < last || (count == 0 && (!discrete || length > 0)) ||
           (discrete && sign < 0 && distance == last)) {
        if (count == room) return false;
        y[count++] = origin + sign * distance;
        double next;
        if ((distance >= dense_from && distance < dense_to) || distance > near_middle)
            next = distance * rungs->dense;
        else if (distance >= medium_from && distance < medium_to) next = distance * rungs->medium;
        else
            next = smaller(distance * rungs->sparse,
                           distance < medium_from ? 1.1 * medium_from : 1.1 * near_middle);
        next = smaller(next, distance + even_step);
        if (discrete) next = larger(floor(next), distance + larger(1, floor(fabs(origin) * 0x1p-51)));
        if (!(next > distance)) break;
        distance = next;
    }
    if (count == 0) return true;
    for (int i = 0; sign < 0 && i < count / 2; i++) {
        double swapped = y[i];
        y[i] = y[count - 1 - i];
        y[count - 1 - i] = swapped;
    }
    work->rays[work->n_rays++] =
        (ray){origin, stop, sign, work->n_points + (sign < 0 ? count - 1 : 0), count};
    work->n_points += count;
    return true;
}

static bool lay_out(quad_work *work, const ladder *rungs) {
    const double *anchors = work->anchors;
    const int last = work->n_anchors - 1;
    /* However many anchors crowd the scan, the tails must still be judged well. */
    const ladder *sparsest = &LADDERS[work->model->bounds[0] ? PROVEN_LADDER : USUAL_LADDER];
    const ladder *outer = rungs < sparsest ? rungs : sparsest;
    work->n_rays = work->n_points = 0;
    if (isinf(work->low) && !add_ray(work, outer, anchors[0], -INFINITY, -1)) return false;
    for (int i = 0; i < last; i++) {
        double middle = anchors[i] + 0.4873 * anchors[i + 1] - 0.4873 * anchors[i];
        middle = is_discrete(work) ? ceil(middle) : smaller(larger(middle, anchors[i]), anchors[i + 1]);
        if (!add_ray(work, rungs, anchors[i], middle, 1)) return false;
        if (!add_ray(work, rungs, anchors[i + 1], middle, -1)) return false;
    }
    return isfinite(work->high) || add_ray(work, outer, anchors[last], INFINITY, 1);
}

int quad_scan_once(quad_work *work) {
    int choice = work->model->dense_scan  ? DENSEST_LADDER
                 : work->model->bounds[0] ? PROVEN_LADDER
                                          : USUAL_LADDER;
    while (!lay_out(work, &LADDERS[choice]))
        if (++choice == N_LADDERS) return report(work, QUAD_EXHAUSTED, work->anchors[0], 0);
    const int n = work->n_points;
    TRY(quad_energy(work, work->y, n, work->energy));
    for (int i = n; i < n + PADDING; i++) work->y[i] = work->y[n - 1], work->energy[i] = work->energy[n - 1];
    return QUAD_OK;
}

/* Sets the unit of mass from the heaviest cell, taken at its lower end so as not to overrate it. */
static bool weigh_scan(quad_work *work) {
    double least, log_mass;
    int all_finite, best = 0;
    quad_least_energy[work->isa](work->energy, work->n_points, &least, &all_finite);
    if (least == INFINITY) return false;
    while (work->energy[best] != least) best++;
    quad_heaviest_cell[work->isa](work->y, work->energy, work->n_points, least_width(work), least, &log_mass);
    work->all_finite = all_finite;
    work->mode = work->y[best];
    work->shift = work->least_energy = least;
    work->log_unit = larger(log_mass, rough_log(larger(least_width(work), DBL_EPSILON * fabs(work->mode))));
    return true;
}

static bool is_negligible(const quad_work *work, double energy, double width) {
    return (work->shift - energy) + (rough_log(width) - work->log_unit) < -NEGLIGIBLE;
}

/* Forgets the anchors beyond `edge`. A finite end moves there. */
static void cut_off(quad_work *work, int side, double edge) {
    double *end = side ? &work->high : &work->low;
    int kept = 0;
    if (side && is_discrete(work)) edge += 1;
    if (!side && isfinite(*end)) work->anchors[0] = *end = edge;
    if (side && isfinite(*end)) work->anchors[work->n_anchors - 1] = *end = edge;
    for (int i = 0; i < work->n_anchors; i++) {
        bool is_end = isfinite(*end) && i == (side ? work->n_anchors - 1 : 0);
        if (is_end || (side ? work->anchors[i] < edge : work->anchors[i] > edge))
            work->anchors[kept++] = work->anchors[i];
    }
    work->n_anchors = kept;
    if (kept == 0) work->anchors[work->n_anchors++] = work->mode;
}

/* Explains the values that are not finite at one end of the scan: overflow, a wall, or a fault. */
static int explain_end(quad_work *work, int side, int *last_finite) {
    const int outward = side ? 1 : -1, outermost = side ? work->n_points - 1 : 0;
    const double end = side ? work->high : work->low;
    int at = outermost;
    while (!isfinite(work->energy[at])) at -= outward;
    *last_finite = at;
    if (at == outermost || work->walled[side]) return QUAD_OK;
    double good = work->y[at], bad = work->y[at + outward], value = work->energy[at + outward];
    const ray *outer = &work->rays[side ? work->n_rays - 1 : 0];
    const bool on_outer_ray = (outermost - at) * outward < outer->count;
    if (fabs(bad - end) < 1 / FAR && !is_discrete(work)) return QUAD_OK;
    const bool has_neighbour = at - outward >= 0 && at - outward < work->n_points;
    const double rise = has_neighbour ? work->energy[at] - work->energy[at - outward] : 0;
    const bool is_far = isinf(end) && on_outer_ray && fabs(good - outer->origin) > FAR;
    if (is_far && (rise > 1 || value != INFINITY)) return QUAD_OK;
    if (value == INFINITY && is_negligible(work, work->energy[at], fabs(bad - good))) {
        /* Whatever its cause, the infinity hides nothing if the energy was rising fast. */
        if (isfinite(end) || (rise > 4 && on_outer_ray)) return QUAD_OK;
    }
    bool overflow = true;
    double at_edge;
    TRY(quad_find_edge(work, &good, &bad));
    TRY(quad_energy(work, &good, 1, &at_edge));
    if (!is_far) TRY(quad_overflowed(work, good, bad, &overflow));
    /* A rise that takes the energy to overflow between two rungs is as good as a wall. */
    if (value == INFINITY && at_edge > 1e300 && work->energy[at] < 1e150) overflow = false;
    if (!overflow && value != INFINITY)
        return report(work, isnan(value) ? QUAD_NAN : QUAD_BOTTOMLESS, work->y[at + outward], 0);
    if (!overflow) {
        work->walled[side] = true;
        return quad_add_anchor(work, side ? bad : good) ? QUAD_RETRY : QUAD_OK;
    }
    if (isinf(end) && on_outer_ray) return QUAD_OK;
    double beyond = smaller(fabs(good - end), fabs(good - work->mode));
    if (isfinite(end) && !is_negligible(work, at_edge, beyond)) return report(work, QUAD_OVERFLOW, bad, 0);
    cut_off(work, side, good);
    return QUAD_RETRY;
}

/* Right beside an anchor, 0 / 0 and the like come from underflow. Elsewhere they are faults. */
static int check_interior(quad_work *work, int first, int last) {
    for (int r = 0; r < work->n_rays; r++) {
        const ray *along = &work->rays[r];
        for (int j = 0, i = along->inner; j < along->count; j++, i += along->sign) {
            if (work->energy[i] > -INFINITY || i < first || i > last) continue;
            if (is_discrete(work) || fabs(work->y[i] - along->origin) > 1 / FAR)
                return report(work, isnan(work->energy[i]) ? QUAD_NAN : QUAD_BOTTOMLESS, work->y[i], 0);
        }
    }
    return QUAD_OK;
}

static int nothing_finite(quad_work *work) {
    const ray *along = &work->rays[work->n_rays - 1];
    int at = along->inner;
    for (int j = 1; j < along->count && fabs(work->y[at] - along->origin) < work->unit; j++)
        at += along->sign;
    if (work->energy[at] == INFINITY) return report(work, QUAD_EMPTY, NAN, 0);
    return report(work, isnan(work->energy[at]) ? QUAD_NAN : QUAD_BOTTOMLESS, work->y[at], 0);
}

/* The rungs may all have fallen where the energy is infinite, but the bounds can find where it is not. */
static int anchor_islands(quad_work *work) {
    const double reach = is_discrete(work) ? 0x1p52 : DBL_MAX / 4;
    bool added = false;
    for (int r = 0; r < work->n_rays; r++) {
        const ray *along = &work->rays[r];
        const double low = smaller(along->origin, along->stop), high = larger(along->origin, along->stop);
        double found;
        if (work->energy[along->inner] != INFINITY) continue;
        TRY(quad_find_finite(work, larger(low, -reach), smaller(high, reach), along->sign < 0, &found));
        added |= quad_add_anchor(work, found);
    }
    return added ? QUAD_RETRY : QUAD_OK;
}

static bool falls_forever(const quad_work *work) {
    int first = 0, last = work->n_points - 1;
    while (work->energy[first] == -INFINITY || isnan(work->energy[first])) first++;
    while (work->energy[last] == -INFINITY || isnan(work->energy[last])) last--;
    if (!(work->least_energy < 0)) return false;
    return (isinf(work->low) && work->y[first] == work->mode && work->mode < -FAR) ||
           (isinf(work->high) && work->y[last] == work->mode && work->mode > FAR);
}

static int scan_round(quad_work *work, int *searches) {
    int first, last;
    TRY(quad_scan_once(work));
    if (*searches == 0) {
        ++*searches;
        TRY(quad_find_roots(work));
    }
    const bool is_empty = !weigh_scan(work);
    if (work->model->bounds[0] && *searches == 1 && (is_empty || (is_discrete(work) && !work->all_finite))) {
        ++*searches;
        TRY(anchor_islands(work));
    }
    if (is_empty) return nothing_finite(work);
    quad_set_horizon(work);
    if (*searches <= MAX_SEARCHES) {
        int status = quad_find_wells(work);
        *searches += status == QUAD_RETRY;
        TRY(status);
    }
    if (fabs(work->least_energy) > LARGE_ENERGY && work->mode != work->reference && !falls_forever(work)) {
        TRY(quad_rebase(work, work->mode));
        return QUAD_RETRY;
    }
    if (work->all_finite) return QUAD_OK;
    TRY(explain_end(work, 0, &first));
    TRY(explain_end(work, 1, &last));
    return check_interior(work, first, last);
}

/* Each discovery becomes an anchor and starts a new round, which looks closely around it. */
static int scan_until_settled(quad_work *work) {
    int searches = 0;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        int status = scan_round(work, &searches);
        if (status != QUAD_RETRY) return status;
    }
    return report(work, QUAD_EXHAUSTED, work->mode, 0);
}

/* A sum may turn out to need listing, after which the scan's points do not count. */
int quad_scan(quad_work *work) {
    const int status = scan_until_settled(work);
    if (!is_discrete(work) || work->model->exact || (status && status != QUAD_EMPTY)) return status;
    TRY(quad_find_pattern(work));
    return work->listed ? QUAD_OK : status;
}
