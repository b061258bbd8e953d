/* The threads of a build with OpenMP. */
#define _GNU_SOURCE
#include "team.h"

#ifdef _OPENMP
#include <omp.h>

static int stranded;

int gibbs_has_openmp(void) { return 1; }
int gibbs_threads_usable(void) { return !stranded; }

#ifdef _WIN32
void gibbs_guard_forks(void) {}
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

static int is_llvm;
static int (*release_pool)(int), (*place_number)(void);
static __thread int pool_released;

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
#endif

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

void gibbs_run_team(gibbs_team *team, int size) {
#ifdef __linux__
    cpu_set_t callers_cpus;
    int rebinds = is_bound && place_number && !sched_getaffinity(0, sizeof callers_cpus, &callers_cpus);
    int callers_place = rebinds && place_number() > 0 ? place_number() : 0;
#endif
#pragma omp parallel num_threads(size)
    {
        const int thread = omp_get_thread_num();
#ifdef __linux__
        /* A runtime that was loaded after another had bound the main thread knows of one place only. */
        if (rebinds && thread && place_number() == callers_place)
            sched_setaffinity(0, sizeof bound_cpus, &bound_cpus);
#endif
        gibbs_run_share(team, thread, omp_get_num_threads());
    }
#ifdef __linux__
    /* OpenMP binds the caller too, and the threads and processes that it starts would inherit its place. */
    if (rebinds) sched_setaffinity(0, sizeof callers_cpus, &callers_cpus);
#endif
}
#endif
