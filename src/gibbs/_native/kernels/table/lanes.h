/* The common case, a vector at a time. Where it gives NaN, the kernels go on to the careful code of masses.h,
 * whose operations it repeats exactly. Work is split into passes over the block, so that the processor can
 * overlap the memory reads of many samples. */
#ifndef GIBBS_TABLE_LANES_H
#define GIBBS_TABLE_LANES_H

#include "masses.h"
#include "tiles.h"

#define EACH_VECTOR(i, n) for (int64_t i = 0; i < (n); i += LANES)

/* Lanes past the end repeat the first sample, so that they are no harder than it is. */
INLINE vec load_samples(const void *samples, int64_t i, int64_t n) {
    const double *from = (const double *)samples + i;
    return i + LANES <= n ? load(from) : choose(first_lanes(n - i), load_partial(from, n - i), splat(*from));
}

INLINE void store_samples(void *samples, int64_t i, int64_t n, vec x) {
    if (i + LANES <= n) store((double *)samples + i, x);
    else store_partial((double *)samples + i, x, n - i);
}

typedef struct {
    vec f, scale;
} frame_lanes;

INLINE frame_lanes frames_of(const table_view *view, const gibbs_block *block, int64_t i) {
    if (!view->residual) return (frame_lanes){splat(0), splat(1)};
    vec f = load_samples(block->arg[GIBBS_F], i, block->n);
    vec scale = load_samples(block->arg[GIBBS_SCALE], i, block->n);
    return (frame_lanes){f + (f - f) + (scale - scale), scale};
}

/* Points, and the panels that hold them. Panels are counted in doubles, which every target can compare. */
typedef struct {
    double x[GIBBS_BLOCK], panel[GIBBS_BLOCK];
} place_block;

INLINE void store_buckets(int64_t *to, const table_index *index, vec x) {
    const bits first = (bits){0} + (uint64_t)index->first_code;
    vec distance = x - splat(index->centre);
    vec size = vmax(vabs(distance), (vec)(first << TABLE_BUCKET_SHIFT));
    size = vmin(size, (vec)((first + (TABLE_BUCKETS - 1)) << TABLE_BUCKET_SHIFT));
    bits step = ((bits)size >> TABLE_BUCKET_SHIFT) - first;
    vec bucket = choose(lt(distance, splat(0)), (vec)(TABLE_BUCKETS - 1 - step), (vec)(TABLE_BUCKETS + step));
    memcpy(to, &bucket, sizeof bucket);
}

/* The search within each lane's bucket, for a finite x; NaN in a crowded bucket. */
INLINE vec search_lanes(const table_index *index, const int64_t *bucket, vec x) {
    vec value, start;
#pragma GCC unroll 8
    EACH_LANE(i) value[i] = index->sole[bucket[i]].value, start[i] = index->sole[bucket[i]].start;
    return start + keep(ge(x, value), splat(1));
}

/* Places the samples `y` or, if that is NULL, the one point `end` in each sample's frame. */
__attribute__((unused))
static void locate_block(const table_view *view, const gibbs_block *block, const double *y, double end,
                         place_block *at) {
    const table_side *side = &view->table->side[0];
    const int64_t n = block->n;
    if (!y && isinf(end)) {
        EACH_VECTOR(i, n) {
            store(at->x + i, splat(end) - frames_of(view, block, i).f);
            store(at->panel + i, splat(end < 0 ? 0 : (double)(side->count - 1)));
        }
        return;
    }
    int64_t bucket[GIBBS_BLOCK];
    EACH_VECTOR(i, n) {
        frame_lanes frame = frames_of(view, block, i);
        vec x = ((y ? load_samples(y, i, n) : splat(end)) - frame.f) / frame.scale;
        x = choose(is_finite(x), x, splat(NAN));
        store(at->x + i, x);
        store_buckets(bucket + i, &side->by_edge, x);
    }
    EACH_VECTOR(first, n) {
        vec panel = search_lanes(&side->by_edge, bucket + first, load(at->x + first));
        store(at->panel + first, panel);
        if (!RARELY(any_lane(is_nan(panel)))) continue;
        for (int64_t i = first; i < first + LANES; i++) {
            int64_t found = search_bucket(&side->by_edge, side->edge, side->count, at->x[i], bucket[i]);
            at->panel[i] = (double)found;
        }
    }
}

/* One vector for each of the `width` columns of the rows that the lanes name. */
INLINE void gather_rows(const double *rows, int width, vec row, vec *columns) {
    bits offset = ((bits)(row + splat(0x1p52)) & 0xffffffffu) * (uint64_t)width;
#pragma GCC unroll 8
    for (int j = 0; j < width; j += LANES) {
#pragma GCC unroll 8
        EACH_LANE(i) columns[j + i] = load(rows + offset[i] + j);
        transpose(columns + j);
    }
}

/* The columns of a table_row. */
enum { ROW_EDGE, ROW_INVERSE_WIDTH, ROW_BELOW, ROW_MASS, ROW_MEAN, ROW_WIDTH = ROW_MEAN + TABLE_TERMS };

INLINE vec polynomial_lanes(const vec *c, int terms, vec t) {
    vec t2 = t * t, sum = vfma(c[terms - 1], t, c[terms - 2]);
#pragma GCC unroll 8
    for (int k = terms - 4; k >= 0; k -= 2) sum = vfma(sum, t2, vfma(c[k + 1], t, c[k]));
    return sum;
}

INLINE vec plain_share(const vec *mean, vec s) { return s * polynomial_lanes(mean, TABLE_TERMS, 2 * s - 1); }

/* As share_below. */
INLINE vec monotone_share(const vec *mean, vec s) {
    vec cells = s * splat(0x1p42), cell = (cells + splat(0x1p52)) - splat(0x1p52);
    cell -= keep(gt(cell, cells), splat(1));
    vec from = cell * splat(0x1p-42);
    vec least = plain_share(mean, from), most = plain_share(mean, from + splat(0x1p-42));
    return vmin(vmin(vfma(most - least, cells - cell, least), most), splat(1));
}

/* The mass below each point or, where `flip`, above it. */
INLINE vec running_mass(const density_table *table, const place_block *at, int64_t i, mask flip,
                        bool monotone) {
    vec x = load(at->x + i), panel = load(at->panel + i), row[ROW_WIDTH];
    x = choose(flip, -x, x);
    panel = choose(flip, splat((double)(2 * table->side[0].count - 1)) - panel, panel);
    gather_rows((const double *)table->side[0].row, ROW_WIDTH, panel, row);

    vec s = (x - row[ROW_EDGE]) * row[ROW_INVERSE_WIDTH];
    vec share = monotone ? monotone_share(row + ROW_MEAN, s) : plain_share(row + ROW_MEAN, s);
    mask inside = mask_and(ge(s, splat(0)), le(s, splat(1 + 0x1p-40)));
    return choose(inside, row[ROW_BELOW] + row[ROW_MASS] * share, drop(eq(x, splat(-INFINITY)), splat(NAN)));
}

/* A mass that the neglected panels could not change. */
INLINE vec if_ample(const density_table *table, vec mass) {
    return choose(ge(mass * splat(TABLE_DOUBT), splat(table->neglected)), mass, splat(NAN));
}

/* A range, as the difference of two running masses from the side that `flip` names. */
typedef struct {
    vec near, far, mass;
    mask flip;
} range_lanes;

INLINE range_lanes range_between(const density_table *table, const place_block *from, const place_block *to,
                                 int64_t i, vec width, bool monotone) {
    mask flip = mask_or(ge(load(from->panel + i), splat((double)table->side[0].middle)),
                        eq(load(to->x + i), splat(INFINITY)));
    vec at_from = running_mass(table, from, i, flip, monotone);
    vec at_to = running_mass(table, to, i, flip, monotone);
    vec near = choose(flip, at_to, at_from), far = choose(flip, at_from, at_to), mass = far - near;
    mask cancels = mask_or(lt(mass * splat(TABLE_CANCELLATION), far),
                           lt(width, splat(TABLE_NARROW) * vabs(load(from->x + i))));
    return (range_lanes){near, far, choose(cancels, splat(NAN), if_ample(table, mass)), flip};
}

#endif
