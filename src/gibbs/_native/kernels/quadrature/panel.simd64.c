/* The arithmetic on the nodes of one panel. */
#include "rule.h"
#include "tiles.h"
#include "vecmath.h"

/* Each node is measured from the nearer end. The ends move inside, to see one side of any jump there. */
void TARGET(quad_place)(double low, double high, double nudge, double *y) {
    const double *node = quad_long_rule.node;
    const vec width = splat(high - low);
    for (int i = 0; i < NODES / 2; i += LANES) {
        store(y + i, vmax(vfma(load(node + i), width, splat(low)), splat(low + nudge)));
        vec back = load(node + NODES / 2 + i) - splat(1);
        store(y + NODES / 2 + i, vmin(vfma(back, width, splat(high)), splat(high - nudge)));
    }
}

/* The least and the greatest energy. The least is NaN if any is. */
void TARGET(quad_range)(const double *energy, double *range) {
    vec least = load(energy), greatest = least;
    mask invalid = is_nan(least);
    for (int i = LANES; i < NODES; i += LANES) {
        vec e = load(energy + i);
        least = vmin(least, e);
        greatest = vmax(greatest, e);
        invalid = mask_or(invalid, is_nan(e));
    }
    range[0] = any_lane(invalid) ? NAN : -spread_max(-least)[0];
    range[1] = spread_max(greatest)[0];
}

void TARGET(quad_weigh)(const double *energy, double shift, double log_factor, double *density) {
    for (int i = 0; i < NODES; i += LANES)
        store(density + i, vexp((splat(shift) - load(energy + i)) + splat(log_factor)));
}

/* Where the density is 0 the factor does not count, whatever it is. */
void TARGET(quad_multiply)(const double *density, const double *factor, double *product) {
    for (int i = 0; i < NODES; i += LANES) {
        vec w = load(density + i);
        store(product + i, keep(gt(w, splat(0)), w * load(factor + i)));
    }
}

void TARGET(quad_resample)(const double *matrix, double *values) {
    vec result[NODES / LANES] = {0};
    for (int i = 0; i < NODES; i++)
        for (int j = 0; j < NODES / LANES; j++)
            result[j] = vfma(load(matrix + i * NODES + j * LANES), splat(values[i]), result[j]);
    memcpy(values, result, sizeof result);
}

void TARGET(quad_apply)(const double *weight, const double *values, quad_measure *measure) {
    vec sum = splat(0), size = splat(0), null[NULL_RULES] = {0};
    for (int i = 0; i < NODES; i += LANES) {
        vec h = load(values + i), term = h * load(weight + i);
        sum += term;
        size += vabs(term);
        for (int k = 0; k < NULL_RULES; k++) null[k] = vfma(h, load(quad_long_rule.null[k] + i), null[k]);
    }
    /* Each merge halves two vectors into one, until every lane holds the total of a vector of its own. */
    vec parts[8] = {sum, size, null[0], null[1], null[2], null[3], splat(0), splat(0)};
    double totals[8];
    for (int first = 0; first < 2 + NULL_RULES; first += LANES)
        store(totals + first, sum_each(parts + first));
    measure->sum = totals[0];
    measure->size = totals[1];
    measure->error = (fabs(totals[2]) + fabs(totals[3])) + (fabs(totals[4]) + fabs(totals[5]));
}
