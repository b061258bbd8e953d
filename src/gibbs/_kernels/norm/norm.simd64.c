#include "norm.h"
#include "tiles.h"

/* Calls a function with a small width as a constant, so that it vectorises across rows. */
#define FOR_WIDTH(width, function, ...)               \
    switch (width) {                                  \
    case 1: function(1, __VA_ARGS__); break;          \
    case 2: function(2, __VA_ARGS__); break;          \
    case 3: function(3, __VA_ARGS__); break;          \
    case 4: function(4, __VA_ARGS__); break;          \
    default: function##_long(width, __VA_ARGS__);     \
    }

INLINE vec gap_at(const double *y, const double *f, int64_t count) {
    return count >= LANES ? load(y) - load(f) : load_partial(y, count) - load_partial(f, count);
}

INLINE void sum_squares(int64_t width, int64_t n, const double *y, const double *f, double *restrict sums) {
    for (int64_t i = 0; i < n; i++) {
        double sum = 0;
        for (int64_t at = i * width, j = 0; j < width; j++)
            sum += (y[at + j] - f[at + j]) * (y[at + j] - f[at + j]);
        sums[i] = sum;
    }
}

INLINE void sum_squares_long(int64_t width, int64_t n, const double *y, const double *f, double *sums) {
    for (int64_t i = 0; i < n; i++, y += width, f += width) {
        vec sum = splat(0);
        for (int64_t j = 0; j < width; j += LANES) {
            vec gap = gap_at(y + j, f + j, width - j);
            sum = vfma(gap, gap, sum);
        }
        sums[i] = sum_lanes(sum);
    }
}

/* For a row whose squares overflow or underflow. */
static double rescaled_length(const double *y, const double *f, int64_t width) {
    double largest = 0, sum = 0;
    for (int64_t j = 0; j < width; j++) largest = fmax(largest, fabs(y[j] - f[j]));
    if (largest == 0 || isinf(largest)) return largest;
    for (int64_t j = 0; j < width; j++) sum += ((y[j] - f[j]) / largest) * ((y[j] - f[j]) / largest);
    return largest * sqrt(sum);
}

INLINE mask is_outside(vec x, double low) { return mask_or(lt(x, splat(low)), gt(x, splat(DBL_MAX))); }

void TARGET(gibbs_row_lengths)(const gibbs_rows *rows) {
    const int64_t n = rows->n, width = rows->width;
    FOR_WIDTH(width, sum_squares, n, rows->y, rows->f, rows->length)
    for (int64_t i = 0; i < n; i += LANES) {
        vec sums = load_per_row(rows->length + i, n - i);
        mask extreme = is_outside(sums, DBL_MIN / DBL_EPSILON);
        store_per_row(rows->length + i, vsqrt(sums), n - i);
        for (int64_t row = i; RARELY(any_lane(extreme)) && row < i + at_most_lanes(n - i); row++)
            if (keep(extreme, splat(1))[row - i] != 0)
                rows->length[row] = rescaled_length(rows->y + row * width, rows->f + row * width, width);
    }
}

INLINE void scale_gaps(int64_t width, const gibbs_rows *rows, const double *factors, double *restrict out) {
    const double *y = rows->y, *f = rows->f;
    for (int64_t i = 0, n = rows->n; i < n; i++)
        for (int64_t at = i * width, j = 0; j < width; j++)
            out[at + j] = (y[at + j] - f[at + j]) * factors[i];
}

INLINE void scale_gaps_long(int64_t width, const gibbs_rows *rows, const double *factors, double *out) {
    const double *y = rows->y, *f = rows->f;
    /* A row's last vector spills into the next row, which then overwrites it. */
    for (int64_t i = 0, n = rows->n; i < n; i++)
        for (int64_t at = i * width; at < (i + 1) * width; at += LANES)
            store_per_row(out + at, gap_at(y + at, f + at, n * width - at) * factors[i], n * width - at);
}

static void spread_row(const gibbs_rows *rows, int64_t i, double along, const double *across, double sign,
                       double *out) {
    const double length = rows->length[i] == 0 ? 1 : rows->length[i];
    for (int64_t at = i * rows->width; at < (i + 1) * rows->width; at++) {
        const double e = (rows->y[at] - rows->f[at]) / length;
        out[at] = sign * (across ? along * (e * e) + across[i] * (1 - e * e) : along * e);
        if (isinf(length)) out[at] = 0; /* outside the support */
    }
}

void TARGET(gibbs_spread_over_rows)(const gibbs_rows *rows, const double *along, const double *across,
                                    double sign, double *out) {
    double factors[GIBBS_BLOCK];
    for (int64_t i = 0, n = rows->n; i < n; i++) factors[i] = across ? 0 : sign * along[i] / rows->length[i];
    if (!across) FOR_WIDTH(rows->width, scale_gaps, rows, factors, out)
    for (int64_t i = 0; i < rows->n; i += LANES) {
        vec size = vabs(load_per_row(factors + i, rows->n - i));
        mask unusual = mask_or(is_outside(size, DBL_MIN), is_nan(size));
        for (int64_t row = i; RARELY(any_lane(unusual)) && row < i + at_most_lanes(rows->n - i); row++)
            if (keep(unusual, splat(1))[row - i] != 0) spread_row(rows, row, along[row], across, sign, out);
    }
}

void TARGET(gibbs_add_with_sign)(double *sums, const double *terms, double constant, double sign, int64_t n) {
    for (int64_t i = 0; i < n; i++) sums[i] = sign * (sums[i] + (terms ? terms[i] + constant : constant));
}
