/* 2^t for t <= 0 or NaN, exact at 0. The divergences from logits spend most of their operations here. */
#ifndef GIBBS_POWER_OF_TWO_H
#define GIBBS_POWER_OF_TWO_H

#include "../vecmath.h"

/* 2^t is 0 from here down. */
#define EXP2_FLOOR BY_TYPE(-1077, -151)

#if defined(HAS_MASK_REGISTERS) && GIBBS_BITS == 32
/* AVX-512 takes t - floor(t) in one instruction and scales by 2^floor(t) in another, -inf included. */
INLINE vec power_of_two(vec t) {
    vec fraction = above_floor(t);
    return times_two_to_nonpositive(vfma(POLYNOMIAL(fraction, EXP2_SLOPE), fraction, splat(1)), t);
}
#else
/* It is vexp with the change of base folded into the coefficients, and its
 * polynomial split in two, because the loops here wait on latency. */
INLINE vec power_of_two(vec t) {
    t = vmax(splat(EXP2_FLOOR), t);
    enum { COUNT = sizeof EXP_REMAINDER / sizeof(real) + 2 };
    real coefficient[COUNT] = {1, LN2};
    double power = LN2;
#pragma GCC unroll 16
    for (int k = 2; k < COUNT; k++) coefficient[k] = (real)((power *= LN2) * EXP_REMAINDER[COUNT - 1 - k]);
    const vec rounder = splat(1.5 / REAL_EPSILON), n = (t + rounder) - rounder, r = t - n, square = r * r;
    _Static_assert(COUNT % 2, "the highest power stands alone");
    vec sum = splat(coefficient[COUNT - 1]);
#pragma GCC unroll 16
    for (int k = COUNT - 3; k >= 0; k -= 2)
        sum = vfma(sum, square, vfma(splat(coefficient[k + 1]), r, splat(coefficient[k])));
    return times_two_to_nonpositive(sum, n);
}
#endif

#endif
