/* Gauss-Lobatto rules on [0, 1]. They include both ends, so a jump cannot hide beside one. */
#ifndef GIBBS_QUADRATURE_RULE_H
#define GIBBS_QUADRATURE_RULE_H

#include "block.h"

#define NODES 32
/* So many panels fill one call of a kernel. */
#define BATCH (GIBBS_BLOCK / NODES)
#define NULL_RULES 4
#define SHORT_NODES 8
#define SUM_TERMS 4

/* A panel's end nodes lie inside it by the larger of these shares of its width and of its ends' size. */
#define NUDGE_OF_WIDTH 0x1p-52
#define NUDGE_OF_SIZE 0x1p-50
/* The rounding of the nodes shows in a panel this many of its widths from 0. */
#define COARSE_RATIO 128.0
/* Above this an energy's rounding would show in the density, so it is measured from a reference. */
#define LARGE_ENERGY 8192.0
/* Without a scan, the energy may vary by less than this over a panel. */
#define UNSCANNED_RANGE 36.0
/* A well whose neighbouring points are no higher than this is wide enough for any panel to see. */
#define RESOLVED_RISE 8.0

typedef struct {
    double node[NODES], weight[NODES];
    /* The highest orthonormal coefficients of the interpolant, which vanish once it has converged. */
    double null[NULL_RULES][NODES];
    /* Euler-Maclaurin terms: over L integers they add L^-1, L^-2, L^-4 and L^-6 times these to the weights.
     */
    double sum_term[SUM_TERMS][NODES];
} quad_rule;

extern const quad_rule quad_long_rule, quad_short_rule;

typedef struct {
    double sum, size, error;
} quad_measure;

/* matrix[i][j] is the share of the value at actual[i] in the interpolant at node j. */
void quad_resampling(const double *actual, double matrix[NODES][NODES]);
void quad_sum_weights(double length, double *weight);
/* The sum of the terms after the last of `count`, as a geometric series or by Wynn's epsilon algorithm. */
double quad_extrapolate(const double *terms, int count, double *error);

#endif
