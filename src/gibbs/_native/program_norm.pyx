# kernels: norm
"""The kernel of a loss of the norm of y - f: a scalar kernel applied to the rows' lengths."""

cimport cython
from libc.math cimport isnan, log
from libc.stdint cimport int64_t
from libc.string cimport memset

from gibbs._core cimport Kernel
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_ENERGY,
    GIBBS_F,
    GIBBS_LOG_PARTITION,
    GIBBS_LOG_PROB,
    GIBBS_SCALE,
    GIBBS_SHAPE,
    GIBBS_Y,
    gibbs_block,
    gibbs_pair,
)


cdef extern from "norm/norm.h" nogil:
    ctypedef struct gibbs_rows:
        int64_t n
        int64_t width
        const double* y
        const double* f
        double* length
        double* shrink
        bint any_shrunk

    void (*gibbs_row_lengths[])(gibbs_rows*) noexcept
    void (*gibbs_spread_over_rows[])(
        const gibbs_rows*, const double*, const double*, double, double*
    ) noexcept
    void (*gibbs_add_with_sign[])(double*, const double*, double, double, int64_t) noexcept


# Columns of the scratch space, each GIBBS_BLOCK long. Those from PER_OUTPUT on hold first the second
# derivatives in the length and each argument, and then log Z's outputs.
cdef enum:
    ZEROS, ONES, LENGTH, SHRINK, SHRUNK_SCALE, SLOPE, ACROSS, PER_OUTPUT


@cython.final
@cython.auto_pickle(False)
cdef class NormKernel(Kernel):
    """``profile`` is the energy of a residual loss. ``radial`` gives the log of the radial integral at
    f = 0 and scale = 1, or is None if only the energy is wanted. ``log_area`` is that of the unit sphere.
    """

    cdef Kernel profile, radial
    cdef Py_ssize_t profile_offset, radial_offset
    cdef double log_area

    def __init__(self, Kernel profile not None, int n_args, Kernel radial=None, double log_area=0):
        self.profile, self.radial, self.log_area = profile, radial, log_area
        self.profile_offset = (PER_OUTPUT + gibbs_pair(n_args, 0)) * GIBBS_BLOCK * sizeof(double)
        self.radial_offset = self.profile_offset + (profile.scratch_for(1) + 63) // 64 * 64
        self.scratch_bytes = self.radial_offset + (0 if radial is None else radial.scratch_for(1))
        self.cost = 0.5 + (profile.cost + (0 if radial is None else radial.cost)) / 4
        self.needs_gil = profile.needs_gil

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef gibbs_rows rows = gibbs_rows(
            block.n, block.width, <const double*>block.arg[GIBBS_Y], <const double*>block.arg[GIBBS_F],
            column(block, LENGTH), column(block, SHRINK), False,
        )
        gibbs_row_lengths[block.isa](&rows)
        if block.quantity == GIBBS_LOG_PARTITION:
            start_from_zero(block)
        elif self.energy(block, &rows, 1 if block.quantity == GIBBS_ENERGY else -1):
            return -1
        return 0 if block.quantity == GIBBS_ENERGY else self.add_log_z(block)

    cdef int energy(self, gibbs_block* block, gibbs_rows* rows, double sign) noexcept nogil:
        """Write the energy's outputs, those in y and f multiplied by ``sign``."""
        cdef gibbs_block inner = scalar_block(block, GIBBS_ENERGY, self.profile_offset)
        cdef int i, j
        cdef int64_t row
        cdef double* along
        cdef double* across = column(block, ACROSS)
        cdef double* slope = column(block, SLOPE)
        inner.arg[GIBBS_Y] = rows.length
        inner.uniform &= ~(1u << GIBBS_Y)
        for i in range(GIBBS_SCALE):
            if block.grad[i] != NULL:
                inner.grad[GIBBS_Y] = slope
            for j in range(i, block.n_args):
                if block.hess[gibbs_pair(i, j)] != NULL:
                    inner.hess[gibbs_pair(GIBBS_Y, scalar(j))] = column(block, PER_OUTPUT + scalar(j))
                    inner.grad[GIBBS_Y] = slope
        if self.run_profile(&inner, rows, column(block, SHRUNK_SCALE)):
            return -1
        for i in range(GIBBS_SCALE):
            if block.grad[i] != NULL:
                gibbs_spread_over_rows[block.isa](
                    rows, slope, NULL, sign * direction(i), <double*>block.grad[i]
                )
            for j in range(i, block.n_args):
                if block.hess[gibbs_pair(i, j)] == NULL:
                    continue
                along = column(block, PER_OUTPUT + scalar(j))
                for row in range(block.n if j < GIBBS_SCALE else 0):
                    across[row] = slope[row] / rows.length[row] if rows.length[row] else along[row]
                    if rows.any_shrunk:
                        across[row] *= rows.shrink[row]
                gibbs_spread_over_rows[block.isa](
                    rows, along, across if j < GIBBS_SCALE else NULL, sign * direction(i) * direction(j),
                    <double*>block.hess[gibbs_pair(i, j)],
                )
        return 0

    cdef int run_profile(self, gibbs_block* inner, gibbs_rows* rows, double* shrunk_scale) noexcept nogil:
        """The scale shrinks with a length that would overflow, and so does each derivative in either."""
        cdef const double* scale = <const double*>inner.arg[GIBBS_SCALE]
        cdef int i, j
        if not rows.any_shrunk:
            return self.profile.run(inner)
        for i in range(rows.n):
            shrunk_scale[i] = rows.shrink[i] * scale[0 if inner.uniform >> GIBBS_SCALE & 1 else i]
        inner.arg[GIBBS_SCALE] = shrunk_scale
        inner.uniform &= ~(1u << GIBBS_SCALE)
        if self.profile.run(inner):
            return -1
        for i in range(GIBBS_SHAPE):
            apply_shrink(inner.grad[i], rows)
            apply_shrink(inner.hess[gibbs_pair(i, i)], rows)
            for j in range(inner.n_args):
                apply_shrink(inner.hess[gibbs_pair(i, j)], rows)
        return 0

    cdef int add_log_z(self, gibbs_block* block) noexcept nogil:
        """Add log Z's share to the outputs in the scale and shapes, and negate them for a log-probability."""
        cdef gibbs_block inner = scalar_block(block, GIBBS_LOG_PARTITION, self.radial_offset)
        cdef double sign = -1 if block.quantity == GIBBS_LOG_PROB else 1
        cdef double* ones = column(block, ONES)
        cdef int i, j, pair, used = PER_OUTPUT
        for i in range(0 if ones[block.n - 1] else block.n):
            ones[i] = 1
        inner.arg[GIBBS_SCALE] = ones
        inner.uniform |= 1u << GIBBS_SCALE
        leave_out(&inner, GIBBS_SCALE)
        inner.value = borrowed(block, inner.value, &used)
        for i in range(GIBBS_SHAPE, block.n_args):
            inner.grad[i] = borrowed(block, inner.grad[i], &used)
            for j in range(i, block.n_args):
                inner.hess[gibbs_pair(i, j)] = borrowed(block, inner.hess[gibbs_pair(i, j)], &used)
        if not ~inner.uniform & ((1u << block.n_args) - 1):
            inner.n = 1  # all samples share their shapes
        if self.radial.run(&inner):
            return -1
        cdef double constant = self.log_area + add_scale_terms(block)
        combine(block, block.value, inner.value, inner.n, constant, sign)
        for i in range(GIBBS_SCALE, block.n_args):
            combine(block, block.grad[i], inner.grad[i], inner.n, 0, sign)
            for j in range(i, block.n_args):
                pair = gibbs_pair(i, j)
                combine(block, block.hess[pair], inner.hess[pair], inner.n, 0, sign)
        return 0


cdef double add_scale_terms(gibbs_block* block) noexcept nogil:
    """Add width * log(scale) and its derivatives. A uniform scale's term in the value is returned."""
    cdef const double* scale = <const double*>block.arg[GIBBS_SCALE]
    cdef double* value = <double*>block.value
    cdef double* slope = <double*>block.grad[GIBBS_SCALE]
    cdef double* bend = <double*>block.hess[gibbs_pair(GIBBS_SCALE, GIBBS_SCALE)]
    cdef int64_t i
    for i in range(block.n if slope != NULL else 0):
        slope[i] += block.width / scale[i]
    for i in range(block.n if bend != NULL else 0):
        bend[i] -= block.width / scale[i] / scale[i]
    if block.uniform >> GIBBS_SCALE & 1:
        return block.width * log(scale[0])
    for i in range(block.n if value != NULL else 0):
        value[i] += block.width * log(scale[i])
    return 0


cdef void apply_shrink(void* output, gibbs_rows* rows) noexcept nogil:
    cdef int64_t i
    for i in range(rows.n if output != NULL else 0):
        (<double*>output)[i] *= rows.shrink[i]


cdef inline double* column(gibbs_block* block, int index) noexcept nogil:
    return <double*>block.scratch + index * GIBBS_BLOCK


cdef inline int scalar(int position) noexcept nogil:
    """The argument of the profile through which this one acts."""
    return GIBBS_Y if position == GIBBS_F else position


cdef inline double direction(int position) noexcept nogil:
    return -1 if position == GIBBS_F else 1


cdef gibbs_block scalar_block(gibbs_block* block, int quantity, Py_ssize_t scratch_offset) noexcept nogil:
    """The block with y = f = 0, and without the outputs that have a row's length."""
    cdef gibbs_block inner = block[0]
    cdef int i
    inner.quantity, inner.width = quantity, 1
    inner.scratch = <char*>block.scratch + scratch_offset
    for i in range(GIBBS_SCALE):
        inner.arg[i] = column(block, ZEROS)
        inner.uniform |= 1u << i
        leave_out(&inner, i)
    return inner


cdef void leave_out(gibbs_block* block, int position) noexcept nogil:
    cdef int j
    block.grad[position] = NULL
    for j in range(block.n_args):
        block.hess[gibbs_pair(position, j)] = NULL


cdef void start_from_zero(gibbs_block* block) noexcept nogil:
    """Clear the outputs; the value is NaN where f is."""
    cdef double* length = column(block, LENGTH)
    cdef int i, j
    for i in range(block.n if block.value != NULL else 0):
        (<double*>block.value)[i] = length[i] if isnan(length[i]) else 0
    for i in range(block.n_args):
        clear(block.grad[i], block.n * (block.width if i < GIBBS_SCALE else 1))
        for j in range(i, block.n_args):
            clear(block.hess[gibbs_pair(i, j)], block.n * (block.width if i < GIBBS_SCALE else 1))


cdef inline void clear(void* output, int64_t count) noexcept nogil:
    if output != NULL:
        memset(output, 0, count * sizeof(double))


cdef inline void* borrowed(gibbs_block* block, void* output, int* used) noexcept nogil:
    if output == NULL:
        return NULL
    used[0] += 1
    return column(block, used[0] - 1)


cdef inline void combine(
    gibbs_block* block, void* output, const void* terms, int64_t n_terms, double constant, double sign
) noexcept nogil:
    if terms != NULL and n_terms == 1:
        constant, terms = (<const double*>terms)[0] + constant, NULL
    if output != NULL:
        gibbs_add_with_sign[block.isa](<double*>output, <const double*>terms, constant, sign, block.n)
