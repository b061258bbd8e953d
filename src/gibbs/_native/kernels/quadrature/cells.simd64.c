/* Passes over all the points of a scan. The arrays have room for a whole vector past their end. */
#include "vecmath.h"

/* Within 0.06, as rough_log is. */
INLINE vec vrough_log(vec x) {
    const vec whole = splat(0x1p52);
    vec scaled = (vec)((bits)x >> 32 | (bits)whole) - whole;
    return (scaled * splat(0x1p-20) - splat(1023)) * splat(0.6931471805599453);
}

INLINE vec log_width(const double *y, double least_width) {
    return vrough_log(vmax(load(y + 1) - load(y), splat(least_width)));
}

/* The log mass of the cell after each point, taken at its higher end, with energies counted from `shift`. */
void TARGET(quad_rate_cells)(const double *y, const double *energy, int n, double least_width, double shift,
                             double *log_mass) {
    for (int i = 0; i < n; i += LANES) {
        vec here = load(energy + i), next = load(energy + i + 1);
        vec lower = choose(is_nan(here), next, vmin(next, here));
        store(log_mass + i, (splat(shift) - lower) + log_width(y + i, least_width));
    }
}

/* The least finite energy, and whether all are finite. The padding must repeat the last point. */
void TARGET(quad_least_energy)(const double *energy, int n, double *least, int *all_finite) {
    vec lowest = splat(INFINITY);
    mask invalid = first_lanes(0);
    for (int i = 0; i < n; i += LANES) {
        vec e = load(energy + i);
        lowest = choose(is_finite(e), vmin(e, lowest), lowest);
        invalid = mask_or(invalid, mask_not(is_finite(e)));
    }
    *least = -spread_max(-lowest)[0];
    *all_finite = !any_lane(invalid);
}

/* The greatest log mass of a cell taken at its lower end, with energies counted from `shift`. */
void TARGET(quad_heaviest_cell)(const double *y, const double *energy, int n, double least_width,
                                double shift, double *log_mass) {
    vec most = splat(-INFINITY);
    for (int i = 0; i < n; i += LANES) {
        vec here = load(energy + i), next = load(energy + i + 1);
        vec rating = (splat(shift) - vmax(here, next)) + log_width(y + i, least_width);
        most = choose(mask_and(is_finite(here), is_finite(next)), vmax(rating, most), most);
    }
    *log_mass = spread_max(most)[0];
}

/* Whether any point is below the one before it, no higher than the next, and `rise` below one of them. */
void TARGET(quad_any_well)(const double *energy, int n, double rise, int *found) {
    mask wells = first_lanes(0);
    for (int i = 0; i + 2 < n; i += LANES) {
        vec before = load(energy + i), here = load(energy + i + 1), after = load(energy + i + 2);
        mask deep = gt(vmax(before, after) - here, splat(rise));
        mask inside = lt(lane_numbers(), splat(n - 2 - i));
        wells = mask_or(wells, mask_and(mask_and(lt(here, before), le(here, after)), mask_and(deep, inside)));
    }
    *found = any_lane(wells);
}

void TARGET(quad_add_sizes)(const double *factor, double inverse_unit, int n, double *sum) {
    for (int i = 0; i < n; i += LANES)
        store(sum + i, vfma(vabs(load(factor + i)), splat(inverse_unit), load(sum + i)));
}

/* energy - log(sum). It is NaN where the sum is not below `limit` but the energy is finite. */
void TARGET(quad_envelope)(const double *energy, const double *sum, int n, double limit, double *bound) {
    for (int i = 0; i < n; i += LANES) {
        vec e = load(energy + i), s = load(sum + i);
        store(bound + i, choose(is_finite(e), choose(lt(s, splat(limit)), e - vlog(s), splat(NAN)), e));
    }
}
