/* The loops shared by every built-in loss on a scalar outcome. A loss supplies only its formulas. */
#ifndef GIBBS_POINTWISE_H
#define GIBBS_POINTWISE_H

/* A formula need not use all of its arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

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

/* Unless `careful`, a formula may skip its rare cases, as long as its value is then not finite: the block is
 * run again with care. In all other lanes the two must agree to the bit. */
typedef terms energy_function(vec y, vec f, divisor scale, vec shape, bool careful);
/* log Z at scale 1, then its slope and curvature in the shape up to `order`; always in double. */
typedef void normaliser_function(int64_t n, const double *shape, int order, double result[3][GIBBS_BLOCK]);

INLINE vec log_of(vec x, bool careful) {
    return careful ? vlog(x) : choose(is_normal(x), log_of_normal(x, splat(EXPONENT_BIAS)), splat(NAN));
}

INLINE terms set_derivatives(terms t, mask where, vec with) {
#pragma GCC unroll 4
    for (int i = 0; i < N_ARGS; i++) t.grad[i] = choose(where, with, t.grad[i]);
#pragma GCC unroll 10
    for (int i = 0; i < N_PAIRS; i++) t.hess[i] = choose(where, with, t.hess[i]);
    return t;
}

/* The scale and shape of the first sample, and what follows from them. The logs are 0 unless `normalised`. */
typedef struct {
    real scale, shape, log_scale, log_z[3];
    const real (*each)[GIBBS_BLOCK]; /* log_z per sample, if the shape varies */
    bool normalised;
    real sign;
} setting;

/* How many vectors go through a formula together. The leanest loops take more, if there are 32 registers. */
enum { TOGETHER = 4, MOST_TOGETHER = GIBBS_VECTOR_BYTES == 64 ? 8 : 4 };
enum { SHORTEST_RUN = TOGETHER * LANES, PREFETCH_AHEAD = 2048 / sizeof(real) };
enum { IS_RESIDUAL = 1, HAS_SHAPE = 2 };
enum { ALL_FIXED, SCALE_VARIES, ALL_VARY };
enum { VALUE, GRAD_F, HESS_F, GRADS, EVERYTHING };

/* The terms of the vector at index i, log Z's included. The value has its final sign, the derivatives not. */
INLINE terms terms_at(const real *const *args, int64_t i, const setting *how, energy_function energy,
                      int traits, int varying, bool careful) {
    vec y = load(args[GIBBS_Y] + i), f = load(args[GIBBS_F] + i), shape = splat(how->shape);
    vec log_scale = splat(how->log_scale), counts = splat(how->normalised);
    divisor scale = {splat(1 / how->scale), splat(1), careful};
    curve z = {splat(how->log_z[0]), splat(how->log_z[1]), splat(how->log_z[2])};
    if (varying != ALL_FIXED) {
        vec s = load(args[GIBBS_SCALE] + i);
        if (careful) scale.boost = choose(lt(s, splat(REAL_MIN)), splat(0x1p60), splat(1));
        scale.inverse = 1 / (s * scale.boost);
        if (traits & IS_RESIDUAL) log_scale = counts * log_of(s, careful);
    }
    if (traits & HAS_SHAPE && varying == ALL_VARY) {
        shape = load(args[GIBBS_SHAPE] + i);
        f = choose(is_nan(shape), shape, f);
        if (how->each) z = (curve){load(how->each[0] + i), load(how->each[1] + i), load(how->each[2] + i)};
    }
    terms t = energy(y, f, scale, shape, careful);
    if (traits & IS_RESIDUAL) {
        vec inverse = divide(counts, scale);
        t.value = vfma(t.value, splat(how->sign), splat(how->sign) * (log_scale + z.value));
        t.grad[GIBBS_SCALE] += inverse;
        t.grad[GIBBS_SHAPE] += z.slope;
        HESS(SCALE, SCALE) -= inverse * inverse;
        HESS(SHAPE, SHAPE) += z.curve;
    } else {
        t.value *= how->sign;
    }
    if (careful) {
        /* An infinite y is outside the support. So is a class whose logit is masked. */
        mask outside = mask_not(is_finite(traits & IS_RESIDUAL ? y : y + f));
        t = set_derivatives(t, mask_and(outside, mask_not(is_finite(t.value))), splat(0));
        t = set_derivatives(t, is_nan(t.value), splat(NAN));
    }
    return t;
}

/* Returns whether every value was finite. The last three arguments are constants, so each use is its own
 * loop.
 *
 * A formula is one long chain of dependent steps, so several vectors go through it together, without a
 * branch, for the compiler to interleave. The last group overlaps the one before, so n must be at least
 * SHORTEST_RUN. */
INLINE bool loop(const gibbs_block *block, const setting *given, energy_function energy, int traits,
                 int varying, int wanted, bool careful) {
    const int group = careful || wanted == EVERYTHING ? 1 : wanted <= GRAD_F ? MOST_TOGETHER : TOGETHER;
    const setting how = *given;
    const real *const args[] = {block->arg[0], block->arg[1], block->arg[2], block->arg[3]};
    real *value = block->value, *grad_f = block->grad[GIBBS_F],
         *hess_f = block->hess[gibbs_pair(GIBBS_F, GIBBS_F)];
    const vec sign = splat(how.sign);
    vec poison = splat(0);
    for (int64_t next = 0, last = block->n - group * LANES; next < last + group * LANES;
         next += group * LANES) {
        const int64_t first = next < last ? next : last;
        terms all[MOST_TOGETHER];
#pragma GCC unroll 8
        for (int member = 0; member < group; member++) {
            if (!careful && member * GIBBS_VECTOR_BYTES % 64 == 0) {
                const int64_t ahead = first + member * LANES + PREFETCH_AHEAD;
                __builtin_prefetch(args[GIBBS_Y] + ahead), __builtin_prefetch(args[GIBBS_F] + ahead);
                if (varying != ALL_FIXED) __builtin_prefetch(args[GIBBS_SCALE] + ahead);
            }
            all[member] = terms_at(args, first + member * LANES, &how, energy, traits, varying, careful);
            poison = vfma(all[member].value, splat(0), poison);
        }
#define STORE(to, term)                                                                \
    _Pragma("GCC unroll 8") for (int m = 0; m < group; m++) {                          \
        real *at = (real *)(to) + first + m * LANES;                                   \
        if (m * GIBBS_VECTOR_BYTES % 64 == 0) __builtin_prefetch(at + PREFETCH_AHEAD); \
        store(at, all[m].term);                                                        \
    }
        if (wanted <= HESS_F || value) STORE(value, value);
        if (wanted == GRAD_F || wanted == HESS_F) STORE(grad_f, grad[GIBBS_F] * sign);
        if (wanted == HESS_F) STORE(hess_f, hess[gibbs_pair(GIBBS_F, GIBBS_F)] * sign);
#pragma GCC unroll 4
        for (int a = 0; a < N_ARGS; a++)
            if (wanted >= GRADS && block->grad[a]) STORE(block->grad[a], grad[a] * sign);
#pragma GCC unroll 10
        for (int a = 0; a < N_PAIRS; a++)
            if (wanted == EVERYTHING && block->hess[a]) STORE(block->hess[a], hess[a] * sign);
    }
    return !any_lane(is_nan(poison));
}

typedef void loop_function(const gibbs_block *block, const setting *how, int varying, int wanted);

INLINE bool run_quickly(const gibbs_block *block, const setting *how, energy_function energy, int traits,
                        int varying, int wanted) {
#define LOOP(varying, wanted) loop(block, how, energy, traits, varying, wanted, false)
    if (varying == ALL_FIXED) {
        if (wanted <= GRAD_F && block->n < MOST_TOGETHER * LANES) wanted = GRADS;
        switch (wanted) {
            case VALUE: return LOOP(ALL_FIXED, VALUE);
            case GRAD_F: return LOOP(ALL_FIXED, GRAD_F);
            case HESS_F: return LOOP(ALL_FIXED, HESS_F);
            case GRADS: return LOOP(ALL_FIXED, GRADS);
            default: return LOOP(ALL_FIXED, EVERYTHING);
        }
    }
    const bool second_order = wanted == HESS_F || wanted == EVERYTHING;
    if (varying == SCALE_VARIES && traits & HAS_SHAPE)
        return second_order ? LOOP(SCALE_VARIES, EVERYTHING) : LOOP(SCALE_VARIES, GRADS);
    return second_order ? LOOP(ALL_VARY, EVERYTHING) : LOOP(ALL_VARY, GRADS);
#undef LOOP
}

INLINE void run_loops(const gibbs_block *block, const setting *how, energy_function energy, int traits,
                      int varying, int wanted) {
    if (RARELY(!run_quickly(block, how, energy, traits, varying, wanted)))
        loop(block, how, energy, traits, ALL_VARY, EVERYTHING, true);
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
