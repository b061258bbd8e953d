#include "tiles.h"

INLINE doubles load_widened(const real *from) {
    narrowed x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, doubles);
}

INLINE double sum_run(const real *x, int64_t length) {
    double total = 0;
    int64_t i = 0;
    if (length >= 2 * DOUBLES) {
        doubles even = {0}, odd = {0};
        for (; i + 2 * DOUBLES <= length; i += 2 * DOUBLES) {
            even += load_widened(x + i);
            odd += load_widened(x + i + DOUBLES);
        }
        even += odd;
        for (int lane = 0; lane < DOUBLES; lane++) total += even[lane];
    }
    for (; i < length; i++) total += x[i];
    return total;
}

void TARGET(gibbs_add_sums)(const void *values, int64_t n_runs, int64_t length, double *totals) {
    for (int64_t run = 0; run < n_runs; run++)
        totals[run] += sum_run((const real *)values + run * length, length);
}

void TARGET(gibbs_weigh)(void *values, int64_t n_rows, int64_t width, const double *weights) {
    real *restrict x = values;
    if (width == 1) {
        for (int64_t i = 0; i < n_rows; i++) {
            real product = (real)(x[i] * weights[i]);
            real_bits pattern;
            memcpy(&pattern, &product, sizeof pattern);
            pattern &= -(real_bits)(weights[i] != 0);
            memcpy(x + i, &pattern, sizeof pattern);
        }
        return;
    }
    for (int64_t i = 0; i < n_rows; i++, x += width) {
        if (weights[i] == 0)
            memset(x, 0, (size_t)width * sizeof(real));
        else
            for (int64_t j = 0; j < width; j++) x[j] = (real)(x[j] * weights[i]);
    }
}

void TARGET(gibbs_find_outside)(const void *values, int64_t n, double low, double high, int *found) {
    const real *x = values;
    vec least = splat(INFINITY), greatest = splat(-INFINITY);
    for (int64_t i = 0; i < n; i += LANES) {
        vec next = load_per_row(x + i, n - i);
        least = vmin(next, least);
        greatest = vmax(next, greatest);
    }
    if (-spread_max(-least)[0] < low || spread_max(greatest)[0] > high) *found = 1;
}
