/* The runner's loop. */
#include "harness/runner/serve.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/protocol.h"
#include "harness/runner/answers.h"
#include "kernels/devices.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Takes the reply, and moves the lines of the device's notice into it. */
static json_t *add_notices(st_device *device, json_t *reply) {
    if (!device || !*device->notice)
        return reply;
    json_t *notices = json_array();
    for (char *rest = device->notice; rest;)
        notices = st_json_append(notices, st_json_text(strsep(&rest, "\n")));
    *device->notice = '\0';
    return st_json_put(reply, "notices", notices);
}

static json_t *answer(st_server *self, const char *line, size_t length) {
    json_error_t fault;
    json_t *request = json_loadb(line, length, 0, &fault);
    json_t *reply = NULL;
    st_error error = {0};
    self->last_heartbeat = st_clock_seconds();
    self->announced_seconds = 0;
    /* A user's plan file may be nested too deeply only once it is inside a request. */
    st_status status = request ? st_server_answer(self, request, &reply, &error)
                               : ST_FAIL(&error, ST_BAD_INPUT, "bad JSON: %s", fault.text);
    if (status != ST_OK)
        reply = st_failure_reply(&error);
    json_decref(request);
    st_server_tidy(self, false);
    return add_notices(self->device, reply);
}

static bool answer_all(st_server *self) {
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length = 0;
    bool connected = true;
    while (connected && (length = getline(&line, &capacity, self->requests)) > 0) {
        connected = st_server_send(self, answer(self, line, (size_t)length));
        malloc_trim(0); /* or what one trial freed would count toward the next one's peak */
    }
    free(line);
    return connected && feof(self->requests);
}

st_status st_serve(int socket, st_device_factory *create_device, st_error *error) {
    st_server self = {.create_device = create_device, .requests = fdopen(socket, "r")};
    self.replies = self.requests ? fdopen(fcntl(socket, F_DUPFD_CLOEXEC, 0), "w") : NULL;
    st_status status = ST_OK;
    if (!self.replies || !answer_all(&self))
        status = ST_FAIL(error, ST_FAILED, "the runner's socket failed: %s", strerror(errno));
    st_server_tidy(&self, true);
    if (self.replies)
        fclose(self.replies);
    if (self.requests)
        fclose(self.requests);
    return status;
}

st_status st_runner_main(st_error *error) {
    struct stat info;
    if (fstat(ST_RUNNER_SOCKET, &info) != 0 || !S_ISSOCK(info.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "%s is only for steptune itself; see steptune --help",
                       ST_RUNNER_COMMAND);
    prctl(PR_SET_NAME, "steptune"); /* top would show "exe" */
    return st_serve(ST_RUNNER_SOCKET, st_device_create, error);
}
