# kernels: quadrature bounds
"""Kernels that integrate or sum a loss's density, sample by sample."""

cimport cython
from libc.math cimport INFINITY, NAN, exp, fabs, floor, isfinite, isinf, isnan, log, log1p, nextafter
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from gibbs._core cimport Kernel, current_isa, fail, interrupted
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_F,
    GIBBS_ISA_COUNT,
    GIBBS_LOG_PROB,
    GIBBS_MAX_ARGS,
    GIBBS_MAX_PAIRS,
    GIBBS_SCALE,
    GIBBS_SHAPE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)

import numpy as np

cdef enum:
    REQUEST_WORDS = 3  # a bit for each first and second derivative
    RESULT_WORDS = 4  # the first fields of a quad_result
    MOST_KEY_WORDS = 19  # the request, and GIBBS_MAX_ARGS
    MOST_VALUE_WORDS = 156  # the result, GIBBS_MAX_ARGS and GIBBS_MAX_PAIRS

include "integrals/declarations.pxi"
include "integrals/bounds.pxi"
include "integrals/integral.pxi"
include "integrals/parts.pxi"

MAX_BREAKPOINTS = QUAD_MAX_ANCHORS - 4


cdef inline void mark_request(Task* task, int bit) noexcept nogil:
    task.request[bit // 64] |= <uint64_t>1 << (bit % 64)


@cython.final
cdef class Partition(Integral):
    """log Z and its derivatives. For GIBBS_LOG_PROB, the value alone, in a form that does not cancel.

    With ``standardises``, log Z is that of f = 0 and scale = 1. The last ``memo_slots`` results are kept.
    With ``reports_error``, the derivative in y is replaced by the error of log Z.
    With ``in_range``, Z is that of (low, high], the two arguments after the loss's own.
    """

    cdef quad_memo* memo
    cdef bint reports_error, in_range
    cdef int singular_argument
    cdef double singular_value, regular_value

    def __init__(
        self, problem, bint standardises=False, int memo_slots=0, bint reports_error=False,
        bint in_range=False,
    ):
        super().__init__(problem)
        self.standardises, self.reports_error, self.in_range = standardises, reports_error, in_range
        self.singular_value = NAN
        if problem.singular_at is not None:
            self.singular_argument, self.singular_value, self.regular_value = problem.singular_at
        count = problem.n_args - 1
        if memo_slots:
            n_values = RESULT_WORDS + count + count * (count + 1) // 2
            self.memo = quad_new_memo(memo_slots, REQUEST_WORDS + count, n_values)

    def __dealloc__(self):
        free(self.memo)

    cdef void begin(self, Task* task) noexcept nogil:
        cdef gibbs_block* block = task.block
        cdef quad_derivatives* asked = &task.derivatives
        cdef int first = GIBBS_SHAPE if self.standardises else GIBBS_F, i, j, a, b
        cdef bint varies
        memset(task.request, 0, sizeof(task.request))
        asked.order = 1
        for i in range(first, self.model.n_args if block.order else first):
            varies = block.grad[i] != NULL
            for j in range(first, self.model.n_args):
                varies |= block.hess[gibbs_pair(i, j)] != NULL
            if varies:
                asked.which[asked.count] = i
                asked.count += 1
                mark_request(task, i)
        for a in range(asked.count):
            for b in range(a + 1):
                i = gibbs_pair(asked.which[a], asked.which[b])
                asked.wanted[gibbs_pair(a, b)] = block.hess[i] != NULL
                if block.hess[i] != NULL:
                    asked.order = 2
                    mark_request(task, GIBBS_MAX_ARGS + i)

    cdef bint batches(self, const gibbs_block* block) noexcept nogil:
        if self.reports_error or block.quantity == GIBBS_LOG_PROB or self.memo != NULL or self.is_residual:
            return False
        if self.model.kind != QUAD_INTERVAL or self.model.dense_scan or self.model.n_unsolved:
            return False
        return not self.in_range and isfinite(self.high - self.low)

    cdef int compute(self, Task* task) noexcept nogil:
        cdef quad_derivatives* asked = &task.derivatives
        cdef int status = self.integrate(task)
        if status == QUAD_OK and asked.count:
            status = quad_differentiate(task.work, asked, &task.result)
            if status == QUAD_OK and task.sample.arg[self.singular_argument] == self.singular_value:
                status = self.differentiate_beside_singularity(task)
        return status or quad_separate_peak(task.work, &task.sample, &task.result)

    cdef int differentiate_beside_singularity(self, Task* task) noexcept nogil:
        """Where the derivatives in one shape do not exist, the loss names a value to take them at."""
        cdef quad_derivatives* asked = &task.derivatives
        cdef quad_derivatives beside = task.derivatives
        cdef quad_result result = task.result
        cdef int a, b, status
        for a in range(asked.count):
            if asked.which[a] == self.singular_argument:
                task.sample.arg[self.singular_argument] = self.regular_value
                status = self.integrate(task) or quad_differentiate(task.work, &beside, &task.result)
                if status:
                    return status
                task.sample.arg[self.singular_argument], task.result = self.singular_value, result
                asked.grad[a] = beside.grad[a]
                for b in range(asked.count):
                    asked.hess[gibbs_pair(a, b)] = beside.hess[gibbs_pair(a, b)]
        return QUAD_OK

    cdef int recall_or_compute(self, Task* task) noexcept nogil:
        cdef uint64_t key[MOST_KEY_WORDS]
        cdef double value[MOST_VALUE_WORDS]
        cdef int count = self.model.n_args - 1, status
        cdef size_t grad_bytes = count * sizeof(double), hess_bytes = grad_bytes * (count + 1) // 2
        memcpy(key, task.request, sizeof(task.request))
        memcpy(key + REQUEST_WORDS, task.sample.arg + 1, grad_bytes)
        self.recentre(task)
        if quad_recall(self.memo, key, value):
            memcpy(&task.result, value, RESULT_WORDS * sizeof(double))
            memcpy(task.derivatives.grad, value + RESULT_WORDS, grad_bytes)
            memcpy(task.derivatives.hess, value + RESULT_WORDS + count, hess_bytes)
            return QUAD_OK
        status = self.compute(task)
        if status == QUAD_OK:
            memcpy(value, &task.result, RESULT_WORDS * sizeof(double))
            memcpy(value + RESULT_WORDS, task.derivatives.grad, grad_bytes)
            memcpy(value + RESULT_WORDS + count, task.derivatives.hess, hess_bytes)
            quad_remember(self.memo, key, value)
        return status

    cdef bint repeats(self, Task* task) noexcept nogil:
        """Whether the sample before had the same integral, whose result is then still in the task."""
        cdef int i
        if task.index == 0:
            return False
        for i in range(GIBBS_SHAPE if self.standardises else GIBBS_F, self.model.n_args):
            if argument(task, i) != (<const double*>task.block.arg[i])[task.index - 1]:
                return False
        return True

    cdef int solve(self, Task* task) noexcept nogil:
        cdef gibbs_block* block = task.block
        cdef quad_derivatives* asked = &task.derivatives
        cdef double energy = 0
        cdef int status, a, b, pair
        if self.in_range:
            status = QUAD_EMPTY
            if self.narrow(task):
                self.recentre(task)
                status = self.compute(task)
            if status == QUAD_EMPTY:
                put_all(task, 0)
                put(block.value, task, -INFINITY)
                return QUAD_OK
        elif self.repeats(task):
            self.recentre(task)
            status = QUAD_OK
        elif self.memo == NULL:
            self.recentre(task)
            status = self.compute(task)
        else:
            status = self.recall_or_compute(task)
        if status:
            return status
        if block.quantity == GIBBS_LOG_PROB:
            status = self.energy_above_base(task, &energy)
            put(block.value, task, -energy - task.result.log_mass - log(task.stretch))
            return status
        put_all(task, 0)
        put(block.value, task, task.result.log_mass - task.result.base)
        if self.reports_error:
            put(block.grad[GIBBS_Y], task, task.result.error)
        for a in range(asked.count):
            put(block.grad[asked.which[a]], task, asked.grad[a])
            for b in range(a + 1):
                pair = gibbs_pair(asked.which[a], asked.which[b])
                put(block.hess[pair], task, asked.hess[gibbs_pair(a, b)])
        return QUAD_OK


@cython.final
cdef class Mode(Integral):
    """The point of least energy that the integration met."""

    def __init__(self, problem):
        super().__init__(problem)

    cdef int solve(self, Task* task) noexcept nogil:
        self.recentre(task)
        cdef int status = self.integrate(task)
        put_all(task, task.origin + task.result.mode)
        return status


@cython.final
cdef class Extreme(Integral):
    """The least outcome that has a density or, where the argument y is not 0, the greatest."""

    def __init__(self, problem):
        super().__init__(problem)

    cdef int solve(self, Task* task) noexcept nogil:
        cdef bint upper = argument(task, GIBBS_Y) != 0
        cdef double end = NAN
        self.recentre(task)
        cdef int status = self.mark_sample(task) or quad_find_end(
            task.work, &task.sample, upper, &end, &task.result
        )
        if end == (task.sample.high if upper else task.sample.low):
            put_all(task, self.high if upper else self.low)
        else:
            put_all(task, task.origin + end)
        return status


@cython.final
cdef class Expectation(Integral):
    """The mean of the kernel ``g``, whose arguments after y are those at ``positions``.

    The problem's breakpoints are in y, and are a function of all the arguments. If ``g`` reads another
    energy, whose arguments follow the loss's own, ``other`` has its bounds.
    """

    cdef Kernel g
    cdef Bounds other
    cdef quad_observable observable
    cdef int positions[GIBBS_MAX_ARGS]

    def __init__(self, problem, Kernel g not None, positions, double atol, Bounds other=None):
        super().__init__(problem)
        if len(positions) >= GIBBS_MAX_ARGS or not all([0 <= i < GIBBS_MAX_ARGS for i in positions]):
            raise ValueError(f"positions must be at most {GIBBS_MAX_ARGS - 1} arguments; got {positions}")
        self.g, self.other, self.is_residual = g, other, False
        self.bound_by(1, other)
        self.observable.kernel = self.adopt(g)
        self.observable.atol = atol
        self.observable.n_args = 1 + len(positions)
        for i, position in enumerate(positions):
            self.positions[1 + i] = position
        self.cost *= 2

    cdef void begin(self, Task* task) noexcept nogil:
        task.derivatives.count = 1  # room for one factor

    cdef int solve(self, Task* task) noexcept nogil:
        cdef quad_observable observable = self.observable
        cdef double mean = NAN
        cdef int i, status
        for i in range(1, observable.n_args):
            observable.arg[i] = argument(task, self.positions[i])
            if isnan(observable.arg[i]):
                put_all(task, NAN)
                return QUAD_OK
        for i in range(1, min(self.model.n_bounded[1], task.block.n_args - self.model.n_args + 1)):
            observable.other[i] = argument(task, self.model.n_args + i - 1)
        status = self.integrate(task) or quad_expect(task.work, &observable, &mean, &task.result)
        put_all(task, mean)
        return status


cdef object copy_of(const double* values, int count):
    return np.array(<const double[:count]>values) if count else np.empty(0)


@cython.final
cdef class Surveyor(Integral):
    """Integrates one sample, and leaves its layout in ``findings``. Each is for one call."""

    cdef readonly dict findings

    def __init__(self, problem):
        super().__init__(problem)

    cdef int solve(self, Task* task) noexcept nogil:
        cdef quad_survey* survey = <quad_survey*>calloc(1, sizeof(quad_survey))
        cdef int status = QUAD_RAISED
        if survey != NULL:
            survey.tails[0] = quad_tail(self.low, NAN, -INFINITY)
            survey.tails[1] = quad_tail(self.high, NAN, -INFINITY)
            status = self.integrate(task, survey)
        if status == QUAD_OK and survey.n_panels > QUAD_MAX_PANELS:
            status = QUAD_EXHAUSTED
        with gil:
            try:
                if survey == NULL:
                    raise MemoryError()
                if status == QUAD_OK:
                    self.findings = {
                        "panels": copy_of(&survey.panels[0][0], 3 * survey.n_panels).reshape(-1, 3),
                        "breaks": copy_of(survey.breaks, survey.n_breaks),
                        "modes": copy_of(survey.modes, survey.n_modes),
                        "poles": copy_of(survey.poles, survey.n_poles),
                        "tails": [survey.tails[0], survey.tails[1]],
                        "result": task.result,
                    }
            except BaseException as error:
                fail(task.block, error)
                status = QUAD_RAISED
        free(survey)
        put_all(task, 0)
        return status
