/* Turns LANES rows into one vector per column and back, so that short rows are vectorised across samples. */
#ifndef GIBBS_TILES_H
#define GIBBS_TILES_H

#include "simd.h"

INLINE int64_t at_most_lanes(int64_t count) { return count < LANES ? count : LANES; }
INLINE int64_t whole_vectors(int64_t count) { return (count + LANES - 1) / LANES * LANES; }

INLINE void transpose(vec square[LANES]) {
#pragma GCC unroll 4
    for (int span = 1; span < LANES; span *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = zip_low(square[i], square[i + LANES / 2]);
            zipped[2 * i + 1] = zip_high(square[i], square[i + LANES / 2]);
        }
#pragma GCC unroll 16
        EACH_LANE(i) square[i] = zipped[i];
    }
}

/* Whether whole vectors can be moved at each of the first LANES rows without passing the last row. */
INLINE bool may_overrun(int64_t n_rows, int64_t width) {
    return (n_rows - LANES + 1) * width >= whole_vectors(width);
}

/* Reads the first LANES of n_rows rows; missing rows repeat the last. `columns` holds whole_vectors(width).
 */
INLINE void rows_to_columns(const real *rows, int64_t n_rows, int64_t width, vec *columns) {
    for (int64_t j = 0; j < width; j += LANES) {
        vec square[LANES];
        if (may_overrun(n_rows, width)) {
#pragma GCC unroll 16
            EACH_LANE(i) square[i] = load(rows + i * width + j);
        } else {
#pragma GCC unroll 16
            EACH_LANE(i)
                square[i] =
                    load_partial(rows + (i < n_rows ? i : n_rows - 1) * width + j, at_most_lanes(width - j));
        }
        transpose(square);
#pragma GCC unroll 16
        EACH_LANE(i) columns[j + i] = square[i];
    }
}

/* Writes the first LANES of n_rows rows, and may spoil the later ones: write tiles in order. */
INLINE void columns_to_rows(const vec *columns, int64_t n_rows, int64_t width, real *rows) {
    /* Last columns first, so that what they spill into the next row is overwritten. */
    for (int64_t j = whole_vectors(width) - LANES; j >= 0; j -= LANES) {
        vec square[LANES];
#pragma GCC unroll 16
        EACH_LANE(i) square[i] = columns[j + i];
        transpose(square);
        if (may_overrun(n_rows, width)) {
#pragma GCC unroll 16
            EACH_LANE(i) store(rows + i * width + j, square[i]);
        } else {
#pragma GCC unroll 16
            EACH_LANE(i)
                if (i < n_rows) store_partial(rows + i * width + j, square[i], at_most_lanes(width - j));
        }
    }
}

/* One value for each of the first LANES of n_rows rows; missing rows repeat the last. */
INLINE vec load_per_row(const real *values, int64_t n_rows) {
    if (n_rows >= LANES) return load(values);
    return choose(first_lanes(n_rows), load_partial(values, n_rows), splat(values[n_rows - 1]));
}

typedef double widened __attribute__((vector_size(LANES * sizeof(double))));

INLINE void read_doubles_per_row(const double *values, int64_t n_rows, widened *to) {
    if (n_rows >= LANES)
        memcpy(to, values, sizeof *to);
    else
        EACH_LANE(i) (*to)[i] = values[i < n_rows ? i : n_rows - 1];
}

INLINE vec load_doubles_per_row(const double *values, int64_t n_rows) {
    widened wide;
    read_doubles_per_row(values, n_rows, &wide);
    return __builtin_convertvector(wide, vec);
}

INLINE void store_per_row(real *values, vec x, int64_t n_rows) {
    if (n_rows >= LANES)
        store(values, x);
    else
        store_partial(values, x, n_rows);
}

#endif
