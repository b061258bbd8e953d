# Takes one block through a kernel: buffers, checks, weights and sums. Nothing here needs the GIL.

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
