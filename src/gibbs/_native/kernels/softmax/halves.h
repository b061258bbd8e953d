/* `sort_tile` for AVX2, whose shuffles are cheap only within each half of a vector. The two halves take half
 * of the rows each, and are sorted side by side. */
#include "tiles.h"

enum { HALF = LANES / 2 };

#define FROM_BOTH(i, ...) (i < HALF ? i : LANES + i)
#define HALVES_ZIPPED(i, a_part, b_part) \
    (i / HALF * HALF + i % HALF / 2 + (i % 2 ? LANES + b_part * HALF / 2 : a_part * HALF / 2))
#define HALVES_UNZIPPED(i, a_start, b_start) \
    (i / HALF * HALF + 2 * i % HALF + (i % HALF < HALF / 2 ? a_start : LANES + b_start))
#define EITHER_WAY(a, p, b, q, index)                                 \
    (p ? (q ? SHUFFLE(a, b, index, 1, 1) : SHUFFLE(a, b, index, 1, 0)) \
       : (q ? SHUFFLE(a, b, index, 0, 1) : SHUFFLE(a, b, index, 0, 0)))
#define EACH_COLUMN _Pragma("GCC unroll 16") for (int i = 0; i < width; i++)
#define EACH_STAGE _Pragma("GCC unroll 2") for (int span = 1; span < HALF; span *= 2)

INLINE void halves_to_columns(const real *rows, int width, vec *columns) {
    vec tile[NARROW_TILE], next[NARROW_TILE];
    EACH_COLUMN tile[i] = SHUFFLE(load(rows + i * HALF), load(rows + (width + i - 1) * HALF), FROM_BOTH, 0);
    EACH_STAGE {
        EACH_COLUMN
            next[i] = EITHER_WAY(tile[i / 2], i % 2, tile[(i + width) / 2], (i + width) % 2, HALVES_ZIPPED);
        EACH_COLUMN tile[i] = next[i];
    }
    EACH_COLUMN columns[i] = tile[i];
}

INLINE void columns_to_halves(const vec *columns, int width, real *rows) {
    vec tile[NARROW_TILE], next[NARROW_TILE];
    EACH_COLUMN tile[i] = columns[i];
    EACH_STAGE {
        EACH_COLUMN {
            const int a = 2 * i, b = a + 1;
            next[i] = EITHER_WAY(tile[a % width], a / width, tile[b % width], b / width, HALVES_UNZIPPED);
        }
        EACH_COLUMN tile[i] = next[i];
    }
    EACH_COLUMN memcpy(rows + i * HALF, &tile[i], sizeof(vec) / 2);
    EACH_COLUMN memcpy(rows + (width + i) * HALF, (real *)&tile[i] + HALF, sizeof(vec) / 2);
}

#define WIDTH(w, function, from, to) \
    case w: function(from, w, to); return;
#define FOUR_WIDTHS(w, ...) \
    WIDTH(w + 1, __VA_ARGS__) WIDTH(w + 2, __VA_ARGS__) WIDTH(w + 3, __VA_ARGS__) WIDTH(w + 4, __VA_ARGS__)
/* Calls the function with a constant width and returns, if the tile is whole and narrow. */
#define RETURN_IF_NARROW(...)                                        \
    switch (n_rows >= LANES ? width : 0) {                           \
        FOUR_WIDTHS(0, __VA_ARGS__) FOUR_WIDTHS(4, __VA_ARGS__)      \
        FOUR_WIDTHS(8, __VA_ARGS__) FOUR_WIDTHS(12, __VA_ARGS__)     \
    }
