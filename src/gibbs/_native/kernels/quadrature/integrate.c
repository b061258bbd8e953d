/* log Z and expectations for one sample: which stages run, and when their answer is good enough. */
#include <stdlib.h>

#include "work.h"

#define MAX_ATTEMPTS 4
/* Beyond this a factor would meet a density that has underflowed. */
#define HUGE_FACTOR 1e250
/* So far below the mass, in logarithms, a slope of the energy is not read unless it has grown to BIG_SLOPE. */
#define VOID 200
#define BIG_SLOPE 1e30
/* No more integers than this are added up whole, without a scan. */
#define SHORT_SUM 512
#define DENSE_SUM (1 << 16)

quad_work *quad_open(const quad_model *model, gibbs_block *caller, int n_varied) {
    const size_t n_factors = n_varied + n_varied * (n_varied + 1) / 2;
    const size_t n_spare = n_varied ? (n_varied + 1) * (n_varied + 4) / 2 + 1 : 0;
    const size_t rows = (n_factors + n_spare) * sizeof(double[GIBBS_BLOCK]);
    size_t bounds[2];
    for (int i = 0; i < 2; i++)
        bounds[i] = model->bounds[i] ? model->bounds[i]->n_instructions * BOUND_BYTES + 64 : 0;
    quad_work *work =
        malloc(sizeof *work + rows + (n_factors + 1) * sizeof(component) + bounds[0] + bounds[1]);
    if (!work) return NULL;
    work->factors = (void *)(work + 1);
    work->spare = work->factors + n_factors;
    work->components = (void *)(work->spare + n_spare);
    work->enclosures[0] = work->components + n_factors + 1;
    work->enclosures[1] = (char *)work->enclosures[0] + bounds[0];
    work->queries[0].is_exact = work->queries[1].is_exact = false;
    work->model = model;
    work->caller = caller;
    work->survey = NULL;
    work->isa = caller->isa;
    kernel_call *calls[] = {&work->call, &work->observer};
    for (int i = 0; i < 2; i++) {
        memset(calls[i]->filled, 0, sizeof calls[i]->filled);
        calls[i]->block =
            (gibbs_block){.start = caller->start, .width = 1, .isa = caller->isa, .call = caller->call};
    }
    return work;
}

static int64_t count_below(const quad_model *model, double limit, bool inclusive) {
    int64_t low = 0, high = model->n_values;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (inclusive ? model->values[middle] <= limit : model->values[middle] < limit) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* The panels that need no scan: a whole list, or the stretches between anchors. */
static int plan_plainly(quad_work *work) {
    work->n_pending = work->n_series = 0;
    if (work->listed) return quad_push(work, work->low, work->high, NO_TERM);
    for (int i = 1; i < work->n_anchors; i++)
        TRY(quad_push(work, work->anchors[i - 1], work->anchors[i], NO_TERM));
    return QUAD_OK;
}

static int integrate_plainly(quad_work *work) {
    work->shift = NAN;
    work->log_unit = 0;
    work->least_energy = INFINITY;
    TRY(plan_plainly(work));
    TRY(quad_refine(work));
    return isnan(work->shift) ? report(work, QUAD_EMPTY, NAN, 0) : QUAD_OK;
}

static int add_listed(quad_work *work) {
    TRY(integrate_plainly(work));
    for (int round = 0; round < 20 && fabs(work->least_energy) > LARGE_ENERGY; round++) {
        TRY(quad_rebase(work, work->mode));
        TRY(integrate_plainly(work));
    }
    return QUAD_OK;
}

static int integrate_once(quad_work *work) {
    work->log_total = NAN;
    if (work->listed) return add_listed(work);
    if (work->skips_scan) {
        int status = integrate_plainly(work);
        if (status != QUAD_RETRY) return status;
        work->skips_scan = false;
    }
    for (int round = 1;; round++) {
        TRY(quad_scan(work));
        if (work->listed) return add_listed(work);
        memcpy(work->bound, work->energy, (work->n_points + PADDING) * sizeof *work->bound);
        if (work->survey) work->survey->n_poles = 0;
        TRY(quad_plan(work));
        work->log_total = work->log_unit - work->shift;
        const double expected = work->least_energy;
        const int status = quad_refine(work);
        /* A well far deeper than the scan saw may be a pole, or need a base of its own. */
        const bool is_news = work->model->bounds[0] && work->least_energy < expected - RESOLVED_RISE;
        if (status == QUAD_RAISED || !is_news || round == MAX_ATTEMPTS || !quad_add_anchor(work, work->mode))
            return status;
        work->evaluations = 0;
    }
}

static bool anchor_found_breaks(quad_work *work) {
    bool added = false;
    for (int i = 0; i < work->n_found; i++) added |= quad_add_anchor(work, work->found[i]);
    work->n_found = 0;
    return added;
}

void quad_set_effort(quad_work *work, int attempt) {
    work->tolerance = larger(smaller(work->model->rtol, 1e-8) / (attempt ? 512 : 16), 16 * DBL_EPSILON);
    work->patience = attempt ? 7 : 2;
}

/* Leaves log Z + base in log_total, and its error in detail. */
int quad_solve(quad_work *work) {
    const component *mass = work->components;
    work->n_components = 1;
    work->other = NULL;
    work->components[0].floor = 0;
    work->evaluations = 0;
    work->n_found = 0;
    for (int attempt = 0;; attempt++) {
        quad_set_effort(work, attempt);
        int status = integrate_once(work);
        if (status == QUAD_OK) {
            const double relative = mass->sum > 0 ? mass->error / mass->sum : INFINITY;
            work->log_total = (log(mass->sum) + work->log_unit) - work->shift;
            const double log_z = fabs(work->log_total - work->base);
            const double rounding = 2 * DBL_EPSILON * (2 + log_z + fabs(work->shift) + fabs(work->log_unit));
            work->detail = relative + rounding;
            if (relative <= work->model->rtol && work->detail <= work->model->rtol * larger(1, log_z))
                return QUAD_OK;
            /* A large log Z may have a large error, but the mass must still have been resolved. */
            bool tolerable = work->detail <= work->model->rtol * larger(1, log_z) && relative < 0.1;
            if (tolerable && (attempt > 0 || work->n_found == 0)) return QUAD_OK;
            status = QUAD_INACCURATE;
        }
        if (status != QUAD_INACCURATE && status != QUAD_BOTTOMLESS && status != QUAD_DIVERGENT) return status;
        bool learned = anchor_found_breaks(work);
        if (attempt + 1 == MAX_ATTEMPTS || (!learned && (attempt > 0 || status != QUAD_INACCURATE)))
            return status;
    }
}

void quad_load(quad_work *work, const quad_sample *sample) {
    const quad_model *model = work->model;
    memcpy(work->arg, sample->arg, sizeof work->arg);
    work->low = sample->low;
    work->high = sample->high;
    work->unit = work->arg[GIBBS_SCALE];
    work->evaluations = 0;
    work->base = work->raggedness = 0;
    work->reference = work->mode = work->where = work->detail = NAN;
    work->walled[0] = work->walled[1] = work->is_unproven = false;
    work->centre = work->horizon = NAN;
    work->listed = model->kind == QUAD_FINITE;
    work->n_anchors = work->n_points = work->n_wells = 0;
    work->wells_span[0] = INFINITY, work->wells_span[1] = -INFINITY;
    if (model->kind == QUAD_FINITE) {
        work->low = (double)count_below(model, sample->low, false);
        work->high = (double)count_below(model, sample->high, true);
    } else if (model->kind == QUAD_INTEGERS) {
        work->low = ceil(sample->low);
        work->high = floor(sample->high) + 1;
        work->unit = larger(work->unit, 1);
        work->listed = work->high - work->low <= (model->dense_scan ? DENSE_SUM : SHORT_SUM) &&
                       magnitude(work->low, work->high) <= 0x1p53;
    }
    work->skips_scan =
        !is_discrete(work) && !model->dense_scan && !model->n_unsolved && isfinite(work->high - work->low);
    if (work->listed) return;
    if (isfinite(work->low)) work->anchors[work->n_anchors++] = work->low;
    if (isfinite(work->high)) work->anchors[work->n_anchors++] = work->high;
    quad_add_anchor(work, work->arg[GIBBS_F]);
    quad_add_anchor(work, 0);
    for (int i = 0; i < sample->n_marks; i++) quad_add_anchor(work, sample->marks[i]);
}

static void finish_survey(quad_work *work, quad_survey *survey) {
    memcpy(survey->breaks, work->anchors, work->n_anchors * sizeof(double));
    memcpy(survey->breaks + work->n_anchors, work->found, work->n_found * sizeof(double));
    survey->n_breaks = work->n_anchors + work->n_found;
    /* A well counts once the energy has risen clear of rounding on both sides of it. */
    double lowest = INFINITY, highest = INFINITY, bottom = NAN;
    for (int i = 0; i <= work->n_points && survey->n_modes < QUAD_MAX_ANCHORS; i++) {
        const double energy = i < work->n_points ? work->energy[i] : INFINITY;
        const double margin = 1e-9 * (1 + smaller(fabs(energy + work->base), DBL_MAX));
        if (isnan(energy)) continue;
        if (isnan(bottom) ? energy < highest - margin : energy < lowest) {
            lowest = energy, bottom = work->y[i];
        } else if (isnan(bottom)) {
            highest = larger(highest, energy);
        } else if (energy > lowest + margin) {
            if (lowest < larger(work->least_energy, work->shift) + 2 * NEGLIGIBLE)
                survey->modes[survey->n_modes++] = bottom;
            highest = energy, bottom = NAN;
        }
    }
}

int quad_integrate(quad_work *work, const quad_sample *sample, quad_result *result, quad_survey *survey) {
    quad_load(work, sample);
    if (!(work->high > work->low)) return conclude(work, QUAD_EMPTY, result);
    work->survey = survey;
    int status = quad_solve(work);
    if (status == QUAD_OK && survey) finish_survey(work, survey);
    work->survey = NULL;
    *result = (quad_result){work->log_total, work->base, work->reference, work->detail, work->mode, 0, 0};
    return conclude(work, status, result);
}

/* The nodes of the heaviest panel and their shares of its mass: a rough sample of the density. */
int quad_probe(quad_work *work, double *y, double *share) {
    double energy[NODES], range[2], total = 0;
    int count;
    quad_nodes(work, &work->heaviest, y, &count);
    TRY(quad_energy(work, y, NODES, energy));
    quad_range[work->isa](energy, range);
    quad_weigh[work->isa](energy, range[0], 0, share);
    for (int i = 0; i < NODES; i++) {
        share[i] *= i >= count ? 0 : is_discrete(work) ? 1 : quad_long_rule.weight[i];
        total += share[i];
    }
    for (int i = 0; i < NODES; i++) share[i] /= total;
    return QUAD_OK;
}

static int rate_points(quad_work *work, int first, int stop) {
    for (int i = 0; i < work->n_points + PADDING; i++) work->rating[i] = 1;
    for (int start = first; start < stop; start += GIBBS_BLOCK) {
        const int n = stop - start < GIBBS_BLOCK ? stop - start : GIBBS_BLOCK;
        TRY(work->fill_factors(work, work->y + start, n));
        for (int k = 1; k < work->n_components; k++)
            quad_add_sizes[work->isa](work->factors[k - 1], 1 / work->components[k].unit, n,
                                      work->rating + start);
    }
    for (int i = stop; i < stop + PADDING; i++) work->rating[i] = 1;
    return QUAD_OK;
}

static bool is_void(const quad_work *work, int i) {
    const double log_width = rough_log(larger(fabs(work->y[i]), work->unit));
    return work->factors_are_slopes && !(log_width - work->energy[i] > work->log_total - VOID);
}

/* The envelope exp(-energy) * (1 + sum |factor| / unit) at the scan's points. Leaves the sums in `rating`.
 * The far tails would take most of the time, since overflows there send a kernel down its slow paths. */
static int find_envelope(quad_work *work) {
    const int n_points = work->n_points;
    int first = 0, stop = n_points;
    while (first + 1 < stop && is_void(work, first) && is_void(work, first + 1)) first++;
    while (first + 1 < stop && is_void(work, stop - 1) && is_void(work, stop - 2)) stop--;
    TRY(rate_points(work, first, stop));
    if ((first > 0 && !(work->rating[first] < BIG_SLOPE)) ||
        (stop < n_points && !(work->rating[stop - 1] < BIG_SLOPE)))
        TRY(rate_points(work, 0, n_points));
    quad_envelope[work->isa](work->energy, work->rating, n_points, HUGE_FACTOR, work->bound);
    for (int i = n_points; i < n_points + PADDING; i++) work->bound[i] = work->bound[n_points - 1];
    return QUAD_OK;
}

/* A factor that overflows beside an anchor or far out ends the envelope there. Elsewhere it is left to the
 * panels, which will meet it if it matters. */
static void trim_envelope(quad_work *work, const ray *along) {
    bool ended = false;
    for (int j = 0, i = along->inner; j < along->count; j++, i += along->sign) {
        if (ended) work->bound[i] = NAN;
        if (ended || !isnan(work->bound[i]) || isnan(work->energy[i])) continue;
        const double sum = work->rating[i], energy = work->energy[i],
                     distance = fabs(work->y[i] - along->origin);
        if (distance < 1 / FAR && !is_discrete(work)) continue;
        ended = isinf(along->stop) && (distance > FAR || isfinite(sum) || has_underflowed(work, energy));
        if (!ended) work->bound[i] = energy - (isfinite(sum) ? log(sum) : 0);
    }
}

static int average_once(quad_work *work) {
    if (work->listed || work->skips_scan) {
        TRY(plan_plainly(work));
        int status = quad_refine(work);
        if (status != QUAD_RETRY) return status;
        work->skips_scan = false;
    }
    if (anchor_found_breaks(work) || work->n_points == 0) TRY(quad_scan_once(work));
    TRY(find_envelope(work));
    for (int r = 0; r < work->n_rays; r++) trim_envelope(work, &work->rays[r]);
    work->log_unit = work->log_total + work->shift;
    TRY(quad_plan(work));
    return quad_refine(work);
}

/* Integrates all the components. The caller has set their factors, units and floors. */
int quad_average(quad_work *work, double accepted, double atol) {
    work->evaluations = 0;
    for (int attempt = 0;; attempt++) {
        quad_set_effort(work, attempt);
        TRY(average_once(work));
        const double mass = work->components[0].sum;
        double worst = 0;
        for (int k = 1; k < work->n_components; k++) {
            const component *c = &work->components[k];
            double relative = c->error <= atol * mass ? 0 : c->error / larger(c->size, c->floor * mass);
            if (!(relative <= worst)) worst = relative;
        }
        if (worst <= accepted) return QUAD_OK;
        if (attempt + 1 == MAX_ATTEMPTS || (attempt > 0 && work->n_found == 0))
            return report(work, QUAD_INACCURATE, work->where, worst);
    }
}

static int observe(quad_work *work, const double *y, int n) {
    const quad_observable *observable = work->context;
    gibbs_block *block = quad_prepare(&work->observer, observable->arg, observable->n_args, y, n);
    block->value = work->factors[0];
    return quad_run(work, observable->kernel, block);
}

static int expect(quad_work *work, const quad_observable *observable, double *mean) {
    double y[NODES], share[NODES], typical = 0;
    component *product = &work->components[1];
    work->context = (void *)observable;
    work->fill_factors = observe;
    work->factors_are_slopes = false;
    work->other = work->model->bounds[1] ? observable->other : NULL;
    work->n_components = 2;
    TRY(quad_probe(work, y, share));
    TRY(observe(work, y, NODES));
    for (int i = !is_discrete(work); i < NODES - 1; i++)
        if (isfinite(work->factors[0][i])) typical += share[i] * fabs(work->factors[0][i]);
    product->unit = factor_unit(work->factors[0], typical, 1e-20);
    product->floor = larger(observable->atol / work->model->rtol, typical * 1e-3);
    int status = quad_average(work, work->model->rtol, observable->atol);
    *mean = status == QUAD_DIVERGENT ? work->detail : product->sum / work->components[0].sum;
    return status == QUAD_DIVERGENT ? QUAD_OK : status;
}

int quad_expect(quad_work *work, const quad_observable *observable, double *mean, quad_result *result) {
    return conclude(work, expect(work, observable, mean), result);
}
