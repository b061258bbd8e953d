#define _GNU_SOURCE
#include "machine.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "buffers.h"

int gibbs_isa_available(int isa) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == GIBBS_AVX2) return avx2;
    if (isa == GIBBS_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
#endif
    if (isa == GIBBS_EMULATED512) return gibbs_weigh[isa][0] != NULL;
    return isa == GIBBS_BASELINE;
}

double gibbs_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int *gibbs_thread_limit(void) {
    static __thread int limit;
    return &limit;
}

#ifdef __linux__
static cpu_set_t bound_cpus;
static int is_bound;

void gibbs_add_bound_cpu(int cpu) {
    is_bound = 1;
    CPU_SET(cpu, &bound_cpus);
}
#else
void gibbs_add_bound_cpu(int cpu) { (void)cpu; }
#endif

#ifdef _OPENMP
#include <omp.h>

static int stranded, is_llvm;
static int (*release_pool)(int), (*place_number)(void);
static __thread int pool_released;

int gibbs_has_openmp(void) { return 1; }
int gibbs_threads_usable(void) { return !stranded; }

/* A libgomp child would wait for the forking thread's pool, so the pool is given up first; before GCC 9 it
 * cannot be. LLVM's runtime restarts itself in a child, unless a variable that scikit-learn sets turns that
 * off. Where neither works, the child stays on one thread. */
static void before_fork(void) { pool_released = !is_llvm && release_pool && release_pool(1 /* soft */) == 0; }
static void in_child(void) { stranded |= is_llvm ? getenv("KMP_INIT_AT_FORK") != NULL : !pool_released; }

void gibbs_guard_forks(void) {
    /* The runtime that runs our threads need not be the one that we were built for: PyTorch makes its own
     * global, and conda gives LLVM's the name of GCC's. So what not all of them have is looked up in it. */
    Dl_info library;
    void *runtime = NULL;
    if (dladdr((void *)omp_get_thread_num, &library))
        runtime = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (runtime) {
        is_llvm = dlsym(runtime, "__kmpc_fork_call") != NULL;
        release_pool = (int (*)(int))dlsym(runtime, "omp_pause_resource_all");
        place_number = (int (*)(void))dlsym(runtime, "omp_get_place_num");
    }
    pthread_atfork(before_fork, NULL, in_child);
}

static void run_team(void (*task)(void *, int64_t, int), void *context, int64_t n, int threads, int dynamic) {
    int64_t next = 0;
#ifdef __linux__
    cpu_set_t callers_cpus;
    int rebinds = is_bound && place_number && !sched_getaffinity(0, sizeof callers_cpus, &callers_cpus);
    int callers_place = rebinds && place_number() > 0 ? place_number() : 0;
#endif
#pragma omp parallel num_threads(threads)
    {
        int thread = omp_get_thread_num(), size = omp_get_num_threads();
        int64_t i = n * thread / size, end = n * (thread + 1) / size;
#ifdef __linux__
        /* A runtime that was loaded after another had bound the main thread knows of one place only. */
        if (rebinds && thread && place_number() == callers_place)
            sched_setaffinity(0, sizeof bound_cpus, &bound_cpus);
#endif
        if (dynamic)
            while ((i = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < n) task(context, i, thread);
        else
            for (; i < end; i++) task(context, i, thread);
    }
#ifdef __linux__
    /* OpenMP binds the caller too, and the threads and processes that it starts would inherit its place. */
    if (rebinds) sched_setaffinity(0, sizeof callers_cpus, &callers_cpus);
#endif
}
#else
int gibbs_has_openmp(void) { return 0; }
int gibbs_threads_usable(void) { return 0; }
void gibbs_guard_forks(void) {}
#endif

void gibbs_parallel(void (*task)(void *, int64_t, int), void *context, int64_t n, int threads, int dynamic) {
#ifdef _OPENMP
    if (threads > 1) {
        run_team(task, context, n, threads, dynamic);
        return;
    }
#endif
    (void)threads, (void)dynamic;
    for (int64_t i = 0; i < n; i++) task(context, i, 0);
}
