# From the caller's arguments to a Plan: broadcasting, the type to compute in, and the division of the work.

cdef enum:
    # A block of rows holds about BLOCK_ELEMENTS, or up to MOST_ELEMENTS to fill a vector with rows.
    BLOCK_ELEMENTS = 4096
    MOST_ELEMENTS = 16384
    VECTOR_ROWS = 16
    # A cheap kernel on this many samples would spend a third of its time starting blocks of the usual length.
    LONG_BLOCKS_FROM = 1 << 17
    # The longest blocks would push their buffers out of the cache, so they are for calls that need none.
    LONGEST_BLOCKS_FROM = 1 << 19
    BLOCK_NANOSECONDS = 400_000
    FEWEST_BLOCKS = 8
    MOST_CHUNKS = 256
    CHUNK_NANOSECONDS = 10_000
    MOST_PARTIAL_SUMS = 32768


cdef list read_arguments(Plan* plan, Signature signature, tuple args, object weights, int event_ndim):
    """Convert the arguments, weights last, and broadcast them to ``plan.shape``."""
    cdef Argument argument
    cdef Input* operand
    cdef int i, axis, own_axes
    cdef list arrays = list(args)
    if not GIBBS_F < len(args) <= GIBBS_MAX_ARGS:
        raise ValueError(f"a kernel takes 2 to {GIBBS_MAX_ARGS} arguments; got {len(args)}")
    if weights is not None:
        arrays.append(weights)
    plan.n_args, plan.n_inputs = len(args), len(arrays)
    plan.event_ndim, plan.ndim, plan.width = event_ndim, 0, 1
    for i in range(plan.n_inputs):
        argument, operand = signature.argument(i, plan.n_args), &plan.inputs[i]
        arrays[i] = values = argument.read(arrays[i])
        operand.ndim, operand.dims = 0, NULL
        if type(values) is not float:
            operand.ndim = cnp.PyArray_NDIM(<cnp.ndarray>values)
            operand.dims = cnp.PyArray_DIMS(<cnp.ndarray>values)
        operand.row_axes = argument.row_axes
        operand.sample_ndim = max(operand.ndim - argument.row_axes, 0)
        operand.padding = event_ndim if argument.per_sample and operand.sample_ndim else 0
        plan.ndim = max(plan.ndim, operand.sample_ndim + operand.padding)
    if not 0 <= event_ndim <= plan.ndim or plan.ndim > GIBBS_MAX_AXES - 2:
        raise ValueError(f"event_ndim={event_ndim} does not suit arguments with {plan.ndim} dimensions")

    operand = &plan.inputs[<int>GIBBS_F]
    if operand.row_axes and operand.ndim:
        plan.width = operand.dims[operand.ndim - 1]
    for axis in range(plan.ndim):
        plan.shape[axis] = 1
    for i in range(plan.n_inputs):
        operand = &plan.inputs[i]
        if not fits_row(operand, plan.width, signature.argument(i, plan.n_args).stretches):
            _arrays.refuse_row(signature.argument(i, plan.n_args), arrays[i], arrays[GIBBS_F])
        for axis in range(plan.ndim):
            if plan.shape[axis] == 1:
                plan.shape[axis] = length_along(plan, operand, axis)
            elif length_along(plan, operand, axis) not in (1, plan.shape[axis]):
                check_shapes(plan, signature, arrays)

    cdef double size = 1
    plan.n = 1
    for axis in range(plan.ndim):
        size *= max(plan.shape[axis], 1)
        if size * plan.width * plan.width > 2.0**62:
            raise MemoryError("the arguments broadcast to more than 2**62 elements")
        plan.n *= plan.shape[axis]
    for i in range(plan.n_inputs):
        own_axes = 0
        for axis in range(plan.ndim):
            own_axes += length_along(plan, &plan.inputs[i], axis) == plan.shape[axis]
        if own_axes == plan.ndim:
            return arrays
    check_shapes(plan, signature, arrays)
    return arrays


cdef inline int64_t length_along(Plan* plan, Input* operand, int axis) noexcept:
    cdef int own = axis - (plan.ndim - operand.sample_ndim - operand.padding)
    return operand.dims[own] if 0 <= own < operand.sample_ndim else 1


cdef bint fits_row(Input* operand, int64_t width, bint stretches) noexcept:
    cdef int axis
    if operand.ndim < operand.row_axes:
        return stretches
    for axis in range(operand.sample_ndim, operand.ndim):
        if operand.dims[axis] != width and not (stretches and operand.dims[axis] == 1):
            return False
    return width > 0


cdef check_shapes(Plan* plan, Signature signature, list arrays):
    """Apply the broadcasting rule in Python, which words the error."""
    arguments = [signature.argument(i, plan.n_args) for i in range(plan.n_inputs)]
    _arrays.broadcast_shape(arguments, arrays, plan.event_ndim)


cdef bint is_float32(object values) noexcept:
    return type(values) is not float and cnp.PyArray_TYPE(<cnp.ndarray>values) == cnp.NPY_FLOAT32


cdef bint survives_float32(Argument argument, object values, int index) except -1:
    """Whether computing in float32 costs this argument no more than the rounding of the result."""
    cdef double x
    if type(values) is not float and cnp.PyArray_NDIM(<cnp.ndarray>values):
        if cnp.PyArray_ISFLOAT(values):
            return cnp.PyArray_ITEMSIZE(<cnp.ndarray>values) <= 4
        return cnp.PyArray_ITEMSIZE(<cnp.ndarray>values) <= 2 or -1 <= argument.low <= argument.high <= 1
    x = values
    if index <= GIBBS_F:
        return <float>x == x
    if not (x == 0 or isinf(x) or 1e-6 <= fabs(x) <= 1e6):
        return False
    # Near a bound, as for a quantile of 0.9999, what matters is the distance from it.
    return <float>x == x or min(x - argument.low, argument.high - x) >= fabs(x) / 64


cdef lay_out_inputs(Plan* plan, Kernel kernel, Signature signature, list arrays):
    cdef Argument argument
    cdef Input* operand
    cdef int i
    plan.result_single = is_float32(arrays[GIBBS_F])
    plan.single = plan.result_single and kernel.has_float32 and plan.width < 2**24
    for i in range(plan.n_args):
        argument = signature.argument(i, plan.n_args)
        if plan.single and not argument.always_double and not is_float32(arrays[i]):
            plan.single = survives_float32(argument, arrays[i], i)
    for i in range(plan.n_inputs):
        argument, operand = signature.argument(i, plan.n_args), &plan.inputs[i]
        operand.single = plan.single and not argument.always_double
        operand.low, operand.high = argument.low, argument.high
        operand.checked = argument.is_bounded() and type(arrays[i]) is not float
        lay_out_input(plan, operand, arrays[i])


cdef lay_out_input(Plan* plan, Input* operand, object values):
    cdef gibbs_view* view = &operand.view
    cdef cnp.npy_intp* strides = NULL
    cdef int64_t stride, n_own = 1
    cdef int axis, first = plan.ndim - operand.sample_ndim - operand.padding
    if type(values) is float:
        operand.number = PyFloat_AS_DOUBLE(values)
        view.data, view.kind, view.itemsize, view.swapped, view.ndim = <char*>&operand.number, b"f", 8, 0, 0
    else:
        operand.number = NAN
        start_view(view, <cnp.ndarray>values)
        strides = cnp.PyArray_STRIDES(<cnp.ndarray>values)
    operand.uniform = True
    for axis in range(plan.ndim):
        stride = strides[axis - first] if length_along(plan, operand, axis) > 1 else 0
        n_own *= length_along(plan, operand, axis)
        operand.uniform &= stride == 0
        if plan.n:
            gibbs_append_axis(view, plan.shape[axis], stride)
    operand.row_size = 1
    for axis in range(operand.sample_ndim, operand.sample_ndim + operand.row_axes):
        operand.row_size *= plan.width
        stride = strides[axis] if axis < operand.ndim and operand.dims[axis] > 1 else 0
        gibbs_append_axis(view, plan.width, stride)
    operand.full = n_own == plan.n
    operand.shared = operand.row_axes == 2 and n_own == 1
    if operand.row_axes == 2:
        operand.uniform = operand.shared
    operand.direct = is_plain(view, operand.single)


cdef inline void start_view(gibbs_view* view, cnp.ndarray array) noexcept:
    view.data, view.ndim = cnp.PyArray_BYTES(array), 0
    view.kind, view.itemsize = array.descr.kind, cnp.PyArray_ITEMSIZE(array)
    view.swapped = cnp.PyArray_ISBYTESWAPPED(array)


cdef bint is_plain(gibbs_view* view, bint single) noexcept:
    """Whether a kernel can work on the array's own memory."""
    if view.kind != b"f" or view.itemsize != (4 if single else 8) or view.swapped:
        return False
    return (
        <uintptr_t>view.data % view.itemsize == 0
        and (view.ndim == 0 or (view.ndim == 1 and view.stride[0] == view.itemsize))
    )


cdef bint is_unbuffered(Plan* plan) noexcept:
    """Nothing is then summed either, so no result depends on the length of a block."""
    cdef int i
    for i in range(plan.n_inputs):
        if not (plan.inputs[i].direct or plan.inputs[i].uniform):
            return False
    for i in range(plan.n_outputs):
        if not plan.outputs[i].direct:
            return False
    return True


cdef int64_t longest_block(Plan* plan, Kernel kernel) noexcept:
    cdef int i
    if not kernel.takes_long_blocks or (plan.n < LONG_BLOCKS_FROM and not kernel.needs_gil):
        return GIBBS_BLOCK
    for i in range(GIBBS_SHAPE, plan.n_args):
        if isnan(plan.inputs[i].number):
            return GIBBS_BLOCK
    if plan.n >= LONGEST_BLOCKS_FROM and is_unbuffered(plan):
        return GIBBS_LONG_BLOCK
    return GIBBS_LONG_BLOCK // 4


cdef divide_into_chunks(Plan* plan, Kernel kernel):
    """Fix the blocks and chunks from the shapes alone, so that sums do not depend on threads or strides."""
    cdef int64_t row = plan.width, step = 1, n_sums = 0, n_chunks
    cdef Output* output
    cdef int i
    for i in range(plan.n_inputs):
        if not plan.inputs[i].shared:
            row = max(row, plan.inputs[i].row_size)
    cdef double sample_cost = max(kernel.cost, 0.01) * row
    cdef int64_t rows = max(BLOCK_ELEMENTS // row, min(MOST_ELEMENTS // row, VECTOR_ROWS))
    rows = longest_block(plan, kernel) if row == 1 else min(rows, longest_block(plan, kernel))
    rows = max(1, min(rows, <int64_t>(BLOCK_NANOSECONDS / sample_cost)))
    if not kernel.needs_gil:
        # A few costly rows still make blocks enough for several threads.
        rows = min(rows, max(1, plan.n // FEWEST_BLOCKS, <int64_t>(CHUNK_NANOSECONDS / sample_cost)))
    plan.block_rows = rows if rows < VECTOR_ROWS else rows - rows % VECTOR_ROWS
    plan.nanoseconds = sample_cost * plan.n

    for i in range(plan.n_outputs):
        output = &plan.outputs[i]
        if output.mode == BY_SEGMENT:
            step = max(step, output.segment)
        elif output.mode == BY_CHUNK:
            output.first_sum = n_sums
            n_sums += output.size
    # A chunk is whole segments and, where they are short, nearly whole blocks.
    step *= max(1, plan.block_rows // step)
    n_chunks = <int64_t>min(plan.nanoseconds / CHUNK_NANOSECONDS, MOST_CHUNKS)
    n_chunks = max(1, min(n_chunks, MOST_PARTIAL_SUMS // max(n_sums, 1)))
    plan.chunk_rows = max(1, (plan.n + n_chunks * step - 1) // (n_chunks * step)) * step
    plan.n_chunks = (plan.n + plan.chunk_rows - 1) // plan.chunk_rows
    plan.n_sums = n_sums
    if n_sums:
        plan.partials = <double*>PyMem_Calloc(max(plan.n_chunks, 1) * n_sums, sizeof(double))
        if plan.partials == NULL:
            raise MemoryError()
