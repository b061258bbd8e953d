/* The passes over a design matrix that a Newton step needs: predictions, and weighted cross-products. */
#include "gram.h"

#include "tiles.h"

enum { TILE = GIBBS_GRAM_TILE, PANEL = 2 * LANES };

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Centres `rows` rows into the tile. Its padding is never written, so it stays zero. */
INLINE void centre_tile(const gibbs_matrix *x, int64_t first, int64_t rows, double *restrict tile) {
    const int64_t columns = x->columns, padded = x->padded, row_step = x->row_step;
    const double *centre = x->centre, *from = x->data + first * row_step;
    if (x->column_step != 1) {
        for (int64_t j = 0; j < columns; j++) {
            const double *column = from + j * x->column_step, middle = centre[j];
            for (int64_t i = 0; i < rows; i++) tile[i * padded + j] = column[i * row_step] - middle;
        }
        return;
    }
    for (int64_t i = 0; i < rows; i++, from += row_step, tile += padded) {
        int64_t j = 0;
        for (; j + LANES <= columns; j += LANES) {
            /* The next tile then arrives while this one is multiplied. */
            __builtin_prefetch((const void *)((uintptr_t)(from + j) + TILE * row_step * sizeof(double)), 0,
                               2);
            store(tile + j, load(from + j) - load(centre + j));
        }
        if (j < columns) store(tile + j, load_partial(from + j, columns - j) - load(centre + j));
    }
}

void TARGET(gibbs_predict) GIBBS_PREDICT_PARAMETERS {
    const int64_t columns = x->columns, padded = x->padded;
    for (; first < last; first += TILE) {
        const int64_t rows = least(TILE, last - first);
        centre_tile(x, first, rows, scratch);
        for (int64_t i = 0; i < rows; i += LANES) {
            vec sums[LANES];
            EACH_LANE(k) sums[k] = splat(0);
            for (int64_t j = 0; j < columns; j += LANES) {
                const vec w = load(coef + j);
                EACH_LANE(k) sums[k] = vfma(load(scratch + (i + k) * padded + j), w, sums[k]);
            }
            store_partial(out + first + i, sum_each(sums) + splat(constant), least(LANES, rows - i));
        }
    }
}

/* Adds left' right to four rows of out, for four columns of left and one panel of right. */
INLINE void add_product(
    const double *left, int64_t left_step, const double *right, int64_t padded, int64_t rows, double *out
) {
    vec sums[4][2] = {{{0}}};
    for (int64_t i = 0; i < rows; i++, left += left_step, right += padded) {
        const vec low = load(right), high = load(right + LANES);
        for (int k = 0; k < 4; k++) {
            sums[k][0] = vfma(splat(left[k]), low, sums[k][0]);
            sums[k][1] = vfma(splat(left[k]), high, sums[k][1]);
        }
    }
    for (int k = 0; k < 4; k++, out += padded) {
        store(out, load(out) + sums[k][0]);
        store(out + LANES, load(out + LANES) + sums[k][1]);
    }
}

void TARGET(gibbs_gram) GIBBS_GRAM_PARAMETERS {
    const int64_t columns = x->columns, padded = x->padded;
    double *tile = scratch, *weighted = tile + TILE * padded, *gathered = weighted + TILE * padded;
    for (; first < last; first += TILE) {
        const int64_t rows = least(TILE, last - first);
        centre_tile(x, first, rows, tile);
        if (weight) {
            for (int64_t i = 0; i < rows; i++)
                for (int64_t j = i * padded; j < i * padded + columns; j += LANES)
                    store(weighted + j, load(tile + j) * splat(weight[first + i]));
            for (int64_t k = 0; k < columns; k += 4)
                for (int64_t j = 0; j < least(k + 4, columns); j += PANEL)
                    add_product(weighted + k, padded, tile + j, padded, rows, out + k * padded + j);
        }
        for (int64_t k = 0; k < count; k += 4) {
            for (int64_t v = 0; v < least(4, count - k); v++)
                for (int64_t i = 0; i < rows; i++) gathered[4 * i + v] = vectors[k + v][first + i];
            for (int64_t j = 0; j < columns; j += PANEL)
                add_product(gathered, 4, tile + j, padded, rows, out + (padded + k) * padded + j);
        }
    }
}

/* Pickled fits hold these sums, so the formula may never change. Adding 0.0 makes the two zeros equal. */
void TARGET(gibbs_checksum) GIBBS_CHECKSUM_PARAMETERS {
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    uint64_t sum = 0, key = position * odd;
    for (int64_t i = 0; i < n; i++, key += position_step * odd) {
        const double value = values[i] + 0.0;
        uint64_t word;
        memcpy(&word, &value, sizeof word);
        word = (word ^ (word >> 32)) + key;
        word = (word ^ (word >> 29)) * 0xd6e8feb86659fd93u;
        sum += word ^ (word >> 32);
    }
    *total += sum;
}
