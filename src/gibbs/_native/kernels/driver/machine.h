/* What the processor allows, and the one parallel region of gibbs. */
#ifndef GIBBS_MACHINE_H
#define GIBBS_MACHINE_H

#include <stdint.h>

int gibbs_isa_available(int isa);
double gibbs_seconds(void);
int gibbs_has_openmp(void);
/* The calling thread's limit on threads, or 0. It is exported, so that threadpoolctl can know the module. */
__attribute__((visibility("default"))) int *gibbs_thread_limit(void);
int gibbs_threads_usable(void);
/* Keeps a forked child from waiting for threads that it does not have. */
void gibbs_guard_forks(void);
/* Says that OpenMP binds threads, and that this CPU is in one of its places. */
void gibbs_add_bound_cpu(int cpu);
/* Calls task(context, i, thread) for each i below n: in equal runs, or as threads come free. */
void gibbs_parallel(void (*task)(void *, int64_t, int), void *context, int64_t n, int threads, int dynamic);

#endif
