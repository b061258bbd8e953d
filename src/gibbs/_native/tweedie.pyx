# kernels: tweedie
"""The series in Tweedie's density, which no expression can hold."""

from gibbs._core cimport Kernel
from gibbs._native.kernels.block cimport GIBBS_ENERGY, GIBBS_ISA_COUNT, GIBBS_LOG_PARTITION, gibbs_block


cdef extern from "tweedie/tweedie.h" nogil:
    void (*gibbs_add_tweedie_series[GIBBS_ISA_COUNT])(const gibbs_block*, double) noexcept


cdef class WithSeries(Kernel):
    """Another kernel's energy or log p, with the series' share of it added. log Z is left alone."""

    cdef Kernel rest

    def __init__(self, Kernel rest not None):
        self.rest, self.cost = rest, rest.cost + 30
        self.tolerates_bad_arguments = rest.tolerates_bad_arguments

    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil:
        return self.rest.scratch_for(width)

    cdef int run(self, gibbs_block* block) noexcept nogil:
        if self.rest.run(block):
            return -1
        if block.quantity != GIBBS_LOG_PARTITION:
            gibbs_add_tweedie_series[block.isa](block, -1 if block.quantity == GIBBS_ENERGY else 1)
        return 0
