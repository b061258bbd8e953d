# What a block asks of a program: which outputs, with which arguments uniform, and how carefully.

cpdef enum Tier:
    FAST, CAREFUL, EXTENDED

cdef list OUTPUT_NAMES = [(), *[(i,) for i in range(GIBBS_MAX_ARGS)]]
OUTPUT_NAMES += [(j, i) for i in range(GIBBS_MAX_ARGS) for j in range(i + 1)]

# `words` has a bit for each of OUTPUT_NAMES. There is no padding, so requests compare as bytes.
ctypedef struct Request:
    uint64_t words[3]
    uint32_t uniform
    int tier


cdef inline bint has_bit(Request* request, int bit) noexcept nogil:
    return request.words[bit >> 6] >> (bit & 63) & 1


cdef inline bint same_request(Request* a, Request* b) noexcept nogil:
    return memcmp(a, b, sizeof(Request)) == 0


cdef int list_outputs(gibbs_block* block, Request* request, void** outputs) noexcept nogil:
    """Put the wanted buffers in ``outputs``, in the order of OUTPUT_NAMES, and return how many there are."""
    cdef int i, count = 0
    request.words[0] = request.words[1] = request.words[2] = 0
    request.uniform, request.tier = block.uniform, FAST
    count = want(block.value, 0, request, outputs, count)
    for i in range(block.n_args if block.order >= 1 else 0):
        count = want(block.grad[i], 1 + i, request, outputs, count)
    for i in range(gibbs_pair(block.n_args, 0) if block.order >= 2 else 0):
        count = want(block.hess[i], 1 + GIBBS_MAX_ARGS + i, request, outputs, count)
    return count


cdef inline int want(void* buffer, int bit, Request* request, void** outputs, int count) noexcept nogil:
    if buffer == NULL:
        return count
    request.words[bit >> 6] |= <uint64_t>1 << (bit & 63)
    outputs[count] = buffer
    return count + 1
