/* Tables of the compiled variants of a function, indexed by instruction set and then by `single`. */
#ifndef GIBBS_DISPATCH_H
#define GIBBS_DISPATCH_H

#include "block.h"

/* A target that this build lacks is never chosen; the baseline fills its place. */
#if defined(__x86_64__)
#define GIBBS_IF_X86(variant, otherwise) variant
#else
#define GIBBS_IF_X86(variant, otherwise) otherwise
#endif

#define GIBBS_REAL_TARGETS(apply, name)                                               \
    apply(name##_baseline), GIBBS_IF_X86(apply(name##_avx2), apply(name##_baseline)), \
        GIBBS_IF_X86(apply(name##_avx512), apply(name##_baseline))
#define GIBBS_DOUBLE(variant) variant##_f64
#define GIBBS_FLOAT(variant) variant##_f32
#define GIBBS_BOTH(variant) {variant##_f64, variant##_f32}
#define GIBBS_DOUBLE_ALONE(variant) {variant##_f64, NULL}

/* The emulated target is NULL unless it is linked in, so that nothing else is compiled again to add it.
 * The linkers of Windows and macOS cannot be relied on for that, so there it is left out. */
#ifdef __ELF__
#define GIBBS_EACH_TARGET(apply, name) GIBBS_REAL_TARGETS(apply, name), apply(name##_emulated512)
#define GIBBS_DECLARE(type, apply, name)         \
    extern type GIBBS_REAL_TARGETS(apply, name); \
    extern type apply(name##_emulated512) __attribute__((weak))
#else
#define GIBBS_EACH_TARGET GIBBS_REAL_TARGETS
#define GIBBS_DECLARE(type, apply, name) extern type GIBBS_REAL_TARGETS(apply, name)
#endif

#define GIBBS_VARIANTS64(name, parameters)          \
    typedef void name##_type parameters;            \
    GIBBS_DECLARE(name##_type, GIBBS_DOUBLE, name); \
    static name##_type *const name[GIBBS_ISA_COUNT] \
        __attribute__((unused)) = {GIBBS_EACH_TARGET(GIBBS_DOUBLE, name)}

#define GIBBS_VARIANTS(name, parameters)               \
    typedef void name##_type parameters;               \
    GIBBS_DECLARE(name##_type, GIBBS_DOUBLE, name);    \
    GIBBS_DECLARE(name##_type, GIBBS_FLOAT, name);     \
    static name##_type *const name[GIBBS_ISA_COUNT][2] \
        __attribute__((unused)) = {GIBBS_EACH_TARGET(GIBBS_BOTH, name)}

#endif
