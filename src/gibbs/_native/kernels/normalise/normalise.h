/* The passes that turn an energy and a log Z into a log-probability. */
#ifndef GIBBS_NORMALISE_H
#define GIBBS_NORMALISE_H

#include "dispatch.h"

#define SERIES_LENGTH 17

/* out = -out - terms, or -out - constant if there are no terms. */
GIBBS_VARIANTS(gibbs_negate_less, (void *out, const void *terms, double constant, int64_t n));
/* Subtracts log(scale), or its derivative of the given order. */
GIBBS_VARIANTS(gibbs_less_log_scale, (void *out, const void *scale, int order, int64_t n));
/* Whether any value is outside [low, high] or, if they must be whole, is not. NaN does not count. */
GIBBS_VARIANTS64(gibbs_any_outside,
                 (const double *y, int64_t n, double low, double high, int whole, int *found));
/* Chebyshev series, each of SERIES_LENGTH terms from series + start[i], at t[i]. */
GIBBS_VARIANTS64(gibbs_sum_series,
                 (const double *series, const int *start, const double *t, int64_t n, double *out));

#endif
