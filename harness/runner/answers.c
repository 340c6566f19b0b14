/* The table of requests, and the answers that are about one plan. */
#include "harness/runner/answers.h"

#include "core/text/json.h"
#include "harness/judge/flow.h"
#include "harness/runner/trial/probe.h"
#include "harness/runner/trial/quality.h"
#include "harness/runner/trial/trial.h"
#include "harness/settings/sending.h"
#include "strategies/description.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"

#include <math.h>

static json_t *summary_to_json(const st_plan *plan) {
    const st_plan_summary *summary = &plan->summary;
    st_description description;
    if (st_describe_plan(plan, &description, &(st_error){0}) != ST_OK)
        return NULL;
    json_t *by_kind = json_object();
    for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
        by_kind = st_json_put(by_kind, st_memory_kind_name(kind),
                              json_integer(summary->peak_bytes_by_kind[kind]));
    const st_step_estimate *estimate = &summary->estimate;
    /* clang-format off */
    return json_pack("{ss sI sI sI sI so sf sf sI sI sf sf sf sf sf sI sf sf ss}",
        "description", description.text,
        "nodes", (json_int_t)summary->nodes,
        "planned_peak_bytes", (json_int_t)summary->planned_peak_bytes,
        "live_peak_bytes", (json_int_t)summary->live_peak_bytes,
        "persistent_bytes", (json_int_t)summary->persistent_bytes,
        "peak_bytes_by_kind", by_kind,
        "flops", summary->flops,
        "recomputed_flops", summary->recomputed_flops,
        "swapped_bytes", (json_int_t)summary->swapped_bytes,
        "trained_parameters", (json_int_t)summary->parameters,
        "sparsity", summary->sparsity,
        "predicted_ms", 1e3 * st_roofline_seconds(estimate),
        "predicted_memory_ms", 1e3 * estimate->memory_seconds,
        "predicted_swap_ms", 1e3 * estimate->swap_seconds,
        "plan_seconds", summary->plan_seconds,
        "lower_bound_bytes", (json_int_t)summary->lower_bound_bytes,
        "predicted_step_ms", 1e3 * estimate->seconds,
        "predicted_overhead_ms", 1e3 * estimate->overhead_seconds,
        "cost_source", st_cost_source(estimate));
    /* clang-format on */
}

/* The reply to `plan`. */
static json_t *describe_plan(const st_problem *problem, const st_plan *plan, bool replanned) {
    return json_pack("{so so sI so sb}", "candidate", st_candidate_to_json(&plan->candidate),
                     "summary", summary_to_json(plan), "program",
                     (json_int_t)st_program_fingerprint(&plan->program), "file",
                     st_plan_to_json(problem, plan), "replanned", replanned);
}

typedef struct {
    st_problem problem;
    bool replanned; /* the file could not be followed as it is */
} planning;

/* Leaves the plan in `server->plan`, until the request is answered. */
static st_status make_plan(st_server *server, const json_t *request, planning *made,
                           st_error *error) {
    st_plan_choice choice;
    ST_TRY(st_request_read(request, &choice, error));
    *made = (planning){
        st_server_problem(server, &choice, ST_TO_TRAIN, st_json_flag_at(request, "measure_costs")),
        false};
    return choice.file ? st_plan_from_json(&made->problem, choice.file, &server->plan,
                                           &made->replanned, error)
                       : st_plan_create(&made->problem, &choice.candidate, &server->plan, error);
}

/* For a program that is not the training step's, and so follows no file. */
static st_status make_plan_to(st_server *server, const json_t *request, st_purpose purpose,
                              st_plan **plan, st_error *error) {
    st_plan_choice choice;
    ST_TRY(st_request_read(request, &choice, error));
    st_problem problem = st_server_problem(server, &choice, purpose, false);
    return st_plan_create(&problem, &choice.candidate, plan, error);
}

static st_execution execution_of(st_server *server) {
    return (st_execution){
        .device = server->device,
        .workload = server->workload,
        .plan = server->plan,
        .group = server->relay.window ? &server->relay.group : NULL,
        .progress = st_server_heartbeat,
        .progress_context = server,
    };
}

/* The model has opened, so what is bad now is this candidate or its file, and others may do. */
static st_status answer_plan(st_server *server, json_t *request, json_t **reply, st_error *error) {
    planning made;
    if (make_plan(server, request, &made, error) != ST_OK)
        return error->status = error->status == ST_BAD_INPUT ? ST_RULED_OUT : error->status;
    if (server->plan->lacking_kernel)
        st_device_notify(
            server->device,
            "the plan names a kernel that is not at hand: %s is missing here, was "
            "found wrong or has no room, so the device chooses another. The step may be slower "
            "than it was tuned to be; tune here for a plan that suits this device",
            server->plan->lacking_kernel);
    *reply = describe_plan(&made.problem, server->plan, made.replanned);
    return ST_OK;
}

static st_status answer_reference(st_server *server, json_t *request, json_t **reply,
                                  st_error *error) {
    ST_TRY(make_plan(server, request, &(planning){0}, error));
    st_execution execution = execution_of(server);
    json_t *fingerprint;
    ST_TRY(st_run_reference(&execution, (int)st_json_integer_at(request, "perturbation"),
                            &fingerprint, error));
    *reply = json_pack("{so sf}", "fingerprint", fingerprint, "rounding",
                       st_plan_rounding(server->plan));
    return ST_OK;
}

static st_status read_trial(st_server *server, const json_t *request, st_trial_request *trial,
                            st_error *error) {
    const st_settings *settings = &server->settings;
    *trial = (st_trial_request){
        .warmup = st_json_integer_at(request, "warmup"),
        .steps = st_json_integer_at(request, "steps"),
        .cutoff_ms = st_json_number_at(request, "cutoff_ms"),
        .check = json_object_get(request, "check") != NULL,
        .must_stay_finite = st_json_flag_at(request, "must_stay_finite"),
        .trace_phases = settings->trace_phases,
        .log_level = st_json_flag_at(request, "log") ? settings->log_level : ST_LOG_DISABLED,
        .log_path = settings->log_path,
    };
    st_pool *pool = &server->pool;
    bool read =
        st_json_read_path(pool, json_object_get(request, "gradients_path"),
                          &trial->gradients_path) &&
        st_json_read_path(pool, json_object_get(request, "weights_path"), &trial->weights_path) &&
        st_json_read_path(pool, json_object_get(request, "trace_path"), &trial->trace_path);
    return read ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status answer_trial(st_server *server, json_t *request, json_t **reply, st_error *error) {
    st_trial_request trial;
    planning made;
    ST_TRY(read_trial(server, request, &trial, error));
    ST_TRY(make_plan(server, request, &made, error));
    st_execution execution = execution_of(server);
    /* Only on a device unlike the one that planned can this be so. It must not even be loaded. */
    if (server->plan->program.arena_bytes > made.problem.budget_bytes)
        *reply =
            json_pack("{ss so}", "verdict", "over_budget", "message",
                      json_sprintf("needs %s here",
                                   st_format_bytes_up(server->plan->program.arena_bytes).text));
    else
        ST_TRY(st_run_trial(&server->pool, &execution, &trial, reply, error));
    /* The file is to name what has run, and a device with news may have dropped a kernel. */
    if (made.replanned || server->plan->lacking_kernel || *server->device->notice)
        *reply =
            st_json_put(*reply, "plan", describe_plan(&made.problem, server->plan, made.replanned));
    return ST_OK;
}

static st_status probe(st_server *server, const json_t *request, int64_t steps, json_t **replies,
                       st_error *error) {
    ST_TRY(make_plan_to(server, request, ST_TO_PROBE, &server->plan, error));
    st_execution execution = execution_of(server);
    st_status status = st_run_probe(&server->pool, &execution, (int32_t)steps, replies, error);
    st_plan_destroy(server->plan);
    server->plan = NULL;
    return status;
}

static st_status answer_probe(st_server *server, json_t *request, json_t **reply, st_error *error) {
    json_t *replies;
    ST_TRY(probe(server, request, st_json_integer_at(request, "steps"), &replies, error));
    *reply = json_incref(
        json_array_get(replies, server->relay.window ? (size_t)server->relay.group.rank : 0));
    json_decref(replies);
    return ST_OK;
}

static st_status answer_quality(st_server *server, json_t *request, json_t **reply,
                                st_error *error) {
    json_t *replies;
    st_flow flow;
    ST_TRY(probe(server, request, 1, &replies, error));
    st_status status = st_flow_from_probes(&server->pool, replies, &flow, error);
    json_decref(replies);
    ST_TRY(status);
    double loss = NAN;
    if (server->workload->validation_batches > 0) {
        ST_TRY(make_plan(server, request, &(planning){0}, error));
        ST_TRY(make_plan_to(server, request, ST_TO_VALIDATE, &server->validation, error));
        st_execution execution = execution_of(server);
        ST_TRY(st_run_quality(&server->pool, &execution, st_json_integer_at(request, "steps"),
                              server->validation, &loss, error));
    }
    *reply = json_pack("{so so so}", "validation_loss", st_json_number(loss), "vanishing",
                       st_json_number(flow.vanishing[0]), "exploding",
                       st_json_number(flow.exploding[0]));
    return ST_OK;
}

static const struct {
    const char *name;
    enum { NOTHING, DEVICE, WORKLOAD } needs; /* one that needs nothing brings the settings */
    st_answer *answer;
} requests[] = {
    {"open", NOTHING, st_answer_open},
    {"plan", WORKLOAD, answer_plan},
    {"reference", WORKLOAD, answer_reference},
    {"trial", WORKLOAD, answer_trial},
    {"probe", WORKLOAD, answer_probe},
    {"quality", WORKLOAD, answer_quality},
    {"device", NOTHING, st_answer_device},
    {"kernel", DEVICE, st_answer_kernel},
    {"all_reduce", DEVICE, st_answer_all_reduce},
};

static st_status join_group(st_server *server, const json_t *group, st_error *error) {
    ST_TRY(st_relay_open((int)st_json_integer_at(group, "rank"),
                         (int)st_json_integer_at(group, "size"), &server->relay, error));
    return server->device->functions->join(server->device, &server->relay.group, error);
}

st_status st_server_answer(st_server *server, json_t *request, json_t **reply, st_error *error) {
    const char *name = st_json_text_at(request, "request");
    int row = st_names_find(ST_NAMES_OF_ROWS(requests, ST_COUNT(requests)), name);
    if (row < 0)
        return ST_FAIL(error, ST_RULED_OUT, "the runner does not know the request \"%s\"", name);
    if (requests[row].needs == NOTHING) {
        st_server_tidy(server, true);
        server->setup_request = json_incref(request);
        ST_TRY(st_settings_from_request(&server->setup_pool, request, &server->settings, error));
    } else if (!server->device || (requests[row].needs == WORKLOAD && !server->workload)) {
        return ST_FAIL(error, ST_FAILED, "the runner got \"%s\" before \"open\"", name);
    } else if (json_object_get(request, "group")) {
        ST_TRY(join_group(server, json_object_get(request, "group"), error));
    }
    ST_TRY(requests[row].answer(server, request, reply, error));
    return *reply ? ST_OK : ST_OUT_OF_MEMORY(error);
}
