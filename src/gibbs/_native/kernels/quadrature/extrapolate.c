/* Masses that floats would lose: far out in a tail, beside a pole, or beside one dominant term. */
#include "work.h"

/* Beyond `start`, the log of a tail's mass is a straight line in the distance from f, or in its log. */
typedef struct {
    bool is_power;
    double start, log_mass, slope, error;
} tail_line;

/* log(exp(a) - exp(b)) */
static double log_less(double a, double b) { return b == -INFINITY ? a : a + log(-expm1(b - a)); }

static int integrate_between(quad_work *work, const quad_sample *whole, double a, double b,
                             double *log_mass) {
    quad_sample part = *whole;
    quad_result result;
    part.low = smaller(a, b), part.high = larger(a, b);
    TRY(quad_integrate(work, &part, &result, NULL));
    *log_mass = result.log_mass - result.base;
    return QUAD_OK;
}

/* The farthest distance at which the energy is finite. QUAD_RETRY if an infinity beyond it is true. */
static int find_range(quad_work *work, const quad_sample *whole, double mode, int sign, double *range) {
    double good = mode, bad = sign * DBL_MAX / 4, energy;
    bool overflow = true;
    quad_load(work, whole);
    TRY(quad_energy(work, &bad, 1, &energy));
    if (isfinite(energy)) good = bad;
    /* Distances are halved in logarithms first, since the search is even and the range is not. */
    for (int step = 512; step > 0 && good != bad; step /= 2) {
        double y = mode + sign * ldexp(larger(fabs(good - mode), work->unit * 0x1p-20), step);
        if (!(fabs(y) < fabs(bad))) continue;
        TRY(quad_energy(work, &y, 1, &energy));
        *(isfinite(energy) ? &good : &bad) = y;
    }
    if (good != bad) {
        TRY(quad_find_edge(work, &good, &bad));
        if (fabs(good) < FAR) TRY(quad_overflowed(work, good, bad, &overflow));
    }
    TRY(quad_energy(work, &good, 1, &energy));
    *range = sign * (good - whole->arg[GIBBS_F]);
    return overflow && energy < 1e250 && *range > 0 ? QUAD_OK : QUAD_RETRY;
}

static double abscissa(const tail_line *line, double distance) {
    return line->is_power ? log(distance) : distance;
}

/* Draws the line through two tail masses well within range. A third shows how straight it is. */
static int fit_line(quad_work *work, const quad_sample *whole, double range, int sign, tail_line *line) {
    double x[3], log_mass[3], distance = 0;
    line->is_power = range > FAR * whole->arg[GIBBS_SCALE];
    for (int k = 0; k < 3; k++) {
        const double share = 0.3 + 0.2 * k, unit = whole->arg[GIBBS_SCALE];
        distance = line->is_power ? pow(unit, 1 - share) * pow(range, share) : share * range;
        double from = whole->arg[GIBBS_F] + sign * distance;
        x[k] = abscissa(line, distance);
        TRY(integrate_between(work, whole, from, sign * INFINITY, &log_mass[k]));
    }
    line->start = distance;
    line->log_mass = log_mass[2];
    line->slope = (log_mass[2] - log_mass[0]) / (x[2] - x[0]);
    line->error = 4 * fabs((log_mass[2] - log_mass[1]) / (x[2] - x[1]) / line->slope - 1);
    return QUAD_OK;
}

/* The fall in the log of the tail's mass from one distance to a greater one. */
static double fall(const tail_line *line, double near, double far) {
    return line->slope * (line->is_power ? log1p((far - near) / near) : far - near);
}

static double log_tail(const tail_line *line, double distance) {
    return line->log_mass + line->slope * (abscissa(line, distance) - abscissa(line, line->start));
}

static int tail_part(quad_work *work, const quad_sample *whole, double *ends, double mode,
                       double *log_mass) {
    double log_outside[2] = {-INFINITY, -INFINITY}, error[2] = {0, 0};
    const double f = whole->arg[GIBBS_F];
    for (int side = 0; side < 2; side++) {
        const int sign = side ? 1 : -1;
        const double near = sign * (ends[!side] - f), far = sign * (ends[side] - f);
        const double farthest = isfinite(far) ? far : near;
        double range;
        tail_line line;
        if (isfinite(side ? whole->high : whole->low) || !(farthest > 0)) continue;
        int status = find_range(work, whole, mode, sign, &range);
        if (status == QUAD_RETRY) continue;
        TRY(status);
        TRY(fit_line(work, whole, range, sign, &line));
        if (farthest < line.start) continue;
        if (near >= line.start) {
            *log_mass = log_tail(&line, near) + log(-expm1(fall(&line, near, far)));
            return line.error < work->model->rtol ? QUAD_OK
                                                  : report(work, QUAD_OVERFLOW, f + sign * range, 0);
        }
        log_outside[side] = log_tail(&line, far);
        error[side] = line.error * (line.log_mass - log_outside[side]);
        ends[side] = sign * INFINITY;
    }
    if (log_outside[0] == -INFINITY && log_outside[1] == -INFINITY) return QUAD_RETRY;
    TRY(integrate_between(work, whole, ends[0], ends[1], log_mass));
    *log_mass = log_less(log_less(*log_mass, log_outside[0]), log_outside[1]);
    for (int side = 0; side < 2; side++)
        if (!(error[side] * exp(log_outside[side] - *log_mass) < work->model->rtol))
            return report(work, QUAD_OVERFLOW, ends[side], 0);
    return QUAD_OK;
}

int quad_tail_part(quad_work *work, const quad_sample *whole, double low, double high,
                     quad_result *result) {
    double ends[] = {low, high};
    int status = tail_part(work, whole, ends, result->mode, &result->log_mass);
    result->base = 0, result->reference = NAN;
    return conclude(work, status, result);
}

/* The mass within t[0] of a pole, over t[0] * exp(-energy[0]), if the energy is p log t plus a quadratic. */
static double pole_mass(const double *t, const double *energy, int first) {
    double of_energy[4], of_log[4];
    for (int i = 0; i < 4; i++) of_energy[i] = energy[first + i] - energy[0], of_log[i] = log(t[first + i]);
    const double *x = t + first;
    for (int order = 1; order < 4; order++)
        for (int i = 3; i >= order; i--) {
            of_energy[i] = (of_energy[i] - of_energy[i - 1]) / (x[i] - x[i - order]);
            of_log[i] = (of_log[i] - of_log[i - 1]) / (x[i] - x[i - order]);
        }
    const double power = of_energy[3] / of_log[3], square = of_energy[2] - power * of_log[2];
    const double linear = of_energy[1] - power * of_log[1] - square * (x[0] + x[1]);
    const double series =
        1 / (1 - power) - linear / (2 - power) + (linear * linear / 2 - square) / (3 - power);
    return power < 1 ? series * exp(linear + square) : NAN;
}

static int beside_pole(quad_work *work, const quad_sample *whole, double pole, double end, double *log_mass) {
    const double length = end - pole,
                 room = smaller(whole->high / 2 - whole->low / 2, whole->arg[GIBBS_SCALE]);
    const double ratio = larger(2, smaller(256, pow(1e-6 * room / fabs(length), 0.25)));
    double y[5], t[5], energy[5];
    *log_mass = -INFINITY;
    if (length == 0) return QUAD_OK;
    for (int i = 0; i < 5; i++) {
        y[i] = pole + length * pow(ratio, i);
        t[i] = (y[i] - pole) / length;
    }
    if (!(y[4] > whole->low && y[4] < whole->high)) return QUAD_RETRY;
    TRY(quad_energy(work, y, 5, energy));
    if (!(fabs(energy[0]) < LARGE_ENERGY)) return QUAD_RETRY;
    const double mass = pole_mass(t, energy, 0), error = fabs(pole_mass(t, energy, 1) / mass - 1);
    *log_mass = log(mass) + log(fabs(length)) - energy[0];
    return error < work->model->rtol * larger(1, fabs(*log_mass)) ? QUAD_OK : QUAD_RETRY;
}

int quad_pole_part(quad_work *work, const quad_sample *whole, double low, double pole, double high,
                   quad_result *result) {
    double left, right;
    /* After a change of origin, the two ends may have become one. */
    if (!(low < high && low <= pole && pole <= high)) return QUAD_RETRY;
    quad_load(work, whole);
    TRY(beside_pole(work, whole, pole, low, &left));
    TRY(beside_pole(work, whole, pole, high, &right));
    *result = (quad_result){.log_mass = log_sum(left, right), .reference = NAN};
    return QUAD_OK;
}

int quad_steep_part(quad_work *work, const quad_sample *part, quad_result *result) {
    const double mode = result->mode;
    const int inward = fabs(mode - part->low) <= fabs(mode - part->high) ? 1 : -1;
    const double end = inward > 0 ? part->low : part->high;
    /* A residual loss is blurred by the rounding of y - f, even where the origin has been put at the end. */
    const double size = magnitude(end, work->model->residual ? end - part->arg[GIBBS_F] : 0);
    /* In a narrow part the energy may bend sharply. A power of two is added to the end without rounding. */
    const double narrow = exp2(floor(log2(larger((part->high - part->low) * 0x1p-14, size * 0x1p-48))));
    const double step = inward * smaller(size * 0x1p-20, narrow);
    const double y[] = {end, end + step, end + 2 * step};
    double energy[3];
    if (!(fabs(mode - end) < fabs(step) && y[2] >= part->low && y[2] <= part->high)) return QUAD_RETRY;
    quad_load(work, part);
    TRY(quad_energy(work, y, 3, energy));
    const double rise = energy[1] - energy[0], bend = energy[2] - energy[1] - rise;
    const double slope = (rise - bend / 2) / fabs(step);
    *result = (quad_result){.log_mass = -log(is_discrete(work) ? -expm1(-slope) : slope),
                            .base = energy[0],
                            .reference = end,
                            .mode = end};
    result->error = (fabs(bend) + 4 * DBL_EPSILON * fabs(energy[0])) / rise;
    return rise > 100 && result->error < smaller(0.1, work->model->rtol * fabs(energy[0])) ? QUAD_OK
                                                                                           : QUAD_RETRY;
}

int quad_separate_peak(quad_work *work, const quad_sample *whole, quad_result *result) {
    const double peak = result->mode;
    double energy, rest = 0;
    if (!is_discrete(work) || !(fabs(peak) < 0x1p53)) return QUAD_OK;
    TRY(quad_energy_above(work, whole, result, &peak, 1, &energy));
    if (!(result->log_mass + energy < QUAD_CONFIDENT)) return QUAD_OK;
    for (int side = 0; side < 2; side++) {
        quad_sample part = *whole;
        quad_result others;
        const double sign = side ? 1 : -1;
        *(side ? &part.low : &part.high) =
            work->model->kind == QUAD_FINITE ? nextafter(peak, sign * INFINITY) : peak + sign;
        int status = quad_integrate(work, &part, &others, NULL);
        if (status == QUAD_EMPTY) continue;
        /* The whole sum is still good to its tolerance. */
        if (status) return status == QUAD_RAISED ? status : QUAD_OK;
        TRY(quad_energy_above(work, whole, &others, &peak, 1, &energy));
        rest += exp(others.log_mass + energy);
    }
    TRY(quad_rebase(work, peak));
    result->log_mass = log1p(rest), result->base = work->base, result->reference = peak;
    return QUAD_OK;
}
