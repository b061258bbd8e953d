/* Adaptive refinement: panels are evaluated in batches, and split until every component has converged. */
#include "work.h"

/* Off centre, so that a kink at a round number does not fall between two panels unseen. */
#define SPLIT 0.4873
#define UNSCANNED_DEPTH 3

static bool is_direct(const quad_work *work, const panel *of) {
    return work->listed || (is_discrete(work) && of->high - of->low < DIRECT_SUM);
}

/* Sets NODES points, of which the first `count` are the panel's. */
void quad_nodes(const quad_work *work, const panel *of, double *y, int *count) {
    const double width = of->high - of->low;
    *count = NODES;
    if (is_direct(work, of)) {
        const double *values = work->model->values;
        *count = (int)smaller(width, NODES);
        for (int i = 0; i < NODES; i++) {
            double index = of->low + (i < *count ? i : *count - 1);
            y[i] = work->model->kind == QUAD_FINITE ? values[(int64_t)index] : index;
        }
    } else if (is_discrete(work)) {
        quad_place[work->isa](of->low, of->high, 0, y);
        for (int i = 0; i < NODES; i++) y[i] = rint(y[i]);
    } else {
        quad_place[work->isa](of->low, of->high, nudge_for(of->low, of->high), y);
    }
}

/* A dip between nodes may go much deeper than they show. It is all there is to go by without a proof. */
static bool hides_well(const quad_work *work, const double *energy, double log_factor) {
    int any;
    quad_any_well[work->isa](energy, NODES, RESOLVED_RISE, &any);
    for (int i = 1; any && i < NODES - 1; i++) {
        if (!(energy[i] < energy[i - 1] && energy[i] < energy[i + 1])) continue;
        double rise = larger(energy[i - 1], energy[i + 1]) - energy[i];
        if (!(rise > RESOLVED_RISE && isfinite(rise))) continue;
        if ((work->shift - energy[i]) + log_factor + rise > -NEGLIGIBLE) return true;
    }
    return false;
}

/* Keeps the masses in range when a panel is far heavier than the scan led us to expect. */
static void change_unit(quad_work *work, double shift, double log_unit, double *heaviest) {
    const double factor = isnan(work->shift) ? 0 : exp((shift - work->shift) + (work->log_unit - log_unit));
    for (int k = 0; k < work->n_components; k++) {
        component *c = &work->components[k];
        c->sum *= factor, c->size *= factor, c->error *= factor, c->noise_squared *= factor * factor;
        for (int term = 0; term < work->n_series * SERIES_TERMS; term++) c->terms[term] *= factor;
    }
    *heaviest *= factor;
    work->shift = shift;
    work->log_unit = log_unit;
}

static void measure_panel(quad_work *work, const panel *of, const double *y, const double *density,
                          double rise, int offset, quad_measure *measures) {
    const int isa = work->isa;
    const double width = of->high - of->low, *weight = quad_long_rule.weight;
    const bool direct = is_direct(work, of);
    double own_weight[NODES], matrix[NODES][NODES], values[NODES];
    if (is_discrete(work)) {
        for (int i = 0; direct && i < NODES; i++) own_weight[i] = 1;
        if (!direct) quad_sum_weights(width, own_weight);
        weight = own_weight;
    }
    /* Nodes that rounding has moved, to integers or to coarse floats, are interpolated back. */
    const bool moved = !direct && is_wider_than(of, 0x1p12) &&
                       ((is_discrete(work) && width < 0x1p50) ||
                        is_coarse(of->low, of->high, work->n_components > 1 ? 1 : rise));
    if (moved) {
        for (int i = 0; i < NODES; i++) values[i] = (y[i] - of->low) / width;
        quad_resampling(values, matrix);
    }
    for (int k = 0; k < work->n_components; k++) {
        if (k > 0) quad_multiply[isa](density, work->factors[k - 1] + offset, values);
        else if (moved) memcpy(values, density, sizeof values);
        if (moved) quad_resample[isa](matrix[0], values);
        quad_apply[isa](weight, k > 0 || moved ? values : density, &measures[k]);
        if (direct) measures[k].error = !work->listed && fabs(of->low) > 0x1p53 ? measures[k].size : 0;
        else if (work->raggedness) measures[k].error += measures[k].size * expm1(work->raggedness);
    }
}

/* The largest errors and masses so far. */
typedef struct {
    double mass, error;
} records;

/* Once the survey is half full, consecutive integers share a row, so that a long sum fits. */
static void record(quad_work *work, const panel *of, double mass) {
    quad_survey *survey = work->survey;
    const double log_mass = log(larger(mass, 0)) + work->log_unit - work->shift;
    if (survey->n_panels > QUAD_MAX_PANELS) return;
    if (survey->n_panels > QUAD_MAX_PANELS / 2 && is_discrete(work)) {
        double *last = survey->panels[survey->n_panels - 1];
        if (last[1] == of->low && of->high - last[0] <= DIRECT_SUM) {
            last[1] = of->high, last[2] = log_sum(last[2], log_mass);
            return;
        }
    }
    if (survey->n_panels++ == QUAD_MAX_PANELS) return;
    double *row = survey->panels[survey->n_panels - 1];
    row[0] = of->low, row[1] = of->high, row[2] = log_mass;
}

static void accept(quad_work *work, const panel *of, const quad_measure *measures, bool is_noise,
                   records *most) {
    for (int k = 0; k < work->n_components; k++) {
        component *c = &work->components[k];
        c->sum += measures[k].sum;
        c->size += measures[k].size;
        if (is_noise) c->noise_squared += measures[k].error * measures[k].error;
        else c->error += measures[k].error;
        if (of->term >= 0) c->terms[of->term] += measures[k].sum;
        if (measures[k].error > most->error) most->error = measures[k].error, work->where = of->low;
    }
    if (work->n_components > 1) return;
    if (measures[0].sum > most->mass) most->mass = measures[0].sum, work->heaviest = *of;
    if (work->survey) record(work, of, measures[0].sum);
}

static int split(quad_work *work, const panel *of, double at, double relative_error, int stalls) {
    if (work->n_pending + 2 > QUAD_MAX_PANELS) return report(work, QUAD_EXHAUSTED, at, 0);
    panel half = {of->low,         at,           (float)relative_error, of->term, (uint8_t)(of->depth + 1),
                  (uint8_t)stalls, of->is_proven};
    work->pending[work->n_pending++] = half;
    half.low = at, half.high = of->high;
    work->pending[work->n_pending++] = half;
    return QUAD_OK;
}

/* What is left to do about a panel that has converged, but may hide something over the stretch `doubtful`. */
static int look_closer(quad_work *work, const panel *of, const double *doubtful, bool is_light) {
    if (work->skips_scan && of->depth >= UNSCANNED_DEPTH) return QUAD_RETRY;
    if (is_light && of->term == NO_TERM && !work->skips_scan) return quad_push(work, of->low, of->high, GAP);
    const double width = of->high - of->low, middle = of->low + SPLIT * width;
    if (doubtful[1] - doubtful[0] > width / 2)
        return split(work, of, is_discrete(work) ? floor(middle) : middle, INFINITY, 0);
    const double edges[] = {of->low, doubtful[0], doubtful[1], of->high};
    for (int i = 0; i < 3; i++) {
        if (!(edges[i] < edges[i + 1])) continue;
        TRY(quad_push(work, edges[i], edges[i + 1], of->term));
        panel *part = &work->pending[work->n_pending - 1];
        part->depth = of->depth + 1, part->is_proven = i != 1;
    }
    return QUAD_OK;
}

static int accept_if_proven(quad_work *work, const panel *of, const quad_measure *measures,
                            const double *sizes, bool is_noise, records *most) {
    double doubtful[2] = {NAN, NAN};
    if (work->model->bounds[0] && !is_direct(work, of) && !of->is_proven)
        TRY(quad_prove_panel(work, of, sizes[0], doubtful));
    if (isnan(doubtful[0]) || !can_split(of)) {
        accept(work, of, measures, is_noise, most);
        return QUAD_OK;
    }
    bool is_light = true;
    for (int k = 0; k < work->n_components; k++)
        is_light &= measures[k].size < work->tolerance / 256 * sizes[k];
    return look_closer(work, of, doubtful, is_light);
}

/* Accepts or splits a panel. `sizes` estimate the totals of the components' absolute values. */
static int judge(quad_work *work, const panel *of, const quad_measure *measures, const double *sizes,
                 bool suspect, records *most) {
    int worst = suspect ? 0 : -1;
    double excess = 1;
    for (int k = 0; k < work->n_components; k++) {
        if (!isfinite(measures[k].size)) return report(work, QUAD_DIVERGENT, of->low, measures[k].sum);
        double allowed = work->tolerance * larger(sizes[k], work->components[k].floor * sizes[0]);
        if (measures[k].error > excess * allowed) excess = measures[k].error / allowed, worst = k;
    }
    if (worst >= 0 && work->skips_scan && of->depth >= UNSCANNED_DEPTH) return QUAD_RETRY;
    if (worst < 0 || is_direct(work, of) || !can_split(of))
        return accept_if_proven(work, of, measures, sizes, false, most);
    const double relative = measures[worst].error / measures[worst].size;
    const double noise_limit = larger(1e-6, 64 * DBL_EPSILON * fabs(work->base));
    const int stalls = relative < noise_limit && relative > of->parent_error / 4 ? of->stalls + 1 : 0;
    double at = of->low + SPLIT * (of->high - of->low);
    if (!work->skips_scan && !work->raggedness && !suspect &&
        (of->depth % 4 == 3 || stalls >= work->patience)) {
        int kind;
        double where;
        TRY(quad_find_break(work, of, worst, &kind, &where));
        if (kind == BREAK_NONE && stalls >= work->patience)
            return accept_if_proven(work, of, measures, sizes, true, most);
        if (kind == BREAK_INSIDE) {
            at = where;
            if (work->n_found < QUAD_MAX_ANCHORS) work->found[work->n_found++] = where;
        }
    }
    return split(work, of, is_discrete(work) ? floor(at) : at, relative, stalls);
}

static int invalid_energy(quad_work *work, const double *y, const double *energy) {
    if (work->skips_scan) return QUAD_RETRY;
    int i = 0;
    while (energy[i] > -INFINITY) i++;
    if (isnan(energy[i])) return report(work, QUAD_NAN, y[i], 0);
    /* It may be a pole, hit exactly: a further attempt will have an anchor there. */
    if (work->n_found < QUAD_MAX_ANCHORS && !is_discrete(work)) work->found[work->n_found++] = y[i];
    return report(work, QUAD_BOTTOMLESS, y[i], 0);
}

static panel next_panel(quad_work *work) {
    panel *top = &work->pending[work->n_pending - 1], next = *top;
    const double grain = work->listed ? 0 : magnitude(top->low, top->high) * DBL_EPSILON;
    if (is_direct(work, top) && top->high - top->low > NODES && grain < NODES) next.high = top->low += NODES;
    else work->n_pending--;
    return next;
}

/* NaN if there has been no scan. */
static double expected_mass(const quad_work *work) {
    return exp(work->log_total + work->shift - work->log_unit);
}

static int refine_batch(quad_work *work, records *most) {
    const int isa = work->isa, n_components = work->n_components;
    double y[GIBBS_BLOCK], energy[GIBBS_BLOCK + PADDING], density[NODES], range[BATCH][2], log_width[BATCH];
    double sizes[n_components];
    quad_measure measures[BATCH][n_components];
    panel batch[BATCH];
    int counts[BATCH], n = 0;
    for (; n < BATCH && work->n_pending; n++) {
        while (work->n_pending && work->pending[work->n_pending - 1].term == GAP) {
            const panel gap = work->pending[--work->n_pending];
            TRY(quad_prove_gap(work, &gap, larger(expected_mass(work), work->components[0].size)));
        }
        if (!work->n_pending) break;
        batch[n] = next_panel(work);
        quad_nodes(work, &batch[n], y + n * NODES, &counts[n]);
    }
    if (!n) return QUAD_OK;
    TRY(quad_energy(work, y, n * NODES, energy));
    for (int p = 0; p < n; p++) {
        double *own = energy + p * NODES;
        for (int i = counts[p]; i < NODES; i++) own[i] = INFINITY;
        quad_range[isa](own, range[p]);
        const double least = range[p][0];
        if (!(least > -INFINITY)) return invalid_energy(work, y + p * NODES, own);
        if (work->skips_scan && !(range[p][1] - least < UNSCANNED_RANGE && fabs(least) < LARGE_ENERGY))
            return QUAD_RETRY;
        log_width[p] = is_direct(work, &batch[p]) ? 0 : log(batch[p].high - batch[p].low);
        if (least < INFINITY && !((work->shift - least) + (log_width[p] - work->log_unit) < 100))
            change_unit(work, least, log_width[p], &most->mass);
        for (int i = 0; least < work->least_energy && !work->skips_scan; i++)
            if (own[i] == least) work->least_energy = least, work->mode = y[p * NODES + i];
    }
    if (isnan(work->shift)) return QUAD_OK;
    if (n_components > 1) TRY(work->fill_factors(work, y, n * NODES));
    for (int k = 0; k < n_components; k++) sizes[k] = work->components[k].size;
    for (int p = 0; p < n; p++) {
        quad_weigh[isa](energy + p * NODES, work->shift, log_width[p] - work->log_unit, density);
        measure_panel(work, &batch[p], y + p * NODES, density, range[p][1] - range[p][0], p * NODES,
                      measures[p]);
        /* A panel that has not converged may overrate its mass. */
        for (int k = 0; k < n_components; k++)
            sizes[k] += larger(measures[p][k].size - 4 * measures[p][k].error, 0);
    }
    sizes[0] = larger(expected_mass(work), sizes[0]);
    for (int p = 0; p < n; p++) {
        bool suspect = range[p][1] - range[p][0] > RESOLVED_RISE && !is_direct(work, &batch[p]) &&
                       !work->model->bounds[0] &&
                       hides_well(work, energy + p * NODES, log_width[p] - work->log_unit);
        TRY(judge(work, &batch[p], measures[p], sizes, suspect, most));
    }
    return QUAD_OK;
}

static void sum_series(quad_work *work, const records *most) {
    for (int series = 0; series < work->n_series; series++)
        for (int k = 0; k < work->n_components; k++) {
            component *c = &work->components[k];
            double error, rest = quad_extrapolate(c->terms + series * SERIES_TERMS, SERIES_TERMS, &error);
            c->sum += rest, c->size += fabs(rest), c->error += error;
            if (!(error <= most->error)) work->where = work->series_end[series];
            if (work->survey && k == 0 && work->series_tail[series] >= 0)
                work->survey->tails[work->series_tail[series]].log_rest =
                    log(rest) + work->log_unit - work->shift;
        }
}

int quad_refine(quad_work *work) {
    records most = {0, 0};
    for (int k = 0; k < work->n_components; k++) {
        component *c = &work->components[k];
        c->sum = c->size = c->error = c->noise_squared = 0;
        if (work->n_series) memset(c->terms, 0, sizeof c->terms);
    }
    if (work->survey) work->survey->n_panels = 0;
    while (work->n_pending) TRY(refine_batch(work, &most));
    sum_series(work, &most);
    for (int k = 0; k < work->n_components; k++)
        work->components[k].error += sqrt(work->components[k].noise_squared);
    return QUAD_OK;
}
