/* Builds the loops of each built-in loss, and chooses among them for a block. */
#include "builtin.h"

#include "barron.h"
#include "binary.h"
#include "log_cosh.h"
#include "loops.h"
#include "piecewise.h"
#include "poisson.h"
#include "power.h"
#include "student_t.h"

#define LOOPS(name, traits)                                                                           \
    static void name##_loops(const gibbs_block *block, const setting *how, int varying, int wanted) { \
        run_loops(block, how, name##_energy, traits, varying, wanted);                                \
    }
#define RESIDUAL_LOOPS(name, traits)                                                \
    INLINE terms name##_energy(vec y, vec f, divisor scale, vec shape, pass *now) { \
        return residual_terms(name##_rho, y, f, scale, shape, now);                 \
    }                                                                               \
    LOOPS(name, IS_RESIDUAL | traits)
#if GIBBS_BITS == 64
#define NORMALISER(name)                                                        \
    void TARGET64(name##_normaliser)(int64_t n, const double *shape, int order, \
                                     double result[3][GIBBS_BLOCK]) {           \
        tabulate_normaliser(name##_log_z, n, shape, order, result);             \
    }
#else
#define NORMALISER(name) normaliser_function TARGET64(name##_normaliser);
#endif

#define DEFINE_RESIDUAL(name, cost) RESIDUAL_LOOPS(name, 0) NORMALISER(name)
#define DEFINE_SHAPED(name, cost) RESIDUAL_LOOPS(name, HAS_SHAPE) NORMALISER(name)
#define DEFINE_WITHOUT_LOG_Z(name, cost) RESIDUAL_LOOPS(name, HAS_SHAPE)
#define DEFINE_DISCRETE(name, cost) LOOPS(name, 0)
GIBBS_BUILTINS(DEFINE_RESIDUAL, DEFINE_SHAPED, DEFINE_WITHOUT_LOG_Z, DEFINE_DISCRETE)

typedef struct {
    loop_function *loops;
    normaliser_function *normaliser;
} builtin;

#define WITH_NORMALISER(name, cost) {name##_loops, TARGET64(name##_normaliser)},
#define ALONE(name, cost) {name##_loops, NULL},
static const builtin BUILTINS[] = {GIBBS_BUILTINS(WITH_NORMALISER, WITH_NORMALISER, ALONE, ALONE)};

/* log Z is what a loop adds to an energy of 0. */
INLINE terms no_energy(vec y, vec f, divisor scale, vec shape, pass *now) {
    return (terms){.value = keep(is_nan(f), f)};
}

static void log_partition_loops(const gibbs_block *block, const setting *how, int varying, int wanted) {
    loop_carefully(block, how, no_energy, IS_RESIDUAL | (block->n_args > GIBBS_SHAPE ? HAS_SHAPE : 0));
}

/* The narrowest loop that gives every output asked for. */
static int outputs_wanted(const gibbs_block *block) {
    int others = block->grad[GIBBS_Y] || block->grad[GIBBS_SCALE] || block->grad[GIBBS_SHAPE], n_hess = 0;
    bool plain = block->value && block->grad[GIBBS_F] && !others;
    if (block->order == 0) return block->value ? VALUE : GRADS;
    if (block->order == 1) return plain ? GRAD_F : GRADS;
    for (int i = 0; i < N_PAIRS; i++) n_hess += block->hess[i] != NULL;
    return plain && n_hess == 1 && block->hess[gibbs_pair(GIBBS_F, GIBBS_F)] ? HESS_F : EVERYTHING;
}

/* What the last block worked out, kept in scratch. */
typedef struct {
    real scale, shape, log_scale, log_z[3];
    int orders_known;
} memory;
_Static_assert(sizeof(memory) <= GIBBS_BUILTIN_SCRATCH, "too little scratch");

static void recall_logs(setting *how, memory *last, normaliser_function *normaliser, int order) {
    if (last->scale != how->scale) last->log_scale = vlog(splat(how->scale))[0];
    if (last->shape != how->shape || last->orders_known <= order) {
        double shape = how->shape, result[3][GIBBS_BLOCK];
        normaliser(1, &shape, order, result);
        for (int i = 0; i < 3; i++) last->log_z[i] = (real)result[i][0];
        last->orders_known = order + 1;
    }
    last->scale = how->scale, last->shape = how->shape;
    how->log_scale = last->log_scale;
    memcpy(how->log_z, last->log_z, sizeof how->log_z);
}

static void normalise_each(normaliser_function *normaliser, const real *shapes, int64_t n, int order,
                           real result[3][GIBBS_BLOCK]) {
#if GIBBS_BITS == 64
    normaliser(n, shapes, order, result);
#else
    double wide[GIBBS_BLOCK] = {0}, exact[3][GIBBS_BLOCK];
    for (int64_t i = 0; i < n; i++) wide[i] = shapes[i];
    normaliser(n, wide, order, exact);
    for (int row = 0; row < 3; row++)
        for (int64_t i = 0; i < n; i++) result[row][i] = (real)exact[row][i];
#endif
}

static void run(builtin loss, const gibbs_block *block) {
    const bool has_shape = block->n_args > GIBBS_SHAPE;
    real each[3][GIBBS_BLOCK];
    setting how = {.scale = *(const real *)block->arg[GIBBS_SCALE],
                   .shape = has_shape ? *(const real *)block->arg[GIBBS_SHAPE] : 0,
                   .normalised = loss.normaliser && block->quantity != GIBBS_ENERGY,
                   .sign = block->quantity == GIBBS_LOG_PROB ? -1 : 1};
    int varying = ALL_FIXED;
    if (!(block->uniform >> GIBBS_SCALE & 1) || !(how.scale >= REAL_MIN)) varying = SCALE_VARIES;
    if (has_shape && (!(block->uniform >> GIBBS_SHAPE & 1) || isnan(how.shape))) varying = ALL_VARY;
    if (how.normalised && varying == ALL_VARY) {
        normalise_each(loss.normaliser, block->arg[GIBBS_SHAPE], block->n, block->order, each);
        how.each = (const real(*)[GIBBS_BLOCK])each;
    } else if (how.normalised) {
        recall_logs(&how, block->scratch, loss.normaliser, block->order);
    } else if (block->n_args > N_ARGS) {
        how.log_z[0] = *(const real *)block->arg[N_ARGS];
    }
    loop_function *loops = block->quantity == GIBBS_LOG_PARTITION ? log_partition_loops : loss.loops;
    loops(block, &how, varying, outputs_wanted(block));
}

/* A block too short for the loops goes through them padded, and so gets the same bits as in a long one. */
static void run_padded(builtin loss, const gibbs_block *block) {
    enum { N_OUTPUTS = 1 + N_ARGS + N_PAIRS };
    real args[N_ARGS][SHORTEST_RUN], results[N_OUTPUTS][SHORTEST_RUN];
    void *destinations[N_OUTPUTS];
    gibbs_block padded;
    int n_results = 0;
    memcpy(&padded, block, offsetof(gibbs_block, hess) + N_PAIRS * sizeof(void *));
    padded.n = SHORTEST_RUN, padded.scratch = block->scratch;
    for (int a = 0; a < block->n_args && a < N_ARGS; a++) {
        for (int64_t i = 0; i < SHORTEST_RUN; i += LANES) {
            const int64_t from = i < block->n ? i : 0;
            store(args[a] + i, load_per_row((const real *)block->arg[a] + from, block->n - from));
        }
        padded.arg[a] = args[a];
    }
    for (int i = 0; i < N_OUTPUTS; i++) {
        void **output = i == 0        ? &padded.value
                        : i <= N_ARGS ? padded.grad + i - 1
                                      : padded.hess + i - 1 - N_ARGS;
        if (!*output) continue;
        destinations[n_results] = *output;
        *output = results[n_results++];
    }
    run(loss, &padded);
    for (int i = 0; i < n_results; i++) memcpy(destinations[i], results[i], (size_t)block->n * sizeof(real));
}

void TARGET(gibbs_run_builtin)(int loss, const gibbs_block *block) {
    if (block->n >= SHORTEST_RUN)
        run(BUILTINS[loss], block);
    else if (block->n)
        run_padded(BUILTINS[loss], block);
}
