/* What the formula of a built-in loss is written with. loops.h runs it over a block. */
#ifndef GIBBS_FORMULA_H
#define GIBBS_FORMULA_H

/* A formula need not use all of its arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include "block.h"
#include "vecmath.h"

enum { N_ARGS = GIBBS_SHAPE + 1, N_PAIRS = N_ARGS * (N_ARGS + 1) / 2 };

/* An energy and its derivatives in (y, f, scale, shape). A loop keeps only those that it stores. */
typedef struct {
    vec value, grad[N_ARGS], hess[N_PAIRS];
} terms;
#define HESS(a, b) t.hess[gibbs_pair(GIBBS_##a, GIBBS_##b)]

/* A function of the shape, with its first and second derivatives. */
typedef struct {
    vec value, slope, curve;
} curve;

/* 1 / scale as two factors, since the inverse of a subnormal scale overflows. */
typedef struct {
    vec inverse, boost;
    bool boosted;
} divisor;

INLINE vec divide(vec x, divisor by) { return by.boosted ? x * by.inverse * by.boost : x * by.inverse; }

/* The pass that a loop is making; the compiler knows it.
 *
 * Unless `careful`, a formula may skip its rare cases, as long as its value is then not finite: the block is
 * run again with care. In all other lanes the two must agree to the bit. */
enum { MOST_EARLY = 2 };
typedef struct {
    bool careful, is_early;
    int n_early;
    vec *kept;
} pass;

/* Has x worked out in a pass of its own, at most MOST_EARLY times in a formula. A processor overlaps two
 * short chains of dependent steps much better than one long one, so mark the first of an exp and a log. */
INLINE vec early(pass *now, vec x) {
    if (now->careful) return x;
    vec *kept = now->kept + now->n_early++;
    return now->is_early ? (*kept = x) : *kept;
}

typedef terms energy_function(vec y, vec f, divisor scale, vec shape, pass *now);

/* The functions of vecmath.h, which skip their rare cases unless the pass is careful. */
INLINE vec log_of(vec x, pass *now) { return now->careful ? vlog(x) : log_unless_extreme(x); }
INLINE vec exp_of(vec x, pass *now) { return now->careful ? vexp(x) : exp_unless_extreme(x); }

INLINE terms set_derivatives(terms t, mask where, vec with) {
#pragma GCC unroll 4
    for (int i = 0; i < N_ARGS; i++) t.grad[i] = choose(where, with, t.grad[i]);
#pragma GCC unroll 10
    for (int i = 0; i < N_PAIRS; i++) t.hess[i] = choose(where, with, t.hess[i]);
    return t;
}

#endif
