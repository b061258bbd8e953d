/* The threads of a build without OpenMP. All callers share them. */
#include "team.h"

#ifndef _OPENMP
#include <pthread.h>
#include <stddef.h>

/* As much as a main thread has. macOS would give 512 KiB. */
enum { STACK_BYTES = 8 << 20 };
/* About twice what it takes to wake a thread. */
static const double SPIN_SECONDS = 2e-4;

typedef struct {
    gibbs_team *team;
    int size, n_taken, n_running;
} offer;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    offer *latest;
    int n_workers;
    _Atomic unsigned n_events;
} workers;

#define NO_WORKERS \
    {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0, 0}
static workers shared = NO_WORKERS;

/* Takes the lock once an event has come, or the time to spin is over. */
static void lock_after_spinning(unsigned n_seen) {
    for (const double end = gibbs_seconds() + SPIN_SECONDS; gibbs_seconds() < end;)
        if (shared.n_events != n_seen && !pthread_mutex_trylock(&shared.lock)) return;
    pthread_mutex_lock(&shared.lock);
}

static void lock(void) { lock_after_spinning(shared.n_events - 1); }

/* For these two, the lock is held before and after. */
static void wait_for(pthread_cond_t *event) {
    const unsigned n_seen = shared.n_events;
    pthread_mutex_unlock(&shared.lock);
    lock_after_spinning(n_seen);
    if (shared.n_events == n_seen) pthread_cond_wait(event, &shared.lock);
}

static void run_next_share(offer *from) {
    const int thread = from->n_taken++;
    from->n_running++;
    pthread_mutex_unlock(&shared.lock);
    gibbs_run_share(from->team, thread, from->size);
    lock();
    if (--from->n_running) return;
    shared.n_events++;
    pthread_cond_broadcast(&shared.finished);
}

static void *serve(void *unused) {
    lock();
    for (;;) {
        if (shared.latest && shared.latest->n_taken < shared.latest->size)
            run_next_share(shared.latest);
        else
            wait_for(&shared.offered);
    }
    return unused;
}

static int start_worker(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes)) return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    const int started = !pthread_create(&thread, &attributes, serve, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

/* The caller takes share 0, and then any that is left, so it never waits for a worker to wake or come free. */
void gibbs_run_team(gibbs_team *team, int size) {
    offer own = {team, size, 0, 0};
    lock();
    while (shared.n_workers < size - 1 && start_worker()) shared.n_workers++;
    shared.latest = &own;
    shared.n_events++;
    for (int k = 1; k < size; k++) pthread_cond_signal(&shared.offered);
    while (own.n_taken < size) run_next_share(&own);
    if (shared.latest == &own) shared.latest = NULL;
    while (own.n_running) wait_for(&shared.finished);
    pthread_mutex_unlock(&shared.lock);
}

static void in_child(void) { shared = (workers)NO_WORKERS; }

int gibbs_has_openmp(void) { return 0; }
int gibbs_threads_usable(void) { return 1; }
void gibbs_guard_forks(void) { pthread_atfork(NULL, NULL, in_child); }
void gibbs_add_bound_cpu(int cpu) { (void)cpu; }
#endif
