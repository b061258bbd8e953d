/* The state of one integral, and the stages that share it: scan, plan, refine, prove. */
#ifndef GIBBS_QUADRATURE_WORK_H
#define GIBBS_QUADRATURE_WORK_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "dispatch.h"
#include "quadrature.h"
#include "rule.h"

#define MAX_POINTS 12288
#define PADDING 16
#define MAX_EVALUATIONS (1 << 22)
#define MAX_SERIES 8
#define SERIES_TERMS 12
#define MAX_COMPONENTS (GIBBS_MAX_ARGS + GIBBS_MAX_PAIRS)
/* Mass below exp(-NEGLIGIBLE) of the total is dropped. */
#define NEGLIGIBLE 40.0
/* A value that is not finite, this far out or this near a point, can only have overflowed. */
#define FAR 1e30
/* Fewer integers than this are added one by one. */
#define DIRECT_SUM 1024

#define TRY(call)                    \
    do {                             \
        int status_ = (call);        \
        if (status_) return status_; \
    } while (0)

GIBBS_VARIANTS64(quad_place, (double low, double high, double nudge, double *y));
GIBBS_VARIANTS64(quad_range, (const double *energy, double *range));
GIBBS_VARIANTS64(quad_weigh, (const double *energy, double shift, double log_factor, double *density));
GIBBS_VARIANTS64(quad_multiply, (const double *density, const double *factor, double *product));
GIBBS_VARIANTS64(quad_resample, (const double *matrix, double *values));
GIBBS_VARIANTS64(quad_apply, (const double *weight, const double *values, quad_measure *measure));
GIBBS_VARIANTS64(quad_rate_cells, (const double *y, const double *energy, int n, double least_width,
                                   double shift, double *log_mass));
GIBBS_VARIANTS64(quad_least_energy, (const double *energy, int n, double *least, int *all_finite));
GIBBS_VARIANTS64(quad_heaviest_cell, (const double *y, const double *energy, int n, double least_width,
                                      double shift, double *log_mass));
GIBBS_VARIANTS64(quad_any_well, (const double *energy, int n, double rise, int *found));
GIBBS_VARIANTS64(quad_add_sizes, (const double *factor, double inverse_unit, int n, double *sum));
GIBBS_VARIANTS64(quad_envelope,
                 (const double *energy, const double *sum, int n, double limit, double *bound));

/* The scan's points that lead away from one anchor, to the middle of a segment or to infinity. */
typedef struct {
    double origin, stop;
    int sign, inner, count; /* point j of the ray is point inner + sign * j of the scan */
} ray;

/* A gap has no nodes: the scan saw no mass there, which is still to be proved. */
enum { NO_TERM = -1, GAP = -2 };

/* For a sum, [low, high) holds integers, or indices into a list. */
typedef struct {
    double low, high;
    float parent_error; /* relative to its own mass */
    int8_t term;        /* of the series for a tail or pole that it belongs to, or one of the above */
    uint8_t depth, stalls;
    bool is_proven;
} panel;

/* Component 0 is the density; component k is the density times row k - 1 of the factors. */
typedef struct {
    double sum, size, error, noise_squared;
    double floor; /* the least size that errors are judged against, per unit of mass */
    double unit;  /* a typical size of the factor */
    double terms[MAX_SERIES * SERIES_TERMS];
} component;

typedef int factor_function(quad_work *work, const double *y, int n);

/* Arguments as a kernel wants them: each repeated along a block. */
typedef struct {
    double column[GIBBS_MAX_ARGS][GIBBS_BLOCK];
    int filled[GIBBS_MAX_ARGS];
    gibbs_block block;
} kernel_call;

struct quad_work {
    const quad_model *model;
    gibbs_block *caller;
    quad_survey *survey;
    int isa;
    double arg[GIBBS_MAX_ARGS];
    double low, high, unit;
    double base, reference; /* reference is NaN while energies are taken as they come */
    double where, detail;
    int64_t evaluations;

    bool listed; /* a short or finite support, added up whole */
    bool skips_scan;  /* a smooth density on a short interval, integrated without a scan */
    bool walled[2];
    double raggedness; /* how far recurring irregular terms of a sum may lie from the energies around them */
    int n_wells; /* narrow ones with mass; several suggest that there are more, unseen */
    double wells_span[2];
    double tolerance; /* of one panel, against the total */
    int patience;     /* how many fruitless splits show that an error is noise */

    double anchors[QUAD_MAX_ANCHORS], found[QUAD_MAX_ANCHORS];
    int n_anchors, n_found;
    ray rays[2 * QUAD_MAX_ANCHORS + 2];
    int n_rays, n_points;
    bool all_finite;
    double y[MAX_POINTS + PADDING], energy[MAX_POINTS + PADDING];
    double bound[MAX_POINTS + PADDING];  /* the energy of an envelope of all the components */
    double rating[MAX_POINTS + PADDING]; /* the log mass of the envelope up to the next point */

    /* Masses are in units of exp(log_unit - shift). */
    double shift, log_unit, log_total;
    double mode, least_energy;
    panel heaviest;
    panel pending[QUAD_MAX_PANELS];
    int n_pending, n_series;
    double series_end[MAX_SERIES];
    int series_tail[MAX_SERIES]; /* the side whose tail it is, or -1 for a pole's */

    factor_function *fill_factors;
    bool factors_are_slopes; /* of the energy, rather than any function of y */
    void *context;
    int n_components;
    component *components;
    double (*factors)[GIBBS_BLOCK];
    double (*spare)[GIBBS_BLOCK]; /* for the energy's derivatives */

    kernel_call call, observer;

    bound_query queries[2];
    void *enclosures[2];
    const double *other;    /* the arguments of the second bounds, while those apply */
    double centre, horizon; /* within this distance of it, the proof may not give up */
    bool is_unproven;       /* the proof has rejected a panel that had converged */
};

static inline double larger(double a, double b) { return a > b ? a : b; }
static inline double smaller(double a, double b) { return a < b ? a : b; }
static inline double magnitude(double a, double b) { return larger(fabs(a), fabs(b)); }
static inline bool is_discrete(const quad_work *work) { return work->model->kind != QUAD_INTERVAL; }
static inline double least_width(const quad_work *work) { return is_discrete(work) ? 1 : DBL_MIN; }

/* log(exp(a) + exp(b)) */
static inline double log_sum(double a, double b) {
    return larger(a, b) + (a == b ? log(2) : log1p(exp(-fabs(a - b))));
}

/* The size of number whose rounding blurs the point y. Ends are exact by definition. */
static inline double coarseness(const quad_work *work, double y) {
    const bool is_end = y == work->low || y == work->high;
    return work->model->residual && !is_end && y != 0 ? magnitude(y, y - work->arg[GIBBS_F]) : fabs(y);
}

static inline bool is_wider_than(const panel *of, double roundings) {
    return of->high - of->low >= larger(roundings * DBL_EPSILON * magnitude(of->low, of->high), 0x1p-1010);
}

static inline bool can_split(const panel *of) { return is_wider_than(of, 0x1p13) && of->depth < UINT8_MAX; }

/* Whether the rounding of a panel's nodes would show, if the energy changes by `rise` over it. */
static inline bool is_coarse(double low, double high, double rise) {
    return magnitude(low, high) * smaller(rise, 1) > COARSE_RATIO * (high - low);
}

/* How far inside a panel its end nodes lie. */
static inline double nudge_for(double low, double high) {
    const double width = high - low;
    return smaller(larger(width * NUDGE_OF_WIDTH, magnitude(low, high) * NUDGE_OF_SIZE), width / 2);
}

/* Within 0.06, which is enough to compare masses. */
static inline double rough_log(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return ((double)bits * 0x1p-52 - 1023) * 0.6931471805599453;
}

/* Whether a point is so improbable that nothing there can count. */
static inline bool has_underflowed(const quad_work *work, double energy) {
    return energy + work->log_total > 700 + rough_log(work->heaviest.high - work->heaviest.low);
}

/* A unit for a factor. Its mean may be far below its values, and they must not then seem to overflow. */
static inline double factor_unit(const double *factor, double mean, double otherwise) {
    double least = 0;
    for (int i = 1; i < NODES - 1; i++)
        if (isfinite(factor[i])) least = larger(least, 1e-60 * fabs(factor[i]));
    return mean > DBL_MIN && mean < INFINITY ? larger(mean, least) : otherwise;
}

static inline int report(quad_work *work, int status, double where, double detail) {
    work->where = where;
    work->detail = detail;
    return status;
}

static inline int conclude(const quad_work *work, int status, quad_result *result) {
    result->where = work->where;
    result->detail = work->detail;
    if (status != QUAD_EXHAUSTED || !(work->raggedness || work->is_unproven)) return status;
    return is_discrete(work) ? QUAD_IRREGULAR : QUAD_UNPROVEN;
}

/* energy.c */
gibbs_block *quad_prepare(kernel_call *call, const double *arg, int n_args, const double *y, int n);
int quad_spend(quad_work *work, int evaluations, double where);
int quad_run(quad_work *work, quad_kernel kernel, gibbs_block *block);
int quad_values(quad_work *work, quad_kernel kernel, const double *y, int n, double *value);
int quad_energy(quad_work *work, const double *y, int n, double *energy);
int quad_rebase(quad_work *work, double reference);
/* scan.c */
bool quad_add_anchor(quad_work *work, double y);
int quad_scan_once(quad_work *work);
int quad_scan(quad_work *work);
/* periodic.c: sets `raggedness`, or narrows the ends and sets `listed`, if the terms call for it. */
int quad_find_pattern(quad_work *work);
/* search.c */
int quad_find_wells(quad_work *work);
int quad_overflowed(quad_work *work, double good, double bad, bool *answer);
int quad_find_roots(quad_work *work);
int quad_find_edge(quad_work *work, double *good, double *bad);
enum { BREAK_NONE, BREAK_AT_END, BREAK_INSIDE };
int quad_find_break(quad_work *work, const panel *within, int component, int *kind, double *where);
/* plan.c */
int quad_push(quad_work *work, double low, double high, int term);
int quad_plan(quad_work *work);
/* refine.c */
void quad_nodes(const quad_work *work, const panel *of, double *y, int *count);
int quad_refine(quad_work *work);
/* prove.c. `total` is the mass so far. */
void quad_set_horizon(quad_work *work);
int quad_push_gap(quad_work *work, double low, double high);
/* Pushes the parts of a gap that may have mass, as panels or as smaller gaps. */
int quad_prove_gap(quad_work *work, const panel *gap, double total);
/* Sets the stretch of a panel in which something may hide, or NaN. */
int quad_prove_panel(quad_work *work, const panel *of, double total, double doubtful[2]);
/* The least (side 0) or greatest point of [low, high) with a finite energy, or NaN. */
int quad_find_finite(quad_work *work, double low, double high, int side, double *found);
/* Leaves log_z of those samples of the calling block that hide nothing on the whole interval, and makes the
 * rest NaN. One proof over the range of their arguments serves as many as it can. */
void quad_prove_samples(quad_work *work, int *samples, int count, int turn, double *log_z);
/* integrate.c */
void quad_set_effort(quad_work *work, int attempt);
int quad_solve(quad_work *work);
int quad_probe(quad_work *work, double *y, double *share);
int quad_average(quad_work *work, double accepted, double atol);
void quad_load(quad_work *work, const quad_sample *sample);
/* differences.c */
int quad_differences(quad_work *work, quad_derivatives *derivatives, double accepted);

#endif
