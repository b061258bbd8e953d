/* A traced loss as straight-line code, its schedule for the evaluator, and the entry points. */
#ifndef GIBBS_PROGRAM_H
#define GIBBS_PROGRAM_H

#include "dispatch.h"

/* Each operation and its number of operands. */
#define GIBBS_OPERATIONS(X)                                                                          \
    X(input, 0) X(constant, 0)                                                                       \
    X(negative, 1) X(absolute, 1) X(sign, 1) X(square, 1) X(sqrt, 1) X(floor, 1)                     \
    X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1) X(gammaln, 1) X(digamma, 1) X(trigamma, 1)           \
    X(sin, 1) X(cos, 1) X(arctan, 1) X(arcsinh, 1) X(erf, 1) X(erfc, 1)                              \
    X(add, 2) X(subtract, 2) X(multiply, 2) X(divide, 2) X(multiply_zero, 2) X(divide_zero, 2)       \
    X(power, 2) X(hypot, 2) X(copysign, 2) X(minimum, 2) X(maximum, 2) X(remainder, 2)               \
    X(less, 2) X(less_equal, 2) X(equal, 2) X(not_equal, 2) X(where, 3)                              \
    X(trap_nan, 1) X(trap_tiny, 1) X(trap_tie, 2) X(trap_finite, 1) X(trap_infinite, 1)

#define GIBBS_OPERATION_CODE(name, arity) OP_##name,
#define GIBBS_OPERATION_NAME(name, arity) #name,
#define GIBBS_OPERATION_ARITY(name, arity) arity,
enum { GIBBS_OPERATIONS(GIBBS_OPERATION_CODE) OP_COUNT, OP_FIRST_TRAP = OP_trap_nan };
static const char *const gibbs_operation_names[] __attribute__((unused)) = {
    GIBBS_OPERATIONS(GIBBS_OPERATION_NAME)};
static const int gibbs_operation_arities[] __attribute__((unused)) = {
    GIBBS_OPERATIONS(GIBBS_OPERATION_ARITY)};

#define GIBBS_MAX_OUTPUTS (1 + GIBBS_MAX_ARGS + GIBBS_MAX_PAIRS)

/* Instruction i defines value i. A trap defines none: it flags the samples that meet its condition. */
typedef struct {
    int32_t op;
    int32_t operand[3]; /* earlier values */
    int32_t position;   /* of an input */
    uint32_t inputs;    /* bit j: it depends on argument j */
    double constant;
} gibbs_instruction;

typedef struct {
    int32_t n_instructions, n_outputs;
    uint32_t inputs; /* bit j: it reads argument j */
    const gibbs_instruction *instructions;
    int32_t outputs[GIBBS_MAX_OUTPUTS]; /* values */
} gibbs_program;

/* The evaluator holds one value of a strip of samples in registers: the accumulator. A step applies an
 * operation to it and to at most one operand in memory, or is one of these. `where` takes its last operand
 * from the step after it. */
#define GIBBS_EXTRA_STEPS(X)                                                                         \
    X(load, 1) X(store, 1) X(output, 1) X(stop, 0)                                                   \
    X(store_finite, 1) X(output_finite, 1) /* followed by trap_finite */                            \
    X(subtract_from, 2) X(divide_into, 2) X(copysign_onto, 2) /* with their operands exchanged */
enum { OP_LAST = OP_COUNT - 1, GIBBS_EXTRA_STEPS(GIBBS_OPERATION_CODE) STEP_COUNT };

/* Where an operand is: the one vector of a uniform value, a strip of workspace, or a caller's buffer. */
enum { AREA_UNIFORM, AREA_STRIPS, AREA_BUFFERS };
#define GIBBS_MAX_BUFFERS (GIBBS_MAX_ARGS + GIBBS_MAX_OUTPUTS)

typedef struct {
    uint8_t op, area;
    uint8_t label;    /* 2 op, plus 1 if the operand is uniform */
    uint8_t position; /* of an input */
    int32_t index;    /* within its area */
    double constant;
} gibbs_step;

/* A program's steps for one choice of uniform arguments. Its buffers are the arguments that vary, and then
 * the outputs. */
typedef struct {
    int32_t n_uniform, n_strips, n_varying, n_outputs;
    uint8_t varying[GIBBS_MAX_ARGS];
    const gibbs_step *each; /* for each strip; it follows `once` */
    gibbs_step once[];      /* for the block */
} gibbs_schedule;

/* For the caller to free; NULL if memory ran out. */
gibbs_schedule *gibbs_schedule_program(const gibbs_program *program, uint32_t uniform);

typedef struct {
    int64_t n; /* at most GIBBS_LONG_BLOCK */
    const void *const *arg;
    void *const *output;
    int64_t n_flagged;                  /* set to how many samples were flagged, or to -1 if memory ran out */
    int64_t n_overflows;                /* set by gibbs_run_extended */
    uint8_t flagged[GIBBS_LONG_BLOCK];  /* set only if there are any */
} gibbs_evaluation;

GIBBS_VARIANTS(gibbs_run_schedule, (const gibbs_schedule *schedule, gibbs_evaluation *evaluation));
/* Computes the flagged samples again, in doubles with a far wider range, and counts how often that range or
 * a result's was left all the same. */
GIBBS_VARIANTS64(gibbs_run_extended, (const gibbs_program *program, gibbs_evaluation *evaluation));

#endif
