/* The arithmetic of enclosures, with one piece in each lane. It rounds as the loss does, not outwards. */
#include "functions.h"

/* A step that is this many times its real range on the disc is rough. */
#define BLOW_UP 64
#define EACH_SAMPLE(k) for (int k = 0; k < c->n_samples; k++)
#define STEP __attribute__((noinline)) static void

/* `at` holds its values at t = -1, 1, -1/2 and 1/2, and [low, high] its real range. */
typedef struct {
    vec at[4], low, high, bend, slack, rough;
} enclosure;

typedef struct {
    int n_samples, branches;
    bool may_move; /* the present step is a branch in y that BOUND_ONE_BRANCH might let pass */
    vec span;      /* of a piece of integers, else NaN */
    mask crossed;
} context;

/* An exact zero beats infinity. */
INLINE vec times(vec a, vec b) { return keep(mask_and(ne(a, splat(0)), ne(b, splat(0))), a * b); }
INLINE vec half_rise(const enclosure *x) { return vabs(x->at[1] / 2 - x->at[0] / 2); }
INLINE vec size_of(const enclosure *x) { return vmax(vabs(x->at[0]), vabs(x->at[1])); }
INLINE mask both_ends(mask (*test)(vec), const enclosure *x) {
    return mask_and(test(x->at[0]), test(x->at[1]));
}

INLINE mask is_whole(const context *c, const enclosure *x) {
    const vec step = (x->at[1] - x->at[0]) / c->span;
    return mask_and(is_zero(x->bend + x->slack),
                    mask_and(eq(vfloor(step), step), eq(vfloor(x->at[0]), x->at[0])));
}

/* Narrows the range by the line, and gives the line up where the range says more. */
INLINE void settle(enclosure *x) {
    const vec p = x->at[0], q = x->at[1], nan_unless_finite = (p - q) * 0;
    const vec margin = vmax(splat(0), x->bend - half_rise(x) / 2) + x->slack + nan_unless_finite;
    const vec low = vmax(vmin(p, q) - margin, vmax(x->low, -UNBOUNDED));
    const vec high = vmin(vmax(p, q) + margin, vmin(x->high, UNBOUNDED));
    /* An infinity may be an overflow. */
    x->low = vmin(vmin(p, vmin(q, low)), splat(REAL_MAX));
    x->high = vmax(vmax(p, vmax(q, high)), splat(-REAL_MAX));
    const vec range = x->high - x->low, excess = x->bend + x->slack + nan_unless_finite;
    const mask is_smooth = mask_and(le(excess, vmin(BLOW_UP * range, splat(REAL_MAX))), le(x->rough, range));
    x->bend = keep(is_smooth, x->bend);
    x->slack = choose(is_smooth, x->slack, range);
    x->rough = choose(is_smooth, x->rough, range);
}

/* For a step of two operands, whose bends may cancel. */
INLINE void settle_cancelling(const context *c, enclosure *x) {
    if (c->n_samples == 4) {
        const vec quarter = (x->at[1] - x->at[0]) / 4;
        const vec seen = vabs(x->at[2] - x->at[0] - quarter) + vabs(x->at[3] - x->at[1] + quarter);
        x->bend = vmin(2 * seen + 4 * x->slack, x->bend);
    }
    settle(x);
}

INLINE void hold(enclosure *x, vec value) {
    x->at[0] = x->at[1] = x->at[2] = x->at[3] = value;
    x->low = vmax(value, -UNBOUNDED), x->high = vmin(value, UNBOUNDED);
    x->bend = x->slack = x->rough = splat(0);
}

STEP pick(const context *c, mask first, const enclosure *a, const enclosure *b, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = choose(first, a->at[k], b->at[k]);
    z->low = choose(first, a->low, b->low), z->high = choose(first, a->high, b->high);
    z->bend = choose(first, a->bend, b->bend), z->slack = choose(first, a->slack, b->slack);
    z->rough = choose(first, a->rough, b->rough);
}

INLINE void negate(const context *c, const enclosure *x, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = -x->at[k];
    z->low = -x->high, z->high = -x->low, z->bend = x->bend, z->slack = x->slack, z->rough = x->rough;
}

STEP add(const context *c, const enclosure *a, const enclosure *b, bool subtracts, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = subtracts ? a->at[k] - b->at[k] : a->at[k] + b->at[k];
    z->low = subtracts ? a->low - b->high : a->low + b->low;
    z->high = subtracts ? a->high - b->low : a->high + b->high;
    z->bend = a->bend + b->bend, z->slack = a->slack + b->slack, z->rough = a->rough + b->rough;
    settle_cancelling(c, z);
}

INLINE void compose(const enclosure *x, growth most, enclosure *z) {
    z->bend = most.swing / 2 + times(most.slope, x->bend);
    z->slack = times(most.slope, x->slack), z->rough = times(most.slope, x->rough);
}

INLINE void span_corners(vec a, vec b, vec c, vec d, enclosure *z) {
    z->low = vmin(a, vmin(b, vmin(c, vmin(d, UNBOUNDED))));
    z->high = vmax(a, vmax(b, vmax(c, vmax(d, -UNBOUNDED))));
}

INLINE void bend_product(const enclosure *a, const enclosure *b, enclosure *z) {
    const vec size_a = size_of(a) + 2 * a->bend, size_b = size_of(b) + 2 * b->bend;
    z->bend = half_rise(a) * half_rise(b) + size_a * b->bend + size_of(b) * a->bend;
    z->slack = times(size_a + a->slack, b->slack) + times(size_b, a->slack);
    z->rough = times(size_a + a->slack, b->rough) + times(size_b + b->slack, a->rough);
}

/* Most steps have an operand that is one ordinary number, and only move or stretch the other. */
INLINE bool is_number(const enclosure *x) {
    return !any_lane(mask_or(ne(x->high - x->low + x->bend + x->slack, splat(0)), is_zero(x->low)));
}

INLINE vec operate(int op, vec a, vec b) {
    return op == BOUND_add ? a + b : op == BOUND_subtract ? a - b : op == BOUND_multiply ? a * b : a / b;
}

INLINE void with_number(const context *c, int op, const enclosure *x, vec number, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = operate(op, x->at[k], number);
    const vec a = operate(op, x->low, number), b = operate(op, x->high, number);
    const vec size = op == BOUND_multiply ? vabs(number) : op == BOUND_divide ? 1 / vabs(number) : splat(1);
    z->low = vmin(a, b), z->high = vmax(a, b);
    z->bend = x->bend * size, z->slack = x->slack * size, z->rough = x->rough * size;
    if (any_lane(mask_not(is_finite(b - a + z->bend + z->slack)))) settle(z);
}

STEP multiply(const context *c, const enclosure *a, const enclosure *b, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = times(a->at[k], b->at[k]);
    span_corners(times(a->low, b->low), times(a->low, b->high), times(a->high, b->low),
                 times(a->high, b->high), z);
    bend_product(a, b, z);
    settle_cancelling(c, z);
}

STEP divide(const context *c, const enclosure *a, const enclosure *b, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = a->at[k] / b->at[k];
    /* A zero gets the sign of the inside, or keeps its own if all has underflowed. */
    const mask has_vanished = mask_and(is_zero(b->low), is_zero(b->high));
    const vec low = choose(has_vanished, b->at[0], b->low + 0);
    const vec high = choose(has_vanished, b->at[0], -(0 - b->high));
    span_corners(a->low / low, a->low / high, a->high / low, a->high / high, z);
    const mask has_pole = mask_or(mask_and(lt(low, splat(0)), gt(high, splat(0))), gt(z->low, z->high));
    z->low = choose(has_pole, -UNBOUNDED, z->low), z->high = choose(has_pole, UNBOUNDED, z->high);
    const vec least = vmax(vmin(b->at[0], b->at[1]), -vmax(b->at[0], b->at[1])) - 2 * b->bend - b->slack;
    const vec r = inverse_if_positive(least);
    enclosure inverse;
    inverse.at[0] = 1 / b->at[0], inverse.at[1] = 1 / b->at[1];
    inverse.bend = r * (squared((half_rise(b) + 2 * b->bend) * r) + b->bend * r);
    inverse.slack = r * (b->slack * r), inverse.rough = r * (b->rough * r);
    bend_product(a, &inverse, z);
    settle_cancelling(c, z);
}

INLINE mask holds_whole_number(vec low, vec high) { return le(-vfloor(-low), vfloor(high)); }

/* The real range, from the values at the ends of the operand's and the turning points between them. */
INLINE void span_function(const context *c, int op, const enclosure *x, enclosure *z) {
    const double from = op == BOUND_log1p ? -1 : op == BOUND_log || op == BOUND_sqrt ? 0 : -INFINITY;
    const mask is_inside =
        mask_or(ne(x->low, vmin(x->at[0], x->at[1])), ne(x->high, vmax(x->at[0], x->at[1])));
    vec a = z->at[0], b = z->at[1];
    if (any_lane(mask_or(is_inside, lt(x->low, splat(from)))))
        a = value_of(op, vmax(x->low, splat(from))), b = value_of(op, x->high);
    z->low = vminimum(a, b), z->high = vmaximum(a, b);
    if (op == BOUND_sin || op == BOUND_cos) {
        const double phase = op == BOUND_sin ? 0.25 : 0;
        const vec first = x->low / (2 * HALF_TURN) - phase, last = x->high / (2 * HALF_TURN) - phase;
        z->high = choose(holds_whole_number(first, last), splat(1), z->high);
        z->low = choose(holds_whole_number(first - 0.5, last - 0.5), splat(-1), z->low);
    } else if (op == BOUND_square || op == BOUND_logcosh || op == BOUND_gammaln) {
        const vec bottom = splat(op == BOUND_gammaln ? GAMMALN_LEAST_AT : 0);
        const mask turns = mask_and(lt(x->low, bottom), gt(x->high, bottom));
        z->low = choose(turns, splat(op == BOUND_gammaln ? GAMMALN_LEAST : 0), z->low);
    }
    const mask is_negative = lt(x->low, splat(0));
    if (op < BOUND_gammaln || !any_lane(is_negative)) return;
    vec least = -UNBOUNDED;
    if (op == BOUND_gammaln) { /* by reflection, but for whole numbers, at which it has its poles */
        least = vmin(log(HALF_TURN) - value_of(op, 1 - x->low), splat(GAMMALN_LEAST));
        least = choose(mask_and(is_whole(c, x), le(x->high, splat(0))), UNBOUNDED, least);
    }
    z->low = choose(is_negative, least, z->low), z->high = choose(is_negative, UNBOUNDED, z->high);
}

STEP apply(const context *c, int op, const enclosure *x, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = value_of(op, x->at[k]);
    span_function(c, op, x, z);
    const vec margin = 2 * x->bend + x->slack, reach = half_rise(x) + 2 * x->bend;
    compose(x, growth_of(op, vmin(x->at[0], x->at[1]) - margin, vmax(x->at[0], x->at[1]) + margin, reach), z);
    settle(z);
}

STEP round_off(const context *c, int op, const enclosure *x, enclosure *z) {
    EACH_SAMPLE(k) z->at[k] = op == BOUND_floor ? vfloor(x->at[k]) : vround(x->at[k]);
    z->low = op == BOUND_floor ? vfloor(x->low) : vround(x->low);
    z->high = op == BOUND_floor ? vfloor(x->high) : vround(x->high);
    z->bend = x->bend, z->slack = x->slack + 1, z->rough = x->rough + 1;
    settle(z);
    pick(c, is_whole(c, x), x, z, z);
}

/* Where a branch on the sign of d is let pass, if it is `undecided`. */
INLINE mask is_let_pass(context *c, const enclosure *d, mask undecided) {
    if (c->branches == BOUND_ANY_BRANCH) return is_zero(d->rough);
    if (!c->may_move) return first_lanes(0);
    const mask is_first = mask_not(c->crossed);
    c->crossed = mask_or(c->crossed, undecided);
    return mask_and(is_first, mask_and(is_zero(d->rough), ge(half_rise(d), 2 * d->bend)));
}

/* a where `is_a`, b where `is_b`, and elsewhere either. Its samples and its range are left to the caller. */
INLINE void merge(mask is_a, mask is_b, mask passes, const enclosure *a, const enclosure *b, enclosure *z) {
    const vec range = z->high - z->low, rough = choose(passes, vmax(a->rough, b->rough), range);
    z->bend = choose(is_a, a->bend, choose(is_b, b->bend, keep(passes, vmax(a->bend, b->bend))));
    z->slack = choose(is_a, a->slack, choose(is_b, b->slack, range));
    z->rough = choose(is_a, a->rough, choose(is_b, b->rough, rough));
    settle(z);
}

/* d has the sign of a - b. */
STEP take_larger(context *c, const enclosure *d, const enclosure *a, const enclosure *b, vec least,
                 enclosure *z) {
    const mask is_a = ge(d->low, splat(0)), is_b = le(d->high, splat(0));
    EACH_SAMPLE(k) z->at[k] = vmaximum(a->at[k], b->at[k]);
    z->low = vmax(least, vmax(a->low, b->low)), z->high = vmax(a->high, b->high);
    merge(is_a, is_b, is_let_pass(c, d, mask_not(mask_or(is_a, is_b))), a, b, z);
}

STEP branch(const context *c, const enclosure *test, const enclosure *a, const enclosure *b, enclosure *z) {
    const mask is_a = mask_or(gt(test->low, splat(0)), lt(test->high, splat(0)));
    const mask is_b = mask_and(is_zero(test->low), is_zero(test->high));
    EACH_SAMPLE(k) z->at[k] = choose(is_zero(test->at[k]), b->at[k], a->at[k]);
    z->low = choose(is_a, a->low, choose(is_b, b->low, vmin(a->low, b->low)));
    z->high = choose(is_a, a->high, choose(is_b, b->high, vmax(a->high, b->high)));
    merge(is_a, is_b, is_zero(test->rough), a, b, z);
}

STEP compare(context *c, int op, const enclosure *a, const enclosure *b, enclosure *z) {
    enclosure d;
    add(c, a, b, true, &d);
    /* What is NaN at both ends, and has no bound, is taken to be NaN throughout. */
    const mask is_void = mask_and(mask_or(both_ends(is_nan, a), both_ends(is_nan, b)), is_infinite(d.high));
    if (a == b) d.low = d.high = splat(0);
    mask always = op == BOUND_less ? lt(d.high, splat(0)) : le(d.high, splat(0));
    mask ever = op == BOUND_less ? lt(d.low, splat(0)) : le(d.low, splat(0));
    if (op == BOUND_equal)
        always = mask_and(always, ge(d.low, splat(0))), ever = mask_and(ever, ge(d.high, splat(0)));
    EACH_SAMPLE(k) {
        const vec x = a->at[k], y = b->at[k];
        z->at[k] = truth(op == BOUND_less ? lt(x, y) : op == BOUND_equal ? eq(x, y) : le(x, y));
    }
    z->low = truth(always) * z->at[0] * z->at[1];
    z->high = vmax(drop(is_void, truth(ever)), vmax(z->at[0], z->at[1]));
    z->bend = splat(0), z->slack = z->high - z->low;
    z->rough = drop(is_let_pass(c, &d, gt(z->high, z->low)), z->slack);
}

STEP add_exponentials(const context *c, const enclosure *a, const enclosure *b, enclosure *z) {
    enclosure d, opposite, larger, rest;
    add(c, b, a, true, &d);
    const mask is_b = gt(d.at[0] + d.at[1], splat(0));
    negate(c, &d, &opposite);
    pick(c, is_b, &opposite, &d, &d);
    pick(c, is_b, b, a, &larger);
    apply(c, BOUND_softplus, &d, &rest);
    add(c, &larger, &rest, false, z);
    EACH_SAMPLE(k) z->at[k] = choose(lt(d.at[k], splat(40)), z->at[k], vmaximum(a->at[k], b->at[k]));
    z->low = vmax(z->low, vmax(a->low, b->low)), z->high = vmin(z->high, vmax(a->high, b->high) + LN2);
    settle(z);
}

STEP take_remainder(const context *c, const enclosure *a, const enclosure *b, enclosure *z) {
    enclosure quotient, whole, multiple;
    divide(c, a, b, &quotient);
    round_off(c, BOUND_floor, &quotient, &whole);
    multiply(c, &whole, b, &multiple);
    add(c, a, &multiple, true, z);
    EACH_SAMPLE(k) z->at[k] = vremainder(a->at[k], b->at[k]);
    const mask wraps = ne(whole.low, whole.high);
    z->low = choose(wraps, vmin(b->low, splat(0)), z->low),
    z->high = choose(wraps, vmax(b->high, splat(0)), z->high);
    z->slack = choose(wraps, UNBOUNDED, z->slack);
    settle(z);
}

static void execute(context *c, const bound_instruction *step, enclosure *values, enclosure *z) {
    const enclosure *a = values + step->operand[0], *b = values + step->operand[1];
    const int op = step->op;
    enclosure spare;
    switch (op) {
    case BOUND_negative: negate(c, a, z); return;
    case BOUND_absolute: negate(c, a, &spare), take_larger(c, a, a, &spare, splat(0), z); return;
    case BOUND_maximum: add(c, a, b, true, &spare), take_larger(c, &spare, a, b, -UNBOUNDED, z); return;
    case BOUND_floor:
    case BOUND_rint: round_off(c, op, a, z); return;
    case BOUND_add:
        if (is_number(a)) with_number(c, BOUND_add, b, a->low, z);
        else if (is_number(b)) with_number(c, BOUND_add, a, b->low, z);
        else add(c, a, b, false, z);
        return;
    case BOUND_subtract:
        if (is_number(b)) with_number(c, BOUND_subtract, a, b->low, z);
        else add(c, a, b, true, z);
        return;
    case BOUND_remainder: take_remainder(c, a, b, z); return;
    case BOUND_logaddexp: add_exponentials(c, a, b, z); return;
    case BOUND_less:
    case BOUND_less_equal:
    case BOUND_equal: compare(c, op, a, b, z); return;
    case BOUND_where: branch(c, a, b, values + step->operand[2], z); return;
    case BOUND_multiply:
        if (is_number(a)) with_number(c, BOUND_multiply, b, a->low, z);
        else if (is_number(b)) with_number(c, BOUND_multiply, a, b->low, z);
        else multiply(c, a, b, z);
        return;
    case BOUND_divide:
        if (is_number(b)) with_number(c, BOUND_divide, a, b->low, z);
        else divide(c, a, b, z);
        return;
    default: apply(c, op, a, z);
    }
}

static void read_argument(const bound_query *query, int position, int lane, enclosure *z) {
    const vec low = load(query->low[position] + lane), high = load(query->high[position] + lane);
    const vec quarter = high / 4 - low / 4;
    hold(z, choose(eq(low, high), low, low + 2 * quarter));
    if (position == query->along)
        z->at[0] = low, z->at[1] = high, z->at[2] = low + quarter, z->at[3] = high - quarter;
    z->low = low, z->high = high;
}

void TARGET(bound_enclose)(const bound_program *program, bound_query *query, void *workspace) {
    enclosure *values = (enclosure *)(((uintptr_t)workspace + 63) & ~(uintptr_t)63);
    const uint32_t along = 1u << query->along;
    for (int lane = 0; lane < BOUND_PIECES; lane += LANES) {
        const vec span = load(query->high[query->along] + lane) - load(query->low[query->along] + lane);
        context c = {.n_samples = query->is_sampled ? 4 : 2,
                     .branches = query->branches,
                     .span = query->is_discrete ? span : splat(NAN)};
        const int first =
            lane && query->is_exact && query->along == GIBBS_Y ? program->n_hoisted : query->first;
        for (int i = first; i < program->n_instructions; i++) {
            const bound_instruction *step = &program->instructions[i];
            const bool varies = step->inputs & along;
            enclosure *z = &values[i];
            c.may_move = c.branches == BOUND_ONE_BRANCH && varies && step->inputs & 1 << GIBBS_Y &&
                         step->op != BOUND_equal;
            if (step->op == BOUND_constant) hold(z, splat(step->constant));
            else if (step->op == BOUND_input) read_argument(query, step->operand[0], lane, z);
            else execute(&c, step, values, z);
            if (varies) continue;
            const vec low = z->low, high = z->high;
            hold(z, z->at[0]);
            if (query->is_exact || !step->inputs) continue;
            z->low = low, z->high = high;
            z->slack = drop(eq(low, high), vmaximum(high - z->at[0], z->at[0] - low));
        }
        const enclosure *z = &values[program->n_instructions - 1];
        store(query->least + lane, z->low), store(query->greatest + lane, z->high);
        store(query->start + lane, z->at[0]), store(query->end + lane, z->at[1]);
        store(query->bend + lane, z->bend), store(query->slack + lane, z->slack);
        store(query->rough + lane, keep(lt(z->low, splat(REAL_MAX)), z->rough));
    }
}
