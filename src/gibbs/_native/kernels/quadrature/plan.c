/* From the scan to the first panels: how far each ray matters, and what lies beyond its two ends. */
#include "work.h"

#define GROWTH 4.0
/* The first panel of a ray reaches as far as the energy stays within this of its value at the anchor. */
#define FLAT 4.0
#define RUGGED 3

static int point(const ray *along, int j) { return along->inner + along->sign * j; }

static double distance(const quad_work *work, const ray *along, int j) {
    return fabs(work->y[point(along, j)] - along->origin);
}

static double bound(const quad_work *work, const ray *along, int j) { return work->bound[point(along, j)]; }

static double log_share(const quad_work *work, double energy, double width) {
    return (work->shift - energy) + (rough_log(width) - work->log_unit);
}

/* The cell from point j to the next. */
static bool has_mass(const quad_work *work, const ray *along, int j) {
    const int cell = point(along, j) - (along->sign < 0);
    return work->rating[cell > 0 ? cell : 0] > work->log_unit - NEGLIGIBLE - work->raggedness;
}

/* The next point at `ratio` times the distance or more (step 1), or as much nearer (step -1). */
static int step_by(const quad_work *work, const ray *along, int from, int step, double ratio, int limit) {
    const double start = distance(work, along, from);
    int j = from;
    while (j != limit &&
           (step > 0 ? distance(work, along, j) < start * ratio : distance(work, along, j) > start / ratio))
        j += step;
    return j;
}

/* a, where the energy goes like a * log(distance) between two points. */
static double exponent(const quad_work *work, const ray *along, int near, int far) {
    double span = log(distance(work, along, far) / distance(work, along, near));
    return (bound(work, along, far) - bound(work, along, near)) / span;
}

/* Whether the factors grow like powers of a logarithm between two points at the end of a ray, and so
 * cannot make an integral diverge. Such growth is faster further in, from the point `inside` on. */
static bool factor_is_logarithmic(const quad_work *work, const ray *along, int end, int beside, int inside) {
    const int pairs[2][2] = {{beside, end}, {inside, inside + (end - beside)}};
    double rates[2];
    if (work->n_components == 1 || pairs[1][1] < 0 || pairs[1][1] >= along->count) return false;
    for (int k = 0; k < 2; k++) {
        const int from = point(along, pairs[k][0]), to = point(along, pairs[k][1]);
        double growth = (work->energy[to] - work->bound[to]) - (work->energy[from] - work->bound[from]);
        rates[k] =
            growth / fabs(log(distance(work, along, pairs[k][1]) / distance(work, along, pairs[k][0])));
    }
    const double reach = fabs(log(distance(work, along, end) / distance(work, along, inside)));
    return rates[0] > 0 && rates[0] * reach < 4 && rates[1] > 1.02 * rates[0];
}

static double rounding(const quad_work *work, double energy) {
    return 1e-9 + 16 * DBL_EPSILON * smaller(fabs(energy) + fabs(work->base), DBL_MAX);
}

int quad_push(quad_work *work, double low, double high, int term) {
    if (!(high > low)) return QUAD_OK;
    if (work->n_pending == QUAD_MAX_PANELS) return report(work, QUAD_EXHAUSTED, low, 0);
    work->pending[work->n_pending++] = (panel){low, high, INFINITY, (int8_t)term, 0, 0, false};
    return QUAD_OK;
}

static double position(const quad_work *work, const ray *along, double at) {
    if (at >= fabs(along->stop - along->origin)) return along->stop;
    return along->origin + along->sign * (is_discrete(work) ? floor(at) : at);
}

static int push_between(quad_work *work, const ray *along, double near, double far, int term) {
    double a = position(work, along, near), b = position(work, along, far);
    if (term == GAP) return quad_push_gap(work, smaller(a, b), larger(a, b));
    return quad_push(work, smaller(a, b), larger(a, b), term);
}

/* Panels that grow in proportion. With time to spare, those in the bulk are as dense as the scan. */
static int cover(quad_work *work, const ray *along, double near, double far, int term, int fine_panels) {
    while (near < far) {
        double growth = fine_panels-- > 0 ? 1.53 : GROWTH, next = near * growth;
        if (next * 1.2 > far || !(next > near)) next = far;
        TRY(push_between(work, along, near, next, term));
        near = next;
    }
    return QUAD_OK;
}

/* Stretches from `edge[0]` on whose masses form a series, to be summed beyond its last term. */
static int add_series(quad_work *work, const ray *along, const double *edge) {
    const double end = position(work, along, edge[SERIES_TERMS]);
    if (work->n_series == MAX_SERIES) return report(work, QUAD_EXHAUSTED, end, 0);
    for (int k = 0; k < SERIES_TERMS; k++) {
        double near = smaller(edge[k], edge[k + 1]), far = larger(edge[k], edge[k + 1]);
        TRY(cover(work, along, near, far, work->n_series * SERIES_TERMS + k, 0));
    }
    work->series_tail[work->n_series] = edge[SERIES_TERMS] > edge[0] ? along->sign > 0 : -1;
    work->series_end[work->n_series++] = end;
    return QUAD_OK;
}

/* Powers of two from `end` back over three quarters of the way to `start`, in logarithms. */
static bool geometric_edges(double start, double end, double *edge) {
    const int octaves = ilogb(end) - ilogb(start);
    int stride = octaves * 3 / 4 / SERIES_TERMS;
    if (stride == 0) stride = octaves / SERIES_TERMS;
    for (int k = 0; k <= SERIES_TERMS; k++) edge[k] = ldexp(1, ilogb(end) - stride * (SERIES_TERMS - k));
    return stride != 0;
}

/* An infinite Z is an error; an infinite expectation is an answer, with the sign of its factor. */
static int diverge(quad_work *work, int status, double y, double where, double power, double *divergence) {
    if (work->n_components == 1) return report(work, status, where, power);
    TRY(work->fill_factors(work, &y, 1));
    *divergence += copysign(INFINITY, work->factors[0][0]);
    work->where = where;
    return QUAD_OK;
}

/* p if the density goes like distance ** -p at the anchor, else 0. A steep slope falls off towards the
 * anchor, and a jump that rounding has put just beside it shows over one step alone. */
static double pole_power(const quad_work *work, const ray *along, int first, int last) {
    double powers[3];
    for (int k = 0, from = first; k < 3; k++) {
        int to = step_by(work, along, from, 1, 4, last);
        if (!(bound(work, along, to) - bound(work, along, from) >
              0.02 + rounding(work, bound(work, along, to))))
            return 0;
        powers[k] = exponent(work, along, from, to);
        from = to;
    }
    return powers[0] > 0.02 && powers[0] > 0.7 * powers[1] ? powers[0] : 0;
}

/* If the energy is finite at an end, its pole lies a few floats outside, with mass that is not ours. */
static int check_pole_at_end(quad_work *work, const ray *along, int first, double power) {
    double energy;
    if (work->n_components > 1 || along->origin == 0) return QUAD_OK;
    if (along->origin != work->low && along->origin != work->high) return QUAD_OK;
    TRY(quad_energy(work, &along->origin, 1, &energy));
    const double gap = distance(work, along, first) / expm1((bound(work, along, first) - energy) / power);
    if (!(isfinite(energy) && gap > 0)) return QUAD_OK;
    const double share = exp(log_share(work, energy, gap));
    return share > work->model->rtol ? report(work, QUAD_INACCURATE, along->origin, share) : QUAD_OK;
}

/* Where the density has a pole at the anchor, sets how near to it the plain panels begin. */
static int plan_pole(quad_work *work, const ray *along, int first, int last, int first_heavy, double *near,
                     double *divergence) {
    if (is_discrete(work)) return QUAD_OK;
    const double power = pole_power(work, along, first, last);
    if (power == 0) return QUAD_OK;
    TRY(check_pole_at_end(work, along, first, power));
    if (work->survey) work->survey->poles[work->survey->n_poles++] = along->origin;
    const double halfway =
        sqrt(smaller(work->unit, distance(work, along, last))) / sqrt(distance(work, along, first));
    const int beside = step_by(work, along, first, 1, 4, last),
              inside = step_by(work, along, first, 1, halfway, last);
    if (power >= 1 - 1e-9 && !factor_is_logarithmic(work, along, first, beside, inside)) {
        *near = INFINITY;
        return diverge(work, QUAD_STRONG_POLE, work->y[point(along, first)], along->origin, power,
                       divergence);
    }
    /* Nearer than this to a point other than 0, floats are too coarse for panels. */
    const double nearest =
        larger(2 * distance(work, along, first), coarseness(work, along->origin) * 0x1p-39);
    *near = distance(work, along, first_heavy);
    if (first_heavy > first && *near >= nearest) return QUAD_OK;
    double edge[SERIES_TERMS + 1],
        reach = smaller(fabs(along->stop - along->origin), larger(work->unit, nearest * 0x1p32));
    if (!geometric_edges(reach / 2, nearest, edge) || edge[0] > reach || edge[0] < nearest)
        return report(work, QUAD_INACCURATE, along->origin, INFINITY);
    *near = edge[0];
    return add_series(work, along, edge);
}

/* Whether an exponent that is above 1 at the end of the range, but still falling, is on its way to 1 or
 * less, as that of log log|y| is. Sets it to NaN if so. */
static int slows_too_much(quad_work *work, const ray *along, double end, double *power, bool *diverges) {
    double y[6], energy[6], rates[3];
    const double reach = log(end) - 1;
    for (int i = 0; i < 6; i++)
        y[i] = along->origin + along->sign * exp(ldexp(reach, i / 2 - 2) + (i % 2 ? 1 : -1));
    TRY(quad_energy(work, y, 6, energy));
    for (int k = 0; k < 3; k++) rates[k] = (energy[2 * k + 1] - energy[2 * k]) / 2;
    const double fall = rates[1] - rates[2], ratio = fall / (rates[0] - rates[1]);
    if (!(fall > 0 && ratio > 0.3 && ratio < 0.99)) return QUAD_OK;
    const double limit = rates[2] - fall * ratio / (1 - ratio);
    /* log|y| + b log log|y| has a finite integral only for b > 1. */
    *diverges = limit < 0.99 || (limit < 1 + 1e-5 && (rates[2] - 1) * reach < 1.001);
    if (*diverges) *power = NAN;
    return QUAD_OK;
}

/* Whether the exponent is still rising at the end of a ray, with no sign of levelling off. It may then pass
 * 1 further out, as a log-normal's does. It is measured over the last three eighths, in logarithms. */
static bool is_steepening(const quad_work *work, const ray *along, int first, int last, double near) {
    const double ratio = exp((log(distance(work, along, last)) - log(larger(near, DBL_MIN))) / 8);
    double rates[3], spans[3];
    for (int k = 2, to = last; k >= 0; k--) {
        const int from = step_by(work, along, to, -1, ratio, first);
        rates[k] = exponent(work, along, from, to);
        spans[k] = log(distance(work, along, to) / distance(work, along, from));
        to = from;
    }
    const double earlier = (rates[1] - rates[0]) / (spans[1] + spans[0]), rise = rates[2] - rates[1];
    return rise > rounding(work, bound(work, along, last)) && rise / (spans[2] + spans[1]) > 0.9 * earlier;
}

/* Judges an infinite end. If mass remains beyond the scan, sets how far the plain panels go. */
static int plan_tail(quad_work *work, const ray *along, int first, int last, double near, double *far,
                     double *divergence) {
    const double end = distance(work, along, last), ratio = end > FAR ? 256 : 4;
    const double y = work->y[point(along, last)], energy = bound(work, along, last);
    first += distance(work, along, first) == 0 && first < last;
    int before = step_by(work, along, last, -1, ratio, first),
        earlier = step_by(work, along, before, -1, ratio, first);
    const double power = exponent(work, along, before, last),
                 previous = exponent(work, along, earlier, before);
    const double noise = rounding(work, energy);
    /* Terms with gaps between them show no growth, and are left to the proof. */
    if (work->model->bounds[0] && larger(bound(work, along, before), bound(work, along, earlier)) == INFINITY)
        return QUAD_OK;
    const bool accelerating = power > noise && previous > -noise && power > 1.5 * previous;
    if (work->survey) work->survey->tails[along->sign > 0] = (quad_tail){y, power, -INFINITY};
    const int halfway = end > FAR ? step_by(work, along, last, -1, sqrt(end), first) : first;
    double limit = power;
    bool diverges = power <= 1 + noise && !accelerating;
    if (end > FAR && diverges) diverges = !factor_is_logarithmic(work, along, last, before, halfway);
    if (end > FAR && work->n_components == 1 && !diverges && !accelerating) {
        const double midway = exponent(work, along, step_by(work, along, halfway, -1, ratio, first), halfway);
        if (midway - 1 > 1.1 * (power - 1) + noise) TRY(slows_too_much(work, along, end, &limit, &diverges));
    }
    if (end > FAR && fabs(power - previous) > 0.5 * fabs(power) + 1e-3 && energy > -FAR) limit = NAN;
    if (diverges && end > FAR && work->n_components > 1 && is_steepening(work, along, first, last, near))
        return report(work, QUAD_UNDECIDED, y, 0);
    if (diverges) return diverge(work, QUAD_HEAVY_TAIL, y, along->stop, limit, divergence);
    if (log_share(work, energy, end / (power > 1 ? smaller(power - 1, 1) : 1e-6)) < -NEGLIGIBLE + 8)
        return QUAD_OK;
    double edge[SERIES_TERMS + 1];
    if (accelerating) {
        const double stride = is_discrete(work) ? floor(end / 16) : end / 16;
        for (int k = 0; k <= SERIES_TERMS; k++) edge[k] = stride * (16 - SERIES_TERMS + k);
    } else if (!geometric_edges(smaller(larger(near, work->unit), end), end, edge)) {
        edge[0] = 0;
    }
    if (!(edge[0] > 0 && edge[0] < end)) return report(work, QUAD_OVERFLOW, y, 0);
    *far = edge[0];
    return add_series(work, along, edge);
}

/* Among many wells, the scan may have missed others: how far along a ray to doubt it, without a proof. */
static double rugged_reach(const quad_work *work, const ray *along) {
    const double *span = work->wells_span, margin = span[1] - span[0];
    if (work->n_wells < RUGGED || work->model->bounds[0]) return 0;
    return larger(0, along->sign > 0 ? span[1] + margin - along->origin : along->origin - span[0] + margin);
}

/* How far along a ray the energy can be evaluated at all. */
static double defined_length(const quad_work *work, const ray *along, int first) {
    for (int j = first + 1; j < along->count && !work->all_finite; j++)
        if (!(work->energy[point(along, j)] > -INFINITY)) return distance(work, along, j - 1);
    return fabs(along->stop - along->origin);
}

static int plan_ray(quad_work *work, const ray *along, double *divergence) {
    const double length = fabs(along->stop - along->origin);
    const bool is_tail = isinf(along->stop) && !work->walled[along->sign > 0];
    int first = 0, last = along->count - 1;
    while (first < last && !(bound(work, along, first) > -INFINITY)) first++;
    while (last > first &&
           (isinf(along->stop) ? !isfinite(bound(work, along, last)) : isnan(bound(work, along, last))))
        last--;
    if (!(bound(work, along, first) > -INFINITY)) return QUAD_OK;
    /* Past the last rung of a wall's or a tail's ray there is no cell. */
    const int last_cell = isinf(along->stop) && last > first ? last - 1 : last;
    int first_heavy = first, last_heavy = last_cell;
    while (first_heavy <= last_cell && !has_mass(work, along, first_heavy)) first_heavy++;
    while (last_heavy >= first_heavy && !has_mass(work, along, last_heavy)) last_heavy--;
    const bool is_empty = first_heavy > last_cell;
    if (is_empty) first_heavy = last;

    int flat = first;
    while (flat < last && fabs(bound(work, along, flat + 1) - bound(work, along, first)) <= FLAT) flat++;
    double near = distance(work, along, flat > first_heavy ? flat : first_heavy), pole = NAN, tail = NAN;
    if (near * 1.3 > length) near = length;
    double far = last_heavy + 2 <= last ? distance(work, along, last_heavy + 2) : length;
    if (isinf(far)) far = distance(work, along, last);
    const int n_series = work->n_series;
    TRY(plan_pole(work, along, first, last, first_heavy, &pole, divergence));
    const bool is_extrapolated = work->n_series > n_series;
    if (is_tail && isfinite(bound(work, along, last)))
        TRY(plan_tail(work, along, first, last, near, &tail, divergence));
    const double doubtful =
        smaller(rugged_reach(work, along), isinf(length) ? distance(work, along, last) : length);
    if (*divergence != 0) return QUAD_OK;
    const double defined = defined_length(work, along, first);
    if (is_empty && isnan(tail) && doubtful == 0) return push_between(work, along, 0, defined, GAP);
    far = is_empty ? doubtful : larger(far, doubtful);
    if (!isnan(tail)) far = tail;
    else if (larger(pole, far) < defined) TRY(push_between(work, along, larger(pole, far), defined, GAP));

    int fine_panels = work->model->dense_scan ? 24 : 0;
    if (!isnan(pole)) {
        if (pole > tail) return report(work, QUAD_INACCURATE, along->origin, INFINITY);
        if (!is_extrapolated) TRY(push_between(work, along, distance(work, along, first), pole, GAP));
        return cover(work, along, pole, far, NO_TERM, 0);
    }
    near = smaller(near, far);
    if (fine_panels && flat >= first_heavy) near /= 16;
    /* Panels of a few floats cannot be corrected for the rounding of their nodes. */
    near = larger(near, smaller(far, is_discrete(work) ? NODES : fabs(along->origin) * 0x1p-38));
    /* A long panel of integers is evaluated at its excluded end, which must not be the support's. */
    const double start = is_discrete(work) ? smaller(near, NODES) : 0;
    TRY(push_between(work, along, 0, start, NO_TERM));
    TRY(push_between(work, along, start, near, NO_TERM));
    return cover(work, along, near, far, NO_TERM, fine_panels);
}

int quad_plan(quad_work *work) {
    double divergence = 0;
    work->n_pending = work->n_series = 0;
    quad_rate_cells[work->isa](work->y, work->bound, work->n_points, least_width(work), work->shift,
                               work->rating);
    for (int r = 0; r < work->n_rays; r++) TRY(plan_ray(work, &work->rays[r], &divergence));
    return divergence != 0 ? report(work, QUAD_DIVERGENT, work->where, divergence) : QUAD_OK;
}
