# kernels: normalise
"""Kernels that put an energy, a numeric log Z and a support together."""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, exp, fabs, floor, isinf, isnan, log, log1p
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from gibbs._core cimport Kernel, fail
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_ENERGY,
    GIBBS_F,
    GIBBS_ISA_COUNT,
    GIBBS_LOG_PARTITION,
    GIBBS_LOG_PROB,
    GIBBS_MAX_ARGS,
    GIBBS_SCALE,
    GIBBS_SHAPE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)

import numpy as np


cdef extern from "normalise/normalise.h" nogil:
    enum:
        LEAST_WIDTH, MOST_AXES, MOST_TERMS

    ctypedef struct series_cells:
        const double* low
        const double* stretch
        double high
        int64_t width, first_step

    ctypedef struct tensor_series:
        int n_axes, n_terms, n_outputs
        const double* box
        const double* x[MOST_AXES]
        const double* terms
        const uint8_t* lengths
        const int* rows
        double** out

    void (*gibbs_negate_less[GIBBS_ISA_COUNT][2])(void*, const void*, double, int64_t) noexcept
    void (*gibbs_less_log_scale[GIBBS_ISA_COUNT][2])(void*, const void*, int, int64_t) noexcept
    void (*gibbs_any_outside[GIBBS_ISA_COUNT])(const double*, int64_t, double, double, int, int*) noexcept
    void (*gibbs_locate[GIBBS_ISA_COUNT])(
        const series_cells*, const double*, int64_t, uint64_t*, double*
    ) noexcept
    void (*gibbs_sum_series[GIBBS_ISA_COUNT])(
        const double*, int, int64_t, const uint64_t*, const double*, int64_t, double*
    ) noexcept
    void (*gibbs_sum_tensors[GIBBS_ISA_COUNT])(const tensor_series*, const int*, int64_t) noexcept
    void (*gibbs_any_nan[GIBBS_ISA_COUNT])(const double*, int64_t, int*) noexcept

cdef extern from "quadrature/quadrature.h":
    const double QUAD_CONFIDENT

cdef enum:
    MOST_OUTPUTS = 153
    ROW_BYTES = 4096

# Beyond this, the rounding of log Z would show in log_prob at 1e-11.
cdef double LARGE = 32768

# An output that a block asks for: a derivative in the arguments `first` and `second`, where not -1.
cdef struct Output:
    void* memory
    int first, second


cdef int list_outputs(const gibbs_block* block, Output* outputs) noexcept nogil:
    cdef int count = 0, i, j
    if block.value != NULL:
        outputs[0] = Output(block.value, -1, -1)
        count = 1
    for i in range(block.n_args if block.order else 0):
        for j in range(-1, i + 1 if block.order == 2 else 0):
            outputs[count] = Output(block.grad[i], i, j)
            if j >= 0:
                outputs[count].memory = block.hess[gibbs_pair(i, j)]
            count += outputs[count].memory != NULL
    return count


cdef void set_up(gibbs_block* inner, const gibbs_block* block, int quantity, void* scratch) noexcept nogil:
    """A double block with the same arguments that asks for nothing yet."""
    memset(inner, 0, sizeof(gibbs_block))
    memcpy(inner.arg, block.arg, sizeof(inner.arg))
    inner.n, inner.start, inner.width, inner.n_args = block.n, block.start, 1, block.n_args
    inner.isa, inner.call, inner.uniform = block.isa, block.call, block.uniform
    inner.quantity, inner.scratch = quantity, scratch


cdef void ask(gibbs_block* block, const Output* output, void* memory) noexcept nogil:
    if output.first < 0:
        block.value = memory
    elif output.second < 0:
        block.grad[output.first], block.order = memory, max(block.order, 1)
    else:
        block.hess[gibbs_pair(output.first, output.second)], block.order = memory, 2


cdef int run_chosen(Kernel kernel, gibbs_block* block, const int* chosen, int count) noexcept nogil:
    """Run a kernel on some samples of a double block alone, and write their outputs into place."""
    cdef Output outputs[MOST_OUTPUTS + 1]
    cdef gibbs_block inner
    cdef int n_outputs = list_outputs(block, outputs), status, i, k
    cdef double* rows = <double*>malloc((block.n_args + n_outputs) * count * sizeof(double))
    if rows == NULL:
        with gil:
            return fail(block, MemoryError())
    cdef double* results = rows + block.n_args * count
    set_up(&inner, block, block.quantity, block.scratch)
    inner.n = count
    for k in range(block.n_args):
        inner.arg[k] = rows + k * count
        for i in range(count):
            rows[k * count + i] = (<const double*>block.arg[k])[chosen[i]]
    for k in range(n_outputs):
        ask(&inner, &outputs[k], results + k * count)
    status = kernel.run(&inner)
    for k in range(0 if status else n_outputs):
        for i in range(count):
            (<double*>outputs[k].memory)[chosen[i]] = results[k * count + i]
    free(rows)
    return status


cdef inline double first_of(const gibbs_block* block, int which) noexcept nogil:
    return (<const float*>block.arg[which])[0] if block.single else (<const double*>block.arg[which])[0]


cdef Py_ssize_t make_room(Kernel outer, Kernel inner):
    cdef Py_ssize_t offset = outer.scratch_bytes
    outer.scratch_bytes += (inner.scratch_for(1) + 63) // 64 * 64
    outer.needs_gil |= inner.needs_gil
    return offset


cdef Py_ssize_t make_rows(Kernel outer, int count):
    outer.scratch_bytes += count * ROW_BYTES
    return outer.scratch_bytes - count * ROW_BYTES


@cython.final
cdef class Normalised(Kernel):
    """The energy, log_prob or log Z of a loss on its support.

    ``partition`` gives log Z: with ``standardises``, that of f = 0 and scale = 1. ``precise`` gives log_prob
    where the energy and log Z cancel. ``is_constant`` promises that log Z is the same for all samples.
    """

    cdef Kernel energy, partition, precise
    cdef Py_ssize_t energy_scratch, partition_scratch, precise_scratch, term_rows
    cdef bint standardises, is_constant, is_restricted, is_whole, is_listed
    cdef double low, high, inside
    cdef const double[::1] values

    def __init__(self, problem, Kernel partition, Kernel precise, bint standardises, bint is_constant):
        self.energy, self.partition, self.precise = problem.energy, partition, precise
        self.standardises, self.is_constant = standardises, is_constant
        self.energy_scratch, self.cost = make_room(self, self.energy), self.energy.cost + 0.1
        if partition is not None:
            self.partition_scratch = make_room(self, partition)
            self.precise_scratch = make_room(self, precise)
            self.cost += 0 if is_constant else partition.cost
            self.term_rows = make_rows(self, 0 if is_constant else problem.n_args * (problem.n_args + 1) // 2)
        self.low, self.high = max(problem.limits[0], -DBL_MAX), min(problem.limits[1], DBL_MAX)
        self.is_whole, self.is_listed = problem.kind == "integers", problem.kind == "finite"
        self.is_restricted = problem.kind != "interval" or problem.limits != (-INFINITY, INFINITY)
        self.values, self.inside = problem.values, problem.point_inside

    cdef bint excludes(self, double y) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.values.shape[0] - 1, middle
        if isnan(y):
            return False
        if not self.is_listed:
            return y < self.low or y > self.high or (self.is_whole and y != floor(y))
        while low < high:
            middle = (low + high) // 2
            if self.values[middle] < y:
                low = middle + 1
            else:
                high = middle
        return self.values[low] != y

    cdef int find_excluded(self, const gibbs_block* block, int* excluded) noexcept nogil:
        cdef const double* y = <const double*>block.arg[GIBBS_Y]
        cdef int found = self.is_listed, count = 0, i
        if self.is_restricted and not found:
            gibbs_any_outside[block.isa](y, block.n, self.low, self.high, self.is_whole, &found)
        for i in range(block.n if found else 0):
            excluded[count] = i
            count += self.excludes(y[i])
        return count

    cdef int run_energy(self, gibbs_block* block, const int* excluded, int n_excluded) noexcept nogil:
        """A loss may raise outside its support, so it is not asked there."""
        cdef double allowed[GIBBS_BLOCK]
        cdef const void* y = block.arg[GIBBS_Y]
        cdef void* scratch = block.scratch
        cdef int quantity = block.quantity, status, k
        if n_excluded:
            memcpy(allowed, y, block.n * sizeof(double))
            for k in range(n_excluded):
                allowed[excluded[k]] = self.inside
            block.arg[GIBBS_Y] = allowed
        block.quantity, block.scratch = GIBBS_ENERGY, <char*>scratch + self.energy_scratch
        status = self.energy.run(block)
        block.quantity, block.scratch, block.arg[GIBBS_Y] = quantity, scratch, y
        return status

    cdef int subtract(self, gibbs_block* block, Output* outputs, int n_outputs, int* large) noexcept nogil:
        """Replace each output by its negative, less that of log Z, and say whether log Z is large."""
        cdef gibbs_block inner
        cdef double arguments[GIBBS_MAX_ARGS]
        cdef double constants[MOST_OUTPUTS]
        cdef double* terms[MOST_OUTPUTS]
        cdef double* row = <double*>(<char*>block.scratch + self.term_rows)
        cdef int first = GIBBS_SHAPE if self.standardises else GIBBS_F, i
        cdef uint32_t relevant = (1 << block.n_args) - (1 << first)
        cdef bint once = self.is_constant or block.uniform & relevant == relevant
        set_up(&inner, block, GIBBS_LOG_PARTITION, <char*>block.scratch + self.partition_scratch)
        if once:
            inner.n = 1
            for i in range(block.n_args):
                arguments[i], inner.arg[i] = first_of(block, i), &arguments[i]
        for i in range(n_outputs):
            constants[i], terms[i] = 0, NULL
            if not (0 <= outputs[i].first < first or 0 <= outputs[i].second < first):
                if not once:
                    terms[i], row = row, row + GIBBS_BLOCK
                ask(&inner, &outputs[i], &constants[i] if once else terms[i])
        if self.partition.run(&inner):
            return -1
        if inner.value != NULL:
            gibbs_any_outside[block.isa](<double*>inner.value, inner.n, -LARGE, LARGE, 0, large)
        for i in range(n_outputs):
            self.combine(block, &outputs[i], terms[i], constants[i])
        return 0

    cdef void combine(
        self, gibbs_block* block, Output* output, double* terms, double constant
    ) noexcept nogil:
        cdef int order = (output.first >= 0) + (output.second >= 0)
        cdef bint has_scale = self.standardises and (
            order == 0 or (output.first == GIBBS_SCALE and (order == 1 or output.second == GIBBS_SCALE))
        )
        cdef double scale = first_of(block, GIBBS_SCALE)
        if has_scale and block.uniform >> GIBBS_SCALE & 1:
            constant += log(scale) if order == 0 else 1 / scale if order == 1 else -1 / scale / scale
            has_scale = terms != NULL
        gibbs_negate_less[block.isa][block.single](output.memory, terms, constant, block.n)
        if has_scale:
            gibbs_less_log_scale[block.isa][block.single](
                output.memory, block.arg[GIBBS_SCALE], order, block.n
            )

    cdef inline bint is_confident(self, double log_prob) noexcept nogil:
        return (self.is_whole or self.is_listed) and log_prob > -QUAD_CONFIDENT

    cdef int redo_precisely(self, gibbs_block* block) noexcept nogil:
        """Recompute the log-probabilities that lose too many digits to cancellation."""
        cdef double energies[GIBBS_BLOCK]
        cdef int excluded[GIBBS_BLOCK]
        cdef int chosen[GIBBS_BLOCK]
        cdef double* value = <double*>block.value
        cdef double least
        cdef gibbs_block inner
        cdef int count = 0, i
        set_up(&inner, block, GIBBS_LOG_PROB, block.scratch)
        inner.value = energies
        if self.run_energy(&inner, excluded, self.find_excluded(block, excluded)):
            return -1
        for i in range(block.n):
            chosen[count] = i
            least = 0 if self.is_confident(value[i]) else LARGE / 2
            count += fabs(energies[i]) > max(least, 16 * fabs(value[i]))
        inner.value, inner.scratch = value, <char*>block.scratch + self.precise_scratch
        return run_chosen(self.precise, &inner, chosen, count) if count else 0

    cdef int log_partition(self, gibbs_block* block, Output* outputs, int n_outputs) noexcept nogil:
        cdef const double* f = <const double*>block.arg[GIBBS_F]
        cdef int large = False, i, k
        for k in range(n_outputs):
            memset(outputs[k].memory, 0, block.n * sizeof(double))
        if self.subtract(block, outputs, n_outputs, &large):
            return -1
        for k in range(n_outputs):
            for i in range(block.n):
                (<double*>outputs[k].memory)[i] = NAN if isnan(f[i]) else 0 - (<double*>outputs[k].memory)[i]
        return 0

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef Output outputs[MOST_OUTPUTS + 1]
        cdef int excluded[GIBBS_BLOCK]
        cdef int n_outputs = list_outputs(block, outputs), large = False, confident = False, i, k
        cdef double infinity = INFINITY if block.quantity == GIBBS_ENERGY else -INFINITY, replacement, value
        if block.quantity == GIBBS_LOG_PARTITION:
            return self.log_partition(block, outputs, n_outputs)
        cdef int n_excluded = self.find_excluded(block, excluded)
        if self.run_energy(block, excluded, n_excluded):
            return -1
        if block.quantity == GIBBS_LOG_PROB and self.subtract(block, outputs, n_outputs, &large):
            return -1
        for i in range(n_excluded):
            replacement = 0
            for k in range(GIBBS_F, block.n_args):
                if isnan((<const double*>block.arg[k])[excluded[i]]):
                    replacement = NAN
            for k in range(n_outputs):
                value = replacement + (infinity if outputs[k].first < 0 else 0)
                (<double*>outputs[k].memory)[excluded[i]] = value
        if block.quantity == GIBBS_LOG_PROB and block.value != NULL and (self.is_whole or self.is_listed):
            gibbs_any_outside[block.isa](
                <double*>block.value, block.n, -INFINITY, -QUAD_CONFIDENT, False, &confident
            )
        return self.redo_precisely(block) if (large or confident) and not block.single else 0


include "normalised/series.pxi"
include "normalised/tails.pxi"
