/* The weighted sum of a mixture's components, on n rows of `width` doubles. */
#include "dispatch.h"

/* Two tiles of 64 vectors, or two padded rows. */
#define GIBBS_MIX_SCRATCH(width) (2 * ((width) + 64 * 8) * sizeof(double))

/* Turns the components' log p into their shares of each row's p, whose log goes to `logs`. `slopes`, unless it
 * is NULL, gets the slope of that in the logits. */
GIBBS_VARIANTS64(gibbs_mix, (const double *logits, int64_t n, int64_t width, double *shares, double *logs,
                             double *slopes, void *scratch));

/* A share of 0 beats an infinite or NaN slope. */
GIBBS_VARIANTS64(gibbs_times_shares, (const double *shares, const double *slopes, int64_t n, double *out));
