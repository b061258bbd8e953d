# kernels: driver
"""The driver: runs any kernel over broadcast NumPy arrays, in fixed blocks, on several threads."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, fabs, isinf, isnan
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t
from libc.string cimport memset

from gibbs._native.kernels.block cimport (
    GIBBS_BLOCK,
    GIBBS_F,
    GIBBS_ISA_COUNT,
    GIBBS_LONG_BLOCK,
    GIBBS_MAX_ARGS,
    GIBBS_SHAPE,
    gibbs_block,
    gibbs_pair,
)

import numpy as np

from gibbs._base import arrays as _arrays

cnp.import_array()

ENERGY, LOG_PROB, LOG_PARTITION = range(3)
MAX_ARGS = GIBBS_MAX_ARGS

include "_native/core/machine.pxi"
include "_native/core/signature.pxi"
include "_native/core/declarations.pxi"
include "_native/core/blocks.pxi"
include "_native/core/threads.pxi"
include "_native/core/plan.pxi"
include "_native/core/outputs.pxi"


cdef class Kernel:
    """A computation on one block of samples. It is shared by threads, so it does not change once built.

    Attributes
    ----------
    scratch_bytes
        Working space per thread; override ``scratch_for`` if it depends on the length of a row.
    cost
        Rough nanoseconds per element, which sets the block length and when threads pay.
    has_float32
        Whether it can run on float buffers.
    needs_gil
        It calls Python, so it runs on the calling thread alone.
    applies_weights
        It multiplies its derivatives, but not its value, by ``block.weight``.
    takes_long_blocks
        While its shapes are plain numbers, it takes more than GIBBS_BLOCK at once.
    tolerates_bad_arguments
        It is safe on values outside their domain, so these are checked afterwards, while in cache.
    """

    def __cinit__(self):
        self.cost = 1.0

    cdef int run(self, gibbs_block* block) noexcept nogil:
        with gil:
            return fail(block, NotImplementedError(f"{type(self).__name__} does not define run"))

    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil:
        return self.scratch_bytes


@cython.final
cdef class Identity(Kernel):
    """Passes its first argument through, so that the driver sums it."""

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef int64_t i
        for i in range(block.n):
            (<double*>block.value)[i] = (<const double*>block.arg[0])[i]
        return 0


cdef Identity identity = Identity()


cdef double sum_of_weights(Plan* plan, object weights) except? -1:
    cdef int64_t n_samples = 1, size
    cdef int axis
    for axis in range(plan.ndim - plan.event_ndim):
        n_samples *= plan.shape[axis]
    if weights is None or n_samples == 0:
        return n_samples
    size = np.size(weights)
    return evaluate(identity, 0, (weights, 0.0), reduce="sum") * (n_samples // size)


cpdef object evaluate(
    Kernel kernel,
    int quantity,
    tuple args,
    tuple derivatives=(),
    int event_ndim=0,
    object weights=None,
    object reduce=None,
    object out=None,
    Signature signature=None,
    object total_weight=None,
):
    """Run a kernel over ``args = (y, f, scale, *shapes)``, which are arrays or numbers.

    Returns the value, or ``(value, *derivatives)``, and ``out`` has the same form. A derivative ``(i,)`` or
    ``(i, j)`` is summed to the shape of its arguments. ``total_weight`` replaces the divisor of a mean.
    """
    cdef Plan plan
    cdef int i, status
    if kernel is None:
        raise TypeError("kernel must be a Kernel")
    if reduce is not None and (not isinstance(reduce, str) or (reduce != "sum" and reduce != "mean")):
        raise ValueError(f'reduce must be None, "sum" or "mean"; got {reduce!r}')
    if signature is None:
        signature = unnamed
    cdef list arrays = read_arguments(&plan, signature, args, weights, event_ndim)
    plan.kernel = <PyObject*>kernel
    plan.quantity = quantity
    plan.is_mean = reduce is not None and reduce == "mean"
    plan.total_weight = 1.0
    if plan.is_mean:
        if total_weight is None:
            total_weight = sum_of_weights(&plan, None if weights is None else arrays[plan.n_args])
        plan.total_weight = total_weight
    lay_out_inputs(&plan, kernel, signature, arrays)

    cdef Output few_outputs[4]
    cdef list failures = []
    plan.failures = <PyObject*>failures
    plan.n_outputs = 1 + len(derivatives)
    if plan.n_outputs > MOST_OUTPUTS:
        raise ValueError("wrt names the same derivative twice")
    plan.outputs, plan.partials = &few_outputs[0], NULL
    if plan.n_outputs > 4:
        plan.outputs = <Output*>PyMem_Malloc(plan.n_outputs * sizeof(Output))
    if plan.outputs == NULL:
        raise MemoryError()
    try:
        results = lay_out_outputs(&plan, signature, arrays, derivatives, reduce is not None, out)
        if plan.overwrites_input:
            # An error found half way must not cost the caller an input.
            evaluate(kernel, quantity, args, (), event_ndim, weights, "sum", None, signature)
        divide_into_chunks(&plan, kernel)
        status = run_plan(&plan, kernel)
        if status == BAD_ARGUMENT or plan.n == 0:
            for i in range(len(arrays)):
                signature.argument(i, plan.n_args).check(arrays[i])
        if status != FINISHED:
            raise min(failures)[2] if failures else MemoryError()
        finish_sums(&plan, results)
    finally:
        PyMem_Free(plan.partials)
        if plan.outputs != few_outputs:
            PyMem_Free(plan.outputs)
    for i in range(plan.n_outputs):
        if cnp.PyArray_NDIM(<cnp.ndarray>results[i]) == 0 and given_output(out, i, plan.n_outputs) is None:
            results[i] = results[i][()]
    return tuple(results) if derivatives else results[0]
