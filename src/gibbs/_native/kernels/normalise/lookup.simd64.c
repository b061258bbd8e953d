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

void TARGET(gibbs_any_nan)(const double *x, int64_t n, int *found) {
    mask any = first_lanes(0);
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) any = mask_or(any, is_nan(load(x + i)));
    for (*found = any_lane(any); i < n; i++) *found |= isnan(x[i]) != 0;
}

/* A table of 16 fits in registers. */
INLINE vec entries(const double *table, bits position, bool is_small) {
    if (is_small) return look_up_by_bits(table, position);
    vec found = {0};
    EACH_LANE(i) found[i] = table[position[i]];
    return found;
}

INLINE void locate(const series_cells *cells, const double *x, int64_t n, uint64_t *cell, double *t,
                   bool is_small) {
    for (int64_t i = 0; i < n; i += LANES) {
        const vec own = n - i < LANES ? load_partial(x + i, n - i) : load(x + i);
        bits position = {0};
        for (uint64_t half = cells->first_step; half; half /= 2) {
            const mask beyond = le(entries(cells->low, position + half, is_small), own);
            position = (bits)choose(beyond, (vec)(position + half), (vec)position);
        }
        const vec above = own - entries(cells->low, position, is_small);
        const vec place = vfma(above, entries(cells->stretch, position, is_small), splat(-1));
        const mask inside = mask_and(ge(above, splat(0)), le(own, splat(cells->high)));
        store(t + i, choose(inside, place, splat(NAN)));
        memcpy(cell + i, &position, sizeof position);
    }
}

void TARGET(gibbs_locate)(const series_cells *cells, const double *x, int64_t n, uint64_t *cell, double *t) {
    if (cells->width == LEAST_WIDTH) locate(cells, x, n, cell, t, true);
    else locate(cells, x, n, cell, t, false);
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

/* With one sample in each lane, and the terms of the box that they share broadcast. */
void TARGET(gibbs_sum_tensors)(const tensor_series *cell, const int *chosen, int64_t n) {
    const int size = cell->n_terms, last = cell->n_axes - 1, planes = last == 2 ? size : 1;
    for (int64_t start = 0; start < n; start += LANES) {
        const int count = n - start < LANES ? (int)(n - start) : LANES;
        vec basis[MOST_AXES][MOST_TERMS];
        for (int a = 0; a <= last; a++) {
            const double low = cell->box[2 * a], stretch = 2 / (cell->box[2 * a + 1] - low);
            vec x = splat(low);
            for (int i = 0; i < count; i++) x[i] = cell->x[a][chosen[start + i]];
            vec *at = basis[a];
            at[0] = splat(1), at[1] = vfma(x - low, splat(stretch), splat(-1));
            for (int k = 2; k < size; k++) at[k] = vfma(at[1] + at[1], at[k - 1], -at[k - 2]);
        }
        for (int o = 0; o < cell->n_outputs; o++) {
            vec total = splat(0);
            /* From the smallest terms up. */
            for (int p = planes - 1; p >= 0; p--) {
                const int64_t first = ((int64_t)cell->rows[o] * planes + p) * size;
                vec plane = splat(0);
                for (int j = size - 1; j >= 0; j--) {
                    const double *terms = cell->terms + (first + j) * size;
                    vec fibre = splat(0);
                    for (int k = cell->lengths[first + j] - 1; k >= 0; k--)
                        fibre = vfma(splat(terms[k]), basis[last][k], fibre);
                    plane = vfma(fibre, basis[last - 1][j], plane);
                }
                total = vfma(plane, basis[0][p], total);
            }
            for (int i = 0; i < count; i++) cell->out[o][chosen[start + i]] = total[i];
        }
    }
}
