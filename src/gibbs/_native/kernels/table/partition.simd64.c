/* log Z of a residual loss on an interval, and its derivatives in f and scale from the two end points. */
#include "lanes.h"
#include "vecmath.h"

static double careful_mass(const table_view *view, const gibbs_block *block, int64_t i) {
    const density_table *table = view->table;
    table_frame frame = frame_of(view, block, i);
    table_place low = place_of(view, frame, view->low), high = place_of(view, frame, view->high);
    double width = (view->high - view->low) / frame.scale;
    table_mass whole = mass_between(table, low, high, width);
    /* On an interval much narrower than a panel, the densities at its ends cancel in the derivatives. */
    if (block->order > 0 && width * table->side[0].panel[low.panel].inverse_width < 0x1p-6) return NAN;
    return whole.doubt <= TABLE_DOUBT * whole.mass ? whole.mass : NAN;
}

void TARGET(table_log_partition)(const table_view *view, const gibbs_block *block, table_partition *out) {
    const int64_t n = block->n;
    const void *scales = block->arg[GIBBS_SCALE];
    double *mass = out->value;
    place_block low, high;
    out->has_gaps = 0;
    locate_block(view, block, NULL, view->low, &low);
    locate_block(view, block, NULL, view->high, &high);
    EACH_VECTOR(i, n) {
        vec width = splat(view->high - view->low) / load_samples(scales, i, n);
        store(mass + i, range_between(view->table, &low, &high, i, width, false).mass);
    }
    const bool one_scale = block->uniform & (1u << GIBBS_SCALE);
    const vec first_log_scale = vlog(load_samples(scales, 0, n));
    EACH_VECTOR(first, n) {
        if (RARELY(any_lane(is_nan(load(mass + first))))) {
            for (int64_t i = first; i < first + at_most_lanes(n - first); i++) {
                if (isnan(mass[i])) mass[i] = careful_mass(view, block, i);
            }
        }
        vec share = load(mass + first) * splat(1 / TABLE_TOTAL);
        vec log_share = vlog(choose(ge(share, splat(DBL_MIN)), share, splat(NAN)));
        vec log_scale = one_scale ? first_log_scale : vlog(load_samples(scales, first, n));
        vec log_z = (log_share + splat(view->table->log_total)) + log_scale;
        store(out->value + first, log_z);
        if (RARELY(any_lane(is_nan(log_z)))) out->has_gaps = 1;
    }
}

/* `ends` are the low and the high end of the support. An infinite one is not read. */
void TARGET(table_partition_derivatives)(const table_view *view, const gibbs_block *block,
                                         const table_end *ends, table_partition *out) {
    const vec zero = splat(0);
    EACH_VECTOR(i, block->n) {
        const frame_lanes frame = frames_of(view, block, i);
        vec log_z = load(out->value + i), inverse_scale = splat(1) / frame.scale;
        vec by_f = zero, by_scale = inverse_scale, f_f = zero, f_scale = zero, scale_scale = zero;
        for (int end = 0; end < 2; end++) {
            double y = end ? view->high : view->low;
            if (isinf(y)) continue;
            vec u = (splat(y) - frame.f) * inverse_scale;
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
        mask failed = is_nan(by_scale + f_f);
        store(out->value + i, choose(failed, splat(NAN), log_z));
        if (RARELY(any_lane(failed))) out->has_gaps = 1;
    }
}
