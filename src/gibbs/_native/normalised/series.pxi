# log Z from Chebyshev series, and the chain of kernels that fills their gaps.

# A run of terms that adds less than this is rounding, which would cost time for nothing.
cdef double NEGLIGIBLE = 3e-14


cdef int give_up(const gibbs_block* block, Output* outputs, int n_outputs) noexcept nogil:
    cdef int i, k
    for k in range(n_outputs):
        for i in range(block.n):
            (<double*>outputs[k].memory)[i] = NAN
    return 0


@cython.final
cdef class Patched(Kernel):
    """The first of ``kernels``, and then each of the others for the samples that are still NaN.

    The share of the samples that reaches the last is expected to be ``missed``.
    """

    cdef Kernel first, rest
    cdef Py_ssize_t rest_scratch

    def __init__(self, kernels, double missed=0):
        self.first = kernels[0]
        make_room(self, self.first)
        self.cost = self.first.cost
        if len(kernels) > 1:
            self.rest = Patched(kernels[1:])
            self.rest_scratch = make_room(self, self.rest)
            self.cost += missed * kernels[len(kernels) - 1].cost

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef Output outputs[MOST_OUTPUTS + 1]
        cdef int missed[GIBBS_BLOCK]
        cdef int any_missed = False, n_missed = 0, status = self.first.run(block), i
        if status or self.rest is None or not list_outputs(block, outputs):
            return status
        cdef const double* found = <double*>outputs[0].memory
        gibbs_any_nan[block.isa](found, block.n, &any_missed)
        if not any_missed:
            return 0
        for i in range(block.n):
            missed[n_missed] = i
            n_missed += isnan(found[i]) != 0
        cdef gibbs_block inner = block[0]
        inner.scratch = <char*>block.scratch + self.rest_scratch
        return run_chosen(self.rest, &inner, missed, n_missed)


@cython.final
cdef class Interpolant(Kernel):
    """log Z and some derivatives, from Chebyshev series on ``boxes`` of the arguments ``axes``.

    ``boxes`` has shape (boxes, axes, 2), and ``series`` (boxes, outputs, terms, terms, …). An output lists
    the arguments that it is a derivative in. All is NaN outside the boxes, and in a block that asks for more.
    """

    cdef int n_axes, n_terms
    cdef int axes[MOST_AXES]
    cdef int rows[GIBBS_MAX_ARGS + 1][GIBBS_MAX_ARGS + 1]  # by `first` + 1 and `second` + 1 of an Output
    # All the boxes' ends cut each axis into cells, and `grid` has the box of each product of cells, or -1.
    cdef series_cells cells[MOST_AXES]
    cdef int n_cells[MOST_AXES]
    cdef list edges, places
    cdef const int[::1] grid
    cdef const double[:, :, ::1] boxes, series
    cdef const uint8_t[:, ::1] lengths

    def __init__(self, axes, boxes, outputs, series):
        self.n_axes, self.n_terms = len(axes), series.shape[series.ndim - 1]
        shapes = (len(boxes), self.n_axes, 2), (len(boxes), len(outputs), *[self.n_terms] * self.n_axes)
        if (boxes.shape, series.shape) != shapes or not (
            0 < self.n_axes <= MOST_AXES and 1 < self.n_terms <= MOST_TERMS and len(boxes)
        ):
            raise ValueError(f"series of shape {series.shape} do not fit boxes of shape {boxes.shape}")
        memset(self.rows, -1, sizeof(self.rows))
        for row, output in enumerate(outputs):
            first, second = [*sorted(output, reverse=True), -1, -1][:2]
            self.rows[first + 1][second + 1] = row
        self.edges, self.places = [], []
        spans = [self.cut_axis(a, which, boxes[:, a]) for a, which in enumerate(axes)]
        grid = np.full([len(edges) - 1 for edges in self.edges], -1, np.intc)
        for box, span in enumerate(zip(*spans)):
            grid[tuple([slice(*ends) for ends in span])] = box
        self.grid = grid.ravel()
        fibres = series.reshape(len(boxes), -1, self.n_terms)
        rest = np.abs(fibres[:, :, ::-1]).cumsum(2)
        lengths = (rest >= NEGLIGIBLE / self.n_terms ** ((self.n_axes - 1) / 2)).sum(2, dtype=np.uint8)
        if self.n_axes == 1:
            # By output, term and cell, so that each lane can look up its own.
            table = np.zeros((len(outputs), self.n_terms, self.cells[0].width))
            table[:, :, :len(grid)] = fibres[grid].transpose(1, 2, 0)
            self.places[0][1, :len(grid)][grid < 0] = NAN
            self.series, self.lengths = table, lengths.max(0, keepdims=True)
        else:
            self.boxes, self.series = np.ascontiguousarray(boxes), np.ascontiguousarray(fibres)
            self.lengths = np.ascontiguousarray(lengths)
            self.scratch_bytes = (len(boxes) + 1) * sizeof(int)
        self.cost = 4 * 8 ** (self.n_axes - 1)

    cdef list cut_axis(self, int a, int which, ends):
        """Returns the range of cells that each box spans."""
        edges = np.array(sorted(set(ends.ravel().tolist())))
        cdef int n_cells = len(edges) - 1, span = 1 << (len(edges) - 2).bit_length()
        places = np.full((2, max(span, <int>LEAST_WIDTH)), NAN)
        places[0, :n_cells] = edges[:n_cells]
        places[1, :n_cells] = 2 / (edges[1:] - edges[:n_cells])
        cdef const double[:, ::1] view = places
        self.edges.append(edges)
        self.places.append(places)
        self.axes[a], self.n_cells[a] = which, n_cells
        self.cells[a] = series_cells(&view[0, 0], &view[1, 0], edges[n_cells], view.shape[1], span // 2)
        return edges.searchsorted(ends).tolist()

    def covers(self, ranges):
        """Whether the boxes have no gap, and enclose these least and greatest values of each argument."""
        cdef int a
        for a in range(self.n_axes):
            least, greatest = ranges[self.axes[a]]
            if least < self.cells[a].low[0] or greatest > self.cells[a].high:
                return False
        return bool(np.asarray(self.grid).min() >= 0)

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef Output outputs[MOST_OUTPUTS + 1]
        cdef int rows[MOST_OUTPUTS + 1]
        cdef uint64_t cell[GIBBS_BLOCK]
        cdef double t[GIBBS_BLOCK]
        cdef int n_outputs = list_outputs(block, outputs), k
        for k in range(n_outputs):
            rows[k] = self.rows[outputs[k].first + 1][outputs[k].second + 1]
            if rows[k] < 0:
                return give_up(block, outputs, n_outputs)
        if self.n_axes > 1:
            return self.run_by_box(block, outputs, rows, n_outputs)
        gibbs_locate[block.isa](self.cells, <double*>block.arg[self.axes[0]], block.n, cell, t)
        for k in range(n_outputs):
            gibbs_sum_series[block.isa](
                &self.series[rows[k], 0, 0], self.lengths[0, rows[k]], self.cells[0].width, cell, t, block.n,
                <double*>outputs[k].memory,
            )
        return 0

    cdef int run_by_box(self, gibbs_block* block, Output* outputs, int* rows, int n_outputs) noexcept nogil:
        """A counting sort brings together the samples that share their terms."""
        cdef uint64_t cell[GIBBS_BLOCK]
        cdef double t[GIBBS_BLOCK]
        cdef int box[GIBBS_BLOCK]
        cdef int order[GIBBS_BLOCK]
        cdef double* out[MOST_OUTPUTS + 1]
        cdef int* ends = <int*>block.scratch
        cdef int n_boxes = self.boxes.shape[0], start = 0, a, i, k
        cdef tensor_series tensor
        memset(box, 0, sizeof(box))
        memset(ends, 0, (n_boxes + 1) * sizeof(int))
        for a in range(self.n_axes):
            tensor.x[a] = <double*>block.arg[self.axes[a]]
            gibbs_locate[block.isa](&self.cells[a], tensor.x[a], block.n, cell, t)
            for i in range(block.n):
                box[i] = -1 if box[i] < 0 or isnan(t[i]) else box[i] * self.n_cells[a] + <int>cell[i]
        for i in range(block.n):
            box[i] = -1 if box[i] < 0 else self.grid[box[i]]
            ends[box[i] + 1] += box[i] >= 0
        for k in range(n_boxes):
            ends[k + 1] += ends[k]
        for i in range(block.n):
            if box[i] >= 0:
                order[ends[box[i]]] = i
                ends[box[i]] += 1
        if ends[n_boxes] < block.n:
            give_up(block, outputs, n_outputs)
        for k in range(n_outputs):
            out[k] = <double*>outputs[k].memory
        tensor.n_axes, tensor.n_terms, tensor.n_outputs = self.n_axes, self.n_terms, n_outputs
        tensor.rows, tensor.out = rows, out
        for k in range(n_boxes):
            tensor.box, tensor.terms = &self.boxes[k, 0, 0], &self.series[k, 0, 0]
            tensor.lengths = &self.lengths[k, 0]
            gibbs_sum_tensors[block.isa](&tensor, order + start, ends[k] - start)
            start = ends[k]
        return 0
