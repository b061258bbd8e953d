/* The rules' nodes and weights, and the summing of a series beyond its last term. */
#include "rule.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "quadrature.h"
#include "rule_tables.h"

void quad_sum_weights(double length, double *weight) {
    const quad_rule *rule = &quad_long_rule;
    const double step = 1 / length, square = step * step;
    for (int i = 0; i < NODES; i++) {
        double ends = rule->sum_term[1][i] + square * (rule->sum_term[2][i] + square * rule->sum_term[3][i]);
        weight[i] = rule->weight[i] + step * rule->sum_term[0][i] + square * ends;
    }
}

/* Lagrange's formula, as the products of the factors before and after each point. */
void quad_resampling(const double *actual, double matrix[NODES][NODES]) {
    const double *node = quad_long_rule.node;
    double running[NODES], denominator[NODES];
    for (int j = 0; j < NODES; j++) running[j] = denominator[j] = 1;
    for (int i = 0; i < NODES; i++)
        for (int j = 0; j < NODES; j++) {
            matrix[i][j] = running[j];
            running[j] *= node[j] - actual[i];
            denominator[j] *= actual[j] - actual[i] + (i == j);
        }
    for (int j = 0; j < NODES; j++) running[j] = 1;
    for (int i = NODES - 1; i >= 0; i--) {
        const double inverse = 1 / denominator[i];
        for (int j = 0; j < NODES; j++) {
            matrix[i][j] *= running[j] * inverse;
            running[j] *= node[j] - actual[i];
        }
    }
}

#define MAX_TERMS 16

/* The rest of a series that is geometric to within rounding, in units of its last term, and its error. The
 * ratio is taken over the whole span: when it is near 1, that of neighbouring terms has too few digits. */
static double geometric_rest(const double *terms, int count, double *error) {
    const double fall = log(terms[0] / terms[count - 1]) / (count - 1), rest = 1 / expm1(fall);
    double misfit = 4 * DBL_EPSILON;
    for (int i = 1; i < count - 1; i++) misfit = fmax(misfit, fabs(log(terms[0] / terms[i]) - i * fall));
    for (int i = 1; i < count; i++) misfit = terms[i] / terms[0] > 0 ? misfit : INFINITY;
    *error = fall > 0 && misfit < 1e-12 ? 4 * misfit / (count - 1) * rest * (1 + rest) : INFINITY;
    return copysign(rest, terms[0]);
}

double quad_extrapolate(const double *terms, int count, double *error) {
    double before[MAX_TERMS + 1] = {0}, column[MAX_TERMS + 1], next[MAX_TERMS + 1];
    const double last = fabs(terms[count - 1]);
    *error = 0;
    if (last == 0) return 0;
    /* Partial sums are counted back from the last, so that the rest is not lost beside the total. */
    column[count] = 0;
    for (int i = count; i > 0; i--) column[i - 1] = column[i] - terms[i - 1] / last;
    double rest = 0, doubt = INFINITY;
    for (int length = count + 1, order = 0; length >= 3; length--, order++) {
        if (order % 2 == 0) {
            const double *end = column + length - 1;
            double spread = fabs(end[0] - end[-1]) + fabs(end[0] - end[-2]);
            if (spread < doubt) doubt = spread, rest = end[0];
        }
        for (int i = 0; i + 1 < length; i++) next[i] = before[i + 1] + 1 / (column[i + 1] - column[i]);
        memcpy(before, column, length * sizeof *column);
        memcpy(column, next, (length - 1) * sizeof *column);
    }
    /* Terms with ratio r leave a rest of 1 / (1 - r) terms, and magnify any error as much again. */
    doubt = (4 * doubt + 256 * DBL_EPSILON * fabs(rest)) * (1 + fabs(rest));
    double geometric_doubt, geometric = geometric_rest(terms, count, &geometric_doubt);
    if (geometric_doubt < doubt) rest = geometric, doubt = geometric_doubt;
    *error = last * doubt;
    return last * rest;
}
