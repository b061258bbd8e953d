#include "logits.h"

#include "../tiles.h"
#include "../vecmath.h"
#include "power_of_two.h"

/* Rows up to this long are transposed, and worked on LANES at a time. */
#define NARROW 64
/* Vectors that are added in `real` before their sum moves to double. */
#define RUN 64
_Static_assert(NARROW <= RUN, "a short row is one run");
#define PREFETCH_DISTANCE (8192 / (int64_t)sizeof(real))

typedef double wide __attribute__((vector_size(LANES * sizeof(double))));

/* The logits of one row, or those of LANES rows `across` the lanes. The formulas below serve both. */
typedef struct {
    const real *q, *p;
    int64_t length;
    int64_t next; /* from a logit to the same one of the next row */
    bool across;
    vec q_temperature, p_temperature;
} logits;

/* The largest logits so far, and the largest of q's in a class that p masks. */
typedef struct {
    vec q, p, lost;
} tops;

typedef struct {
    vec q_top, p_top, q_factor, p_factor;
    vec q_rest, p_rest; /* the sums of exp(logit - top), less the 1 of the top itself */
    vec mean;           /* under q, of what the quantity needs */
} moments;

typedef struct {
    vec q, p, mean, ties;
} sums;

/* A partial vector is filled with masked classes. */
INLINE vec fetch(const real *from, int64_t count) {
    if (count >= LANES) return load(from);
    return choose(first_lanes(count), load_partial(from, count), splat(-INFINITY));
}

#define ADD_RUN(total, run) (total += __builtin_convertvector(run, wide))

INLINE vec finish_sum(const wide *total, bool across) {
    vec sum = __builtin_convertvector(*total, vec);
    return across ? sum : spread_sum(sum);
}

INLINE int64_t end_of_run(int64_t start, int64_t length) {
    return start + RUN * LANES < length ? start + RUN * LANES : length;
}

INLINE vec exponent_of(vec below_top, vec factor) { return below_top * (factor * splat(LOG2_E)); }
INLINE vec weight(vec below_top, vec factor) { return power_of_two(exponent_of(below_top, factor)); }

INLINE tops no_tops(void) { return (tops){splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)}; }

INLINE void raise_tops(tops *top, const logits *rows, int64_t at, int64_t count, int quantity) {
    vec q = fetch(rows->q + at, count);
    top->q = vmax(q, top->q);
    if (quantity == GIBBS_ENTROPY) return;
    vec p = fetch(rows->p + at, count);
    top->p = vmax(p, top->p);
    top->lost = choose(eq(p, splat(-INFINITY)), vmax(q, top->lost), top->lost);
}

INLINE tops find_tops(const logits *rows, int quantity) {
    tops top = no_tops();
    for (int64_t j = 0; j < rows->length; j += LANES) raise_tops(&top, rows, j, rows->length - j, quantity);
    return top;
}

/* The entropies need the rest apart from the top, to keep a tiny value for a confident row. KL does not. */
INLINE void add_classes(sums *sum, const logits *rows, const moments *row, int64_t at, int64_t count,
                        int quantity) {
    const vec zero = splat(0);
    vec a = fetch(rows->q + at, count) - row->q_top, b = a;
    vec exponent = exponent_of(a, row->q_factor), q = power_of_two(exponent), p = q;
    if (quantity == GIBBS_ENTROPY) {
        sum->mean = vfma(q, vmax(splat(EXP2_FLOOR), exponent), sum->mean);
    } else {
        b = fetch(rows->p + at, count) - row->p_top;
        p = weight(b, row->p_factor);
        vec term = quantity == GIBBS_KL ? vfma(a, -(rows->p_temperature / rows->q_temperature), b) : b;
        sum->mean = choose(gt(q, zero), vfma(q, term, sum->mean), sum->mean);
        sum->q += q;
    }
    if (quantity == GIBBS_KL) {
        sum->p += p;
    } else {
        mask is_top = eq(b, zero);
        sum->p = choose(is_top, sum->p, sum->p + p);
        sum->ties = choose(is_top, sum->ties + 1, sum->ties);
    }
}

/* The next row's tops are found on the way: reading it from memory hides behind the exponentials. */
INLINE sums sum_run(const logits *rows, const moments *row, int64_t start, tops *next, int quantity) {
    sums sum = {splat(0), splat(0), splat(0), splat(0)};
    int64_t j = start, end = end_of_run(start, rows->length);
    for (; j + LANES <= end; j += LANES) {
        add_classes(&sum, rows, row, j, LANES, quantity);
        if (rows->across) continue;
        raise_tops(next, rows, j + rows->next, LANES, quantity);
        __builtin_prefetch(rows->q + j + rows->length + PREFETCH_DISTANCE);
        if (quantity != GIBBS_ENTROPY) __builtin_prefetch(rows->p + j + rows->length + PREFETCH_DISTANCE);
    }
    if (!rows->across && j < end) {
        add_classes(&sum, rows, row, j, end - j, quantity);
        raise_tops(next, rows, j + rows->next, end - j, quantity);
    }
    return sum;
}

/* Lane by lane. */
INLINE sums sum_classes(const logits *rows, const moments *row, tops *next, int quantity) {
    if (rows->across || rows->length <= RUN * LANES) return sum_run(rows, row, 0, next, quantity);
    wide q = {0}, p = {0}, mean = {0}, ties = {0};
    for (int64_t start = 0; start < rows->length; start += RUN * LANES) {
        sums run = sum_run(rows, row, start, next, quantity);
        ADD_RUN(q, run.q), ADD_RUN(p, run.p), ADD_RUN(mean, run.mean), ADD_RUN(ties, run.ties);
    }
    return (sums){finish_sum(&q, true), finish_sum(&p, true), finish_sum(&mean, true),
                  finish_sum(&ties, true)};
}

/* The quantity for LANES rows, and which rows are a KL that has lost digits to cancellation. */
INLINE vec conclude(moments *row, const sums *sum, vec lost, mask *cancels, int quantity) {
    row->p_rest = sum->p + (quantity == GIBBS_KL ? splat(-1) : sum->ties - 1);
    row->q_rest = quantity == GIBBS_ENTROPY ? row->p_rest : sum->q - 1;
    row->mean = sum->mean / (1 + row->q_rest) * (quantity == GIBBS_ENTROPY ? splat(LN2) : row->p_factor);
    vec log_sum = quantity == GIBBS_KL ? vlog((1 + row->p_rest) / (1 + row->q_rest)) : vlog1p(row->p_rest);
    vec value = log_sum - row->mean;
    value = choose(mask_and(gt(lost, splat(-INFINITY)), mask_not(is_nan(value))), splat(INFINITY), value);
    *cancels = lt(16 * value, 1 + vabs(log_sum) + vabs(row->mean));
    return value;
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

/* KL = log E exp(x) - E x for x = log(p / q) + any constant. With the one that makes E x vanish, this is a
 * sum of terms exp(x) - 1 - x >= 0, which keeps its relative accuracy however close q is to p. */
INLINE vec small_divergence(const logits *rows, const moments *found) {
    const vec zero = splat(0), p_scale = vexp(-found->mean);
    const vec gap = (rows->q_temperature - rows->p_temperature) * found->q_factor;
    const mask alike = lt(vabs(gap), splat(0.25));
    wide remainder_total = {0}, mean_total = {0};
    for (int64_t start = 0; start < rows->length; start += RUN * LANES) {
        vec remainder_sum = zero, mean_sum = zero;
        for (int64_t j = start, end = end_of_run(start, rows->length); j < end; j += LANES) {
            vec a_lost, a = exact_difference(fetch(rows->q + j, end - j), found->q_top, &a_lost);
            vec b_lost, b = exact_difference(fetch(rows->p + j, end - j), found->p_top, &b_lost);
            vec q = weight(a, found->q_factor);
            vec x = choose(alike, vfma(a, gap, (b - a) + (b_lost - a_lost)) * found->p_factor,
                           b * found->p_factor - a * found->q_factor);
            mask present = gt(q, zero);
            x = keep(present, x - found->mean);
            vec term = q * exp_remainder(x);
            mask far = mask_or(gt(vabs(x), splat(2 * LN2)), mask_not(present));
            if (any_lane(far))
                term = choose(far, weight(b, found->p_factor) * p_scale - vfma(q, x, q), term);
            remainder_sum += term;
            mean_sum = vfma(q, x, mean_sum);
        }
        ADD_RUN(remainder_total, remainder_sum), ADD_RUN(mean_total, mean_sum);
    }
    vec remainder = finish_sum(&remainder_total, rows->across) / (1 + found->q_rest);
    vec mean = finish_sum(&mean_total, rows->across) / (1 + found->q_rest), excess = remainder + mean;
    vec small = remainder + log1p_minus_x_near_zero(excess);
    return vmax(splat(0), choose(lt(excess, splat(0.4)), small, vlog1p(excess) - mean));
}

/* The logits (0, f), moved so that the larger is 0: an infinite f then masks the other class. */
INLINE void two_classes(const real *f, int64_t n_rows, vec *columns) {
    vec logit = load_per_row(f, n_rows);
    columns[0] = vmin(splat(0), -logit);
    columns[1] = vmin(splat(0), logit);
}

INLINE void short_rows(const gibbs_logits *all, int quantity) {
    const real *q = all->q, *p = all->p;
    const real *q_temperature = all->q_temperature, *p_temperature = all->p_temperature;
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
        tops top = find_tops(&rows, quantity);
        moments row = {.q_top = top.q, .p_top = top.p, .q_factor = 1 / rows.q_temperature,
                       .p_factor = 1 / rows.p_temperature};
        sums sum = sum_classes(&rows, &row, &top, quantity);
        mask cancels;
        vec value = conclude(&row, &sum, top.lost, &cancels, quantity);
        if (quantity == GIBBS_KL && any_lane(cancels))
            value = choose(cancels, small_divergence(&rows, &row), value);
        store_per_row((real *)all->value + i, value, left);
    }
}

INLINE logits row_at(const gibbs_logits *all, int64_t i) {
    const real *q = all->q, *p = all->p;
    const real *q_temperature = all->q_temperature, *p_temperature = all->p_temperature;
    const int64_t width = all->width;
    return (logits){q + i * width, p + i * width, width, i + 1 < all->n ? width : 0, false,
                    splat(q_temperature[i]), splat(p_temperature[i])};
}

INLINE moments in_every_lane(const moments *tile, int lane) {
    return (moments){splat(tile->q_top[lane]), splat(tile->p_top[lane]), splat(tile->q_factor[lane]),
                     splat(tile->p_factor[lane]), splat(tile->q_rest[lane]), splat(tile->p_rest[lane]),
                     splat(tile->mean[lane])};
}

/* Rows are summed one by one, but concluded LANES at a time, so that none waits for a logarithm. */
INLINE void long_rows(const gibbs_logits *all, int quantity) {
    logits row = row_at(all, 0);
    tops top = find_tops(&row, quantity);
    for (int64_t first = 0; first < all->n; first += LANES) {
        const int count = (int)at_most_lanes(all->n - first);
        moments tile = {.q_factor = 1 / load_per_row((const real *)all->q_temperature + first, count),
                        .p_factor = 1 / load_per_row((const real *)all->p_temperature + first, count)};
        vec q[LANES], p[LANES], mean[LANES], ties[LANES], lost = splat(-INFINITY);
        for (int i = count; i < LANES; i++) q[i] = p[i] = mean[i] = ties[i] = splat(1);
        for (int i = 0; i < count; i++) {
            const mask own = eq(lane_numbers(), splat(i));
            moments one = {.q_top = spread_max(top.q), .p_top = spread_max(top.p),
                           .q_factor = splat(tile.q_factor[i]), .p_factor = splat(tile.p_factor[i])};
            tile.q_top = choose(own, one.q_top, tile.q_top), tile.p_top = choose(own, one.p_top, tile.p_top);
            if (RARELY(any_lane(gt(top.lost, splat(-INFINITY))))) lost = drop(own, lost);
            row = row_at(all, first + i), top = no_tops();
            sums sum = sum_classes(&row, &one, &top, quantity);
            q[i] = sum.q, p[i] = sum.p, mean[i] = sum.mean, ties[i] = sum.ties;
        }
        sums sum = {sum_each(q), sum_each(p), sum_each(mean), sum_each(ties)};
        mask cancels;
        real *value = (real *)all->value + first;
        store_per_row(value, conclude(&tile, &sum, lost, &cancels, quantity), count);
        const vec redo = keep(cancels, splat(1));
        for (int i = 0; quantity == GIBBS_KL && i < count; i++) {
            if (!redo[i]) continue;
            const moments one = in_every_lane(&tile, i);
            row = row_at(all, first + i);
            value[i] = small_divergence(&row, &one)[0];
        }
    }
}

INLINE void all_rows(const gibbs_logits *all, int quantity) {
    if (all->n == 0) return;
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
