#include "block.h"
#include "tiles.h"
#include "vecmath.h"

/* A wider row fills vectors by itself. */
enum { MOST_COLUMNS = 56 };

INLINE vec below(vec x, vec top) { return drop(eq(x, top), x - top); }

/* On `count` vectors, which are the columns of LANES rows or else the pieces of one row. */
static vec mix(vec *terms, vec *weights, int64_t count, bool is_one_row) {
    const vec nothing = splat(-INFINITY);
    vec top_logit = nothing, top = nothing, total = splat(0), total_weight = splat(0);
    for (int64_t k = 0; k < count; k++) top_logit = vmax(weights[k], top_logit);
    if (is_one_row) top_logit = spread_max(top_logit);
    for (int64_t k = 0; k < count; k++) {
        const vec log_weight = below(weights[k], top_logit);
        /* A masked component counts for nothing, whatever its parameters. */
        terms[k] = choose(eq(log_weight, nothing), nothing, terms[k] + log_weight);
        top = vmax(terms[k], top);
        total_weight += weights[k] = vexp_nonpositive(log_weight);
    }
    if (is_one_row) top = spread_max(top);
    for (int64_t k = 0; k < count; k++) total += terms[k] = vexp_nonpositive(below(terms[k], top));
    if (is_one_row) total = spread_sum(total), total_weight = spread_sum(total_weight);
    const vec log_p = vlog(total / total_weight) + choose(eq(top_logit, nothing), splat(NAN), top);
    /* An impossible outcome has no gradient. */
    const vec one = choose(is_nan(log_p), log_p, keep(gt(log_p, nothing), splat(1)));
    const vec per_term = one / total, per_weight = one / total_weight;
    for (int64_t k = 0; k < count; k++) terms[k] *= per_term, weights[k] = terms[k] - weights[k] * per_weight;
    return log_p;
}

void TARGET(gibbs_mix)(const double *logits, int64_t n, int64_t width, double *shares, double *logs,
                       double *slopes, void *scratch) {
    const bool is_wide = width > MOST_COLUMNS;
    const int64_t padded = whole_vectors(width), step = is_wide ? 1 : LANES;
    vec *terms = scratch, *weights = terms + (is_wide ? padded / LANES : padded);
    for (int64_t i = 0, at = 0; i < n; i += step, at += step * width) {
        if (is_wide) {
            const size_t size = (size_t)width * sizeof(double);
            terms[padded / LANES - 1] = weights[padded / LANES - 1] = splat(-INFINITY);
            memcpy(terms, shares + at, size), memcpy(weights, logits + at, size);
            logs[i] = mix(terms, weights, padded / LANES, true)[0];
            memcpy(shares + at, terms, size);
            if (slopes) memcpy(slopes + at, weights, size);
        } else {
            const int64_t rows = at_most_lanes(n - i);
            rows_to_columns(shares + at, rows, width, terms);
            rows_to_columns(logits + at, rows, width, weights);
            store_per_row(logs + i, mix(terms, weights, width, false), rows);
            columns_to_rows(terms, rows, width, shares + at);
            if (slopes) columns_to_rows(weights, rows, width, slopes + at);
        }
    }
}

void TARGET(gibbs_times_shares)(const double *shares, const double *slopes, int64_t n, double *out) {
    for (int64_t i = 0; i < n; i += LANES) {
        const vec share = load_per_row(shares + i, n - i);
        store_per_row(out + i, keep(ne(share, splat(0)), share * load_per_row(slopes + i, n - i)), n - i);
    }
}
