# kernels: divergence
"""Entropy, cross-entropy and KL divergence from logits."""

cimport cython
from libc.stdint cimport int64_t

from gibbs._core cimport Kernel
from gibbs._native.kernels.block cimport GIBBS_ISA_COUNT, gibbs_block


cdef extern from "divergence/logits.h" nogil:
    enum:
        GIBBS_ENTROPY, GIBBS_CROSS_ENTROPY, GIBBS_KL

    ctypedef struct gibbs_logits:
        int64_t n
        int64_t width
        int quantity
        const void* q
        const void* p
        const void* q_temperature
        const void* p_temperature
        void* value

    ctypedef void (*variant "gibbs_logit_divergence_type*")(const gibbs_logits* rows) noexcept nogil
    const variant gibbs_logit_divergence[GIBBS_ISA_COUNT][2]


ENTROPY, CROSS_ENTROPY, KL = GIBBS_ENTROPY, GIBBS_CROSS_ENTROPY, GIBBS_KL


@cython.final
cdef class LogitDivergence(Kernel):
    """Its arguments are two logits and then their two temperatures; ``q_first`` says whose come first."""

    cdef bint binary
    cdef int q

    def __init__(self, bint binary, bint q_first):
        self.binary = binary
        self.q = 0 if q_first else 1
        self.has_float32 = True
        self.tolerates_bad_arguments = True
        self.cost = 3.0 if binary else 0.5

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef gibbs_logits rows
        rows.n, rows.quantity, rows.value = block.n, block.quantity, block.value
        rows.width = 0 if self.binary else block.width
        rows.q, rows.q_temperature = block.arg[self.q], block.arg[2 + self.q]
        rows.p, rows.p_temperature = block.arg[1 - self.q], block.arg[3 - self.q]
        gibbs_logit_divergence[block.isa][block.single](&rows)
        return 0
