# The instruction set and the number of threads in use.

cdef extern from "driver/machine.h" nogil:
    enum: GIBBS_THREAD_NANOSECONDS
    bint gibbs_isa_available(int isa)
    bint gibbs_has_openmp()
    int* gibbs_thread_limit()
    bint gibbs_threads_usable()
    void gibbs_guard_forks()
    void gibbs_add_bound_cpu(int cpu)
    void gibbs_parallel(Task task, void* context, int64_t n, int threads, bint dynamic)
    double gibbs_seconds()

cdef tuple ISA_NAMES = ("baseline", "avx2", "avx512", "emulated512")
cdef int chosen_isa = 0
cdef int chosen_threads = 1

gibbs_guard_forks()


cdef int current_isa() noexcept nogil:
    return chosen_isa


def available_isas():
    return [ISA_NAMES[isa] for isa in range(GIBBS_ISA_COUNT) if gibbs_isa_available(isa)]


def get_isa():
    return ISA_NAMES[chosen_isa]


def set_isa(name):
    global chosen_isa
    if name not in available_isas():
        raise ValueError(f"instruction set must be one of {available_isas()} here; got {name!r}")
    chosen_isa = ISA_NAMES.index(name)


def has_openmp():
    return gibbs_has_openmp()


def set_threads(int count):
    global chosen_threads
    chosen_threads = count


def get_thread_limit():
    return gibbs_thread_limit()[0]


def set_thread_limit(int count):
    gibbs_thread_limit()[0] = count


def add_bound_cpu(int cpu):
    gibbs_add_bound_cpu(cpu)


cpdef int get_threads() noexcept nogil:
    if not gibbs_threads_usable():
        return 1
    return min(chosen_threads, gibbs_thread_limit()[0] or chosen_threads)


cdef void run_tasks(Task task, void* context, int64_t n) noexcept nogil:
    """Threads for other modules. If one of them linked to OpenMP, it might get another runtime than this."""
    gibbs_parallel(task, context, n, <int>min(n, get_threads()), False)
