/* The usual training step at a small width k: the value and the gradient in f, with one factor and one scale.
 *
 * With the scale folded in, the factor is M D for a diagonal D and an M with ones on its diagonal. A solve
 * with M has one dependent step for each coordinate, not two, and at a constant k it unrolls into registers.
 */
#include "block.h"
#include "tiles.h"
#include "vecmath.h"

enum { SMALL = 8 };

typedef struct {
    real below[SMALL][SMALL]; /* of -M */
    real inverse_diagonal[SMALL], log_z;
} unit_factor;

INLINE bool is_moderate(real x) { return x > 1e-100 && x < 1e100; }

/* Returns false if a product may have left the range of a double. */
INLINE bool split_factor(const real *l, const real *scale, int k, unit_factor *factor) {
    real diagonal[SMALL];
    vec logs = splat(0);
    for (int j = 0; j < k; j++) {
        diagonal[j] = scale[j] * l[j * k + j];
        if (!is_moderate(scale[j]) || !is_moderate(diagonal[j])) return false;
        factor->inverse_diagonal[j] = 1 / diagonal[j];
        for (int i = j + 1; i < k; i++)
            factor->below[i][j] = -scale[i] * l[i * k + j] * factor->inverse_diagonal[j];
    }
    for (int j = 0; j < k; j += LANES)
        logs += keep(first_lanes(at_most_lanes(k - j)), vlog(load_per_row(diagonal + j, k - j)));
    factor->log_z = sum_lanes(logs) + k * HALF_LOG_2PI;
    return true;
}

#define UNROLLED _Pragma("GCC unroll 8") for

/* LANES rows, which have `weight` if that is not NULL. Returns their energies, doubled. */
INLINE vec solve_tile(const unit_factor *factor, const real *y, const real *f, const double *weight, int k,
                      real *value, real *grad) {
    const int64_t ahead = 4096 / sizeof(real);
    vec x[SMALL], squares = splat(0);
    UNROLLED(int i = 0; i < k; i++) {
        __builtin_prefetch(y + i * LANES + ahead), __builtin_prefetch(f + i * LANES + ahead);
        x[i] = load(y + i * LANES) - load(f + i * LANES);
    }
    sort_by_column(x, k);
    UNROLLED(int j = 0; j < k; j++) {
        UNROLLED(int i = j + 1; i < k; i++) x[i] = vfma(splat(factor->below[i][j]), x[j], x[i]);
        const vec z = x[j] * factor->inverse_diagonal[j];
        squares = vfma(z, z, squares);
        x[j] = z * factor->inverse_diagonal[j];
    }
    store(value, vfma(squares, splat(-0.5), splat(-factor->log_z)));
    if (!grad) return squares;
    UNROLLED(int i = k - 1; i > 0; i--)
        UNROLLED(int j = i - 1; j >= 0; j--) x[j] = vfma(splat(factor->below[i][j]), x[i], x[j]);
    if (weight) UNROLLED(int i = 0; i < k; i++) x[i] *= load(weight);
    sort_by_row(x, k);
    UNROLLED(int i = 0; i < k; i++) {
        __builtin_prefetch(grad + i * LANES + ahead);
        store(grad + i * LANES, x[i]);
    }
    return squares;
}

/* The last tile overlaps the one before. */
INLINE bool run_small(const gibbs_block *block, const unit_factor *factor, int k) {
    const real *y = block->arg[GIBBS_Y], *f = block->arg[GIBBS_F];
    const double *weight = block->weight;
    real *value = block->value, *grad = block->grad[GIBBS_F];
    vec sum = splat(0);
    for (int64_t next = 0, n = block->n; next < n; next += LANES) {
        const int64_t row = next + LANES <= n ? next : n - LANES;
        sum += solve_tile(factor, y + row * k, f + row * k, weight ? weight + row : NULL, k, value + row,
                          grad ? grad + row * k : NULL);
    }
    return !any_lane(mask_not(is_finite(sum)));
}

/* False if the block is of another kind, or has a value that is not finite: the general solves take over. */
static bool ran_small(const gibbs_block *block) {
    const bool plain =
        block->order < 2 && !block->grad[GIBBS_Y] && !block->grad[GIBBS_SCALE] && !block->grad[GIBBS_SHAPE];
    if (!plain || block->quantity != GIBBS_LOG_PROB || !(block->uniform >> GIBBS_SCALE & 1)) return false;
    const int64_t k = block->width;
    if (k < 2 || k > SMALL || block->n < LANES) return false;
    unit_factor factor;
    if (!split_factor(block->arg[GIBBS_SHAPE], block->arg[GIBBS_SCALE], (int)k, &factor)) return false;
    switch (k) {
        case 2: return run_small(block, &factor, 2);
        case 3: return run_small(block, &factor, 3);
        case 4: return run_small(block, &factor, 4);
        case 5: return run_small(block, &factor, 5);
        case 6: return run_small(block, &factor, 6);
        case 7: return run_small(block, &factor, 7);
        default: return run_small(block, &factor, 8);
    }
}
