/* Integrals and sums of exp(-energy) for one sample at a time. docs/integration.md describes the method. */
#ifndef GIBBS_QUADRATURE_H
#define GIBBS_QUADRATURE_H

#include "bounds/bounds.h"

#define QUAD_MAX_SWITCHES 64
#define QUAD_MAX_ANCHORS 256
#define QUAD_MAX_PANELS 8192
/* A log-probability nearer to 0 than this needs quad_separate_peak for its relative accuracy. */
#define QUAD_CONFIDENT 1e-4

enum { QUAD_INTERVAL, QUAD_INTEGERS, QUAD_FINITE };

enum {
    QUAD_OK,
    QUAD_RAISED,      /* a kernel failed, and has told the driver */
    QUAD_NAN,         /* the energy is NaN at `where` */
    QUAD_HEAVY_TAIL,  /* towards `where` the energy grows like `detail` * log|y|, too slowly */
    QUAD_STRONG_POLE, /* at `where` the density grows like distance ** -`detail`, too fast */
    QUAD_BOTTOMLESS,  /* the energy is -inf at `where` */
    QUAD_EMPTY,       /* the energy is +inf wherever it was evaluated */
    QUAD_OVERFLOW,    /* the energy overflows at `where`, with mass beyond */
    QUAD_EXHAUSTED,   /* the cap on work was reached near `where` */
    QUAD_INACCURATE,  /* the error is `detail`, most of it from near `where` */
    QUAD_IRREGULAR,   /* a sum has recurring irregular terms near `where`, and too many to add one by one */
    QUAD_UNPROVEN,    /* the cap on work was reached near `where`, in showing that no mass hides there */
    QUAD_UNDECIDED,   /* a mean is diverging at `where`, the end of the range, but ever more slowly */
    QUAD_DIVERGENT,   /* an expectation is `detail`: an infinity or NaN */
    QUAD_RETRY        /* internal: start again */
};

typedef struct {
    void *object;
    size_t scratch; /* offset into the calling block's scratch */
} quad_kernel;

/* What is the same for all samples. */
typedef struct {
    int (*run)(void *object, gibbs_block *block);
    int (*interrupted)(gibbs_block *block);
    /* How many operations overflow at a point, or -1 after a failure. May be NULL. */
    int (*overflows)(void *owner, const double *arg, gibbs_block *block);
    void *owner;
    quad_kernel energy;
    quad_kernel switches[QUAD_MAX_SWITCHES]; /* each changes sign at a kink or jump */
    int n_switches;
    int n_unsolved; /* the first switches, whose roots are not among the breakpoints */
    int marks_every_branch; /* the breakpoints are all the kinks and jumps that there are */
    /* Of the energy, and of another that an observable reads. NULL where there is none, or nothing can hide.
     */
    const bound_program *bounds[2];
    int n_bounded[2]; /* their numbers of arguments */
    int n_args;
    int kind;
    const double *values; /* of a finite support, ascending */
    int64_t n_values;
    int residual; /* the energy sees y only through y - f */
    int exact;    /* the energy's derivatives are exact, not differences */
    int dense_scan;
    double rtol;
} quad_model;

typedef struct {
    double arg[GIBBS_MAX_ARGS];
    double low, high;               /* both included */
    double marks[QUAD_MAX_ANCHORS]; /* known kinks and jumps */
    int n_marks;
} quad_sample;

/* log Z = log_mass - base. A large energy is measured from its value, base, at the point `reference`.
 * The memo keeps the first four fields. */
typedef struct {
    double log_mass, base, reference, error, mode;
    double where, detail;
} quad_result;

typedef struct {
    double end, exponent, log_rest;
} quad_tail;

/* The layout of one density, for callers that tabulate it. */
typedef struct {
    double panels[QUAD_MAX_PANELS][3]; /* low, high, log mass + base */
    double breaks[2 * QUAD_MAX_ANCHORS], modes[QUAD_MAX_ANCHORS], poles[2 * QUAD_MAX_ANCHORS + 2];
    int n_panels, n_breaks, n_modes, n_poles;
    quad_tail tails[2];
} quad_survey;

/* Derivatives of log Z in the arguments `which`, by their positions in that list. */
typedef struct {
    int count, order;
    int which[GIBBS_MAX_ARGS];
    char wanted[GIBBS_MAX_PAIRS];
    double grad[GIBBS_MAX_ARGS], hess[GIBBS_MAX_PAIRS];
} quad_derivatives;

typedef struct {
    quad_kernel kernel;
    int n_args;
    double arg[GIBBS_MAX_ARGS], other[GIBBS_MAX_ARGS]; /* its own, and those of the other energy */
    double atol;
} quad_observable;

typedef struct quad_work quad_work;

/* NULL if memory is short. `n_varied` bounds the count of any derivatives asked for. Release with free. */
quad_work *quad_open(const quad_model *model, gibbs_block *caller, int n_varied);
int quad_integrate(quad_work *work, const quad_sample *sample, quad_result *result, quad_survey *survey);
/* log Z of those samples of the calling block that are smooth on the bounded interval, and NaN for the rest.
 * Each sample has a row of n_marks known kinks and jumps. */
int quad_integrate_smooth(quad_work *work, double low, double high, const double *marks, int n_marks,
                          double *log_z);
/* The least (side 0) or greatest outcome that has a density. */
int quad_find_end(quad_work *work, const quad_sample *sample, int side, double *end, quad_result *result);
/* These two follow a successful quad_integrate. */
int quad_differentiate(quad_work *work, quad_derivatives *derivatives, quad_result *result);
int quad_expect(quad_work *work, const quad_observable *observable, double *mean, quad_result *result);
/* Narrows a result for the whole support to (low, high), where that reaches beyond the point at which
 * the energy or y overflows. QUAD_RETRY if it does not. */
int quad_tail_part(quad_work *work, const quad_sample *whole, double low, double high, quad_result *result);
/* The integral over a very short range that holds a pole, or QUAD_RETRY. */
int quad_pole_part(quad_work *work, const quad_sample *whole, double low, double pole, double high,
                   quad_result *result);
/* After a failure, the integral of a density that falls from an end faster than floats can follow, or
 * QUAD_RETRY. */
int quad_steep_part(quad_work *work, const quad_sample *part, quad_result *result);
/* Where one term of a sum is nearly all of it, adds the rest apart, so that they keep their digits. */
int quad_separate_peak(quad_work *work, const quad_sample *whole, quad_result *result);
/* The energy at up to GIBBS_BLOCK points less result->base, without cancellation. */
int quad_energy_above(quad_work *work, const quad_sample *sample, const quad_result *result, const double *y,
                      int n, double *energy);

#endif
