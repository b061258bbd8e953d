# A Plan describes one call, and a Worker is one thread's share of it.

cdef extern from "driver/strided.h" nogil:
    enum:
        GIBBS_MAX_AXES

    ctypedef struct gibbs_view:
        char* data
        char kind
        int itemsize
        int swapped
        int ndim
        int64_t shape[GIBBS_MAX_AXES]
        int64_t stride[GIBBS_MAX_AXES]

    void gibbs_append_axis(gibbs_view* view, int64_t length, int64_t stride)
    void gibbs_gather(const gibbs_view* source, int64_t start, int64_t count, void* to, bint single)
    void gibbs_scatter(const void* source, bint single, const gibbs_view* to, int64_t start, int64_t count)
    void gibbs_accumulate(
        const void* source, bint single, const gibbs_view* to, double* sums, int64_t start, int64_t count
    )

cdef extern from "driver/buffers.h" nogil:
    void (*gibbs_add_sums[GIBBS_ISA_COUNT][2])(const void*, int64_t, int64_t, double*) noexcept
    void (*gibbs_weigh[GIBBS_ISA_COUNT][2])(void*, int64_t, int64_t, const double*) noexcept
    void (*gibbs_find_outside[GIBBS_ISA_COUNT][2])(const void*, int64_t, double, double, int*) noexcept

cdef enum:
    FINISHED, FAILED, BAD_ARGUMENT

# How an output is made: one element per element of the loop; a sum over each run of `segment` samples,
# which a chunk never splits; or any other sum, kept per chunk and added up at the end.
cdef enum:
    BY_ELEMENT, BY_SEGMENT, BY_CHUNK

cdef enum:
    IN_STEP = 1
    OUT_OF_STEP = 2

cdef enum:
    MOST_INPUTS = 17
    MOST_OUTPUTS = 153
    ALIGNMENT = 64

cdef struct Input:
    gibbs_view view  # broadcast to the loop's shape and its own row
    double number  # a Python float's value; NaN for an array
    cnp.npy_intp* dims
    int ndim, sample_ndim, row_axes
    int padding  # event axes that it lacks
    int64_t row_size
    double low, high
    bint single, checked
    bint uniform  # the same for every sample
    bint shared  # a uniform matrix, passed once
    bint full  # not broadcast over the samples
    bint direct  # needs no buffer

cdef struct Output:
    gibbs_view view
    int first, second  # the arguments that it is a derivative in, or -1
    int mode, aliases, row_axes
    int64_t row_size, size, segment, first_sum
    bint shared, direct

cdef struct Plan:
    PyObject* kernel
    PyObject* failures
    int quantity, order
    int n_args, n_inputs, n_outputs
    Input inputs[MOST_INPUTS]
    Output* outputs
    int ndim, event_ndim
    int64_t shape[GIBBS_MAX_AXES]
    int64_t n, width, block_rows, chunk_rows, n_chunks, n_sums
    double* partials
    double nanoseconds, total_weight
    bint single, result_single, is_mean, overwrites_input

cdef struct Progress:
    # Chunks before a failed one go on, so that the error raised is the first whatever the threads.
    int64_t failed_at
    bint bad_argument

cdef struct Worker:
    gibbs_block block
    Plan* plan
    volatile Progress* progress
    int64_t start
    bint started, is_caller
    double next_signal_check, unpolled_nanoseconds
    char* input_buffers[MOST_INPUTS]
    char* output_buffers[MOST_OUTPUTS]
    double open_segments[MOST_OUTPUTS]
    double* mean_weights
    double* segment_sums
