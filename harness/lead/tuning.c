/* Rank 0 is coordinator and worker in turn, in one loop. */
#include "harness/lead/tuning.h"

#include "core/base/clock.h"
#include "core/text/json.h"
#include "harness/lead/gate.h"
#include "harness/mpi/launcher.h"
#include "harness/ranks/coordinator.h"
#include "harness/settings/groups.h"
#include "harness/settings/sending.h"

#include <math.h>
#include <string.h>

st_status st_tuning_begin(st_tuning *self, const st_settings *given, st_ranks *ranks,
                          st_error *error) {
    *self = (st_tuning){ranks, .start_seconds = st_clock_seconds()};
    ST_TRY(st_workloads_read(given, &self->workloads, error));
    self->settings = st_run_settings(&self->workloads);
    self->group_size = given->command == ST_FOR_PLAN ? (int)given->group_size
                                                     : ranks->worker.transport->group_size;
    for (int32_t w = 0; w < self->workloads.list.count; w++)
        ST_TRY(st_settings_check_sharding(self->workloads.list.items[w].settings, self->group_size,
                                          error));
    for (int32_t w = 1; w < self->workloads.list.count; w++)
        ST_TRY(st_gate_check_inputs(self->workloads.list.items[w].settings, error));
    return st_gate_check(self->settings, error);
}

static st_status check_devices(st_tuning *self, const st_surveyed_device *devices,
                               st_error *error) {
    const st_transport *transport = self->ranks->worker.transport;
    const char **identities = ST_NEW(&self->workloads.pool, const char *, transport->size);
    if (!identities)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < transport->size; rank++) {
        identities[rank] = devices[rank].identity;
        if (strcmp(devices[rank].kind, devices->kind) != 0)
            return ST_FAIL(
                error, ST_BAD_INPUT,
                "rank 0 has a %s device, but rank %d on %s a %s; choose one with --device",
                devices->kind, rank, transport->places[rank].host, devices[rank].kind);
    }
    return st_check_devices_apart(transport, identities, error);
}

static st_status hear_opened(void *context, const st_survey *survey, st_error *error) {
    st_tuning *self = context;
    for (int32_t i = 0; i < self->workloads.setups.count; i++)
        ST_TRY(st_gate_check_opened(self->settings, &survey->setups[i].files, error));
    for (int32_t a = 0; a < self->workloads.list.count; a++)
        for (int32_t b = 0; b < a; b++)
            if (strcmp(survey->workloads[a].name, survey->workloads[b].name) == 0)
                return ST_FAIL(
                    error, ST_BAD_INPUT,
                    "%s: workloads %d and %d are both called \"%s\"; give one a \"name\"",
                    self->settings->operand, b + 1, a + 1, survey->workloads[a].name);
    return check_devices(self, survey->devices, error);
}

/* Only a search can stop at the end of a Slurm job's time, and go on in the next. */
static st_status work(st_tuning *self, st_coordinator *coordinator, st_recorder *recorder,
                      st_error *error) {
    st_display *display = self->ranks->display;
    double deadline = recorder ? st_clock_seconds() + st_launcher_seconds_left() : INFINITY;
    for (;;) {
        bool stirred;
        ST_TRY(st_coordinator_step(coordinator, st_clock_seconds(), &stirred, error));
        if (st_tuner_finished(self->tuner))
            return ST_OK;
        if (st_clock_seconds() >= deadline)
            return ST_FAIL(error, ST_STOPPED, "stopped, as the job's time is nearly up");
        if (display->progress)
            display->progress(display, self->tuner);
        ST_TRY(st_worker_step(&self->ranks->worker, stirred, error));
        if (recorder)
            ST_TRY(st_recorder_refresh(recorder, error));
    }
}

st_status st_tuning_run(st_tuning *self, st_tuner_options options, int64_t digest_batches,
                        st_recorder *recorder, st_error *error) {
    st_transport *transport = self->ranks->worker.transport;
    st_display *display = self->ranks->display;
    int *sharers = ST_NEW(&self->workloads.pool, int, transport->size);
    if (!sharers)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < transport->size; rank++)
        sharers[rank] = transport->places[rank].host_ranks;
    options.workloads = &self->workloads;
    options.group_count = transport->size / transport->group_size;
    options.group_size = transport->group_size;
    options.imagined_ranks = self->settings->command == ST_FOR_PLAN ? self->group_size : 0;
    options.sharers = sharers;
    options.start_seconds = self->start_seconds;
    options.listener.context = self;
    options.listener.opened = hear_opened;
    ST_TRY(st_tuner_create(&options, &self->tuner, error));

    json_t *opens = json_array();
    for (int32_t i = 0; i < self->workloads.setups.count; i++)
        opens = st_json_append(
            opens, st_json_merge(st_settings_to_request(self->workloads.setups.items[i], "open"),
                                 json_pack("{sI si}", "digest_batches", (json_int_t)digest_batches,
                                           "ranks", self->group_size)));
    st_coordinator coordinator = {transport, self->tuner, opens, .display = display};
    st_status status = opens ? work(self, &coordinator, recorder, error) : ST_OUT_OF_MEMORY(error);
    if (display->progress)
        display->progress(display, NULL);
    st_coordinator_release(&coordinator);
    json_decref(opens);
    if (status == ST_NO_FIT)
        self->miss = *st_tuner_miss(self->tuner);
    return status;
}

void st_tuning_release(st_tuning *self) {
    st_tuner_destroy(self->tuner);
    st_pool_release(&self->workloads.pool);
}

void st_tuning_warn_of_survey(const st_tuning *self, const st_survey *survey) {
    st_display *display = self->ranks->display;
    if (self->settings->command & ST_FOR_TIMING)
        display->note(display, survey->devices->note);
    for (int32_t w = 0; w < self->workloads.list.count; w++)
        for (int32_t i = 0; i < survey->workloads[w].warnings.count; i++)
            display->warn(display, survey->workloads[w].warnings.items[i]);
}

st_status st_tuning_warn_of_flow(const st_tuning *self, const char *workload, const st_flow *flow,
                                 const char *failure, st_error *error) {
    st_pool pool = {0};
    st_texts warnings = {0};
    const char *owner = workload ? workload : "", *colon = workload ? ": " : "";
    st_status status = flow ? st_flow_diagnose(&pool, flow, &warnings, error) : ST_OK;
    if (!flow)
        st_display_warn(self->ranks->display,
                        "%s%sthe gradient flow could not be probed: %s. The timings stand, but "
                        "check for yourself that the gradients neither vanish nor explode",
                        owner, colon, failure);
    for (int32_t i = 0; i < warnings.count; i++)
        st_display_warn(self->ranks->display, "%s%s%s", owner, colon, warnings.items[i]);
    st_pool_release(&pool);
    return status;
}
