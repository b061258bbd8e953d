/* The loops that are generated from a family's expression, and the function that runs them on a block. */
#ifndef GIBBS_FAMILY_H
#define GIBBS_FAMILY_H

#include <stdbool.h>

#include "dispatch.h"

/* Outputs are numbered: the value, the slope in each argument, then the second derivatives by gibbs_pair. */
enum { GIBBS_MOST_OUTPUTS = 64, GIBBS_MOST_HOISTED = 160, GIBBS_MOST_LOOPS = 11 };
/* The argument that is 0 for the energy and 1 for the other quantities. */
enum { GIBBS_IS_NORMALISED = GIBBS_MAX_ARGS - 1 };

typedef struct {
    int64_t n;
    uint64_t wanted; /* a bit for each output; the value's is always set */
    const void *const *arg;
    void *const *out;
    const void *hoisted;
} gibbs_frame;

/* Works out the terms that are the same for every sample, always in double. */
typedef void gibbs_hoist(const double *arg, uint64_t wanted, double *hoisted);

typedef struct {
    /* It may leave NaN or an infinity where a sample is a rare case, and then returns false. */
    bool (*run)(const gibbs_frame *frame);
    gibbs_hoist *hoist;
    int n_hoisted;
    int shortest;        /* n */
    unsigned quantities; /* a bit for each that it gives */
    uint32_t varying;    /* the arguments that may differ between samples */
    uint64_t outputs;
    bool is_exact; /* it stores all of them, whatever is wanted */
} gibbs_loop;

/* The fastest come first. */
typedef struct {
    gibbs_loop loop[GIBBS_MOST_LOOPS];
} gibbs_loops;

typedef struct {
    const char *name;
    int n_args;
    double cost; /* rough nanoseconds per sample */
    const gibbs_loops *loops[GIBBS_ISA_COUNT][2];
} gibbs_family;

extern const gibbs_family gibbs_families[]; /* up to one without a name */

/* Computes any block of the family, more slowly. It returns 0 unless it has failed. */
typedef struct {
    int (*run)(void *object, gibbs_block *block);
    void *object;
} gibbs_fallback;

int gibbs_run_family(const gibbs_family *family, gibbs_block *block, gibbs_fallback fallback);

#endif
