/* A distribution as polynomials in a point and in the one parameter that differs by sample. */
#ifndef GIBBS_TABLE_PATCHES_H
#define GIBBS_TABLE_PATCHES_H

#include "table.h"

#define PATCH_TERMS 16
/* Each axis has 16 slots to an octave of |x| + unit, on either side of 0. */
#define PATCH_SLOT_SHIFT 48

/* For probabilities, x is the outcome on the line, and the polynomial gives the log-odds of its CDF. For
 * quantiles, x is those log-odds, and it gives the inverse sinh of the outcome on the line. */
typedef struct {
    double x_centre, x_stretch, parameter_centre, parameter_stretch, padding[4];
    double terms[PATCH_TERMS][PATCH_TERMS]; /* by the power of the parameter, and then of x */
} patch;

typedef struct {
    double unit, first, count; /* the last two are in slots */
} patch_axis;

typedef struct {
    const patch *patches; /* the first is NaN */
    const int32_t *grid;  /* the patch of each pair of slots, in rows of x */
    patch_axis x, parameter;
    int which; /* the parameter's place among the arguments */
} patchwork;

#endif
