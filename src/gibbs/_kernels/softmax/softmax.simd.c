/* Three passes over a row: its largest logit; the exponentials, stored into the gradient; their rescaling.
 *
 * The passes see a stream of vectors. Along a long row the lanes are classes, and are folded after each pass.
 * Short rows are transposed, so that the lanes are rows (`across`) and nothing needs folding.
 *
 * The largest logit is left out of the sum of exponentials, so that log1p keeps a confident loss accurate.
 */
#include "softmax.h"

#include "tiles.h"
#include "vecmath.h"

enum {
    MOST_ACROSS = 64,
    /* Sums move into double after this many vectors. */
    RUN = 16 * LANES,
};

typedef struct {
    const real *logits, *probabilities;
    real *grad, *grad_y, *hess;
    int64_t length;
    const real *next; /* the logits to prefetch */
    vec label, label_logit, inverse_scale, weight;
    mask dropped; /* no weight, or an ignored label */
} stream;

typedef struct {
    vec value, grad_scale, target_sum;
} outcome;

/* Runs the statements on each vector from `from` to `to`, with its index i and its `count` of valid lanes. */
#define EACH_VECTOR(from, to, ...)                                 \
    do {                                                           \
        int64_t i = (from);                                        \
        for (const int64_t count = LANES; i + LANES <= (to); i += LANES) { __VA_ARGS__ } \
        if (!across && i < (to)) {                                 \
            const int64_t count = (to) - i;                        \
            __VA_ARGS__                                            \
        }                                                          \
    } while (0)

INLINE vec load_or(const real *from, int64_t count, real padding) {
    return count == LANES ? load(from) : choose(first_lanes(count), load_partial(from, count), splat(padding));
}

typedef double totals __attribute__((vector_size(LANES * sizeof(double))));
#define WIDENED(x) __builtin_convertvector(x, totals)

INLINE vec fold(const totals *sums, bool across) {
    if (across) return __builtin_convertvector(*sums, vec);
    double total = 0;
    EACH_LANE(i) total += (*sums)[i];
    return splat((real)total);
}

INLINE vec largest_logit(const stream *s, bool across) {
    vec a = splat(-INFINITY), b = a, c = a, d = a;
    int64_t done = 0;
    for (; done + 4 * LANES <= s->length; done += 4 * LANES) {
        const real *x = s->logits + done;
        a = vmax(load(x), a), b = vmax(load(x + LANES), b);
        c = vmax(load(x + 2 * LANES), c), d = vmax(load(x + 3 * LANES), d);
    }
    a = vmax(vmax(a, b), vmax(c, d));
    EACH_VECTOR(done, s->length, a = vmax(load_or(s->logits + i, count, -INFINITY), a););
    return across ? a : spread_max(a);
}

/* `rare` adds what a plain training step does not need: gradients in the temperature and y, and the Hessian. */
INLINE outcome softmax(const stream *restrict s, int target, bool across, bool rare) {
    const vec top = largest_logit(s, across), inverse_scale = s->inverse_scale, zero = splat(0);
    const real *logits = s->logits, *probabilities = s->probabilities, *next = s->next;
    real *grad = s->grad;
    const bool soft = target == GIBBS_PROBABILITIES;
    totals rests = {0}, tops = {0}, mean_gaps = {0}, target_gaps = {0}, target_rests = {0}, target_tops = {0};
    for (int64_t run = 0; run < s->length; run += RUN) {
        vec rest = zero, n_top = zero, mean_gap = zero, target_gap = zero, target_rest = zero, target_top = zero;
        const int64_t end = run + RUN < s->length ? run + RUN : s->length;
        EACH_VECTOR(run, end,
            vec x = load_or(logits + i, count, -INFINITY);
            if (!across) __builtin_prefetch(next + i, 0, 2);
            mask lower = ne(x, top);
            vec gap = (x - top) * inverse_scale, e = keep(lower, vexp_nonpositive(gap));
            rest += e;
            n_top = choose(lower, n_top, n_top + 1);
            if (grad) store_per_row(grad + i, choose(lower, e, splat(1)), count);
            if (rare) mean_gap += keep(gt(e, zero), e * gap);
            if (soft) {
                vec q = load_or(probabilities + i, count, 0);
                target_gap += keep(mask_and(lower, ne(q, zero)), q * gap);
                target_rest += keep(lower, q);
                target_top += drop(lower, q);
            });
        rests += WIDENED(rest), tops += WIDENED(n_top);
        if (rare) mean_gaps += WIDENED(mean_gap);
        if (soft) target_gaps += WIDENED(target_gap), target_rests += WIDENED(target_rest), target_tops += WIDENED(target_top);
    }
    const vec n_top = fold(&tops, across), target_rest = fold(&target_rests, across);
    vec others = fold(&rests, across) + (n_top - 1);
    if (target == GIBBS_NO_TARGET) return (outcome){.value = top + vlog1p_in_range(others)};

    /* With every class masked, or two that are certain, there is no distribution. */
    const mask undefined = mask_or(eq(top, splat(-INFINITY)), mask_and(eq(top, splat(INFINITY)), gt(n_top, splat(1))));
    others = choose(mask_or(undefined, is_nan(inverse_scale)), splat(NAN), others);
    const vec log_total = vlog1p_in_range(others), share = 1 / (1 + others);
    const vec mass = soft ? target_rest + fold(&target_tops, across) : splat(1);
    const mask label_on_top = eq(s->label_logit, top);
    const vec target_gap = soft ? fold(&target_gaps, across) : drop(label_on_top, (s->label_logit - top) * inverse_scale);
    const vec log_prob = vfma(-mass, log_total, target_gap);

    /* Derivatives are 0 for a dropped row or an impossible target, and NaN with the value. */
    const mask silent = mask_or(s->dropped, eq(log_prob, splat(-INFINITY)));
    const vec weight = choose(is_nan(log_prob), log_prob, s->weight), gain = weight * inverse_scale;
    outcome result = {log_prob, zero, mass};
    if (rare) result.grad_scale = drop(silent, gain * vfma(mass * share, fold(&mean_gaps, across), -target_gap));
    if (!grad && !rare) return result;

    const vec to_gradient = -gain * mass * share;
    const mask alone = eq(n_top, splat(1));
    /* Target less probability, where both may be nearly 1. */
    const vec at_label = gain * share * choose(label_on_top, others, 1 + others - vexp_nonpositive(target_gap));
    const vec at_top = gain * vfma(mass * share, others, -target_rest);
    if (!across && !rare && !soft && !any_lane(silent)) {
        EACH_VECTOR(0, s->length, store_per_row(grad + i, load_or(grad + i, count, 0) * to_gradient, count););
    } else {
        vec column = zero;
        EACH_VECTOR(0, s->length,
            vec x = load_or(logits + i, count, -INFINITY), gap = drop(eq(x, top), (x - top) * inverse_scale);
            vec e = !rare || grad ? load_or(grad + i, count, 0) : vexp_nonpositive(gap), g = e * to_gradient;
            if (soft) g = choose(mask_and(eq(x, top), alone), at_top, vfma(gain, load_or(probabilities + i, count, 0), g));
            if (!soft && across) g = choose(eq(column, s->label), at_label, g);
            column += 1;
            if (!rare || grad) store_per_row(grad + i, drop(silent, g), count);
            if (rare && s->hess) {
                vec complement = share * choose(eq(x, top), others, 1 + others - e);
                store_per_row(s->hess + i, drop(silent, e * to_gradient * inverse_scale * complement), count);
            }
            if (rare && s->grad_y) store_per_row(s->grad_y + i, drop(silent, weight * (gap - log_total)), count););
    }
    if (!soft && !across && grad && !any_lane(silent)) grad[(int64_t)s->label[0]] = at_label[0];
    return result;
}

/* The per-row arguments of the n_rows rows from `row` on: a vector of them, or one in every lane. */
INLINE mask read_rows(stream *s, const gibbs_softmax *options, const gibbs_block *block, int64_t row,
                      int64_t n_rows, int target, int *bad_target) {
    mask ignored = ne(splat(0), splat(0));
    s->inverse_scale = splat(1), s->label = s->label_logit = splat(0);
    if (target == GIBBS_NO_TARGET) return ignored;
    s->inverse_scale = 1 / load_per_row((const real *)block->arg[GIBBS_SCALE] + row, n_rows);
    s->weight = block->weight ? load_doubles_per_row(block->weight + row, n_rows) : splat(1);
    if (target == GIBBS_LABELS) {
        const double *given = (const double *)block->arg[GIBBS_Y] + row;
        totals labels;
        if (n_rows >= LANES)
            memcpy(&labels, given, sizeof labels);
        else
            EACH_LANE(i) labels[i] = given[i < n_rows ? i : n_rows - 1];
        /* The differences are taken in double, and magnified so that none rounds to 0. */
        vec label = __builtin_convertvector(labels, vec);
        vec rounding = __builtin_convertvector((labels - WIDENED(label)) * 1e300, vec);
        ignored = eq(__builtin_convertvector((labels - options->ignored_label) * 1e300, vec), splat(0));
        mask in_range = mask_and(ge(label, splat(0)), lt(label, splat((real)block->width)));
        mask valid = mask_and(in_range, mask_and(eq(vround(label), label), eq(rounding, splat(0))));
        if (any_lane(mask_not(mask_or(mask_or(valid, ignored), is_nan(label))))) *bad_target = 1;
        s->label = keep(valid, label);
        s->inverse_scale = choose(is_nan(label), label, s->inverse_scale);
    }
    s->dropped = mask_or(ignored, eq(s->weight, splat(0)));
    return ignored;
}

INLINE void write_rows(outcome result, mask ignored, const gibbs_softmax *options, const gibbs_block *block,
                       int64_t row, int64_t n_rows, int target, int *bad_target) {
    if (target == GIBBS_PROBABILITIES && any_lane(gt(vabs(result.target_sum - 1), splat((real)options->tolerance))))
        *bad_target = 1;
    vec value = drop(ignored, block->quantity == GIBBS_ENERGY ? 0 - result.value : result.value);
    store_per_row((real *)block->value + row, value, n_rows);
    if (block->grad[GIBBS_SCALE]) store_per_row((real *)block->grad[GIBBS_SCALE] + row, result.grad_scale, n_rows);
}

INLINE real *row_of(const void *rows, int64_t offset) { return rows ? (real *)rows + offset : NULL; }

INLINE void run(const gibbs_softmax *options, const gibbs_block *block, int *bad_target, int target, bool across,
                bool rare) {
    const int64_t width = block->width;
    vec tiles[5][MOST_ACROSS];
    for (int64_t row = 0; row < block->n; row += across ? LANES : 1) {
        const int64_t n_rows = across ? block->n - row : 1, offset = row * width;
        const stream rows = {.logits = row_of(block->arg[GIBBS_F], offset),
                             .probabilities = target == GIBBS_PROBABILITIES ? row_of(block->arg[GIBBS_Y], offset) : NULL,
                             .grad = row_of(block->grad[GIBBS_F], offset),
                             .grad_y = row_of(block->grad[GIBBS_Y], offset),
                             .hess = row_of(block->hess[gibbs_pair(GIBBS_F, GIBBS_F)], offset),
                             .length = width,
                             .next = row_of(block->arg[GIBBS_F], offset + width)};
        stream s = rows;
        mask ignored = read_rows(&s, options, block, row, n_rows, target, bad_target);
        if (across) {
            rows_to_columns(rows.logits, n_rows, width, tiles[0]);
            if (rows.probabilities) rows_to_columns(rows.probabilities, n_rows, width, tiles[1]);
            s.logits = (real *)tiles[0], s.probabilities = (real *)tiles[1], s.length = width * LANES;
            s.grad = rows.grad ? (real *)tiles[2] : NULL;
            s.grad_y = rows.grad_y ? (real *)tiles[3] : NULL;
            s.hess = rows.hess ? (real *)tiles[4] : NULL;
            vec column = splat(0);
            for (int64_t j = 0; target == GIBBS_LABELS && j < width; j++, column += 1)
                s.label_logit = choose(eq(column, s.label), tiles[0][j], s.label_logit);
        } else if (target == GIBBS_LABELS) {
            s.label_logit = splat(rows.logits[(int64_t)s.label[0]]);
        }
        write_rows(softmax(&s, target, across, rare), ignored, options, block, row, n_rows, target, bad_target);
        if (across && rows.grad) columns_to_rows(tiles[2], n_rows, width, rows.grad);
        if (across && rows.grad_y) columns_to_rows(tiles[3], n_rows, width, rows.grad_y);
        if (across && rows.hess) columns_to_rows(tiles[4], n_rows, width, rows.hess);
    }
}

#define RUN_FOR(target, rare)                                  \
    (block->width <= MOST_ACROSS ? run(options, block, bad_target, target, true, rare) \
                                 : run(options, block, bad_target, target, false, rare))

void TARGET(gibbs_run_softmax)(const gibbs_softmax *options, const gibbs_block *block, int *bad_target) {
    const bool rare = block->order == 2 || block->grad[GIBBS_SCALE] || block->grad[GIBBS_Y];
    if (options->target == GIBBS_NO_TARGET)
        RUN_FOR(GIBBS_NO_TARGET, false);
    else if (options->target == GIBBS_LABELS)
        rare ? RUN_FOR(GIBBS_LABELS, true) : RUN_FOR(GIBBS_LABELS, false);
    else
        rare ? RUN_FOR(GIBBS_PROBABILITIES, true) : RUN_FOR(GIBBS_PROBABILITIES, false);
}
