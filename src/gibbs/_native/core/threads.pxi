# Runs a Plan: threads take chunks of blocks, and stop at a failure or at Ctrl-C.

cdef enum:
    # Below these amounts of work, releasing the GIL and looking for Ctrl-C cost more than they give.
    RELEASE_NANOSECONDS = 5_000
    POLL_NANOSECONDS = 20_000
    # Above these, for the call or for an element, threads take chunks as they come free.
    BALANCE_NANOSECONDS = 20_000_000
    BALANCE_COST = 10

cdef double SIGNAL_SECONDS = 0.1


cdef int record_failure(Worker* worker, int64_t position, object error) noexcept:
    cdef list failures = <list>worker.plan.failures
    failures.append((position, len(failures), error))
    if position < worker.progress.failed_at:
        worker.progress.failed_at = position
    return -1


cdef int fail(gibbs_block* block, object error) noexcept:
    return record_failure(<Worker*>block.call, (<Worker*>block.call).start, error)


cdef bint interrupted(gibbs_block* block) noexcept nogil:
    cdef Worker* worker = <Worker*>block.call
    cdef double now
    if worker.is_caller:
        now = gibbs_seconds()
        if worker.next_signal_check == 0:
            worker.next_signal_check = now + SIGNAL_SECONDS
        elif now > worker.next_signal_check:
            worker.next_signal_check = now + SIGNAL_SECONDS
            with gil:
                try:
                    PyErr_CheckSignals()
                except BaseException as error:
                    record_failure(worker, -1, error)
    return worker.progress.failed_at < worker.start


cdef struct Team:
    char* workers
    int64_t worker_bytes


cdef void run_chunk(void* team, int64_t chunk, int thread) noexcept nogil:
    cdef Worker* worker = <Worker*>((<Team*>team).workers + thread * (<Team*>team).worker_bytes)
    cdef Plan* plan = worker.plan
    cdef int64_t end = min((chunk + 1) * plan.chunk_rows, plan.n)
    cdef double block_nanoseconds = plan.nanoseconds * plan.block_rows / plan.n
    if not worker.started:
        start_worker(worker)
    worker.start = chunk * plan.chunk_rows
    while worker.start < end and worker.start < worker.progress.failed_at:
        worker.block.start, worker.block.n = worker.start, min(plan.block_rows, end - worker.start)
        if run_block(worker, chunk):
            if worker.progress.failed_at == INT64_MAX:
                with gil:
                    fail(&worker.block, RuntimeError("a kernel failed without giving a reason"))
            return
        worker.unpolled_nanoseconds += block_nanoseconds
        if worker.unpolled_nanoseconds > POLL_NANOSECONDS or (<Kernel>plan.kernel).needs_gil:
            worker.unpolled_nanoseconds = 0
            interrupted(&worker.block)
        worker.start += plan.block_rows


cdef int run_plan(Plan* plan, Kernel kernel) noexcept:
    cdef Worker measured
    cdef Worker* worker
    cdef Progress progress
    cdef int thread, n_threads = 1
    if plan.n_chunks > 1 and not kernel.needs_gil:
        n_threads = <int>min(get_threads(), plan.n_chunks)
        n_threads = <int>max(1, min(n_threads, plan.nanoseconds / GIBBS_THREAD_NANOSECONDS))
    cdef int64_t worker_bytes = place_buffers(plan, &measured, 0)
    cdef char* memory = <char*>PyMem_Malloc(n_threads * worker_bytes + ALIGNMENT)
    if memory == NULL:
        return FAILED
    cdef char* workers = memory + (ALIGNMENT - <uintptr_t>memory % ALIGNMENT)
    progress.failed_at, progress.bad_argument = INT64_MAX, False
    for thread in range(n_threads):
        worker = <Worker*>(workers + thread * worker_bytes)
        worker.plan, worker.progress, worker.started, worker.is_caller = plan, &progress, False, thread == 0
    cdef Team team = Team(workers, worker_bytes)
    # Cheap kernels wait on memory, which serves one long run per thread best.
    cdef bint dynamic = plan.nanoseconds >= BALANCE_NANOSECONDS or kernel.cost >= BALANCE_COST
    if plan.nanoseconds < RELEASE_NANOSECONDS:
        gibbs_parallel(run_chunk, &team, plan.n_chunks, n_threads, dynamic)
    else:
        with nogil:
            gibbs_parallel(run_chunk, &team, plan.n_chunks, n_threads, dynamic)
    PyMem_Free(memory)
    if progress.bad_argument:
        return BAD_ARGUMENT
    return FINISHED if progress.failed_at == INT64_MAX else FAILED
