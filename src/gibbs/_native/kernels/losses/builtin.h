/* The built-in losses on a scalar outcome. To add one, write its formulas in a header and list it here. */
#ifndef GIBBS_BUILTIN_H
#define GIBBS_BUILTIN_H

#include "dispatch.h"

/* Each has a name and a rough cost in nanoseconds. */
#define GIBBS_BUILTINS(RESIDUAL, SHAPED, SHAPED_WITHOUT_LOG_Z, DISCRETE) \
    RESIDUAL(squared_error, 0.3)                                         \
    RESIDUAL(absolute_error, 0.3)                                        \
    SHAPED(huber, 0.3)                                                   \
    SHAPED(pinball, 0.3)                                                 \
    SHAPED(epsilon_insensitive, 0.3)                                     \
    RESIDUAL(log_cosh, 1.2)                                              \
    SHAPED(student_t, 0.8)                                               \
    SHAPED(power, 1.2)                                                   \
    SHAPED_WITHOUT_LOG_Z(barron, 1.2)                                    \
    DISCRETE(binary_cross_entropy, 1.0)                                  \
    DISCRETE(poisson, 1.0)

#define GIBBS_NAME_AND_COST(name, cost) {#name, cost},
static const struct {
    const char *name;
    double cost;
} gibbs_builtins[] __attribute__((unused)) = {
    GIBBS_BUILTINS(GIBBS_NAME_AND_COST, GIBBS_NAME_AND_COST, GIBBS_NAME_AND_COST, GIBBS_NAME_AND_COST)};
#define GIBBS_BUILTIN_COUNT ((int)(sizeof gibbs_builtins / sizeof *gibbs_builtins))
#define GIBBS_BUILTIN_SCRATCH 64

/* `loss` is an index into gibbs_builtins. A loss without a formula for log Z may be given one number for it,
 * as an argument after its shape; no derivative then allows for it. */
GIBBS_VARIANTS(gibbs_run_builtin, (int loss, const gibbs_block *block));

#endif
