/* The tasks of one parallel call. The threads come from openmp.c or, in a build without it, workers.c. */
#ifndef GIBBS_TEAM_H
#define GIBBS_TEAM_H

#include "machine.h"

typedef struct {
    void (*task)(void *, int64_t, int);
    void *context;
    int64_t n, next;
    int dynamic;
} gibbs_team;

/* Runs the tasks that fall to one thread of `size`. */
void gibbs_run_share(gibbs_team *team, int thread, int size);
/* Runs every share, on up to `size` threads. The caller is thread 0. */
void gibbs_run_team(gibbs_team *team, int size);

#endif
