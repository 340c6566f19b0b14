/* Rank 0's side of the messages. */
#include "harness/mpi/orders.h"

#include "core/text/json.h"
#include "harness/runner/protocol.h"

#include <stdlib.h>
#include <string.h>

static json_t *to_json(const st_order *order, int members, bool first_member) {
    json_t *json = json_pack("{sO sf sb}", "open", order->open, "timeout_seconds",
                             order->timeout_seconds, "shared", members > 1);
    if (order->opens_only)
        return st_json_put(json, "check_data", json_boolean(order->check_data && first_member));
    if (order->reach >= ST_REACH_TEAM && members > 1)
        json = st_json_put(
            json, "circle",
            json_integer(order->reach == ST_REACH_TEAM ? ST_CIRCLE_TEAM : ST_CIRCLE_WORLD));
    return st_json_put(json, "request", json_incref(order->request));
}

st_status st_errand_send(st_transport *transport, int team, const st_order *order,
                         st_errand *errand, st_error *error) {
    bool world = order->reach == ST_REACH_WORLD;
    int count = world                             ? transport->size
                : order->reach == ST_REACH_LEADER ? 1
                                                  : transport->team_size;
    *errand = (st_errand){world ? 0 : team * transport->team_size, count, count,
                          calloc((size_t)count, sizeof(json_t *)), false};
    st_status status = errand->reports ? ST_OK : ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < count && status == ST_OK; i++)
        status = st_transport_send(transport, errand->first + i, ST_TO_WORKER,
                                   to_json(order, count, i == 0), error);
    json_decref(order->request);
    return status;
}

static st_status recall(st_transport *transport, st_errand *errand, st_error *error) {
    for (int i = 0; i < errand->count && !errand->recalled; i++)
        if (!errand->reports[i])
            ST_TRY(st_transport_send(transport, errand->first + i, ST_TO_WORKER,
                                     json_pack("{sb}", "recall", true), error));
    errand->recalled = true;
    return ST_OK;
}

st_status st_errand_note(st_transport *transport, st_errand *errand, int rank, json_t *report,
                         st_error *error) {
    int member = rank - errand->first;
    if (member < 0 || member >= errand->count || errand->reports[member]) {
        json_decref(report);
        return ST_FAIL(error, ST_FAILED, "rank %d reported without having a task", rank);
    }
    if (json_object_get(report, "alarm")) {
        json_decref(report);
        return recall(transport, errand, error);
    }
    errand->reports[member] = report;
    errand->missing--;
    return ST_OK;
}

json_t *st_errand_reply(const st_errand *errand, int member) {
    return json_object_get(errand->reports[member], "reply");
}

static st_status status_of(const st_errand *errand, int member, st_runner_state *state,
                           st_error *error) {
    const json_t *report = errand->reports[member];
    *state = (st_runner_state)json_integer_value(json_object_get(report, "state"));
    if (*state == ST_RUNNER_REPLIED)
        return st_reply_status(st_errand_reply(errand, member), error);
    return ST_FAIL(error, ST_FAILED, "%s", json_string_value(json_object_get(report, "message")));
}

st_status st_errand_status(const st_errand *errand, st_runner_state *state, int *culprit,
                           st_error *error) {
    int blamed = 0, most_blame = 0;
    for (int member = 0; member < errand->count; member++) {
        int blame = status_of(errand, member, state, error) == ST_OK  ? 0
                    : strstr(error->message, ST_GROUP_BROKEN_MESSAGE) ? 1
                    : *state == ST_RUNNER_CRASHED                     ? 3
                                                                      : 2;
        blamed = blame > most_blame ? member : blamed;
        most_blame = blame > most_blame ? blame : most_blame;
    }
    *culprit = errand->first + blamed;
    st_status status = status_of(errand, blamed, state, error);
    if (status == ST_FAILED && errand->count > 1)
        st_error_locate(error, "rank %d", *culprit);
    return status;
}

void st_errand_release(st_errand *errand) {
    for (int i = 0; errand->reports && i < errand->count; i++)
        json_decref(errand->reports[i]);
    free(errand->reports);
    *errand = (st_errand){0};
}

st_status st_receive_report(st_transport *transport, int *rank, json_t **report, st_error *error) {
    ST_TRY(transport->functions->receive(transport, ST_TO_COORDINATOR, rank, report, error));
    int signal = (int)json_integer_value(json_object_get(*report, "stop"));
    if (!signal)
        return ST_OK;
    json_decref(*report);
    return ST_FAIL(error, ST_STOPPED, "stopped by signal %d (%s)", signal, strsignal(signal));
}

st_status st_dismiss_workers(st_transport *transport, st_status exit_status, st_error *error) {
    for (int rank = 1; rank < transport->size; rank++)
        ST_TRY(st_transport_send(transport, rank, ST_TO_WORKER,
                                 json_pack("{si}", "exit", (int)exit_status), error));
    return ST_OK;
}
