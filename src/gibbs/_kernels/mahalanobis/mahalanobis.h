/* The multivariate normal from a lower Cholesky factor L, shared or per sample. */
#ifndef GIBBS_MAHALANOBIS_H
#define GIBBS_MAHALANOBIS_H

#include "dispatch.h"

/* Seven vectors of up to 64 bytes for each coordinate, the count rounded up to a whole tile. */
#define GIBBS_MAHALANOBIS_SCRATCH(width) (7 * 64 * ((width) + 8))

/* Derivatives are those of the log-probability. Sets *bad_factor if an L is not lower triangular and finite with a positive diagonal. */
GIBBS_VARIANTS64(gibbs_run_mahalanobis, (const gibbs_block *block, int *bad_factor));

#endif
