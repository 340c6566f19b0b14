/* The runner's answer to each request. */
#include "core/text/json.h"
#include "harness/runner/requests.h"
#include "harness/runner/server.h"
#include "harness/trial/probe.h"
#include "harness/trial/quality.h"
#include "harness/trial/trial.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"

#include <malloc.h>
#include <math.h>
#include <sys/stat.h>

static const double slow_disk_bytes_per_second = 50e6;

void st_server_tidy(st_server *self, bool setup_too) {
    if (self->relay.window)
        self->device->functions->join(self->device, NULL, &(st_error){0});
    st_relay_close(&self->relay);
    json_decref(self->plan_file);
    st_plan_destroy(self->plan);
    st_plan_destroy(self->validation);
    st_pool_release(&self->pool);
    self->plan_file = NULL;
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

st_status st_server_create_device(st_server *self, const char *kind,
                                  const st_device_options *options, const char **notice,
                                  st_error *error) {
    ST_TRY(self->create_device(kind, options, &self->device, error));
    self->device->progress = st_server_heartbeat;
    self->device->observer = self;
    *notice = st_pool_format(&self->pool, "%s", self->device->notice);
    *self->device->notice = '\0';
    return *notice ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static double reading_seconds(const char *path) {
    struct stat info;
    return path && stat(path, &info) == 0 ? (double)info.st_size / slow_disk_bytes_per_second : 0;
}

static json_t *describe_setup(st_server *self, st_digests digests, const char *notice) {
    const st_workload *workload = self->workload;
    json_t *warnings = json_array(), *files = json_array();
    for (int32_t i = 0; i < workload->warnings.count; i++)
        warnings = st_json_append(warnings, st_json_text(workload->warnings.items[i]));
    for (int32_t i = 0; i < workload->objections.count; i++) {
        const char *text =
            st_pool_format(&self->pool, "for run and tune: %s", workload->objections.items[i]);
        warnings = st_json_append(warnings, text ? st_json_text(text) : NULL);
    }
    for (int32_t i = 0; i < workload->files.count; i++)
        files = st_json_append(files, json_pack("{so so}", "path",
                                                st_json_path(workload->files.items[i].path), "what",
                                                st_json_text(workload->files.items[i].what)));
    json_t *reply = !files ? NULL
                           : st_reply_open(&(st_open_reply){
                                 .device_kind = self->device->target.device,
                                 .device_name = self->device->name,
                                 .device_identity = self->device->identity,
                                 .libraries = self->device->libraries,
                                 .threads = self->device->target.threads,
                                 .free_bytes = self->device->functions->free_bytes(self->device),
                                 .workload = workload->name,
                                 .batch = workload->batch,
                                 .has_validation = workload->validation_batches > 0,
                                 .fingerprint = workload->fingerprint,
                                 .warnings = warnings,
                                 .notice = notice,
                                 .files = files,
                                 .digests = digests,
                             });
    json_decref(files);
    json_decref(warnings);
    return reply;
}

static st_status answer_open(st_server *self, json_t *request, json_t **reply, st_error *error) {
    st_server_tidy(self, true);
    self->setup_request = json_incref(request);
    st_setup setup;
    bool check_data = false;
    ST_TRY(st_parse_open(&self->setup_pool, request, &setup, &check_data, error));
    st_server_heartbeat(self, reading_seconds(setup.workload.model) +
                                  (check_data ? reading_seconds(setup.workload.data) : 0));
    ST_TRY(st_workload_create(&setup.workload, &self->workload, error));
    if (check_data) {
        ST_TRY(st_workload_check_runnable(self->workload, setup.workload.model, error));
        ST_TRY(st_workload_check_data(self->workload, error));
    }
    st_digests digests = {0};
    st_digest_options digesting = {setup.digest_batches, st_server_heartbeat, self};
    if (check_data && setup.digest_batches > 0)
        ST_TRY(st_workload_digest(self->workload, &digesting, &digests, error));
    /* The device comes last: it measures peaks from the memory in use when it is created. */
    malloc_trim(0);
    st_device_options options = {setup.threads, setup.swap_folder, setup.host_rank};
    const char *notice;
    ST_TRY(st_server_create_device(self, setup.device, &options, &notice, error));
    *reply = describe_setup(self, digests, notice);
    return ST_OK;
}

/* Leaves the plan in `self->plan`, until the request is answered. */
static st_status make_plan(st_server *self, const st_plan_choice *choice,
                           st_plan_reply *description, st_error *error) {
    st_problem problem = st_server_problem(self, choice, ST_TO_TRAIN);
    bool replanned = false;
    ST_TRY(choice->file ? st_plan_from_json(&problem, choice->file, &self->plan, &replanned, error)
                        : st_plan_create(&problem, &choice->candidate, &self->plan, error));
    self->plan_file = st_plan_to_json(&problem, self->plan);
    *description = (st_plan_reply){
        .candidate = self->plan->candidate,
        .summary = self->plan->summary,
        .program = st_program_fingerprint(&self->plan->program),
        .file = self->plan_file,
        .replanned = replanned,
        .other_kernels = self->plan->lacking_kernel != NULL,
    };
    return self->plan_file ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_execution execution_of(st_server *self) {
    return (st_execution){
        .device = self->device,
        .workload = self->workload,
        .plan = self->plan,
        .group = self->relay.window ? &self->relay.group : NULL,
        .progress = st_server_heartbeat,
        .progress_context = self,
    };
}

static st_status answer_plan(st_server *self, json_t *request, json_t **reply, st_error *error) {
    st_plan_choice choice;
    st_plan_reply plan;
    ST_TRY(st_parse_plan(request, &choice, error));
    ST_TRY(make_plan(self, &choice, &plan, error));
    const char *lacking = self->plan->lacking_kernel;
    if (lacking)
        st_device_notify(self->device,
                         "the plan names a kernel that is not at hand: %s is missing here, was "
                         "found wrong or has no room, so the device chooses another",
                         lacking);
    *reply = st_reply_plan(&plan);
    return ST_OK;
}

static st_status answer_reference(st_server *self, json_t *request, json_t **reply,
                                  st_error *error) {
    st_plan_choice choice;
    int64_t perturbation;
    st_plan_reply plan;
    ST_TRY(st_parse_counted(request, "perturbation", &choice, &perturbation, error));
    ST_TRY(make_plan(self, &choice, &plan, error));
    st_execution execution = execution_of(self);
    json_t *fingerprint = NULL;
    double loss = 0;
    ST_TRY(st_run_reference(&execution, (int)perturbation, &fingerprint, &loss, error));
    *reply = st_reply_reference(fingerprint, loss, st_plan_rounding(self->plan));
    json_decref(fingerprint);
    return ST_OK;
}

static st_status answer_trial(st_server *self, json_t *request, json_t **reply, st_error *error) {
    st_trial_request trial;
    st_plan_reply plan;
    ST_TRY(st_parse_trial(&self->pool, request, &trial, error));
    ST_TRY(make_plan(self, &trial.plan, &plan, error));
    st_execution execution = execution_of(self);
    st_trial_reply result;
    ST_TRY(st_run_trial(&self->pool, &execution, &trial, &result, error));
    if (strstr(self->device->notice, ST_WAS_DROPPED)) { /* the file is to name what has run */
        st_problem problem = st_server_problem(self, &trial.plan, ST_TO_TRAIN);
        json_decref(self->plan_file);
        plan.file = self->plan_file = st_plan_to_json(&problem, self->plan);
        plan.other_kernels = true;
    }
    result.plan = plan;
    *reply = st_reply_trial(&result);
    return ST_OK;
}

static st_status probe(st_server *self, const st_plan_choice *choice, int64_t steps, st_flow *flow,
                       st_error *error) {
    st_problem problem = st_server_problem(self, choice, ST_TO_PROBE);
    ST_TRY(st_plan_create(&problem, &choice->candidate, &self->plan, error));
    st_execution execution = execution_of(self);
    st_status status = st_run_probe(&self->pool, &execution, (int32_t)steps, flow, error);
    st_plan_destroy(self->plan);
    self->plan = NULL;
    return status;
}

static st_status answer_probe(st_server *self, json_t *request, json_t **reply, st_error *error) {
    st_plan_choice choice;
    int64_t steps;
    st_flow flow;
    ST_TRY(st_parse_counted(request, "steps", &choice, &steps, error));
    ST_TRY(probe(self, &choice, steps, &flow, error));
    *reply = st_flow_to_json(&flow);
    return ST_OK;
}

static st_status answer_quality(st_server *self, json_t *request, json_t **reply, st_error *error) {
    st_plan_choice choice;
    int64_t steps;
    st_flow flow;
    ST_TRY(st_parse_counted(request, "steps", &choice, &steps, error));
    ST_TRY(probe(self, &choice, 1, &flow, error));
    st_quality quality = {NAN, flow.vanishing[0], flow.exploding[0]};
    if (self->workload->validation_batches > 0) {
        st_problem judging = st_server_problem(self, &choice, ST_TO_VALIDATE);
        ST_TRY(make_plan(self, &choice, &(st_plan_reply){0}, error));
        ST_TRY(st_plan_create(&judging, &choice.candidate, &self->validation, error));
        st_execution execution = execution_of(self);
        ST_TRY(st_run_quality(&self->pool, &execution, steps, self->validation,
                              &quality.validation_loss, error));
    }
    *reply = st_reply_quality(&quality);
    return ST_OK;
}

static st_status join_group(st_server *self, json_t *group, st_error *error) {
    int rank = 0, size = 0;
    if (json_unpack(group, "{si si}", "rank", &rank, "size", &size) != 0 || rank < 0 ||
        rank >= size)
        return ST_FAIL(error, ST_FAILED, "the runner got a malformed request: group");
    ST_TRY(st_relay_open(rank, size, &self->relay, error));
    return self->device->functions->join(self->device, &self->relay.group, error);
}

static const struct {
    const char *name;
    enum { NOTHING, DEVICE, WORKLOAD } needs;
    st_status (*answer)(st_server *self, json_t *request, json_t **reply, st_error *error);
} handlers[] = {
    {"open", NOTHING, answer_open},
    {"plan", WORKLOAD, answer_plan},
    {"reference", WORKLOAD, answer_reference},
    {"trial", WORKLOAD, answer_trial},
    {"probe", WORKLOAD, answer_probe},
    {"quality", WORKLOAD, answer_quality},
    {"device", NOTHING, st_answer_device},
    {"kernel", DEVICE, st_answer_kernel},
    {"all_reduce", DEVICE, st_answer_all_reduce},
};

st_status st_server_answer(st_server *self, json_t *request, json_t **reply, st_error *error) {
    const char *name = json_string_value(json_object_get(request, "request"));
    int row = name ? st_names_find(ST_NAMES_OF_ROWS(handlers, ST_COUNT(handlers)), name) : -1;
    if (row < 0)
        return ST_FAIL(error, ST_FAILED, "the runner got a request that it does not know");
    if ((handlers[row].needs != NOTHING && !self->device) ||
        (handlers[row].needs == WORKLOAD && !self->workload))
        return ST_FAIL(error, ST_FAILED, "the runner got \"%s\" before \"open\"", name);
    if (handlers[row].needs != NOTHING && json_object_get(request, "group"))
        ST_TRY(join_group(self, json_object_get(request, "group"), error));
    ST_TRY(handlers[row].answer(self, request, reply, error));
    return *reply ? ST_OK : ST_OUT_OF_MEMORY(error);
}
