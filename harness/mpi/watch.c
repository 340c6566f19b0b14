/* The watch's thread, and its verdict. */
#include "harness/mpi/watch.h"

#include "core/text/units.h"
#include "harness/mpi/processes.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    FEWEST_TICKS = 20,   /* to a timeout; a beat may take several to arrive */
    DEAF_TIMEOUTS = 10,  /* a large job takes minutes to start from a shared disk */
    STUCK_TIMEOUTS = 10, /* a killed runner may take a minute to give its memory back */
    GRACE_TICKS = 2,     /* for a collective that does not involve the lost rank */
    STACK_BYTES = 1 << 20,
};

static const double longest_tick_seconds = 1;

struct st_watch {
    double timeout_seconds, tick_seconds;
    pthread_t thread;
    atomic_bool lost;
    atomic_bool waits;           /* the main thread is in a collective */
    atomic_long unchecked_ticks; /* since the main thread last asked for the verdict */
    st_error verdict;            /* written once, before `lost` */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t ending;
    bool ends;
    st_pulse *pulse;
    const st_transport *transport;
    int64_t *silent_ticks; /* by rank; all but rank 0 have only rank 0's */
    int64_t deaf_ticks, stopped_ticks, lost_ticks;
};

static struct timespec time_in(double seconds) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t nanoseconds = now.tv_nsec + (int64_t)(1e9 * seconds);
    return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

/* Signals are for the main thread, whose sleep they must cut short. */
static int start_thread(pthread_t *thread, void *(*function)(void *), void *argument) {
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t before;
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return cause;
}

static double timeouts_in(const st_watch *watch, int64_t ticks) {
    return (double)ticks * watch->tick_seconds / watch->timeout_seconds;
}

static void blame(st_watch *watch, int rank, const char *host) {
    st_error_set(&watch->verdict, ST_STOPPED,
                 "rank %d on %s has not answered for %s (--rank-timeout), so the job ends", rank,
                 host, st_format_seconds(watch->timeout_seconds).text);
    watch->lost = true;
}

static void end_process(const st_watch *watch) {
    dprintf(STDERR_FILENO, "steptune: %s; --resume continues a tune\n", watch->verdict.message);
    _exit(ST_STOPPED);
}

/* A worker's main thread does nothing slow, but it waits for ever for a runner that cannot be
 * killed, as in a hung driver. Rank 0 may rightly wait, for a disk or a terminal. */
static bool is_stuck(st_watch *watch) {
    return watch->transport->rank != 0 && !watch->waits &&
           timeouts_in(watch, watch->unchecked_ticks++) >= STUCK_TIMEOUTS;
}

static void listen_once(st_watch *watch) {
    const st_transport *transport = watch->transport;
    if (!is_stuck(watch))
        st_pulse_beat(watch->pulse);
    for (int rank; (rank = st_pulse_hear(watch->pulse)) >= 0;)
        watch->silent_ticks[rank] = 0;
    /* All find rank 0 silent at once. The higher ranks wait, so that few of them say so. */
    double patience = transport->rank > 1 ? 1 + log2(transport->rank) / 10 : 1;
    int end = transport->rank == 0 ? transport->size : 1;
    for (int rank = transport->rank == 0; rank < end && !watch->lost; rank++)
        if (timeouts_in(watch, watch->silent_ticks[rank]++) >= patience)
            blame(watch, rank, transport->places[rank].host);
    if (watch->lost && watch->lost_ticks++ >= GRACE_TICKS && watch->waits)
        end_process(watch);
}

static void look_around_once(st_watch *watch) {
    char host[sizeof(st_place)] = "";
    gethostname(host, sizeof host - 1);
    int stopped = st_stopped_rank();
    watch->stopped_ticks = stopped >= 0 ? watch->stopped_ticks + 1 : 0;
    if (timeouts_in(watch, watch->stopped_ticks) >= 1)
        blame(watch, stopped, host);
    else if (timeouts_in(watch, ++watch->deaf_ticks) >= DEAF_TIMEOUTS)
        st_error_set(&watch->verdict, ST_STOPPED,
                     "a rank on %s has waited %s (%d times --rank-timeout) for MPI to %s on all "
                     "ranks, so the job ends",
                     host, st_format_seconds(DEAF_TIMEOUTS * watch->timeout_seconds).text,
                     DEAF_TIMEOUTS, watch->transport ? "end" : "start");
    else
        return;
    end_process(watch);
}

static void *keep_watch(void *argument) {
    st_watch *watch = argument;
    pthread_mutex_lock(&watch->lock);
    while (!watch->ends) {
        struct timespec due = time_in(watch->tick_seconds);
        if (pthread_cond_timedwait(&watch->ending, &watch->lock, &due) != 0 && !watch->ends)
            (watch->pulse ? listen_once : look_around_once)(watch);
    }
    pthread_mutex_unlock(&watch->lock);
    return NULL;
}

st_status st_watch_create(double timeout_seconds, st_watch **watch, st_error *error) {
    st_watch *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    made->timeout_seconds = timeout_seconds;
    made->tick_seconds = fmin(longest_tick_seconds, timeout_seconds / FEWEST_TICKS);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&made->ending, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&made->lock, NULL);
    int cause = start_thread(&made->thread, keep_watch, made);
    if (cause != 0) {
        free(made);
        return ST_FAIL(error, ST_FAILED, "cannot start a thread: %s", strerror(cause));
    }
    *watch = made;
    return ST_OK;
}

void st_watch_destroy(st_watch *watch) {
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->ends = true;
    pthread_cond_signal(&watch->ending);
    pthread_mutex_unlock(&watch->lock);
    pthread_join(watch->thread, NULL);
    pthread_cond_destroy(&watch->ending);
    pthread_mutex_destroy(&watch->lock);
    free(watch->silent_ticks);
    free(watch);
}

st_status st_watch_listen(st_watch *watch, st_pulse *pulse, const st_transport *transport,
                          st_error *error) {
    int64_t *ticks = calloc(transport->rank == 0 ? (size_t)transport->size : 1, sizeof *ticks);
    if (!ticks)
        return ST_OUT_OF_MEMORY(error);
    pthread_mutex_lock(&watch->lock);
    watch->pulse = pulse;
    watch->transport = transport;
    watch->silent_ticks = ticks;
    pthread_mutex_unlock(&watch->lock);
    return ST_OK;
}

void st_watch_go_deaf(st_watch *watch) {
    pthread_mutex_lock(&watch->lock);
    watch->pulse = NULL;
    watch->deaf_ticks = watch->stopped_ticks = 0;
    pthread_mutex_unlock(&watch->lock);
}

st_status st_watch_check(st_watch *watch, st_error *error) {
    if (!watch)
        return ST_OK;
    watch->unchecked_ticks = 0;
    if (!watch->lost)
        return ST_OK;
    *error = watch->verdict;
    return ST_STOPPED;
}

st_status st_watch_begin_wait(st_watch *watch, st_error *error) {
    ST_TRY(st_watch_check(watch, error));
    if (watch)
        watch->waits = true;
    return ST_OK;
}

void st_watch_end_wait(st_watch *watch) {
    if (watch)
        watch->waits = false;
}
