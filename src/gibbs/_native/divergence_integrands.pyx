# kernels: integrands
"""The functions whose expectations are moments and divergences. Argument 0 of each is the outcome y."""

cimport cython
from libc.math cimport hypot, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from gibbs._core cimport Kernel
from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_ENERGY,
    GIBBS_F,
    GIBBS_ISA_COUNT,
    GIBBS_LOG_PROB,
    gibbs_block,
)


cdef extern from "integrands/integrands.h" nogil:
    void (*gibbs_deviation[GIBBS_ISA_COUNT])(const gibbs_block*, const double*, int) noexcept
    void (*gibbs_shared_divergence[GIBBS_ISA_COUNT])(
        const gibbs_block*, const double*, const double*
    ) noexcept

cdef enum:
    BUFFER_BYTES = GIBBS_BLOCK * 8


cdef inline Py_ssize_t aligned(Py_ssize_t size) noexcept nogil:
    return (size + 63) // 64 * 64


cdef inline const double* column(const gibbs_block* block, int index) noexcept nogil:
    return <const double*>block.arg[index]


cdef void energy_block(gibbs_block* inner, const gibbs_block* block, int first, int count) noexcept nogil:
    """Set up a call of a loss's energy on y and on ``count`` of the block's arguments, from ``first`` on."""
    cdef int i
    memset(inner, 0, sizeof(gibbs_block))
    inner.n, inner.start, inner.isa, inner.call = block.n, block.start, block.isa, block.call
    inner.width, inner.quantity, inner.n_args = 1, GIBBS_ENERGY, 1 + count
    inner.arg[0] = block.arg[0]
    for i in range(count):
        inner.arg[1 + i] = block.arg[first + i]
    inner.uniform = ((block.uniform >> first) & ((1u << count) - 1)) << 1
    inner.value, inner.scratch = block.value, block.scratch


@cython.final
cdef class NormalisedEnergy(Kernel):
    """The energy -log p, from a kernel of log p."""

    cdef Kernel log_prob

    def __init__(self, Kernel log_prob):
        self.log_prob = log_prob
        self.scratch_bytes, self.needs_gil = log_prob.scratch_bytes, log_prob.needs_gil
        self.cost = log_prob.cost

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef double* value = <double*>block.value
        cdef gibbs_block inner
        cdef int64_t i
        energy_block(&inner, block, 1, block.n_args - 1)
        inner.quantity = GIBBS_LOG_PROB
        if self.log_prob.run(&inner):
            return -1
        for i in range(block.n):
            value[i] = -value[i]
        return 0


@cython.final
cdef class Deviation(Kernel):
    """(h - centre) / unit, or its square, for arguments (y, *the loss's, centre, unit).

    h is y itself without an energy; else it is the energy, or with ``slope`` its derivative in f.
    """

    cdef Kernel energy
    cdef bint slope, squared

    def __init__(self, Kernel energy=None, *, bint slope=False, bint squared=False):
        self.energy, self.slope, self.squared = energy, slope, squared
        if energy is not None:
            self.scratch_bytes, self.needs_gil = energy.scratch_bytes, energy.needs_gil
            self.cost += energy.cost

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef double* value = <double*>block.value
        cdef const double* h = column(block, 0)
        cdef gibbs_block inner
        if self.energy is not None:
            energy_block(&inner, block, 1, block.n_args - 3)
            if self.slope:
                inner.order, inner.value, inner.grad[<int>GIBBS_F] = 1, NULL, value
            if self.energy.run(&inner):
                return -1
            h = value
        gibbs_deviation[block.isa](block, h, self.squared)
        return 0


@cython.final
cdef class SharedDivergence(Kernel):
    """The h >= 0 with KL(q || p) = E_q[h] + E_p[h], for arguments (y, *q's, *p's, log Zq - log Zp, unit).

    (q + p) h = p - q - q log(p / q), which is of second order where p is near q, and so is the effect of an
    error in either log Z. Each density carries the part of the integral that lies where its own mass is.
    """

    cdef Kernel q, p
    cdef int q_count
    cdef double low, high

    def __init__(self, Kernel q, int q_count, double q_low, double q_high, Kernel p):
        self.q, self.q_count, self.low, self.high, self.p = q, q_count, q_low, q_high, p
        self.scratch_bytes = 2 * BUFFER_BYTES + aligned(q.scratch_bytes) + p.scratch_bytes
        self.needs_gil = q.needs_gil or p.needs_gil
        self.cost = 10 + q.cost + p.cost

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef double* q_energy = <double*>block.scratch
        cdef double* inside = q_energy + <int>GIBBS_BLOCK
        cdef const double* y = column(block, 0)
        cdef gibbs_block inner
        cdef int64_t i
        # A user's function need not be defined outside its support.
        for i in range(block.n):
            inside[i] = min(max(y[i], self.low), self.high)
        energy_block(&inner, block, 1, self.q_count)
        inner.arg[0], inner.value, inner.scratch = inside, q_energy, <char*>block.scratch + 2 * BUFFER_BYTES
        if self.q.run(&inner):
            return -1
        energy_block(&inner, block, 1 + self.q_count, block.n_args - 3 - self.q_count)
        inner.scratch = <char*>block.scratch + 2 * BUFFER_BYTES + aligned(self.q.scratch_bytes)
        if self.p.run(&inner):
            return -1
        gibbs_shared_divergence[block.isa](block, inside, q_energy)
        return 0


@cython.final
cdef class OnSphere(Kernel):
    """An energy at a point of a sphere, for arguments (tan(angle / 2), radius, stretch, offset, *the loss's).

    The sphere has radius ``radius * stretch`` and its centre lies ``offset`` along the axis. The energy sees
    the point's coordinate along that axis or, with ``norm``, its distance from the origin.
    """

    cdef Kernel energy
    cdef bint norm

    def __init__(self, Kernel energy, bint norm):
        self.energy, self.norm = energy, norm
        self.scratch_bytes, self.needs_gil = BUFFER_BYTES + energy.scratch_bytes, energy.needs_gil
        self.cost = 10 + energy.cost

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef double* seen = <double*>block.scratch
        cdef gibbs_block inner
        cdef double radius, offset, near
        cdef int64_t i
        for i in range(block.n):
            radius, offset = column(block, 1)[i] * column(block, 2)[i], column(block, 3)[i]
            near = 1 / (1 + column(block, 0)[i] * column(block, 0)[i])
            if self.norm:
                seen[i] = hypot(radius - offset, 2 * sqrt(radius * offset * near))
            else:
                seen[i] = offset + radius * (2 * near - 1)
        energy_block(&inner, block, 4, block.n_args - 4)
        inner.arg[0], inner.scratch = seen, <char*>block.scratch + BUFFER_BYTES
        return self.energy.run(&inner)
