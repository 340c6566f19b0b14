/* Signs of life, the device, and the target that plans are made for. */
#include "harness/runner/server.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "strategies/memory/mem_opt.h"
#include "suite/load.h"

#include <math.h>

/* Each heartbeat wakes the rank, which may share our core, so they are kept rare. */
static const double heartbeat_interval_seconds = 1;

bool st_server_send(st_server *self, json_t *message) {
    bool sent = message && json_dumpf(message, self->replies, JSON_COMPACT) == 0 &&
                fputc('\n', self->replies) != EOF && fflush(self->replies) == 0;
    json_decref(message);
    return sent;
}

void st_server_heartbeat(void *context, double expected_seconds) {
    st_server *self = context;
    double now = st_clock_seconds();
    if (now - self->last_heartbeat < heartbeat_interval_seconds &&
        expected_seconds < self->announced_seconds + heartbeat_interval_seconds)
        return;
    self->last_heartbeat = now;
    self->announced_seconds = expected_seconds;
    /* If the rank is gone, sending the reply will tell. */
    st_server_send(self,
                   json_pack("{ss sf}", "event", "progress", "expected_seconds", expected_seconds));
}

void st_server_tidy(st_server *self, bool setup_too) {
    if (self->relay.window)
        self->device->functions->join(self->device, NULL, &(st_error){0});
    st_relay_close(&self->relay);
    st_plan_destroy(self->plan);
    st_plan_destroy(self->validation);
    st_pool_release(&self->pool);
    self->plan = self->validation = NULL;
    if (!setup_too)
        return;
    st_stopwatch_release(&self->stopwatch);
    if (self->device)
        st_device_destroy(self->device);
    st_workload_destroy(self->workload);
    json_decref(self->setup_request);
    st_pool_release(&self->setup_pool);
    self->device = NULL;
    self->workload = NULL;
    self->setup_request = NULL;
}

st_status st_server_create_device(st_server *self, const json_t *request, json_t **description,
                                  st_error *error) {
    const st_settings *settings = &self->settings;
    st_device_options options = {(int)settings->threads, settings->swap_folder,
                                 (int)st_json_integer_at(request, "host_rank")};
    ST_TRY(self->create_device(settings->device, &options, &self->device, error));
    st_device *device = self->device;
    device->progress = st_server_heartbeat;
    device->observer = self;
    *description = json_pack(
        "{ss so ss so so si sI}", "device_kind", device->target.device, "device_name",
        st_json_text(device->name), "device_identity", device->identity, "device_note",
        st_json_text(device->notice), "libraries", st_json_text(device->libraries), "threads",
        device->target.threads, "free_bytes", (json_int_t)device->functions->free_bytes(device));
    *device->notice = '\0';
    return *description ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* Some passes are quadratic, and give no sign of life. They get a second for this many nodes. */
static const double nodes_in_a_second = 5000;

static void note_planning(void *observer) {
    st_server *server = observer;
    st_server_heartbeat(server, pow(server->workload->forward->nodes.count / nodes_in_a_second, 2));
}

static double measured_seconds(void *observer, const st_instruction *instruction) {
    st_server *server = observer;
    int64_t known = server->stopwatch.known.count;
    double seconds = st_stopwatch_seconds(&server->stopwatch, instruction);
    if (server->stopwatch.known.count > known)
        note_planning(server);
    return seconds;
}

static int64_t weight_bytes(const st_graph *forward) {
    int64_t bytes = 0;
    for (int32_t t = 0; t < forward->tensors.count; t++)
        bytes += st_is_weight(forward->tensors.items[t]) ? st_bytes(forward->tensors.items[t]) : 0;
    return bytes;
}

st_problem st_server_problem(st_server *self, const st_plan_choice *choice, st_purpose purpose,
                             bool measures) {
    st_target *target = &self->target;
    *target = self->device->target;
    target->progress = note_planning;
    target->observer = self;
    /* A budget that the weights alone exceed is refused without timing anything. */
    if (measures && weight_bytes(self->workload->forward) <= choice->budget_bytes) {
        self->stopwatch.device = self->device;
        self->stopwatch.progress = st_server_heartbeat;
        self->stopwatch.progress_context = self;
        target->measured_seconds = measured_seconds;
        if (choice->file || st_heuristics_of(&choice->candidate).swapping)
            target->swap_bytes_per_second =
                st_stopwatch_swap_rate(&self->stopwatch, choice->budget_bytes / 8);
    }
    note_planning(self);
    return (st_problem){self->workload, target, choice->budget_bytes, choice->ranks,
                        .purpose = purpose};
}
