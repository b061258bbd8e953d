# What all integrating kernels share: the loop over samples, their coordinates, and errors.

FAULTS = {
    QUAD_NAN: "nan",
    QUAD_HEAVY_TAIL: "heavy tail",
    QUAD_STRONG_POLE: "strong pole",
    QUAD_BOTTOMLESS: "bottomless",
    QUAD_EMPTY: "empty",
    QUAD_OVERFLOW: "overflow",
    QUAD_EXHAUSTED: "exhausted",
    QUAD_INACCURATE: "inaccurate",
    QUAD_IRREGULAR: "irregular",
    QUAD_UNPROVEN: "unproven",
    QUAD_UNDECIDED: "undecided",
    QUAD_DIVERGENT: "divergent",
}

# One block's progress. The workspace and the breakpoints are made only once an integral is needed.
cdef struct Task:
    gibbs_block* block
    int64_t index
    quad_work* work
    double* marks
    int n_marks
    quad_sample sample
    double origin, stretch  # y = origin + stretch * (the integral's variable)
    quad_result result
    quad_derivatives derivatives
    uint64_t request[REQUEST_WORDS]


cdef int run_kernel(void* kernel, gibbs_block* block) noexcept nogil:
    return (<Kernel>kernel).run(block)


cdef int is_interrupted(gibbs_block* block) noexcept nogil:
    return interrupted(block)


cdef int count_overflows(void* owner, const double* arg, gibbs_block* block) noexcept nogil:
    with gil:
        try:
            return (<Integral>owner).overflows(*[arg[i] for i in range((<Integral>owner).model.n_args)])
        except BaseException as error:
            return fail(block, error)


cdef inline double argument(Task* task, int which) noexcept nogil:
    return (<const double*>task.block.arg[which])[task.index]


cdef inline void put(void* output, Task* task, double value) noexcept nogil:
    if output != NULL:
        (<double*>output)[task.index] = value


cdef void put_all(Task* task, double value) noexcept nogil:
    cdef gibbs_block* block = task.block
    cdef int i
    put(block.value, task, value)
    if block.order:
        for i in range(block.n_args):
            put(block.grad[i], task, value)
        for i in range(block.n_args * (block.n_args + 1) // 2):
            put(block.hess[i], task, value)


cdef class Integral(Kernel):
    """A kernel that integrates exp(-energy) for each sample. ``problem`` is an integration Problem."""

    cdef quad_model model
    cdef readonly object problem
    cdef object breakpoints, overflows
    cdef double low, high
    cdef bint has_breakpoints, is_residual, standardises, recentres
    cdef double unbounded_from[GIBBS_MAX_ARGS]

    def __init__(self, problem):
        cdef const double[::1] values = problem.values
        self.problem, self.breakpoints, self.overflows = problem, problem.breakpoints, problem.overflows
        self.has_breakpoints, self.is_residual = problem.breakpoints is not None, problem.is_residual
        self.low, self.high = problem.limits
        self.model.run, self.model.interrupted, self.model.owner = run_kernel, is_interrupted, <void*>self
        if problem.overflows is not None:
            self.model.overflows = count_overflows
        self.model.energy = self.adopt(problem.energy)
        self.model.exact = not self.needs_gil
        for switch in problem.switches[:QUAD_MAX_SWITCHES]:
            self.model.switches[self.model.n_switches] = self.adopt(switch)
            self.model.n_switches += 1
        self.model.n_unsolved = min(problem.n_unsolved, self.model.n_switches)
        self.model.n_args, self.model.residual = problem.n_args, problem.is_residual
        self.model.dense_scan, self.model.rtol = problem.dense_scan, problem.rtol
        self.model.marks_every_branch = problem.marks_every_branch
        self.bound_by(0, problem.bounds)
        self.model.kind = ("interval", "integers", "finite").index(problem.kind)
        if self.model.kind == QUAD_FINITE:
            self.model.values, self.model.n_values = &values[0], len(values)
        for i in range(problem.n_args):
            self.unbounded_from[i] = problem.unbounded_from.get(i, -INFINITY)
        self.recentres = self.is_residual and self.model.kind != QUAD_FINITE
        self.cost = 20_000 if problem.dense_scan else 150 if isfinite(self.high - self.low) else 3000

    cdef void bound_by(self, int which, Bounds bounds) noexcept:
        """Somebody must keep them alive."""
        if bounds is not None:
            self.model.bounds[which], self.model.n_bounded[which] = &bounds.program, bounds.n_args

    cdef quad_kernel adopt(self, Kernel kernel):
        """Make room for a kernel that this one calls. Somebody must keep it alive."""
        cdef quad_kernel adopted = quad_kernel(<void*>kernel, self.scratch_bytes)
        self.scratch_bytes += (kernel.scratch_for(1) + 63) // 64 * 64
        self.needs_gil |= kernel.needs_gil
        return adopted

    cdef void begin(self, Task* task) noexcept nogil:
        pass

    cdef bint batches(self, const gibbs_block* block) noexcept nogil:
        """Whether the block's values are log Z, of a kind that quad_integrate_smooth may give."""
        return False

    cdef int solve(self, Task* task) noexcept nogil:
        """Write one sample's outputs, and return a status."""
        return QUAD_OK

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef Task task
        cdef int status = QUAD_OK
        task.block, task.work, task.marks, task.n_marks, task.index = block, NULL, NULL, 0, 0
        task.derivatives.count = 0
        self.begin(&task)
        cdef double smooth[GIBBS_BLOCK]
        cdef bint batched = block.value != NULL and self.batches(block), is_known
        if batched:
            status = self.open_with_marks(&task) or quad_integrate_smooth(
                task.work, self.low, self.high, task.marks, task.n_marks, smooth
            )
        while task.index < block.n and status == QUAD_OK:
            is_known = batched and not isnan(smooth[task.index])
            if block.order or not is_known:
                status = self.run_sample(&task)
            # Also beside derivatives, so that asking for them does not change the value's bits.
            if is_known:
                put(block.value, &task, smooth[task.index])
            task.index += 1
        free(task.work)
        free(task.marks)
        return -1 if status else 0

    cdef int run_sample(self, Task* task) noexcept nogil:
        if not self.load(task):
            put_all(task, NAN)
            return QUAD_OK
        cdef int status = self.solve(task)
        if status > QUAD_RAISED:
            self.explain(task, status)
        return status

    cdef bint load(self, Task* task) noexcept nogil:
        """Read a sample's arguments, and say whether they define a density."""
        cdef double* arg = task.sample.arg
        cdef int i
        task.sample.low, task.sample.high, task.origin, task.stretch = self.low, self.high, 0, 1
        for i in range(GIBBS_F, self.model.n_args):
            arg[i] = argument(task, i)
        if self.standardises:
            task.origin, task.stretch = arg[GIBBS_F], arg[GIBBS_SCALE]
            arg[GIBBS_F], arg[GIBBS_SCALE] = 0, 1
        for i in range(GIBBS_SHAPE, self.model.n_args):
            if isnan(arg[i]):
                return False
        return isfinite(arg[GIBBS_F]) and isfinite(arg[GIBBS_SCALE])

    cdef bint narrow(self, Task* task) noexcept nogil:
        """Keep to (low, high], the two arguments after the loss's own, and say whether anything is left."""
        cdef double low = argument(task, self.model.n_args), high = argument(task, self.model.n_args + 1)
        if not high > low:
            return False
        if self.model.kind == QUAD_INTEGERS:
            low, high = floor(low) + 1, floor(high)
        elif self.model.kind == QUAD_FINITE:
            low = nextafter(low, INFINITY)
        task.sample.low, task.sample.high = max(low, self.low), min(high, self.high)
        return task.sample.low <= task.sample.high

    cdef void recentre(self, Task* task) noexcept nogil:
        """Put the origin where a residual loss has its mass, since floats are finest there."""
        cdef quad_sample* sample = &task.sample
        if self.recentres and not self.standardises:
            task.origin = min(max(sample.arg[GIBBS_F], sample.low), sample.high)
            if self.model.kind == QUAD_INTEGERS:
                task.origin = floor(task.origin)
            sample.arg[GIBBS_F] -= task.origin
            sample.low -= task.origin
            sample.high -= task.origin

    cdef int fetch_marks(self, Task* task) noexcept:
        cdef const double[:, ::1] marks
        cdef gibbs_block* block = task.block
        try:
            columns = [np.array(<const double[:block.n]>block.arg[i]) for i in range(1, block.n_args)]
            marks = self.breakpoints(*columns)
            task.n_marks = marks.shape[1]
            task.marks = <double*>malloc((marks.size + 1) * sizeof(double))
            if task.marks == NULL:
                raise MemoryError()
            if task.n_marks:
                memcpy(task.marks, &marks[0, 0], marks.size * sizeof(double))
        except BaseException as error:
            return fail(block, error)
        return 0

    cdef int open(self, Task* task) noexcept nogil:
        if task.work == NULL:
            task.work = quad_open(&self.model, task.block, task.derivatives.count)
        if task.work == NULL:
            with gil:
                fail(task.block, MemoryError())
            return QUAD_RAISED
        return QUAD_OK

    cdef int open_with_marks(self, Task* task) noexcept nogil:
        if self.has_breakpoints and task.marks == NULL:
            with gil:
                if self.fetch_marks(task):
                    return QUAD_RAISED
        return self.open(task)

    cdef int mark_sample(self, Task* task) noexcept nogil:
        """Give the sample its breakpoints, in the integral's variable."""
        cdef quad_sample* sample = &task.sample
        cdef double mark
        cdef int i
        if self.open_with_marks(task):
            return QUAD_RAISED
        sample.n_marks = min(task.n_marks, QUAD_MAX_ANCHORS)
        for i in range(sample.n_marks):
            mark = task.marks[task.index * task.n_marks + i]
            if self.is_residual:
                mark = sample.arg[GIBBS_F] + sample.arg[GIBBS_SCALE] * mark
            sample.marks[i] = mark
        return QUAD_OK

    cdef int integrate(self, Task* task, quad_survey* survey=NULL) noexcept nogil:
        cdef quad_sample* sample = &task.sample
        cdef int i
        if isinf(sample.low) or isinf(sample.high):
            for i in range(GIBBS_SHAPE, self.model.n_args):
                if sample.arg[i] < self.unbounded_from[i]:
                    task.result.where = sample.low if isinf(sample.low) else sample.high
                    task.result.detail = 0
                    return QUAD_HEAVY_TAIL
        if self.mark_sample(task):
            return QUAD_RAISED
        cdef int status = quad_integrate(task.work, sample, &task.result, survey)
        if status == QUAD_BOTTOMLESS and task.origin != 0 and not self.standardises:
            if sample.high - sample.low > 1e-9 * fabs(task.origin):
                return self.integrate_in_place(task)
        return status

    cdef int integrate_in_place(self, Task* task) noexcept nogil:
        """An origin at an end has finer floats than the loss tells apart, which flattens a pole there."""
        cdef quad_sample sample = task.sample
        cdef quad_result result
        cdef int i
        sample.arg[GIBBS_F] = argument(task, GIBBS_F)
        sample.low, sample.high = sample.low + task.origin, sample.high + task.origin
        for i in range(sample.n_marks):
            sample.marks[i] += task.origin
        cdef int status = quad_integrate(task.work, &sample, &result, NULL)
        if status == QUAD_OK and isnan(result.reference):
            task.result = result
            task.result.mode -= task.origin
            return QUAD_OK
        return QUAD_RAISED if status == QUAD_RAISED else QUAD_BOTTOMLESS

    cdef int energy_above_base(self, Task* task, double* energy) noexcept nogil:
        """The energy of the sample's own y, less the base of its integral."""
        cdef double y = (argument(task, GIBBS_Y) - task.origin) / task.stretch
        return self.open(task) or quad_energy_above(task.work, &task.sample, &task.result, &y, 1, energy)

    cdef void explain(self, Task* task, int status) noexcept nogil:
        cdef double where = task.result.where + (0 if self.standardises else task.origin)
        with gil:
            try:
                arguments = [argument(task, i) for i in range(GIBBS_F, self.model.n_args)]
                fault, detail = FAULTS[status], task.result.detail
                raise self.problem.error(fault, where, detail, arguments, self.standardises)
            except BaseException as error:
                fail(task.block, error)
