/* Moves a run of elements, counted in C order, between an array of any layout and type and a plain buffer. */
#ifndef GIBBS_STRIDED_H
#define GIBBS_STRIDED_H

#include <stdint.h>

/* Axes of length 1 are dropped, so no array whose size fits 63 bits needs more. */
#define GIBBS_MAX_AXES 64

typedef struct {
    char *data;
    char kind; /* NumPy's: 'f', 'i', 'u' or 'b' */
    int itemsize;
    int swapped;
    int ndim;
    int64_t shape[GIBBS_MAX_AXES];
    int64_t stride[GIBBS_MAX_AXES]; /* in bytes; 0 along a broadcast axis */
} gibbs_view;

/* Adds an axis after the others, merging it into the last one where the strides allow. */
static inline void gibbs_append_axis(gibbs_view *view, int64_t length, int64_t stride) {
    if (length == 1) return;
    if (view->ndim && view->stride[view->ndim - 1] == length * stride) {
        view->shape[view->ndim - 1] *= length;
    } else {
        view->shape[view->ndim++] = length;
    }
    view->stride[view->ndim - 1] = stride;
}

void gibbs_gather(const gibbs_view *from, int64_t start, int64_t count, void *to, int single);
/* `to` holds native floats or doubles. */
void gibbs_scatter(const void *from, int single, const gibbs_view *to, int64_t start, int64_t count);
/* Adds to `sums`, which is laid out as `to` says. */
void gibbs_accumulate(const void *from, int single, const gibbs_view *to, double *sums, int64_t start,
                      int64_t count);

#endif
