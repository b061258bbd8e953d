/* The loops shared by every built-in loss on a scalar outcome. A loss supplies only its formulas. */
#ifndef GIBBS_POINTWISE_H
#define GIBBS_POINTWISE_H

#include "block.h"
#include "tiles.h"
#include "vecmath.h"

enum { N_ARGS = GIBBS_SHAPE + 1, N_PAIRS = N_ARGS * (N_ARGS + 1) / 2 };

/* 1 / scale as two factors, since the inverse of a subnormal scale overflows. */
typedef struct {
    vec inverse, boost;
    bool boosted;
} divisor;

INLINE vec divide(vec x, divisor by) { return by.boosted ? x * by.inverse * by.boost : x * by.inverse; }

/* An energy and its derivatives in (y, f, scale, shape). A loop keeps only those that it stores. */
typedef struct {
    vec value, grad[N_ARGS], hess[N_PAIRS];
} terms;
#define HESS(a, b) t.hess[gibbs_pair(GIBBS_##a, GIBBS_##b)]

/* A function of the shape, with its first and second derivatives. */
typedef struct {
    vec value, slope, curve;
} curve;

typedef terms energy_function(vec y, vec f, divisor scale, vec shape);
/* log Z at scale 1, then its slope and curvature in the shape up to `order`; always in double. */
typedef void normaliser_function(int64_t n, const double *shape, int order, double result[3][GIBBS_BLOCK]);

INLINE terms set_derivatives(terms t, mask where, vec with) {
#pragma GCC unroll 4
    for (int i = 0; i < N_ARGS; i++) t.grad[i] = choose(where, with, t.grad[i]);
#pragma GCC unroll 10
    for (int i = 0; i < N_PAIRS; i++) t.hess[i] = choose(where, with, t.hess[i]);
    return t;
}

/* Everything a loop needs of the scale and shape, where it is the same for all samples. */
typedef struct {
    real scale, shape;
    int known_order; /* plus 1, so that zeroed scratch knows nothing */
    real log_scale, normaliser[3];
} constants;

typedef struct {
    const constants *fixed;
    const real (*normaliser)[GIBBS_BLOCK]; /* per sample, if the shape varies */
    bool normalised;
    real sign;
} setting;

enum { IS_RESIDUAL = 1, HAS_SHAPE = 2 };
enum { ALL_FIXED, SCALE_VARIES, ALL_VARY };
enum { VALUE, GRAD_F, HESS_F, GRADS, EVERYTHING };

INLINE void store_if_wanted(void *to, int64_t i, vec x) {
    if (to) store((real *)to + i, x);
}

/* Covers the whole vectors of a block. `varying` and `wanted` are constants, so each use is its own loop. */
INLINE void loop(const gibbs_block *block, setting how, energy_function energy, int traits, int varying, int wanted) {
    const bool has_shape = traits & HAS_SHAPE, is_residual = traits & IS_RESIDUAL;
    const real *y = block->arg[GIBBS_Y], *f = block->arg[GIBBS_F], *scales = block->arg[GIBBS_SCALE];
    const real *shapes = block->arg[GIBBS_SHAPE];
    real *value = block->value, *grad_f = block->grad[GIBBS_F];
    real *hess_f = block->hess[gibbs_pair(GIBBS_F, GIBBS_F)];
    const vec sign = splat(how.sign), counts = splat(how.normalised);
    vec shape = splat(how.fixed->shape), log_scale = splat(how.fixed->log_scale) * counts;
    divisor scale = {splat(1 / how.fixed->scale), splat(1), varying != ALL_FIXED};
    curve z = {splat(how.fixed->normaliser[0]), splat(how.fixed->normaliser[1]), splat(how.fixed->normaliser[2])};
    if (!how.normalised) z = (curve){0};

    for (int64_t i = 0, n = block->n; i + LANES <= n; i += LANES) {
        vec ys = load(y + i), fs = load(f + i);
        if (varying != ALL_FIXED) {
            vec s = load(scales + i);
            scale.boost = choose(lt(s, splat(REAL_MIN)), splat(0x1p60), splat(1));
            scale.inverse = 1 / (s * scale.boost);
            if (how.normalised) log_scale = vlog(s);
        }
        if (has_shape && varying == ALL_VARY) {
            shape = load(shapes + i);
            fs = choose(is_nan(shape), shape, fs);
            if (how.normalised)
                z = (curve){load(how.normaliser[0] + i), load(how.normaliser[1] + i), load(how.normaliser[2] + i)};
        }
        terms t = energy(ys, fs, scale, shape);
        vec inverse = divide(counts, scale);
        t.value += log_scale + z.value;
        t.grad[GIBBS_SCALE] += inverse;
        t.grad[GIBBS_SHAPE] += z.slope;
        HESS(SCALE, SCALE) -= inverse * inverse;
        HESS(SHAPE, SHAPE) += z.curve;
        if (wanted != VALUE && RARELY(any_lane(mask_not(is_finite(t.value))))) {
            /* An infinite y is outside the support. So is a class whose logit is masked. */
            mask outside = mask_not(is_finite(is_residual ? ys : ys + fs));
            t = set_derivatives(t, mask_and(outside, mask_not(is_finite(t.value))), splat(0));
            t = set_derivatives(t, is_nan(t.value), splat(NAN));
        }
        if (wanted <= HESS_F) {
            store(value + i, sign * t.value);
            if (wanted >= GRAD_F) store(grad_f + i, sign * t.grad[GIBBS_F]);
            if (wanted == HESS_F) store(hess_f + i, sign * HESS(F, F));
            continue;
        }
        store_if_wanted(value, i, sign * t.value);
#pragma GCC unroll 4
        for (int a = 0; a < N_ARGS; a++) store_if_wanted(block->grad[a], i, sign * t.grad[a]);
        if (wanted == EVERYTHING) {
#pragma GCC unroll 10
            for (int a = 0; a < N_PAIRS; a++) store_if_wanted(block->hess[a], i, sign * t.hess[a]);
        }
    }
}

typedef void loop_function(const gibbs_block *block, setting how, int varying, int wanted);

INLINE void choose_loop(const gibbs_block *block, setting how, energy_function energy, int traits, int varying,
                        int wanted) {
    const bool has_shape = traits & HAS_SHAPE;
#define LOOP(varying, wanted) loop(block, how, energy, traits, varying, wanted)
    if (varying == ALL_FIXED) {
        switch (wanted) {
            case VALUE: LOOP(ALL_FIXED, VALUE); return;
            case GRAD_F: LOOP(ALL_FIXED, GRAD_F); return;
            case HESS_F: LOOP(ALL_FIXED, HESS_F); return;
            case GRADS: LOOP(ALL_FIXED, GRADS); return;
            default: LOOP(ALL_FIXED, EVERYTHING); return;
        }
    }
    if (wanted == HESS_F || wanted == EVERYTHING) {
        if (varying == SCALE_VARIES && has_shape)
            LOOP(SCALE_VARIES, EVERYTHING);
        else
            LOOP(ALL_VARY, EVERYTHING);
    } else if (varying == SCALE_VARIES && has_shape) {
        LOOP(SCALE_VARIES, GRADS);
    } else {
        LOOP(ALL_VARY, GRADS);
    }
#undef LOOP
}

/* Applies a formula for log Z to n shapes. */
INLINE void tabulate_normaliser(curve formula(vec shape), int64_t n, const real *shapes, int order,
                                real result[3][GIBBS_BLOCK]) {
    for (int64_t i = 0; i < n; i += LANES) {
        vec shape = load_per_row(shapes + i, n - i);
        curve z = order ? formula(shape) : (curve){.value = formula(shape).value};
        store(result[0] + i, z.value);
        store(result[1] + i, z.slope);
        store(result[2] + i, z.curve);
    }
}

#endif
