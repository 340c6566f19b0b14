/* Supervises a runner: a child process that owns the device and answers requests
 * ("harness/runner/protocol.h"), one at a time. Whatever it does, the supervisor lives on.
 *
 * The child has a process group of its own, dies with its parent, ignores SIGUSR1, SIGTERM and
 * SIGINT, and sees none of MPI's variables. Its descriptors are /dev/null (0), our standard error
 * (1 and 2), the socket (ST_RUNNER_SOCKET) and the relay's two. */
#pragma once

#include "harness/runner/relay.h"

#include <jansson.h>
#include <signal.h>
#include <stdbool.h>

enum { ST_RUNNER_SOCKET = 3 };

/* The command that makes steptune itself a runner. It is not for users. */
#define ST_RUNNER_COMMAND "internal-runner"

typedef struct st_runner st_runner;

typedef struct {
    /* The program and its arguments, ending in NULL, which must outlive the runner. NULL for this
     * program with ST_RUNNER_COMMAND. */
    const char *const *command;
    /* A runner that owes a reply and sends no heartbeat for this long, plus ten times what its last
     * heartbeat expected, has hung. 0 for two minutes. */
    double silence_seconds;
    /* A signal handler's flag, or NULL. Once it is set, `st_runner_call` gives up and fails. */
    const volatile sig_atomic_t *stop;
} st_runner_options;

/* Starts the child. `options` may be NULL. */
st_status st_runner_create(const st_runner_options *options, st_runner **runner, st_error *error);

/* Kills and reaps the child, if there is one. Accepts NULL. */
void st_runner_destroy(st_runner *runner);

/* Replaces the child, alive or not, with a new one, which must be sent `open` again. */
st_status st_runner_restart(st_runner *runner, st_error *error);

typedef enum {
    ST_RUNNER_BUSY,
    ST_RUNNER_REPLIED,
    /* After these two the child has been killed and reaped, and awaits `st_runner_restart`. */
    ST_RUNNER_CRASHED, /* it ended, or broke the protocol */
    ST_RUNNER_TIMED_OUT,
} st_runner_state;

typedef struct {
    st_runner_state state;
    json_t *reply;     /* if it replied: an object, which the caller owns */
    char message[512]; /* if not: "the runner was killed by signal 11 (Segmentation fault)" */
} st_runner_event;

/* Starts a request, and never blocks: `st_runner_poll` sends what did not fit, and reports a child
 * that has died. The reply is due within `timeout_seconds`; with 0, only silence is limited. A NULL
 * request, as from a builder, counts as running out of memory. */
st_status st_runner_send(st_runner *runner, const json_t *request, double timeout_seconds,
                         st_error *error);

/* Sleeps until the request has an outcome, a signal or a relayed call arrives, or `wait_seconds`
 * (which may be 0 or INFINITY) have passed; in the last three cases the state is ST_RUNNER_BUSY. */
st_runner_event st_runner_poll(st_runner *runner, double wait_seconds);

/* For an event loop: readable when `st_runner_poll` has something to do. -1 without a child. */
int st_runner_descriptor(const st_runner *runner);

pid_t st_runner_process(const st_runner *runner); /* 0 without a child */

/* Takes the collective that the child asks for, if there is one. Its data is in the window, which
 * lasts as long as the child. */
bool st_runner_take_call(st_runner *runner, st_relay_call *call);
char *st_runner_window(const st_runner *runner); /* NULL without a child */
void st_runner_answer_call(st_runner *runner, bool done);

/* Sends, and waits for a reply that is not an error. Takes the request, even if it fails. A crash
 * or a timeout is ST_FAILED. */
st_status st_runner_call(st_runner *runner, json_t *request, double timeout_seconds, json_t **reply,
                         st_error *error);
