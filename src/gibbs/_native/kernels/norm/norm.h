/* The row-wise parts of a loss of the Euclidean norm of y - f. */
#ifndef GIBBS_NORM_H
#define GIBBS_NORM_H

#include "dispatch.h"

typedef struct {
    int64_t n, width;
    const double *y, *f;
    double *length; /* of each row of y - f, times its `shrink` */
    double *shrink; /* 1, or a power of two for a length that would overflow; set only if `any_shrunk` */
    int any_shrunk;
} gibbs_rows;

GIBBS_VARIANTS64(gibbs_row_lengths, (gibbs_rows *rows));
/* With e the unit vector along y - f, or 0 if there is none: sign * along * e or, given `across`,
 * sign * (along * e^2 + across * (1 - e^2)). */
GIBBS_VARIANTS64(gibbs_spread_over_rows, (const gibbs_rows *rows, const double *along, const double *across,
                                          double sign, double *out));
/* sums = sign * (sums + terms + constant), where `terms` may be NULL. */
GIBBS_VARIANTS64(gibbs_add_with_sign,
                 (double *sums, const double *terms, double constant, double sign, int64_t n));

#endif
