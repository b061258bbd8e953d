cdef extern from "bounds/bounds.h" nogil:
    enum:
        BOUND_PIECES, BOUND_BYTES, BOUND_COUNT, BOUND_NO_BRANCH, BOUND_ONE_BRANCH

    const char* bound_names[]
    const int bound_arities[]

    ctypedef struct bound_instruction:
        int op
        int operand[3]
        unsigned inputs
        double constant

    ctypedef struct bound_program:
        const bound_instruction* instructions
        int n_instructions, n_hoisted

    ctypedef struct bound_query:
        double low[GIBBS_MAX_ARGS][BOUND_PIECES]
        double high[GIBBS_MAX_ARGS][BOUND_PIECES]
        int along, branches
        double* least
        double* greatest
        double* start
        double* end
        double* bend
        double* slack
        double* rough

    void (*bound_enclose[GIBBS_ISA_COUNT])(const bound_program*, bound_query*, void*) noexcept

cdef extern from "quadrature/quadrature.h" nogil:
    enum:
        QUAD_MAX_SWITCHES, QUAD_MAX_ANCHORS, QUAD_MAX_PANELS
        QUAD_INTERVAL, QUAD_INTEGERS, QUAD_FINITE
        QUAD_OK, QUAD_RAISED, QUAD_NAN, QUAD_HEAVY_TAIL, QUAD_STRONG_POLE, QUAD_BOTTOMLESS, QUAD_EMPTY
        QUAD_OVERFLOW, QUAD_EXHAUSTED, QUAD_INACCURATE, QUAD_IRREGULAR, QUAD_UNDECIDED, QUAD_DIVERGENT
        QUAD_UNPROVEN, QUAD_RETRY

    ctypedef struct quad_kernel:
        void* object
        size_t scratch

    ctypedef struct quad_model:
        int (*run)(void*, gibbs_block*) noexcept nogil
        int (*interrupted)(gibbs_block*) noexcept nogil
        int (*overflows)(void*, const double*, gibbs_block*) noexcept nogil
        void* owner
        quad_kernel energy
        quad_kernel switches[QUAD_MAX_SWITCHES]
        int n_switches, n_unsolved, marks_every_branch, n_args, kind
        const bound_program* bounds[2]
        int n_bounded[2]
        const double* values
        int64_t n_values
        int residual, exact, dense_scan
        double rtol

    ctypedef struct quad_sample:
        double arg[GIBBS_MAX_ARGS]
        double low, high
        double marks[QUAD_MAX_ANCHORS]
        int n_marks

    ctypedef struct quad_result:
        double log_mass, base, reference, error, mode, where, detail

    ctypedef struct quad_tail:
        double end, exponent, log_rest

    ctypedef struct quad_survey:
        double panels[QUAD_MAX_PANELS][3]
        double* breaks
        double* modes
        double* poles
        int n_panels, n_breaks, n_modes, n_poles
        quad_tail tails[2]

    ctypedef struct quad_derivatives:
        int count, order
        int which[GIBBS_MAX_ARGS]
        char wanted[GIBBS_MAX_PAIRS]
        double grad[GIBBS_MAX_ARGS]
        double hess[GIBBS_MAX_PAIRS]

    ctypedef struct quad_observable:
        quad_kernel kernel
        int n_args
        double arg[GIBBS_MAX_ARGS]
        double other[GIBBS_MAX_ARGS]
        double atol

    ctypedef struct quad_work:
        pass

    quad_work* quad_open(const quad_model*, gibbs_block*, int)
    int quad_integrate(quad_work*, const quad_sample*, quad_result*, quad_survey*)
    int quad_integrate_smooth(quad_work*, double, double, const double*, int, double*)
    int quad_find_end(quad_work*, const quad_sample*, int, double*, quad_result*)
    int quad_differentiate(quad_work*, quad_derivatives*, quad_result*)
    int quad_expect(quad_work*, const quad_observable*, double*, quad_result*)
    int quad_tail_part(quad_work*, const quad_sample*, double, double, quad_result*)
    int quad_pole_part(quad_work*, const quad_sample*, double, double, double, quad_result*)
    int quad_steep_part(quad_work*, const quad_sample*, quad_result*)
    int quad_separate_peak(quad_work*, const quad_sample*, quad_result*)
    int quad_energy_above(quad_work*, const quad_sample*, const quad_result*, const double*, int, double*)

cdef extern from "quadrature/memo.h" nogil:
    ctypedef struct quad_memo:
        pass

    quad_memo* quad_new_memo(int64_t, int64_t, int64_t)
    bint quad_recall(quad_memo*, const uint64_t*, double*)
    void quad_remember(quad_memo*, const uint64_t*, const double*)
