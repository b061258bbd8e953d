/* The passes that turn an energy and a log Z into a log-probability. */
#ifndef GIBBS_NORMALISE_H
#define GIBBS_NORMALISE_H

#include "dispatch.h"

#define LEAST_WIDTH 16
#define MOST_AXES 3
#define MOST_TERMS 17

/* Cells on a line, in tables whose `width` is a power of two. Unused lower edges are NaN. */
typedef struct {
    const double *low, *stretch; /* 2 over a cell's length, or NaN where it has no series */
    double high;
    int64_t width, first_step; /* of a binary search */
} series_cells;

/* The series of one box in several axes. A fibre is a run of terms along the last axis. */
typedef struct {
    int n_axes, n_terms, n_outputs;
    const double *box; /* the two ends of each axis */
    const double *x[MOST_AXES];
    const double *terms;    /* by series, then by each axis */
    const uint8_t *lengths; /* of each fibre, without the terms that do not count */
    const int *rows;        /* the series of each output */
    double **out;
} tensor_series;

/* out = -out - terms, or -out - constant if there are no terms. */
GIBBS_VARIANTS(gibbs_negate_less, (void *out, const void *terms, double constant, int64_t n));
/* Subtracts log(scale), or its derivative of the given order. */
GIBBS_VARIANTS(gibbs_less_log_scale, (void *out, const void *scale, int order, int64_t n));
/* Whether any value is outside [low, high] or, if they must be whole, is not. NaN does not count. */
GIBBS_VARIANTS64(gibbs_any_outside,
                 (const double *y, int64_t n, double low, double high, int whole, int *found));
/* Each x's cell and its place t there, from -1 to 1 or NaN. Both are filled to a whole vector. */
GIBBS_VARIANTS64(gibbs_locate,
                 (const series_cells *cells, const double *x, int64_t n, uint64_t *cell, double *t));
/* Chebyshev series at those places. Term k of a cell is series[k * width + cell]. */
GIBBS_VARIANTS64(gibbs_sum_series, (const double *series, int n_terms, int64_t width, const uint64_t *cell,
                                    const double *t, int64_t n, double *out));
/* The same in several axes, for the chosen samples. */
GIBBS_VARIANTS64(gibbs_sum_tensors, (const tensor_series *cell, const int *chosen, int64_t n));
GIBBS_VARIANTS64(gibbs_any_nan, (const double *x, int64_t n, int *found));

#endif
