/* Every rank's side of a command: takes tasks from rank 0 ("harness/ranks/dispatch.h"), has its
 * runner answer them, completes and judges the replies, and reports back. After any failure the
 * next task gets a fresh runner. */
#pragma once

#include "core/base/pool.h"
#include "harness/ranks/allowance.h"
#include "harness/ranks/attendance.h"
#include "harness/ranks/contention.h"

#include <signal.h>

/* Set the first three and zero the rest. */
typedef struct {
    st_transport *transport;
    const char *const *command;        /* of --runner, or NULL */
    const volatile sig_atomic_t *stop; /* a signal's number once one has arrived; may be NULL */

    st_supervisor runner;
    st_pool runner_pool;
    const char *const *runner_command; /* that started it, in that pool; NULL for our own */
    json_t *opened;                    /* the request that it has opened, if it is sound */
    st_tenant tenant;                  /* as it then said */
    bool on_cpu;                       /* likewise */
    st_room room;                      /* that it then had on the CPU */
    json_t *asked;                     /* the request that it was last sent */
    json_t *task;                      /* in progress, or NULL */
    json_t *report;                    /* on it, held back until the last vote */
    double give_up_seconds;            /* by the clock, once the task is recalled; else 0 */
    st_attendance attendance;
    st_contention_meter contention;
    double pause_seconds;
    bool pleaded, dismissed;
    st_status exit_status; /* once dismissed */
} st_worker;

/* Takes a task or passes on a reply if there is one, and else sleeps briefly: the longer, the
 * longer nothing has happened. Set `stirred` if something has happened elsewhere on this rank. */
st_status st_worker_step(st_worker *worker, bool stirred, st_error *error);

/* Ends the runner. With `together`, the other ranks are ending too, and any vote that they wait for
 * is seen through. */
void st_worker_release(st_worker *worker, bool together);
