/* With u = (y - f) / scale and L z = u, the energy is |z|^2 / 2, and its gradient in u is v with L'v = z.
 * The lanes are samples, so each step of the two triangular solves is one vector operation. */
#include "mahalanobis.h"

#include "small.h"
#include "tiles.h"
#include "vecmath.h"

typedef struct {
    const real *first;
    int64_t k, n_rows;
    bool shared;
    const vec *inverse_diagonal;
} factors;

INLINE vec entry(factors l, int64_t i, int64_t j) {
    const real *at = l.first + i * l.k + j;
    if (l.shared) return splat(*at);
    vec x = {0};
#pragma GCC unroll 8
    EACH_LANE(lane) x[lane] = at[(lane < l.n_rows ? lane : l.n_rows - 1) * l.k * l.k];
    return x;
}

static bool is_bad_factor(const real *l, int64_t k) {
    int bad = 0;
    for (int64_t i = 0; i < k; i++, l += k) {
        bad |= l[i] <= 0;
        for (int64_t j = 0; j <= i; j++) bad |= fabs(l[j]) > REAL_MAX;
        for (int64_t j = i + 1; j < k; j++) bad |= fabs(l[j]) > 0;
    }
    return bad;
}

#define EACH_TILE _Pragma("GCC unroll 4") for (int t = 0; t < n_tiles; t++)

/* Solves L x = b for tiles `room` vectors apart, where b is 0 before `from`. x may be b. */
INLINE void solve_lower(factors l, const vec *b, vec *x, int64_t from, int n_tiles, int64_t room) {
    for (int64_t i = from; i < l.k; i++) {
        vec sum[GIBBS_MAHALANOBIS_TILES];
        EACH_TILE sum[t] = b[t * room + i];
        for (int64_t j = from; j < i; j++) {
            const vec factor = entry(l, i, j);
            EACH_TILE sum[t] = vfma(-factor, x[t * room + j], sum[t]);
        }
        EACH_TILE x[t * room + i] = sum[t] * l.inverse_diagonal[i];
    }
}

INLINE void solve_upper(factors l, const vec *b, vec *x, int n_tiles, int64_t room) {
    for (int64_t i = l.k - 1; i >= 0; i--) {
        vec sum[GIBBS_MAHALANOBIS_TILES];
        EACH_TILE sum[t] = b[t * room + i];
        for (int64_t j = l.k - 1; j > i; j--) {
            const vec factor = entry(l, j, i);
            EACH_TILE sum[t] = vfma(-factor, x[t * room + j], sum[t]);
        }
        EACH_TILE x[t * room + i] = sum[t] * l.inverse_diagonal[i];
    }
}

/* The diagonal of (L L')^-1: the squared lengths of the columns of L's inverse. */
INLINE void precision_diagonal(factors l, vec *work, vec *result) {
    for (int64_t j = 0; j < l.k; j++) {
        for (int64_t i = j; i < l.k; i++) work[i] = splat(i == j);
        solve_lower(l, work, work, j, 1, 0);
        result[j] = splat(0);
        for (int64_t i = j; i < l.k; i++) result[j] = vfma(work[i], work[i], result[j]);
    }
}

/* Inverts the values in place, and returns the sum of their logs. */
INLINE vec invert_with_log(vec *values, int64_t k) {
    vec sum = splat(0);
    for (int64_t j = 0; j < k; j++) {
        sum += vlog(values[j]);
        values[j] = 1 / values[j];
    }
    return sum;
}

/* One tile of samples: a vector for each coordinate. */
typedef struct {
    int64_t row, n_rows;
    const vec *half_u, *z, *v, *inverse_scale, *precision;
    vec log_z;
} tile;

INLINE void add_factor_gradient(factors l, tile s, vec weight, mask silent, real *grad) {
    for (int64_t i = 0; i < l.k; i++) {
        for (int64_t j = 0; j <= i; j++) {
            vec g = vfma(s.v[i], s.z[j], i == j ? -l.inverse_diagonal[i] : splat(0));
            g = drop(silent, weight * g);
            if (l.shared)
                grad[i * l.k + j] += sum_lanes(g);
            else
                EACH_LANE(lane) if (lane < s.n_rows) grad[((s.row + lane) * l.k + i) * l.k + j] = g[lane];
        }
    }
}

INLINE void write_tile(const gibbs_block *block, factors l, tile s, vec *work) {
    const int64_t k = l.k;
    vec energy = splat(0);
    for (int64_t j = 0; j < k; j++) energy = vfma(s.z[j], s.z[j], energy);
    energy *= splat(0.5);

    mask has_nan = ne(splat(0), splat(0)), outside = has_nan;
    if (RARELY(any_lane(mask_not(is_finite(energy))))) {
        /* The solve turns an infinite residual into NaN, so look at what went in. */
        rows_to_columns((const real *)block->arg[GIBBS_Y] + s.row * k, s.n_rows, k, work);
        for (int64_t i = 0; i < k; i++) {
            has_nan = mask_or(has_nan, is_nan(s.half_u[i]));
            outside = mask_or(outside, mask_not(is_finite(work[i])));
            for (int64_t j = 0; j <= i; j++) has_nan = mask_or(has_nan, is_nan(entry(l, i, j)));
        }
        energy = choose(has_nan, splat(NAN), choose(is_finite(energy), energy, splat(INFINITY)));
        outside = mask_and(outside, mask_not(has_nan));
    }
    vec value = block->quantity == GIBBS_ENERGY     ? energy
                : block->quantity == GIBBS_LOG_PROB ? -energy - s.log_z
                                                    : choose(has_nan, energy, s.log_z);
    store_per_row((real *)block->value + s.row, value, s.n_rows);
    if (block->order == 0) return;

    vec weight = block->weight ? load_doubles_per_row(block->weight + s.row, s.n_rows) : splat(1);
    const mask missing = mask_not(first_lanes(at_most_lanes(s.n_rows)));
    const mask silent = mask_or(mask_or(outside, missing), eq(weight, splat(0)));
    weight = choose(has_nan, energy, weight);
#define WRITE_ROWS(output, formula)                                                                      \
    if (output) {                                                                                        \
        for (int64_t j = 0; j < k; j++) work[j] = drop(silent, weight * s.inverse_scale[j] * (formula)); \
        columns_to_rows(work, s.n_rows, k, (real *)(output) + s.row * k);                                \
    }
    WRITE_ROWS(block->grad[GIBBS_F], s.v[j])
    WRITE_ROWS(block->grad[GIBBS_Y], -s.v[j])
    WRITE_ROWS(block->grad[GIBBS_SCALE], vfma(s.v[j] + s.v[j], s.half_u[j], splat(-1)))
    WRITE_ROWS(block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], -s.precision[j] * s.inverse_scale[j])
    if (block->grad[GIBBS_SHAPE]) add_factor_gradient(l, s, weight, silent, block->grad[GIBBS_SHAPE]);
}

/* Takes (y - f) / 2, which cannot overflow, and meanwhile asks for the rows `ahead` elements on. */
INLINE void half_difference(const gibbs_block *block, int64_t offset, int64_t count, int64_t ahead,
                            real *half) {
    const real *y = (const real *)block->arg[GIBBS_Y] + offset;
    const real *f = (const real *)block->arg[GIBBS_F] + offset;
    const real *grad = block->grad[GIBBS_F] ? (const real *)block->grad[GIBBS_F] + offset : f;
    for (int64_t i = 0; i < count; i += LANES) {
        __builtin_prefetch(y + i + ahead), __builtin_prefetch(f + i + ahead);
        __builtin_prefetch(grad + i + ahead);
        store(half + i, load_per_row(y + i, count - i) * 0.5 - load_per_row(f + i, count - i) * 0.5);
    }
}

/* With a shared factor several tiles are solved together: each entry is loaded once, and the sums overlap. */
INLINE void run(const gibbs_block *block, bool shared) {
    const int n_tiles = shared ? GIBBS_MAHALANOBIS_TILES : 1;
    const int64_t k = block->width, room = whole_vectors(k), batch = n_tiles * room;
    const bool one_scale = block->uniform >> GIBBS_SCALE & 1;
    vec *half_u = block->scratch, *z = half_u + batch, *v = z + batch, *inverse_scale = v + batch;
    vec *work = inverse_scale + batch, *inverse_diagonal = work + room, *precision = inverse_diagonal + room;
    vec log_det = splat(0), log_scales[GIBBS_MAHALANOBIS_TILES] = {{0}};
    if (block->grad[GIBBS_SHAPE])
        memset(block->grad[GIBBS_SHAPE], 0, (size_t)((shared ? 1 : block->n) * k * k) * sizeof(real));

    for (int64_t first = 0; first < block->n; first += n_tiles * LANES) {
        const real *factor = (const real *)block->arg[GIBBS_SHAPE] + (shared ? 0 : first * k * k);
        const factors l = {factor, k, block->n - first, shared, inverse_diagonal};
        if (first == 0 || !shared) {
            for (int64_t j = 0; j < k; j++) inverse_diagonal[j] = entry(l, j, j);
            log_det = invert_with_log(inverse_diagonal, k) + splat((real)k * HALF_LOG_2PI);
            if (block->order == 2) precision_diagonal(l, work, precision);
        }
        for (int64_t t = 0, row = first; t < n_tiles && row < block->n; t++, row += LANES) {
            const int64_t own = one_scale ? 0 : t, n_rows = block->n - row;
            if (row == 0 || !one_scale) {
                rows_to_columns((const real *)block->arg[GIBBS_SCALE] + row * k, n_rows, k,
                                inverse_scale + own * room);
                log_scales[own] = invert_with_log(inverse_scale + own * room, k);
            }
            half_difference(block, row * k, at_most_lanes(n_rows) * k, 2 * n_tiles * LANES * k, (real *)work);
            rows_to_columns((real *)work, at_most_lanes(n_rows), k, half_u + t * room);
            for (int64_t j = 0; j < k; j++) half_u[t * room + j] *= inverse_scale[own * room + j];
        }
        solve_lower(l, half_u, z, 0, n_tiles, room);
        EACH_TILE for (int64_t j = 0; j < k; j++) z[t * room + j] += z[t * room + j];
        if (block->order) solve_upper(l, z, v, n_tiles, room);
        for (int64_t t = 0, row = first; t < n_tiles && row < block->n; t++, row += LANES) {
            const int64_t own = one_scale ? 0 : t, at = t * room;
            const tile s = {row, block->n - row, half_u + at, z + at, v + at, inverse_scale + own * room,
                            precision, log_det + log_scales[own]};
            write_tile(block, l, s, work);
        }
    }
}

void TARGET(gibbs_run_mahalanobis)(const gibbs_block *block, int *bad_factor) {
    const bool shared = block->uniform >> GIBBS_SHAPE & 1;
    const int64_t k = block->width;
    for (int64_t row = 0; row < (shared ? block->start == 0 : block->n); row++)
        *bad_factor |= is_bad_factor((const real *)block->arg[GIBBS_SHAPE] + row * k * k, k);
    if (!shared)
        run(block, false);
    else if (!ran_small(block))
        run(block, true);
}
