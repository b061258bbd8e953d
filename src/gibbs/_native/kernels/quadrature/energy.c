/* Calls to the kernels, and energies that keep their differences when they are large. */
#include "work.h"

/* A block that asks for nothing yet. */
gibbs_block *quad_prepare(kernel_call *call, const double *arg, int n_args, const double *y, int n) {
    gibbs_block *block = &call->block;
    for (int i = 1; i < n_args; i++) {
        double *column = call->column[i];
        const double value = arg[i];
        if (call->filled[i] && memcmp(column, &value, sizeof value)) call->filled[i] = 0;
        for (int j = call->filled[i]; j < n; j++) column[j] = value;
        if (n > call->filled[i]) call->filled[i] = n;
        block->arg[i] = column;
    }
    if (block->order) {
        memset(block->grad, 0, sizeof block->grad);
        memset(block->hess, 0, sizeof block->hess);
    }
    block->arg[GIBBS_Y] = y;
    block->n = n;
    block->n_args = n_args;
    block->uniform = (1u << n_args) - 2;
    block->quantity = GIBBS_ENERGY;
    block->order = 0;
    block->value = NULL;
    return block;
}

int quad_spend(quad_work *work, int evaluations, double where) {
    const int64_t before = work->evaluations;
    work->evaluations += evaluations;
    if (before >> 14 == work->evaluations >> 14) return QUAD_OK;
    if (work->model->interrupted(work->caller)) return QUAD_RAISED;
    return before > MAX_EVALUATIONS ? report(work, QUAD_EXHAUSTED, where, 0) : QUAD_OK;
}

int quad_run(quad_work *work, quad_kernel kernel, gibbs_block *block) {
    TRY(quad_spend(work, (int)block->n, *(const double *)block->arg[GIBBS_Y]));
    block->scratch = (char *)work->caller->scratch + kernel.scratch;
    return work->model->run(kernel.object, block) ? QUAD_RAISED : QUAD_OK;
}

int quad_values(quad_work *work, quad_kernel kernel, const double *y, int n, double *value) {
    for (int done = 0; done < n; done += GIBBS_BLOCK) {
        int count = n - done < GIBBS_BLOCK ? n - done : GIBBS_BLOCK;
        gibbs_block *block = quad_prepare(&work->call, work->arg, work->model->n_args, y + done, count);
        block->value = value + done;
        TRY(quad_run(work, kernel, block));
    }
    return QUAD_OK;
}

/* Replaces differences of energies by integrals of the slope, where those are the more accurate. */
static int sharpen(quad_work *work, const double *y, const int *chosen, int count, double *energy) {
    const quad_rule *rule = &quad_short_rule;
    const double rounding = DBL_EPSILON * fabs(work->base);
    double nodes[GIBBS_BLOCK], slopes[GIBBS_BLOCK];
    for (int k = 0; k < count; k++)
        for (int i = 0; i < SHORT_NODES; i++)
            nodes[k * SHORT_NODES + i] = work->reference + rule->node[i] * (y[chosen[k]] - work->reference);
    gibbs_block *block =
        quad_prepare(&work->call, work->arg, work->model->n_args, nodes, count * SHORT_NODES);
    block->order = 1;
    block->grad[GIBBS_Y] = slopes;
    TRY(quad_run(work, work->model->energy, block));
    for (int k = 0; k < count; k++) {
        double mean = 0, odd = 0, even = 0, length = y[chosen[k]] - work->reference;
        for (int i = 0; i < SHORT_NODES; i++) {
            double slope = slopes[k * SHORT_NODES + i];
            mean += rule->weight[i] * slope;
            odd += rule->null[0][i] * slope;
            even += rule->null[1][i] * slope;
        }
        bool smooth = (fabs(odd) + fabs(even)) * fabs(length) < rounding;
        if (smooth && fabs(mean * length - energy[chosen[k]]) < 32 * rounding)
            energy[chosen[k]] = mean * length;
    }
    return QUAD_OK;
}

static int energy_above(quad_work *work, const double *y, int n, double *energy, double relevant) {
    TRY(quad_values(work, work->model->energy, y, n, energy));
    if (isnan(work->reference)) return QUAD_OK;
    const double reach = smaller(fabs(work->base) / 16, relevant + 32 * DBL_EPSILON * fabs(work->base));
    int chosen[GIBBS_BLOCK / SHORT_NODES], count = 0;
    for (int i = 0; i < n; i++) {
        energy[i] -= work->base;
        if (work->model->exact && fabs(energy[i]) < reach) chosen[count++] = i;
        if (count == GIBBS_BLOCK / SHORT_NODES || (count && i == n - 1)) {
            TRY(sharpen(work, y, chosen, count, energy));
            count = 0;
        }
    }
    return QUAD_OK;
}

int quad_energy(quad_work *work, const double *y, int n, double *energy) {
    return energy_above(work, y, n, energy, 800); /* beyond which the density underflows */
}

int quad_rebase(quad_work *work, double reference) {
    work->reference = reference;
    return quad_values(work, work->model->energy, &reference, 1, &work->base);
}

int quad_energy_above(quad_work *work, const quad_sample *sample, const quad_result *result, const double *y,
                      int n, double *energy) {
    memcpy(work->arg, sample->arg, sizeof work->arg);
    work->base = result->base;
    work->reference = result->reference;
    work->evaluations = 0;
    return energy_above(work, y, n, energy, INFINITY);
}
