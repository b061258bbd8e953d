# log Z of a residual loss on an interval, as the difference of two tails.

cdef inline double at(const void* row, int i) noexcept nogil:
    return (<const double*>row)[i]


# An end's block holds z = (f - end) / scale in the place of f. This is dz/df or dz/dscale, and 1 for a shape.
cdef inline double chain(const gibbs_block* end, int which, int i, double inverse) noexcept nogil:
    if which >= GIBBS_SHAPE:
        return 1
    return inverse if which == GIBBS_F else -at(end.arg[GIBBS_F], i) * inverse


cdef inline int in_z(int which) noexcept nogil:
    return which if which >= GIBBS_SHAPE else GIBBS_F


cdef inline double slope(const gibbs_block* end, int which, int i, double inverse) noexcept nogil:
    return at(end.grad[in_z(which)], i) * chain(end, which, i, inverse)


cdef inline double curvature(const gibbs_block* end, int a, int b, int i, double inverse) noexcept nogil:
    """For a >= b."""
    cdef double found = at(end.hess[gibbs_pair(in_z(a), in_z(b))], i)
    found *= chain(end, a, i, inverse) * chain(end, b, i, inverse)
    if a == GIBBS_SCALE:
        found -= (1 + (b == GIBBS_SCALE)) * slope(end, b, i, inverse) * inverse
    return found


@cython.final
cdef class TailDifference(Kernel):
    """log Z between two ends, with derivatives in f, the scale and the arguments ``shapes``.

    ``tail`` is log Z at scale 1 on the half-line from 0 that points as from ``near`` to ``far``. The
    result is NaN where that is, where f is closer to ``far``, and where the interval has less than
    ``least_share`` of the tail's mass.
    """

    cdef Kernel tail
    cdef double near, far, least_share
    cdef uint32_t known
    cdef Py_ssize_t rows

    def __init__(self, Kernel tail not None, double near, double far, shapes, double least_share):
        self.tail, self.near, self.far, self.least_share = tail, near, far, least_share
        self.known = sum([1 << which for which in {GIBBS_F, *shapes}])
        make_room(self, tail)
        self.rows = make_rows(self, 2 + (len(shapes) + 2) * (len(shapes) + 3))
        self.cost = 2 * tail.cost + 10

    cdef bint knows(self, int which) noexcept nogil:
        return which < 0 or (which != GIBBS_Y and self.known >> in_z(which) & 1)

    cdef double* read_end(
        self, gibbs_block* end, const gibbs_block* block, double y, double* row
    ) noexcept nogil:
        """Returns the first row of scratch that is still free, or NULL after a failure."""
        cdef double middle = self.near / 2 + self.far / 2, f
        cdef bint is_lower = self.near > self.far
        cdef int a, b, i
        set_up(end, block, GIBBS_LOG_PARTITION, block.scratch)
        for i in range(block.n):
            f = at(block.arg[GIBBS_F], i)
            row[i] = (f - y) / at(block.arg[GIBBS_SCALE], i) if (f > middle) == is_lower else NAN
        end.arg[GIBBS_F], end.value, end.uniform, end.order = row, row + GIBBS_BLOCK, 0, block.order
        row += 2 * GIBBS_BLOCK
        for a in range(block.n_args if block.order else 0):
            if self.known >> a & 1:
                end.grad[a], row = row, row + GIBBS_BLOCK
                for b in range(a + 1 if block.order == 2 else 0):
                    if self.known >> b & 1:
                        end.hess[gibbs_pair(a, b)], row = row, row + GIBBS_BLOCK
        return NULL if self.tail.run(end) else row

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef Output outputs[MOST_OUTPUTS + 1]
        cdef gibbs_block near, far
        cdef int n_outputs = list_outputs(block, outputs), a, b, i, k
        cdef bint is_bounded = not isinf(self.far)
        cdef double ratio = 0, odds, scale, inverse, found, gap
        for k in range(n_outputs):
            if not (self.knows(outputs[k].first) and self.knows(outputs[k].second)):
                return give_up(block, outputs, n_outputs)
        cdef double* row = self.read_end(&near, block, self.near, <double*>(<char*>block.scratch + self.rows))
        if row == NULL or (is_bounded and self.read_end(&far, block, self.far, row) == NULL):
            return -1
        give_up(block, outputs, n_outputs)
        for i in range(block.n):
            if isnan(at(near.value, i)):
                continue
            if is_bounded:
                ratio = exp(at(far.value, i) - at(near.value, i))
            if not 1 - ratio >= self.least_share:
                continue
            scale = at(block.arg[GIBBS_SCALE], i)
            inverse, odds = 1 / scale, ratio / (1 - ratio)
            for k in range(n_outputs):
                a, b = outputs[k].first, outputs[k].second
                if a < 0:
                    found = at(near.value, i) + log(scale) + (log1p(-ratio) if odds else 0)
                elif b < 0:
                    found = slope(&near, a, i, inverse)
                    if odds:
                        found += odds * (found - slope(&far, a, i, inverse))
                    found += inverse if a == GIBBS_SCALE else 0
                else:
                    found = curvature(&near, a, b, i, inverse)
                    if odds:
                        gap = slope(&near, a, i, inverse) - slope(&far, a, i, inverse)
                        gap *= slope(&near, b, i, inverse) - slope(&far, b, i, inverse)
                        found += odds * (found - curvature(&far, a, b, i, inverse) - (1 + odds) * gap)
                    found -= inverse * inverse if a == b == GIBBS_SCALE else 0
                (<double*>outputs[k].memory)[i] = found
        return 0
