/* Derivatives of log Z by extrapolated differences, for an energy without exact ones. log Z is smooth
 * even where the energy has kinks and jumps, which differences of the energy itself would smear. */
#include "work.h"

#define LEVELS 3

typedef struct {
    double arg[GIBBS_MAX_ARGS], anchors[QUAD_MAX_ANCHORS];
    int n_anchors;
    double low, high, log_total, base, accepted;
} starting_point;

/* The change in log Z over a step in each argument. */
static int change(quad_work *work, const starting_point *start, const double *step, double times,
                  double *result) {
    for (int i = 1; i < work->model->n_args; i++) work->arg[i] = start->arg[i] + times * step[i];
    memcpy(work->anchors, start->anchors, sizeof work->anchors);
    work->n_anchors = start->n_anchors;
    work->low = start->low, work->high = start->high;
    work->walled[0] = work->walled[1] = false;
    work->base = 0, work->reference = NAN;
    quad_add_anchor(work, work->arg[GIBBS_F]);
    TRY(quad_solve(work));
    *result = (work->log_total - start->log_total) - (work->base - start->base);
    return QUAD_OK;
}

/* Richardson's extrapolation of estimates at the steps 1, 1/2 and 1/4. */
static double extrapolated(const double *estimate, double *error) {
    double coarse = (4 * estimate[1] - estimate[0]) / 3, fine = (4 * estimate[2] - estimate[1]) / 3;
    *error = fabs(fine - coarse) / 15;
    return (16 * fine - coarse) / 15;
}

/* The first two derivatives along `step`, shortened for as long as that helps. */
static int along(quad_work *work, const starting_point *start, const double *step, int order, double *first,
                 double *second) {
    double least = INFINITY, length = 1;
    int status = QUAD_OK;
    for (int attempt = 0; attempt < 4 && least > 1e-11; attempt++, length /= 8) {
        double slopes[LEVELS], curvatures[LEVELS], h = length, up, down, slope_error, curvature_error;
        for (int level = 0; level < LEVELS; level++, h /= 2) {
            status = change(work, start, step, h, &up);
            if (status || (status = change(work, start, step, -h, &down))) break;
            slopes[level] = (up - down) / (2 * h);
            curvatures[level] = (up + down) / (h * h);
        }
        if (status == QUAD_RAISED) return status;
        if (status) continue;
        double slope = extrapolated(slopes, &slope_error),
               curvature = extrapolated(curvatures, &curvature_error);
        /* A second derivative is allowed more, since it may jump close by. */
        double error = slope_error + (order == 2 ? curvature_error / 100 : 0);
        if (!(error < least) && least < start->accepted) break;
        if (error < least) least = error, *first = slope, *second = curvature;
    }
    if (least == INFINITY && status) return status;
    return least < start->accepted ? QUAD_OK : report(work, QUAD_INACCURATE, NAN, least);
}

/* A power of two that changes the shape of the energy by a few hundredths where the mass is. */
static int choose_step(quad_work *work, int which, const double *y, const double *share, double *step) {
    const double value = work->arg[which];
    double before[NODES], after[NODES];
    TRY(quad_values(work, work->model->energy, y, NODES, before));
    const bool has_units = which != GIBBS_F && value != 0;
    *step = ldexp(1, ilogb(has_units ? value : larger(fabs(value), work->unit)) - (has_units ? 5 : 2));
    for (int halving = 0; halving < 64 && *step > fabs(value) * 0x1p-40; halving++, *step /= 2) {
        double mean = 0, spread = 0;
        work->arg[which] = value + *step;
        TRY(quad_values(work, work->model->energy, y, NODES, after));
        /* Capped, so that a jump across a node or two does not count for much. */
        for (int i = 1; i < NODES - 1; i++)
            if (share[i] > 0) mean += share[i] * (after[i] = smaller(after[i] - before[i], 1e3));
        for (int i = 1; i < NODES - 1; i++)
            if (share[i] > 0) spread += share[i] * fabs(after[i] - mean);
        if (spread < 0.03 && fabs(mean) < larger(0.1, 1e-3 * fabs(work->log_total - work->base))) break;
    }
    work->arg[which] = value;
    return QUAD_OK;
}

/* Whether the ends of the interval give all that is asked in f and scale, without cancelling. */
static bool suits_ends(const quad_work *work, const quad_derivatives *derivatives) {
    if (!work->model->residual || work->model->exact || is_discrete(work)) return false;
    if (work->walled[0] || work->walled[1] || !(fabs(work->log_total - work->base) < 100)) return false;
    for (int a = 0; a < derivatives->count; a++)
        for (int b = 0; b < a; b++)
            if (derivatives->wanted[gibbs_pair(a, b)] &&
                (derivatives->which[a] > GIBBS_SCALE) != (derivatives->which[b] > GIBBS_SCALE))
                return false;
    return true;
}

/* A residual loss's derivatives in f and scale, from the density at the ends. Unlike a step in f, this
 * never calls the loss beyond the residuals that the support allows. */
static int from_ends(quad_work *work, quad_derivatives *derivatives, bool *found) {
    const double scale = work->arg[GIBBS_SCALE];
    double first[2] = {0, 1 / scale}, falls[3] = {0};
    for (int side = 0; side < 2; side++) {
        const double y = side ? work->high : work->low, u = (y - work->arg[GIBBS_F]) / scale;
        double energy, slope = 0;
        if (isinf(y)) continue;
        gibbs_block *block = quad_prepare(&work->call, work->arg, work->model->n_args, &y, 1);
        block->value = &energy;
        if (derivatives->order == 2) block->order = 1, block->grad[GIBBS_Y] = &slope;
        TRY(quad_run(work, work->model->energy, block));
        const double density = (side ? -1 : 1) * exp(work->base - energy - work->log_total);
        if (!(fabs(density) * scale < 1e3) || !isfinite(slope)) return QUAD_OK;
        first[0] += density, first[1] += u * density;
        falls[0] += density * slope, falls[1] += u * density * slope, falls[2] += u * (u * density) * slope;
    }
    for (int a = 0; a < derivatives->count; a++)
        for (int b = 0; b <= a; b++) {
            const int i = derivatives->which[a] - GIBBS_F, j = derivatives->which[b] - GIBBS_F;
            if (i > 1 || j > 1) continue;
            derivatives->grad[a] = first[i];
            derivatives->hess[gibbs_pair(a, b)] = falls[i + j] - first[i] * first[j];
        }
    *found = true;
    return QUAD_OK;
}

int quad_differences(quad_work *work, quad_derivatives *derivatives, double accepted) {
    starting_point start = {.n_anchors = work->n_anchors,
                            .low = work->low,
                            .high = work->high,
                            .log_total = work->log_total,
                            .base = work->base,
                            .accepted = accepted};
    double y[NODES], share[NODES], steps[GIBBS_MAX_ARGS], curvature[GIBBS_MAX_ARGS];
    memcpy(start.arg, work->arg, sizeof start.arg);
    memcpy(start.anchors, work->anchors, work->n_anchors * sizeof(double));
    bool by_ends = false;
    if (suits_ends(work, derivatives)) TRY(from_ends(work, derivatives, &by_ends));
    const int least = by_ends ? GIBBS_SCALE + 1 : GIBBS_F;
    TRY(quad_probe(work, y, share));
    for (int a = 0; a < derivatives->count; a++)
        if (derivatives->which[a] >= least)
            TRY(choose_step(work, derivatives->which[a], y, share, &steps[a]));
    for (int a = 0; a < derivatives->count; a++)
        for (int b = a; b >= 0; b--) {
            if (derivatives->which[a] < least || derivatives->which[b] < least) continue;
            if (b != a && !derivatives->wanted[gibbs_pair(a, b)]) continue;
            double step[GIBBS_MAX_ARGS] = {0}, first = 0, second = 0;
            step[derivatives->which[a]] = steps[a];
            step[derivatives->which[b]] = steps[b];
            TRY(along(work, &start, step, derivatives->order, &first, &second));
            if (b == a) derivatives->grad[a] = first / steps[a], curvature[a] = second;
            else second = (second - curvature[a] - curvature[b]) / 2;
            derivatives->hess[gibbs_pair(a, b)] = second / steps[a] / steps[b];
        }
    return QUAD_OK;
}
