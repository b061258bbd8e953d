/* The mathematics of softmax, as passes over a stream of vectors.
 *
 * Along a long row the lanes are classes, and the caller folds them. Short rows are transposed, so that the
 * lanes are rows (`across`), as they always are in `conclude`. `rare` adds what a plain training step does
 * not need: the gradients in the temperature and in y, and the Hessian.
 *
 * The largest logit is left out of the sum of exponentials, so that log1p keeps a confident loss accurate.
 */
#include "softmax.h"
#include "tiles.h"
#include "vecmath.h"

/* Vectors that go through exp together, and elements after which a sum moves into double. */
enum { TOGETHER = 4, RUN = 16 * TOGETHER * LANES };

/* Sums over the classes, where gap = (logit - top) / temperature, e = exp(gap) and q is a probability in y.
 */
enum { E_BELOW_TOP, N_AT_TOP, E_TIMES_GAP, Q_TIMES_GAP, Q_BELOW_TOP, Q_AT_TOP, N_SUMS };

typedef struct {
    const real *logits, *probabilities;
    real *grad, *grad_y, *hess;
    int64_t length;
    const real *next_logits, *next_grad; /* prefetched, to keep memory busy */
    vec label, label_logit, inverse_scale, weight;
    mask ignored;
    /* Set by each pass for the next. */
    vec top, sums[N_SUMS];
    vec value, grad_scale, mass, others, share, log_total, to_gradient, at_target;
    mask silent;
} stream;

/* Runs the statements on each vector from `from` to `to`, with its index i and its `count` of valid lanes. */
#define EACH_VECTOR(from, to, ...)                                                      \
    do {                                                                                \
        int64_t i = (from);                                                             \
        _Pragma("GCC unroll 2")                                                         \
        for (const int64_t count = LANES, last = (to) - LANES; i <= last; i += LANES) { \
            __VA_ARGS__                                                                 \
        }                                                                               \
        if (!across && i < (to)) {                                                      \
            const int64_t count = (to) - i;                                             \
            __VA_ARGS__                                                                 \
        }                                                                               \
    } while (0)

INLINE vec load_or(const real *from, int64_t count, real padding) {
    return count == LANES ? load(from)
                          : choose(first_lanes(count), load_partial(from, count), splat(padding));
}

INLINE void find_top(stream *s, bool across) {
    const real *x = s->logits;
    vec a = splat(-INFINITY), b = a, c = a, d = a;
    int64_t done = 0;
    for (; done + 4 * LANES <= s->length; done += 4 * LANES) {
        a = vmax(load(x + done), a), b = vmax(load(x + done + LANES), b);
        c = vmax(load(x + done + 2 * LANES), c), d = vmax(load(x + done + 3 * LANES), d);
    }
    EACH_VECTOR(done, s->length, { a = vmax(load_or(x + i, count, -INFINITY), a); });
    a = vmax(vmax(a, b), vmax(c, d));
    s->top = across ? a : spread_max(a);
}

/* Where the lanes are rows. */
INLINE void find_top_and_label(stream *s) {
    vec top = splat(-INFINITY), to_label = s->label;
    bits label_logit = {0};
#pragma GCC unroll 2
    for (int64_t i = 0; i < s->length; i += LANES, to_label -= 1) {
        const vec x = load(s->logits + i);
        top = vmax(x, top), label_logit |= (bits)keep(eq(to_label, splat(0)), x);
    }
    s->top = top, s->label_logit = (vec)label_logit;
}

/* A count starts at 1 / REAL_EPSILON, where the lowest bit is worth 1. */
#ifdef HAS_MASK_REGISTERS
INLINE vec count_where(mask m, vec count) { return choose(m, count + 1, count); }
INLINE vec add_unless(mask m, vec sum, vec x) { return choose(m, sum, sum + x); }
#else
INLINE vec count_where(mask m, vec count) { return (vec)((bits)count - m); }
INLINE vec add_unless(mask m, vec sum, vec x) { return sum + drop(m, x); }
#endif

/* Exactly 0 at the top, even an infinite one. */
INLINE vec gap_of(vec logit, vec top, vec inverse_scale) {
    return keep(ne(logit, top), logit - top) * inverse_scale;
}

/* Without tables, exp is too long a chain to overlap with the next, and takes two passes. */
#if USES_TABLES
typedef vec exp_halfway;
INLINE exp_halfway start_exp(vec gap) { return gap; }
INLINE vec finish_exp(exp_halfway gap) { return vexp_nonpositive(gap); }
#else
typedef struct {
    vec r, raised;
} exp_halfway;

INLINE exp_halfway start_exp(vec gap) {
    const vec x = vmax(splat(EXP_FLOOR), gap), rounder = splat(1.5 / REAL_EPSILON + EXPONENT_BIAS + 64);
    const vec shifted = vfma(x, splat(LOG2_E), rounder), n = shifted - rounder;
    /* As a float, log 2 is ten times as accurate as a gap. */
    const bool is_one_step = GIBBS_BITS == 32 && GIBBS_VECTOR_BYTES == 32;
    const vec r = is_one_step ? vfma(n, splat(-LN2), x) : less_multiple_of_ln2(x, n);
    return (exp_halfway){r, (vec)((bits)shifted << MANTISSA_BITS)};
}

INLINE vec finish_exp(exp_halfway part) { return scaled_exp_near_zero(part.r, 0x1p-64) * part.raised; }
#endif

/* At an infinite top it gives NaN, which no sum takes in. */
INLINE exp_halfway start_class(vec logit, vec top, vec inverse_scale) {
    return start_exp((logit - top) * inverse_scale);
}

INLINE vec add_class(vec logit, const exp_halfway *started, vec q, vec top, vec inverse_scale,
                     vec sums[N_SUMS]) {
    const vec gap = gap_of(logit, top, inverse_scale), zero = splat(0);
    const vec e = finish_exp(USES_TABLES ? start_class(logit, top, inverse_scale) : *started);
    const mask at_top = eq(logit, top);
    sums[E_BELOW_TOP] = add_unless(at_top, sums[E_BELOW_TOP], e);
    sums[N_AT_TOP] = count_where(at_top, sums[N_AT_TOP]);
    sums[E_TIMES_GAP] += keep(gt(e, zero), e * gap);
    sums[Q_TIMES_GAP] += keep(ne(q, zero), q * gap);
    sums[Q_BELOW_TOP] += drop(at_top, q);
    sums[Q_AT_TOP] += keep(at_top, q);
    return e;
}

INLINE bool is_needed(int sum, bool soft, bool rare) {
    return sum <= N_AT_TOP || (sum == E_TIMES_GAP ? rare : soft);
}
#define EACH_NEEDED_SUM \
    _Pragma("GCC unroll 8") for (int sum = 0; sum < N_SUMS; sum++) if (is_needed(sum, soft, rare))

/* The sums, lane by lane, over the elements from `start` to `end`. */
INLINE void exponentiate_run(const stream *s, int64_t start, int64_t end, vec sums[N_SUMS], bool soft,
                             bool across) {
    const real *x = s->logits, *q = s->probabilities;
    const real *next_logits = s->next_logits, *next_grad = s->next_grad;
    const vec top = s->top, inverse_scale = s->inverse_scale;
    real *grad = s->grad;
#pragma GCC unroll 8
    for (int sum = 0; sum < N_SUMS; sum++) sums[sum] = splat(0);
    exp_halfway parts[RUN / LANES], *part = parts;
    if (!USES_TABLES && !any_lane(ne(inverse_scale, splat(1))))
        EACH_VECTOR(start, end, *part++ = start_exp(load_or(x + i, count, -INFINITY) - top););
    else if (!USES_TABLES)
        EACH_VECTOR(start, end, *part++ = start_class(load_or(x + i, count, -INFINITY), top, inverse_scale););
    sums[N_AT_TOP] = splat(1 / REAL_EPSILON);
    for (part = parts; start + TOGETHER * LANES <= end; start += TOGETHER * LANES) {
        vec e[TOGETHER];
#pragma GCC unroll 4
        for (int64_t m = 0, i = start; m < TOGETHER; m++, i += LANES) {
            const bool starts_line = m * GIBBS_VECTOR_BYTES % 64 == 0;
            if (starts_line) __builtin_prefetch(next_logits + i);
            if (starts_line && !across && !USES_TABLES) __builtin_prefetch(next_grad + i);
            e[m] = add_class(load(x + i), part++, soft ? load(q + i) : splat(0), top, inverse_scale, sums);
        }
#pragma GCC unroll 4
        for (int m = 0; m < TOGETHER; m++)
            if (grad) store(grad + start + m * LANES, e[m]);
    }
    EACH_VECTOR(start, end, {
        __builtin_prefetch(next_logits + i);
        const vec target = soft ? load_or(q + i, count, 0) : splat(0);
        const vec e = add_class(load_or(x + i, count, -INFINITY), part++, target, top, inverse_scale, sums);
        if (grad) store_per_row(grad + i, e, count);
    });
    sums[N_AT_TOP] -= 1 / REAL_EPSILON;
}

/* Takes the sums, lane by lane, and leaves the exponentials in the gradient. */
INLINE void exponentiate(stream *s, bool soft, bool across, bool rare) {
    double totals[N_SUMS] = {0};
    vec sums[N_SUMS] = {{0}};
    const bool is_one_run = across || s->length <= RUN;
    for (int64_t start = 0; start < s->length; start += RUN) {
        const int64_t end = is_one_run || start + RUN > s->length ? s->length : start + RUN;
        exponentiate_run(s, start, end, sums, soft, across);
        if (is_one_run) break;
        EACH_NEEDED_SUM totals[sum] += sum_lanes(sums[sum]);
    }
    EACH_NEEDED_SUM s->sums[sum] = is_one_run ? sums[sum] : keep(first_lanes(1), splat((real)totals[sum]));
}

/* From the sums to the value, and to the factors that the derivatives are made of. */
INLINE void conclude(stream *s, int target, bool rare) {
    const bool soft = target == GIBBS_PROBABILITIES;
    const vec top = s->top, n_top = s->sums[N_AT_TOP];
    vec others = s->sums[E_BELOW_TOP] + (n_top - 1);
    if (target == GIBBS_NO_TARGET) {
        s->value = top + vlog1p_in_range(others);
        return;
    }
    /* With every class masked, or two that are certain, there is no distribution. */
    const mask tied_at_infinity = mask_and(eq(top, splat(INFINITY)), gt(n_top, splat(1)));
    const mask undefined =
        mask_or(mask_or(eq(top, splat(-INFINITY)), tied_at_infinity), is_nan(s->inverse_scale));
    others = choose(undefined, splat(NAN), others);
    const vec log_total = vlog1p_in_range(others), share = 1 / (1 + others);
    const vec mass = soft ? s->sums[Q_BELOW_TOP] + s->sums[Q_AT_TOP] : splat(1);
    const vec target_gap = soft ? s->sums[Q_TIMES_GAP] : gap_of(s->label_logit, top, s->inverse_scale);
    const vec log_prob = vfma(-mass, log_total, target_gap);
    s->value = log_prob, s->mass = mass, s->others = others, s->share = share, s->log_total = log_total;

    /* Derivatives are 0 for a dropped row or an impossible target, and NaN with the value. */
    s->silent = mask_or(mask_or(s->ignored, eq(s->weight, splat(0))), eq(log_prob, splat(-INFINITY)));
    s->weight = choose(is_nan(log_prob), log_prob, s->weight);
    const vec gain = s->weight * s->inverse_scale;
    if (rare) s->grad_scale = drop(s->silent, gain * vfma(mass * share, s->sums[E_TIMES_GAP], -target_gap));
    s->to_gradient = -gain * mass * share;
    /* Target less probability at the top, where both may be nearly 1. */
    s->at_target = gain * (soft ? vfma(mass * share, others, -s->sums[Q_BELOW_TOP]) : share * others);
}

/* The derivatives of the vector at index i, which is the class `column` if the lanes are rows. */
INLINE void differentiate_vector(const stream *s, int64_t i, int64_t count, vec column, bool soft,
                                 bool across, bool rare) {
    const bool has_grad = !rare || s->grad;
    const vec x = load_or(s->logits + i, count, -INFINITY), gap = gap_of(x, s->top, s->inverse_scale);
    const vec raw = has_grad ? load_or(s->grad + i, count, 0) : finish_exp(start_exp(gap));
    const vec e = choose(eq(x, s->top), splat(1), raw);
    const vec gain = s->weight * s->inverse_scale;
    vec g = e * s->to_gradient;
    if (soft) {
        mask only_top = mask_and(eq(x, s->top), eq(s->sums[N_AT_TOP], splat(1)));
        g = choose(only_top, s->at_target, vfma(gain, load_or(s->probabilities + i, count, 0), g));
    } else if (across) {
        g = choose(eq(column, s->label), choose(eq(s->label_logit, s->top), s->at_target, g + gain), g);
    }
    if (has_grad) store_per_row(s->grad + i, drop(s->silent, g), count);
    if (rare && s->hess) {
        vec complement = s->share * choose(eq(x, s->top), s->others, 1 + s->others - e);
        vec hess = e * s->to_gradient * s->inverse_scale * complement;
        store_per_row(s->hess + i, drop(s->silent, hess), count);
    }
    if (rare && s->grad_y)
        store_per_row(s->grad_y + i, drop(s->silent, s->weight * (gap - s->log_total)), count);
}

/* Turns the stored exponentials into derivatives. */
INLINE void differentiate(const stream *restrict s, bool soft, bool across, bool rare) {
    real *grad = s->grad;
    if (!rare && !grad) return;
    const bool is_plain = !rare && !soft && !any_lane(mask_or(s->silent, mask_not(is_finite(s->top))));
    vec column = splat(0);
    if (is_plain && across) {
        const mask is_on_top = eq(s->label_logit, s->top);
        const vec factor = s->to_gradient, label = s->label, gain = s->weight * s->inverse_scale;
        const vec own_factor = drop(is_on_top, factor), own = choose(is_on_top, s->at_target, gain);
        const real *next_grad = s->next_grad;
#pragma GCC unroll 2
        for (int64_t i = 0, length = s->length; i < length; i += LANES, column += 1) {
            __builtin_prefetch(next_grad + i);
            const vec e = load(grad + i);
            store(grad + i, choose(eq(column, label), e * own_factor + own, e * factor));
        }
    } else if (is_plain) {
        const vec factor = s->to_gradient;
        const int64_t length = s->length;
        EACH_VECTOR(0, length, {
            if (USES_TABLES) __builtin_prefetch(s->next_grad + i); /* or else with the exponentials */
            store_per_row(grad + i, load_or(grad + i, count, 0) * factor, count);
        });
    } else
        EACH_VECTOR(0, s->length, {
            __builtin_prefetch(s->next_grad + i);
            differentiate_vector(s, i, count, column, soft, across, rare);
            column += 1;
        });
    if (!soft && !across && grad && !any_lane(s->silent)) {
        real *at_label = grad + (int64_t)s->label[0];
        const bool is_on_top = s->label_logit[0] == s->top[0];
        *at_label = is_on_top ? s->at_target[0] : *at_label + s->weight[0] * s->inverse_scale[0];
    }
}
