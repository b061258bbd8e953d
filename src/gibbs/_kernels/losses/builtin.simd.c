/* Builds the loops of each built-in loss, and chooses among them for a block. */
#include "builtin.h"

#include "barron.h"
#include "binary.h"
#include "log_cosh.h"
#include "piecewise.h"
#include "poisson.h"
#include "power.h"
#include "student_t.h"

_Static_assert(sizeof(constants) <= GIBBS_BUILTIN_SCRATCH, "the constants are cached in scratch");

#define LOOPS(name, traits)                                                                     \
    static void name##_loops(const gibbs_block *block, setting how, int varying, int wanted) { \
        choose_loop(block, how, name##_energy, traits, varying, wanted);                        \
    }
#define RESIDUAL_LOOPS(name, traits)                                    \
    INLINE terms name##_energy(vec y, vec f, divisor scale, vec shape) { \
        return residual_terms(name##_rho, y, f, scale, shape);          \
    }                                                                   \
    LOOPS(name, IS_RESIDUAL | traits)
#if GIBBS_BITS == 64
#define NORMALISER(name)                                                                                        \
    void TARGET64(name##_normaliser)(int64_t n, const double *shape, int order, double result[3][GIBBS_BLOCK]) { \
        tabulate_normaliser(name##_log_z, n, shape, order, result);                                             \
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
INLINE terms no_energy(vec y, vec f, divisor scale, vec shape) {
    (void)y, (void)scale, (void)shape;
    return (terms){.value = keep(is_nan(f), f)};
}

static void log_partition_loops(const gibbs_block *block, setting how, int varying, int wanted) {
    (void)wanted;
    if (varying == ALL_VARY)
        loop(block, how, no_energy, IS_RESIDUAL | HAS_SHAPE, ALL_VARY, EVERYTHING);
    else
        loop(block, how, no_energy, IS_RESIDUAL, SCALE_VARIES, EVERYTHING);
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

static void update_constants(constants *fixed, normaliser_function *normaliser, real scale, real shape, int order) {
    if (fixed->scale != scale) fixed->log_scale = vlog(splat(scale))[0];
    if (fixed->shape != shape) fixed->known_order = 0;
    fixed->scale = scale, fixed->shape = shape;
    if (normaliser && fixed->known_order <= order) {
        double wide = shape, result[3][GIBBS_BLOCK];
        normaliser(1, &wide, order, result);
        for (int i = 0; i < 3; i++) fixed->normaliser[i] = (real)result[i][0];
        fixed->known_order = order + 1;
    }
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

static void run_whole_vectors(builtin loss, const gibbs_block *block) {
    const bool has_shape = block->n_args > GIBBS_SHAPE;
    const real scale = *(const real *)block->arg[GIBBS_SCALE];
    const real shape = has_shape ? *(const real *)block->arg[GIBBS_SHAPE] : 0;
    real each[3][GIBBS_BLOCK];
    setting how = {block->scratch, (const real(*)[GIBBS_BLOCK])each, loss.normaliser && block->quantity != GIBBS_ENERGY,
                   block->quantity == GIBBS_LOG_PROB ? -1 : 1};
    int varying = ALL_FIXED;
    if (!(block->uniform >> GIBBS_SCALE & 1) || !(scale >= REAL_MIN)) varying = SCALE_VARIES;
    if (has_shape && (!(block->uniform >> GIBBS_SHAPE & 1) || isnan(shape))) varying = ALL_VARY;
    normaliser_function *normaliser = how.normalised ? loss.normaliser : NULL;
    update_constants(block->scratch, varying == ALL_VARY ? NULL : normaliser, scale, shape, block->order);
    if (varying == ALL_VARY && normaliser)
        normalise_each(normaliser, block->arg[GIBBS_SHAPE], block->n / LANES * LANES, block->order, each);
    loop_function *loops = block->quantity == GIBBS_LOG_PARTITION ? log_partition_loops : loss.loops;
    loops(block, how, varying, outputs_wanted(block));
}

/* The samples past the last whole vector run through the same loop, padded, and so get the same bits. */
static void run_remainder(builtin loss, const gibbs_block *block, int64_t from) {
    vec args[N_ARGS], results[1 + N_ARGS + N_PAIRS];
    real *destinations[1 + N_ARGS + N_PAIRS];
    gibbs_block padded;
    int n_results = 0;
    memcpy(&padded, block, offsetof(gibbs_block, hess) + N_PAIRS * sizeof(void *));
    padded.n = LANES, padded.scratch = block->scratch;
    for (int a = 0; a < block->n_args && a < N_ARGS; a++) {
        args[a] = load_per_row((const real *)block->arg[a] + from, block->n - from);
        padded.arg[a] = args + a;
    }
    for (int i = 0; i < 1 + N_ARGS + N_PAIRS; i++) {
        void **output = i == 0 ? &padded.value : i <= N_ARGS ? padded.grad + i - 1 : padded.hess + i - 1 - N_ARGS;
        if (!*output) continue;
        destinations[n_results] = (real *)*output + from;
        *output = results + n_results++;
    }
    run_whole_vectors(loss, &padded);
    for (int i = 0; i < n_results; i++) store_partial(destinations[i], results[i], block->n - from);
}

void TARGET(gibbs_run_builtin)(int loss, const gibbs_block *block) {
    const int64_t whole = block->n / LANES * LANES;
    if (whole) run_whole_vectors(BUILTINS[loss], block);
    if (whole < block->n) run_remainder(BUILTINS[loss], block, whole);
}
