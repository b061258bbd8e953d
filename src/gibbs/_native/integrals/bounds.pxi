# An expression's interval bounds: the checked program, for the integrator and for arrays of boxes.

BOUNDED = {bound_names[code].decode(): code for code in range(BOUND_COUNT)}


@cython.final
@cython.auto_pickle(False)
cdef class Bounds:
    """Takes ``("input", position)``, ``("constant", value)`` and ``(operation, *earlier indices)``."""

    cdef bound_program program
    cdef int n_args

    def __cinit__(self, list instructions not None):
        cdef int count = len(instructions), i, k
        cdef bound_instruction* steps = <bound_instruction*>calloc(count, sizeof(bound_instruction))
        self.program = bound_program(steps, count, 0)
        if steps == NULL or not instructions:
            raise MemoryError if instructions else ValueError("invalid bounds: there is no instruction")
        for i, (op, *operands) in enumerate(instructions):
            steps[i].op = BOUNDED[op]
            if op == "constant":
                (steps[i].constant,) = operands
            elif len(operands) != max(bound_arities[steps[i].op], 1) or not all(
                [0 <= x < (GIBBS_MAX_ARGS if op == "input" else i) for x in operands]
            ):
                raise ValueError(f"invalid bounds: instruction {i} is {instructions[i]!r}")
            elif op == "input":
                steps[i].operand[0], steps[i].inputs = operands[0], 1 << operands[0]
                self.n_args = max(self.n_args, operands[0] + 1)
            for k in range(bound_arities[steps[i].op]):
                steps[i].operand[k] = operands[k]
                steps[i].inputs |= steps[steps[i].operand[k]].inputs
            self.program.n_hoisted += self.program.n_hoisted == i and not steps[i].inputs & 1 << GIBBS_Y

    def __dealloc__(self):
        free(<void*>self.program.instructions)

    def enclose(self, const double[:, :] low, const double[:, :] high, int along):
        """For boxes with a row for each argument: the rows of results that bounds.h lists.

        Unless ``along`` is y, one kink or jump that an integral over y would smooth is let pass.
        """
        cdef Py_ssize_t n = low.shape[1], start, i, k
        cdef bound_query query
        cdef int isa = current_isa()
        if not (max(self.n_args, along + 1) <= low.shape[0] <= GIBBS_MAX_ARGS and along >= 0):
            raise ValueError(f"{low.shape[0]} arguments do not fit these bounds along {along}")
        if high.shape[0] != low.shape[0] or high.shape[1] != n:
            raise ValueError("low and high must have one shape")
        cdef double[:, ::1] results = np.empty((7, n))
        cdef char[::1] workspace = bytearray(self.program.n_instructions * BOUND_BYTES + 64)
        memset(&query, 0, sizeof(query))
        query.along, query.branches = along, BOUND_NO_BRANCH if along == GIBBS_Y else BOUND_ONE_BRANCH
        cdef double* found[7]
        found[:] = [query.least, query.greatest, query.start, query.end, query.bend, query.slack, query.rough]
        for start in range(0, n, BOUND_PIECES):
            for i in range(min(BOUND_PIECES, n - start)):
                for k in range(low.shape[0]):
                    query.low[k][i], query.high[k][i] = low[k, start + i], high[k, start + i]
            bound_enclose[isa](&self.program, &query, &workspace[0])
            for i in range(min(BOUND_PIECES, n - start)):
                for k in range(7):
                    results[k, start + i] = found[k][i]
        return np.asarray(results)
