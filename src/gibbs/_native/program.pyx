# kernels: program
"""The kernel of a traced loss: keeps a program for each set of outputs, and runs them."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp

from gibbs._core cimport Kernel, current_isa, fail
from gibbs._native.kernels.block cimport GIBBS_MAX_ARGS, gibbs_block, gibbs_pair

include "programs/declarations.pxi"
include "programs/checked.pxi"
include "programs/requests.pxi"


cdef extern from * nogil:
    """
    #define load_acquire(from) __atomic_load_n(from, __ATOMIC_ACQUIRE)
    #define store_release(to, value) __atomic_store_n(to, value, __ATOMIC_RELEASE)
    """
    void* load_acquire(void** source)
    void store_release(void** target, void* value)


@cython.final
@cython.auto_pickle(False)
cdef class Routine:
    """A program scheduled for one request, as a link in its kernel's list."""

    cdef Request request
    cdef Program program
    cdef gibbs_schedule* schedule
    cdef void* following

    def __dealloc__(self):
        free(self.schedule)


@cython.final
@cython.auto_pickle(False)
cdef class ProgramKernel(Kernel):
    """Runs the programs of ``compiler(outputs, tier)``, compiling each when it is first needed.

    The fast program flags the samples at a kink or with a result that is not finite. The careful one computes
    those again in float64, and flags what may have overflowed for the last, whose numbers are extended.
    """

    cdef object compiler
    cdef dict programs
    cdef list routines  # owns what `newest` links, which threads read without the GIL
    cdef void* newest

    def __init__(self, compiler, double cost, bint has_float32):
        if self.programs is not None:
            raise TypeError("a kernel cannot be initialised twice")
        self.compiler = compiler
        self.programs, self.routines = {}, []
        self.takes_long_blocks = True
        self.cost = cost
        self.has_float32 = has_float32

    def count_overflows(self, args):
        """How many steps of the value at one point leave even the extended range, or its result a float's."""
        cdef Program program = self.program_for(((),), EXTENDED)
        cdef double numbers[GIBBS_MAX_ARGS]
        cdef const void* pointers[GIBBS_MAX_ARGS]
        cdef double value
        cdef void* output = &value
        cdef gibbs_evaluation evaluation
        cdef int i
        for i in range(GIBBS_MAX_ARGS):
            numbers[i] = args[i] if program.code.inputs >> i & 1 else 0
            pointers[i] = &numbers[i]
        evaluation.n = evaluation.n_flagged = evaluation.flagged[0] = 1
        evaluation.arg, evaluation.output = pointers, &output
        gibbs_run_extended[current_isa()](&program.code, &evaluation)
        if evaluation.n_flagged < 0:
            raise MemoryError
        return evaluation.n_overflows

    cdef int run(self, gibbs_block* block) noexcept nogil:
        cdef void* outputs[GIBBS_MAX_OUTPUTS]
        cdef Request request
        cdef gibbs_evaluation evaluation
        if not list_outputs(block, &request, outputs) or block.n <= 0:
            return 0
        evaluation.n = block.n
        evaluation.arg = block.arg
        evaluation.output = outputs
        if self.evaluate(block, &request, block.single, &evaluation) < 0:
            return -1
        return self.redo(block, &request, &evaluation) if evaluation.n_flagged else 0

    cdef int evaluate(
        self, gibbs_block* block, Request* request, bint single, gibbs_evaluation* evaluation
    ) noexcept nogil:
        cdef void* routine = self.find(request)
        if routine == NULL:
            if self.prepare(block, request):
                return -1
            routine = self.find(request)
        if (<Routine>routine).program.code.inputs >> block.n_args:
            return lacks_arguments(block)
        if request.tier == EXTENDED:
            gibbs_run_extended[block.isa](&(<Routine>routine).program.code, evaluation)
        else:
            gibbs_run_schedule[block.isa][single]((<Routine>routine).schedule, evaluation)
        return out_of_memory(block) if evaluation.n_flagged < 0 else 0

    cdef void* find(self, Request* request) noexcept nogil:
        cdef void* routine = load_acquire(&self.newest)
        while routine != NULL and not same_request(&(<Routine>routine).request, request):
            routine = (<Routine>routine).following
        return routine

    # Apart from its caller, which would otherwise take the GIL on every return to clean up after it.
    cdef int prepare(self, gibbs_block* block, Request* request) noexcept with gil:
        try:
            return 0 if self.find(request) != NULL else self.compile(request)
        except BaseException as error:
            return fail(block, error)

    cdef int compile(self, Request* request) except -1:
        wanted = tuple([name for bit, name in enumerate(OUTPUT_NAMES) if has_bit(request, bit)])
        cdef Routine routine = Routine()
        routine.program = self.program_for(wanted, request.tier)
        routine.request = request[0]
        routine.schedule = gibbs_schedule_program(&routine.program.code, request.uniform)
        if routine.schedule == NULL:
            raise MemoryError
        self.routines.append(routine)
        routine.following = self.newest
        store_release(&self.newest, <void*>routine)
        return 0

    cdef Program program_for(self, tuple wanted, int tier):
        cdef Program program = self.programs.get((wanted, tier))
        if program is None:
            program = self.compiler(wanted, tier)
            if program is None or program.code.n_outputs != len(wanted):
                raise ValueError("invalid program: it lacks the outputs that were asked for")
            self.programs[wanted, tier] = program
        return program

    cdef int redo(self, gibbs_block* block, Request* request, gibbs_evaluation* fast) noexcept nogil:
        """Gather the flagged samples, run the slower programs on them, and put their results in place."""
        cdef const void* args[GIBBS_MAX_ARGS]
        cdef void* outputs[GIBBS_MAX_OUTPUTS]
        cdef int places[GIBBS_LONG_BLOCK + 1]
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
        careful.arg = args
        careful.output = outputs
        request.tier = CAREFUL
        cdef int status = self.evaluate(block, request, False, &careful)
        if status == 0 and careful.n_flagged:
            request.tier = EXTENDED
            status = self.evaluate(block, request, False, &careful)
        for k in range(n_outputs if status == 0 else 0):
            for i in range(n):
                if block.single:
                    (<float*>fast.output[k])[places[i]] = <float>(<double*>outputs[k])[i]
                else:
                    (<double*>fast.output[k])[places[i]] = (<double*>outputs[k])[i]
        free(memory)
        return status


cdef inline double read(const void* buffer, int64_t i, bint single) noexcept nogil:
    return (<const float*>buffer)[i] if single else (<const double*>buffer)[i]


cdef int out_of_memory(gibbs_block* block) noexcept with gil:
    return fail(block, MemoryError("no memory for the workspace of a traced loss"))


cdef int lacks_arguments(gibbs_block* block) noexcept with gil:
    return fail(block, ValueError("the program reads more arguments than it was given"))
