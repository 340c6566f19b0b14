/* What rank 0 and the workers say to each other, and rank 0's side of it.
 *
 *   task       {"open": {...}, "request": {...}, "check": {...}, "budget_bytes": 0, ...}
 *   alarm      {"alarm": true}, ahead of the report on a shared task that has failed
 *   recall     {"recall": true}, to those who have not reported yet: on the first alarm, or when
 *              the tuner calls a task off
 *   report     {"reply": {...}}: the runner's, complete and judged, or an error in its place
 *   plea       {"stop": a signal's number}, from a rank that got one
 *   dismissal  {"exit": an st_status}
 *
 * A task that only opens has no request. One for several ranks is "shared", and if they work
 * together it names their "peers". */
#pragma once

#include "harness/mpi/transport.h"
#include "harness/protocol/task.h"
#include "harness/ranks/display.h"

/* A task that has been sent to the ranks [first, first + count). `{0}` awaits nothing. */
typedef struct {
    int first, count, missing;
    json_t *replies; /* a list, with null for each that is missing */
    bool recalled;
} st_dispatch;

/* `open` is the request that opens the task's setup. It takes the task's own request. */
st_status st_dispatch_send(st_transport *transport, int group, const json_t *open,
                           const st_task *task, st_dispatch *dispatch, st_error *error);

/* Takes a report or an alarm if one has come; else sets it to NULL. A plea is ST_STOPPED. */
st_status st_dispatch_receive(st_transport *transport, int *rank, json_t **report, st_error *error);

/* Tells the ranks that have not reported to give up, unless they are about to. Only once. */
st_status st_dispatch_recall(st_transport *transport, st_dispatch *dispatch, st_error *error);

/* Takes that report or alarm. */
st_status st_dispatch_note(st_transport *transport, st_dispatch *dispatch, int rank, json_t *report,
                           st_error *error);

/* Once no report is missing: fails as the rank that is most to blame did, which `culprit` names. */
st_status st_dispatch_status(const st_dispatch *dispatch, int *culprit, st_error *error);

/* Warns of the replies' notices, such as that a kernel was dropped. Every rank may say the same,
 * and again after each restart of its runner, so the object `told` keeps what has been said. */
void st_dispatch_warn(const st_dispatch *dispatch, bool names_rank, json_t *told,
                      st_display *display);

void st_dispatch_release(st_dispatch *dispatch);

/* Tells the other ranks to stop whatever they do, and to exit with this status. */
st_status st_dismiss_workers(st_transport *transport, st_status exit_status, st_error *error);
