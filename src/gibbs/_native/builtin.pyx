# kernels: families generated softmax mahalanobis functions
"""The kernels of the built-in losses."""

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int64_t

from gibbs._core cimport Kernel, fail
from gibbs._native.kernels.block cimport GIBBS_F, GIBBS_ISA_COUNT, GIBBS_SCALE, GIBBS_Y, gibbs_block


cdef extern from "families/family.h" nogil:
    ctypedef struct gibbs_family:
        const char* name
        double cost

    ctypedef struct gibbs_fallback:
        int (*run)(void*, gibbs_block*) noexcept nogil
        void* object

    const gibbs_family* gibbs_families
    int gibbs_run_family(const gibbs_family* family, gibbs_block* block, gibbs_fallback fallback)

cdef extern from "softmax/softmax.h" nogil:
    ctypedef struct gibbs_softmax:
        int target
        double ignored_label, tolerance

    void (*gibbs_run_softmax[GIBBS_ISA_COUNT][2])(const gibbs_softmax*, const gibbs_block*, int*) noexcept

cdef extern from "mahalanobis/mahalanobis.h" nogil:
    Py_ssize_t GIBBS_MAHALANOBIS_SCRATCH(Py_ssize_t width)
    void (*gibbs_run_mahalanobis[GIBBS_ISA_COUNT])(const gibbs_block*, int*) noexcept

cdef extern from "functions/functions.h" nogil:
    void (*gibbs_run_function[GIBBS_ISA_COUNT][2])(int, const gibbs_block*) noexcept


class BadRow(ValueError):
    """A kernel met a row that it refuses. The loss finds it again, to say which and why."""


cdef int fail_if(bint is_bad, gibbs_block* block) noexcept nogil:
    if not is_bad:
        return 0
    with gil:
        return fail(block, BadRow())


cdef const gibbs_family* find_family(str name):
    cdef const gibbs_family* family = gibbs_families
    while family.name != NULL:
        if family.name.decode() == name:
            return family
        family += 1
    return NULL


def generated_cost(str name):
    """None if no kernel has been generated for the family."""
    cdef const gibbs_family* family = find_family(name)
    return None if family == NULL else family.cost


cdef int run_kernel(void* kernel, gibbs_block* block) noexcept nogil:
    return (<Kernel>kernel).run(block)


cdef class FamilyKernel(Kernel):
    """The loops generated for a family, if any, and a kernel for each quantity that does what they cannot."""

    cdef const gibbs_family* family
    cdef tuple owned
    cdef void* fallbacks[3]

    def __init__(self, str name, Kernel energy not None, Kernel log_prob not None, Kernel log_z not None):
        self.family, self.owned = find_family(name), (energy, log_prob, log_z)
        self.fallbacks[:] = [<void*>energy, <void*>log_prob, <void*>log_z]
        self.cost, self.has_float32 = energy.cost, energy.has_float32
        self.tolerates_bad_arguments = self.takes_long_blocks = True

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef gibbs_fallback fallback = gibbs_fallback(run_kernel, self.fallbacks[block.quantity])
        if self.family == NULL:
            return run_kernel(fallback.object, block)
        return gibbs_run_family(self.family, block, fallback)


cdef class Softmax(Kernel):
    """Cross-entropy against "labels" or "probabilities", or logsumexp for a target of "nothing"."""

    cdef gibbs_softmax options

    def __init__(self, str target, ignored_label=None, double tolerance=0.0):
        self.options.target = ("nothing", "labels", "probabilities").index(target)
        self.options.ignored_label = NAN if ignored_label is None else ignored_label
        self.options.tolerance = tolerance
        self.cost = 0.4
        self.has_float32 = self.applies_weights = self.tolerates_bad_arguments = True

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef int bad_target = 0
        gibbs_run_softmax[block.isa][block.single](&self.options, block, &bad_target)
        return fail_if(bad_target, block)


cdef class WeightOfLabels(Kernel):
    """1 for each label that is not the ignored one, so that the driver's weighted sum is a mean's divisor."""

    cdef double ignored_label

    def __init__(self, double ignored_label):
        self.ignored_label = ignored_label

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef int64_t i
        for i in range(block.n):
            (<double*>block.value)[i] = (<const double*>block.arg[<int>GIBBS_Y])[i] != self.ignored_label
        return 0


cdef class ZeroPartition(Kernel):
    """log Z of a cross-entropy: 0, or NaN where a sample has no distribution."""

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef const double* f = <const double*>block.arg[<int>GIBBS_F]
        cdef int64_t i, j, n_masked
        cdef bint undefined
        for i in range(block.n):
            undefined, n_masked = isnan((<const double*>block.arg[<int>GIBBS_SCALE])[i]), 0
            for j in range(i * block.width, (i + 1) * block.width):
                undefined |= f[j] != f[j]
                n_masked += f[j] == -INFINITY
            undefined |= n_masked == block.width
            (<double*>block.value)[i] = NAN if undefined else 0.0
        return 0


cdef class Mahalanobis(Kernel):
    """The multivariate normal. It works in double, since a factor's conditioning multiplies its rounding."""

    def __init__(self):
        self.applies_weights = self.tolerates_bad_arguments = True

    cdef Py_ssize_t scratch_for(self, Py_ssize_t width) noexcept nogil:
        return GIBBS_MAHALANOBIS_SCRATCH(width)

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef int bad_factor = 0
        gibbs_run_mahalanobis[block.isa](block, &bad_factor)
        return fail_if(bad_factor, block)


cdef class VectorFunction(Kernel):
    """One of the vector functions, applied to f."""

    cdef int index

    def __init__(self, str name):
        self.index = ("exp", "expm1", "log", "log1p").index(name)
        self.has_float32 = True

    cdef int run(self, gibbs_block* block) noexcept nogil:
        gibbs_run_function[block.isa][block.single](self.index, block)
        return 0
