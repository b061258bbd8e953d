/* The function RUN_STEPS, which runs steps on COUNT vectors. It is included once for each count, since a
 * function that jumps through a table of its labels cannot be inlined.
 *
 * Each step jumps straight to the next, so that the processor predicts each jump by itself. */

__attribute__((noinline))
static void RUN_STEPS(const machine *m, const gibbs_step *step) {
    static const void *const labels[2 * STEP_COUNT] = {GIBBS_OPERATIONS(LABELS) GIBBS_EXTRA_STEPS(LABELS)};
    vec held[COUNT], spilled[COUNT];
    EACH_VECTOR(held[j] = splat(0))
    goto *labels[step->label];

    UNARY(stop, return)
    UNARY(constant, store(operand, splat((real)step->constant)))
    UNARY(input, store(operand, splat(*(const real *)m->run->arg[step->position])))
    STEP(store, STORE)
    STEP(store_finite, STORE; UNLESS_SUM_IS_FINITE)
    STEP(output, prefetch_after(operand, COUNT); STORE)
    STEP(output_finite, prefetch_after(operand, COUNT); STORE; UNLESS_SUM_IS_FINITE)
    STEP(load, APPLY(b))
    UNARY(negative, APPLY(-a))
    UNARY(absolute, APPLY(vabs(a)))
    UNARY(sign, APPLY(choose(is_nan(a), a, vsign(a))))
    UNARY(square, APPLY(a * a))
    UNARY(sqrt, APPLY(vsqrt(a)))
    UNARY(floor, APPLY(vfloor(a)))
    STEP(add, APPLY(a + b))
    STEP(subtract, APPLY(a - b))
    STEP(subtract_from, APPLY(b - a))
    STEP(multiply, APPLY(a * b))
    STEP(divide, DIVIDE)
    STEP(divide_into, APPLY(b / a))
    STEP(multiply_zero, APPLY(drop(mask_or(is_zero(a), is_zero(b)), a * b)))
    STEP(divide_zero, APPLY(drop(is_zero(a), a / b)))
    STEP(copysign, APPLY(vcopysign(a, b)))
    STEP(copysign_onto, APPLY(vcopysign(b, a)))
    STEP(minimum, APPLY(vminimum(a, b)))
    STEP(maximum, APPLY(vmaximum(a, b)))
    STEP(less, APPLY(truth(lt(a, b))))
    STEP(less_equal, APPLY(truth(le(a, b))))
    STEP(equal, APPLY(truth(eq(a, b))))
    STEP(not_equal, APPLY(truth(ne(a, b))))
    STEP(where, step++; APPLY(choose(is_zero(a), load(operand_of(m, step) + j * stride_of(step)), b)))
    UNARY(exp, APPLY(vexp(a)))
    UNARY(expm1, UNLESS(gt(a, splat(50))) APPLY(signed_as(expm1_in_range(vmax(splat(-50), a)), a)))
    UNARY(log, UNLESS(mask_not(is_in_log_range(a))) APPLY(log_in_range(a)))
    UNARY(log1p, UNLESS_AN_EXTREME(is_beyond_log1p_range)
          APPLY(USES_TABLES ? signed_as(vlog1p_in_range(a), a) : vlog1p_in_range(a)))
    STEP(power, UNLESS(is_unusual_power(a, b)) APPLY(usual_power(a, b)))
    STEP(hypot, UNLESS(is_extreme_hypot(a, b)) APPLY(usual_hypot(a, b)))
    UNARY(trap_nan, UNLESS_SUM_IS_FINITE)
    UNARY(trap_finite, UNLESS_SUM_IS_FINITE)
    UNARY(trap_infinite, UNLESS(is_infinite(a)))
    UNARY(trap_tiny, UNLESS(is_tiny(a)))
    STEP(trap_tie, UNLESS(eq(a, b)))
    SLOW(gammaln) SLOW(digamma) SLOW(trigamma) SLOW(remainder)
    SLOW(sin) SLOW(cos) SLOW(arctan) SLOW(arcsinh) SLOW(erf) SLOW(erfc)

slowly: /* Through memory, so that no register of the accumulator has to outlive a call. */
    EACH_VECTOR(spilled[j] = held[j])
    step_slowly(m, step, spilled, COUNT);
    EACH_VECTOR(held[j] = spilled[j])
    NEXT;
}

#undef RUN_STEPS
#undef COUNT
