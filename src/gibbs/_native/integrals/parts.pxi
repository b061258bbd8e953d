# Integrals over part of the support, down to ranges that floats can hardly cover.


@cython.final
cdef class LogIntegral(Integral):
    """The log of the integral over (low, high], the two arguments after the loss's own.

    With ``anchored``, energies are measured from that of the sample's y.
    """

    cdef bint anchored

    def __init__(self, problem, bint anchored=False):
        super().__init__(problem)
        self.anchored = anchored

    cdef int integrate_part(self, Task* task, double low, double high) noexcept nogil:
        cdef bint is_sliver = self.model.kind == QUAD_INTERVAL and high - low < max(1e-10 * fabs(low), 1e-300)
        cdef double pole = low if low == self.low else high if high == self.high else NAN, origin
        cdef quad_result failure
        cdef int fault, status
        # A few floats at an end cannot show whether it is a pole.
        if is_sliver and low < high and not isnan(pole):
            status = self.extrapolate(task, low, high, pole)
            if status != QUAD_RETRY:
                return status
        task.sample.arg[GIBBS_F], task.sample.low, task.sample.high = argument(task, GIBBS_F), low, high
        self.recentre(task)
        fault = self.integrate(task)
        if fault <= QUAD_RAISED or self.model.kind == QUAD_FINITE:
            return fault
        failure, origin, pole = task.result, task.origin, NAN
        if fault == QUAD_INACCURATE or fault == QUAD_EXHAUSTED or fault == QUAD_UNPROVEN:
            status = quad_steep_part(task.work, &task.sample, &task.result)
            if status != QUAD_RETRY:
                return status
        if (fault == QUAD_INACCURATE or fault == QUAD_BOTTOMLESS) and isfinite(high - low):
            pole = high if failure.where == task.sample.high else failure.where + origin
        status = self.extrapolate(task, low, high, pole)
        if status == QUAD_RETRY and is_sliver:
            status = self.extrapolate(task, low, high, high)
        if status != QUAD_RETRY:
            return status
        task.result, task.origin = failure, origin
        return fault

    cdef int stop_short_of_pole(self, Task* task, double low, double high) noexcept nogil:
        """A range that ends a few floats from a pole is the one that reaches it, less the sliver between."""
        cdef quad_result failure = task.result
        cdef double origin = task.origin, slivers = 0, log_total
        cdef double start = self.low if low - self.low < 1e-9 * fabs(self.low) else low
        cdef double stop = self.high if self.high - high < 1e-9 * fabs(self.high) else high
        cdef int status = self.integrate_part(task, start, stop)
        log_total = task.result.log_mass - task.result.base
        if status == QUAD_OK and start < low:
            status = self.integrate_part(task, start, low)
            slivers += exp(task.result.log_mass - task.result.base - log_total)
        if status == QUAD_OK and high < stop:
            status = self.integrate_part(task, high, stop)
            slivers += exp(task.result.log_mass - task.result.base - log_total)
        if status == QUAD_OK and slivers < 0.999:
            task.result.log_mass = log_total + log1p(-slivers)
            task.result.base, task.result.reference = 0, NAN
            return QUAD_OK
        task.result, task.origin = failure, origin
        return QUAD_RAISED if status == QUAD_RAISED else QUAD_INACCURATE

    cdef int extrapolate(self, Task* task, double low, double high, double pole) noexcept nogil:
        """Integrate beside a pole (else NaN) or far out in a tail, by the law that holds further in."""
        self.load(task)
        self.recentre(task)
        cdef int status = self.integrate(task)
        if status:
            return QUAD_RAISED if status == QUAD_RAISED else QUAD_RETRY
        low, high, pole = low - task.origin, high - task.origin, pole - task.origin
        if isnan(pole):
            return quad_tail_part(task.work, &task.sample, low, high, &task.result)
        return quad_pole_part(task.work, &task.sample, low, pole, high, &task.result)

    cdef int solve(self, Task* task) noexcept nogil:
        cdef double low = argument(task, self.model.n_args), high = argument(task, self.model.n_args + 1)
        cdef double energy = 0
        cdef int status = QUAD_EMPTY
        if isnan(low) or isnan(high):
            put_all(task, NAN)
            return QUAD_OK
        if self.narrow(task):
            low, high = task.sample.low, task.sample.high
            status = self.integrate_part(task, low, high)
            if status == QUAD_INACCURATE and self.model.kind == QUAD_INTERVAL:
                status = self.stop_short_of_pole(task, low, high)
        if status == QUAD_EMPTY:
            put_all(task, -INFINITY)
            return QUAD_OK
        if status == QUAD_OK and self.anchored:
            status = self.energy_above_base(task, &energy)
        put_all(task, task.result.log_mass + (energy if self.anchored else -task.result.base))
        return status
