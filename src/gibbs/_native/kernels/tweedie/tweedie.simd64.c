/* y is the sum of j gammas of shape a = (2 - power) / (power - 1), and j is near
 * m = y^(2 - power) / (dispersion (2 - power)), with variance m / c for c = 1 + a. With Stirling's
 * remainder s and D = j log(j / m) + m - j, the density over its saddlepoint approximation is
 *
 *     sqrt(c / (2 pi m)) * (the sum over j >= 1 of exp(-c D - s(j) - s(a j))),
 *
 * in which nothing cancels. It is summed outward from m, and differentiated in t = log m and in a. */
#include "tweedie.h"

#include "gamma.h"
#include "tiles.h"

enum { POWER = GIBBS_SHAPE, DISPERSION, TABLE_LENGTH = 256 };
/* A term this far below the largest, in its logarithm, ends a side. */
#define NEGLIGIBLE 40
/* From this c m and this variance on, the sum equals its integral, and so does one in steps of STRIDE
 * standard deviations. So no sum has more than about 200 terms. */
#define MANY 100
#define WIDE 2.5
#define STRIDE 0.6

/* Whole j from a table or computed, or steps through the integral. */
typedef enum { TABLED, WHOLE, STRIDED } method;

typedef struct {
    vec value, t, a, tt, ta, aa;
} expansion;

typedef struct {
    vec m, t, a, c;
    const double *table;
    bool in_t, in_a; /* which derivatives are wanted */
} series;

/* s(x), x s'(x) and x^2 s''(x). */
typedef struct {
    vec value, slope, curve;
} stirling_parts;

static stirling_parts stirling_at(vec x, bool derivatives) {
    static const real slopes[] = STIRLING_TERMS(STIRLING_SLOPE), curves[] = STIRLING_TERMS(STIRLING_CURVE);
    const vec r = 1 / x;
    stirling_parts s = {stirling_remainder(r), splat(0), splat(0)};
    if (derivatives) s.slope = r * POLYNOMIAL(r * r, slopes), s.curve = r * POLYNOMIAL(r * r, curves);
    const mask low = below_stirling(x);
    if (!any_lane(low)) return s;
    const vec log_x = vlog(x);
    s.value = choose(low, vlgamma(x) - (x - 0.5) * log_x + x - HALF_LOG_2PI, s.value);
    if (!derivatives) return s;
    s.slope = choose(low, x * (vdigamma(x + 1) - log_x) - 0.5, s.slope);
    s.curve = choose(low, x * (x * vtrigamma(x + 1) - 1) + 0.5, s.curve);
    return s;
}

/* D, at j = m + gap. */
INLINE vec deviance(const series *s, vec j, vec gap) {
    const vec x = -gap / j;
    const mask near = lt(vabs(x), splat(0.28)), normal = gt(s->m, splat(1e-300));
    const vec log_ratio = vlog(choose(normal, j / s->m, j)) - drop(normal, s->t);
    return choose(near, -j * log1p_minus_x_near_zero(x), j * log_ratio - gap);
}

/* The logarithm of a term. Through the integral j / m is held fixed, or a large m would cancel. */
INLINE expansion term(method how, const series *s, vec j, vec gap) {
    expansion e = {.t = s->c * gap, .tt = -s->c * s->m, .ta = gap};
    if (how == TABLED) {
        vec fixed = splat(0);
        EACH_LANE(i) fixed[i] = s->table[(int)j[i]];
        e.value = vfma(s->c, vfma(j, s->t, -s->m), -fixed);
        return e;
    }
    const bool moves = how == STRIDED && s->in_t;
    const stirling_parts count = stirling_at(j, moves), amount = stirling_at(s->a * j, moves || s->in_a);
    const vec d = deviance(s, j, gap);
    e.value = -s->c * d - count.value - amount.value;
    if (s->in_a) e.a = -d - amount.slope / s->a, e.aa = -amount.curve / (s->a * s->a);
    if (moves) {
        e.t = -s->c * d - count.slope - amount.slope;
        e.tt = e.t - count.curve - amount.curve;
        e.ta = e.a + s->a * e.aa;
    }
    return e;
}

/* Sets the `chosen` lanes of the result to the logarithm of the sum. */
INLINE void sum(method how, series s, mask chosen, expansion *result) {
    if (!any_lane(chosen)) return;
    const double spare = how == STRIDED ? MANY : 1;
    s.m = choose(chosen, s.m, splat(spare)), s.t = keep(chosen, s.t);
    const vec step = how == STRIDED ? STRIDE * vsqrt(s.m / s.c) : splat(1);
    const vec centre = how == STRIDED ? s.m : vmax(splat(1), vfloor(s.m)), offset = centre - s.m;
    const vec next = term(how, &s, centre + step, offset + step).value;
    const vec top = vmax(term(how, &s, centre, offset).value, next);
    expansion total = {0};
    for (int side = -1; side <= 1; side += 2) {
        mask open = chosen;
        for (int k = side > 0; any_lane(open) && k * side < TABLE_LENGTH; k += side) {
            open = mask_and(open, gt(centre + (double)k * step, splat(0)));
            const vec move = keep(open, (double)k * step);
            const expansion e = term(how, &s, centre + move, offset + move);
            const vec w = keep(open, vexp(e.value - top));
            total.value += w;
            if (s.in_t) total.t += w * e.t, total.tt += w * vfma(e.t, e.t, e.tt);
            if (s.in_a) {
                total.a += w * e.a, total.aa += w * vfma(e.a, e.a, e.aa);
                total.ta += w * vfma(e.t, e.a, e.ta);
            }
            open = mask_and(open, gt(e.value - top, splat(-NEGLIGIBLE)));
        }
    }
    const vec unit = how == STRIDED ? splat(log(STRIDE)) : (vlog(s.c) - s.t) / 2;
    result->value = choose(chosen, top + vlog(total.value) + unit - HALF_LOG_2PI, result->value);
    if (!s.in_t) return;
    const vec share = 1 / total.value, t = total.t * share, a = total.a * share;
    result->t = choose(chosen, t + (how == STRIDED ? 0.5 : -0.5), result->t);
    result->tt = choose(chosen, total.tt * share - t * t, result->tt);
    if (!s.in_a) return;
    result->a = choose(chosen, a + 0.5 / s.c, result->a);
    result->ta = choose(chosen, total.ta * share - t * a, result->ta);
    result->aa = choose(chosen, total.aa * share - a * a - 0.5 / (s.c * s.c), result->aa);
}

/* Extends the table of what a term's logarithm has of j alone, as far as sums up to these m can reach. */
static int extend(double *table, int length, const series *s, mask chosen) {
    const vec most = spread_max(keep(chosen, s->m + 9 * vsqrt(s->m / s->c) + 32 / s->c + 3));
    for (; length < TABLE_LENGTH && length <= most[0]; length += LANES) {
        const vec j = vmax(splat(1), lane_numbers() + (double)length);
        const vec rest = stirling_at(j, false).value + stirling_at(s->a * j, false).value;
        store(table + length, s->c * j * (vlog(j) - 1) + rest);
    }
    return length;
}

INLINE void add(void *output, int64_t i, int64_t n, mask chosen, vec amount) {
    if (!output) return;
    double *at = (double *)output + i;
    const vec old = load_per_row(at, n - i);
    store_per_row(at, choose(chosen, old + amount, old), n - i);
}

static bool is_wanted(const gibbs_block *block, int a) {
    bool wanted = block->order > 0 && block->grad[a];
    for (int b = 0; b <= DISPERSION && block->order > 1; b++) wanted |= block->hess[gibbs_pair(a, b)] != NULL;
    return wanted;
}

void TARGET(gibbs_add_tweedie_series)(const gibbs_block *block, double sign) {
    static const int moving[] = {GIBBS_Y, POWER, DISPERSION};
    double table[TABLE_LENGTH];
    series s = {.table = table, .in_a = is_wanted(block, POWER)};
    s.in_t = s.in_a || is_wanted(block, GIBBS_Y) || is_wanted(block, DISPERSION);
    const double *const *arg = (const double *const *)block->arg;
    const int64_t n = block->n;
    bool has_table = !s.in_a && n > 0;
    for (int64_t i = 0; i < n && has_table; i++) has_table = arg[POWER][i] == arg[POWER][0];
    int length = 0;
    for (int i = 0; i < TABLE_LENGTH && has_table; i++) table[i] = INFINITY;
    for (int64_t i = 0; i < n; i += LANES) {
        const vec y = load_per_row(arg[GIBBS_Y] + i, n - i), phi = load_per_row(arg[DISPERSION] + i, n - i);
        const vec power = has_table ? splat(arg[POWER][0]) : load_per_row(arg[POWER] + i, n - i);
        mask valid = mask_and(mask_and(gt(y, splat(0)), gt(phi, splat(0))), is_finite(y));
        valid = mask_and(mask_and(valid, is_finite(phi)), mask_and(gt(power, splat(1)), lt(power, splat(2))));
        if (!any_lane(valid)) continue;
        const vec rest = 2 - power, log_y = vlog(choose(valid, y, splat(1)));
        s.c = 1 / (power - 1), s.a = rest * s.c;
        /* Beyond this m the approximation is exact. */
        s.t = vmin(splat(200), rest * log_y - vlog(choose(valid, phi, splat(1))) - vlog(rest));
        s.m = vexp(s.t);

        const mask few = mask_and(valid, lt(s.m * s.c, splat(MANY)));
        const mask wide = mask_and(mask_and(valid, mask_not(few)), ge(s.m, WIDE * s.c));
        mask whole = mask_and(valid, mask_not(wide));
        expansion r = {0};
        if (has_table) {
            length = extend(table, length, &s, few);
            sum(TABLED, s, few, &r);
            whole = mask_and(whole, mask_not(few));
        }
        sum(WHOLE, s, whole, &r);
        sum(STRIDED, s, wide, &r);

        add(block->value, i, n, valid, sign * r.value);
        if (!s.in_t) continue;
        /* The chain rule, in log y, the power and log dispersion; `unit` then undoes the logarithms. */
        const vec zero = splat(0), unit[] = {y, splat(1), phi};
        const vec t[] = {rest, 1 / rest - log_y, splat(-1)}, a[] = {zero, -s.c * s.c, zero};
        const vec bend[3][3] = {
            {-r.t * rest}, {-r.t, r.t / (rest * rest) + 2 * r.a * s.c * s.c * s.c}, {zero, zero, r.t}};
        for (int u = 0; u < 3; u++) {
            add(block->grad[moving[u]], i, n, valid, sign * (r.t * t[u] + r.a * a[u]) / unit[u]);
            for (int v = 0; v <= u && block->order > 1; v++) {
                void *output = block->hess[gibbs_pair(moving[u], moving[v])];
                if (!output) continue;
                const vec second =
                    r.tt * t[u] * t[v] + r.ta * (t[u] * a[v] + a[u] * t[v]) + r.aa * a[u] * a[v];
                add(output, i, n, valid, sign * (second + bend[u][v]) / unit[u] / unit[v]);
            }
        }
    }
}
