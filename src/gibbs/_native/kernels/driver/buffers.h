/* What the driver does to a block while it is in cache. */
#ifndef GIBBS_BUFFERS_H
#define GIBBS_BUFFERS_H

#include "dispatch.h"

/* Adds the sum of each of n_runs runs of `length` values to its total, in double. */
GIBBS_VARIANTS(gibbs_add_sums, (const void *values, int64_t n_runs, int64_t length, double *totals));
/* Multiplies each row by its weight. A weight of 0 gives 0, whatever the row holds. */
GIBBS_VARIANTS(gibbs_weigh, (void *values, int64_t n_rows, int64_t width, const double *weights));
/* Sets *found if a value is below low or above high. NaN is neither. */
GIBBS_VARIANTS(gibbs_find_outside, (const void *values, int64_t n, double low, double high, int *found));

#endif
