"""A kernel that hands each block to Python, for a loss that could not be traced."""

cimport cython
from libc.string cimport memcpy

from gibbs._core cimport Kernel, fail
from gibbs._native.kernels.block cimport gibbs_block, gibbs_pair

import numpy as np


@cython.final
@cython.auto_pickle(False)
cdef class CallbackKernel(Kernel):
    """Calls ``function(args, wanted)``, which returns a row for each wanted output.

    ``args`` has a row for each argument, and an output is the tuple of arguments it is differentiated in.
    """

    cdef object function

    def __init__(self, function, double cost):
        self.function = function
        self.cost = cost
        self.needs_gil = True

    cdef int run(self, gibbs_block* block) noexcept nogil:
        if block.n <= 0:
            return 0
        with gil:
            try:
                return self.call(block)
            except BaseException as error:
                return fail(block, error)

    cdef int call(self, gibbs_block* block) except -1:
        cdef int i, j
        cdef size_t row_bytes = block.n * sizeof(double)
        args = np.zeros((block.n_args, block.n))
        cdef double[:, ::1] rows = args
        for i in range(block.n_args):
            if block.arg[i] != NULL and block.uniform >> i & 1:
                rows[i, :] = (<const double*>block.arg[i])[0]
            elif block.arg[i] != NULL:
                memcpy(&rows[i, 0], block.arg[i], row_bytes)
        buffers = {(): <size_t>block.value}
        for i in range(block.n_args if block.order else 0):
            buffers[i,] = <size_t>block.grad[i]
            for j in range(i + 1 if block.order > 1 else 0):
                buffers[j, i] = <size_t>block.hess[gibbs_pair(i, j)]
        wanted = [name for name in buffers if buffers[name]]
        rows = np.array(self.function(args, wanted), dtype=float).reshape(len(wanted), block.n)
        for i in range(len(wanted)):
            memcpy(<void*><size_t>buffers[wanted[i]], &rows[i, 0], row_bytes)
        return 0
