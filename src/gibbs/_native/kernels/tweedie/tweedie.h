/* The series in Tweedie's density. Of (y, f, scale, power, dispersion), it reads no f or scale. */
#ifndef GIBBS_TWEEDIE_H
#define GIBBS_TWEEDIE_H

#include "dispatch.h"

/* Adds `sign` times log(density / its saddlepoint approximation) to the block's outputs, where y > 0. */
GIBBS_VARIANTS64(gibbs_add_tweedie_series, (const gibbs_block *block, double sign));

#endif
