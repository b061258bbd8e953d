# Runs a Plan: threads take chunks, and pass each block of a chunk to the kernel. Nothing here needs the GIL.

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
    # Below these amounts of work, threads, releasing the GIL and looking for Ctrl-C cost more than they give.
    THREAD_NANOSECONDS = 10_000
    RELEASE_NANOSECONDS = 5_000
    POLL_NANOSECONDS = 20_000
    # Above these, for the call or for an element, threads take chunks as they come free.
    BALANCE_NANOSECONDS = 20_000_000
    BALANCE_COST = 10

cdef double SIGNAL_SECONDS = 0.1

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


cdef int record_failure(Worker* worker, int64_t position, object error) noexcept:
    cdef list failures = <list>worker.plan.failures
    failures.append((position, len(failures), error))
    if position < worker.progress.failed_at:
        worker.progress.failed_at = position
    return -1


cdef int fail(gibbs_block* block, object error) noexcept:
    return record_failure(<Worker*>block.call, (<Worker*>block.call).start, error)


cdef bint interrupted(gibbs_block* block) noexcept nogil:
    cdef Worker* worker = <Worker*>block.call
    cdef double now
    if worker.is_caller:
        now = gibbs_seconds()
        if worker.next_signal_check == 0:
            worker.next_signal_check = now + SIGNAL_SECONDS
        elif now > worker.next_signal_check:
            worker.next_signal_check = now + SIGNAL_SECONDS
            with gil:
                try:
                    PyErr_CheckSignals()
                except BaseException as error:
                    record_failure(worker, -1, error)
    return worker.progress.failed_at < worker.start


cdef inline int slot_of(Output* output) noexcept nogil:
    return output.first if output.second < 0 else GIBBS_MAX_ARGS + gibbs_pair(output.first, output.second)


cdef inline void point_block_at(gibbs_block* block, Output* output, void* memory) noexcept nogil:
    if output.first < 0:
        block.value = memory
    elif output.second < 0:
        block.grad[output.first] = memory
    else:
        block.hess[gibbs_pair(output.first, output.second)] = memory


cdef inline int64_t item_bytes(bint single) noexcept nogil:
    return 4 if single else 8


cdef inline int64_t reserve(int64_t* used, int64_t n_bytes) noexcept nogil:
    cdef int64_t offset = used[0]
    used[0] += (n_bytes + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    return offset


cdef int64_t place_buffers(Plan* plan, Worker* worker, uintptr_t base) noexcept nogil:
    """Point a worker at its buffers, which follow it from ``base`` on, and return the bytes taken."""
    cdef int64_t used = 0, rows = min(plan.block_rows, plan.n), n_bytes
    cdef Input* operand
    cdef Output* output
    cdef int i
    cdef bint has_segments = False
    reserve(&used, sizeof(Worker))
    for i in range(plan.n_inputs):
        operand = &plan.inputs[i]
        n_bytes = (1 if operand.shared else rows) * operand.row_size * item_bytes(operand.single)
        worker.input_buffers[i] = <char*>(base + reserve(&used, 0 if operand.direct else n_bytes))
    for i in range(plan.n_outputs):
        output = &plan.outputs[i]
        n_bytes = (1 if output.shared else rows) * output.row_size * item_bytes(plan.single)
        has_segments |= output.mode == BY_SEGMENT
        worker.output_buffers[i] = <char*>(base + reserve(&used, 0 if output.direct else n_bytes))
    worker.mean_weights = <double*>(base + reserve(&used, plan.is_mean * rows * sizeof(double)))
    worker.segment_sums = <double*>(base + reserve(&used, has_segments * rows * sizeof(double)))
    worker.block.scratch = <void*>(base + reserve(&used, (<Kernel>plan.kernel).scratch_for(plan.width)))
    return used


cdef void start_worker(Worker* worker) noexcept nogil:
    cdef Plan* plan = worker.plan
    cdef gibbs_block* block = &worker.block
    cdef int64_t rows = min(plan.block_rows, plan.n), row
    cdef Input* operand
    cdef int i
    memset(block, 0, sizeof(gibbs_block))
    place_buffers(plan, worker, <uintptr_t>worker)
    memset(block.scratch, 0, (<Kernel>plan.kernel).scratch_for(plan.width))
    block.width, block.quantity = plan.width, plan.quantity
    block.order, block.n_args = plan.order, plan.n_args
    block.isa, block.single, block.call = chosen_isa, plan.single, worker
    for i in range(plan.n_inputs):
        operand = &plan.inputs[i]
        block.uniform |= <unsigned>operand.uniform << i
        if operand.uniform and not operand.direct:
            gibbs_gather(
                &operand.view, 0, (1 if operand.shared else rows) * operand.row_size,
                worker.input_buffers[i], operand.single,
            )
    if plan.is_mean:
        for row in range(rows):
            worker.mean_weights[row] = 1 / plan.total_weight if plan.total_weight else 0
    worker.next_signal_check = worker.unpolled_nanoseconds = 0
    worker.started = True


cdef inline const void* fetch(Worker* worker, int i) noexcept nogil:
    cdef Input* operand = &worker.plan.inputs[i]
    cdef int64_t first = 0 if operand.shared else worker.start * operand.row_size
    if operand.direct:
        return operand.view.data + first * operand.view.itemsize
    if not operand.uniform:
        gibbs_gather(
            &operand.view, first, worker.block.n * operand.row_size, worker.input_buffers[i], operand.single
        )
    return worker.input_buffers[i]


cdef bint has_bad_argument(Worker* worker, const void** inputs) noexcept nogil:
    cdef Input* operand
    cdef int i, found = 0
    for i in range(worker.plan.n_inputs):
        operand = &worker.plan.inputs[i]
        if operand.checked:
            gibbs_find_outside[worker.block.isa][<int>operand.single](
                inputs[i], (1 if operand.uniform else worker.block.n) * operand.row_size,
                operand.low, operand.high, &found,
            )
    if found:
        worker.progress.bad_argument = True
        worker.progress.failed_at = -1
    return found


cdef void add_segments(Worker* worker, int index, const char* values) noexcept nogil:
    """Sum a block into whole segments; one that the block ends within stays open for the next."""
    cdef Output* output = &worker.plan.outputs[index]
    cdef gibbs_block* block = &worker.block
    cdef int64_t done = 0, n_closed = 0, into = worker.start % output.segment, n_runs, length
    cdef double* sums = worker.segment_sums
    memset(sums, 0, block.n * sizeof(double))
    if into:
        sums[0] = worker.open_segments[index]
    while done < block.n:
        length = min(output.segment - into, block.n - done)
        n_runs = (block.n - done) // length if length == output.segment else 1
        gibbs_add_sums[block.isa][block.single](
            values + done * output.row_size * item_bytes(block.single), n_runs, length * output.row_size,
            sums + n_closed,
        )
        done += n_runs * length
        if into + length == output.segment:
            n_closed += n_runs
        else:
            worker.open_segments[index] = sums[n_closed]
        into = 0
    if n_closed:
        gibbs_scatter(sums, False, &output.view, worker.start // output.segment, n_closed)


cdef void deliver(Worker* worker, int index, char* values, int64_t chunk) noexcept nogil:
    cdef Plan* plan = worker.plan
    cdef Output* output = &plan.outputs[index]
    cdef int64_t first = 0 if output.shared else worker.start * output.row_size
    cdef int64_t count = (1 if output.shared else worker.block.n) * output.row_size
    cdef double* sums
    if output.mode == BY_ELEMENT:
        if not output.direct:
            gibbs_scatter(values, plan.single, &output.view, first, count)
    elif output.mode == BY_SEGMENT:
        add_segments(worker, index, values)
    else:
        sums = plan.partials + chunk * plan.n_sums + output.first_sum
        if output.size == 1:
            gibbs_add_sums[worker.block.isa][<int>plan.single](values, 1, count, sums)
        else:
            gibbs_accumulate(values, plan.single, &output.view, sums, first, count)


cdef int run_block(Worker* worker, int64_t chunk) noexcept nogil:
    cdef Plan* plan = worker.plan
    cdef gibbs_block* block = &worker.block
    cdef const void* inputs[MOST_INPUTS]
    cdef char* outputs[MOST_OUTPUTS]
    cdef const double* weights = NULL
    cdef Output* output
    cdef int64_t row
    cdef int i
    for i in range(plan.n_inputs):
        inputs[i] = fetch(worker, i)
        if i < plan.n_args:
            block.arg[i] = inputs[i]
        else:
            weights = <const double*>inputs[i]
    # A mean divides the value once, at the end, and each derivative with its weight.
    cdef const double* derivative_weights = weights
    if plan.is_mean:
        derivative_weights = worker.mean_weights
    if plan.is_mean and weights != NULL and plan.total_weight and plan.order:
        for row in range(block.n):
            worker.mean_weights[row] = weights[row] / plan.total_weight
    for i in range(plan.n_outputs):
        output = &plan.outputs[i]
        outputs[i] = worker.output_buffers[i]
        if output.direct:
            outputs[i] = output.view.data + worker.start * output.row_size * output.view.itemsize
        point_block_at(block, output, outputs[i])

    cdef bint check_first = not (<Kernel>plan.kernel).tolerates_bad_arguments
    if (<Kernel>plan.kernel).applies_weights:
        block.weight = derivative_weights
        derivative_weights = NULL
    if check_first and has_bad_argument(worker, inputs):
        return -1
    if (<Kernel>plan.kernel).run(block) or (not check_first and has_bad_argument(worker, inputs)):
        return -1

    # All are weighted before any is written, since an output may be the weights' own array.
    for i in range(plan.n_outputs):
        if weights != NULL:
            gibbs_weigh[block.isa][block.single](outputs[i], block.n, plan.outputs[i].row_size, weights)
        weights = derivative_weights
    for i in range(plan.n_outputs):
        deliver(worker, i, outputs[i], chunk)
    return 0


cdef void run_chunk(Worker* worker, int64_t chunk) noexcept nogil:
    cdef Plan* plan = worker.plan
    cdef int64_t end = min((chunk + 1) * plan.chunk_rows, plan.n)
    cdef double block_nanoseconds = plan.nanoseconds * plan.block_rows / plan.n
    if not worker.started:
        start_worker(worker)
    worker.start = chunk * plan.chunk_rows
    while worker.start < end and worker.start < worker.progress.failed_at:
        worker.block.start, worker.block.n = worker.start, min(plan.block_rows, end - worker.start)
        if run_block(worker, chunk):
            if worker.progress.failed_at == INT64_MAX:
                with gil:
                    fail(&worker.block, RuntimeError("a kernel failed without giving a reason"))
            return
        worker.unpolled_nanoseconds += block_nanoseconds
        if worker.unpolled_nanoseconds > POLL_NANOSECONDS or (<Kernel>plan.kernel).needs_gil:
            worker.unpolled_nanoseconds = 0
            interrupted(&worker.block)
        worker.start += plan.block_rows


cdef void run_chunks(Plan* plan, char* workers, int64_t worker_bytes, int n_threads) noexcept nogil:
    cdef int64_t chunk
    if n_threads == 1:
        for chunk in range(plan.n_chunks):
            run_chunk(<Worker*>workers, chunk)
    elif plan.nanoseconds < BALANCE_NANOSECONDS and (<Kernel>plan.kernel).cost < BALANCE_COST:
        # Cheap kernels wait on memory, which serves one long run per thread best.
        for chunk in prange(plan.n_chunks, schedule="static", num_threads=n_threads):
            run_chunk(<Worker*>(workers + threadid() * worker_bytes), chunk)
    else:
        for chunk in prange(plan.n_chunks, schedule="dynamic", num_threads=n_threads):
            run_chunk(<Worker*>(workers + threadid() * worker_bytes), chunk)


cdef int run_plan(Plan* plan, Kernel kernel) noexcept:
    cdef Worker measured
    cdef Worker* worker
    cdef Progress progress
    cdef int thread, n_threads = 1
    if plan.n_chunks > 1 and not kernel.needs_gil:
        n_threads = <int>max(1, min(get_threads(), plan.n_chunks, plan.nanoseconds / THREAD_NANOSECONDS))
    cdef int64_t worker_bytes = place_buffers(plan, &measured, 0)
    cdef char* memory = <char*>PyMem_Malloc(n_threads * worker_bytes + ALIGNMENT)
    if memory == NULL:
        return FAILED
    cdef char* workers = memory + (ALIGNMENT - <uintptr_t>memory % ALIGNMENT)
    progress.failed_at, progress.bad_argument = INT64_MAX, False
    for thread in range(n_threads):
        worker = <Worker*>(workers + thread * worker_bytes)
        worker.plan, worker.progress, worker.started, worker.is_caller = plan, &progress, False, thread == 0
    if plan.nanoseconds < RELEASE_NANOSECONDS:
        run_chunks(plan, workers, worker_bytes, n_threads)
    else:
        with nogil:
            run_chunks(plan, workers, worker_bytes, n_threads)
    PyMem_Free(memory)
    if progress.bad_argument:
        return BAD_ARGUMENT
    return FINISHED if progress.failed_at == INT64_MAX else FAILED
