/* What smooth.c shares with its vector passes, which have one panel in each lane. */
#ifndef GIBBS_QUADRATURE_SMOOTH_H
#define GIBBS_QUADRATURE_SMOOTH_H

#include "dispatch.h"
#include "rule.h"

#define LISTED_PANELS 512

/* The passes take BATCH panels from `first` on. Node i of the p-th of them is at i * BATCH + p. */
typedef struct {
    double low[LISTED_PANELS], high[LISTED_PANELS];
    double least[LISTED_PANELS]; /* of the energies; NaN if they are too wild for one panel */
    double mean[LISTED_PANELS], error[LISTED_PANELS]; /* of exp(least - energy) */
} smooth_panels;

GIBBS_VARIANTS64(quad_place_batch, (const smooth_panels *panels, int first, double *y));
GIBBS_VARIANTS64(quad_repeat_batch, (const double *per_panel, double *per_node));
GIBBS_VARIANTS64(quad_measure_batch, (const double *energy, int first, smooth_panels *panels));
/* These two work in place, on arrays with room for whole vectors. */
GIBBS_VARIANTS64(quad_exp_each, (double *x, int n));
GIBBS_VARIANTS64(quad_log_each, (double *x, int n));

#endif
