#include "norm.h"
#include "tiles.h"

/* Enough for any row of up to 2^36 finite numbers. */
#define SHRINK 0x1p-20
enum { LINE = 64 / sizeof(double), PREFETCH_AHEAD = 2048 / sizeof(double), ROWS_PER_TURN = 32 };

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

INLINE double shrink_of(const gibbs_rows *rows, int64_t i) { return rows->any_shrunk ? rows->shrink[i] : 1; }

INLINE double shrunk_gap(const gibbs_rows *rows, int64_t at, double shrink) {
    return rows->y[at] * shrink - rows->f[at] * shrink;
}

static double rescaled_length(const gibbs_rows *rows, int64_t i, double shrink) {
    const int64_t first = i * rows->width, end = first + rows->width;
    double largest = 0, sum = 0;
    for (int64_t at = first; at < end; at++) largest = fmax(largest, fabs(shrunk_gap(rows, at, shrink)));
    if (largest == 0 || isinf(largest)) return largest;
    for (int64_t at = first; at < end; at++) {
        const double part = shrunk_gap(rows, at, shrink) / largest;
        sum += part * part;
    }
    return largest * sqrt(sum);
}

/* For a row whose squares overflow or underflow. */
static void measure_carefully(gibbs_rows *rows, int64_t i) {
    rows->length[i] = rescaled_length(rows, i, 1);
    if (!isinf(rows->length[i])) return;
    for (int64_t row = 0; row < rows->n && !rows->any_shrunk; row++) rows->shrink[row] = 1;
    rows->any_shrunk = true;
    rows->shrink[i] = SHRINK;
    rows->length[i] = rescaled_length(rows, i, SHRINK);
}

INLINE mask is_outside(vec x, double low) { return mask_or(lt(x, splat(low)), gt(x, splat(DBL_MAX))); }

void TARGET(gibbs_row_lengths)(gibbs_rows *rows) {
    rows->any_shrunk = false;
    const int64_t n = rows->n, width = rows->width;
    FOR_WIDTH(width, sum_squares, n, rows->y, rows->f, rows->length)
    for (int64_t i = 0; i < n; i += LANES) {
        vec sums = load_per_row(rows->length + i, n - i);
        mask extreme = is_outside(sums, DBL_MIN / DBL_EPSILON);
        store_per_row(rows->length + i, vsqrt(sums), n - i);
        for (int64_t row = i; RARELY(any_lane(extreme)) && row < i + at_most_lanes(n - i); row++)
            if (keep(extreme, splat(1))[row - i] != 0) measure_carefully(rows, row);
    }
}

/* The inputs are in cache by now, so memory is free to bring those of the next block. */
INLINE void prefetch(const double *y, const double *f, const double *out, int64_t at, int64_t block_size) {
    __builtin_prefetch(y + at + block_size, 0, 2), __builtin_prefetch(f + at + block_size, 0, 2);
    __builtin_prefetch(out + at + PREFETCH_AHEAD);
}

INLINE void scale_some_gaps(int64_t width, int64_t n, const double *y, const double *f, const double *factors,
                            double *restrict out) {
    for (int64_t i = 0; i < n; i++)
        for (int64_t at = i * width, j = 0; j < width; j++)
            out[at + j] = (y[at + j] - f[at + j]) * factors[i];
}

INLINE void scale_gaps(int64_t width, const gibbs_rows *rows, const double *factors, double *out) {
    const double *y = rows->y, *f = rows->f;
    const int64_t n = rows->n;
    int64_t i = 0, at = 0;
    for (; i + ROWS_PER_TURN <= n; i += ROWS_PER_TURN, at = i * width) {
        for (int64_t j = 0; j < ROWS_PER_TURN * width; j += LINE) prefetch(y, f, out, at + j, n * width);
        scale_some_gaps(width, ROWS_PER_TURN, y + at, f + at, factors + i, out + at);
    }
    scale_some_gaps(width, n - i, y + at, f + at, factors + i, out + at);
}

INLINE void scale_gaps_long(int64_t width, const gibbs_rows *rows, const double *factors, double *out) {
    const double *y = rows->y, *f = rows->f;
    /* A row's last vector spills into the next row, which then overwrites it. */
    for (int64_t i = 0, size = rows->n * width, n = rows->n; i < n; i++) {
        const vec factor = splat(factors[i]);
        for (int64_t at = i * width; at < (i + 1) * width; at += LANES) {
            prefetch(y, f, out, at, size);
            store_per_row(out + at, gap_at(y + at, f + at, size - at) * factor, size - at);
        }
    }
}

static void spread_row(const gibbs_rows *rows, int64_t i, double along, const double *across, double sign,
                       double *out) {
    const double length = rows->length[i] == 0 ? 1 : rows->length[i];
    for (int64_t at = i * rows->width; at < (i + 1) * rows->width; at++) {
        const double e = shrunk_gap(rows, at, shrink_of(rows, i)) / length;
        out[at] = sign * (across ? along * (e * e) + across[i] * (1 - e * e) : along * e);
        if (isinf(length)) out[at] = 0; /* outside the support */
    }
}

void TARGET(gibbs_spread_over_rows)(const gibbs_rows *rows, const double *along, const double *across,
                                    double sign, double *out) {
    double factors[GIBBS_BLOCK]; /* a row whose factor is not a normal number goes to spread_row */
    for (int64_t i = 0, n = rows->n; i < n; i++) factors[i] = across ? 0 : sign * along[i] / rows->length[i];
    for (int64_t i = 0; RARELY(rows->any_shrunk) && i < rows->n; i++)
        if (rows->shrink[i] != 1) factors[i] = 0;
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
