/* Probabilities and quantiles from patches. A sample that lies in none is NaN. */
#include "patches.h"

#include "lanes.h"
#include "vecmath.h"

/* Counted from the axis's first, and NaN beyond its ends. */
INLINE vec slot_of(const patch_axis *axis, vec x) {
    const vec whole = splat(0x1p52), unit = splat(axis->unit);
    const bits steps = ((bits)(vabs(x) + unit) - (bits)unit) >> PATCH_SLOT_SHIFT;
    const vec distance = (vec)(steps | (bits)whole) - whole;
    const vec slot = choose(lt(x, splat(0)), -1 - distance, distance) - axis->first;
    return choose(mask_and(ge(slot, splat(0)), lt(slot, splat(axis->count))), slot, splat(NAN));
}

INLINE vec read_patches(const patchwork *work, vec x, vec parameter) {
    const vec place = slot_of(&work->x, x) * work->parameter.count + slot_of(&work->parameter, parameter);
    const bits index = (bits)(drop(is_nan(place), place) + 0x1p52) & 0xffffffffu;
    vec columns[PATCH_TERMS], centre = x, stretch = x;
#pragma GCC unroll 8
    EACH_LANE(i) {
        const patch *own = &work->patches[work->grid[index[i]]];
        const vec t = splat((parameter[i] - own->parameter_centre) * own->parameter_stretch);
        centre[i] = own->x_centre, stretch[i] = own->x_stretch;
        vec sums[PATCH_TERMS / LANES];
#pragma GCC unroll 8
        for (int j = 0; j < PATCH_TERMS; j += LANES) sums[j / LANES] = load(own->terms[PATCH_TERMS - 1] + j);
#pragma GCC unroll 3
        for (int k = PATCH_TERMS - 2; k >= 0; k--)
#pragma GCC unroll 8
            for (int j = 0; j < PATCH_TERMS; j += LANES)
                sums[j / LANES] = vfma(sums[j / LANES], t, load(own->terms[k] + j));
#pragma GCC unroll 8
        for (int j = 0; j < PATCH_TERMS; j += LANES) columns[j + i] = sums[j / LANES];
    }
#pragma GCC unroll 8
    for (int j = 0; j < PATCH_TERMS; j += LANES) transpose(columns + j);
    return choose(is_nan(place), place, polynomial_lanes(columns, PATCH_TERMS, (x - centre) * stretch));
}

/* As `Link` in parameter.py. */
INLINE vec to_line(const table_view *view, vec y) {
    if (on_whole_line(view)) return y;
    const vec above = isinf(view->low) ? splat(1) : y - view->low;
    return vlog(isinf(view->high) ? above : above / (view->high - y));
}

INLINE vec from_line(const table_view *view, vec x) {
    if (on_whole_line(view)) return x;
    if (isinf(view->high)) return view->low + vexp(x);
    if (isinf(view->low)) return view->high - vexp(-x);
    const vec distance = (view->high - view->low) / (1 + vexp(vabs(x)));
    return choose(lt(x, splat(0)), view->low + distance, view->high - distance);
}

INLINE vec probability_of(vec log_odds, bool logarithm) {
    const vec odds = vexp_nonpositive(-vabs(log_odds));
    if (logarithm) return vmin(splat(0), log_odds) - vlog1p_in_range(odds);
    return choose(lt(log_odds, splat(0)), odds, splat(1)) / (1 + odds);
}

void TARGET(table_patches)(const table_view *view, const patchwork *work, const gibbs_block *block) {
    const int quantity = block->quantity;
    const bool is_quantile = quantity >= TABLE_ICDF;
    const double sign = quantity == TABLE_SF || quantity == TABLE_LOG_SF || quantity == TABLE_ISF ? -1 : 1;
    const double half_cell = quantity == TABLE_SAMPLE ? 0x1p-54 : 0;
    const int64_t n = block->n;
    double x[GIBBS_BLOCK];
    EACH_VECTOR(i, n) {
        const frame_lanes frame = frames_of(view, block, i);
        const vec point = load_samples(block->arg[GIBBS_Y], i, n);
        store(x + i, is_quantile ? sign * vlog((point + half_cell) / ((1 - point) - half_cell))
                                 : to_line(view, (point - frame.f) / frame.scale));
    }
    EACH_VECTOR(i, n) store(x + i, read_patches(work, load(x + i), load_samples(block->arg[work->which], i, n)));
    EACH_VECTOR(i, n) {
        const vec found = load(x + i);
        if (is_quantile) {
            const frame_lanes frame = frames_of(view, block, i);
            const vec rise = vexpm1(vabs(found)), line = vcopysign((rise + rise / (rise + 1)) / 2, found);
            store_samples(block->value, i, n, frame.f + frame.scale * from_line(view, line));
        } else {
            store_samples(block->value, i, n, probability_of(sign * found, quantity >= TABLE_LOG_CDF));
        }
    }
}
