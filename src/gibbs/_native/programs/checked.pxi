# Checks instructions before C sees them.

MAX_INSTRUCTIONS = 1_000_000
cdef dict CODES = {gibbs_operation_names[code].decode(): code for code in range(OP_COUNT)}


@cython.final
@cython.auto_pickle(False)
cdef class Program:
    """Checked straight-line code.

    Each instruction is ``("input", position)``, ``("constant", value)`` or ``(operation, *earlier indices)``,
    and ``outputs`` are indices. The scheduler assigns the storage, so no caller can name an address.
    """

    cdef gibbs_program code
    cdef gibbs_instruction* instructions

    def __cinit__(self, instructions, outputs):
        instructions, outputs = tuple(instructions), tuple(outputs)
        if not 0 < len(instructions) <= MAX_INSTRUCTIONS or not 0 < len(outputs) <= GIBBS_MAX_OUTPUTS:
            raise ValueError(f"invalid program: {len(instructions)} instructions and {len(outputs)} outputs")
        self.instructions = <gibbs_instruction*>PyMem_Calloc(len(instructions), sizeof(gibbs_instruction))
        if self.instructions == NULL:
            raise MemoryError
        self.code.instructions = self.instructions
        for instruction in instructions:
            if not self.append(instruction):
                raise ValueError(f"invalid program: instruction {len(self)} is {instruction!r}")
        for output in outputs:
            if not self.is_value(output):
                raise ValueError(f"invalid program: an output is {output!r}")
            self.code.outputs[self.code.n_outputs] = output
            self.code.n_outputs += 1

    def __dealloc__(self):
        PyMem_Free(self.instructions)

    def __len__(self):
        return self.code.n_instructions

    cdef bint is_value(self, index) except -1:
        return (
            type(index) is int
            and 0 <= index < self.code.n_instructions
            and self.instructions[<int>index].op < OP_FIRST_TRAP
        )

    cdef bint append(self, instruction) except -1:
        cdef gibbs_instruction* step = &self.instructions[self.code.n_instructions]
        cdef int k, arity
        if type(instruction) is not tuple or len(instruction) < 2 or type(instruction[0]) is not str:
            return False
        step.op = CODES.get(instruction[0], -1)
        if step.op < 0:
            return False
        arity = gibbs_operation_arities[step.op]
        if len(instruction) != 1 + max(arity, 1):
            return False
        if step.op == OP_constant:
            if type(instruction[1]) is not float:
                return False
            step.constant = instruction[1]
        elif step.op == OP_input:
            if type(instruction[1]) is not int or not 0 <= instruction[1] < GIBBS_MAX_ARGS:
                return False
            step.position = instruction[1]
            step.inputs = 1u << step.position
            self.code.inputs |= step.inputs
        for k in range(arity):
            if not self.is_value(instruction[1 + k]):
                return False
            step.operand[k] = instruction[1 + k]
            step.inputs |= self.instructions[step.operand[k]].inputs
        self.code.n_instructions += 1
        return True
