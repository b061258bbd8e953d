/* Runs a program one sample at a time in extended numbers, for results that fit although a step does not. */
#include "extended.h"

#include <stdlib.h>

#include "program.h"

/* Counts a finite number that a double cannot hold. */
INLINE double narrow_counting(extended x, int64_t *n_overflows) {
    *n_overflows += x.exponent > DBL_MAX_EXP;
    return narrow(x);
}

INLINE extended gamma_function(int op, extended a) {
    const bool is_far = is_huge(a) && a.fraction > 0, is_near = a.exponent < -100;
    if (op == OP_gammaln) {
        if (is_far) return product(a, widen(logarithm(a) - 1));
        return widen(is_near ? -logarithm(magnitude(a)) : ON_DOUBLE(whole_line_gammaln, narrow(a)));
    }
    if (op == OP_digamma) {
        if (is_near) return quotient(widen(-1), a);
        return widen(is_far ? logarithm(a) : ON_DOUBLE(whole_line_digamma, narrow(a)));
    }
    if (is_far || is_near) return quotient(widen(1), is_far ? a : product(a, a));
    return widen(ON_DOUBLE(whole_line_trigamma, narrow(a)));
}

INLINE extended of_one(int op, extended a, int64_t *n_overflows) {
    switch (op) {
    case OP_negative: return with_fraction(a, -a.fraction);
    case OP_absolute: return magnitude(a);
    case OP_sign: return isnan(a.fraction) ? a : widen((a.fraction > 0) - (a.fraction < 0));
    case OP_square: return product(a, a);
    case OP_sqrt: return root(a);
    case OP_floor: return is_huge(a) ? a : widen(floor(saturated(a)));
    case OP_exp: return exponential(a);
    case OP_expm1:
        return is_minute(a) ? a : narrow(a) > 700 ? exponential(a) : widen(ON_DOUBLE(vexpm1, narrow(a)));
    case OP_log: return widen(logarithm(a));
    case OP_log1p: return is_minute(a) ? a : widen(is_huge(a) ? logarithm(a) : ON_DOUBLE(vlog1p, narrow(a)));
    case OP_sin: return is_minute(a) ? a : widen(sin(narrow_counting(a, n_overflows)));
    case OP_cos: return widen(cos(narrow_counting(a, n_overflows)));
    case OP_arctan: return is_minute(a) ? a : widen(atan(narrow(a)));
    case OP_arcsinh:
        if (is_huge(a)) return widen(copysign(logarithm(magnitude(a)) + LN2, a.fraction));
        return is_minute(a) ? a : widen(asinh(narrow(a)));
    case OP_erf: return is_minute(a) ? product(a, widen(2 / sqrt(HALF_TURN))) : widen(erf(narrow(a)));
    case OP_erfc: {
        const double tail = erfc(narrow(a));
        *n_overflows += tail == 0;
        return widen(tail);
    }
    default: return gamma_function(op, a);
    }
}

INLINE extended of_two(int op, extended a, extended b) {
    const extended zero = {0, 0};
    switch (op) {
    case OP_add: return sum(a, b);
    case OP_subtract: return sum(a, with_fraction(b, -b.fraction));
    case OP_multiply: return product(a, b);
    case OP_divide: return quotient(a, b);
    case OP_multiply_zero: return a.fraction == 0 || b.fraction == 0 ? zero : product(a, b);
    case OP_divide_zero: return a.fraction == 0 ? zero : quotient(a, b);
    case OP_power: return raised(a, b);
    case OP_remainder: return widen(floored_remainder(narrow(a), narrow(b)));
    case OP_copysign: return with_fraction(a, copysign(a.fraction, b.fraction));
    }
    double x, y, exponent = aligned(a, b, &x, &y);
    switch (op) {
    case OP_hypot: return scaled(vhypot(splat(x), splat(y))[0], exponent);
    case OP_minimum: return isnan(x) || x < y ? a : b;
    case OP_maximum: return isnan(x) || x > y ? a : b;
    case OP_less: return widen(x < y);
    case OP_less_equal: return widen(x <= y);
    case OP_equal: return widen(x == y);
    default: return widen(x != y);
    }
}

static void run_sample(const gibbs_program *program, gibbs_evaluation *run, int64_t sample,
                       extended *values) {
    for (int32_t i = 0; i < program->n_instructions; i++) {
        const gibbs_instruction *code = &program->instructions[i];
        const extended *a = &values[code->operand[0]], *b = &values[code->operand[1]];
        extended x;
        if (code->op >= OP_FIRST_TRAP) continue;
        if (code->op == OP_input) x = widen(((const double *)run->arg[code->position])[sample]);
        else if (code->op == OP_constant) x = widen(code->constant);
        else if (code->op == OP_where) x = a->fraction == 0 ? values[code->operand[2]] : *b;
        else if (gibbs_operation_arities[code->op] == 1) x = of_one(code->op, *a, &run->n_overflows);
        else x = of_two(code->op, *a, *b);
        if (RARELY(fabs(x.exponent) > LARGEST_EXPONENT)) x = widen(narrow(x)), run->n_overflows++;
        values[i] = x;
    }
    for (int32_t k = 0; k < program->n_outputs; k++)
        ((double *)run->output[k])[sample] = narrow_counting(values[program->outputs[k]], &run->n_overflows);
}

void TARGET(gibbs_run_extended)(const gibbs_program *program, gibbs_evaluation *run) {
    extended *values = malloc((size_t)program->n_instructions * sizeof(extended));
    run->n_overflows = 0;
    if (!values) run->n_flagged = -1;
    for (int64_t sample = 0; values && sample < run->n; sample++)
        if (run->flagged[sample]) run_sample(program, run, sample, values);
    free(values);
}
