/* Sends a task, and collects the reports on it. */
#include "harness/ranks/dispatch.h"

#include "core/text/json.h"
#include "harness/protocol/failure.h"

#include <string.h>

static json_t *to_json(const json_t *open, const st_task *task, int members, bool is_first) {
    json_t *json = json_pack("{sO sO* sO* sI sf sb sb}", "open", open, "request", task->request,
                             "check", task->check, "budget_bytes", (json_int_t)task->budget_bytes,
                             "timeout_seconds", task->timeout_seconds, "shared", members > 1,
                             "check_data", task->checks_data && is_first);
    if (task->reach < ST_REACH_GROUP || members == 1)
        return json;
    return st_json_put(json, "peers",
                       json_integer(task->reach == ST_REACH_ALL ? ST_PEERS_ALL : ST_PEERS_GROUP));
}

st_status st_dispatch_send(st_transport *transport, int group, const json_t *open,
                           const st_task *task, st_dispatch *dispatch, st_error *error) {
    bool all = task->reach == ST_REACH_ALL;
    int count = all ? transport->size : task->reach == ST_REACH_FIRST ? 1 : transport->group_size;
    json_t *replies = json_array();
    for (int i = 0; i < count; i++)
        replies = st_json_append(replies, json_null());
    *dispatch =
        (st_dispatch){all ? 0 : group * transport->group_size, count, count, replies, false};
    st_status status = replies ? ST_OK : ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < count && status == ST_OK; i++)
        status = st_transport_send(transport, dispatch->first + i, ST_TO_WORKER,
                                   to_json(open, task, count, i == 0), error);
    json_decref(task->request);
    return status;
}

st_status st_dispatch_receive(st_transport *transport, int *rank, json_t **report,
                              st_error *error) {
    ST_TRY(transport->functions->receive(transport, ST_TO_COORDINATOR, rank, report, error));
    int signal = (int)st_json_integer_at(*report, "stop");
    if (!signal)
        return ST_OK;
    json_decref(*report);
    return ST_FAIL(error, ST_STOPPED, "stopped by signal %d (%s)", signal, strsignal(signal));
}

static bool is_missing(const st_dispatch *dispatch, int member) {
    return json_is_null(json_array_get(dispatch->replies, (size_t)member));
}

st_status st_dispatch_recall(st_transport *transport, st_dispatch *dispatch, st_error *error) {
    for (int i = 0; i < dispatch->count && !dispatch->recalled; i++)
        if (is_missing(dispatch, i))
            ST_TRY(st_transport_send(transport, dispatch->first + i, ST_TO_WORKER,
                                     json_pack("{sb}", "recall", true), error));
    dispatch->recalled = true;
    return ST_OK;
}

st_status st_dispatch_note(st_transport *transport, st_dispatch *dispatch, int rank, json_t *report,
                           st_error *error) {
    int member = rank - dispatch->first;
    st_status status = ST_OK;
    if (!is_missing(dispatch, member))
        status = ST_FAIL(error, ST_FAILED, "rank %d reported without having a task", rank);
    else if (json_object_get(report, "alarm"))
        status = st_dispatch_recall(transport, dispatch, error);
    else if (json_array_set(dispatch->replies, (size_t)member, json_object_get(report, "reply")) ==
             0)
        dispatch->missing--;
    json_decref(report);
    return status;
}

/* One rank's end brings its peers down too, and they are not to blame for that. */
static int blame_for(st_status status) {
    return status == ST_OK                                  ? 0
           : status == ST_GROUP_BROKEN                      ? 1
           : status == ST_CRASHED || status == ST_NO_MEMORY ? 3
                                                            : 2;
}

st_status st_dispatch_status(const st_dispatch *dispatch, int *culprit, st_error *error) {
    st_status status = ST_OK;
    for (int member = 0; member < dispatch->count; member++) {
        st_error own;
        if (blame_for(st_reply_status(json_array_get(dispatch->replies, (size_t)member), &own)) <=
            blame_for(status))
            continue;
        *error = own;
        *culprit = dispatch->first + member;
        status = own.status;
    }
    if (st_exit_status(status) == ST_FAILED && dispatch->count > 1)
        st_error_locate(error, "rank %d", *culprit);
    return status;
}

/* A notice reads "what happened: details", and the details may differ between ranks. */
void st_dispatch_warn(const st_dispatch *dispatch, bool names_rank, json_t *told,
                      st_display *display) {
    for (int member = 0; member < dispatch->count; member++) {
        const json_t *notices =
            json_object_get(json_array_get(dispatch->replies, (size_t)member), "notices");
        for (size_t i = 0; i < json_array_size(notices); i++) {
            const char *notice = json_string_value(json_array_get(notices, i));
            const char *details = notice ? strstr(notice, ": ") : NULL;
            st_error text;
            st_error_set(&text, ST_OK, "%.*s", details ? (int)(details - notice) : -1,
                         notice ? notice : "");
            if (!notice || json_object_get(told, text.message))
                continue;
            json_object_set_new(told, text.message, json_true());
            if (names_rank)
                st_display_warn(display, "rank %d: %s", dispatch->first + member, notice);
            else
                display->warn(display, notice);
        }
    }
}

void st_dispatch_release(st_dispatch *dispatch) {
    json_decref(dispatch->replies);
    *dispatch = (st_dispatch){0};
}

st_status st_dismiss_workers(st_transport *transport, st_status exit_status, st_error *error) {
    for (int rank = 1; rank < transport->size; rank++)
        ST_TRY(st_transport_send(transport, rank, ST_TO_WORKER,
                                 json_pack("{si}", "exit", (int)exit_status), error));
    return ST_OK;
}
