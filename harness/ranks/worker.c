/* Relays between the transport and the runner, without spinning. */
#include "harness/ranks/worker.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/judge/verdict.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/replies.h"
#include "harness/ranks/secrets.h"
#include "harness/settings/framework.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define SHORTEST_PAUSE_SECONDS 20e-6
#define LONGEST_VOTING_PAUSE_SECONDS 0.5e-3
#define LONGEST_PAUSE_SECONDS 4e-3
/* While its runner works, a rank that coordinates nobody else expects at most a dismissal. */
#define LONGEST_QUIET_PAUSE_SECONDS 50e-3
/* A runner whose peer has failed gets this long to find out, and to give a cause of its own. */
#define RECALL_GRACE_SECONDS 2.0

static void forget_opening(st_worker *worker) {
    json_decref(worker->opened);
    worker->opened = NULL;
}

/* Takes the reply. A runner that merely declines a request, or blames the input, is still sound. */
static st_status conclude(st_worker *worker, json_t *reply, st_error *error) {
    if (!(worker->report = json_pack("{so}", "reply", reply)))
        return ST_OUT_OF_MEMORY(error);
    st_status status = st_reply_status(reply, &(st_error){0});
    if (st_exit_status(status) == ST_FAILED)
        forget_opening(worker);
    if (status == ST_OK || !st_json_flag_at(worker->task, "shared"))
        return ST_OK;
    return st_transport_send(worker->transport, 0, ST_TO_COORDINATOR,
                             json_pack("{sb}", "alarm", true), error);
}

static bool is_visit(const json_t *request) {
    return strcmp(st_json_text_at(request, "request"), "trial") == 0;
}

/* Takes the request. */
static st_status ask(st_worker *worker, json_t *request, double limit_seconds, st_error *error) {
    json_decref(worker->asked);
    worker->asked = request;
    st_contention_begin(&worker->contention, &worker->tenant, is_visit(request));
    return st_supervisor_send(&worker->runner, request, limit_seconds, error);
}

/* With --torch, which a suite file may say in its place, the request names the interpreter. */
static st_status start_runner(st_worker *worker, const json_t *open, st_error *error) {
    const char *python;
    forget_opening(worker);
    st_pool_release(&worker->runner_pool);
    worker->runner_command = worker->command;
    if (!st_json_read_path(&worker->runner_pool, json_object_get(open, "python"), &python) ||
        (python && !(worker->runner_command = st_python_command(&worker->runner_pool, python))))
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_supervisor_start(&worker->runner, worker->runner_command, ST_SILENCE_SECONDS, error));
    worker->tenant.runner = worker->runner.child.id;
    worker->tenant.host_ranks = worker->transport->host_ranks;
    return ST_OK;
}

/* Opening on the way to another request is not charged to that request's limit. */
static st_status send_open(st_worker *worker, st_error *error) {
    const json_t *task = worker->task;
    ST_TRY(start_runner(worker, json_object_get(task, "open"), error));
    json_t *open = json_copy(json_object_get(task, "open"));
    if (st_json_integer_at(open, "threads") == 0)
        open = st_json_put(open, "threads", json_integer(worker->transport->threads));
    open =
        st_json_merge(open, json_pack("{sb si}", "check_data", st_json_flag_at(task, "check_data"),
                                      "host_rank", worker->transport->host_rank));
    return ask(worker, open,
               json_object_get(task, "request") ? 0 : st_json_number_at(task, "timeout_seconds"),
               error);
}

/* The runner need not see the check, since it does not do the comparing. */
static st_status send_request(st_worker *worker, st_error *error) {
    json_t *request = json_copy(json_object_get(worker->task, "request"));
    int size = st_peers_size(worker->transport, worker->attendance.peers);
    if (json_object_get(worker->task, "peers"))
        request =
            st_json_put(request, "group",
                        json_pack("{si si}", "rank", worker->transport->rank % size, "size", size));
    if (json_object_get(worker->task, "check"))
        request = st_json_put(request, "check", json_true());
    if (worker->on_cpu)
        request = st_json_put(request, "room_bytes",
                              json_integer(st_allowance(&worker->tenant).free_bytes));
    return ask(worker, request, st_json_number_at(worker->task, "timeout_seconds"), error);
}

/* Sends the runner the task's request, or first the opening that it needs. */
static st_status pursue_task(st_worker *worker, st_error *error) {
    bool ready = json_object_get(worker->task, "request") &&
                 json_equal(worker->opened, json_object_get(worker->task, "open"));
    st_error failure;
    if ((ready ? send_request(worker, &failure) : send_open(worker, &failure)) == ST_OK)
        return ST_OK;
    return conclude(worker, st_failure_reply(&failure), error);
}

/* Lowers the free memory that a runner on the CPU reports to what the limits allow each rank. */
static void note_opening(st_worker *worker, json_t *reply) {
    worker->opened = json_incref(json_object_get(worker->task, "open"));
    worker->tenant.threads = (int)st_json_integer_at(reply, "threads");
    worker->tenant.has_arena = st_json_flag_at(reply, "arena");
    worker->on_cpu = strcmp(st_json_text_at(reply, "device_kind"), "cpu") == 0;
    if (!worker->on_cpu)
        return;
    worker->room = st_allowance(&worker->tenant);
    double of_all =
        ((double)worker->room.free_bytes + (double)st_json_integer_at(reply, "held_bytes")) *
        worker->tenant.host_ranks;
    if (*worker->room.limit && of_all < st_json_number_at(reply, "free_bytes"))
        json_integer_set(json_object_get(reply, "free_bytes"), (json_int_t)of_all);
}

/* Makes a reply ready for rank 0. */
static st_status examine(st_worker *worker, json_t *reply, st_error *error) {
    const json_t *task = worker->task;
    st_error failure;
    ST_TRY(st_reply_complete(worker->asked, reply, error));
    if (worker->runner_command &&
        !st_reply_hide_secrets(worker->runner_command, json_object_get(task, "open"), reply))
        return ST_OUT_OF_MEMORY(error);
    st_status status = st_reply_status(reply, &failure);
    if (status == ST_NO_MEMORY) {
        st_explain_lack(&worker->tenant, &failure);
        return st_reply_fail(reply, &failure, error);
    }
    if (status != ST_OK || !worker->opened)
        return ST_OK;
    if (is_visit(worker->asked))
        ST_TRY(
            st_contention_end(&worker->contention, &worker->tenant, worker->on_cpu, reply, error));
    st_standards standards = {json_object_get(task, "check"),
                              st_json_integer_at(task, "budget_bytes"), worker->tenant.has_arena,
                              st_json_flag_at(worker->asked, "must_stay_finite")};
    return st_judge(&standards, reply, error);
}

/* Takes the reply. */
static st_status take_reply(st_worker *worker, json_t *reply, st_error *error) {
    st_status status = examine(worker, reply, error);
    bool opens = status == ST_OK && !worker->opened && !json_object_get(reply, "error");
    if (opens)
        note_opening(worker, reply);
    if (status == ST_OK && !(opens && json_object_get(worker->task, "request")))
        return conclude(worker, reply, error);
    json_decref(reply);
    return status == ST_OK ? pursue_task(worker, error) : status;
}

/* A recalled runner may be waiting for its peer in a collective of its own, of which we see
 * nothing. */
static st_status await_reply(st_worker *worker, double seconds, st_error *error) {
    json_t *reply;
    st_error failure;
    st_status status = st_supervisor_poll(&worker->runner, seconds, &reply, &failure);
    if (status == ST_OK && !reply) {
        if (worker->give_up_seconds == 0 || st_clock_seconds() < worker->give_up_seconds)
            return ST_OK;
        st_supervisor_stop(&worker->runner);
        st_error_set(&failure, ST_GROUP_BROKEN, ST_GROUP_BROKEN_MESSAGE);
    }
    worker->pause_seconds = 0;
    return reply ? take_reply(worker, reply, error)
                 : conclude(worker, st_failure_reply(&failure), error);
}

/* Takes the message, and tells whether it is a task. */
static bool take_message(st_worker *worker, json_t *message) {
    const json_t *exit_status = json_object_get(message, "exit");
    if (exit_status) {
        worker->dismissed = true;
        worker->exit_status = (st_status)json_integer_value(exit_status);
        json_decref(message);
        return false;
    }
    if (json_object_get(message, "recall")) {
        worker->give_up_seconds = st_clock_seconds() + RECALL_GRACE_SECONDS;
        json_decref(message);
        return false;
    }
    const json_t *peers = json_object_get(message, "peers");
    worker->task = message;
    worker->give_up_seconds = 0;
    worker->attendance =
        (st_attendance){.open = peers != NULL, .peers = (st_peers)json_integer_value(peers)};
    return true;
}

static double next_pause(st_worker *worker) {
    const st_transport *transport = worker->transport;
    bool quiet = worker->task && (transport->rank != 0 || transport->size == 1);
    double longest = worker->attendance.voting ? LONGEST_VOTING_PAUSE_SECONDS
                     : quiet                   ? LONGEST_QUIET_PAUSE_SECONDS
                                               : LONGEST_PAUSE_SECONDS;
    double pause = fmin(worker->pause_seconds, longest);
    worker->pause_seconds = fmax(2 * pause, SHORTEST_PAUSE_SECONDS);
    return pause;
}

static st_status send_report(st_worker *worker, st_error *error) {
    json_t *report = worker->report;
    json_decref(worker->task);
    worker->task = worker->report = NULL;
    worker->pause_seconds = 0;
    return st_transport_send(worker->transport, 0, ST_TO_COORDINATOR, report, error);
}

st_status st_worker_step(st_worker *worker, bool stirred, st_error *error) {
    st_transport *transport = worker->transport;
    if (worker->stop && *worker->stop && !worker->pleaded) {
        worker->pleaded = true;
        return st_transport_send(transport, 0, ST_TO_COORDINATOR,
                                 json_pack("{si}", "stop", (int)*worker->stop), error);
    }
    json_t *message;
    ST_TRY(transport->functions->receive(transport, ST_TO_WORKER, &(int){0}, &message, error));
    if (worker->task && !message)
        ST_TRY(st_attend(&worker->attendance, transport, worker->report ? NULL : &worker->runner,
                         &stirred, error));
    if (message || stirred)
        worker->pause_seconds = 0;
    if (message)
        return take_message(worker, message) ? pursue_task(worker, error) : ST_OK;
    if (worker->report && !worker->attendance.open)
        return send_report(worker, error);
    double pause = next_pause(worker);
    if (!worker->task || worker->report) {
        usleep((useconds_t)(pause * 1e6));
        return ST_OK;
    }
    return await_reply(worker, pause, error);
}

void st_worker_release(st_worker *worker, bool together) {
    st_transport *transport = worker->transport;
    st_supervisor_stop(&worker->runner);
    st_pool_release(&worker->runner_pool);
    st_error ignored;
    /* Rank 0 may have sent itself a task, which the rest of its group has already taken up. */
    while (together && transport->rank == 0 && transport->size > 1 && !worker->task &&
           transport->own_tasks > 0) {
        json_t *message = NULL;
        if (transport->functions->receive(transport, ST_TO_WORKER, &(int){0}, &message, &ignored) !=
            ST_OK)
            break;
        if (message)
            take_message(worker, message);
    }
    while (together && worker->attendance.open &&
           st_attend(&worker->attendance, transport, NULL, &(bool){0}, &ignored) == ST_OK)
        usleep((useconds_t)(LONGEST_VOTING_PAUSE_SECONDS * 1e6));
    forget_opening(worker);
    json_decref(worker->task);
    json_decref(worker->report);
    json_decref(worker->asked);
    worker->task = worker->report = worker->asked = NULL;
}
