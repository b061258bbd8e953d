/* The multivariate normal from a lower Cholesky factor L, shared or per sample. */
#ifndef GIBBS_MAHALANOBIS_H
#define GIBBS_MAHALANOBIS_H

#include "dispatch.h"

#define GIBBS_MAHALANOBIS_TILES 4
/* Vectors of up to 64 bytes: for each coordinate, four a tile and three more. */
#define GIBBS_MAHALANOBIS_SCRATCH(width) ((4 * GIBBS_MAHALANOBIS_TILES + 3) * 64 * (((width) + 7) / 8 * 8))

/* Derivatives are those of the log-probability. Sets *bad_factor if an L is not lower triangular and finite
 * with a positive diagonal. */
GIBBS_VARIANTS64(gibbs_run_mahalanobis, (const gibbs_block *block, int *bad_factor));

#endif
