/* Bounds of an expression over pieces of one argument, on the real line and in the complex plane.
 *
 * With t running from -1 to 1 over a piece, every value is the line through its two ends, plus
 * (1 - t^2) S(t), plus a rest. S is analytic on the disc |t| <= 1, where |S| <= bend, and |rest| <= slack.
 * The rest comes from the other arguments, where those are intervals, and from `rough`: all that is not
 * known to be analytic. A step that is far larger on the disc than on the line, as a narrow peak is, counts
 * as rough. So what is not rough has no feature much narrower than the piece. */
#ifndef GIBBS_BOUNDS_H
#define GIBBS_BOUNDS_H

#include "dispatch.h"

#define BOUND_PIECES 8
/* The workspace of one instruction. */
#define BOUND_BYTES (9 * 64)

/* Each operation and its number of operands. */
#define BOUND_OPERATIONS(X)                                                                          \
    X(input, 0) X(constant, 0)                                                                       \
    X(negative, 1) X(absolute, 1) X(floor, 1) X(rint, 1)                                             \
    X(square, 1) X(sqrt, 1) X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1)                              \
    X(softplus, 1) X(logcosh, 1) X(tanh, 1) X(sin, 1) X(cos, 1) X(arctan, 1) X(arcsinh, 1)           \
    X(erf, 1) X(erfc, 1) X(log_ndtr, 1) X(gammaln, 1) X(digamma, 1) X(trigamma, 1) X(stirling, 1)    \
    X(add, 2) X(subtract, 2) X(multiply, 2) X(divide, 2) X(remainder, 2) X(logaddexp, 2)             \
    X(maximum, 2) X(less, 2) X(less_equal, 2) X(equal, 2) X(where, 3)

#define BOUND_CODE(name, arity) BOUND_##name,
#define BOUND_NAME(name, arity) #name,
#define BOUND_ARITY(name, arity) arity,
enum { BOUND_OPERATIONS(BOUND_CODE) BOUND_COUNT };
static const char *const bound_names[] __attribute__((unused)) = {BOUND_OPERATIONS(BOUND_NAME)};
static const int bound_arities[] __attribute__((unused)) = {BOUND_OPERATIONS(BOUND_ARITY)};

typedef struct {
    int32_t op, operand[3]; /* earlier instructions, or an input's position */
    uint32_t inputs;        /* bit j: it depends on argument j */
    double constant;
} bound_instruction;

/* The last instruction is the result. The first `n_hoisted` do not depend on y. */
typedef struct {
    const bound_instruction *instructions;
    int32_t n_instructions, n_hoisted;
} bound_program;

/* Which kinks and jumps are not rough. */
enum {
    BOUND_NO_BRANCH,
    BOUND_ONE_BRANCH, /* one in y that the piece moves steadily: an integral over y smooths it */
    BOUND_ANY_BRANCH  /* the caller cuts at them all */
};

typedef struct {
    double low[GIBBS_MAX_ARGS][BOUND_PIECES], high[GIBBS_MAX_ARGS][BOUND_PIECES];
    int along;       /* the argument that t runs over */
    int first;       /* the workspace holds the instructions before this one already */
    int branches;    /* which are let pass */
    int is_exact;    /* every other argument is one number */
    int is_discrete; /* only whole values of t's argument count */
    int is_sampled;  /* smooth terms that may cancel take their joint bend from two more values */
    /* The results. */
    double least[BOUND_PIECES], greatest[BOUND_PIECES], start[BOUND_PIECES], end[BOUND_PIECES];
    double bend[BOUND_PIECES], slack[BOUND_PIECES], rough[BOUND_PIECES];
} bound_query;

/* The workspace has BOUND_BYTES for each instruction, and 64 more. */
GIBBS_VARIANTS64(bound_enclose, (const bound_program *program, bound_query *query, void *workspace));

#endif
