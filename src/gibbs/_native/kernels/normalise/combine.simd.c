#include "vecmath.h"

#define EACH_VECTOR(n, step)                               \
    do {                                                   \
        int64_t i = 0;                                     \
        for (; i + LANES <= n; i += LANES) step(i, LANES); \
        if (i < n) step(i, n - i);                         \
    } while (0)

INLINE vec fetch(const real *from, int64_t count) {
    return count == LANES ? load(from) : load_partial(from, count);
}

INLINE void put(real *to, vec x, int64_t count) {
    if (count == LANES) store(to, x);
    else store_partial(to, x, count);
}

void TARGET(gibbs_negate_less)(void *output, const void *given, double constant, int64_t n) {
    real *out = output;
    const real *terms = given;
    const vec negated = splat((real)(0 - constant));
#define LESS_TERMS(i, count) put(out + i, (splat(0) - fetch(terms + i, count)) - fetch(out + i, count), count)
#define LESS_CONSTANT(i, count) put(out + i, negated - fetch(out + i, count), count)
    if (terms) EACH_VECTOR(n, LESS_TERMS);
    else EACH_VECTOR(n, LESS_CONSTANT);
}

INLINE vec log_derivative(vec x, int order) { return order == 0 ? vlog(x) : order == 1 ? 1 / x : -1 / x / x; }

void TARGET(gibbs_less_log_scale)(void *output, const void *given, int order, int64_t n) {
    real *out = output;
    const real *scale = given;
#define LESS_LOG(i, count) \
    put(out + i, fetch(out + i, count) - log_derivative(fetch(scale + i, count), order), count)
    EACH_VECTOR(n, LESS_LOG);
}
