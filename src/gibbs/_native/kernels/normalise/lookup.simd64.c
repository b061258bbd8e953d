#include "normalise.h"
#include "simd.h"

void TARGET(gibbs_any_outside)(const double *y, int64_t n, double low, double high, int whole, int *found) {
    mask outside = first_lanes(0);
    for (int64_t i = 0; i < n; i += LANES) {
        const bool is_last = n - i < LANES;
        vec x = is_last ? choose(first_lanes(n - i), load_partial(y + i, n - i), splat(NAN)) : load(y + i);
        outside = mask_or(outside, mask_or(lt(x, splat(low)), gt(x, splat(high))));
        if (whole) outside = mask_or(outside, gt(vabs(x - vround(x)), splat(0)));
    }
    *found = any_lane(outside);
}

/* A table of 16 fits in registers. */
INLINE vec entries(const double *table, bits position, bool is_small) {
    if (is_small) return look_up_by_bits(table, position);
    vec found = {0};
    EACH_LANE(i) found[i] = table[position[i]];
    return found;
}

INLINE mask locate(const series_cells *cells, const double *x, int64_t n, uint64_t *cell, double *t,
                   bool is_small) {
    mask missed = first_lanes(0);
    for (int64_t i = 0; i < n; i += LANES) {
        const mask counts = first_lanes(n - i < LANES ? n - i : LANES);
        const vec own = n - i < LANES ? load_partial(x + i, n - i) : load(x + i);
        bits position = {0};
        for (uint64_t half = cells->first_step; half; half /= 2) {
            const mask beyond = le(entries(cells->low, position + half, is_small), own);
            position = (bits)choose(beyond, (vec)(position + half), (vec)position);
        }
        const vec above = own - entries(cells->low, position, is_small);
        const vec place = vfma(above, entries(cells->stretch, position, is_small), splat(-1));
        const mask inside = mask_and(ge(above, splat(0)), le(own, splat(cells->high)));
        const vec result = choose(inside, place, splat(NAN));
        missed = mask_or(missed, mask_and(counts, is_nan(result)));
        store(t + i, result);
        memcpy(cell + i, &position, sizeof position);
    }
    return missed;
}

void TARGET(gibbs_locate)(const series_cells *cells, const double *x, int64_t n, uint64_t *cell, double *t,
                          int *missed) {
    *missed = any_lane(cells->width == LEAST_WIDTH ? locate(cells, x, n, cell, t, true)
                                                   : locate(cells, x, n, cell, t, false));
}

/* Clenshaw's recurrence, with one sample in each lane. */
INLINE void sum_series(const double *series, int n_terms, int64_t width, const uint64_t *cell,
                       const double *t, int64_t n, double *out, bool is_small) {
    for (int64_t i = 0; i < n; i += LANES) {
        bits position;
        memcpy(&position, cell + i, sizeof position);
        const vec x = load(t + i);
        vec current = splat(0), previous = splat(0);
        for (int k = n_terms - 1; k > 0; k--) {
            const vec next = vfma(x + x, current, entries(series + k * width, position, is_small) - previous);
            previous = current, current = next;
        }
        current = vfma(x, current, entries(series, position, is_small) - previous);
        if (n - i >= LANES) store(out + i, current);
        else store_partial(out + i, current, n - i);
    }
}

void TARGET(gibbs_sum_series)(const double *series, int n_terms, int64_t width, const uint64_t *cell,
                              const double *t, int64_t n, double *out) {
    if (width == LEAST_WIDTH) sum_series(series, n_terms, LEAST_WIDTH, cell, t, n, out, true);
    else sum_series(series, n_terms, width, cell, t, n, out, false);
}
