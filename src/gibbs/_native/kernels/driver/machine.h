/* What the processor and the OpenMP runtime allow. */
#ifndef GIBBS_MACHINE_H
#define GIBBS_MACHINE_H

int gibbs_isa_available(int isa);
int gibbs_has_openmp(void);
/* The calling thread's OpenMP limit, which threadpoolctl sets. */
int gibbs_openmp_limit(void);
int gibbs_openmp_processors(void);
int gibbs_threads_usable(void);
/* Keeps a forked child from waiting for threads that it does not have. */
void gibbs_guard_forks(void);
double gibbs_seconds(void);

#endif
