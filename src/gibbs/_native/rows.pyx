# kernels: mixture
"""Kernels that put another kernel to work on rows: mixtures, smoothed targets, and Python functions."""

cimport cython
from libc.math cimport NAN, floor, isnan
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from gibbs._core cimport Kernel, fail
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_F,
    GIBBS_ISA_COUNT,
    GIBBS_LOG_PARTITION,
    GIBBS_LOG_PROB,
    GIBBS_MAX_ARGS,
    GIBBS_SCALE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)

import numpy as np

from gibbs._native.builtin import BadRow


cdef extern from "mixture/mixture.h" nogil:
    Py_ssize_t GIBBS_MIX_SCRATCH(Py_ssize_t width)
    void (*gibbs_mix[GIBBS_ISA_COUNT])(
        const double*, int64_t, int64_t, double*, double*, double*, void*
    ) noexcept
    void (*gibbs_times_shares[GIBBS_ISA_COUNT])(const double*, const double*, int64_t, double*) noexcept

cdef enum:
    # A mixture's buffers, before those of each argument and of its gradient.
    TERMS, LOGS, ARGUMENTS

cdef enum:
    # The driver's blocks of rows hold no more than this, unless one row does.
    MOST_ELEMENTS = 16384


@cython.final
cdef class MixtureKernel(Kernel):
    """Mixes the log-probabilities of ``inner``, whose arguments are these without the one at ``logits``.

    ``row_axes`` has a 1 for each argument that has a component on its last axis, and else a 0.
    """

    cdef Kernel inner
    cdef int logits
    cdef uint32_t by_component

    def __init__(self, Kernel inner not None, int logits, row_axes):
        self.inner, self.logits = inner, logits
        self.by_component = sum([axes << i for i, axes in enumerate(row_axes)])
        self.cost, self.needs_gil = inner.cost + 3, inner.needs_gil

    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil:
        cdef Py_ssize_t buffers = (ARGUMENTS + 2 * GIBBS_MAX_ARGS) * max(width, GIBBS_BLOCK) * sizeof(double)
        return self.offset() + GIBBS_MIX_SCRATCH(width) + buffers

    cdef Py_ssize_t offset(self) noexcept nogil:
        return (self.inner.scratch_for(1) + 63) // 64 * 64

    cdef inline double* buffer(self, const gibbs_block* block, int which) noexcept nogil:
        cdef char* start = <char*>block.scratch + self.offset() + GIBBS_MIX_SCRATCH(block.width)
        return <double*>start + which * max(block.width, GIBBS_BLOCK)

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef int64_t first = 0, most = GIBBS_BLOCK // block.width, count
        while first < block.n:
            count = min(most - most % 8 or max(most, 1), block.n - first)
            if self.run_components(block, first, count):
                return -1
            self.write(block, first, count)
            first += count
        return 0

    cdef int run_components(self, gibbs_block* block, int64_t first, int64_t count) noexcept nogil:
        cdef int64_t width = block.width, done = 0, i, k
        cdef const double* columns[GIBBS_MAX_ARGS]
        cdef const double* given
        cdef double* spread
        cdef gibbs_block inner
        cdef int outer, own
        cdef uint32_t is_uniform
        memset(&inner, 0, sizeof(inner))
        inner.width, inner.quantity, inner.order = 1, GIBBS_LOG_PROB, block.order
        inner.isa, inner.n_args = block.isa, block.n_args - 1
        inner.scratch, inner.call = block.scratch, block.call
        if block.quantity == GIBBS_LOG_PARTITION:
            inner.quantity = GIBBS_LOG_PARTITION
        for own in range(inner.n_args):
            outer = own + (own >= self.logits)
            given, is_uniform = <const double*>block.arg[outer], block.uniform >> outer & 1
            if self.by_component >> outer & 1:
                columns[own] = given + first * width
                for k in range(width):
                    is_uniform &= given[k] == given[0]
            else:
                columns[own] = spread = self.buffer(block, ARGUMENTS + 2 * outer)
                for i in range(count):
                    for k in range(i * width, (i + 1) * width):
                        spread[k] = given[first + i]
            inner.uniform |= is_uniform << own
        while done < count * width:
            inner.n, inner.value = min(count * width - done, GIBBS_BLOCK), self.buffer(block, TERMS) + done
            for own in range(inner.n_args):
                outer, inner.arg[own] = own + (own >= self.logits), columns[own] + done
                if block.grad[outer] != NULL or (outer == GIBBS_F and block.order == 2):
                    inner.grad[own] = self.buffer(block, ARGUMENTS + 2 * outer + 1) + done
            if block.order == 2:
                inner.hess[gibbs_pair(GIBBS_F, GIBBS_F)] = (
                    <double*>block.hess[gibbs_pair(GIBBS_F, GIBBS_F)] + first * width + done
                )
            if self.inner.run(&inner):
                return -1
            done += inner.n
        return 0

    cdef void write(self, gibbs_block* block, int64_t first, int64_t count) noexcept nogil:
        cdef int64_t width = block.width, size = count * width, i, k
        cdef double* shares = self.buffer(block, TERMS)
        cdef double* logs = self.buffer(block, LOGS)
        cdef double sign = 1 if block.quantity == GIBBS_LOG_PROB else -(block.quantity != GIBBS_LOG_PARTITION)
        cdef double* slopes = self.buffer(block, ARGUMENTS + 2 * GIBBS_F + 1)
        cdef double* out = <double*>block.grad[self.logits]
        cdef int outer
        gibbs_mix[block.isa](
            <const double*>block.arg[self.logits] + first * width, count, width, shares, logs,
            NULL if out == NULL else out + first * width, <char*>block.scratch + self.offset(),
        )
        out = <double*>block.hess[gibbs_pair(GIBBS_F, GIBBS_F)]
        for i in range(count if block.value != NULL else 0):
            (<double*>block.value)[first + i] = sign * logs[i] + 0.0
        for k in range(size if out != NULL else 0):
            out[first * width + k] = shares[k] and shares[k] * (
                out[first * width + k] + (1 - shares[k]) * slopes[k] * slopes[k]
            )
        for outer in range(block.n_args):
            out, slopes = <double*>block.grad[outer], self.buffer(block, ARGUMENTS + 2 * outer + 1)
            if out == NULL or outer == self.logits:
                continue
            if self.by_component >> outer & 1:
                gibbs_times_shares[block.isa](shares, slopes, size, out + first * width)
            else:
                for i in range(count):
                    out[first + i] = 0
                    for k in range(i * width, (i + 1) * width):
                        out[first + i] += shares[k] * slopes[k] if shares[k] != 0 else 0


cdef void fill(void* row, int64_t start, int64_t n, bint single, double value) noexcept nogil:
    cdef int64_t k
    if single:
        for k in range(start, start + n if row != NULL else start):
            (<float*>row)[k] = <float>value
    else:
        for k in range(start, start + n if row != NULL else start):
            (<double*>row)[k] = value


cdef inline double read(const void* row, int64_t k, bint single) noexcept nogil:
    return (<const float*>row)[k] if single else (<const double*>row)[k]


@cython.final
cdef class Smoothed(Kernel):
    """Gives ``inner``, a kernel on class probabilities, each target with a ``share`` spread evenly."""

    cdef Kernel inner
    cdef double share, ignored_label
    cdef bint takes_labels

    def __init__(self, Kernel inner not None, double share, bint takes_labels, ignored_label=None):
        self.inner, self.share, self.takes_labels = inner, share, takes_labels
        self.ignored_label = NAN if ignored_label is None else ignored_label
        self.cost, self.has_float32 = inner.cost, inner.has_float32
        self.applies_weights = inner.applies_weights

    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil:
        return max(width, MOST_ELEMENTS) * sizeof(double)

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef gibbs_block inner = block[0]
        cdef const void* y = block.arg[<int>GIBBS_Y]
        cdef int64_t width = block.width, i, k
        cdef double label, each = self.share / width, kept = 1 - self.share
        cdef bint single = block.single
        inner.arg[<int>GIBBS_Y], inner.uniform = block.scratch, block.uniform & ~1
        fill(block.scratch, 0, block.n * width if self.takes_labels else 0, single, each)
        for k in range(0 if self.takes_labels else block.n * width):
            fill(block.scratch, k, 1, single, each + kept * read(y, k, single))
        for i in range(block.n if self.takes_labels else 0):
            label = read(y, i, False)
            if label == self.ignored_label or isnan(label):
                fill(block.scratch, i * width, 1, single, NAN)
            elif 0 <= label < width and label == floor(label):
                fill(block.scratch, i * width + <int64_t>label, 1, single, each + kept)
            else:
                with gil:
                    return fail(block, BadRow())
        if self.inner.run(&inner):
            return -1
        for k in range(block.n * width if block.grad[<int>GIBBS_Y] != NULL else 0):
            fill(block.grad[<int>GIBBS_Y], k, 1, single, kept * read(block.grad[<int>GIBBS_Y], k, single))
        for i in range(block.n if self.takes_labels else 0):
            if read(y, i, False) == self.ignored_label:
                fill(block.value, i, 1, single, 0)
                fill(block.grad[<int>GIBBS_SCALE], i, 1, single, 0)
                fill(block.grad[<int>GIBBS_F], i * width, width, single, 0)
                fill(block.hess[gibbs_pair(GIBBS_F, GIBBS_F)], i * width, width, single, 0)
        return 0


cdef object view(const void* memory, int64_t n, int64_t width):
    return None if memory == NULL else np.asarray(<double[:n, :width]><double*>memory)


@cython.final
@cython.auto_pickle(False)
cdef class LogitsCallback(Kernel):
    """Calls ``function(quantity, y, f, scale, outputs)`` on matrices that it may not keep.

    It fills the outputs that are not None: the value, its slopes in those three, and its curvature in f.
    """

    cdef object function
    cdef bint takes_labels

    def __init__(self, function, bint takes_labels):
        self.function, self.takes_labels = function, takes_labels
        self.cost, self.needs_gil = 100, True

    cdef int run(self, gibbs_block* block) noexcept nogil:
        with gil:
            try:
                return self.call(block) if block.n > 0 else 0
            except BaseException as error:
                return fail(block, error)

    cdef int call(self, gibbs_block* block) except -1:
        widths = 1 if self.takes_labels else block.width, block.width, 1
        args = [view(block.arg[i], block.n, widths[i]) for i in range(3)]
        outputs = [view(block.value, block.n, 1)]
        outputs += [view(block.grad[i], block.n, widths[i]) for i in range(3)]
        outputs.append(view(block.hess[gibbs_pair(GIBBS_F, GIBBS_F)], block.n, block.width))
        self.function(block.quantity, *args, outputs)
        return 0
