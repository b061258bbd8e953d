/* The one interface between the driver and every kernel: a block of samples in contiguous buffers. */
#ifndef GIBBS_BLOCK_H
#define GIBBS_BLOCK_H

#include <stddef.h>
#include <stdint.h>

/* A loss's arguments, by position. Shape parameter i is argument GIBBS_SHAPE + i. */
enum { GIBBS_Y, GIBBS_F, GIBBS_SCALE, GIBBS_SHAPE };
enum { GIBBS_ENERGY, GIBBS_LOG_PROB, GIBBS_LOG_PARTITION };
enum { GIBBS_BASELINE, GIBBS_AVX2, GIBBS_AVX512, GIBBS_EMULATED512, GIBBS_ISA_COUNT };

#define GIBBS_MAX_ARGS 16
#define GIBBS_MAX_PAIRS (GIBBS_MAX_ARGS * (GIBBS_MAX_ARGS + 1) / 2)
/* The most samples that a kernel is handed at once, and the most if it asks for long blocks. */
#define GIBBS_BLOCK 512
#define GIBBS_LONG_BLOCK 8192

/* Buffers hold n values (n rows, for an argument with a last axis of its own), are not padded, and
 * outputs never overlap arguments. An output that is not wanted is NULL, the value too. */
typedef struct {
    int64_t n;
    int64_t start; /* flat index of the first sample, for error messages */
    int64_t width; /* length of the last axis, for kernels on rows; else 1 */
    int quantity;  /* GIBBS_ENERGY, GIBBS_LOG_PROB or GIBBS_LOG_PARTITION */
    int order;     /* the highest derivative wanted: 0, 1 or 2 */
    int isa;
    int single;       /* buffers are float, not double */
    int n_args;
    uint32_t uniform; /* bit i: argument i is the same for every sample of the block */
    const void *arg[GIBBS_MAX_ARGS];
    const double *weight; /* per sample, or NULL; only for kernels that weigh their own derivatives */
    void *value;
    void *grad[GIBBS_MAX_ARGS];
    void *hess[GIBBS_MAX_PAIRS]; /* indexed by gibbs_pair */
    void *scratch;               /* this thread's, 64-byte aligned, zeroed before its first block */
    void *call;                  /* the driver's, for reporting a failure */
} gibbs_block;

static inline int gibbs_pair(int i, int j) { return i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i; }

typedef void (*gibbs_block_function)(const gibbs_block *block);

#endif
