#include "normalise.h"
#include "simd.h"

void TARGET(gibbs_any_outside)(const double *y, int64_t n, double low, double high, int whole, int *found) {
    mask outside = first_lanes(0);
    for (int64_t i = 0; i < n; i += LANES) {
        const bool is_last = n - i < LANES;
        vec x = is_last ? choose(first_lanes(n - i), load_partial(y + i, n - i), splat(NAN)) : load(y + i);
        outside = mask_or(outside, mask_or(lt(x, splat(low)), gt(x, splat(high))));
        if (whole) outside = mask_or(outside, gt(vabs(x - vround(x)), splat(0)));
    }
    *found = any_lane(outside);
}

/* Clenshaw's recurrence, with one sample in each lane. */
void TARGET(gibbs_sum_series)(const double *series, const int *start, const double *t, int64_t n,
                              double *out) {
    for (int64_t i = 0; i < n; i += LANES) {
        const int64_t count = n - i < LANES ? n - i : LANES;
        const vec x = count == LANES ? load(t + i) : load_partial(t + i, count);
        const double *own[LANES];
        EACH_LANE(lane) own[lane] = series + start[i + (lane < count ? lane : 0)];
        vec current = splat(0), previous = splat(0), term = splat(0);
        for (int k = SERIES_LENGTH - 1; k >= 0; k--) {
            EACH_LANE(lane) term[lane] = own[lane][k];
            vec next = vfma(k ? x + x : x, current, term - previous);
            previous = current, current = next;
        }
        if (count == LANES) store(out + i, current);
        else store_partial(out + i, current, count);
    }
}
