/* Exact derivatives of log Z, as expectations of the energy's derivatives.
 *
 * Those formulas fail where a kink, jump, cusp or pole moves with a parameter. So y moves too: its
 * velocity V and acceleration A are those of each such point, 0 at the ends, and linear in between. Nothing
 * moves in that frame, and with G = l_a + l_y V_a and H its derivative along the motion,
 *
 *     d log Z / da       = -E[G_a - V'_a]
 *     d2 log Z / da db   =  E[G_a G_b - G_a V'_b - G_b V'_a - H_ab + A'_ab] - E[G_a - V'_a] E[G_b - V'_b].
 */
#include <stdlib.h>

#include "work.h"

/* The error that differences may have in the change of log Z over one step. */
#define ROUGH_DIFFERENCES 1e-6
#define FINE_DIFFERENCES 1e-9

typedef struct {
    double y, velocity[GIBBS_MAX_ARGS], acceleration[GIBBS_MAX_PAIRS];
} knot;

typedef struct {
    const quad_derivatives *asked;
    double centre[GIBBS_MAX_ARGS]; /* taken off G, so that its variance does not cancel */
    knot *knots;
    int n_knots;
    const double *probe; /* if set, the shares by which to add the sizes of the l_a into their units */
} frame;

/* A kernel's derivatives in the varied arguments. Position `count` stands for y. */
typedef struct {
    double *value, *grad[GIBBS_MAX_ARGS], *hess[GIBBS_MAX_PAIRS];
} slopes;

static int evaluate(quad_work *work, quad_kernel kernel, const quad_derivatives *asked, int order,
                    bool with_y, bool with_value, const double *y, int n, slopes *out) {
    gibbs_block *block = quad_prepare(&work->call, work->arg, work->model->n_args, y, n);
    double (*row)[GIBBS_BLOCK] = work->spare;
    const int count = asked->count;
    block->order = order;
    block->value = out->value = with_value ? *row++ : NULL;
    for (int a = 0; a < count + with_y; a++) {
        const int i = a < count ? asked->which[a] : GIBBS_Y;
        block->grad[i] = out->grad[a] = *row++;
        for (int b = 0; order == 2 && b <= a; b++)
            if (a == count || asked->wanted[gibbs_pair(a, b)])
                block->hess[gibbs_pair(i, b < count ? asked->which[b] : GIBBS_Y)] =
                    out->hess[gibbs_pair(a, b)] = *row++;
    }
    return quad_run(work, kernel, block);
}

/* Singular terms cancel exactly in the moving frame, and their rounding must not be left behind. */
static double cancelled(double a, double b, double c, double d) {
    const double sum = a + b + c + d;
    return fabs(sum) < 16 * DBL_EPSILON * (fabs(a) + fabs(b) + fabs(c) + fabs(d)) ? 0 : sum;
}

static void fill_at_rest(quad_work *work, const frame *motion, const slopes *l, int n) {
    const quad_derivatives *asked = motion->asked;
    int k = asked->count;
    for (int a = 0; a < asked->count; a++)
        for (int i = 0; i < n; i++) work->factors[a][i] = l->grad[a][i] - motion->centre[a];
    for (int a = 0; a < asked->count; a++)
        for (int b = 0; b <= a; b++) {
            if (!asked->wanted[gibbs_pair(a, b)]) continue;
            const double *second = l->hess[gibbs_pair(a, b)];
            double *factor = work->factors[k++];
            for (int i = 0; i < n; i++) factor[i] = work->factors[a][i] * work->factors[b][i] - second[i];
        }
}

static void fill_moving(quad_work *work, const frame *motion, const slopes *l, double y, int i) {
    const quad_derivatives *asked = motion->asked;
    const int count = asked->count;
    int next = 0, k = count;
    while (next < motion->n_knots && motion->knots[next].y < y) next++;
    const knot *near = &motion->knots[next - (next > 0)],
               *far = &motion->knots[next - (next == motion->n_knots)];
    if (y - near->y > far->y - y) {
        const knot *swapped = near;
        near = far, far = swapped;
    }
    const double inverse = near == far ? 0 : 1 / (far->y - near->y), offset = y - near->y,
                 l_y = l->grad[count][i];
    const double *v = near->velocity, l_yy = asked->order == 2 ? l->hess[gibbs_pair(count, count)][i] : 0;
    /* V is split into that of the nearer knot, with which the singular terms cancel, and a small rest. */
    double stretch[GIBBS_MAX_ARGS], rest[GIBBS_MAX_ARGS], g[GIBBS_MAX_ARGS], g_y[GIBBS_MAX_ARGS];
    for (int a = 0; a < count; a++) {
        stretch[a] = (far->velocity[a] - v[a]) * inverse;
        rest[a] = stretch[a] * offset;
        g[a] = cancelled(l->grad[a][i], l_y * v[a], 0, 0) + l_y * rest[a] - motion->centre[a];
        if (asked->order == 2) g_y[a] = cancelled(l->hess[gibbs_pair(count, a)][i], l_yy * v[a], 0, 0);
        work->factors[a][i] = g[a] - stretch[a];
        if (motion->probe && motion->probe[i] > 0)
            work->components[1 + a].unit += motion->probe[i] * fabs(l->grad[a][i]);
    }
    for (int a = 0; a < count; a++)
        for (int b = 0; b <= a; b++) {
            const int pair = gibbs_pair(a, b);
            if (!asked->wanted[pair]) continue;
            const double bend = (far->acceleration[pair] - near->acceleration[pair]) * inverse;
            double h = cancelled(l->hess[pair][i], l->hess[gibbs_pair(count, a)][i] * v[b],
                                 l->hess[gibbs_pair(count, b)][i] * v[a], l_yy * v[a] * v[b]);
            h += g_y[a] * rest[b] + g_y[b] * rest[a] + l_yy * rest[a] * rest[b];
            h += l_y * (near->acceleration[pair] + bend * offset);
            work->factors[k++][i] = g[a] * g[b] - g[a] * stretch[b] - g[b] * stretch[a] - h + bend;
        }
}

static int fill_factors(quad_work *work, const double *y, int n) {
    const frame *motion = work->context;
    slopes l;
    TRY(evaluate(work, work->model->energy, motion->asked, motion->asked->order, motion->n_knots > 0, false,
                 y, n, &l));
    if (motion->n_knots == 0) fill_at_rest(work, motion, &l, n);
    for (int i = 0; motion->n_knots > 0 && i < n; i++) fill_moving(work, motion, &l, y[i], i);
    return QUAD_OK;
}

/* The motion of the root of a switch that changes sign between the two sides. QUAD_RETRY if none does. */
static int follow_switch(quad_work *work, const quad_derivatives *asked, const double *sides, knot *at) {
    const int count = asked->count;
    const double y[] = {sides[0], sides[1], at->y};
    for (int k = 0; k < work->model->n_switches; k++) {
        slopes s;
        TRY(evaluate(work, work->model->switches[k], asked, asked->order, true, true, y, 3, &s));
        const double s_y = s.grad[count][2], secant = (s.value[1] - s.value[0]) / (y[1] - y[0]);
        if (!(s.value[0] * s.value[1] < 0 && fabs(secant - s_y) < 0.5 * fabs(s_y))) continue;
        double *v = at->velocity;
        for (int a = 0; a < count; a++) v[a] = -s.grad[a][2] / s_y;
        for (int a = 0; a < count; a++)
            for (int b = 0; b <= a; b++) {
                if (!asked->wanted[gibbs_pair(a, b)]) continue;
                double mixed =
                    s.hess[gibbs_pair(count, a)][2] * v[b] + s.hess[gibbs_pair(count, b)][2] * v[a];
                double curved = s.hess[gibbs_pair(count, count)][2] * v[a] * v[b];
                at->acceleration[gibbs_pair(a, b)] = -(s.hess[gibbs_pair(a, b)][2] + mixed + curved) / s_y;
            }
        return QUAD_OK;
    }
    return QUAD_RETRY;
}

/* Adds a knot if the energy is not smooth at y. QUAD_RETRY for a jump whose motion is unknown. */
static int examine(quad_work *work, frame *motion, double y, double gap) {
    const int count = motion->asked->count;
    const double spread = work->heaviest.high - work->heaviest.low;
    /* Rounding in the loss moves the true point by an amount that depends on its other arguments too. */
    double size = 0;
    for (int i = GIBBS_F; i < work->model->n_args; i++) size = larger(size, fabs(work->arg[i]));
    size = larger(larger(fabs(y), 16 * spread), smaller(size, spread * 0x1p22));
    const double step = smaller(size * 0x1p-46, gap / 2), sides[] = {y - step, y + step};
    slopes l;
    TRY(evaluate(work, work->model->energy, motion->asked, 1, true, true, sides, 2, &l));
    const double *l_y = l.grad[count], bend = l_y[1] - l_y[0], lower = smaller(l.value[0], l.value[1]);
    const bool wall = larger(l.value[0], l.value[1]) == INFINITY;
    if (!(lower < INFINITY)) return QUAD_OK;
    const double steepest = wall ? 0 : magnitude(l_y[0], l_y[1]);
    const bool jumps = fabs(l.value[1] - l.value[0]) > 64 * step * steepest + 1e-12 * (1 + fabs(lower));
    if (jumps && has_underflowed(work, lower - work->base)) return QUAD_OK;
    if (!jumps && !(fabs(bend) > 1e-10 * (steepest + 1 / spread))) return QUAD_OK;
    knot *at = memset(&motion->knots[motion->n_knots++], 0, sizeof *at);
    at->y = y;
    if (jumps) return follow_switch(work, motion->asked, sides, at);
    /* The energies on the two sides of a kink stay equal, which fixes its velocity. A cusp needs the
     * last digits too, which only a switch can give. */
    for (int a = 0; a < count; a++) at->velocity[a] = -(l.grad[a][1] - l.grad[a][0]) / bend;
    knot followed = {.y = y};
    int status = follow_switch(work, motion->asked, sides, &followed);
    bool agrees = status == QUAD_OK;
    for (int a = 0; a < count; a++) {
        const double allowed =
            1e-4 * (fabs(at->velocity[a]) + spread / (1 + fabs(work->arg[motion->asked->which[a]])));
        agrees &= fabs(followed.velocity[a] - at->velocity[a]) <= allowed;
    }
    if (agrees) memcpy(at->velocity, followed.velocity, sizeof at->velocity);
    return status == QUAD_RETRY ? QUAD_OK : status;
}

static int find_knots(quad_work *work, frame *motion) {
    const double *anchors = work->anchors;
    bool moves = false;
    for (int i = 0; i < work->n_anchors; i++) {
        if (anchors[i] == work->low || anchors[i] == work->high) {
            knot *end = memset(&motion->knots[motion->n_knots++], 0, sizeof *end);
            end->y = anchors[i];
            continue;
        }
        const double before = i > 0 ? anchors[i] - anchors[i - 1] : INFINITY;
        const int known = motion->n_knots;
        TRY(examine(work, motion, anchors[i],
                    smaller(before, i + 1 < work->n_anchors ? anchors[i + 1] - anchors[i] : INFINITY)));
        for (int a = 0; motion->n_knots > known && a < motion->asked->count; a++) {
            moves |= motion->knots[known].velocity[a] != 0;
            for (int b = 0; b <= a; b++) moves |= motion->knots[known].acceleration[gibbs_pair(a, b)] != 0;
        }
    }
    if (!moves) motion->n_knots = 0;
    return QUAD_OK;
}

/* Sets the centres, and the sizes that errors are judged against, from the heaviest panel. */
static int calibrate(quad_work *work, frame *motion) {
    const quad_derivatives *asked = motion->asked;
    component *components = work->components + 1;
    double y[NODES], share[NODES], spread[GIBBS_MAX_ARGS];
    TRY(quad_probe(work, y, share));
    /* The ends may lie right beside a singularity. */
    if (!is_discrete(work)) share[0] = share[NODES - 1] = 0;
    double total = DBL_MIN;
    for (int i = 0; i < NODES; i++) total += share[i];
    for (int i = 0; i < NODES; i++) share[i] /= total;
    for (int k = 0; k < work->n_components - 1; k++) components[k].unit = 0;
    motion->probe = share;
    TRY(fill_factors(work, y, NODES));
    motion->probe = NULL;
    for (int a = 0; a < asked->count; a++) {
        spread[a] = 0;
        for (int i = 0; i < NODES; i++)
            if (share[i] > 0) motion->centre[a] += share[i] * work->factors[a][i];
        for (int i = 0; i < NODES; i++)
            if (share[i] > 0) spread[a] += share[i] * fabs(work->factors[a][i] - motion->centre[a]);
        components[a].unit += fabs(motion->centre[a]) + spread[a];
        /* A derivative may have all but underflowed there, and must not then seem to overflow elsewhere. */
        const double size = 1 + fabs(work->arg[asked->which[a]]) + work->unit + fabs(y[NODES - 1] - y[0]);
        if (components[a].unit > 0) components[a].unit = larger(components[a].unit, 1e-100 / size);
        spread[a] += 1e-2 * components[a].unit;
    }
    if (asked->order == 2) TRY(fill_factors(work, y, NODES));
    for (int a = 0, k = asked->count; a < asked->count; a++)
        for (int b = 0; b <= a; b++) {
            if (!asked->wanted[gibbs_pair(a, b)]) continue;
            components[k].unit = spread[a] * spread[b];
            for (int i = 0; i < NODES; i++)
                if (share[i] > 0) components[k].unit += share[i] * fabs(work->factors[k][i]);
            k++;
        }
    for (int k = 0; k < work->n_components - 1; k++) {
        components[k].unit = factor_unit(work->factors[k], components[k].unit, 1e-10);
        components[k].floor = 0.1 * components[k].unit;
    }
    return QUAD_OK;
}

static int average_derivatives(quad_work *work, frame *motion, quad_derivatives *derivatives) {
    const int count = derivatives->count;
    if (!is_discrete(work)) TRY(find_knots(work, motion));
    work->context = motion;
    work->fill_factors = fill_factors;
    work->factors_are_slopes = true;
    work->n_components = 1 + count;
    for (int pair = 0; pair < count * (count + 1) / 2; pair++)
        work->n_components += derivatives->wanted[pair];
    TRY(calibrate(work, motion));
    TRY(quad_average(work, work->model->exact ? 1e-8 : 1e-5, 0));
    const component *first = work->components + 1, *second = first + count;
    const double mass = work->components[0].sum;
    for (int a = 0; a < count; a++) {
        derivatives->grad[a] = -motion->centre[a] - first[a].sum / mass;
        for (int b = 0; b <= a; b++)
            if (derivatives->wanted[gibbs_pair(a, b)])
                derivatives->hess[gibbs_pair(a, b)] =
                    second++->sum / mass - first[a].sum / mass * (first[b].sum / mass);
    }
    return QUAD_OK;
}

/* Beside a barely integrable pole, log Z itself may be more accurate than the means of the derivatives. */
static int rescue(quad_work *work, quad_derivatives *derivatives, quad_result *result) {
    result->where = work->where;
    result->detail = work->detail;
    int status = quad_differences(work, derivatives, FINE_DIFFERENCES);
    return status > QUAD_RAISED ? QUAD_INACCURATE : status;
}

int quad_differentiate(quad_work *work, quad_derivatives *derivatives, quad_result *result) {
    int status = QUAD_RETRY;
    for (int i = 0; i < work->n_found; i++)
        if (quad_add_anchor(work, work->found[i])) work->n_points = 0;
    work->n_found = 0;
    if (work->model->exact || is_discrete(work)) {
        knot few[8];
        frame motion = {.asked = derivatives, .knots = few};
        if (work->n_anchors > 8) motion.knots = malloc(work->n_anchors * sizeof(knot));
        if (motion.knots) status = average_derivatives(work, &motion, derivatives);
        if (motion.knots != few) free(motion.knots);
    }
    if (status == QUAD_RETRY) status = quad_differences(work, derivatives, ROUGH_DIFFERENCES);
    else if (status == QUAD_INACCURATE) return rescue(work, derivatives, result);
    return conclude(work, status, result);
}
