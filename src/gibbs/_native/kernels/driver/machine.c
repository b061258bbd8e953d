#include "machine.h"

#include <time.h>

#include "buffers.h"
#include "team.h"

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

void gibbs_run_share(gibbs_team *team, int thread, int size) {
    int64_t i = team->n * thread / size, end = team->n * (thread + 1) / size;
    if (team->dynamic)
        while ((i = __atomic_fetch_add(&team->next, 1, __ATOMIC_RELAXED)) < team->n)
            team->task(team->context, i, thread);
    else
        for (; i < end; i++) team->task(team->context, i, thread);
}

void gibbs_parallel(void (*task)(void *, int64_t, int), void *context, int64_t n, int threads, int dynamic) {
    if (threads > 1)
        gibbs_run_team(&(gibbs_team){task, context, n, 0, dynamic}, threads);
    else
        for (int64_t i = 0; i < n; i++) task(context, i, 0);
}
