/* What the processor allows, and the one parallel region of gibbs. */
#ifndef GIBBS_MACHINE_H
#define GIBBS_MACHINE_H

#include <stdint.h>

#ifdef _WIN32
#define GIBBS_EXPORTED __declspec(dllexport)
#else
#define GIBBS_EXPORTED __attribute__((visibility("default")))
#endif

/* The least work that repays a thread. Threads spin between calls, but on Windows they must be woken. */
#ifndef _WIN32
#define GIBBS_THREAD_NANOSECONDS 10000
#else
#define GIBBS_THREAD_NANOSECONDS 50000
#endif

int gibbs_isa_available(int isa);
double gibbs_seconds(void);
int gibbs_has_openmp(void);
/* The calling thread's limit on threads, or 0. It is exported, so that threadpoolctl can know the module. */
GIBBS_EXPORTED int *gibbs_thread_limit(void);
int gibbs_threads_usable(void);
/* Keeps a forked child from waiting for threads that it does not have. */
void gibbs_guard_forks(void);
/* Says that OpenMP binds threads, and that this CPU is in one of its places. */
void gibbs_add_bound_cpu(int cpu);
/* Calls task(context, i, thread) for each i below n: in equal runs, or as threads come free. */
void gibbs_parallel(void (*task)(void *, int64_t, int), void *context, int64_t n, int threads, int dynamic);

#endif
