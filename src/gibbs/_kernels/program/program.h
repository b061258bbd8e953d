/* A traced loss as straight-line code, and the entry point of its evaluator. */
#ifndef GIBBS_PROGRAM_H
#define GIBBS_PROGRAM_H

#include "dispatch.h"

/* Each operation and its number of operands. A name of two operations applies them in that order. */
#define GIBBS_OPERATIONS(X)                                                                          \
    X(input, 0) X(constant, 0)                                                                       \
    X(negative, 1) X(absolute, 1) X(sign, 1) X(sqrt, 1) X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1)  \
    X(gammaln, 1) X(digamma, 1) X(trigamma, 1)                                                       \
    X(sin, 1) X(cos, 1) X(arctan, 1) X(arcsinh, 1) X(erf, 1) X(erfc, 1)                              \
    X(add, 2) X(subtract, 2) X(multiply, 2) X(divide, 2) X(multiply_zero, 2) X(divide_zero, 2)       \
    X(power, 2) X(hypot, 2) X(copysign, 2) X(minimum, 2) X(maximum, 2)                               \
    X(less, 2) X(less_equal, 2) X(equal, 2) X(not_equal, 2) X(where, 3)                              \
    X(add_multiply, 3) X(subtract_multiply, 3) X(multiply_multiply, 3) X(divide_multiply, 3)         \
    X(multiply_add, 3) X(multiply_subtract, 3) X(subtract_divide, 3) X(multiply_divide, 3)           \
    X(add_reciprocal, 3) X(increment_reciprocal, 2) X(increment_reciprocal_multiply, 3)              \
    X(log1p_multiply, 2) X(log1p_multiply_subtract, 3)                                               \
    X(watch_nan, 1) X(watch_tiny, 1) X(watch_tie, 2) X(watch_finite, 3)

#define GIBBS_OPERATION_CODE(name, arity) OP_##name,
#define GIBBS_OPERATION_NAME(name, arity) #name,
#define GIBBS_OPERATION_ARITY(name, arity) arity,
enum { GIBBS_OPERATIONS(GIBBS_OPERATION_CODE) OP_COUNT, OP_FIRST_WATCH = OP_watch_nan };
static const char *const gibbs_operation_names[] __attribute__((unused)) = {
    GIBBS_OPERATIONS(GIBBS_OPERATION_NAME)};
static const int gibbs_operation_arities[] __attribute__((unused)) = {
    GIBBS_OPERATIONS(GIBBS_OPERATION_ARITY)};

#define GIBBS_MAX_OUTPUTS (1 + GIBBS_MAX_ARGS + GIBBS_MAX_PAIRS)

/* Instruction i defines value i. A watch defines none: it flags the samples that meet its condition. */
typedef struct {
    int32_t op;
    int32_t operand[3]; /* earlier values; those not used repeat the first, or are i itself */
    int32_t tile;       /* where it is kept; shared with values that are dead by then */
    int32_t output;     /* the first output that it is, or -1 */
    int32_t position;   /* of an input */
    uint32_t inputs;    /* bit j: it depends on argument j */
    double constant;
} gibbs_instruction;

typedef struct {
    int32_t n_instructions, n_outputs, n_tiles;
    uint32_t inputs; /* bit j: it reads argument j */
    const gibbs_instruction *instructions;
    int32_t outputs[GIBBS_MAX_OUTPUTS]; /* values */
} gibbs_program;

typedef struct {
    int64_t n;
    uint32_t uniform;
    const void *const *arg;
    void *const *output;
    int64_t n_flagged; /* set to how many samples were flagged, or to -1 if memory ran out */
    uint8_t flagged[GIBBS_BLOCK]; /* set only if there are any */
} gibbs_evaluation;

GIBBS_VARIANTS(gibbs_run_program, (const gibbs_program *program, gibbs_evaluation *evaluation));

#endif
