/* What the vector exp and log share: constants, coefficients and Horner's rule. */
#ifndef GIBBS_POLYNOMIAL_H
#define GIBBS_POLYNOMIAL_H

#include "../simd.h"

#include "coefficients.h"

#define LN2 0.693147180559945309417
#define LOG2_E 1.442695040888963407360
#define SQRT_HALF 0.707106781186547524401
#define HALF_LOG_2PI 0.918938533204672741780

/* AVX-512 reads a table of 16 entries in one instruction, which halves the polynomials. */
#define USES_TABLES (GIBBS_VECTOR_BYTES == 64)

/* Coefficients run from the highest power down. */
INLINE vec horner(vec x, const real *coefficients, int count) {
    vec sum = splat(coefficients[0]);
#pragma GCC unroll 32
    for (int i = 1; i < count; i++) sum = vfma(sum, x, splat(coefficients[i]));
    return sum;
}
#define COUNT_OF(coefficients) (int)(sizeof coefficients / sizeof(real))
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, COUNT_OF(coefficients))

/* The polynomial times a power of 2. If it is long, its even and odd terms are two chains that overlap. */
INLINE vec scaled_polynomial(vec x, const real *coefficients, int count, real factor) {
    const int chains = count < 8 ? 1 : 2;
    vec sums[2] = {{0}};
#pragma GCC unroll 32
    for (int i = 0; i < count; i++) {
        vec *sum = &sums[(count - 1 - i) % chains], term = splat(factor * coefficients[i]);
        *sum = i < chains ? term : vfma(*sum, chains == 1 ? x : x * x, term);
    }
    return chains == 1 ? sums[0] : vfma(sums[1], x, sums[0]);
}

#endif
