# The arrays that results go to, and how each is summed from the samples.

cdef extern from "driver/pool.h":
    int gibbs_open_pool() except -1
    object gibbs_new_result(int ndim, cnp.npy_intp* dims, int type)

gibbs_open_pool()

# An output with so few elements is summed per chunk, which keeps all threads busy.
cdef int64_t FEW_SUMS = 32


cdef inline object given_output(object out, int index, int n_outputs):
    return out if out is None or n_outputs == 1 else out[index]


cdef list lay_out_outputs(
    Plan* plan, Signature signature, list arrays, tuple derivatives, bint reduced, object out
):
    cdef cnp.npy_intp dims[GIBBS_MAX_AXES]
    cdef int64_t lengths[GIBBS_MAX_AXES]
    cdef Output* output
    cdef int i, axis, ndim, result_type = cnp.NPY_FLOAT32 if plan.result_single else cnp.NPY_FLOAT64
    cdef list results = []
    if out is not None and plan.n_outputs > 1 and (type(out) is not tuple or len(out) != plan.n_outputs):
        raise ValueError(f"out must be a tuple of {plan.n_outputs} arrays, one for each result")
    plan.order, plan.overwrites_input = 0, False
    for i in range(plan.n_outputs):
        output = &plan.outputs[i]
        if i == 0:
            ndim = 0 if reduced else plan.ndim - plan.event_ndim
            for axis in range(plan.ndim):
                dims[axis] = lengths[axis] = plan.shape[axis] if axis < ndim else 1
            output.first = output.second = -1
            output.row_axes, output.row_size, output.shared = 0, 1, False
        else:
            ndim = describe_derivative(plan, output, derivatives[i - 1], lengths, dims)
        given = given_output(out, i, plan.n_outputs)
        output.aliases = False
        if given is None:
            given = gibbs_new_result(ndim, dims, result_type)
        else:
            _arrays.check_out(given, tuple([dims[axis] for axis in range(ndim)]), plan.result_single)
            note_overlaps(plan, output, given, signature, arrays, results)
        lay_out_output(plan, output, given, lengths)
        results.append(given)
    return results


cdef int describe_derivative(
    Plan* plan, Output* output, tuple wrt, int64_t* lengths, cnp.npy_intp* dims
) except -1:
    """Fill in its length along each axis of the loop and its own shape, and return its dimensions."""
    cdef int axis, i, first = wrt[0], last = wrt[len(wrt) - 1]
    if len(wrt) > 2 or not (0 <= first < plan.n_args and 0 <= last < plan.n_args):
        raise ValueError(f"there is no derivative {wrt}")
    output.first, output.second = first, last if len(wrt) == 2 else -1
    for i in range(1, <int>(output - plan.outputs)):
        if slot_of(&plan.outputs[i]) == slot_of(output):
            raise ValueError("wrt names the same derivative twice")
    plan.order = max(plan.order, <int>len(wrt))
    cdef Input* a = &plan.inputs[first]
    cdef Input* b = &plan.inputs[last]
    if a != b and (a.row_axes or b.row_axes):
        raise ValueError("a loss on rows has no mixed second derivatives")
    output.row_axes, output.row_size, output.shared = a.row_axes, a.row_size, a.shared
    for axis in range(plan.ndim):
        lengths[axis] = length_along(plan, a if length_along(plan, b, axis) == 1 else b, axis)
    for axis in range(a.row_axes):
        lengths[plan.ndim + axis] = a.dims[a.sample_ndim + axis] if a.sample_ndim + axis < a.ndim else 1
    if a == b or b.ndim == 0 or a.ndim == 0:
        a = a if a.ndim else b
        for axis in range(a.ndim):
            dims[axis] = a.dims[axis]
        return a.ndim
    cdef int ndim = max(a.ndim + a.padding, b.ndim + b.padding)
    for axis in range(ndim):
        dims[axis] = lengths[plan.ndim - ndim + axis]
    return ndim - min(a.padding, b.padding)


cdef inline bint bounds_meet(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef uintptr_t a_ends[2]
    cdef uintptr_t b_ends[2]
    byte_bounds(a, a_ends)
    byte_bounds(b, b_ends)
    return a_ends[0] < b_ends[1] and b_ends[0] < a_ends[1]


cdef void byte_bounds(cnp.ndarray array, uintptr_t* ends) noexcept:
    cdef int axis
    cdef int64_t span
    ends[0] = <uintptr_t>cnp.PyArray_BYTES(array)
    ends[1] = ends[0] + cnp.PyArray_ITEMSIZE(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        span = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        ends[span > 0] += span


cdef note_overlaps(
    Plan* plan, Output* output, cnp.ndarray given, Signature signature, list arrays, list earlier
):
    cdef int i
    for other in earlier:
        if bounds_meet(given, other):
            _arrays.check_distinct_outputs(given, other)
    for i in range(plan.n_inputs):
        if type(arrays[i]) is not float and bounds_meet(given, arrays[i]):
            if _arrays.is_same_memory(given, signature.argument(i, plan.n_args).name, arrays[i]):
                plan.overwrites_input = True
                # Only a block that has just read these very elements may overwrite them.
                in_step = plan.inputs[i].full and plan.inputs[i].row_size == output.row_size
                output.aliases = max(output.aliases, <int>(IN_STEP if in_step else OUT_OF_STEP))


cdef lay_out_output(Plan* plan, Output* output, cnp.ndarray array, int64_t* lengths):
    cdef int axis, n_axes = plan.ndim + output.row_axes
    cdef int64_t length, stride, n_elements = plan.n * output.row_size
    cdef bint trailing = True
    output.size, output.segment = cnp.PyArray_SIZE(array), 1
    for axis in range(n_axes):
        length = plan.shape[axis] if axis < plan.ndim else plan.width
        if lengths[axis] != length:
            output.segment *= length if axis < plan.ndim else 1
        elif length != 1 and output.segment != 1:
            trailing = False
    if plan.n == 0 or output.shared or output.aliases == OUT_OF_STEP or (output.first < 0 and plan.is_mean):
        output.mode = BY_CHUNK
    elif output.size == n_elements:
        output.mode = BY_ELEMENT
    else:
        output.mode = BY_SEGMENT if trailing and output.size > FEW_SUMS else BY_CHUNK

    start_view(&output.view, array)
    if output.mode != BY_CHUNK:
        for axis in range(cnp.PyArray_NDIM(array)):
            gibbs_append_axis(&output.view, cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis))
    elif plan.n:
        # The view of a chunk's sums, which are in C order.
        stride = output.size * sizeof(double)
        for axis in range(plan.ndim if output.shared else 0, n_axes):
            stride //= lengths[axis]
            length = plan.shape[axis] if axis < plan.ndim else plan.width
            gibbs_append_axis(&output.view, length, stride if lengths[axis] > 1 else 0)
    output.direct = output.mode == BY_ELEMENT and not output.aliases and is_plain(&output.view, plan.single)


cdef finish_sums(Plan* plan, list results):
    """Add the chunks' sums in order, and round them into their arrays."""
    cdef Output* output
    cdef cnp.ndarray array
    cdef gibbs_view view
    cdef double* sums
    cdef int64_t chunk, j
    cdef int i, axis
    for i in range(plan.n_outputs):
        output = &plan.outputs[i]
        if output.mode != BY_CHUNK or output.size == 0:
            continue
        sums, array = plan.partials + output.first_sum, results[i]
        for chunk in range(1, plan.n_chunks):
            for j in range(output.size):
                sums[j] += sums[chunk * plan.n_sums + j]
        if i == 0 and plan.is_mean:
            sums[0] = sums[0] / plan.total_weight if plan.total_weight else NAN
        start_view(&view, array)
        for axis in range(cnp.PyArray_NDIM(array)):
            gibbs_append_axis(&view, cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis))
        gibbs_scatter(sums, False, &view, 0, output.size)
