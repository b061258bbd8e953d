#include "strided.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Handles `count` elements `stride` bytes apart, which stand in the buffer from index `done` on. */
typedef void run_function(const gibbs_view *view, char *at, int64_t stride, int64_t count, void *buffer,
                          int64_t done);

INLINE void walk(const gibbs_view *view, char *at, int64_t start, int64_t count, void *buffer,
                 run_function run) {
    if (view->ndim <= 1) {
        int64_t stride = view->ndim ? view->stride[0] : 0;
        run(view, at + start * stride, stride, count, buffer, 0);
        return;
    }
    const int last = view->ndim - 1;
    const int64_t length = view->shape[last], stride = view->stride[last];
    int64_t index[GIBBS_MAX_AXES], column = start % length, row = start / length;
    for (int axis = last - 1; axis >= 0; axis--) {
        index[axis] = row % view->shape[axis];
        row /= view->shape[axis];
        at += index[axis] * view->stride[axis];
    }
    for (int64_t done = 0;; column = 0) {
        int64_t taken = length - column < count - done ? length - column : count - done;
        run(view, at + column * stride, stride, taken, buffer, done);
        if ((done += taken) == count) return;
        int axis = last - 1;
        for (; ++index[axis] == view->shape[axis]; axis--) {
            at -= (index[axis] - 1) * view->stride[axis];
            index[axis] = 0;
        }
        at += view->stride[axis];
    }
}

static double from_half(uint16_t half) {
    int exponent = (half >> 10) & 31, fraction = half & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (1024 + fraction) * 0x1p-25 * (double)(1u << exponent);
    return half >> 15 ? -size : size;
}

#define AS_IS(x) (x)
#define AS_TRUTH(x) ((x) != 0)
#define EACH_TYPE(apply)                                                                          \
    apply(f8, 'f', double, AS_IS) apply(f4, 'f', float, AS_IS) apply(i8, 'i', int64_t, AS_IS)     \
    apply(i4, 'i', int32_t, AS_IS) apply(i2, 'i', int16_t, AS_IS) apply(i1, 'i', int8_t, AS_IS)   \
    apply(u8, 'u', uint64_t, AS_IS) apply(u4, 'u', uint32_t, AS_IS) apply(u2, 'u', uint16_t, AS_IS) \
    apply(u1, 'u', uint8_t, AS_IS) apply(b1, 'b', uint8_t, AS_TRUTH) apply(f2, 'f', uint16_t, from_half) \
    apply(extended, 'f', long double, AS_IS)

/* memcpy, because an array need not be aligned. The constant strides let the compiler vectorise. */
#define READ_LOOP(type, convert, target, step)          \
    for (int64_t i = 0; i < count; i++) {               \
        type x;                                         \
        memcpy(&x, at + i * (int64_t)(step), sizeof x); \
        to[i] = (target)convert(x);                     \
    }
#define READER(name, type, convert, target)                                                         \
    INLINE void name(const gibbs_view *view, char *at, int64_t stride, int64_t count, void *buffer, \
                     int64_t done) {                                                                \
        target *restrict to = (target *)buffer + done;                                              \
        if (view->swapped) {                                                                        \
            for (int64_t i = 0; i < count; i++) {                                                   \
                char bytes[sizeof(type)];                                                           \
                type x;                                                                             \
                for (size_t b = 0; b < sizeof x; b++)                                               \
                    bytes[b] = at[i * stride + (int64_t)(sizeof x - 1 - b)];                        \
                memcpy(&x, bytes, sizeof x);                                                        \
                to[i] = (target)convert(x);                                                         \
            }                                                                                       \
        } else if (stride == 0) {                                                                   \
            READ_LOOP(type, convert, target, 0)                                                     \
        } else if (stride == sizeof(type) && count >= 16) {                                         \
            READ_LOOP(type, convert, target, sizeof(type))                                          \
        } else {                                                                                    \
            READ_LOOP(type, convert, target, stride)                                                \
        }                                                                                           \
    }
#define READERS(name, code, type, convert) \
    READER(name##_to_double, type, convert, double) READER(name##_to_float, type, convert, float)
EACH_TYPE(READERS)

void gibbs_gather(const gibbs_view *from, int64_t start, int64_t count, void *to, int single) {
#define GATHER_IF(name, code, type, convert)                           \
    if (from->kind == code && from->itemsize == sizeof(type)) {        \
        if (single)                                                    \
            walk(from, from->data, start, count, to, name##_to_float); \
        else                                                           \
            walk(from, from->data, start, count, to, name##_to_double); \
        return;                                                        \
    }
    EACH_TYPE(GATHER_IF)
}

#define WRITER(name, source, target)                                                                \
    INLINE void name(const gibbs_view *view, char *at, int64_t stride, int64_t count, void *buffer, \
                     int64_t done) {                                                                \
        (void)view;                                                                                 \
        const source *restrict from = (const source *)buffer + done;                                \
        for (int64_t i = 0; i < count; i++) {                                                       \
            target x = (target)from[i];                                                             \
            memcpy(at + i * stride, &x, sizeof x);                                                  \
        }                                                                                           \
    }
WRITER(write_float_as_float, float, float)
WRITER(write_double_as_float, double, float)
WRITER(write_double_as_double, double, double)

void gibbs_scatter(const void *from, int single, const gibbs_view *to, int64_t start, int64_t count) {
    if (single)
        walk(to, to->data, start, count, (void *)from, write_float_as_float);
    else if (to->itemsize == sizeof(float))
        walk(to, to->data, start, count, (void *)from, write_double_as_float);
    else
        walk(to, to->data, start, count, (void *)from, write_double_as_double);
}

#define ADDER(name, source)                                                                         \
    INLINE void name(const gibbs_view *view, char *at, int64_t stride, int64_t count, void *buffer, \
                     int64_t done) {                                                                \
        (void)view;                                                                                 \
        const source *restrict from = (const source *)buffer + done;                                \
        for (int64_t i = 0; i < count; i++) *(double *)(at + i * stride) += from[i];                \
    }
ADDER(add_floats, float)
ADDER(add_doubles, double)

void gibbs_accumulate(const void *from, int single, const gibbs_view *to, double *sums, int64_t start,
                      int64_t count) {
    if (single)
        walk(to, (char *)sums, start, count, (void *)from, add_floats);
    else
        walk(to, (char *)sums, start, count, (void *)from, add_doubles);
}
