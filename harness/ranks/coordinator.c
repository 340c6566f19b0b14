/* Keeps every group at work. */
#include "harness/ranks/coordinator.h"

#include "core/text/json.h"

#include <string.h>

static int group_count(const st_coordinator *self) {
    return self->transport->size / self->transport->group_size;
}

static st_status tell(st_coordinator *self, int group, double now_seconds, st_error *error) {
    st_dispatch *dispatch = &self->dispatches[group];
    const st_place *places = self->transport->places;
    st_task_outcome outcome = {.replies = dispatch->replies};
    int culprit = dispatch->first;
    st_dispatch_warn(dispatch, self->transport->size > 1, self->told, self->display);
    if (st_dispatch_status(dispatch, &culprit, &outcome.failure) == ST_BAD_INPUT) {
        const json_t *reply =
            json_array_get(dispatch->replies, (size_t)(culprit - dispatch->first));
        self->display->note(self->display,
                            st_json_text_at(json_object_get(reply, "error"), "details"));
        if (strcmp(places[culprit].host, places[0].host) !=
            0) /* a file may be missing only there */
            st_error_locate(&outcome.failure, "on %s", places[culprit].host);
    }
    st_status status = st_tuner_tell(self->tuner, group, &outcome, now_seconds, error);
    st_dispatch_release(dispatch);
    return status;
}

/* Offers work to the idle groups, the longest idle first. */
static st_status hand_out(st_coordinator *self, double now_seconds, st_error *error) {
    int32_t still_idle = 0;
    for (int32_t i = 0; i < self->idle.count; i++) {
        int group = self->idle.items[i];
        st_task task;
        bool has_task;
        ST_TRY(st_tuner_ask(self->tuner, group, now_seconds, &task, &has_task, error));
        if (has_task)
            ST_TRY(st_dispatch_send(self->transport, group,
                                    json_array_get(self->opens, (size_t)task.setup), &task,
                                    &self->dispatches[group], error));
        else
            self->idle.items[still_idle++] = group;
    }
    self->idle.count = still_idle;
    return ST_OK;
}

static st_status start(st_coordinator *self, double now_seconds, st_error *error) {
    self->told = json_object();
    self->dispatches = ST_NEW(&self->pool, st_dispatch, group_count(self));
    bool ok = self->told && self->dispatches;
    for (int group = 0; ok && group < group_count(self); group++)
        ok = ST_PUSH(&self->pool, &self->idle, group);
    return ok ? hand_out(self, now_seconds, error) : ST_OUT_OF_MEMORY(error);
}

st_status st_coordinator_step(st_coordinator *self, double now_seconds, bool *stirred,
                              st_error *error) {
    *stirred = true;
    if (!self->dispatches)
        return start(self, now_seconds, error);
    int rank;
    json_t *report;
    ST_TRY(st_dispatch_receive(self->transport, &rank, &report, error));
    if (report) {
        /* A task for all ranks is group 0's. */
        int group = rank < self->dispatches[0].count ? 0 : rank / self->transport->group_size;
        ST_TRY(st_dispatch_note(self->transport, &self->dispatches[group], rank, report, error));
        if (self->dispatches[group].missing > 0)
            return ST_OK;
        ST_TRY(tell(self, group, now_seconds, error));
        if (!ST_PUSH(&self->pool, &self->idle, group))
            return ST_OUT_OF_MEMORY(error);
    }
    bool moved_on;
    ST_TRY(st_tuner_tick(self->tuner, now_seconds, &moved_on, error));
    for (int group = 0; moved_on && st_tuner_calls_off(self->tuner) && group < group_count(self);
         group++)
        ST_TRY(st_dispatch_recall(self->transport, &self->dispatches[group], error));
    *stirred = report || moved_on;
    return *stirred ? hand_out(self, now_seconds, error) : ST_OK;
}

void st_coordinator_release(st_coordinator *self) {
    for (int group = 0; self->dispatches && group < group_count(self); group++)
        st_dispatch_release(&self->dispatches[group]);
    json_decref(self->told);
    st_pool_release(&self->pool);
}
