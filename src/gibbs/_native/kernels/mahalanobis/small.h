/* The usual training step at a small width k: the value and the gradient in f, with one factor and one scale.
 * At a constant k the two solves unroll into registers. They round as the general ones do. */
#include "block.h"
#include "tiles.h"
#include "vecmath.h"

enum { SMALL = 8, SMALL_TILES = 16, SMALL_AHEAD = 4096 / sizeof(real) };

typedef struct {
    real negated[SMALL][SMALL], inverse_diagonal[SMALL], inverse_scale[SMALL], log_z;
} small_factor;

INLINE real log_of_product(const real *values, int64_t k, int64_t stride) {
    real sum = 0;
    for (int64_t j = 0; j < k; j++) sum += vlog(splat(values[j * stride]))[0];
    return sum;
}

INLINE void read_small_factor(const real *l, const real *scale, int64_t k, small_factor *factor) {
    for (int64_t i = 0; i < k; i++) {
        factor->inverse_diagonal[i] = 1 / l[i * k + i], factor->inverse_scale[i] = 1 / scale[i];
        for (int64_t j = 0; j < i; j++) factor->negated[i][j] = -l[i * k + j];
    }
    factor->log_z = (log_of_product(l, k, k + 1) + (real)k * HALF_LOG_2PI) + log_of_product(scale, k, 1);
}

#define UNROLLED _Pragma("GCC unroll 8") for

/* From LANES rows to their z, and to its squared length. */
INLINE vec solve_small_lower(const small_factor *factor, const real *y, const real *f, int k, vec *z) {
    vec x[SMALL], squares = splat(0);
    UNROLLED(int i = 0; i < k; i++) {
        __builtin_prefetch(y + i * LANES + SMALL_AHEAD), __builtin_prefetch(f + i * LANES + SMALL_AHEAD);
        x[i] = load(y + i * LANES) - load(f + i * LANES);
    }
    sort_by_column(x, k);
    UNROLLED(int i = 0; i < k; i++) x[i] *= factor->inverse_scale[i];
    UNROLLED(int j = 0; j < k; j++) {
        z[j] = x[j] * factor->inverse_diagonal[j];
        UNROLLED(int i = j + 1; i < k; i++) x[i] = vfma(splat(factor->negated[i][j]), z[j], x[i]);
        squares = vfma(z[j], z[j], squares);
    }
    return squares;
}

INLINE void solve_small_upper(const small_factor *factor, const vec *z, vec weight, int k, real *grad) {
    vec x[SMALL];
    UNROLLED(int i = 0; i < k; i++) x[i] = z[i];
    UNROLLED(int i = k - 1; i >= 0; i--) {
        x[i] *= factor->inverse_diagonal[i];
        UNROLLED(int j = i - 1; j >= 0; j--) x[j] = vfma(splat(factor->negated[i][j]), x[i], x[j]);
        x[i] *= weight * factor->inverse_scale[i];
    }
    sort_by_row(x, k);
    UNROLLED(int i = 0; i < k; i++) {
        __builtin_prefetch(grad + i * LANES + SMALL_AHEAD);
        store(grad + i * LANES, x[i]);
    }
}

/* Several tiles take each solve in turn, so that their dependent chains overlap. The last tile overlaps the
 * one before. Returns false if a value may not be finite. */
INLINE bool run_small(const gibbs_block *block, const small_factor *factor, int k) {
    const real *y = block->arg[GIBBS_Y], *f = block->arg[GIBBS_F];
    const double *weight = block->weight;
    const int64_t n = block->n;
    real *value = block->value, *grad = block->grad[GIBBS_F];
    vec z[SMALL_TILES][SMALL], sum = splat(0);
    for (int64_t first = 0; first < n; first += SMALL_TILES * LANES) {
#define EACH_SMALL_TILE for (int t = 0; t < SMALL_TILES && first + t * LANES < n; t++)
#define ROW (first + (t + 1) * LANES <= n ? first + t * LANES : n - LANES)
        EACH_SMALL_TILE {
            const vec squares = solve_small_lower(factor, y + ROW * k, f + ROW * k, k, z[t]);
            store(value + ROW, squares * splat(-0.5) - factor->log_z);
            sum += squares;
        }
        if (grad && weight) {
            EACH_SMALL_TILE solve_small_upper(factor, z[t], load(weight + ROW), k, grad + ROW * k);
        } else if (grad) {
            EACH_SMALL_TILE solve_small_upper(factor, z[t], splat(1), k, grad + ROW * k);
        }
    }
    return !any_lane(mask_not(is_finite(sum)));
}

/* False if the block is of another kind, or has a value that is not finite: the general solves take over. */
static bool ran_small(const gibbs_block *block) {
    const bool plain =
        block->order < 2 && !block->grad[GIBBS_Y] && !block->grad[GIBBS_SCALE] && !block->grad[GIBBS_SHAPE];
    if (!plain || block->quantity != GIBBS_LOG_PROB || !(block->uniform >> GIBBS_SCALE & 1)) return false;
    if (block->width < 2 || block->width > SMALL || block->n < LANES) return false;
    small_factor factor;
    read_small_factor(block->arg[GIBBS_SHAPE], block->arg[GIBBS_SCALE], block->width, &factor);
    switch (block->width) {
        case 2: return run_small(block, &factor, 2);
        case 3: return run_small(block, &factor, 3);
        case 4: return run_small(block, &factor, 4);
        case 5: return run_small(block, &factor, 5);
        case 6: return run_small(block, &factor, 6);
        case 7: return run_small(block, &factor, 7);
        default: return run_small(block, &factor, 8);
    }
}
