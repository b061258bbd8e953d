/* A density, tabulated once as polynomials on panels, and the kernels that read it. */
#ifndef GIBBS_TABLE_H
#define GIBBS_TABLE_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "block.h"

#define TABLE_TERMS 12
#define TABLE_GUESS_TERMS 8
/* Masses add up to 2^900, which leaves room for tails far below the smallest double. */
#define TABLE_TOTAL 0x1p900
#define TABLE_TOTAL_BITS 900
/* An index has 32 buckets to each of 64 powers of two, on either side of its centre. */
#define TABLE_BUCKET_SHIFT 47
#define TABLE_BUCKETS 2048

/* The kernels' `quantity`. SAMPLE is ICDF at the middle of the cell [q, q + 2^-53), which is never 0 or 1. */
enum {
    TABLE_CDF = 16,
    TABLE_SF,
    TABLE_LOG_CDF,
    TABLE_LOG_SF,
    TABLE_ICDF,
    TABLE_ISF,
    TABLE_SAMPLE,
    TABLE_LOG_MASS
};

/* With s in [0, 1] across a panel, the mass up to s is below + mass * s * mean(2s - 1). */
typedef struct {
    double edge;
    double inverse_width; /* NaN unless the panel is resolved */
    double below, mass;
    double mean[TABLE_TERMS];
} table_row;

/* What only the careful code reads. The mass up to a point within the panel is in doubt by `slack`. */
typedef struct {
    double mass, slack, width;
    double inverse_width; /* 0 in a panel that reaches to infinity */
} table_panel;

/* Narrows the search of a sorted array to a bucket, by the leading bits of the distance from `centre`. */
typedef struct {
    double centre;
    int64_t first_code;
    int32_t start[2 * TABLE_BUCKETS + 1];
    /* Most buckets hold one value at most: this is it, or inf. `start` is NaN if there are more. */
    struct {
        double value, start;
    } sole[2 * TABLE_BUCKETS];
} table_index;

/* The density read from its lower end. Upper tails are read from the mirror image, so nothing is 1 - p. */
typedef struct {
    int64_t count;
    int64_t middle;      /* panels before this one lie in the lower half of the mass */
    const double *edge;  /* count + 1 */
    const double *below; /* count + 1: the mass below each edge */
    const table_panel *panel;
    /* For both of these, the mirror image's follow the density's own in memory. */
    const table_row *row;
    const double *guess; /* per panel, a polynomial that starts the search for a quantile */
    table_index by_edge, by_mass;
} table_side;

typedef struct {
    table_side side[2]; /* the density of x, and of -x */
    double log_total;
    double neglected; /* a bound on the mass of the panels that were too light to resolve */
} density_table;

/* A table as one loss sees it. */
typedef struct {
    const density_table *table;
    double low, high; /* the support, in y */
    int residual;     /* the table is of (y - f) / scale, not of y */
} table_view;

/* The energy at one end of the support, and its derivative in y. */
typedef struct {
    double energy[GIBBS_BLOCK];
    double slope[GIBBS_BLOCK];
} table_end;

/* log Z and its derivatives in f and scale. */
typedef struct {
    double value[GIBBS_BLOCK];
    double f[GIBBS_BLOCK], scale[GIBBS_BLOCK];
    double f_f[GIBBS_BLOCK], f_scale[GIBBS_BLOCK], scale_scale[GIBBS_BLOCK];
    int has_gaps; /* some value may be NaN */
} table_partition;

static inline int64_t table_code(double distance) {
    uint64_t bits;
    memcpy(&bits, &distance, sizeof bits);
    return (int64_t)((bits << 1) >> (TABLE_BUCKET_SHIFT + 1));
}

/* Never decreases with x. */
static inline int64_t table_bucket(const table_index *index, double x) {
    double distance = x - index->centre;
    int64_t step = table_code(distance) - index->first_code;
    step = step < 0 ? 0 : step;
    step = step >= TABLE_BUCKETS ? TABLE_BUCKETS - 1 : step;
    return TABLE_BUCKETS + (step ^ -(int64_t)(distance < 0));
}

/* Index the inner values of sorted[0..count], resolving distances from `finest` upward. */
static inline void table_fill_index(table_index *index, const double *sorted, int64_t count, double centre,
                                    double finest) {
    index->centre = centre;
    index->first_code = table_code(finest);
    int32_t passed = 0;
    for (int64_t bucket = 0; bucket <= 2 * TABLE_BUCKETS; bucket++) {
        while (passed < count - 1 && table_bucket(index, sorted[passed + 1]) < bucket) passed++;
        index->start[bucket] = passed;
    }
    for (int64_t bucket = 0; bucket < 2 * TABLE_BUCKETS; bucket++) {
        int32_t start = index->start[bucket], held = index->start[bucket + 1] - start;
        index->sole[bucket].value = held ? sorted[start + 1] : INFINITY;
        index->sole[bucket].start = held > 1 ? NAN : start;
    }
}

#endif
