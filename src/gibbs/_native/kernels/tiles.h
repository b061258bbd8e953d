/* Turns LANES rows into one vector per column and back, so that short rows are vectorised across samples. */
#ifndef GIBBS_TILES_H
#define GIBBS_TILES_H

#include "simd.h"

INLINE int64_t at_most_lanes(int64_t count) { return count < LANES ? count : LANES; }
INLINE int64_t whole_vectors(int64_t count) { return (count + LANES - 1) / LANES * LANES; }

enum { NARROW_TILE = 16 };

/* LANES rows of a constant width, up to NARROW_TILE, lie end to end in `width` vectors. Interleaving the two
 * halves of that sequence log2(LANES) times sorts it by column. */
INLINE void sort_by_column(vec *tile, int width) {
#pragma GCC unroll 4
    for (int span = 1; span < LANES; span *= 2) {
        vec next[NARROW_TILE];
#pragma GCC unroll 16
        for (int i = 0; i < width; i++)
            next[i] = zip(tile[i / 2], i % 2, tile[(i + width) / 2], (i + width) % 2);
#pragma GCC unroll 16
        for (int i = 0; i < width; i++) tile[i] = next[i];
    }
}

INLINE void sort_by_row(vec *tile, int width) {
#pragma GCC unroll 4
    for (int span = 1; span < LANES; span *= 2) {
        vec next[NARROW_TILE];
#pragma GCC unroll 16
        for (int i = 0; i < 2 * width; i += 2)
            next[i / 2] = unzip(tile[i % width], i / width, tile[(i + 1) % width], (i + 1) / width);
#pragma GCC unroll 16
        for (int i = 0; i < width; i++) tile[i] = next[i];
    }
}

INLINE void transpose(vec square[LANES]) { sort_by_column(square, LANES); }

/* Lane i of the result is the sum of vector i, which is overwritten. */
INLINE vec sum_each(vec square[LANES]) {
#pragma GCC unroll 4
    for (int count = LANES / 2; count; count /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            square[i] = zip_low(square[i], square[i + count]) + zip_high(square[i], square[i + count]);
    return square[0];
}

INLINE void sort_narrow_tile(const real *from, real *to, int width, bool by_column) {
    vec tile[NARROW_TILE];
#pragma GCC unroll 16
    for (int i = 0; i < width; i++) tile[i] = load(from + i * LANES);
    by_column ? sort_by_column(tile, width) : sort_by_row(tile, width);
#pragma GCC unroll 16
    for (int i = 0; i < width; i++) store(to + i * LANES, tile[i]);
}

/* For a width from 1 to NARROW_TILE. */
__attribute__((noinline, unused))
static void sort_tile(const real *from, real *to, int64_t width, bool by_column) {
#define WIDTH(w) \
    case w: by_column ? sort_narrow_tile(from, to, w, true) : sort_narrow_tile(from, to, w, false); break;
    switch (width) {
        WIDTH(1) WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) WIDTH(7) WIDTH(8)
        WIDTH(9) WIDTH(10) WIDTH(11) WIDTH(12) WIDTH(13) WIDTH(14) WIDTH(15) WIDTH(16)
    }
#undef WIDTH
}

/* Whether whole vectors can be moved at each of the first LANES rows without passing the last row. */
INLINE bool may_overrun(int64_t n_rows, int64_t width) {
    return (n_rows - LANES + 1) * width >= whole_vectors(width);
}

/* Reads the first LANES of n_rows rows; missing rows repeat the last. `columns` holds whole_vectors(width).
 */
INLINE void rows_to_columns(const real *rows, int64_t n_rows, int64_t width, vec *columns) {
    if (width <= NARROW_TILE && n_rows >= LANES) return sort_tile(rows, (real *)columns, width, true);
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
    if (width <= NARROW_TILE && n_rows >= LANES) return sort_tile((const real *)columns, rows, width, false);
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

/* One register of doubles, and as many reals. */
typedef double doubles __attribute__((vector_size(GIBBS_VECTOR_BYTES)));
enum { DOUBLES = GIBBS_VECTOR_BYTES / sizeof(double) };
typedef real narrowed __attribute__((vector_size(DOUBLES * sizeof(real))));

/* DOUBLES of n_rows values from `first` on; missing rows repeat the last. */
INLINE doubles load_doubles(const double *values, int64_t first, int64_t n_rows) {
    double padded[DOUBLES];
    const bool is_whole = first + DOUBLES <= n_rows;
    if (RARELY(!is_whole))
#pragma GCC unroll 1
        for (int i = 0; i < DOUBLES; i++) padded[i] = values[first + i < n_rows ? first + i : n_rows - 1];
    doubles x;
    memcpy(&x, is_whole ? values + first : padded, sizeof x);
    return x;
}

/* The vector of the reals nearest to `low` and, if they are floats, to `high`. */
INLINE vec to_reals(doubles low, doubles high) {
#if GIBBS_BITS == 64
    return (void)high, low;
#else
    const narrowed a = __builtin_convertvector(low, narrowed), b = __builtin_convertvector(high, narrowed);
#define JOINED(i, ...) (i < DOUBLES ? a : b)[i % DOUBLES]
    return (vec){INDICES(JOINED, 0, 0)};
#endif
}

INLINE vec load_doubles_per_row(const double *values, int64_t n_rows) {
    return to_reals(load_doubles(values, 0, n_rows), load_doubles(values, LANES - DOUBLES, n_rows));
}

INLINE void store_per_row(real *values, vec x, int64_t n_rows) {
    if (n_rows >= LANES)
        store(values, x);
    else
        store_partial(values, x, n_rows);
}

#endif
