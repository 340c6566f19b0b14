/* Supervises a runner: the child process that owns the device and answers requests
 * ("harness/protocol/protocol.h"), one at a time. Whatever that does, its rank lives on. */
#pragma once

#include "harness/protocol/protocol.h"
#include "harness/ranks/child.h"

#include <jansson.h>

/* A runner that owes a reply and sends no heartbeat for this long, plus ten times what its last
 * heartbeat expected, has hung. */
#define ST_SILENCE_SECONDS 120.0

/* `{0}` has no runner yet. */
typedef struct {
    st_child child;
    double silence_seconds;
    /* Of the request under way. */
    bool relay_closed;
    bool awaits_group; /* the runner is silent through no fault of its own */
    char *request;     /* the line being sent */
    size_t request_length, sent;
    char *received; /* the start of a line */
    size_t received_length, received_capacity;
    double started, timeout_seconds;
    double last_looked, last_heard, allowed_silence_seconds;
} st_supervisor;

/* Ends any runner, and starts a fresh one. `command` is as for `st_child_start`. */
st_status st_supervisor_start(st_supervisor *self, const char *const *command,
                              double silence_seconds, st_error *error);

/* Kills and reaps the runner, if there is one. */
void st_supervisor_stop(st_supervisor *self);

/* Starts a request, and never blocks. The reply is due within `timeout_seconds`; with 0, only
 * silence is limited. A NULL request counts as running out of memory. */
st_status st_supervisor_send(st_supervisor *self, const json_t *request, double timeout_seconds,
                             st_error *error);

/* Sleeps until the reply has come, which the caller then owns. It leaves `reply` NULL if a signal
 * or a relayed call arrives first, or `wait_seconds` have passed. If it fails, with ST_CRASHED,
 * ST_TIMED_OUT or ST_NO_MEMORY, the runner has been stopped. */
st_status st_supervisor_poll(st_supervisor *self, double wait_seconds, json_t **reply,
                             st_error *error);

/* Takes the collective that the runner asks for, if there is one. Its data is in the child's
 * window. */
bool st_supervisor_take_call(st_supervisor *self, st_relay_call *call);
void st_supervisor_answer_call(st_supervisor *self, bool done);
