#include "machine.h"

#include <pthread.h>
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

#ifdef _OPENMP
#include <omp.h>

static int stranded;

int gibbs_has_openmp(void) { return 1; }
int gibbs_openmp_limit(void) { return omp_get_max_threads(); }
int gibbs_openmp_processors(void) { return omp_get_num_procs(); }
int gibbs_threads_usable(void) { return !stranded; }

#ifdef KMP_VERSION_MAJOR
/* LLVM's runtime restarts itself in a child, unless this variable (which scikit-learn sets) turns that off.
 * The child would then wait for threads that it does not have, so it stays on one. */
static void in_child(void) { stranded |= getenv("KMP_INIT_AT_FORK") != NULL; }

void gibbs_guard_forks(void) { pthread_atfork(NULL, NULL, in_child); }
#else
/* A libgomp child would wait for the forking thread's pool, so the pool is given up first. Runtimes before
 * GCC 9 cannot do that, and there the child stays on one thread. */
#pragma weak omp_pause_resource_all
static __thread int pool_released;

static void before_fork(void) {
    pool_released = omp_pause_resource_all && omp_pause_resource_all(omp_pause_soft) == 0;
}
static void in_child(void) { stranded |= !pool_released; }

void gibbs_guard_forks(void) { pthread_atfork(before_fork, NULL, in_child); }
#endif

#else
int gibbs_has_openmp(void) { return 0; }
int gibbs_openmp_limit(void) { return 1; }
int gibbs_openmp_processors(void) { return 1; }
int gibbs_threads_usable(void) { return 0; }
void gibbs_guard_forks(void) {}
#endif
