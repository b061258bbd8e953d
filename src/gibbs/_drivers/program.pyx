# kernels: program
"""The kernel of a traced loss: checks its programs, keeps one for each set of outputs, and runs them."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp

from gibbs._core cimport Kernel, fail
from gibbs._kernels.block cimport GIBBS_BLOCK, GIBBS_MAX_ARGS, gibbs_block, gibbs_pair


cdef extern from "program/program.h" nogil:
    enum:
        OP_input, OP_constant, OP_COUNT, OP_FIRST_WATCH, GIBBS_MAX_OUTPUTS

    const char* gibbs_operation_names[]
    const int gibbs_operation_arities[]

    ctypedef struct gibbs_instruction:
        int32_t op
        int32_t operand[3]
        int32_t tile
        int32_t output
        int32_t position
        uint32_t inputs
        double constant

    ctypedef struct gibbs_program:
        int32_t n_instructions
        int32_t n_outputs
        int32_t n_tiles
        uint32_t inputs
        const gibbs_instruction* instructions
        int32_t outputs[GIBBS_MAX_OUTPUTS]

    ctypedef struct gibbs_evaluation:
        int64_t n
        uint32_t uniform
        const void** arg
        void** output
        int64_t n_flagged
        uint8_t flagged[GIBBS_BLOCK]

    ctypedef void (*program_runner)(const gibbs_program*, gibbs_evaluation*) noexcept nogil
    program_runner gibbs_run_program[][2]


cdef extern from * nogil:
    """
    #define load_acquire(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
    #define store_release(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
    """
    void* load_acquire(void** source)
    void store_release(void** target, void* value)


MAX_INSTRUCTIONS = 1_000_000
cdef dict CODES = {gibbs_operation_names[code].decode(): code for code in range(OP_COUNT)}

# Which outputs a block wants, a bit for each of OUTPUT_NAMES, and whether from the careful program.
ctypedef struct Request:
    uint64_t words[3]
    bint careful


@cython.final
@cython.auto_pickle(False)
cdef class Program:
    """Checked straight-line code.

    Each instruction is ``("input", position)``, ``("constant", value)`` or ``(operation, *earlier indices)``,
    and ``outputs`` are indices. Storage is assigned here, so no caller can name an address.
    """

    cdef gibbs_program code
    cdef gibbs_instruction* instructions
    # Set by the kernel that keeps it in its list.
    cdef Request request
    cdef void* following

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
            if self.instructions[<int>output].output < 0:
                self.instructions[<int>output].output = self.code.n_outputs
            self.code.outputs[self.code.n_outputs] = output
            self.code.n_outputs += 1
        self.assign_tiles()

    def __dealloc__(self):
        PyMem_Free(self.instructions)

    def __len__(self):
        return self.code.n_instructions

    cdef bint is_value(self, index) except -1:
        return (
            type(index) is int
            and 0 <= index < self.code.n_instructions
            and self.instructions[<int>index].op < OP_FIRST_WATCH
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
        step.output = -1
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
        for k in range(3):
            if k >= arity:
                step.operand[k] = step.operand[0] if arity else self.code.n_instructions
            elif self.is_value(instruction[1 + k]):
                step.operand[k] = instruction[1 + k]
                step.inputs |= self.instructions[step.operand[k]].inputs
            else:
                return False
        self.code.n_instructions += 1
        return True

    cdef int assign_tiles(self) except -1:
        """Give each intermediate value a tile, reusing those whose values have had their last use."""
        cdef gibbs_instruction* step
        cdef int i, k, operand
        cdef list last_use = list(range(self.code.n_instructions)), spare = []
        for i in range(self.code.n_instructions):
            for k in range(3):
                last_use[self.instructions[i].operand[k]] = i
        for i in range(self.code.n_instructions):
            step = &self.instructions[i]
            for k in range(3):
                operand = step.operand[k]
                if operand != i and last_use[operand] == i and self.needs_tile(operand):
                    spare.append(self.instructions[operand].tile)
                    last_use[operand] = -1
            if self.needs_tile(i):
                if not spare:
                    spare.append(self.code.n_tiles)
                    self.code.n_tiles += 1
                step.tile = spare.pop()
        return 0

    cdef bint needs_tile(self, int i) noexcept:
        cdef gibbs_instruction* step = &self.instructions[i]
        return step.inputs != 0 and step.output < 0 and step.op != OP_input and step.op < OP_FIRST_WATCH


@cython.final
@cython.auto_pickle(False)
cdef class ProgramKernel(Kernel):
    """Runs ``compiler(outputs, careful)``'s programs, compiling each when it is first needed.

    The fast program flags the samples at a kink or with a result that is not finite. The careful one then
    computes those again, in float64.
    """

    cdef object compiler
    cdef list programs  # owns what `newest` links, which threads read without the GIL
    cdef void* newest

    def __init__(self, compiler, double cost, bint has_float32):
        if self.programs is not None:
            raise TypeError("a kernel cannot be initialised twice")
        self.compiler = compiler
        self.programs = []
        self.cost = cost
        self.has_float32 = has_float32

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef void* outputs[GIBBS_MAX_OUTPUTS]
        cdef Request request
        cdef gibbs_evaluation evaluation
        if not list_outputs(block, &request, outputs) or block.n <= 0:
            return 0
        evaluation.n = block.n
        evaluation.uniform = block.uniform
        evaluation.arg = block.arg
        evaluation.output = outputs
        if self.evaluate(block, &request, block.single, &evaluation) < 0:
            return -1
        return self.redo(block, &request, &evaluation) if evaluation.n_flagged else 0

    cdef int evaluate(
        self, gibbs_block* block, Request* request, bint single, gibbs_evaluation* evaluation
    ) noexcept nogil:
        cdef void* program = self.find(request)
        if program == NULL:
            if self.prepare(block, request):
                return -1
            program = self.find(request)
        if (<Program>program).code.inputs >> block.n_args:
            return lacks_arguments(block)
        gibbs_run_program[block.isa][single](&(<Program>program).code, evaluation)
        return out_of_memory(block) if evaluation.n_flagged < 0 else 0

    cdef void* find(self, Request* request) noexcept nogil:
        cdef void* program = load_acquire(&self.newest)
        while program != NULL and not same_request(&(<Program>program).request, request):
            program = (<Program>program).following
        return program

    # Apart from its caller, which would otherwise take the GIL on every return to clean up after it.
    cdef int prepare(self, gibbs_block* block, Request* request) noexcept with gil:
        try:
            return 0 if self.find(request) != NULL else self.compile(request)
        except BaseException as error:
            return fail(block, error)

    cdef int compile(self, Request* request) except -1:
        wanted = [name for bit, name in enumerate(OUTPUT_NAMES) if has_bit(request, bit)]
        cdef Program program = self.compiler(wanted, bool(request.careful))
        if program is None or program.code.n_outputs != len(wanted) or any(program.request.words):
            raise ValueError("invalid program: it is in use, or lacks the outputs that were asked for")
        program.request = request[0]
        self.programs.append(program)
        program.following = self.newest
        store_release(&self.newest, <void*>program)
        return 0

    cdef int redo(self, gibbs_block* block, Request* request, gibbs_evaluation* fast) noexcept nogil:
        """Gather the flagged samples, run the careful program on them, and put its results in place."""
        cdef const void* args[GIBBS_MAX_ARGS]
        cdef void* outputs[GIBBS_MAX_OUTPUTS]
        cdef int places[GIBBS_BLOCK + 1]
        cdef gibbs_evaluation careful
        cdef int64_t i, n = 0
        cdef int k, n_outputs = list_outputs(block, request, outputs)
        for i in range(block.n):
            places[n] = i
            n += fast.flagged[i]
        cdef double* memory = <double*>malloc((block.n_args + n_outputs) * n * sizeof(double))
        if memory == NULL:
            return out_of_memory(block)
        for k in range(block.n_args):
            args[k] = memory + k * n
            for i in range(n if block.arg[k] != NULL else 0):
                memory[k * n + i] = read(block.arg[k], places[i], block.single)
        for k in range(n_outputs):
            outputs[k] = memory + (block.n_args + k) * n
        careful.n = n
        careful.uniform = block.uniform
        careful.arg = args
        careful.output = outputs
        request.careful = True
        cdef int status = self.evaluate(block, request, False, &careful)
        for k in range(n_outputs if status == 0 else 0):
            for i in range(n):
                if block.single:
                    (<float*>fast.output[k])[places[i]] = <float>(<double*>outputs[k])[i]
                else:
                    (<double*>fast.output[k])[places[i]] = (<double*>outputs[k])[i]
        free(memory)
        return status


cdef list OUTPUT_NAMES = [(), *[(i,) for i in range(GIBBS_MAX_ARGS)]]
OUTPUT_NAMES += [(j, i) for i in range(GIBBS_MAX_ARGS) for j in range(i + 1)]


cdef inline double read(const void* buffer, int64_t i, bint single) noexcept nogil:
    return (<const float*>buffer)[i] if single else (<const double*>buffer)[i]


cdef inline bint has_bit(Request* request, int bit) noexcept nogil:
    return request.words[bit >> 6] >> (bit & 63) & 1


cdef inline bint same_request(Request* a, Request* b) noexcept nogil:
    return a.careful == b.careful and memcmp(a.words, b.words, sizeof(a.words)) == 0


cdef int list_outputs(gibbs_block* block, Request* request, void** outputs) noexcept nogil:
    """Put the wanted buffers in ``outputs``, in the order of OUTPUT_NAMES, and return how many there are."""
    cdef int i, count = 0
    request.words[0] = request.words[1] = request.words[2] = 0
    request.careful = False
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


cdef int out_of_memory(gibbs_block* block) noexcept with gil:
    return fail(block, MemoryError("no memory for the workspace of a traced loss"))


cdef int lacks_arguments(gibbs_block* block) noexcept with gil:
    return fail(block, ValueError("the program reads more arguments than it was given"))
