/* The arithmetic of panel.simd64.c with one panel in each lane, where no sum crosses the lanes. */
#include "smooth.h"
#include "vecmath.h"

void TARGET(quad_place_batch)(const smooth_panels *panels, int first, double *y) {
    const double *node = quad_long_rule.node;
    for (int p = 0; p < BATCH; p += LANES) {
        const vec low = load(panels->low + first + p), high = load(panels->high + first + p);
        const vec width = high - low, size = vmax(vabs(low), vabs(high));
        const vec nudge = vmin(vmax(width * NUDGE_OF_WIDTH, size * NUDGE_OF_SIZE), width * 0.5);
        for (int i = 0, j = NODES / 2; j < NODES; i++, j++) {
            store(y + i * BATCH + p, vmax(vfma(splat(node[i]), width, low), low + nudge));
            store(y + j * BATCH + p, vmin(vfma(splat(node[j] - 1), width, high), high - nudge));
        }
    }
}

void TARGET(quad_repeat_batch)(const double *per_panel, double *per_node) {
    for (int p = 0; p < BATCH; p += LANES) {
        const vec values = load(per_panel + p);
        for (int i = 0; i < NODES; i++) store(per_node + i * BATCH + p, values);
    }
}

INLINE vec at_node(const double *energy, int i) { return load(energy + i * BATCH); }

INLINE mask has_narrow_well(const double *energy) {
    mask found = first_lanes(0);
    for (int i = 1; i < NODES - 1; i++) {
        const vec before = at_node(energy, i - 1), here = at_node(energy, i), after = at_node(energy, i + 1);
        const mask deep = gt(vmax(before, after) - here, splat(RESOLVED_RISE));
        found = mask_or(found, mask_and(mask_and(lt(here, before), le(here, after)), deep));
    }
    return found;
}

/* The least energy, or NaN where the panel needs a scan, or a correction for the rounding of its nodes. */
INLINE vec least_if_tame(const double *energy, vec low, vec high) {
    vec least = at_node(energy, 0), greatest = least;
    for (int i = 1; i < NODES; i++) {
        least = vmin(least, at_node(energy, i));
        greatest = vmax(greatest, at_node(energy, i));
    }
    const vec rise = greatest - least;
    mask wild = gt(vmax(vabs(low), vabs(high)) * vmin(rise, splat(1)), COARSE_RATIO * (high - low));
    if (any_lane(gt(rise, splat(RESOLVED_RISE)))) wild = mask_or(wild, has_narrow_well(energy));
    const mask in_range = mask_and(lt(rise, splat(UNSCANNED_RANGE)), lt(vabs(least), splat(LARGE_ENERGY)));
    return choose(mask_and(in_range, mask_not(wild)), least, splat(NAN));
}

/* A NaN among the energies makes the mean NaN. */
void TARGET(quad_measure_batch)(const double *energy, int first, smooth_panels *panels) {
    const quad_rule *rule = &quad_long_rule;
    for (int p = first; p < first + BATCH; p += LANES, energy += LANES) {
        const vec least = least_if_tame(energy, load(panels->low + p), load(panels->high + p));
        vec density[NODES], mean = splat(0), null[NULL_RULES] = {0};
#pragma GCC unroll 8
        for (int i = 0; i < NODES; i++) density[i] = vexp_nonpositive(least - at_node(energy, i));
        for (int i = 0, j = NODES - 1; i < j; i++, j--) {
            /* The weights are symmetric, and the null rules odd and even by turns. */
            const vec odd = density[i] - density[j], even = density[i] + density[j];
            mean = vfma(even, splat(rule->weight[i]), mean);
            for (int k = 0; k < NULL_RULES; k++)
                null[k] = vfma(k % 2 ? even : odd, splat(rule->null[k][i]), null[k]);
        }
        store(panels->least + p, least);
        store(panels->mean + p, mean);
        store(panels->error + p, (vabs(null[0]) + vabs(null[1])) + (vabs(null[2]) + vabs(null[3])));
    }
}

void TARGET(quad_exp_each)(double *x, int n) {
    for (int i = 0; i < n; i += LANES) store(x + i, vexp(load(x + i)));
}

void TARGET(quad_log_each)(double *x, int n) {
    for (int i = 0; i < n; i += LANES) store(x + i, vlog(load(x + i)));
}
