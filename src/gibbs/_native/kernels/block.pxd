from libc.stdint cimport int64_t, uint32_t


cdef extern from "block.h" nogil:
    enum:
        GIBBS_Y, GIBBS_F, GIBBS_SCALE, GIBBS_SHAPE
        GIBBS_ENERGY, GIBBS_LOG_PROB, GIBBS_LOG_PARTITION
        GIBBS_BASELINE, GIBBS_AVX2, GIBBS_AVX512, GIBBS_EMULATED512, GIBBS_ISA_COUNT
        GIBBS_MAX_ARGS, GIBBS_MAX_PAIRS, GIBBS_BLOCK, GIBBS_LONG_BLOCK

    ctypedef struct gibbs_block:
        int64_t n
        int64_t start
        int64_t width
        int quantity
        int order
        int isa
        int single
        int n_args
        uint32_t uniform
        const void* arg[GIBBS_MAX_ARGS]
        const double* weight
        void* value
        void* grad[GIBBS_MAX_ARGS]
        void* hess[GIBBS_MAX_PAIRS]
        void* scratch
        void* call

    int gibbs_pair(int i, int j)

    ctypedef void (*gibbs_block_function)(const gibbs_block* block) noexcept nogil
