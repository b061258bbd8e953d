/* log Z of a residual loss on an interval, and its derivatives in f and scale from the two end points. */
#include "masses.h"
#include "vecmath.h"

/* On an interval this much narrower than a panel, the densities at its ends cancel in the derivatives. */
#define NARROW 0x1p-6

void TARGET(table_log_partition)(const table_view *view, const gibbs_block *block, table_partition *out) {
    const density_table *table = view->table;
    const double *scale = block->arg[GIBBS_SCALE];
    const int64_t n = block->n;
    for (int64_t i = 0; i < n; i++) {
        table_frame frame = frame_of(view, block, i);
        table_place low = place_of(view, frame, view->low), high = place_of(view, frame, view->high);
        double width = (view->high - view->low) / frame.scale;
        table_mass whole = mass_between(table, low, high, width);
        double share = whole.mass * (1 / TABLE_TOTAL);
        int settled = whole.doubt <= TABLE_DOUBT * whole.mass && share >= DBL_MIN;
        if (block->order > 0 && width * table->side[0].panel[low.panel].inverse_width < NARROW) settled = 0;
        out->value[i] = settled ? share : NAN;
    }
    for (int64_t i = 0; i < n; i += LANES) {
        vec scales = i + LANES <= n ? load(scale + i) : load_partial(scale + i, n - i);
        store(out->value + i, (vlog(load(out->value + i)) + splat(table->log_total)) + vlog(scales));
    }
}

/* `ends` are the low and the high end of the support. An infinite one is not read. */
void TARGET(table_partition_derivatives)(const table_view *view, const gibbs_block *block,
                                         const table_end *ends, table_partition *out) {
    const double *fs = block->arg[GIBBS_F], *scales = block->arg[GIBBS_SCALE];
    const vec zero = splat(0);
    for (int64_t i = 0; i < block->n; i += LANES) {
        const int64_t left = block->n - i;
        vec f = left >= LANES ? load(fs + i) : load_partial(fs + i, left);
        vec scale = left >= LANES ? load(scales + i) : load_partial(scales + i, left);
        vec log_z = load(out->value + i), inverse_scale = splat(1) / scale;
        vec by_f = zero, by_scale = inverse_scale, f_f = zero, f_scale = zero, scale_scale = zero;
        for (int end = 0; end < 2; end++) {
            double y = end ? view->high : view->low;
            if (isinf(y)) continue;
            vec u = (splat(y) - f) * inverse_scale;
            vec density = splat(end ? -1 : 1) * vexp(zero - load(ends[end].energy + i) - log_z);
            by_f += density;
            by_scale += u * density;
            if (block->order < 2) continue;
            vec fall = choose(eq(density, zero), zero, density * load(ends[end].slope + i));
            f_f += fall;
            f_scale += u * fall;
            scale_scale += u * (u * fall);
        }
        f_f -= by_f * by_f;
        store(out->f + i, by_f);
        store(out->scale + i, by_scale);
        store(out->f_f + i, f_f);
        store(out->f_scale + i, f_scale - by_f * by_scale);
        store(out->scale_scale + i, scale_scale - by_scale * by_scale);
        /* An end on a pole or a zero of the density can make inf - inf. */
        store(out->value + i, choose(is_nan(by_scale + f_f), splat(NAN), log_z));
    }
}
