# distutils: sources = src/gibbs/_kernels/program/norm.simd64.c
"""The kernel of a loss of the norm of y - f: a scalar kernel applied to the rows' lengths."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memset

from gibbs._core cimport Kernel
from gibbs._kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_ENERGY,
    GIBBS_F,
    GIBBS_LOG_PARTITION,
    GIBBS_SCALE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)


cdef extern from "program/norm.h" nogil:
    ctypedef struct gibbs_rows:
        int64_t n
        int64_t width
        const double* y
        const double* f
        double* length

    void (*gibbs_row_lengths[])(const gibbs_rows*) noexcept
    void (*gibbs_spread_over_rows[])(const gibbs_rows*, const double*, const double*, double, double*) noexcept


# Columns of the scratch space, each GIBBS_BLOCK long. Those from PER_ARGUMENT on hold first the derivatives in the
# length and each argument, and then log Z's outputs.
cdef enum:
    ZEROS, LENGTH, SLOPE, ACROSS, PER_ARGUMENT


@cython.final
@cython.auto_pickle(False)
cdef class NormKernel(Kernel):
    """``profile`` is the energy of a residual loss, and ``partition`` gives log Z, or is None for the energy."""

    cdef Kernel profile, partition
    cdef Py_ssize_t profile_offset, partition_offset

    def __init__(self, Kernel profile not None, Kernel partition, int n_args):
        self.profile, self.partition = profile, partition
        self.profile_offset = (PER_ARGUMENT + 1 + n_args + gibbs_pair(n_args, 0)) * GIBBS_BLOCK * sizeof(double)
        self.partition_offset = self.profile_offset + (profile.scratch_bytes + 63) // 64 * 64
        self.scratch_bytes = self.partition_offset + (0 if partition is None else partition.scratch_bytes)
        self.cost = 1.0 + profile.cost / 4
        self.needs_gil = profile.needs_gil

    cdef int run(self, gibbs_block* block) noexcept nogil:
        if block.quantity == GIBBS_ENERGY:
            return self.energy(block, 1)
        if block.quantity != GIBBS_LOG_PARTITION and self.energy(block, -1):
            return -1
        return self.log_partition(block)

    cdef int energy(self, gibbs_block* block, double sign) noexcept nogil:
        """Set the derivatives in y and f to ``sign`` times the energy's, and the other outputs to the energy's."""
        cdef gibbs_rows rows = gibbs_rows(
            block.n, block.width, <const double*>block.arg[GIBBS_Y], <const double*>block.arg[GIBBS_F],
            column(block, LENGTH),
        )
        cdef gibbs_block inner = scalar_block(block, GIBBS_ENERGY, self.profile_offset)
        cdef int i, j
        cdef int64_t row
        cdef double* along
        cdef double* across = column(block, ACROSS)
        cdef double* slope = column(block, SLOPE)
        gibbs_row_lengths[block.isa](&rows)
        inner.arg[GIBBS_Y] = rows.length
        inner.uniform &= ~(1u << GIBBS_Y)
        for i in range(GIBBS_SCALE):
            if block.grad[i] != NULL:
                inner.grad[GIBBS_Y] = slope
            for j in range(i, block.n_args):
                if block.hess[gibbs_pair(i, j)] != NULL:
                    inner.hess[gibbs_pair(GIBBS_Y, scalar_position(j))] = column(block, PER_ARGUMENT + scalar_position(j))
                    inner.grad[GIBBS_Y] = slope
        if self.profile.run(&inner):
            return -1
        for i in range(GIBBS_SCALE):
            if block.grad[i] != NULL:
                gibbs_spread_over_rows[block.isa](&rows, slope, NULL, sign * direction(i), <double*>block.grad[i])
            for j in range(i, block.n_args):
                if block.hess[gibbs_pair(i, j)] == NULL:
                    continue
                along = column(block, PER_ARGUMENT + scalar_position(j))
                for row in range(block.n if j < GIBBS_SCALE else 0):
                    across[row] = along[row] if rows.length[row] == 0 or block.width == 1 else slope[row] / rows.length[row]
                gibbs_spread_over_rows[block.isa](
                    &rows, along, across if j < GIBBS_SCALE else NULL, sign * direction(i) * direction(j),
                    <double*>block.hess[gibbs_pair(i, j)],
                )
        return 0

    cdef int log_partition(self, gibbs_block* block) noexcept nogil:
        """Give log Z or, over the energy that the outputs in the scale and shapes hold, the log-probability."""
        cdef gibbs_block inner = scalar_block(block, GIBBS_LOG_PARTITION, self.partition_offset)
        cdef int i, j, used = PER_ARGUMENT
        if block.quantity == GIBBS_LOG_PARTITION:
            for i in range(GIBBS_SCALE):
                clear(block.grad[i], block)
                for j in range(i, block.n_args):
                    clear(block.hess[gibbs_pair(i, j)], block)
            return self.partition.run(&inner)
        inner.value = borrowed(block, inner.value, &used)
        for i in range(GIBBS_SCALE, block.n_args):
            inner.grad[i] = borrowed(block, inner.grad[i], &used)
            for j in range(i, block.n_args):
                inner.hess[gibbs_pair(i, j)] = borrowed(block, inner.hess[gibbs_pair(i, j)], &used)
        if self.partition.run(&inner):
            return -1
        normalise(block.value, inner.value, block.n)
        for i in range(GIBBS_SCALE, block.n_args):
            normalise(block.grad[i], inner.grad[i], block.n)
            for j in range(i, block.n_args):
                normalise(block.hess[gibbs_pair(i, j)], inner.hess[gibbs_pair(i, j)], block.n)
        return 0


cdef inline double* column(gibbs_block* block, int index) noexcept nogil:
    return <double*>block.scratch + index * GIBBS_BLOCK


cdef inline int scalar_position(int position) noexcept nogil:
    return GIBBS_Y if position == GIBBS_F else position


cdef inline double direction(int position) noexcept nogil:
    return -1 if position == GIBBS_F else 1


cdef gibbs_block scalar_block(gibbs_block* block, int quantity, Py_ssize_t scratch_offset) noexcept nogil:
    """The block with y = f = 0, and without the outputs that have a row's length."""
    cdef gibbs_block inner = block[0]
    cdef int i, j
    inner.quantity, inner.width = quantity, 1
    inner.scratch = <char*>block.scratch + scratch_offset
    for i in range(GIBBS_SCALE):
        inner.arg[i] = column(block, ZEROS)
        inner.uniform |= 1u << i
        inner.grad[i] = NULL
        for j in range(i, block.n_args):
            inner.hess[gibbs_pair(i, j)] = NULL
    return inner


cdef inline void* borrowed(gibbs_block* block, void* output, int* used) noexcept nogil:
    if output == NULL:
        return NULL
    used[0] += 1
    return column(block, used[0] - 1)


cdef inline void clear(void* rows, gibbs_block* block) noexcept nogil:
    if rows != NULL:
        memset(rows, 0, block.n * block.width * sizeof(double))


cdef inline void normalise(void* energy, const void* log_z, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n if energy != NULL else 0):
        (<double*>energy)[i] = -(<double*>energy)[i] - (<const double*>log_z)[i]
