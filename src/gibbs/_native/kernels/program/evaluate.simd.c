/* Runs a schedule on a block: what is uniform once, and the rest a strip of samples at a time.
 *
 * A strip's current value stays in registers from step to step, and its vectors are independent chains. A
 * strip is short enough for the processor to overlap one step's divisions with the next one's products, and
 * all of them with the traffic to memory.
 */
#include <stdlib.h>

#include "operations.h"
#include "program.h"

enum { STRIP = 8, STACK_BYTES = 32768, PREFETCH_BYTES = 2048, LINE_BYTES = 64 };

typedef struct {
    real *areas[AREA_BUFFERS + GIBBS_MAX_BUFFERS];
    int n_areas;
    int64_t start; /* the strip's first sample, or ALL_SAMPLES */
    gibbs_evaluation *run;
} machine;
enum { ALL_SAMPLES = -1 };

INLINE int64_t stride_of(const gibbs_step *step) { return step->area == AREA_UNIFORM ? 0 : LANES; }

INLINE real *uniform_operand(const machine *m, const gibbs_step *step) {
    return m->areas[AREA_UNIFORM] + (int64_t)step->index * LANES;
}

INLINE real *varying_operand(const machine *m, const gibbs_step *step) {
    return m->areas[step->area] + (int64_t)step->index * STRIP * LANES;
}

INLINE real *operand_of(const machine *m, const gibbs_step *step) {
    return step->area == AREA_UNIFORM ? uniform_operand(m, step) : varying_operand(m, step);
}

/* Outputs are fetched as they are written, and inputs as a strip starts: all at once would stall. */
INLINE void prefetch_after(const real *strip, int count) {
#pragma GCC unroll 8
    for (size_t byte = 0; byte < count * sizeof(vec); byte += LINE_BYTES)
        __builtin_prefetch((const void *)((uintptr_t)strip + PREFETCH_BYTES + byte));
}

static void flag(gibbs_evaluation *run, mask which, int64_t start) {
    if (!any_lane(which)) return;
    if (!run->n_flagged) memset(run->flagged, 0, (size_t)run->n);
    const vec chosen = truth(which);
    const bool is_uniform = start == ALL_SAMPLES;
    for (int64_t i = is_uniform ? 0 : start; i < run->n && (is_uniform || i < start + LANES); i++) {
        if (chosen[is_uniform ? 0 : i - start] != 0 && !run->flagged[i]) {
            run->flagged[i] = 1;
            run->n_flagged++;
        }
    }
}

/* A step on `count` vectors in memory, for the operations and the rare cases that need branches or calls. */
__attribute__((noinline))
static void step_slowly(const machine *m, const gibbs_step *step, vec *values, int count) {
    const real *operand = operand_of(m, step);
    for (int j = 0; j < count; j++, operand += stride_of(step)) {
        const vec a = values[j];
        const int64_t start = m->start + j * LANES;
        switch (step->op) {
        case OP_expm1: values[j] = vexpm1(a); break;
        case OP_log: values[j] = vlog(a); break;
        case OP_log1p: values[j] = vlog1p(a); break;
        case OP_power: values[j] = vpower(a, load(operand)); break;
        case OP_hypot: values[j] = vhypot(a, load(operand)); break;
        case OP_remainder: values[j] = vremainder(a, load(operand)); break;
#if GIBBS_BITS == 64
        case OP_gammaln: values[j] = whole_line_gammaln(a); break;
        case OP_digamma: values[j] = whole_line_digamma(a); break;
        case OP_trigamma: values[j] = whole_line_trigamma(a); break;
#endif
        case OP_sin: values[j] = by_lane(sin, a); break;
        case OP_cos: values[j] = by_lane(cos, a); break;
        case OP_arctan: values[j] = by_lane(atan, a); break;
        case OP_arcsinh: values[j] = by_lane(asinh, a); break;
        case OP_erf: values[j] = by_lane(erf, a); break;
        case OP_erfc: values[j] = by_lane(erfc, a); break;
        case OP_trap_nan: flag(m->run, is_nan(a), start); break;
        case OP_trap_infinite: flag(m->run, is_infinite(a), start); break;
        case OP_trap_tiny: flag(m->run, is_tiny(a), start); break;
        case OP_trap_tie: flag(m->run, eq(a, load(operand)), start); break;
        case OP_store_finite:
        case OP_output_finite:
        case OP_trap_finite: flag(m->run, mask_not(is_finite(a)), start); break;
        default: values[j] = splat(NAN); /* Not in this type: the trap on the results sends it to float64. */
        }
    }
}

/* For a y that has the sign of x already, unless that is -0. */
INLINE vec signed_as(vec y, vec x) { return (vec)((bits)y | ((bits)x & SIGN_BIT)); }

/* The divider takes no more lanes at once for AVX-512 than for AVX2, where it keeps up. */
INLINE bool prefers_reciprocal(real b) {
#ifdef HAS_MASK_REGISTERS
    return b > (real)0x1p-60 && b < (real)0x1p60;
#else
    return b == 1;
#endif
}

/* a / b without the divider. The remainder is exact unless it underflows, so this rounds as a division does. */
INLINE vec divide_by(vec a, vec b, vec reciprocal) {
    const vec rough = a * reciprocal, quotient = vfma(-vfma(rough, b, -a), reciprocal, rough);
    return choose(is_nan(quotient), rough, quotient);
}

/* Written out, since Clang cannot unroll a loop that a computed jump leads straight into. */
#define VECTOR(number, ...)           \
    if (number < COUNT) {             \
        const int j = number % COUNT; \
        __VA_ARGS__;                  \
    }
#define TWO_VECTORS(first, ...) VECTOR(first, __VA_ARGS__) VECTOR((first + 1), __VA_ARGS__)
#define FOUR_VECTORS(first, ...) TWO_VECTORS(first, __VA_ARGS__) TWO_VECTORS((first + 2), __VA_ARGS__)
#define EACH_VECTOR(...) FOUR_VECTORS(0, __VA_ARGS__) FOUR_VECTORS(4, __VA_ARGS__)
_Static_assert(STRIP == 8, "EACH_VECTOR has eight");
/* Runs a statement on each vector `a` of the accumulator, and `b` of the operand. */
#define WITH_OPERANDS(statement) \
    EACH_VECTOR(__attribute__((unused)) const vec a = held[j], b = load(operand + j * stride); statement)
#define STORE EACH_VECTOR(store(operand + j * LANES, held[j]))
#define APPLY(result) WITH_OPERANDS(held[j] = result)
/* Leaves the step to step_slowly if any lane is a rare case. */
#define UNLESS(rare)                                      \
    mask any_rare = first_lanes(0);                       \
    WITH_OPERANDS(any_rare = mask_or(any_rare, rare))     \
    if (RARELY(any_lane(any_rare))) goto slowly;
#define UNLESS_AN_EXTREME(is_rare)                                                   \
    vec least = splat(0), most = least;                                              \
    EACH_VECTOR(least = vmin(held[j], least), most = vmax(held[j], most))            \
    if (RARELY(any_lane(mask_or(is_rare(least), is_rare(most))))) goto slowly;
/* 1 is the default scale, and the integrator's. */
#define DIVIDE                                       \
    if (stride || !prefers_reciprocal(*operand)) {   \
        APPLY(a / b)                                 \
    } else if (*operand != 1) {                      \
        const vec reciprocal = splat(1 / *operand);  \
        APPLY(divide_by(a, b, reciprocal))           \
    }
/* In pairs, so that the branch does not wait for a long chain. */
#define PAIR(first) (held[first % COUNT] + held[(first + 1) % COUNT])
#define UNLESS_SUM_IS_FINITE                                                            \
    const vec sum = COUNT == 1 ? held[0] : (PAIR(0) + PAIR(2)) + (PAIR(4) + PAIR(6));   \
    if (RARELY(any_lane(is_nan(sum - sum)))) goto slowly;

/* A step has a form for an operand that varies and one for a uniform operand, unless it is UNARY. */
#define LABELS(name, arity) &&name##_varying, &&name##_uniform,
#define NEXT goto *labels[(++step)->label]
#define FORM(kind, its_stride, ...)                                      \
    {                                                                    \
        __attribute__((unused)) real *operand = kind##_operand(m, step); \
        __attribute__((unused)) const int stride = its_stride;           \
        __VA_ARGS__;                                                     \
        NEXT;                                                            \
    }
#define STEP(name, ...) \
    name##_varying: FORM(varying, LANES, __VA_ARGS__) name##_uniform: FORM(uniform, 0, __VA_ARGS__)
#define UNARY(name, ...) name##_varying: name##_uniform: FORM(uniform, 0, __VA_ARGS__)
#define SLOW(name) name##_varying: name##_uniform:

#define RUN_STEPS run_vector
#define COUNT 1
#include "steps.h"
#define RUN_STEPS run_strip
#define COUNT STRIP
#include "steps.h"

INLINE void advance(machine *m, int count) {
    m->start += count * LANES;
    for (int k = AREA_BUFFERS; k < m->n_areas; k++) m->areas[k] += count * LANES;
}

/* The last few samples go through `copies`, padded with one of them to keep off the rare paths. */
static void run_remainder(machine *m, const gibbs_schedule *schedule, vec *copies) {
    const int64_t count = m->run->n - m->start;
    real **buffers = m->areas + AREA_BUFFERS;
    for (int k = 0; k < schedule->n_varying + schedule->n_outputs; k++) {
        if (k < schedule->n_varying) copies[k] = load_per_row(buffers[k], count);
        buffers[k] = (real *)&copies[k];
    }
    run_vector(m, schedule->each);
    for (int k = 0; k < schedule->n_outputs; k++)
        store_partial((real *)m->run->output[k] + m->start, copies[schedule->n_varying + k], count);
}

void TARGET(gibbs_run_schedule)(const gibbs_schedule *schedule, gibbs_evaluation *run) {
    const int n_buffers = schedule->n_varying + schedule->n_outputs;
    const size_t n_vectors = (size_t)schedule->n_uniform + (size_t)schedule->n_strips * STRIP + n_buffers;
    vec stack[STACK_BYTES / sizeof(vec)];
    vec *uniform = stack;
    char *heap = NULL;
    run->n_flagged = 0;
    if (n_vectors * sizeof(vec) > sizeof stack) {
        if (!(heap = malloc(n_vectors * sizeof(vec) + LINE_BYTES))) {
            run->n_flagged = -1;
            return;
        }
        uniform = (vec *)(heap + -(uintptr_t)heap % LINE_BYTES);
    }
    vec *copies = uniform + schedule->n_uniform, *strips = copies + n_buffers;
    machine m;
    m.run = run, m.start = ALL_SAMPLES, m.n_areas = AREA_BUFFERS;
    m.areas[AREA_UNIFORM] = (real *)uniform, m.areas[AREA_STRIPS] = (real *)strips;
    for (int k = 0; k < schedule->n_varying; k++)
        m.areas[m.n_areas++] = (real *)run->arg[schedule->varying[k]];
    for (int k = 0; k < schedule->n_outputs; k++) m.areas[m.n_areas++] = run->output[k];
    run_vector(&m, schedule->once);
    m.start = 0;
    for (; m.start + STRIP * LANES <= run->n; advance(&m, STRIP)) {
        for (int k = 0; k < schedule->n_varying; k++) prefetch_after(m.areas[AREA_BUFFERS + k], STRIP);
        run_strip(&m, schedule->each);
    }
    for (; m.start + LANES <= run->n; advance(&m, 1)) run_vector(&m, schedule->each);
    if (m.start < run->n) run_remainder(&m, schedule, copies);
    if (heap) free(heap);
}
