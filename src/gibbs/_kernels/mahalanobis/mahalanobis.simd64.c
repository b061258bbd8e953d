/* With u = (y - f) / scale and L z = u, the energy is |z|^2 / 2, and its gradient in u is v with L'v = z.
 * The lanes are samples, so each step of the two triangular solves is one vector operation. */
#include "mahalanobis.h"

#include "tiles.h"
#include "vecmath.h"

typedef struct {
    const real *first;
    int64_t k, n_rows;
    bool shared;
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

/* Solves L x = b in place, where b is 0 before `from`. */
INLINE void solve_lower(factors l, const vec *inverse_diagonal, vec *x, int64_t from) {
    for (int64_t i = from; i < l.k; i++) {
        vec sum = x[i];
        for (int64_t j = from; j < i; j++) sum = vfma(-entry(l, i, j), x[j], sum);
        x[i] = sum * inverse_diagonal[i];
    }
}

INLINE void solve_upper(factors l, const vec *inverse_diagonal, const vec *b, vec *x) {
    for (int64_t i = l.k - 1; i >= 0; i--) {
        vec sum = b[i];
        for (int64_t j = l.k - 1; j > i; j--) sum = vfma(-entry(l, j, i), x[j], sum);
        x[i] = sum * inverse_diagonal[i];
    }
}

/* The diagonal of (L L')^-1: the squared lengths of the columns of L's inverse. */
INLINE void precision_diagonal(factors l, const vec *inverse_diagonal, vec *work, vec *result) {
    for (int64_t j = 0; j < l.k; j++) {
        for (int64_t i = j; i < l.k; i++) work[i] = splat(i == j);
        solve_lower(l, inverse_diagonal, work, j);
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

INLINE void add_factor_gradient(factors l, const vec *v, const vec *z, const vec *inverse_diagonal, vec weight,
                                mask silent, real *grad) {
    for (int64_t i = 0; i < l.k; i++) {
        for (int64_t j = 0; j <= i; j++) {
            vec g = drop(silent, weight * (i == j ? vfma(v[i], z[j], -inverse_diagonal[i]) : v[i] * z[j]));
            if (l.shared)
                grad[i * l.k + j] += sum_lanes(g);
            else
                EACH_LANE(lane) if (lane < l.n_rows) grad[(lane * l.k + i) * l.k + j] = g[lane];
        }
    }
}

INLINE void run(const gibbs_block *block, bool shared) {
    const int64_t k = block->width, room = whole_vectors(k);
    vec *u = block->scratch, *z = u + room, *v = z + room, *work = v + room, *inverse_diagonal = work + room;
    vec *inverse_scale = inverse_diagonal + room, *precision = inverse_scale + room;
    real *hess = block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], *grad_l = block->grad[GIBBS_SHAPE];
    vec log_det = splat(0), log_scales = splat(0);
    if (grad_l) memset(grad_l, 0, (size_t)((shared ? 1 : block->n) * k * k) * sizeof(real));

    for (int64_t row = 0; row < block->n; row += LANES) {
        const int64_t n_rows = block->n - row, offset = row * k, factor_offset = shared ? 0 : offset * k;
        const factors l = {(const real *)block->arg[GIBBS_SHAPE] + factor_offset, k, n_rows, shared};
        if (row == 0 || !shared) {
            for (int64_t j = 0; j < k; j++) inverse_diagonal[j] = entry(l, j, j);
            log_det = invert_with_log(inverse_diagonal, k);
            if (hess) precision_diagonal(l, inverse_diagonal, work, precision);
        }
        if (row == 0 || !(block->uniform >> GIBBS_SCALE & 1)) {
            rows_to_columns((const real *)block->arg[GIBBS_SCALE] + offset, n_rows, k, inverse_scale);
            log_scales = invert_with_log(inverse_scale, k);
        }
        const vec log_z = log_det + log_scales + splat((real)k * HALF_LOG_2PI);
        rows_to_columns((const real *)block->arg[GIBBS_Y] + offset, n_rows, k, work);
        rows_to_columns((const real *)block->arg[GIBBS_F] + offset, n_rows, k, v);
        for (int64_t j = 0; j < k; j++) z[j] = u[j] = (work[j] - v[j]) * inverse_scale[j];
        solve_lower(l, inverse_diagonal, z, 0);
        vec energy = splat(0);
        for (int64_t j = 0; j < k; j++) energy = vfma(z[j], z[j], energy);
        energy *= splat(0.5);

        mask has_nan = is_nan(energy), outside = ne(splat(0), splat(0));
        if (RARELY(any_lane(mask_not(is_finite(energy))))) {
            /* The solve turns an infinite residual into NaN, so look at what went in. */
            has_nan = outside;
            for (int64_t i = 0; i < k; i++) {
                has_nan = mask_or(has_nan, is_nan(u[i]));
                outside = mask_or(outside, mask_not(is_finite(work[i])));
                for (int64_t j = 0; j <= i; j++) has_nan = mask_or(has_nan, is_nan(entry(l, i, j)));
            }
            energy = choose(has_nan, splat(NAN), choose(is_finite(energy), energy, splat(INFINITY)));
            outside = mask_and(outside, mask_not(has_nan));
        }
        vec value = block->quantity == GIBBS_ENERGY     ? energy
                    : block->quantity == GIBBS_LOG_PROB ? -energy - log_z
                                                        : choose(has_nan, energy, log_z);
        store_per_row((real *)block->value + row, value, n_rows);
        if (block->order == 0) continue;

        vec weight = block->weight ? load_doubles_per_row(block->weight + row, n_rows) : splat(1);
        mask silent = mask_or(mask_or(outside, eq(weight, splat(0))), mask_not(first_lanes(at_most_lanes(n_rows))));
        weight = choose(has_nan, energy, weight);
        solve_upper(l, inverse_diagonal, z, v);
#define WRITE_ROWS(output, formula)                                                                  \
    if (output) {                                                                                    \
        for (int64_t j = 0; j < k; j++) work[j] = drop(silent, weight * inverse_scale[j] * (formula)); \
        columns_to_rows(work, n_rows, k, (real *)(output) + offset);                                 \
    }
        WRITE_ROWS(block->grad[GIBBS_F], v[j])
        WRITE_ROWS(block->grad[GIBBS_Y], -v[j])
        WRITE_ROWS(block->grad[GIBBS_SCALE], vfma(v[j], u[j], splat(-1)))
        WRITE_ROWS(hess, -precision[j] * inverse_scale[j])
        if (grad_l) add_factor_gradient(l, v, z, inverse_diagonal, weight, silent, grad_l + factor_offset);
    }
}

void TARGET(gibbs_run_mahalanobis)(const gibbs_block *block, int *bad_factor) {
    const bool shared = block->uniform >> GIBBS_SHAPE & 1;
    const int64_t k = block->width;
    for (int64_t row = 0; row < (shared ? block->start == 0 : block->n); row++)
        *bad_factor |= is_bad_factor((const real *)block->arg[GIBBS_SHAPE] + row * k * k, k);
    if (shared)
        run(block, true);
    else
        run(block, false);
}
