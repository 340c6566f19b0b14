/* Sends the one request, and chooses among the rows of its reply. */
#include "harness/lead/prediction.h"

#include "core/text/json.h"
#include "harness/settings/groups.h"
#include "harness/settings/sending.h"

/* One rank is there for comparison, unless it is all that was asked for. */
static st_status check_groups(const st_settings *settings, st_error *error) {
    const st_counts *sizes = &settings->group_sizes;
    for (int32_t i = 0; i < sizes->count; i++)
        if (sizes->items[i] > 1 || sizes->count == 1)
            ST_TRY(st_settings_check_sharding(settings, sizes->items[i], error));
    return ST_OK;
}

/* NULL when memory runs out. */
static json_t *make_request(const st_prediction *self) {
    const st_settings *settings = self->settings;
    json_t *sizes = json_array();
    for (int32_t i = 0; i < settings->group_sizes.count; i++)
        sizes = st_json_append(sizes, json_integer(settings->group_sizes.items[i]));
    return st_json_merge(st_settings_to_request(settings, "fit"),
                         json_pack("{ss so sI}", "device", settings->predicted_device,
                                   "group_sizes", sizes, "budget_bytes",
                                   (json_int_t)self->budget_bytes));
}

static st_status take_reply(st_prediction *self, const st_dispatch *dispatch, st_display *display,
                            st_error *error) {
    json_t *reply = json_array_get(dispatch->replies, 0);
    st_status status = st_dispatch_status(dispatch, &(int){0}, error);
    if (status == ST_OK)
        self->reply = json_incref(reply);
    else if (status == ST_RULED_OUT)
        st_error_locate(error, "the runner declined to predict");
    else if (status == ST_BAD_INPUT)
        display->note(display, st_json_text_at(json_object_get(reply, "error"), "details"));
    return status;
}

/* The request takes the place of `open`, as the first that the runner gets. */
static st_status ask(st_prediction *self, st_ranks *ranks, st_error *error) {
    json_t *request = make_request(self), *told = json_object();
    st_dispatch dispatch = {0};
    st_status status = request && told
                           ? st_dispatch_send(ranks->worker.transport, 0, request,
                                              &(st_task){.reach = ST_REACH_FIRST}, &dispatch, error)
                           : ST_OUT_OF_MEMORY(error);
    status = status == ST_OK ? st_ranks_await(ranks, &dispatch, told, error) : status;
    status = status == ST_OK ? take_reply(self, &dispatch, ranks->display, error) : status;
    st_dispatch_release(&dispatch);
    json_decref(request);
    json_decref(told);
    return status;
}

/* Of rows that are alike in this, the earlier is expected to be faster. */
static bool is_better(const json_t *row, const json_t *other) {
    bool fits = st_json_flag_at(row, "fits");
    if (fits != st_json_flag_at(other, "fits"))
        return fits;
    const char *key = fits ? "ranks" : "planned_peak_bytes";
    return st_json_integer_at(row, key) < st_json_integer_at(other, key);
}

static st_status choose(st_prediction *self, st_error *error) {
    const json_t *rows = json_object_get(self->reply, "rows");
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!self->choice || is_better(json_array_get(rows, i), self->choice))
            self->choice = json_array_get(rows, i);
    if (self->choice)
        return ST_OK;
    const json_t *skipped = json_array_get(json_object_get(self->reply, "skipped"), 0);
    if (!skipped)
        return ST_FAIL(error, ST_FAILED, "the runner predicted no candidate, and gave no reason");
    return ST_FAIL(error, ST_BAD_INPUT, "no candidate could be predicted: %s",
                   st_json_text_at(skipped, "reason"));
}

st_status st_prediction_make(st_prediction *self, const st_settings *given, st_ranks *ranks,
                             st_error *error) {
    *self = (st_prediction){.budget_bytes = given->budgets.items[0].bytes};
    ST_TRY(check_groups(given, error));
    ST_TRY(st_workloads_read(given, &self->workloads, error));
    self->settings = st_run_settings(&self->workloads);
    ST_TRY(ask(self, ranks, error));
    return choose(self, error);
}

void st_prediction_release(st_prediction *self) {
    json_decref(self->reply);
    st_pool_release(&self->workloads.pool);
}
