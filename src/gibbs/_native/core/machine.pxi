# The instruction set and the number of threads in use.

cdef extern from "driver/machine.h" nogil:
    bint gibbs_isa_available(int isa)
    bint gibbs_has_openmp()
    int gibbs_openmp_limit()
    int gibbs_openmp_processors()
    bint gibbs_threads_usable()
    void gibbs_guard_forks()
    double gibbs_seconds()

cdef tuple ISA_NAMES = ("baseline", "avx2", "avx512", "emulated512")
cdef int chosen_isa = 0
cdef int chosen_threads = 1
cdef int untouched_openmp_limit = 0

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


def note_openmp_default(count):
    """Record OpenMP's own default, so that only a limit that somebody set overrides ``set_threads``."""
    global untouched_openmp_limit
    untouched_openmp_limit = gibbs_openmp_processors() if count is None else count


cpdef int get_threads() noexcept nogil:
    if not gibbs_threads_usable():
        return 1
    cdef int limit = gibbs_openmp_limit()
    return chosen_threads if limit == untouched_openmp_limit else min(limit, chosen_threads)
