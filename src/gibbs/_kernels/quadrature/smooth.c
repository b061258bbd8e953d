/* The commonest case, for several samples in each call of the energy: log Z alone, on a bounded interval,
 * where one panel between each pair of anchors is enough. Its sums and tests are those of refine.c. */
#include "work.h"

#define BATCH (GIBBS_BLOCK / NODES)

typedef struct {
    int n_samples, n_panels;
    int sample[BATCH], end[BATCH]; /* each sample's place in the block, and the end of its panels */
    double low[BATCH], high[BATCH], y[GIBBS_BLOCK];
} batch;

/* Sets the sample's anchors, and says whether their panels suit this path. */
static bool set_anchors(quad_work *work, const gibbs_block *block, int i, const double *marks, int n_marks) {
    for (int k = GIBBS_F; k < work->model->n_args; k++)
        if (!isfinite(((const double *)block->arg[k])[i])) return false;
    double *anchors = work->anchors;
    anchors[0] = work->low, anchors[1] = work->high;
    work->n_anchors = 2;
    quad_add_anchor(work, ((const double *)block->arg[GIBBS_F])[i]);
    if (work->low < 0) quad_add_anchor(work, 0);
    for (int k = 0; k < n_marks; k++) quad_add_anchor(work, marks[i * n_marks + k]);
    return work->n_anchors - 1 <= BATCH;
}

static void add_sample(quad_work *work, const gibbs_block *block, int i, batch *to) {
    for (int k = work->n_anchors - 1; k > 0; k--, to->n_panels++) {
        const double low = work->anchors[k - 1], high = work->anchors[k];
        quad_place[work->isa](low, high, nudge_for(low, high), to->y + to->n_panels * NODES);
        to->low[to->n_panels] = low, to->high[to->n_panels] = high;
        for (int a = GIBBS_F; a < work->model->n_args; a++)
            if (!(block->uniform >> a & 1))
                quad_repeat[work->isa](((const double *)block->arg[a])[i],
                                       work->observer.column[a] + to->n_panels * NODES);
    }
    to->sample[to->n_samples] = i;
    to->end[to->n_samples++] = to->n_panels;
}

/* Whether a panel's energies are tame enough for this path. */
static bool is_tame(const quad_work *work, const double *energy, const double *range, double low,
                    double high) {
    const double rise = range[1] - range[0];
    int dips = 0;
    if (rise > 8) quad_any_well[work->isa](energy, NODES, 8, &dips);
    return rise < HASTY_RANGE && fabs(range[0]) < LARGE_ENERGY && !dips && !is_coarse(low, high, rise);
}

/* Sets each sample's log Z, or NaN. A stage runs over all the panels, so that none waits for its own last. */
static void conclude(const quad_work *work, const batch *full, double *energy, double *log_z) {
    double range[BATCH][2], log_width[BATCH];
    quad_measure measures[BATCH];
    bool tame[BATCH];
    for (int p = 0; p < full->n_panels; p++) log_width[p] = log(full->high[p] - full->low[p]);
    for (int p = 0; p < full->n_panels; p++) quad_range[work->isa](energy + p * NODES, range[p]);
    for (int s = 0, first = 0; s < full->n_samples; first = full->end[s++])
        for (int p = first; p < full->end[s]; p++) {
            const double log_factor = log_width[p] - log_width[first];
            double *own = energy + p * NODES;
            tame[p] = is_tame(work, own, range[p], full->low[p], full->high[p]) &&
                      (range[first][0] - range[p][0]) + log_factor < 100;
            quad_weigh[work->isa](own, range[first][0], log_factor, own);
        }
    for (int p = 0; p < full->n_panels; p++)
        quad_apply[work->isa](quad_long_rule.weight, energy + p * NODES, &measures[p]);
    for (int s = 0, first = 0; s < full->n_samples; first = full->end[s++]) {
        double sum = 0, size = 0, error = 0, worst = 0;
        bool good = true;
        for (int p = first; p < full->end[s]; p++) {
            sum += measures[p].sum, error += measures[p].error;
            size += larger(measures[p].size - 4 * measures[p].error, 0);
            worst = larger(worst, measures[p].error);
            good &= tame[p];
        }
        good &= worst <= work->tolerance * size && 2 * error <= work->model->rtol * sum;
        log_z[full->sample[s]] = good ? (log(sum) + log_width[first]) - range[first][0] : NAN;
    }
}

static int flush(quad_work *work, const gibbs_block *block, batch *full, double *log_z) {
    double energy[GIBBS_BLOCK + PADDING];
    gibbs_block *inner =
        quad_prepare(&work->call, work->arg, work->model->n_args, full->y, full->n_panels * NODES);
    inner->uniform &= block->uniform;
    for (int a = GIBBS_F; a < work->model->n_args; a++)
        if (!(block->uniform >> a & 1)) inner->arg[a] = work->observer.column[a];
    inner->value = energy;
    work->evaluations = 0;
    TRY(quad_run(work, work->model->energy, inner));
    conclude(work, full, energy, log_z);
    full->n_samples = full->n_panels = 0;
    return QUAD_OK;
}

int quad_integrate_smooth(quad_work *work, double low, double high, const double *marks, int n_marks,
                          double *log_z) {
    const gibbs_block *block = work->caller;
    batch open;
    open.n_samples = open.n_panels = 0;
    work->low = low, work->high = high;
    quad_set_effort(work, 0);
    for (int a = GIBBS_F; a < work->model->n_args; a++) work->arg[a] = *(const double *)block->arg[a];
    for (int i = 0; i < block->n; i++) {
        log_z[i] = NAN;
        if (!set_anchors(work, block, i, marks, n_marks)) continue;
        if (open.n_panels + work->n_anchors - 1 > BATCH) TRY(flush(work, block, &open, log_z));
        add_sample(work, block, i, &open);
    }
    return open.n_samples ? flush(work, block, &open, log_z) : QUAD_OK;
}
