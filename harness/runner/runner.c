/* The supervisor's side of the socket: lines in and out, without ever blocking, and deadlines. */
#include "harness/runner/runner.h"

#include "core/base/clock.h"
#include "core/text/units.h"
#include "harness/runner/allowance.h"
#include "harness/runner/child.h"
#include "harness/runner/protocol.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
    MAX_LINE_BYTES = 256 << 20, /* a trial of ST_MAX_STEPS takes about 100 MiB */
    EXIT_GRACE_MS = 500,        /* between closing its socket and being gone */
    EXPECTATION_MARGIN = 10,
};

static const double default_silence_seconds = 120;

/* A grandchild that holds the socket hides the child's death from poll, so we look this often. */
static const double longest_sleep_seconds = 0.5;

/* If we have not looked for this long, the job was suspended, and the runner likely with it. */
static const double suspension_seconds = 2;

struct st_runner {
    st_runner_options options;
    st_child child;
    bool busy, relay_closed;
    bool awaits_group; /* it is silent through no fault of its own */
    char *request;     /* the line being sent */
    size_t request_length, sent;
    char *received; /* the start of a line */
    size_t received_length, received_capacity;
    double started, timeout_seconds;
    double last_looked, last_heard, allowed_silence_seconds;
};

static const st_runner_event still_busy = {.state = ST_RUNNER_BUSY};

static void end_request(st_runner *runner) {
    free(runner->request);
    free(runner->received);
    *runner = (st_runner){.options = runner->options, .child = runner->child};
}

st_status st_runner_create(const st_runner_options *options, st_runner **runner, st_error *error) {
    st_runner *created = calloc(1, sizeof *created);
    if (!created)
        return ST_OUT_OF_MEMORY(error);
    if (options)
        created->options = *options;
    if (created->options.silence_seconds <= 0)
        created->options.silence_seconds = default_silence_seconds;
    st_status status = st_child_start(created->options.command, &created->child, error);
    if (status == ST_OK)
        *runner = created;
    else
        free(created);
    return status;
}

void st_runner_destroy(st_runner *runner) {
    if (!runner)
        return;
    st_child_kill(&runner->child);
    end_request(runner);
    free(runner);
}

st_status st_runner_restart(st_runner *runner, st_error *error) {
    st_child_kill(&runner->child);
    end_request(runner);
    return st_child_start(runner->options.command, &runner->child, error);
}

int st_runner_descriptor(const st_runner *runner) {
    return runner->child.socket;
}

pid_t st_runner_process(const st_runner *runner) {
    return runner->child.id;
}

bool st_runner_take_call(st_runner *runner, st_relay_call *call) {
    bool calls =
        recv(runner->child.relay, call, sizeof *call, MSG_DONTWAIT) == (ssize_t)sizeof *call;
    runner->awaits_group |= calls;
    return calls;
}

char *st_runner_window(const st_runner *runner) {
    return runner->child.window;
}

void st_runner_answer_call(st_runner *runner, bool done) {
    runner->awaits_group = false;
    runner->last_heard = st_clock_seconds();
    send(runner->child.relay, &(char){(char)done}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A failure needs no handling here: the child's end shows when we read. */
static void send_more(st_runner *runner) {
    if (runner->sent == runner->request_length)
        return;
    ssize_t count = send(runner->child.socket, runner->request + runner->sent,
                         runner->request_length - runner->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0)
        runner->sent += (size_t)count;
    else if (errno == EPIPE)
        runner->sent = runner->request_length;
}

st_status st_runner_send(st_runner *runner, const json_t *request, double timeout_seconds,
                         st_error *error) {
    if (runner->busy || runner->child.id == 0)
        return ST_FAIL(error, ST_FAILED, "the runner is %s", runner->busy ? "busy" : "not running");
    runner->request = request ? json_dumps(request, JSON_COMPACT) : NULL;
    if (!runner->request)
        return ST_OUT_OF_MEMORY(error);
    runner->request_length = strlen(runner->request) + 1;
    runner->request[runner->request_length - 1] = '\n';
    runner->busy = true;
    runner->started = runner->last_looked = runner->last_heard = st_clock_seconds();
    runner->timeout_seconds = timeout_seconds > 0 ? timeout_seconds : INFINITY;
    runner->allowed_silence_seconds = runner->options.silence_seconds;
    send_more(runner);
    return ST_OK;
}

ST_PRINTF(3)
static st_runner_event give_up(st_runner *runner, st_runner_state state, const char *format, ...) {
    st_runner_event event = {.state = state, .message = "the runner "};
    size_t length = strlen(event.message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(event.message + length, sizeof event.message - length, format, arguments);
    va_end(arguments);
    if (state == ST_RUNNER_TIMED_OUT)
        st_explain_fate(runner->child.id, ST_STALLED, event.message, sizeof event.message);
    st_child_kill(&runner->child);
    end_request(runner);
    return event;
}

static st_runner_event take_hangup(st_runner *runner) {
    for (int ms = 0; ms < EXIT_GRACE_MS && !st_child_has_ended(&runner->child); ms++)
        poll(NULL, 0, 1);
    st_runner_event event = {.state = ST_RUNNER_CRASHED};
    st_child_describe_end(&runner->child, event.message, sizeof event.message);
    st_child_kill(&runner->child);
    end_request(runner);
    return event;
}

/* Takes the first `length` bytes received, which end in a newline. */
static st_runner_event take_line(st_runner *runner, size_t length) {
    json_error_t syntax;
    json_t *message = json_loadb(runner->received, length, 0, &syntax);
    runner->received_length -= length;
    memmove(runner->received, runner->received + length, runner->received_length);
    if (json_object_get(message, "event")) {
        double expected = json_number_value(json_object_get(message, "expected_seconds"));
        runner->last_heard = st_clock_seconds();
        runner->allowed_silence_seconds =
            runner->options.silence_seconds + EXPECTATION_MARGIN * fmax(expected, 0);
        json_decref(message);
        return still_busy;
    }
    if (!message)
        return give_up(runner, ST_RUNNER_CRASHED, "sent a line that is not a JSON object: %s",
                       syntax.text);
    const char *fault = NULL;
    if (!json_is_object(message))
        fault = "sent a line that is not a JSON object";
    else if (runner->received_length > 0 || runner->sent < runner->request_length)
        fault = "spoke out of turn";
    if (fault) {
        json_decref(message);
        return give_up(runner, ST_RUNNER_CRASHED, "%s", fault);
    }
    end_request(runner);
    return (st_runner_event){.state = ST_RUNNER_REPLIED, .reply = message};
}

/* The bytes before `searched` hold no newline. */
static st_runner_event take_lines(st_runner *runner, size_t searched) {
    for (;; searched = 0) {
        char *end = memchr(runner->received + searched, '\n', runner->received_length - searched);
        if (!end)
            return still_busy;
        st_runner_event event = take_line(runner, (size_t)(end - runner->received) + 1);
        if (event.state != ST_RUNNER_BUSY)
            return event;
    }
}

static bool make_room(st_runner *runner, size_t bytes) {
    if (runner->received_capacity >= bytes)
        return true;
    size_t capacity = 2 * bytes;
    char *grown = realloc(runner->received, capacity);
    if (!grown)
        return false;
    runner->received = grown;
    runner->received_capacity = capacity;
    return true;
}

/* Reads what is waiting now, and no more, so that a flood cannot keep us from the deadlines. */
static st_runner_event receive(st_runner *runner) {
    /* Asked before reading, so that the last words of a child are not missed. */
    bool ended = st_child_has_ended(&runner->child);
    int waiting = 0;
    ioctl(runner->child.socket, FIONREAD, &waiting);
    size_t searched = runner->received_length;
    size_t wanted = (size_t)waiting + 1; /* never 0, which would look like the end */
    if (searched > MAX_LINE_BYTES || !make_room(runner, searched + wanted))
        return give_up(runner, ST_RUNNER_CRASHED, "sent a line of over %s",
                       st_format_bytes((int64_t)searched).text);
    ssize_t count = recv(runner->child.socket, runner->received + searched,
                         runner->received_capacity - searched, MSG_DONTWAIT);
    if (count <= 0)
        return ended || count == 0 || errno != EAGAIN ? take_hangup(runner) : still_busy;
    runner->received_length += (size_t)count;
    return take_lines(runner, searched);
}

static double reply_due(const st_runner *runner) {
    return runner->started + runner->timeout_seconds;
}

/* A timeout that the caller chose replaces our guess of how long silence may last. */
static double heartbeat_due(const st_runner *runner) {
    return isfinite(runner->timeout_seconds) || runner->awaits_group
               ? INFINITY
               : runner->last_heard + runner->allowed_silence_seconds;
}

static st_runner_event check_deadlines(st_runner *runner, double now) {
    if (now >= reply_due(runner))
        return give_up(runner, ST_RUNNER_TIMED_OUT, "did not finish within %g s",
                       runner->timeout_seconds);
    if (now >= heartbeat_due(runner))
        return give_up(runner, ST_RUNNER_TIMED_OUT, "showed no sign of life for %s",
                       st_format_seconds(runner->allowed_silence_seconds).text);
    return still_busy;
}

static void discount_suspension(st_runner *runner, double now) {
    double gap = now - runner->last_looked;
    runner->last_looked = now;
    if (gap < suspension_seconds)
        return;
    runner->started += gap;
    runner->last_heard += gap;
}

/* False if a signal or a relayed call woke us. */
static bool sleep_on_socket(st_runner *runner, double seconds) {
    struct pollfd wanted[] = {{runner->child.socket, POLLIN, 0},
                              {runner->relay_closed ? -1 : runner->child.relay, POLLIN, 0}};
    if (runner->sent < runner->request_length)
        wanted[0].events |= POLLOUT;
    struct timespec pause = {0, (long)(1e9 * fmin(seconds, longest_sleep_seconds))};
    bool slept = ppoll(wanted, ST_COUNT(wanted), &pause, NULL) >= 0;
    runner->relay_closed |= (wanted[1].revents & POLLHUP) != 0;
    return slept && (runner->relay_closed || !wanted[1].revents);
}

st_runner_event st_runner_poll(st_runner *runner, double wait_seconds) {
    if (!runner->busy)
        return give_up(runner, ST_RUNNER_CRASHED, "has no request to answer");
    double wake = st_clock_seconds() + wait_seconds;
    for (;;) {
        send_more(runner);
        /* Reading comes before the deadlines: if we look late, the reply may have been on time. */
        double now = st_clock_seconds();
        discount_suspension(runner, now);
        st_runner_event event = receive(runner);
        if (event.state == ST_RUNNER_BUSY)
            event = check_deadlines(runner, now);
        if (event.state != ST_RUNNER_BUSY || now >= wake)
            return event;
        double next = fmin(wake, fmin(reply_due(runner), heartbeat_due(runner)));
        if (!sleep_on_socket(runner, next - now))
            return still_busy;
    }
}

st_status st_runner_call(st_runner *runner, json_t *request, double timeout_seconds, json_t **reply,
                         st_error *error) {
    st_status status = st_runner_send(runner, request, timeout_seconds, error);
    json_decref(request);
    ST_TRY(status);
    st_runner_event event = still_busy;
    while (event.state == ST_RUNNER_BUSY) {
        if (runner->options.stop && *runner->options.stop)
            event = give_up(runner, ST_RUNNER_CRASHED, "was stopped, since a signal arrived");
        else
            event = st_runner_poll(runner, longest_sleep_seconds);
    }
    if (event.state != ST_RUNNER_REPLIED)
        return ST_FAIL(error, ST_FAILED, "%s", event.message);
    status = st_reply_status(event.reply, error);
    if (status == ST_OK)
        *reply = event.reply;
    else
        json_decref(event.reply);
    return status;
}
