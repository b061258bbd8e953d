/* The loops shared by every built-in loss on a scalar outcome. A loss supplies only its formulas. */
#ifndef GIBBS_LOOPS_H
#define GIBBS_LOOPS_H

#include "formula.h"
#include "tiles.h"

/* The scale and shape of the first sample, and what follows from them. The logs are 0 unless `normalised`. */
typedef struct {
    real scale, shape, log_scale, log_z[3];
    const real (*each)[GIBBS_BLOCK]; /* log_z per sample, if the shape varies */
    bool normalised;
    real sign;
} setting;

enum { IS_RESIDUAL = 1, HAS_SHAPE = 2 };
enum { ALL_FIXED, SCALE_VARIES, ALL_VARY };
enum { VALUE, GRAD_F, HESS_F, GRADS, EVERYTHING };

/* These are constants wherever a loop is inlined, so each use is a loop of its own. */
typedef struct {
    energy_function *energy;
    int traits, varying, wanted;
    bool careful;
} variant;

/* TOGETHER vectors go through a formula side by side, and STRIP through one pass before the next starts. */
enum { TOGETHER = 4, STRIP = 32, SHORTEST_RUN = TOGETHER * LANES, PREFETCH_AHEAD = 2048 / sizeof(real) };

/* A copy of what the loops read from a block, which their stores cannot be taken to change. */
typedef struct {
    const real *y, *f, *scale, *shape;
    real *value, *grad_f, *hess_f;
    setting how;
} operands;

/* The terms of the vector at index i, log Z's included. The value has its final sign, the derivatives not. */
INLINE terms terms_at(const operands *in, int64_t i, variant kind, pass *now) {
    const setting *how = &in->how;
    vec y = load(in->y + i), f = load(in->f + i), shape = splat(how->shape);
    vec log_scale = splat(how->log_scale), counts = splat(how->normalised);
    divisor scale = {splat(1 / how->scale), splat(1), kind.careful};
    curve z = {splat(how->log_z[0]), splat(how->log_z[1]), splat(how->log_z[2])};
    if (kind.varying != ALL_FIXED) {
        vec s = load(in->scale + i);
        if (kind.careful) scale.boost = choose(lt(s, splat(REAL_MIN)), splat(0x1p60), splat(1));
        scale.inverse = 1 / (s * scale.boost);
        if (kind.traits & IS_RESIDUAL) log_scale = counts * log_of(s, now);
    }
    if (kind.traits & HAS_SHAPE && kind.varying == ALL_VARY) {
        shape = load(in->shape + i);
        f = choose(is_nan(shape), shape, f);
        if (how->each) z = (curve){load(how->each[0] + i), load(how->each[1] + i), load(how->each[2] + i)};
    }
    terms t = kind.energy(y, f, scale, shape, now);
    if (kind.traits & IS_RESIDUAL) {
        vec inverse = divide(counts, scale);
        t.value = vfma(t.value, splat(how->sign), splat(how->sign) * (log_scale + z.value));
        t.grad[GIBBS_SCALE] += inverse;
        t.grad[GIBBS_SHAPE] += z.slope;
        HESS(SCALE, SCALE) -= inverse * inverse;
        HESS(SHAPE, SHAPE) += z.curve;
    } else {
        t.value = times_sign_of(t.value, splat(how->sign));
    }
    if (kind.careful) {
        /* An infinite y is outside the support. So is a class whose logit is masked. */
        mask outside = mask_not(is_finite(kind.traits & IS_RESIDUAL ? y : y + f));
        t = set_derivatives(t, mask_and(outside, mask_not(is_finite(t.value))), splat(0));
        t = set_derivatives(t, is_nan(t.value), splat(NAN));
    }
    return t;
}

INLINE int group_size(variant kind) { return kind.careful || kind.wanted == EVERYTHING ? 1 : TOGETHER; }

#define EACH_MEMBER _Pragma("GCC unroll 4") for (int member = 0; member < group_size(kind); member++)

INLINE void prefetch_group(const real *first, variant kind) {
    EACH_MEMBER {
        if (!kind.careful && member * GIBBS_VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(first + member * LANES + PREFETCH_AHEAD);
    }
}

INLINE void prefetch_inputs(const operands *in, int64_t first, variant kind) {
    prefetch_group(in->y + first, kind);
    prefetch_group(in->f + first, kind);
    if (kind.varying != ALL_FIXED) prefetch_group(in->scale + first, kind);
}

/* The compiler removes this for a formula that marks nothing as early. */
INLINE void start_group(const operands *in, int64_t first, variant kind, vec (*kept)[MOST_EARLY]) {
    pass now;
    EACH_MEMBER {
        now = (pass){.is_early = true, .kept = kept[member]};
        terms_at(in, first + member * LANES, kind, &now);
    }
    if (now.n_early) prefetch_inputs(in, first, kind);
}

#define STORE_GROUP(to, term)                                           \
    do {                                                                \
        prefetch_group((real *)(to) + first, kind);                     \
        EACH_MEMBER store((real *)(to) + first + member * LANES, term); \
    } while (0)
#define STORE_DERIVATIVE(to, term) STORE_GROUP(to, times_sign_of(all[member].term, splat(in->how.sign)))

/* Stores the terms that are wanted, and returns the sum of the values. */
INLINE vec finish_group(const gibbs_block *block, const operands *in, int64_t first, variant kind,
                        vec (*kept)[MOST_EARLY]) {
    terms all[TOGETHER];
    vec sum = splat(-0.0);
    pass now;
    EACH_MEMBER {
        now = (pass){.careful = kind.careful, .kept = kept[member]};
        all[member] = terms_at(in, first + member * LANES, kind, &now);
        sum += all[member].value;
    }
    if (!now.n_early) prefetch_inputs(in, first, kind);
    if (kind.wanted <= HESS_F || in->value) STORE_GROUP(in->value, all[member].value);
    if (kind.wanted == GRAD_F || kind.wanted == HESS_F) STORE_DERIVATIVE(in->grad_f, grad[GIBBS_F]);
    if (kind.wanted == HESS_F) STORE_DERIVATIVE(in->hess_f, hess[gibbs_pair(GIBBS_F, GIBBS_F)]);
#pragma GCC unroll 4
    for (int a = 0; a < N_ARGS; a++)
        if (kind.wanted >= GRADS && block->grad[a]) STORE_DERIVATIVE(block->grad[a], grad[a]);
#pragma GCC unroll 10
    for (int a = 0; a < N_PAIRS; a++)
        if (kind.wanted == EVERYTHING && block->hess[a]) STORE_DERIVATIVE(block->hess[a], hess[a]);
    return sum;
}

/* Returns false if a value may not be finite. The last group overlaps the one before, so n must be at least
 * SHORTEST_RUN. */
INLINE bool loop(const gibbs_block *block, const setting *how, variant kind) {
    const operands in = {block->arg[GIBBS_Y], block->arg[GIBBS_F], block->arg[GIBBS_SCALE],
                         block->arg[GIBBS_SHAPE], block->value, block->grad[GIBBS_F],
                         block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], *how};
    const int64_t n = block->n, group = group_size(kind) * LANES;
    vec kept[STRIP][MOST_EARLY], sum = splat(0);
    for (int64_t start = 0, end; start < n; start = end) {
        if (n - start < group) start = n - group;
        const int64_t n_groups = (n - start < STRIP * LANES ? n - start : STRIP * LANES) / group;
        end = start + n_groups * group;
#pragma GCC unroll 1
        for (int64_t i = kind.careful ? n_groups : 0; i < n_groups; i++)
            start_group(&in, start + i * group, kind, kept + i * group_size(kind));
#pragma GCC unroll 1
        for (int64_t i = 0; i < n_groups; i++)
            sum += finish_group(block, &in, start + i * group, kind, kept + i * group_size(kind));
    }
    return !any_lane(mask_not(is_finite(sum)));
}

INLINE void loop_carefully(const gibbs_block *block, const setting *how, energy_function energy, int traits) {
    loop(block, how, (variant){energy, traits, ALL_VARY, EVERYTHING, true});
}

INLINE bool loop_quickly(const gibbs_block *block, const setting *how, energy_function energy, int traits,
                         int varying, int wanted) {
#define LOOP(varying, wanted) loop(block, how, (variant){energy, traits, varying, wanted, false})
    if (varying == ALL_FIXED) {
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

typedef void loop_function(const gibbs_block *block, const setting *how, int varying, int wanted);

INLINE void run_loops(const gibbs_block *block, const setting *how, energy_function energy, int traits,
                      int varying, int wanted) {
    if (RARELY(!loop_quickly(block, how, energy, traits, varying, wanted)))
        loop_carefully(block, how, energy, traits);
}

/* log Z at scale 1, then its slope and curvature in the shape up to `order`; always in double. */
typedef void normaliser_function(int64_t n, const double *shape, int order, double result[3][GIBBS_BLOCK]);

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
