#include "logits.h"

#include "../tiles.h"
#include "../vecmath.h"

/* Rows up to this long are transposed, and worked on LANES at a time. */
#define NARROW 64
/* Vectors that are added in `real` before their sum moves to double. */
#define RUN 16

typedef double wide __attribute__((vector_size(LANES * sizeof(double))));

/* The logits of one row, or those of LANES rows `across` the lanes. The formulas below serve both. */
typedef struct {
    const real *q, *p;
    int64_t length;
    int64_t ahead; /* from a logit to the one to prefetch */
    bool across;
    vec q_temperature, p_temperature;
} logits;

typedef struct {
    vec q_top, p_top, q_factor, p_factor;
    vec q_rest, p_rest; /* the sums of exp(logit - top), less the 1 of the top itself */
    vec mean;           /* under q, of what the quantity needs */
    mask unsupported;   /* p masks a class that q does not */
} moments;

/* The last, partial vector of a row is filled with masked classes. */
INLINE vec fetch(const real *from, int64_t at, int64_t length) {
    if (RARELY(length - at < LANES))
        return choose(first_lanes(length - at), load_partial(from + at, length - at), splat(-INFINITY));
    return load(from + at);
}

#define ADD_RUN(total, run) (total += __builtin_convertvector(run, wide))

INLINE vec finish_sum(const wide *total, bool across) {
    vec sum = __builtin_convertvector(*total, vec);
    return across ? sum : spread_sum(sum);
}

INLINE int64_t end_of_run(int64_t start, int64_t length) {
    return start + RUN * LANES < length ? start + RUN * LANES : length;
}

INLINE void find_tops(const logits *rows, int quantity, moments *found) {
    const vec none = splat(-INFINITY);
    vec q_top = none, p_top = none, lost = none;
    for (int64_t j = 0; j < rows->length; j += LANES) {
        vec q = fetch(rows->q, j, rows->length);
        q_top = vmax(q, q_top);
        if (quantity == GIBBS_ENTROPY) continue;
        vec p = fetch(rows->p, j, rows->length);
        p_top = vmax(p, p_top);
        lost = vmax(choose(eq(p, none), q, none), lost);
    }
    found->q_top = rows->across ? q_top : spread_max(q_top);
    found->p_top = rows->across ? p_top : spread_max(p_top);
    found->unsupported = gt(rows->across ? lost : spread_max(lost), none);
}

/* The entropies need the rest apart from the top, to keep a tiny value for a confident row. KL does not. */
INLINE moments find_moments(const logits *rows, int quantity) {
    const vec zero = splat(0), one = splat(1);
    moments found = {.q_factor = 1 / rows->q_temperature, .p_factor = 1 / rows->p_temperature};
    find_tops(rows, quantity, &found);
    wide q_total = {0}, p_total = {0}, mean_total = {0}, ties_total = {0};
    for (int64_t start = 0; start < rows->length; start += RUN * LANES) {
        vec q_sum = zero, p_sum = zero, mean_sum = zero, ties = zero;
        for (int64_t j = start, end = end_of_run(start, rows->length); j < end; j += LANES) {
            __builtin_prefetch(rows->q + j + rows->ahead);
            vec a = (fetch(rows->q, j, rows->length) - found.q_top) * found.q_factor, b = a;
            vec q = vexp_nonpositive(a), p = q;
            if (quantity != GIBBS_ENTROPY) {
                __builtin_prefetch(rows->p + j + rows->ahead);
                b = (fetch(rows->p, j, rows->length) - found.p_top) * found.p_factor;
                p = vexp_nonpositive(b);
                q_sum += q;
            }
            if (quantity == GIBBS_KL) {
                p_sum += p;
            } else {
                mask top = eq(b, zero);
                p_sum += drop(top, p);
                ties += keep(top, one);
            }
            mean_sum = vfma(q, keep(gt(q, zero), quantity == GIBBS_KL ? b - a : b), mean_sum);
        }
        ADD_RUN(q_total, q_sum), ADD_RUN(p_total, p_sum), ADD_RUN(mean_total, mean_sum), ADD_RUN(ties_total, ties);
    }
    found.p_rest = finish_sum(&p_total, rows->across);
    found.p_rest += quantity == GIBBS_KL ? -one : finish_sum(&ties_total, rows->across) - 1;
    found.q_rest = quantity == GIBBS_ENTROPY ? found.p_rest : finish_sum(&q_total, rows->across) - 1;
    found.mean = finish_sum(&mean_total, rows->across) / (1 + found.q_rest);
    return found;
}

/* x - y, and what its rounding lost. */
INLINE vec exact_difference(vec x, vec y, vec *lost) {
    vec difference = x - y, part = difference - x;
    *lost = (x - (difference - part)) - (y + part);
    return difference;
}

/* exp(x) - 1 - x without cancellation, for |x| <= 2 ln 2. */
INLINE vec exp_remainder(vec x) {
    vec r = x * splat(0.25), remainder = r * r * POLYNOMIAL(r, EXP_REMAINDER);
    for (int doubling = 0; doubling < 2; doubling++, r += r)
        remainder = vfma(r + remainder, r + remainder, remainder + remainder);
    return remainder;
}

/* KL = log E exp(x) - E x for x = log(p / q) + any constant. With the constant that makes E x vanish, this is a
 * sum of terms exp(x) - 1 - x >= 0, which keeps its relative accuracy however close q is to p. */
INLINE vec small_divergence(const logits *rows, const moments *found) {
    const vec zero = splat(0), p_scale = vexp(-found->mean);
    const vec gap = (rows->q_temperature - rows->p_temperature) * found->q_factor;
    const mask alike = lt(vabs(gap), splat(0.25));
    wide remainder_total = {0}, mean_total = {0};
    for (int64_t start = 0; start < rows->length; start += RUN * LANES) {
        vec remainder_sum = zero, mean_sum = zero;
        for (int64_t j = start, end = end_of_run(start, rows->length); j < end; j += LANES) {
            vec a_lost, a = exact_difference(fetch(rows->q, j, rows->length), found->q_top, &a_lost);
            vec b_lost, b = exact_difference(fetch(rows->p, j, rows->length), found->p_top, &b_lost);
            vec q = vexp_nonpositive(a * found->q_factor);
            vec x = choose(alike, vfma(a, gap, (b - a) + (b_lost - a_lost)) * found->p_factor,
                           b * found->p_factor - a * found->q_factor);
            mask present = gt(q, zero);
            x = keep(present, x - found->mean);
            vec term = q * exp_remainder(x);
            mask far = mask_or(gt(vabs(x), splat(2 * LN2)), mask_not(present));
            if (any_lane(far))
                term = choose(far, vexp_nonpositive(b * found->p_factor) * p_scale - vfma(q, x, q), term);
            remainder_sum += term;
            mean_sum = vfma(q, x, mean_sum);
        }
        ADD_RUN(remainder_total, remainder_sum), ADD_RUN(mean_total, mean_sum);
    }
    vec remainder = finish_sum(&remainder_total, rows->across) / (1 + found->q_rest);
    vec mean = finish_sum(&mean_total, rows->across) / (1 + found->q_rest), excess = remainder + mean;
    return choose(lt(excess, splat(0.4)), remainder + log1p_minus_x_near_zero(excess), vlog1p(excess) - mean);
}

INLINE vec divergence(const logits *rows, int quantity) {
    moments found = find_moments(rows, quantity);
    vec log_sum = quantity == GIBBS_KL ? vlog((1 + found.p_rest) / (1 + found.q_rest)) : vlog1p(found.p_rest);
    vec value = log_sum - found.mean;
    if (quantity == GIBBS_KL) {
        mask cancels = lt(16 * value, 1 + vabs(log_sum) + vabs(found.mean));
        if (any_lane(cancels)) value = choose(cancels, vmax(splat(0), small_divergence(rows, &found)), value);
    }
    return choose(mask_and(found.unsupported, mask_not(is_nan(value))), splat(INFINITY), value);
}

/* The logits (0, f), moved so that the larger is 0: an infinite f then masks the other class. */
INLINE void two_classes(const real *f, int64_t n_rows, vec *columns) {
    vec logit = load_per_row(f, n_rows);
    columns[0] = vmin(splat(0), -logit);
    columns[1] = vmin(splat(0), logit);
}

INLINE void short_rows(const gibbs_logits *all, int quantity) {
    const real *q = all->q, *p = all->p, *q_temperature = all->q_temperature, *p_temperature = all->p_temperature;
    const int64_t width = all->width;
    vec q_columns[NARROW], p_columns[NARROW];
    for (int64_t i = 0; i < all->n; i += LANES) {
        const int64_t left = all->n - i;
        if (width == 0) {
            two_classes(q + i, left, q_columns);
            two_classes(p + i, left, p_columns);
        } else {
            rows_to_columns(q + i * width, left, width, q_columns);
            if (quantity != GIBBS_ENTROPY) rows_to_columns(p + i * width, left, width, p_columns);
        }
        logits rows = {(const real *)q_columns, (const real *)p_columns, (width ? width : 2) * LANES, 0, true,
                       load_per_row(q_temperature + i, left), load_per_row(p_temperature + i, left)};
        store_per_row((real *)all->value + i, divergence(&rows, quantity), left);
    }
}

INLINE void long_rows(const gibbs_logits *all, int quantity) {
    const real *q = all->q, *p = all->p, *q_temperature = all->q_temperature, *p_temperature = all->p_temperature;
    const int64_t width = all->width;
    for (int64_t i = 0; i < all->n; i++) {
        logits row = {q + i * width, p + i * width, width, width, false, splat(q_temperature[i]), splat(p_temperature[i])};
        ((real *)all->value)[i] = divergence(&row, quantity)[0];
    }
}

INLINE void all_rows(const gibbs_logits *all, int quantity) {
    if (all->width <= NARROW)
        short_rows(all, quantity);
    else
        long_rows(all, quantity);
}

void TARGET(gibbs_logit_divergence)(const gibbs_logits *all) {
    if (all->quantity == GIBBS_ENTROPY)
        all_rows(all, GIBBS_ENTROPY);
    else if (all->quantity == GIBBS_CROSS_ENTROPY)
        all_rows(all, GIBBS_CROSS_ENTROPY);
    else
        all_rows(all, GIBBS_KL);
}
