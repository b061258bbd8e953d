from libc.stdint cimport int64_t

from gibbs._native.kernels.block cimport gibbs_block

ctypedef void (*Task)(void* context, int64_t index, int thread) noexcept nogil


cdef class Kernel:
    cdef public Py_ssize_t scratch_bytes
    cdef public double cost
    cdef public bint has_float32
    cdef public bint needs_gil
    cdef public bint applies_weights
    cdef public bint takes_long_blocks
    cdef public bint tolerates_bad_arguments

    cdef int run(self, gibbs_block* block) noexcept nogil
    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil


cdef int fail(gibbs_block* block, object error) noexcept
cdef bint interrupted(gibbs_block* block) noexcept nogil
cdef int current_isa() noexcept nogil
cdef void run_tasks(Task task, void* context, int64_t n) noexcept nogil
