/* Products with a centred matrix, which is read where it lies and never copied whole. */
#ifndef GIBBS_GRAM_H
#define GIBBS_GRAM_H

#include "dispatch.h"

/* Rows are centred into a tile of this many, and widths are padded to a multiple of GIBBS_GRAM_PAD. */
enum { GIBBS_GRAM_TILE = 48, GIBBS_GRAM_PAD = 16 };

typedef struct {
    const double *data;
    int64_t columns;
    int64_t padded; /* columns, rounded up */
    int64_t row_step, column_step;
    const double *centre; /* padded with zeros */
} gibbs_matrix;

/* out[i] = constant + (row i - centre) . coef, for rows [first, last). coef is padded with zeros.
 * scratch holds GIBBS_GRAM_TILE * padded zeros. */
#define GIBBS_PREDICT_PARAMETERS                                                                \
    (const gibbs_matrix *x, int64_t first, int64_t last, const double *coef, double constant, \
     double *out, double *scratch)

/* With A the centred rows [first, last), adds A' diag(weight) A to the lower triangle of the first `padded`
 * rows of out, unless weight is NULL, and vectors[j]' A to row padded + j. Rows of out are `padded` long, and
 * there is room for count rounded up to 4. scratch holds GIBBS_GRAM_TILE * (2 * padded + 4) zeros. */
#define GIBBS_GRAM_PARAMETERS                                                      \
    (const gibbs_matrix *x, int64_t first, int64_t last, const double *weight,   \
     const double *const *vectors, int64_t count, double *out, double *scratch)

/* Adds a hash of each value and its position, counted from `position`, to *total. */
#define GIBBS_CHECKSUM_PARAMETERS \
    (const double *values, int64_t n, uint64_t position, uint64_t position_step, uint64_t *total)

#ifndef GIBBS_TARGET
GIBBS_VARIANTS64(gibbs_predict, GIBBS_PREDICT_PARAMETERS);
GIBBS_VARIANTS64(gibbs_gram, GIBBS_GRAM_PARAMETERS);
GIBBS_VARIANTS64(gibbs_checksum, GIBBS_CHECKSUM_PARAMETERS);
#endif

#endif
