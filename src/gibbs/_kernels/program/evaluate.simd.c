/* Runs a program on a block: what is uniform once, and the rest an instruction at a time, on tiles in L1. */
#include <stdlib.h>

#include "operations.h"
#include "program.h"

#define STACK_BYTES 32768
#define TILE_BUDGET 16384 /* bytes for all tiles together */
#define MAX_TILE_VECTORS 32
#define MIN_TILE_VECTORS 4
#define PREFETCH_BYTES 4096

/* Where a value is: at `base + (start & follows)` for the tile that begins at sample `start`. */
typedef struct {
    real *base;
    int32_t follows; /* all ones in the caller's buffers, else 0 */
    int32_t step;    /* LANES, or 0 for the one vector of a uniform value */
} place;

/* An instruction to run. One instruction reads or writes a buffer's tile in a burst, so memory would sit
 * idle during the others; instead each fetches a later tile of some buffer, at `ahead`, as it goes. */
typedef struct {
    uintptr_t ahead;
    int32_t index;
    int16_t op;
    bool only_if_unusual; /* a watch on computed values, idle while all of those were finite */
} task;

INLINE real *at(place where, int64_t start) { return where.base + (start & where.follows); }

/* A uniform value's one vector stands for all the samples. */
__attribute__((noinline))
static void flag(gibbs_evaluation *run, mask which, int64_t start, bool is_uniform) {
    if (!run->n_flagged) memset(run->flagged, 0, (size_t)run->n);
    vec chosen = truth(which);
    for (int64_t i = start; i < run->n && (is_uniform || i < start + LANES); i++) {
        if (chosen[is_uniform ? 0 : i - start] != 0 && !run->flagged[i]) {
            run->flagged[i] = 1;
            run->n_flagged++;
        }
    }
}

/* Runs a statement on the vectors a, b and c at `sample`, `count` a turn, while that many are left. */
#define IN_TURNS(count, statement)                                                                          \
    for (; i + count * LANES <= length;                                                                     \
         i += count * LANES, pa += count * step_a, pb += count * step_b, pc += count * step_c) {            \
        if (ahead) _Pragma("GCC unroll 4") for (int j = 0; j < count; j++)                                  \
            __builtin_prefetch((const void *)(ahead + (uintptr_t)(i + j * LANES) * sizeof(real)));          \
        _Pragma("GCC unroll 4") for (int j = 0; j < count; j++) {                                           \
            __attribute__((unused)) const int64_t sample = i + j * LANES;                                   \
            __attribute__((unused)) const vec a = load(pa + j * step_a), b = load(pb + j * step_b),         \
                                              c = load(pc + j * step_c);                                    \
            statement;                                                                                      \
        }                                                                                                   \
    }
/* x - x has no bit set unless x is NaN or infinite. */
#define KEEP(result)                                                                                        \
    const vec x = result;                                                                                   \
    store(to + sample, x);                                                                                  \
    unusual |= (bits)(x - x)
#define LONG(name, result) case OP_##name: IN_TURNS(1, KEEP(result)) break
#define SHORT(name, result) case OP_##name: IN_TURNS(4, KEEP(result)) IN_TURNS(1, KEEP(result)) break
/* For a long chain: four vectors take its branch-free form together, until one of them is a `rare` case. */
#define EACH_OF_FOUR _Pragma("GCC unroll 4") for (int j = 0; j < 4; j++)
#define CHAINED(name, quick, rare, result)                                                                  \
    case OP_##name:                                                                                         \
        for (; i + 4 * LANES <= length; i += 4 * LANES, pa += 4 * step_a, pb += 4 * step_b, pc += 4 * step_c) { \
            vec results[4];                                                                                 \
            mask any_rare = first_lanes(0);                                                                 \
            if (ahead) EACH_OF_FOUR __builtin_prefetch((const real *)ahead + i + j * LANES);                \
            EACH_OF_FOUR {                                                                                  \
                __attribute__((unused)) const vec a = load(pa + j * step_a), b = load(pb + j * step_b),     \
                                                  c = load(pc + j * step_c);                                \
                results[j] = quick;                                                                         \
                any_rare = mask_or(any_rare, rare);                                                         \
            }                                                                                               \
            if (RARELY(any_lane(any_rare))) break;                                                          \
            EACH_OF_FOUR {                                                                                  \
                const int64_t sample = i + j * LANES;                                                       \
                KEEP(results[j]);                                                                           \
            }                                                                                               \
        }                                                                                                   \
        IN_TURNS(1, KEEP(result)) break
#define LOG1P(name, rest) \
    CHAINED(name, vcopysign(vlog1p_in_range(a), a) rest, is_beyond_log1p_range(a), vlog1p(a) rest)
#define FLAG_IF(condition)                                                                                  \
    if (RARELY(any_lane(condition))) flag(run, condition, start + sample, !places[index].step)
#define WATCH(name, condition)                                                                              \
    case OP_watch_##name: IN_TURNS(4, FLAG_IF(condition)) IN_TURNS(1, FLAG_IF(condition)) break

/* Applies the listed instructions to `length` samples (whole vectors) from `start` on. */
static void execute(const gibbs_instruction *code, const task *list, int32_t count, const place *places,
                    int64_t start, int64_t length, gibbs_evaluation *run) {
    bits unusual = {0};
    for (int32_t k = 0; k < count; k++) {
        if (list[k].only_if_unusual && !any_lane(is_nan((vec)unusual))) continue;
        const int32_t index = list[k].index, *operand = code[index].operand;
        const real *pa = at(places[operand[0]], start), *pb = at(places[operand[1]], start);
        const real *pc = at(places[operand[2]], start);
        const int64_t step_a = places[operand[0]].step, step_b = places[operand[1]].step;
        const int64_t step_c = places[operand[2]].step;
        real *to = at(places[index], start);
        const uintptr_t ahead = list[k].ahead ? list[k].ahead + (uintptr_t)start * sizeof(real) : 0;
        int64_t i = 0;
        switch (list[k].op) {
            SHORT(negative, -a);
            SHORT(absolute, vabs(a));
            SHORT(sign, choose(is_nan(a), a, vsign(a)));
            SHORT(add, a + b);
            SHORT(subtract, a - b);
            SHORT(multiply, a * b);
            SHORT(copysign, vcopysign(a, b));
            SHORT(minimum, vminimum(a, b));
            SHORT(maximum, vmaximum(a, b));
            SHORT(less, truth(lt(a, b)));
            SHORT(less_equal, truth(le(a, b)));
            SHORT(equal, truth(eq(a, b)));
            SHORT(not_equal, truth(ne(a, b)));
            SHORT(where, choose(is_zero(a), c, b));
            SHORT(add_multiply, (a + b) * c);
            SHORT(subtract_multiply, (a - b) * c);
            SHORT(multiply_multiply, a * b * c);
            SHORT(multiply_add, a * b + c);
            SHORT(multiply_subtract, a * b - c);
            LONG(multiply_zero, drop(mask_or(is_zero(a), is_zero(b)), a * b));
            LONG(divide_zero, drop(is_zero(a), a / b));
            LONG(divide, a / b);
            LONG(divide_multiply, a / b * c);
            LONG(subtract_divide, (a - b) / c);
            LONG(multiply_divide, a * b / c);
            LONG(add_reciprocal, c / (a + b));
            LONG(increment_reciprocal, b / (a + 1));
            LONG(increment_reciprocal_multiply, b / (a + 1) * c);
            LOG1P(log1p_multiply, * b);
            LOG1P(log1p_multiply_subtract, * b - c);
            LONG(sqrt, vsqrt(a));
            CHAINED(exp, vexp(a), first_lanes(0), vexp(a));
            LONG(expm1, vexpm1(a));
            CHAINED(log, log_of_normal(a, splat(EXPONENT_BIAS)), mask_not(is_normal(a)), vlog(a));
            LOG1P(log1p, );
            LONG(power, vpower(a, b));
            LONG(hypot, vhypot(a, b));
#if GIBBS_BITS == 64
            LONG(gammaln, whole_line_gammaln(a));
            LONG(digamma, whole_line_digamma(a));
            LONG(trigamma, whole_line_trigamma(a));
#endif
            LONG(sin, by_lane(sin, a));
            LONG(cos, by_lane(cos, a));
            LONG(arctan, by_lane(atan, a));
            LONG(arcsinh, by_lane(asinh, a));
            LONG(erf, by_lane(erf, a));
            LONG(erfc, by_lane(erfc, a));
            WATCH(nan, is_nan(a));
            WATCH(tiny, lt(vabs(a), splat(REAL_MIN)));
            WATCH(tie, eq(a, b));
            WATCH(finite, mask_not(is_finite(a + b + c)));
        default: /* Not in this type. The watch on the results sends the samples to float64. */
            IN_TURNS(1, KEEP(splat(NAN)))
        }
    }
}

INLINE task varying_task(const gibbs_instruction *code, int32_t index, const place *places) {
    const int32_t *operand = code[index].operand;
    task made = {.index = index, .op = (int16_t)code[index].op};
    if (made.op == OP_subtract_divide && !places[operand[2]].step && code[operand[2]].op == OP_input &&
        *places[operand[2]].base == 1)
        made.op = OP_subtract; /* the default scale, and the integrator's */
    made.only_if_unusual = made.op == OP_watch_finite;
    for (int k = 0; k < 3 && made.only_if_unusual; k++)
        made.only_if_unusual = places[operand[k]].step && code[operand[k]].op != OP_input;
    return made;
}

/* Writes those outputs that were not computed in their own buffer. */
INLINE void deliver(const gibbs_program *program, const place *places, int64_t start, int64_t count,
                    gibbs_evaluation *run) {
    for (int32_t k = 0; k < program->n_outputs; k++) {
        const place source = places[program->outputs[k]];
        const real *from = at(source, start);
        real *to = (real *)run->output[k] + start;
        if (from == to) continue;
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES, from += source.step) store(to + i, load(from));
        if (i < count) store_partial(to + i, load(from), count - i);
    }
}

void TARGET(gibbs_run_program)(const gibbs_program *program, gibbs_evaluation *run) {
    const gibbs_instruction *code = program->instructions;
    const int32_t size = program->n_instructions;
    int64_t vectors = MAX_TILE_VECTORS;
    while (vectors > MIN_TILE_VECTORS && program->n_tiles * vectors * GIBBS_VECTOR_BYTES > TILE_BUDGET)
        vectors /= 2;
    const int64_t tile = vectors * LANES, whole = run->n / LANES * LANES;

    vec stack[STACK_BYTES / sizeof(vec)];
    void *memory = stack;
    const size_t n_vectors = (size_t)(program->n_tiles * vectors + size);
    const size_t bytes = n_vectors * sizeof(vec) + (size_t)size * (sizeof(place) + 2 * sizeof(task));
    run->n_flagged = 0;
    if (bytes > sizeof stack && posix_memalign(&memory, 64, bytes)) {
        run->n_flagged = -1;
        return;
    }
    real *tiles = memory, *next_uniform = tiles + program->n_tiles * tile;
    place *places = (place *)((vec *)memory + n_vectors);
    task *once = (task *)(places + size), *each = once + size;
    uintptr_t buffers[GIBBS_MAX_ARGS + GIBBS_MAX_OUTPUTS];
    int32_t n_once = 0, n_each = 0, n_buffers = 0;

    for (int32_t i = 0; i < size; i++) {
        const gibbs_instruction *step = &code[i];
        if (!(step->inputs & ~run->uniform)) {
            places[i] = (place){next_uniform, 0, 0};
            if (step->op == OP_constant) store(next_uniform, splat((real)step->constant));
            else if (step->op == OP_input)
                store(next_uniform, splat(*(const real *)run->arg[step->position]));
            else once[n_once++] = (task){.index = i, .op = (int16_t)step->op};
            next_uniform += LANES;
        } else if (step->op == OP_input) {
            places[i] = (place){(real *)run->arg[step->position], -1, LANES};
        } else {
            places[i] = step->output >= 0 ? (place){run->output[step->output], -1, LANES}
                                          : (place){tiles + step->tile * tile, 0, LANES};
            each[n_each++] = varying_task(code, i, places);
        }
    }
    for (int32_t i = 0; i < GIBBS_MAX_ARGS; i++)
        if ((program->inputs & ~run->uniform) >> i & 1) buffers[n_buffers++] = (uintptr_t)run->arg[i];
    for (int32_t k = 0; k < program->n_outputs; k++) buffers[n_buffers++] = (uintptr_t)run->output[k];
    int32_t n_busy = n_each;
    while (n_busy && each[n_busy - 1].only_if_unusual) n_busy--;
    for (int32_t k = 0; k < n_buffers && k < n_busy; k++)
        each[n_buffers < n_busy ? k * n_busy / n_buffers : k].ahead = buffers[k] + PREFETCH_BYTES;
    execute(code, once, n_once, places, 0, LANES, run);
    for (int64_t start = 0; start < whole; start += tile) {
        const int64_t length = whole - start < tile ? whole - start : tile;
        execute(code, each, n_each, places, start, length, run);
        deliver(program, places, start, length, run);
    }
    if (whole < run->n) {
        /* The last few samples go through copies, padded with one of them to keep off the rare paths. */
        const int64_t count = run->n - whole;
        for (int32_t i = 0; i < size; i++) {
            if (!places[i].follows) continue;
            const real *from = places[i].base + whole;
            places[i] = (place){next_uniform, 0, LANES};
            if (code[i].op == OP_input)
                store(next_uniform, choose(first_lanes(count), load_partial(from, count), splat(*from)));
            next_uniform += LANES;
        }
        execute(code, each, n_each, places, whole, LANES, run);
        deliver(program, places, whole, count, run);
    }
    if (memory != stack) free(memory);
}
