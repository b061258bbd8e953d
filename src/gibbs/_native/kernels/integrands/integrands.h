/* The last passes of the functions whose means are moments and divergences. Each writes the block's value,
 * and takes a constant and a unit from its last two arguments. */
#ifndef GIBBS_INTEGRANDS_H
#define GIBBS_INTEGRANDS_H

#include "dispatch.h"

/* (h - constant) / unit, or its square. */
GIBBS_VARIANTS64(gibbs_deviation, (const gibbs_block *block, const double *h, int squared));
/* (exp(x) - 1 - x) / (1 + exp(x)) / unit, where x = q's energy - p's + constant, and the value holds p's.
 * It is 1 / unit where q has no mass, as where y is not `inside`, its nearest point of q's support. */
GIBBS_VARIANTS64(gibbs_shared_divergence,
                 (const gibbs_block *block, const double *inside, const double *q_energy));

#endif
