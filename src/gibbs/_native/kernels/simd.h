/* Vector types and operations for one instruction set and one floating type.
 *
 * setup.py compiles every *.simd.c once per pair, setting GIBBS_TARGET, GIBBS_VECTOR_BYTES and GIBBS_BITS.
 * Intrinsics appear only where the portable form compiles badly, and only in this file.
 */
#ifndef GIBBS_SIMD_H
#define GIBBS_SIMD_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* An emulated operation is long, and inlining them all would take minutes and gigabytes to compile. */
#if GIBBS_VECTOR_BYTES == 64 && !defined(__AVX512F__)
#define INLINE static __attribute__((noinline, unused))
#else
#define INLINE static inline __attribute__((always_inline, unused))
#endif
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define PASTE_(name, target, bits) name##_##target##_f##bits
#define PASTE(name, target, bits) PASTE_(name, target, bits)
#define TARGET(name) PASTE(name, GIBBS_TARGET, GIBBS_BITS)
#define TARGET64(name) PASTE(name, GIBBS_TARGET, 64)

#if GIBBS_BITS == 64
typedef double real;
typedef uint64_t real_bits;
#define BY_TYPE(for_double, for_float) for_double
#else
typedef float real;
typedef uint32_t real_bits;
#define BY_TYPE(for_double, for_float) for_float
#endif

#define LANES (GIBBS_VECTOR_BYTES * 8 / GIBBS_BITS)
#define MANTISSA_BITS BY_TYPE(52, 23)
#define EXPONENT_BIAS BY_TYPE(1023, 127)
#define REAL_MIN BY_TYPE(DBL_MIN, FLT_MIN)
#define REAL_MAX BY_TYPE(DBL_MAX, FLT_MAX)
#define REAL_EPSILON BY_TYPE(DBL_EPSILON, FLT_EPSILON)

typedef real vec __attribute__((vector_size(GIBBS_VECTOR_BYTES)));
typedef real_bits bits __attribute__((vector_size(GIBBS_VECTOR_BYTES)));

#if GIBBS_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define HAS_MASK_REGISTERS 1
#define X86(operation) BY_TYPE(_mm512_##operation##_pd, _mm512_##operation##_ps)
#elif GIBBS_VECTOR_BYTES == 32 && defined(__AVX2__)
#define X86(operation) BY_TYPE(_mm256_##operation##_pd, _mm256_##operation##_ps)
#elif GIBBS_VECTOR_BYTES == 16 && defined(__SSE2__)
#define X86(operation) BY_TYPE(_mm_##operation##_pd, _mm_##operation##_ps)
#endif
#if defined(X86) && GIBBS_VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(X86)
#include <emmintrin.h>
#endif

#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)

INLINE vec splat(real x) { return x - (vec){0}; }

INLINE vec load(const real *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(real *to, vec x) { memcpy(to, &x, sizeof x); }

INLINE vec lane_numbers(void) {
    static const real numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

/* Comparisons are false for NaN, except ne. load_partial fills the lanes from `count` on with 0. */
#ifdef HAS_MASK_REGISTERS
typedef BY_TYPE(__mmask8, __mmask16) mask;
#define COMPARE(a, b, portable, predicate) BY_TYPE(_mm512_cmp_pd_mask, _mm512_cmp_ps_mask)(a, b, predicate)
INLINE vec choose(mask m, vec a, vec b) { return X86(mask_blend)(m, b, a); }
INLINE bool any_lane(mask m) { return m != 0; }
INLINE mask first_lanes(int64_t count) { return (mask)((1u << count) - 1); }
INLINE vec load_partial(const real *from, int64_t count) {
    return X86(maskz_loadu)(first_lanes(count), from);
}
INLINE void store_partial(real *to, vec x, int64_t count) { X86(mask_storeu)(to, first_lanes(count), x); }
#else
typedef bits mask;
#define COMPARE(a, b, portable, predicate) (mask)(a portable b)
INLINE vec choose(mask m, vec a, vec b) {
#if defined(X86) && GIBBS_VECTOR_BYTES == 32
    return X86(blendv)(b, a, (vec)m);
#else
    return (vec)((m & (bits)a) | (~m & (bits)b));
#endif
}
INLINE bool any_lane(mask m) {
#ifdef X86
    return X86(movemask)((vec)m) != 0;
#else
    real_bits any = 0;
    EACH_LANE(i) any |= m[i];
    return any != 0;
#endif
}
INLINE mask first_lanes(int64_t count) { return (mask)(lane_numbers() < splat((real)count)); }
INLINE vec load_partial(const real *from, int64_t count) {
#if defined(X86) && GIBBS_VECTOR_BYTES == 32
    return X86(maskload)(from, (__m256i)first_lanes(count));
#else
    real padded[LANES];
    EACH_LANE(i) padded[i] = i < count ? from[i] : 0;
    return load(padded);
#endif
}
INLINE void store_partial(real *to, vec x, int64_t count) {
    EACH_LANE(i) if (i < count) to[i] = x[i];
}
#endif

INLINE mask lt(vec a, vec b) { return COMPARE(a, b, <, _CMP_LT_OQ); }
INLINE mask le(vec a, vec b) { return COMPARE(a, b, <=, _CMP_LE_OQ); }
INLINE mask eq(vec a, vec b) { return COMPARE(a, b, ==, _CMP_EQ_OQ); }
INLINE mask ne(vec a, vec b) { return COMPARE(a, b, !=, _CMP_NEQ_UQ); }
INLINE mask gt(vec a, vec b) { return lt(b, a); }
INLINE mask ge(vec a, vec b) { return le(b, a); }
INLINE mask is_nan(vec x) { return ne(x, x); }
INLINE mask mask_and(mask a, mask b) { return a & b; }
INLINE mask mask_or(mask a, mask b) { return a | b; }
INLINE mask mask_not(mask a) { return (mask)~a; }
#ifdef HAS_MASK_REGISTERS
INLINE vec keep(mask m, vec x) { return choose(m, x, splat(0)); }
INLINE vec drop(mask m, vec x) { return choose(m, splat(0), x); }
INLINE vec nan_unless(mask m, vec x) { return choose(m, x, splat(NAN)); }
#else
/* A blend would take a turn from the multipliers. */
INLINE vec keep(mask m, vec x) { return (vec)(m & (bits)x); }
INLINE vec drop(mask m, vec x) { return (vec)(~m & (bits)x); }
INLINE vec nan_unless(mask m, vec x) { return (vec)((bits)x | (bits)drop(m, splat(NAN))); }
#endif

#define SIGN_BIT ((real_bits)1 << (GIBBS_BITS - 1))
INLINE vec vabs(vec x) { return (vec)((bits)x & ~SIGN_BIT); }
INLINE vec times_sign_of(vec x, vec sign) { return (vec)((bits)x ^ ((bits)sign & SIGN_BIT)); }
/* -x, in the form that the compiler merges with times_sign_of. */
INLINE vec negated(vec x) { return times_sign_of(x, splat(-1)); }
INLINE vec vcopysign(vec size, vec sign) { return (vec)((bits)vabs(size) | ((bits)sign & SIGN_BIT)); }
INLINE vec vsign(vec x) { return keep(ne(x, splat(0)), vcopysign(splat(1), x)); }
INLINE mask is_finite(vec x) { return le(vabs(x), splat(REAL_MAX)); }

/* vmin and vmax return b if either is NaN: put the value that may be NaN second. */
#ifdef X86
INLINE vec vmin(vec a, vec b) { return X86(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return X86(max)(a, b); }
INLINE vec vsqrt(vec x) { return X86(sqrt)(x); }
#else
INLINE vec vmin(vec a, vec b) { return choose(lt(a, b), a, b); }
INLINE vec vmax(vec a, vec b) { return choose(gt(a, b), a, b); }
INLINE vec vsqrt(vec x) {
    EACH_LANE(i) x[i] = BY_TYPE(sqrt, sqrtf)(x[i]);
    return x;
}
#endif

/* a * b + c, fused where the hardware can. The compiler fuses nothing by itself (-ffp-contract=off),
 * so every loop that inlines a formula gives the same bits. */
INLINE vec vfma(vec a, vec b, vec c) {
#if defined(X86) && GIBBS_VECTOR_BYTES > 16
    return X86(fmadd)(a, b, c);
#elif defined(__aarch64__)
    EACH_LANE(i) c[i] = BY_TYPE(fma, fmaf)(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

/* To the nearest whole number, ties to even. */
INLINE vec vround(vec x) {
    const vec whole = splat(1 / REAL_EPSILON);
    return choose(lt(vabs(x), whole), vcopysign((vabs(x) + whole) - whole, x), x);
}

INLINE vec vfloor(vec x) {
#if defined(X86) && GIBBS_VECTOR_BYTES > 16
    return X86(floor)(x);
#else
    return vround(x) - keep(gt(vround(x), x), splat(1));
#endif
}

/* floor(log2 |x|), for an x that is not 0 or subnormal. */
INLINE vec binary_exponent(vec x) {
#ifdef HAS_MASK_REGISTERS
    return X86(getexp)(x);
#else
    const vec whole = splat(1 / REAL_EPSILON);
    const vec exponent = (vec)((bits)vabs(x) >> MANTISSA_BITS | (bits)whole) - (whole + EXPONENT_BIAS);
    return choose(is_finite(x), exponent, vabs(x));
#endif
}

#ifdef HAS_MASK_REGISTERS
/* x - floor(x), and 0 for an infinite x. */
INLINE vec above_floor(vec x) { return X86(reduce)(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
#endif

/* 2^n for a whole n in the normal range. */
INLINE vec two_to(vec n) {
    return (vec)((bits)(n + splat(1 / REAL_EPSILON + EXPONENT_BIAS)) << MANTISSA_BITS);
}

/* x * 2^n for x near 1 and a whole n, through underflow and overflow. */
INLINE vec times_two_to(vec x, vec n) {
#ifdef HAS_MASK_REGISTERS
    return X86(scalef)(x, n);
#else
    const vec rounder = splat(1.5 / REAL_EPSILON);
    vec half = vfma(n, splat(0.5), rounder) - rounder;
    return x * two_to(half) * two_to(n - half);
#endif
}

/* The same for n <= 0. */
INLINE vec times_two_to_nonpositive(vec x, vec n) {
#ifdef HAS_MASK_REGISTERS
    return X86(scalef)(x, n);
#else
    vec raised = (vec)((bits)(n + splat(1 / REAL_EPSILON + EXPONENT_BIAS + 64)) << MANTISSA_BITS);
    return x * raised * splat(0x1p-64);
#endif
}

/* x * 2^floor(n), for x near 1. */
INLINE vec times_two_to_floor(vec x, vec n) {
#ifdef HAS_MASK_REGISTERS
    return X86(scalef)(x, n);
#else
    return times_two_to(x, vfloor(n));
#endif
}

/* The entries at the lowest four bits of `position`. */
INLINE vec look_up_by_bits(const real table[16], bits position) {
#if defined(HAS_MASK_REGISTERS) && GIBBS_BITS == 64
    return _mm512_permutex2var_pd(load(table), (__m512i)position, load(table + 8));
#elif defined(HAS_MASK_REGISTERS)
    return _mm512_permutexvar_ps((__m512i)position, load(table));
#else
    vec entries = {0};
    EACH_LANE(i) entries[i] = table[position[i] & 15];
    return entries;
#endif
}

/* The whole number from 0 to 31 that is nearest to x. */
INLINE vec nearest_table_index(vec x) {
    const vec whole = splat(1 / REAL_EPSILON);
    return (vmin(vmax(x, splat(0)), splat(31)) + whole) - whole;
}

INLINE vec look_up(const real table[32], vec index) {
    const bits position = (bits)(index + splat(1 / REAL_EPSILON));
#ifdef HAS_MASK_REGISTERS
    const vec low = look_up_by_bits(table, position), high = look_up_by_bits(table + 16, position);
    return choose(lt(index, splat(16)), low, high);
#else
    EACH_LANE(i) index[i] = table[position[i] & 31];
    return index;
#endif
}

/* Lane i of the result is lane index(i, ...) of a followed by b. */
#if defined(__clang__)
#define SHUFFLE(a, b, index, ...) __builtin_shufflevector(a, b, INDICES(index, 0, __VA_ARGS__))
#else
#define SHUFFLE(a, b, index, ...) __builtin_shuffle(a, b, (bits){INDICES(index, 0, __VA_ARGS__)})
#endif
#define INDICES2(index, i, ...) index((i), __VA_ARGS__), index((i + 1), __VA_ARGS__)
#define INDICES4(index, i, ...) INDICES2(index, i, __VA_ARGS__), INDICES2(index, i + 2, __VA_ARGS__)
#define INDICES8(index, i, ...) INDICES4(index, i, __VA_ARGS__), INDICES4(index, i + 4, __VA_ARGS__)
#define INDICES16(index, i, ...) INDICES8(index, i, __VA_ARGS__), INDICES8(index, i + 8, __VA_ARGS__)
#if LANES == 2
#define INDICES INDICES2
#elif LANES == 4
#define INDICES INDICES4
#elif LANES == 8
#define INDICES INDICES8
#else
#define INDICES INDICES16
#endif

/* A half of a and a half of b, interleaved: 0 is the low half and 1 the high. */
#define ZIPPED(i, a_half, b_half) (i / 2 + (i % 2 ? 2 + b_half : a_half) * LANES / 2)
INLINE vec zip(vec a, int a_half, vec b, int b_half) {
    if (a_half) return b_half ? SHUFFLE(a, b, ZIPPED, 1, 1) : SHUFFLE(a, b, ZIPPED, 1, 0);
    return b_half ? SHUFFLE(a, b, ZIPPED, 0, 1) : SHUFFLE(a, b, ZIPPED, 0, 0);
}
INLINE vec zip_low(vec a, vec b) { return zip(a, 0, b, 0); }
INLINE vec zip_high(vec a, vec b) { return zip(a, 1, b, 1); }

/* Every second lane of a and then of b, starting from lane 0 or 1 of each. */
#define UNZIPPED(i, a_start, b_start) (2 * i + (i < LANES / 2 ? a_start : b_start))
INLINE vec unzip(vec a, int a_start, vec b, int b_start) {
    if (a_start) return b_start ? SHUFFLE(a, b, UNZIPPED, 1, 1) : SHUFFLE(a, b, UNZIPPED, 1, 0);
    return b_start ? SHUFFLE(a, b, UNZIPPED, 0, 1) : SHUFFLE(a, b, UNZIPPED, 0, 0);
}

/* The sum, or the largest, of all lanes, in every lane. */
#define PARTNER(i, span) ((i ^ span) % LANES)
#define FOLD(x, combine)                                      \
    x = combine(x, SHUFFLE(x, x, PARTNER, 1));                \
    if (LANES > 2) x = combine(x, SHUFFLE(x, x, PARTNER, 2)); \
    if (LANES > 4) x = combine(x, SHUFFLE(x, x, PARTNER, 4)); \
    if (LANES > 8) x = combine(x, SHUFFLE(x, x, PARTNER, 8))
INLINE vec vadd(vec a, vec b) { return a + b; }
INLINE vec spread_sum(vec x) {
    FOLD(x, vadd);
    return x;
}
/* No lane may be NaN. */
INLINE vec spread_max(vec x) {
    FOLD(x, vmax);
    return x;
}
INLINE real sum_lanes(vec x) { return spread_sum(x)[0]; }

#endif
