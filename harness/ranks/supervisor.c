/* The rank's side of the socket: lines in and out, without ever blocking, and deadlines. */
#include "harness/ranks/supervisor.h"

#include "core/base/clock.h"
#include "core/base/pool.h"
#include "core/text/units.h"
#include "harness/ranks/allowance.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
    MAX_LINE_BYTES = 256 << 20, /* a trial of ST_MAX_STEPS takes about 100 MiB */
    EXIT_GRACE_MS = 500,        /* between closing its socket and being gone */
    EXPECTATION_MARGIN = 10,
};

/* A grandchild that holds the socket hides the child's death from poll, so we look this often. */
static const double longest_sleep_seconds = 0.5;

/* If we have not looked for this long, the job was suspended, and the runner likely with it. */
static const double suspension_seconds = 2;

static void end_request(st_supervisor *self) {
    free(self->request);
    free(self->received);
    *self = (st_supervisor){.child = self->child, .silence_seconds = self->silence_seconds};
}

void st_supervisor_stop(st_supervisor *self) {
    st_child_kill(&self->child);
    end_request(self);
}

st_status st_supervisor_start(st_supervisor *self, const char *const *command,
                              double silence_seconds, st_error *error) {
    st_supervisor_stop(self);
    self->silence_seconds = silence_seconds;
    return st_child_start(command, &self->child, error);
}

bool st_supervisor_take_call(st_supervisor *self, st_relay_call *call) {
    bool calls = recv(self->child.relay, call, sizeof *call, MSG_DONTWAIT) == (ssize_t)sizeof *call;
    self->awaits_group |= calls;
    return calls;
}

void st_supervisor_answer_call(st_supervisor *self, bool done) {
    self->awaits_group = false;
    self->last_heard = st_clock_seconds();
    send(self->child.relay, &(char){(char)done}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A failure needs no handling here: the child's end shows when we read. */
static void send_more(st_supervisor *self) {
    if (self->sent == self->request_length)
        return;
    ssize_t count = send(self->child.socket, self->request + self->sent,
                         self->request_length - self->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0)
        self->sent += (size_t)count;
    else if (errno == EPIPE)
        self->sent = self->request_length;
}

st_status st_supervisor_send(st_supervisor *self, const json_t *request, double timeout_seconds,
                             st_error *error) {
    self->request = request ? json_dumps(request, JSON_COMPACT) : NULL;
    if (!self->request)
        return ST_OUT_OF_MEMORY(error);
    self->request_length = strlen(self->request) + 1;
    self->request[self->request_length - 1] = '\n';
    self->started = self->last_looked = self->last_heard = st_clock_seconds();
    self->timeout_seconds = timeout_seconds > 0 ? timeout_seconds : INFINITY;
    self->allowed_silence_seconds = self->silence_seconds;
    send_more(self);
    return ST_OK;
}

static st_status take_hangup(st_supervisor *self, st_error *error) {
    for (int ms = 0; ms < EXIT_GRACE_MS && !st_child_has_ended(&self->child); ms++)
        poll(NULL, 0, 1);
    return st_child_describe_end(&self->child, error);
}

/* Takes the first `length` bytes received, which end in a newline. */
static st_status take_line(st_supervisor *self, size_t length, json_t **reply, st_error *error) {
    json_error_t syntax;
    json_t *message = json_loadb(self->received, length, 0, &syntax);
    self->received_length -= length;
    memmove(self->received, self->received + length, self->received_length);
    st_status status = ST_OK;
    if (!json_is_object(message)) {
        status = ST_FAIL(error, ST_CRASHED, "the runner sent a line that is not a JSON object%s%s",
                         message ? "" : ": ", message ? "" : syntax.text);
    } else if (json_object_get(message, "event")) {
        double expected = json_number_value(json_object_get(message, "expected_seconds"));
        self->last_heard = st_clock_seconds();
        self->allowed_silence_seconds =
            self->silence_seconds + EXPECTATION_MARGIN * fmax(expected, 0);
    } else if (self->received_length > 0 || self->sent < self->request_length) {
        status = ST_FAIL(error, ST_CRASHED, "the runner spoke out of turn");
    } else {
        *reply = json_incref(message);
    }
    json_decref(message);
    return status;
}

/* The bytes before `searched` hold no newline. */
static st_status take_lines(st_supervisor *self, size_t searched, json_t **reply, st_error *error) {
    for (char *end;
         (end = memchr(self->received + searched, '\n', self->received_length - searched));
         searched = 0)
        ST_TRY(take_line(self, (size_t)(end - self->received) + 1, reply, error));
    return ST_OK;
}

static bool make_room(st_supervisor *self, size_t bytes) {
    if (self->received_capacity >= bytes)
        return true;
    size_t capacity = 2 * bytes;
    char *grown = realloc(self->received, capacity);
    if (!grown)
        return false;
    self->received = grown;
    self->received_capacity = capacity;
    return true;
}

/* Reads what is waiting now, and no more, so that a flood cannot keep us from the deadlines. */
static st_status receive(st_supervisor *self, json_t **reply, st_error *error) {
    /* Asked before reading, so that the last words of a child are not missed. */
    bool ended = st_child_has_ended(&self->child);
    int waiting = 0;
    ioctl(self->child.socket, FIONREAD, &waiting);
    size_t searched = self->received_length;
    size_t wanted = (size_t)waiting + 1; /* never 0, which would look like the end */
    if (searched > MAX_LINE_BYTES || !make_room(self, searched + wanted))
        return ST_FAIL(error, ST_CRASHED, "the runner sent a line of over %s",
                       st_format_bytes((int64_t)searched).text);
    ssize_t count = recv(self->child.socket, self->received + searched,
                         self->received_capacity - searched, MSG_DONTWAIT);
    if (count <= 0)
        return ended || count == 0 || errno != EAGAIN ? take_hangup(self, error) : ST_OK;
    self->received_length += (size_t)count;
    return take_lines(self, searched, reply, error);
}

static double reply_due(const st_supervisor *self) {
    return self->started + self->timeout_seconds;
}

/* A timeout that the caller chose replaces our guess of how long silence may last. */
static double heartbeat_due(const st_supervisor *self) {
    return isfinite(self->timeout_seconds) || self->awaits_group
               ? INFINITY
               : self->last_heard + self->allowed_silence_seconds;
}

static st_status check_deadlines(const st_supervisor *self, double now, st_error *error) {
    if (now >= reply_due(self))
        st_error_set(error, ST_TIMED_OUT, "the runner did not finish within %g s",
                     self->timeout_seconds);
    else if (now >= heartbeat_due(self))
        st_error_set(error, ST_TIMED_OUT, "the runner showed no sign of life for %s",
                     st_format_seconds(self->allowed_silence_seconds).text);
    else
        return ST_OK;
    return st_explain_fate(self->child.id, ST_STALLED, error);
}

static void discount_suspension(st_supervisor *self, double now) {
    double gap = now - self->last_looked;
    self->last_looked = now;
    if (gap < suspension_seconds)
        return;
    self->started += gap;
    self->last_heard += gap;
}

/* False if a signal or a relayed call woke us. */
static bool sleep_on_socket(st_supervisor *self, double seconds) {
    struct pollfd wanted[] = {{self->child.socket, POLLIN, 0},
                              {self->relay_closed ? -1 : self->child.relay, POLLIN, 0}};
    if (self->sent < self->request_length)
        wanted[0].events |= POLLOUT;
    struct timespec pause = {0, (long)(1e9 * fmin(seconds, longest_sleep_seconds))};
    bool slept = ppoll(wanted, ST_COUNT(wanted), &pause, NULL) >= 0;
    self->relay_closed |= (wanted[1].revents & POLLHUP) != 0;
    return slept && (self->relay_closed || !wanted[1].revents);
}

static st_status await(st_supervisor *self, double wake, json_t **reply, st_error *error) {
    for (;;) {
        send_more(self);
        /* Reading comes before the deadlines: if we look late, the reply may have been on time. */
        double now = st_clock_seconds();
        discount_suspension(self, now);
        ST_TRY(receive(self, reply, error));
        if (*reply)
            return ST_OK;
        ST_TRY(check_deadlines(self, now, error));
        double next = fmin(wake, fmin(reply_due(self), heartbeat_due(self)));
        if (now >= wake || !sleep_on_socket(self, next - now))
            return ST_OK;
    }
}

st_status st_supervisor_poll(st_supervisor *self, double wait_seconds, json_t **reply,
                             st_error *error) {
    *reply = NULL;
    st_status status = await(self, st_clock_seconds() + wait_seconds, reply, error);
    if (status != ST_OK)
        st_supervisor_stop(self);
    else if (*reply)
        end_request(self);
    return status;
}
