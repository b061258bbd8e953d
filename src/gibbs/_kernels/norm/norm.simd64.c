#include "norm.h"
#include "simd.h"

/* For a row whose squares overflow or underflow. */
static double rescaled_length(const double *y, const double *f, int64_t width) {
    double largest = 0, sum = 0;
    for (int64_t j = 0; j < width; j++) largest = fmax(largest, fabs(y[j] - f[j]));
    if (largest == 0 || isinf(largest)) return largest;
    for (int64_t j = 0; j < width; j++) sum += ((y[j] - f[j]) / largest) * ((y[j] - f[j]) / largest);
    return largest * sqrt(sum);
}

INLINE double sum_of_squares(const double *y, const double *f, int64_t width) {
    double sum = 0;
    int64_t j = 0;
    if (width >= LANES) {
        vec sums = splat(0);
        for (; j + LANES <= width; j += LANES) {
            vec gap = load(y + j) - load(f + j);
            sums = vfma(gap, gap, sums);
        }
        sum = sum_lanes(sums);
    }
    for (int64_t rest = width % LANES; rest > 0; rest--, j++) sum += (y[j] - f[j]) * (y[j] - f[j]);
    return sum;
}

void TARGET(gibbs_row_lengths)(const gibbs_rows *rows) {
    const int64_t width = rows->width;
    for (int64_t i = 0; i < rows->n; i++) {
        const double *y = rows->y + i * width, *f = rows->f + i * width, sum = sum_of_squares(y, f, width);
        rows->length[i] = RARELY(sum < DBL_MIN / DBL_EPSILON || sum > DBL_MAX) ? rescaled_length(y, f, width) : sqrt(sum);
    }
}

void TARGET(gibbs_spread_over_rows)(const gibbs_rows *rows, const double *along, const double *across, double sign,
                                    double *out) {
    const int64_t width = rows->width, total = rows->n * width;
    for (int64_t i = 0; i < rows->n; i++) {
        const double length = rows->length[i] == 0 ? 1 : rows->length[i], factor = sign * along[i] / length;
        const bool is_plain = !across && fabs(factor) >= DBL_MIN && fabs(factor) <= DBL_MAX;
        /* A row's last vector spills into the next row, which then overwrites it. */
        for (int64_t at = i * width; at < (i + 1) * width; at += LANES) {
            const int64_t left = total - at;
            vec gap = left >= LANES ? load(rows->y + at) - load(rows->f + at)
                                    : load_partial(rows->y + at, left) - load_partial(rows->f + at, left);
            vec result = gap * factor;
            if (!is_plain) {
                vec e = gap / length;
                result = sign * (across ? along[i] * (e * e) + across[i] * (1 - e * e) : along[i] * e);
                if (isinf(length)) result = splat(0); /* outside the support */
            }
            if (left >= LANES) store(out + at, result);
            else store_partial(out + at, result, left);
        }
    }
}
