# kernels: table
"""Kernels that read a tabulated density: probabilities, quantiles, and log Z on an interval."""

from libc.math cimport NAN, isinf, isnan
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from gibbs._core cimport Kernel
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_ENERGY,
    GIBBS_F,
    GIBBS_SCALE,
    GIBBS_SHAPE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)

import math

import numpy as np


cdef extern from "table/variants.h" nogil:
    enum:
        TABLE_TERMS, TABLE_GUESS_TERMS, TABLE_TOTAL_BITS, C_PATCH_TERMS "PATCH_TERMS", PATCH_SLOT_SHIFT
    enum:
        TABLE_CDF, TABLE_SF, TABLE_LOG_CDF, TABLE_LOG_SF, TABLE_ICDF, TABLE_ISF, TABLE_SAMPLE, TABLE_LOG_MASS
    const double TABLE_TOTAL

    ctypedef struct table_row:
        pass
    ctypedef struct table_panel:
        pass
    ctypedef struct table_index:
        pass
    ctypedef struct table_side:
        int64_t count, middle
        const double* edge
        const double* below
        const table_panel* panel
        const table_row* row
        const double* guess
        table_index by_edge, by_mass
    ctypedef struct density_table:
        table_side side[2]
        double log_total, neglected
    ctypedef struct table_view:
        const density_table* table
        double low, high
        int residual
    ctypedef struct table_end:
        double energy[1]
        double slope[1]
    ctypedef struct table_partition:
        double value[1]
        double f[1]
        double scale[1]
        double f_f[1]
        double f_scale[1]
        double scale_scale[1]
        bint has_gaps
    ctypedef struct patch:
        pass
    ctypedef struct patch_axis:
        double unit, first, count
    ctypedef struct patchwork:
        const patch* patches
        const int32_t* grid
        patch_axis x, parameter
        int which

    void table_fill_index(table_index*, const double*, int64_t count, double centre, double finest)
    ctypedef void (*map_function)(const table_view*, const gibbs_block*) noexcept nogil
    ctypedef void (*partition_function)(
        const table_view*, const gibbs_block*, table_partition*) noexcept nogil
    ctypedef void (*derivative_function)(
        const table_view*, const gibbs_block*, const table_end*, table_partition*) noexcept nogil
    ctypedef void (*patch_function)(const table_view*, const patchwork*, const gibbs_block*) noexcept nogil
    const patch_function* table_patches
    const map_function* table_probabilities
    const map_function* table_quantiles
    const partition_function* table_log_partition
    const derivative_function* table_partition_derivatives

TERMS, GUESS_TERMS, TOTAL_BITS = TABLE_TERMS, TABLE_GUESS_TERMS, TABLE_TOTAL_BITS
PATCH_TERMS, SLOT_SHIFT = C_PATCH_TERMS, PATCH_SLOT_SHIFT
CDF, SF, LOG_CDF, LOG_SF = TABLE_CDF, TABLE_SF, TABLE_LOG_CDF, TABLE_LOG_SF
ICDF, ISF, SAMPLE, LOG_MASS = TABLE_ICDF, TABLE_ISF, TABLE_SAMPLE, TABLE_LOG_MASS

cdef enum:
    # With more separate runs of hard samples than this, one call for the whole block is cheaper.
    MAX_RUNS = 32


cdef class DensityTable:
    """The arrays of ``table.h``, indexed. Their first axis is the density, then its mirror image."""

    cdef density_table table
    cdef const double[:, ::1] edges, below
    cdef const double[:, :, ::1] panels, rows, guesses

    def __init__(
        self, edges, below, panels, rows, guesses, int64_t middle, double spread, log_total, neglected
    ):
        cdef int64_t count = len(panels[0])
        cdef table_side* side
        cdef int i
        if not 0 < middle < count:
            raise ValueError("a density table needs a panel on each side of its middle")
        self.edges, self.below = aligned(edges, (2, count + 1)), aligned(below, (2, count + 1))
        self.panels = aligned(panels, (2, count, sizeof(table_panel) // sizeof(double)))
        self.rows = aligned(rows, (2, count, sizeof(table_row) // sizeof(double)))
        self.guesses = aligned(guesses, (2, count, GUESS_TERMS))
        self.table.log_total, self.table.neglected = log_total, neglected
        for i in range(2):
            side = &self.table.side[i]
            side.count, side.middle = count, count - middle if i else middle
            side.edge, side.below, side.guess = &self.edges[i, 0], &self.below[i, 0], &self.guesses[i, 0, 0]
            side.panel = <const table_panel*>&self.panels[i, 0, 0]
            side.row = <const table_row*>&self.rows[i, 0, 0]
            table_fill_index(&side.by_edge, side.edge, count, side.edge[side.middle], spread / 65536)
            table_fill_index(&side.by_mass, side.below, count, 0, TABLE_TOTAL * 2.0 ** -63)


cdef object aligned(values, tuple shape):
    """A copy that starts on a cache line."""
    size = math.prod(shape)
    memory = np.empty(size + 7)
    result = memory[-memory.ctypes.data % 64 // 8:][:size].reshape(shape)
    result[...] = values
    return result


cdef class Undecided(Kernel):
    """Leaves every sample NaN, so that the driver checks and broadcasts arguments for a slower method."""

    def __init__(self):
        self.cost = 0.2

    cdef int run(self, gibbs_block* block) noexcept nogil:
        fill(block.value, NAN, block.n)
        return 0


cdef class TableKernel(Kernel):
    """Probabilities and quantiles on the support (low, high); NaN where the table cannot settle them.

    The point is the argument y. LOG_MASS takes its upper limit as the last argument.
    """

    cdef DensityTable owner
    cdef table_view view

    def __init__(self, DensityTable table not None, double low, double high, bint residual):
        self.owner = table
        self.view = table_view(&table.table, low, high, residual)
        self.cost = 5 if isinf(low) and isinf(high) else 10

    cdef int run(self, gibbs_block* block) noexcept nogil:
        if TABLE_ICDF <= block.quantity <= TABLE_SAMPLE:
            table_quantiles[block.isa](&self.view, block)
        else:
            table_probabilities[block.isa](&self.view, block)
        return 0


cdef class PatchKernel(Kernel):
    """The arrays of ``patches.h``, as probabilities or quantiles on the support (low, high).

    The parameter is argument ``which``. Each of ``axes`` is a unit and the first slot of ``grid``.
    """

    cdef const double[:, ::1] patches
    cdef const int32_t[:, ::1] grid
    cdef table_view view
    cdef patchwork work

    def __init__(self, patches, grid, axes, int which, double low, double high, bint residual):
        self.patches = aligned(patches, (len(patches), sizeof(patch) // sizeof(double)))
        self.grid = grid = np.array(grid, np.int32)
        if not (grid.size and 0 <= grid.min() and grid.max() < len(patches)):
            raise ValueError("the grid must name a patch in each slot")
        self.view = table_view(NULL, low, high, residual)
        self.work.patches, self.work.grid = <const patch*>&self.patches[0, 0], &self.grid[0, 0]
        self.work.x = patch_axis(axes[0][0], axes[0][1], grid.shape[0])
        self.work.parameter = patch_axis(axes[1][0], axes[1][1], grid.shape[1])
        self.work.which, self.cost = which, 25

    cdef int run(self, gibbs_block* block) noexcept nogil:
        if 0 <= self.work.which < block.n_args and self.work.grid != NULL:
            table_patches[block.isa](&self.view, &self.work, block)
        else:
            fill(block.value, NAN, block.n)
        return 0


ctypedef struct partition_scratch:
    table_end ends[2]
    double y[GIBBS_BLOCK]
    table_partition partition


cdef Py_ssize_t whole_lines(Py_ssize_t size) noexcept:
    return (size + 63) // 64 * 64


cdef Py_ssize_t ENERGY_OFFSET = whole_lines(sizeof(partition_scratch))


cdef class IntervalPartition(TableKernel):
    """log Z of a residual loss on (low, high). What the table cannot settle goes to ``fallback``."""

    cdef Kernel energy, fallback
    cdef Py_ssize_t fallback_offset

    def __init__(self, table, low, high, Kernel energy not None, Kernel fallback not None):
        super().__init__(table, low, high, True)
        self.energy, self.fallback = energy, fallback
        self.fallback_offset = ENERGY_OFFSET + whole_lines(energy.scratch_bytes)
        self.scratch_bytes = self.fallback_offset + fallback.scratch_bytes
        self.needs_gil = energy.needs_gil or fallback.needs_gil

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef partition_scratch* work = <partition_scratch*>block.scratch
        cdef table_partition* found = &work.partition
        cdef int argument
        if wants_shapes(block):
            return self.hand_over(block, 0, block.n)
        table_log_partition[block.isa](&self.view, block, found)
        if block.order > 0:
            if self.read_end(block, self.view.low, &work.ends[0]) != 0:
                return -1
            if self.read_end(block, self.view.high, &work.ends[1]) != 0:
                return -1
            table_partition_derivatives[block.isa](&self.view, block, work.ends, found)
            copy(block.grad[<int>GIBBS_F], found.f, block.n)
            copy(block.grad[<int>GIBBS_SCALE], found.scale, block.n)
            copy(block.hess[gibbs_pair(GIBBS_F, GIBBS_F)], found.f_f, block.n)
            copy(block.hess[gibbs_pair(GIBBS_F, GIBBS_SCALE)], found.f_scale, block.n)
            copy(block.hess[gibbs_pair(GIBBS_SCALE, GIBBS_SCALE)], found.scale_scale, block.n)
            fill(block.grad[<int>GIBBS_Y], 0, block.n)
            for argument in range(<int>GIBBS_SHAPE):
                fill(block.hess[gibbs_pair(GIBBS_Y, argument)], 0, block.n)
        copy(block.value, found.value, block.n)
        return self.settle(block, found.value) if found.has_gaps else 0

    cdef int read_end(self, gibbs_block* block, double y, table_end* end) noexcept nogil:
        cdef gibbs_block at_end = block[0]
        if isinf(y):
            return 0
        at_end.arg[<int>GIBBS_Y] = fill((<partition_scratch*>block.scratch).y, y, block.n)
        at_end.uniform |= 1 << <int>GIBBS_Y
        at_end.quantity, at_end.order, at_end.weight = GIBBS_ENERGY, block.order - 1, NULL
        at_end.scratch = <char*>block.scratch + ENERGY_OFFSET
        memset(at_end.grad, 0, sizeof(at_end.grad))
        memset(at_end.hess, 0, sizeof(at_end.hess))
        at_end.value = end.energy
        if block.order > 1:
            at_end.grad[<int>GIBBS_Y] = end.slope
        return self.energy.run(&at_end)

    cdef int settle(self, gibbs_block* block, const double* log_z) noexcept nogil:
        cdef int64_t i, first = 0, runs = 0
        for i in range(block.n):
            if isnan(log_z[i]):
                runs += i == 0 or not isnan(log_z[i - 1])
        if runs > MAX_RUNS:
            return self.hand_over(block, 0, block.n)
        for i in range(block.n + 1):
            if i == block.n or not isnan(log_z[i]):
                if i > first and self.hand_over(block, first, i) != 0:
                    return -1
                first = i + 1
        return 0

    cdef int hand_over(self, gibbs_block* block, int64_t first, int64_t stop) noexcept nogil:
        cdef gibbs_block part = block[0]
        cdef int i
        part.n, part.start = stop - first, block.start + first
        part.scratch = <char*>block.scratch + self.fallback_offset
        part.value = advanced(block.value, first)
        for i in range(block.n_args):
            part.arg[i], part.grad[i] = advanced(block.arg[i], first), advanced(block.grad[i], first)
        for i in range(gibbs_pair(block.n_args, 0)):
            part.hess[i] = advanced(block.hess[i], first)
        return self.fallback.run(&part)


cdef bint wants_shapes(const gibbs_block* block) noexcept nogil:
    cdef int i
    for i in range(<int>GIBBS_SHAPE, block.n_args):
        if block.grad[i] != NULL:
            return True
    for i in range(gibbs_pair(GIBBS_SHAPE, 0), gibbs_pair(block.n_args, 0)):
        if block.hess[i] != NULL:
            return True
    return False


cdef inline void* advanced(const void* buffer, int64_t count) noexcept nogil:
    return NULL if buffer == NULL else <void*>(<double*>buffer + count)


cdef inline void* fill(void* buffer, double value, int64_t count) noexcept nogil:
    cdef int64_t i
    if buffer != NULL:
        for i in range(count):
            (<double*>buffer)[i] = value
    return buffer


cdef inline void copy(void* buffer, const double* values, int64_t count) noexcept nogil:
    if buffer != NULL:
        memcpy(buffer, values, count * sizeof(double))
