/* The commonest case, for many samples at once: log Z alone, on a bounded interval, where one panel between
 * each pair of anchors is enough. Its rule and tests are those of refine.c. */
#include "smooth.h"

#include "work.h"

/* Outside these, a sample's mass in the unit of its first panel might have overflowed or lost digits. */
#define LEAST_MASS 1e-200
#define GREATEST_MASS 1e40

typedef struct {
    int n_samples, n_panels;
    int end[LISTED_PANELS];   /* of each sample's panels */
    int owner[LISTED_PANELS]; /* each panel's sample, by its place in the block */
    smooth_panels panels;
} panel_list;

static double argument(const quad_work *work, int which, int sample) {
    return ((const double *)work->caller->arg[which])[sample];
}

/* False for a sample that has no density. */
static bool set_anchors(quad_work *work, int sample, const double *marks, int n_marks) {
    for (int a = GIBBS_F; a < work->model->n_args; a++)
        if (!isfinite(argument(work, a, sample))) return false;
    const double f = argument(work, GIBBS_F, sample);
    work->anchors[0] = work->low, work->anchors[1] = work->high;
    work->n_anchors = 2;
    quad_add_anchor(work, f);
    if (work->low < 0) quad_add_anchor(work, 0);
    for (int k = sample * n_marks; k < (sample + 1) * n_marks; k++)
        if (marks[k] != f) quad_add_anchor(work, marks[k]);
    return true;
}

static void add_panel(panel_list *list, int owner, double low, double high) {
    const int p = list->n_panels++;
    list->owner[p] = owner, list->panels.low[p] = low, list->panels.high[p] = high;
}

static int measure_batch(quad_work *work, panel_list *list, int first) {
    double y[GIBBS_BLOCK], energy[GIBBS_BLOCK], per_panel[BATCH];
    quad_place_batch[work->isa](&list->panels, first, y);
    gibbs_block *block = quad_prepare(&work->call, work->arg, work->model->n_args, y, GIBBS_BLOCK);
    block->uniform &= work->caller->uniform;
    for (int a = GIBBS_F; a < work->model->n_args; a++) {
        if (block->uniform >> a & 1) continue;
        for (int p = 0; p < BATCH; p++) per_panel[p] = argument(work, a, list->owner[first + p]);
        quad_repeat_batch[work->isa](per_panel, work->observer.column[a]);
        block->arg[a] = work->observer.column[a];
    }
    block->value = energy;
    work->evaluations = 0;
    TRY(quad_run(work, work->model->energy, block));
    quad_measure_batch[work->isa](energy, first, &list->panels);
    return QUAD_OK;
}

/* Masses are in units of the interval's length times the greatest density on the sample's first panel. */
static void add_up(const quad_work *work, const panel_list *list, double *log_z) {
    const smooth_panels *panels = &list->panels;
    const double length = work->high - work->low, log_length = log(length);
    double height[LISTED_PANELS] = {0}, mass[LISTED_PANELS];
    for (int s = 0, first = 0; s < list->n_samples; first = list->end[s++])
        for (int p = first; p < list->end[s]; p++) height[p] = panels->least[first] - panels->least[p];
    quad_exp_each[work->isa](height, list->n_panels);
    for (int s = 0, first = 0; s < list->n_samples; first = list->end[s++]) {
        double sum = 0, sure = 0, error = 0, worst = 0;
        for (int p = first; p < list->end[s]; p++) {
            const double unit = height[p] * ((panels->high[p] - panels->low[p]) / length);
            sum += unit * panels->mean[p], error += unit * panels->error[p];
            sure += unit * larger(panels->mean[p] - 4 * panels->error[p], 0);
            worst = larger(worst, unit * panels->error[p]);
        }
        const bool converged = worst <= work->tolerance * sure && 2 * error <= work->model->rtol * sum;
        mass[s] = converged && sum > LEAST_MASS && sum < GREATEST_MASS ? sum : NAN;
    }
    for (int s = list->n_samples; s % BATCH; s++) mass[s] = 1;
    quad_log_each[work->isa](mass, list->n_samples);
    for (int s = 0, first = 0; s < list->n_samples; first = list->end[s++])
        log_z[list->owner[first]] = (mass[s] + log_length) - panels->least[first];
}

static int flush(quad_work *work, panel_list *list, double *log_z) {
    while (list->n_panels % BATCH) add_panel(list, list->owner[0], list->panels.low[0], list->panels.high[0]);
    for (int first = 0; first < list->n_panels; first += BATCH) TRY(measure_batch(work, list, first));
    add_up(work, list, log_z);
    list->n_samples = list->n_panels = 0;
    return QUAD_OK;
}

int quad_integrate_smooth(quad_work *work, double low, double high, const double *marks, int n_marks,
                          double *log_z) {
    panel_list list;
    list.n_samples = list.n_panels = 0;
    work->low = low, work->high = high;
    quad_set_effort(work, 0);
    for (int a = GIBBS_F; a < work->model->n_args; a++) work->arg[a] = argument(work, a, 0);
    for (int sample = 0; sample < work->caller->n; sample++) {
        log_z[sample] = NAN;
        if (!set_anchors(work, sample, marks, n_marks)) continue;
        if (list.n_panels + work->n_anchors - 1 > LISTED_PANELS) TRY(flush(work, &list, log_z));
        for (int k = 1; k < work->n_anchors; k++)
            add_panel(&list, sample, work->anchors[k - 1], work->anchors[k]);
        list.end[list.n_samples++] = list.n_panels;
    }
    TRY(flush(work, &list, log_z));
    int converged[GIBBS_BLOCK], count = 0;
    for (int sample = 0; sample < work->caller->n; sample++)
        if (!isnan(log_z[sample])) converged[count++] = sample;
    if (work->model->bounds[0]) quad_prove_samples(work, converged, count, 0, log_z);
    return QUAD_OK;
}
