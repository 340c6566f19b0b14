/* Relays between the transport and the runner, without spinning. */
#include "harness/mpi/worker.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/runner/allowance.h"
#include "harness/runner/outside.h"
#include "harness/runner/protocol.h"
#include "harness/runner/secrets.h"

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

/* Takes the reply. */
static st_status conclude(st_worker *worker, st_runner_state state, json_t *reply,
                          const char *message, st_error *error) {
    worker->report = json_pack("{si so* so}", "state", (int)state, "reply", reply, "message",
                               st_json_text(message));
    if (!worker->report)
        return ST_OUT_OF_MEMORY(error);
    bool failed = state != ST_RUNNER_REPLIED || st_reply_status(reply, &(st_error){0}) != ST_OK;
    if (!failed || !json_is_true(json_object_get(worker->order, "shared")))
        return ST_OK;
    return st_transport_send(worker->transport, 0, ST_TO_COORDINATOR,
                             json_pack("{sb}", "alarm", true), error);
}

static double time_limit(const st_worker *worker) {
    return json_number_value(json_object_get(worker->order, "timeout_seconds"));
}

/* Takes the request. */
static st_status ask(st_worker *worker, json_t *request, double limit_seconds, st_error *error) {
    json_decref(worker->asked);
    worker->asked = request;
    return st_runner_send(worker->runner, request, limit_seconds, error);
}

static st_tenant tenant_of(const st_worker *worker) {
    return (st_tenant){st_runner_process(worker->runner), worker->transport->host_ranks,
                       worker->threads, worker->outside};
}

/* Lowers the free memory that a runner on the CPU reports to what the limits allow each rank. */
static void heed_limits(st_worker *worker, json_t *opening) {
    const char *kind = json_string_value(json_object_get(opening, "device_kind"));
    json_t *free_bytes = json_object_get(opening, "free_bytes");
    worker->threads = (int)json_integer_value(json_object_get(opening, "threads"));
    worker->on_cpu = kind && strcmp(kind, "cpu") == 0;
    if (!worker->on_cpu)
        return;
    st_tenant tenant = tenant_of(worker);
    worker->room = st_allowance(&tenant);
    double held_bytes = json_number_value(json_object_get(opening, "held_bytes"));
    double of_all = ((double)worker->room.free_bytes + held_bytes) * tenant.host_ranks;
    if (*worker->room.limit && of_all < json_number_value(free_bytes))
        json_integer_set(free_bytes, (json_int_t)of_all);
}

/* Opening on the way to another request is not charged to that request's limit. */
static st_status open_fresh_runner(st_worker *worker, st_error *error) {
    forget_opening(worker);
    ST_TRY(worker->runner ? st_runner_restart(worker->runner, error)
                          : st_runner_create(&(st_runner_options){.command = worker->command},
                                             &worker->runner, error));
    const st_transport *transport = worker->transport;
    json_t *open = json_copy(json_object_get(worker->order, "open"));
    if (json_integer_value(json_object_get(open, "threads")) == 0)
        open = st_json_put(open, "threads", json_integer(transport->threads));
    open = st_json_merge(open, json_pack("{sb si}", "check_data",
                                         json_is_true(json_object_get(worker->order, "check_data")),
                                         "host_rank", transport->host_rank));
    double limit = json_object_get(worker->order, "request") ? 0 : time_limit(worker);
    return ask(worker, open, limit, error);
}

static st_status send_request(st_worker *worker, st_error *error) {
    json_t *request = json_copy(json_object_get(worker->order, "request"));
    int size = st_circle_size(worker->transport, worker->attendance.circle);
    if (json_object_get(worker->order, "circle"))
        request =
            st_json_put(request, "group",
                        json_pack("{si si}", "rank", worker->transport->rank % size, "size", size));
    st_tenant tenant = tenant_of(worker);
    if (worker->outside && worker->on_cpu)
        request =
            st_json_put(request, "room_bytes", json_integer(st_allowance(&tenant).free_bytes));
    return ask(worker, request, time_limit(worker), error);
}

/* Sends the runner the order's request, or first the opening that it needs. */
static st_status pursue_order(st_worker *worker, st_error *error) {
    bool ready = json_object_get(worker->order, "request") &&
                 json_equal(worker->opened, json_object_get(worker->order, "open"));
    st_error failure;
    if ((ready ? send_request(worker, &failure) : open_fresh_runner(worker, &failure)) == ST_OK)
        return ST_OK;
    forget_opening(worker);
    return conclude(worker, ST_RUNNER_CRASHED, NULL, failure.message, error);
}

/* A runner that merely declines a request is still sound. */
static st_status handle_event(st_worker *worker, const st_runner_event *event, st_error *error) {
    bool replied = event->state == ST_RUNNER_REPLIED;
    st_tenant tenant = tenant_of(worker);
    if (replied)
        st_explain_reply(&tenant, event->reply);
    st_status status = replied ? st_reply_status(event->reply, &(st_error){0}) : ST_FAILED;
    if (!worker->opened && status == ST_OK) {
        heed_limits(worker, event->reply);
        worker->opened = json_incref(json_object_get(worker->order, "open"));
        if (json_object_get(worker->order, "request")) {
            json_decref(event->reply);
            return pursue_order(worker, error);
        }
    }
    if (status == ST_FAILED)
        forget_opening(worker);
    return conclude(worker, event->state, replied ? event->reply : NULL,
                    replied ? "" : event->message, error);
}

/* The runner may be waiting for its peer in a collective of its own, of which we see nothing. */
static st_status give_up_order(st_worker *worker, st_error *error) {
    st_runner_destroy(worker->runner);
    worker->runner = NULL;
    forget_opening(worker);
    return conclude(worker, ST_RUNNER_CRASHED, NULL, ST_GROUP_BROKEN_MESSAGE, error);
}

/* Takes the message, and tells whether it is an order. */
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
    const json_t *circle = json_object_get(message, "circle");
    worker->order = message;
    worker->give_up_seconds = 0;
    worker->attendance =
        (st_attendance){.open = circle != NULL, .circle = (st_circle)json_integer_value(circle)};
    return true;
}

static double next_pause(st_worker *worker) {
    const st_transport *transport = worker->transport;
    bool quiet = worker->order && (transport->rank != 0 || transport->size == 1);
    double longest = worker->attendance.voting ? LONGEST_VOTING_PAUSE_SECONDS
                     : quiet                   ? LONGEST_QUIET_PAUSE_SECONDS
                                               : LONGEST_PAUSE_SECONDS;
    double pause = fmin(worker->pause_seconds, longest);
    worker->pause_seconds = fmax(2 * pause, SHORTEST_PAUSE_SECONDS);
    return pause;
}

static st_status send_report(st_worker *worker, st_error *error) {
    json_t *report = worker->report;
    json_decref(worker->order);
    worker->order = worker->report = NULL;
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
    if (worker->order && !message)
        ST_TRY(st_attend(&worker->attendance, transport, worker->report ? NULL : worker->runner,
                         &stirred, error));
    if (message || stirred)
        worker->pause_seconds = 0;
    if (message)
        return take_message(worker, message) ? pursue_order(worker, error) : ST_OK;
    if (worker->report && !worker->attendance.open)
        return send_report(worker, error);
    double pause = next_pause(worker);
    if (!worker->order || worker->report) {
        usleep((useconds_t)(pause * 1e6));
        return ST_OK;
    }
    st_runner_event event = st_runner_poll(worker->runner, pause);
    bool overdue = worker->give_up_seconds > 0 && st_clock_seconds() >= worker->give_up_seconds;
    if (event.state == ST_RUNNER_BUSY)
        return overdue ? give_up_order(worker, error) : ST_OK;
    worker->pause_seconds = 0;
    if (worker->outside && event.state == ST_RUNNER_REPLIED &&
        (!(event.reply = st_outside_complete(worker->asked, event.reply)) ||
         !(event.reply = st_reply_in_public(worker->command, json_object_get(worker->order, "open"),
                                            event.reply))))
        return ST_OUT_OF_MEMORY(error);
    return handle_event(worker, &event, error);
}

void st_worker_release(st_worker *worker, bool together) {
    st_transport *transport = worker->transport;
    st_runner_destroy(worker->runner);
    worker->runner = NULL;
    st_error ignored;
    /* Rank 0 may have sent itself an order, which the rest of its group has already taken up. */
    while (together && transport->rank == 0 && transport->size > 1 && !worker->order &&
           transport->own_orders > 0) {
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
    st_notices_release(&worker->notices);
    json_decref(worker->order);
    json_decref(worker->report);
    json_decref(worker->asked);
    worker->order = worker->report = worker->asked = NULL;
}
