/* Irregular terms that recur along a sum, such as a bonus at every multiple of 100. The scan's rungs and a
 * long panel's nodes may all fall between them, so a run of consecutive integers is searched for them.
 * Only a loss that could not be traced needs this. */
#include "work.h"

#define RUN GIBBS_BLOCK
/* So many runs are searched on each side of the mode, and a pattern recurs if it shows in three of them. */
#define SEARCHED_RUNS 8
#define RECURRING 3
/* The most runs on each side that are added up one by one where the terms have gaps. */
#define LISTED_RUNS 2048
#define ORDER 6
/* A difference of that order is this many times the height of a lone spike. */
#define SPIKE_GAIN 20.0
#define LEAST_ROUGHNESS 1e-8
/* Below this, roughness that is everywhere is rounding, which the panels measure for themselves. */
#define NOISE 1e-5
/* Within this of the mode or of an anchor, a smooth energy may have large differences too. */
#define CORE 128
/* This far above the least energy, the terms have died out. */
#define DEPTH 100.0

typedef struct {
    double centre, least;
    int n_rough[2]; /* the runs on each side that are not smooth */
    bool has_gaps;  /* finite and infinite energies alternate */
    double spike, swing;
    double stop[2]; /* the outermost integer visited */
} pattern;

static bool is_in_core(const quad_work *work, const pattern *found, double y) {
    for (int i = 0; i < work->n_anchors; i++)
        if (fabs(y - work->anchors[i]) < CORE) return true;
    return fabs(y - found->centre) < CORE;
}

/* How far the energies range about the line through the first and the last. */
static double swing_of(const double *energy, int n) {
    double lowest = 0, highest = 0;
    for (int i = 1; i < n; i++) {
        const double excess = (energy[i] - energy[0]) - (energy[n - 1] - energy[0]) * i / (n - 1);
        if (isfinite(excess)) lowest = smaller(lowest, excess), highest = larger(highest, excess);
    }
    return highest - lowest;
}

static bool is_rough(const quad_work *work, const double *y, const double *energy, int n, pattern *found) {
    double difference[RUN], largest = 0, total = 0;
    bool has_gaps = false;
    memcpy(difference, energy, n * sizeof *energy);
    for (int pass = 1; pass <= ORDER; pass++)
        for (int i = 0; i < n - pass; i++) difference[i] = difference[i + 1] - difference[i];
    for (int i = 0; i < n - ORDER; i++) {
        const double size = fabs(difference[i]), level = magnitude(energy[i], energy[i + ORDER]);
        const bool is_edge = isfinite(energy[i]) != isfinite(energy[i + 1]);
        const double allowed = LEAST_ROUGHNESS + 1024 * DBL_EPSILON * (level + fabs(work->base));
        if (isfinite(size)) total += size;
        if (!(is_edge || (isfinite(size) && size > allowed)) || is_in_core(work, found, y[i])) continue;
        if (!is_edge) largest = larger(largest, size);
        /* An energy that has risen until it overflows leaves no gap. */
        else has_gaps |= smaller(energy[i], energy[i + 1]) < found->least + 1e6 + fabs(work->base);
    }
    found->has_gaps |= has_gaps;
    if (largest == 0 || (largest < NOISE && 8 * total > n * largest)) return has_gaps;
    found->spike = larger(found->spike, largest / SPIKE_GAIN);
    found->swing = swing_of(energy, n);
    return true;
}

/* The outermost point of the scan that has mass. */
static double last_with_mass(const quad_work *work, int side, const pattern *found) {
    for (int j = 0; j < work->n_points; j++) {
        const int i = side ? work->n_points - 1 - j : j;
        if (work->energy[i] < found->least + DEPTH) return work->y[i];
    }
    return found->centre;
}

/* Visits runs outwards from the centre, and says whether the terms or the support ended within them. */
static int walk(quad_work *work, int side, int most_runs, pattern *found, bool *ended) {
    const double sign = side ? 1 : -1, end = side ? work->high - 1 : work->low;
    double y[RUN], energy[RUN];
    *ended = false;
    for (int run = 0, empty = 0; run < most_runs && !*ended; run++) {
        /* Runs overlap, so that no spike falls between two. */
        const double start = found->centre + sign * run * (RUN - ORDER);
        const int n = (int)smaller(RUN, sign * (end - start) + 1);
        double least = INFINITY;
        for (int i = 0; i < n; i++) y[i] = start + sign * i;
        TRY(quad_energy(work, y, n, energy));
        for (int i = 0; i < n; i++) least = smaller(energy[i], least);
        found->least = smaller(least, found->least);
        found->n_rough[side] += is_rough(work, y, energy, n, found);
        found->stop[side] = y[n - 1];
        empty = least < INFINITY ? 0 : empty + 1;
        const bool died_out = empty ? empty >= SEARCHED_RUNS : least > found->least + DEPTH;
        *ended = y[n - 1] == end || (died_out && sign * (y[n - 1] - last_with_mass(work, side, found)) >= 0);
    }
    return QUAD_OK;
}

static int walk_both_ways(quad_work *work, int most_runs, pattern *found, bool *ended) {
    bool left, right;
    TRY(walk(work, 0, most_runs, found, &left));
    TRY(walk(work, 1, most_runs, found, &right));
    *ended = left && right;
    return QUAD_OK;
}

int quad_find_pattern(quad_work *work) {
    const double guess = fabs(work->mode) < 0x1p52 ? work->mode : floor(work->arg[GIBBS_F]);
    pattern found = {.centre = smaller(larger(guess, work->low), work->high - 1), .least = INFINITY};
    bool ended;
    if (!(fabs(found.centre) < 0x1p52)) return QUAD_OK;
    TRY(walk_both_ways(work, SEARCHED_RUNS, &found, &ended));
    const int most_rough = found.n_rough[found.n_rough[1] > found.n_rough[0]];
    /* A short sum has no room to repeat itself, and costs little to take term by term. */
    if (most_rough < (ended ? 1 : RECURRING)) return QUAD_OK;
    if (!found.has_gaps) {
        work->raggedness = smaller(larger(found.spike, found.swing), 600);
        return QUAD_OK;
    }
    /* Rungs that fall into the gaps say nothing of where the mass is. */
    if (!ended) TRY(walk_both_ways(work, LISTED_RUNS, &found, &ended));
    if (!ended) return report(work, QUAD_IRREGULAR, found.centre, 0);
    work->low = found.stop[0], work->high = found.stop[1] + 1;
    work->listed = true;
    work->evaluations = 0;
    return QUAD_OK;
}
