/* The proof that nothing hides between the points evaluated. Every part of the support is cut into pieces, on
 * which the energy's bounds must show that there is no mass or, within a panel, no feature too narrow for its
 * nodes. */
#include "work.h"

/* The share of a panel's tolerance that may hide in one piece. */
#define UNSEEN (1.0 / 64)
/* How far the density may rise off the real line, in logarithms. */
#define TAME 16.0
/* So many failing pieces show terms that cancel, rather than a feature in one place. */
#define MANY 4
#define NEARLY_ALL 6
#define HORIZON 0x1p30

typedef struct {
    double edge[BOUND_PIECES + 1];
    double log_unseen[BOUND_PIECES],
        log_seen[BOUND_PIECES]; /* masses: the most, and that of the higher end */
    double limit;
    int n_failing;
    bool is_coarse; /* the pieces grow manyfold from each to the next */
} pieces;

static bool fails(const pieces *cut, int i) { return !(cut->log_unseen[i] <= cut->limit); }

/* Rounding moves a kink or jump at an edge by a few floats. */
static void fit_edges(const quad_work *work, double low, double high, pieces *cut) {
    const double most = (high - low) / 16;
    if (!is_discrete(work)) {
        low += smaller(larger(fabs(low) * 0x1p-47, 0x1p-1000), most);
        high -= smaller(larger(fabs(high) * 0x1p-47, 0x1p-1000), most);
    }
    for (int i = 1; i < BOUND_PIECES; i++)
        cut->edge[i] = smaller(larger(is_discrete(work) ? floor(cut->edge[i]) : cut->edge[i], low), high);
    cut->edge[0] = low, cut->edge[BOUND_PIECES] = high;
}

/* Each piece holds as many nodes as the next. */
static void cut_panel(const quad_work *work, const panel *of, pieces *cut) {
    static const double share[BOUND_PIECES] = {0, 0.038, 0.146, 0.309, 0.5, 0.691, 0.854, 0.962};
    for (int i = 1; i < BOUND_PIECES; i++) cut->edge[i] = of->low + share[i] * (of->high - of->low);
    cut->is_coarse = false;
    fit_edges(work, of->low, of->high, cut);
}

/* Evenly, or in proportion to the distance from the nearest anchor. */
static void cut_gap(const quad_work *work, double low, double high, pieces *cut) {
    double origin = 0, near = INFINITY;
    for (int i = 0; i < work->n_anchors; i++) {
        const double distance = larger(low - work->anchors[i], work->anchors[i] - high);
        if (distance >= 0 && distance < near) near = distance, origin = work->anchors[i];
    }
    near = larger(near, is_discrete(work) ? 1 : larger(fabs(origin) * 0x1p-47, 0x1p-1000));
    const double span = high - low > 2 * near ? log(near + (high - low)) - log(near) : 0;
    const double ratio = exp(span / BOUND_PIECES);
    for (int i = 1; i < BOUND_PIECES; i++) {
        if (span == 0) cut->edge[i] = low + (high - low) / BOUND_PIECES * i;
        else if (origin <= low) cut->edge[i] = origin + (near *= ratio);
        else cut->edge[BOUND_PIECES - i] = origin - (near *= ratio);
    }
    cut->is_coarse = ratio > 4;
    fit_edges(work, low, high, cut);
}

static const bound_query *enclose(quad_work *work, int which, const double *arg, const pieces *cut,
                                  bool sampled) {
    const bound_program *program = work->model->bounds[which];
    bound_query *query = &work->queries[which];
    query->first = query->is_exact ? program->n_hoisted : 0;
    for (int a = GIBBS_F; a < work->model->n_bounded[which]; a++) {
        if (query->is_exact && query->low[a][0] == arg[a]) continue;
        for (int i = 0; i < BOUND_PIECES; i++) query->low[a][i] = query->high[a][i] = arg[a];
        query->first = 0;
    }
    for (int i = 0; i < BOUND_PIECES; i++) {
        query->low[GIBBS_Y][i] = cut->edge[i];
        query->high[GIBBS_Y][i] = larger(cut->edge[i + 1] - is_discrete(work), cut->edge[i]);
    }
    query->along = GIBBS_Y, query->branches = BOUND_NO_BRANCH;
    query->is_exact = true, query->is_discrete = is_discrete(work), query->is_sampled = sampled;
    bound_enclose[work->isa](program, query, work->enclosures[which]);
    return query;
}

/* The log of the size of the factors around a point, as the scan found it. */
static double log_factor(const quad_work *work, double y) {
    int low = 0, high = work->n_points - 1;
    if (work->n_components == 1 || work->skips_scan) return 0;
    while (high - low > 1) *(work->y[(low + high) / 2] < y ? &low : &high) = (low + high) / 2;
    return larger(work->energy[low] - work->bound[low], larger(work->energy[high] - work->bound[high], 0));
}

/* Whether doubles give out on a piece: beside 0, far away, or in a tail that has long overflowed. */
static bool is_out_of_range(const quad_work *work, const bound_query *query, int i) {
    const double low = query->low[GIBBS_Y][i], high = query->high[GIBBS_Y][i];
    if (isfinite(query->start[i]) || isfinite(query->end[i])) return false;
    if (query->start[i] + query->end[i] == INFINITY)
        return query->least[i] - work->base > work->shift + NEGLIGIBLE ||
               smaller(fabs(low), fabs(high)) > FAR;
    return magnitude(low, high) < 1 / FAR || larger(low - work->centre, work->centre - high) > work->horizon;
}

static int rate_once(quad_work *work, pieces *cut, bool has_nodes, double total, bool sampled) {
    TRY(quad_spend(work, NODES, cut->edge[0]));
    const bound_query *energy = enclose(work, 0, work->arg, cut, sampled);
    const bound_query *other = has_nodes && work->other ? enclose(work, 1, work->other, cut, sampled) : NULL;
    const double rounding = 32 * DBL_EPSILON * fabs(work->base), log_total = rough_log(total);
    double factor = log_factor(work, cut->edge[0]);
    cut->limit = rough_log(UNSEEN * work->tolerance) + log_total;
    cut->n_failing = 0;
    for (int i = 0; i < BOUND_PIECES; i++) {
        const double width = cut->edge[i + 1] - cut->edge[i], before = factor;
        const double unit = work->shift + (rough_log(width) - work->log_unit) - rounding;
        const double seen = unit - (smaller(energy->start[i], energy->end[i]) - work->base);
        const double rough =
            energy->rough[i] + (other && other->start[i] + other->end[i] < INFINITY ? other->rough[i] : 0);
        double unseen = unit - (energy->least[i] - work->base);
        if (has_nodes && rough < 1 && seen + 2 * energy->bend[i] < log_total + TAME)
            unseen += rough_log(rough);
        factor = log_factor(work, cut->edge[i + 1]);
        cut->log_unseen[i] =
            is_out_of_range(work, energy, i) || width == 0 ? -INFINITY : unseen + larger(before, factor);
        cut->log_seen[i] = seen + smaller(before, factor);
        if (!(energy->start[i] > -INFINITY && energy->end[i] > -INFINITY)) cut->log_seen[i] = NAN;
        cut->n_failing += fails(cut, i);
    }
    return QUAD_OK;
}

/* Rates the pieces, and adds what may hide in those that pass to the error. */
static int rate(quad_work *work, pieces *cut, bool has_nodes, double total) {
    TRY(rate_once(work, cut, has_nodes, total, false));
    const double distance = larger(cut->edge[0] - work->centre, work->centre - cut->edge[BOUND_PIECES]);
    if (cut->n_failing >= NEARLY_ALL && distance > work->horizon) {
        /* Far out, a tail that no bound can follow is left to the test of its growth. */
        for (int i = 0; i < BOUND_PIECES; i++)
            if (has_nodes || cut->is_coarse || !(cut->log_seen[i] > cut->limit))
                cut->n_failing -= fails(cut, i), cut->log_unseen[i] = -INFINITY;
    } else if (cut->n_failing >= MANY && !cut->is_coarse) {
        TRY(rate_once(work, cut, has_nodes, total, true));
    }
    for (int i = 0; i < BOUND_PIECES && !(has_nodes && cut->n_failing); i++)
        if (!fails(cut, i) && cut->log_unseen[i] > cut->limit - 12)
            work->components[0].error += exp(cut->log_unseen[i]);
    work->is_unproven |= cut->n_failing > 0 && has_nodes;
    return QUAD_OK;
}

void quad_set_horizon(quad_work *work) {
    work->centre = work->mode;
    work->horizon = HORIZON * larger(larger(work->unit, fabs(work->mode)), exp(work->log_unit));
}

int quad_push_gap(quad_work *work, double low, double high) {
    if (!work->model->bounds[0]) return QUAD_OK;
    low = larger(low, -DBL_MAX / 4), high = smaller(high, DBL_MAX / 4);
    const double from = smaller(larger(floor(work->centre - 1.01 * work->horizon), low), high);
    const double to = larger(smaller(ceil(work->centre + 1.01 * work->horizon), high), from);
    TRY(quad_push(work, low, from, GAP));
    TRY(quad_push(work, to, high, GAP));
    return quad_push(work, from, to, GAP);
}

int quad_prove_gap(quad_work *work, const panel *gap, double total) {
    pieces cut;
    cut_gap(work, gap->low, gap->high, &cut);
    TRY(rate(work, &cut, false, total));
    cut.edge[0] = gap->low, cut.edge[BOUND_PIECES] = gap->high;
    const int longest_sum = cut.n_failing < MANY || cut.is_coarse ? 2 * NODES : DIRECT_SUM;
    /* The piece that may hold the most goes on top, since whatever it holds makes the others matter less. */
    while (cut.n_failing--) {
        int i = -1;
        for (int k = 0; k < BOUND_PIECES; k++)
            if (fails(&cut, k) && (i < 0 || cut.log_unseen[k] < cut.log_unseen[i])) i = k;
        const panel part = {.low = cut.edge[i], .high = cut.edge[i + 1]};
        const bool is_short = is_discrete(work) && part.high - part.low < longest_sum;
        const bool is_least = !can_split(&part), has_mass = !cut.is_coarse && !(cut.log_seen[i] <= cut.limit);
        if (!is_least || cut.log_unseen[i] < INFINITY)
            TRY(quad_push(work, part.low, part.high, is_least || has_mass || is_short ? NO_TERM : GAP));
        cut.log_unseen[i] = -INFINITY;
    }
    return QUAD_OK;
}

int quad_prove_panel(quad_work *work, const panel *of, double total, double doubtful[2]) {
    pieces cut;
    double unseen = 0;
    cut_panel(work, of, &cut);
    TRY(rate(work, &cut, true, total));
    doubtful[0] = doubtful[1] = NAN;
    for (int i = 0; i < BOUND_PIECES && cut.n_failing; i++) {
        if (!fails(&cut, i)) continue;
        if (isnan(doubtful[0])) doubtful[0] = i ? cut.edge[i] : of->low;
        doubtful[1] = i + 1 < BOUND_PIECES ? cut.edge[i + 1] : of->high;
        unseen += work->queries[0].least[i] > -INFINITY ? exp(smaller(cut.log_unseen[i], 600)) : NAN;
    }
    /* A few floats with no bound at all hold a point where the formula is singular, which the nodes judge. */
    if (!can_split(of) && unseen > 0) work->components[0].error += unseen, work->where = of->low;
    return QUAD_OK;
}

int quad_find_finite(quad_work *work, double low, double high, int side, double *found) {
    pieces cut;
    bound_query energy;
    *found = NAN;
    if (!(low < high)) return QUAD_OK;
    cut_gap(work, low, high, &cut);
    TRY(quad_spend(work, NODES, low));
    energy = *enclose(work, 0, work->arg, &cut, false);
    for (int j = 0; j < BOUND_PIECES && isnan(*found); j++) {
        const int i = side ? BOUND_PIECES - 1 - j : j;
        const panel part = {.low = cut.edge[i], .high = cut.edge[i + 1]};
        if (energy.least[i] >= DBL_MAX || (isnan(energy.start[i]) && isnan(energy.end[i])) ||
            part.low == part.high)
            continue;
        if (isfinite(side ? energy.end[i] : energy.start[i]))
            *found = (side ? energy.high : energy.low)[GIBBS_Y][i];
        else if (is_wider_than(&part, 8) && part.high - part.low > is_discrete(work))
            TRY(quad_find_finite(work, part.low, part.high, side, found));
    }
    return QUAD_OK;
}

void quad_prove_samples(quad_work *work, int *samples, int count, int turn, double *log_z) {
    const quad_model *model = work->model;
    bound_query *query = &work->queries[0];
    int varying[GIBBS_MAX_ARGS], n_varying = 0, n_failing = 0, n_below = 0;
    if (!count) return;
    for (int a = GIBBS_F; a < model->n_args; a++) {
        const double *values = work->caller->arg[a];
        double low = values[samples[0]], high = low;
        for (int s = work->caller->uniform >> a & 1 ? count : 1; s < count; s++)
            low = smaller(low, values[samples[s]]), high = larger(high, values[samples[s]]);
        for (int i = 0; i < BOUND_PIECES; i++) query->low[a][i] = low, query->high[a][i] = high;
        if (low < high) varying[n_varying++] = a;
    }
    for (int i = 0; i < BOUND_PIECES; i++) {
        query->low[GIBBS_Y][i] = work->low + (work->high - work->low) / BOUND_PIECES * i;
        query->high[GIBBS_Y][i] =
            work->high - (work->high - work->low) / BOUND_PIECES * (BOUND_PIECES - 1 - i);
    }
    query->along = GIBBS_Y, query->branches = model->marks_every_branch ? BOUND_ANY_BRANCH : BOUND_NO_BRANCH;
    query->first = query->is_exact = query->is_discrete = query->is_sampled = 0;
    bound_enclose[work->isa](model->bounds[0], query, work->enclosures[0]);
    for (int i = 0; i < BOUND_PIECES; i++)
        n_failing +=
            !(query->rough[i] <= UNSEEN * work->tolerance && 2 * query->bend[i] + query->slack[i] < TAME);
    if (!n_failing) return;
    for (int s = 0; s < count && !n_varying; s++) log_z[samples[s]] = NAN;
    if (!n_varying) return;
    const int a = varying[turn % n_varying];
    const double *values = work->caller->arg[a], low = query->low[a][0], high = query->high[a][0];
    const double middle = smaller(larger(low / 2 + high / 2, low), nextafter(high, low));
    for (int s = 0; s < count; s++) {
        const int sample = samples[s];
        samples[s] = samples[n_below], samples[n_below] = sample;
        n_below += values[sample] <= middle;
    }
    quad_prove_samples(work, samples, n_below, turn + 1, log_z);
    quad_prove_samples(work, samples + n_below, count - n_below, turn + 1, log_z);
}
