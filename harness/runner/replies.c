/* Replies: the runner's builder of each, and beside it the supervisor's reader, which takes nothing
 * on trust. */
#include "core/text/json.h"
#include "harness/runner/requests.h"
#include "harness/trial/check.h"

#include <math.h>
#include <string.h>

const char *const st_verdict_names[ST_VERDICT_COUNT] = {"ok", "over_budget", "wrong", "unsure"};

static st_status malformed(const char *what, st_error *error) {
    return ST_FAIL(error, ST_FAILED, "the runner sent a malformed reply: %s", what);
}

static bool read_count(const json_t *json, int64_t *count) {
    *count = json_integer_value(json);
    return json_is_integer(json) && *count >= 0;
}

static bool read_amount(const json_t *json, double *amount) {
    *amount = json_number_value(json);
    return json_is_number(json) && *amount >= 0;
}

json_t *st_reply_error(const st_error *error) {
    return json_pack("{s{si so}}", "error", "status",
                     error->status == ST_RULED_OUT ? ST_RULED_OUT : st_exit_status(error->status),
                     "message", st_json_text(error->message));
}

st_status st_reply_status(const json_t *reply, st_error *error) {
    json_t *failure = json_object_get(reply, "error");
    if (!failure)
        return ST_OK;
    int status = 0;
    const char *message = NULL;
    if (json_unpack(failure, "{si ss}", "status", &status, "message", &message) != 0 ||
        status < ST_FAILED || (status > ST_NO_FIT && status != ST_RULED_OUT))
        return malformed("error", error);
    return ST_FAIL(error, (st_status)status, "%s", message);
}

json_t *st_reply_open(const st_open_reply *open) {
    return json_pack("{si ss so so si sI so sI so sO sb ss? so sO* so so}", "version",
                     ST_PROTOCOL_VERSION, "device_kind", open->device_kind, "device_name",
                     st_json_text(open->device_name), "libraries", st_json_text(open->libraries),
                     "threads", open->threads, "free_bytes", (json_int_t)open->free_bytes,
                     "workload", st_json_text(open->workload), "batch", (json_int_t)open->batch,
                     "fingerprint", st_json_bits(open->fingerprint), "warnings", open->warnings,
                     "has_validation", open->has_validation, "device_identity",
                     open->device_identity, "notice", st_json_text(open->notice), "files",
                     open->files, "weights_digest", st_json_bits(open->digests.weights),
                     "data_digest", st_json_bits(open->digests.data));
}

static bool is_list_of_texts(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

st_status st_read_open(const json_t *reply, st_open_reply *open, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    json_int_t version = json_integer_value(json_object_get(reply, "version"));
    if (version != ST_PROTOCOL_VERSION)
        return ST_FAIL(error, ST_FAILED, "the runner speaks protocol %lld, and steptune speaks %d",
                       version, ST_PROTOCOL_VERSION);
    const char *identity = json_string_value(json_object_get(reply, "device_identity"));
    open->device_identity = identity ? identity : "";
    open->notice = json_string_value(json_object_get(reply, "notice"));
    open->runner = json_string_value(json_object_get(reply, "runner"));
    open->knobs = json_object_get(reply, "knobs");
    open->groups = json_is_true(json_object_get(reply, "groups"));
    open->has_validation = json_is_true(json_object_get(reply, "has_validation"));
    open->warnings = json_object_get(reply, "warnings");
    open->files = json_object_get(reply, "files");
    open->digests = (st_digests){0};
    st_json_read_bits(json_object_get(reply, "weights_digest"), &open->digests.weights);
    st_json_read_bits(json_object_get(reply, "data_digest"), &open->digests.data);
    if (json_unpack((json_t *)reply, "{ss ss ss si ss}", "device_kind", &open->device_kind,
                    "device_name", &open->device_name, "libraries", &open->libraries, "threads",
                    &open->threads, "workload", &open->workload) != 0 ||
        !read_count(json_object_get(reply, "free_bytes"), &open->free_bytes) ||
        !read_count(json_object_get(reply, "batch"), &open->batch) ||
        !st_json_read_bits(json_object_get(reply, "fingerprint"), &open->fingerprint) ||
        !is_list_of_texts(open->warnings))
        return malformed("open", error);
    return ST_OK;
}

st_status st_read_files(st_pool *pool, const st_open_reply *open, st_file_list *files,
                        st_error *error) {
    for (size_t i = 0; i < json_array_size(open->files); i++) {
        const json_t *entry = json_array_get(open->files, i);
        st_workload_file file = {.what = json_string_value(json_object_get(entry, "what"))};
        if (!st_json_read_path(pool, json_object_get(entry, "path"), &file.path) || !file.path ||
            !file.what)
            return malformed("files", error);
        if (!(file.path = st_pool_format(pool, "%s", file.path)) ||
            !(file.what = st_pool_format(pool, "%s", file.what)) || !ST_PUSH(pool, files, file))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

json_t *st_summary_to_json(const st_plan_summary *summary) {
    json_t *by_kind = json_object();
    for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
        by_kind = st_json_put(by_kind, st_memory_kind_name(kind),
                              json_integer(summary->peak_bytes_by_kind[kind]));
    const st_step_estimate *estimate = &summary->estimate;
    json_t *prediction =
        json_pack("{sI sf sf ss}", "lower_bound_bytes", (json_int_t)summary->lower_bound_bytes,
                  "predicted_step_ms", estimate->seconds * 1e3, "predicted_overhead_ms",
                  estimate->overhead_seconds * 1e3, "cost_source", st_cost_source(estimate));
    json_t *figures = json_pack(
        "{sI sI sI sI so sf sf sI sI sf sf sf sf sf}", "nodes", (json_int_t)summary->nodes,
        "planned_peak_bytes", (json_int_t)summary->planned_peak_bytes, "live_peak_bytes",
        (json_int_t)summary->live_peak_bytes, "persistent_bytes",
        (json_int_t)summary->persistent_bytes, "peak_bytes_by_kind", by_kind, "flops",
        summary->flops, "recomputed_flops", summary->recomputed_flops, "swapped_bytes",
        (json_int_t)summary->swapped_bytes, "trained_parameters", (json_int_t)summary->parameters,
        "sparsity", summary->sparsity, "predicted_ms", estimate->roofline_seconds * 1e3,
        "predicted_memory_ms", summary->estimate.memory_seconds * 1e3, "predicted_swap_ms",
        summary->estimate.swap_seconds * 1e3, "plan_seconds", summary->plan_seconds);
    return st_json_merge(figures, prediction);
}

static double read_seconds(const json_t *json, const char *key_of_ms) {
    return json_number_value(json_object_get(json, key_of_ms)) / 1e3;
}

static bool read_summary(const json_t *json, st_plan_summary *summary) {
    const json_t *by_kind = json_object_get(json, "peak_bytes_by_kind");
    for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
        if (!read_count(json_object_get(by_kind, st_memory_kind_name(kind)),
                        &summary->peak_bytes_by_kind[kind]))
            return false;
    summary->lower_bound_bytes = json_integer_value(json_object_get(json, "lower_bound_bytes"));
    const char *source = json_string_value(json_object_get(json, "cost_source"));
    summary->estimate = (st_step_estimate){
        read_seconds(json, "predicted_step_ms"), read_seconds(json, "predicted_memory_ms"),
        read_seconds(json, "predicted_swap_ms"), source && strcmp(source, "measured") == 0,
        read_seconds(json, "predicted_ms"),      read_seconds(json, "predicted_overhead_ms")};
    return read_count(json_object_get(json, "trained_parameters"), &summary->parameters) &&
           read_amount(json_object_get(json, "sparsity"), &summary->sparsity) &&
           read_count(json_object_get(json, "nodes"), &summary->nodes) &&
           read_count(json_object_get(json, "planned_peak_bytes"), &summary->planned_peak_bytes) &&
           read_count(json_object_get(json, "live_peak_bytes"), &summary->live_peak_bytes) &&
           read_count(json_object_get(json, "persistent_bytes"), &summary->persistent_bytes) &&
           read_count(json_object_get(json, "swapped_bytes"), &summary->swapped_bytes) &&
           read_amount(json_object_get(json, "flops"), &summary->flops) &&
           read_amount(json_object_get(json, "recomputed_flops"), &summary->recomputed_flops) &&
           read_amount(json_object_get(json, "plan_seconds"), &summary->plan_seconds);
}

json_t *st_reply_plan(const st_plan_reply *plan) {
    return json_pack("{so so so sO sb sb}", "candidate", st_candidate_to_json(&plan->candidate),
                     "summary", st_summary_to_json(&plan->summary), "program",
                     st_json_bits(plan->program), "file", plan->file, "replanned", plan->replanned,
                     "other_kernels", plan->other_kernels);
}

st_status st_read_plan(const json_t *reply, st_plan_reply *plan, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    plan->file = json_object_get(reply, "file");
    plan->replanned = json_is_true(json_object_get(reply, "replanned"));
    plan->other_kernels = json_is_true(json_object_get(reply, "other_kernels"));
    plan->exact = json_is_true(json_object_get(reply, "exact"));
    if (!json_is_object(plan->file) ||
        !read_summary(json_object_get(reply, "summary"), &plan->summary) ||
        !st_json_read_bits(json_object_get(reply, "program"), &plan->program) ||
        st_candidate_from_json(json_object_get(reply, "candidate"), &plan->candidate, error) !=
            ST_OK)
        return malformed("plan", error);
    return ST_OK;
}

json_t *st_reply_reference(const json_t *fingerprint, double loss, double rounding) {
    return json_pack("{sO so sf}", "fingerprint", fingerprint, "loss", st_json_number(loss),
                     "rounding", rounding);
}

st_status st_read_references(json_t *const replies[ST_REFERENCE_RUNS], double least_tolerance,
                             json_t **check, st_error *error) {
    const json_t *fingerprints[ST_REFERENCE_RUNS];
    for (int run = 0; run < ST_REFERENCE_RUNS; run++) {
        ST_TRY(st_reply_status(replies[run], error));
        fingerprints[run] = json_object_get(replies[run], "fingerprint");
    }
    double asked = json_number_value(json_object_get(replies[0], "least_tolerance"));
    double rounding = json_number_value(json_object_get(replies[0], "rounding"));
    return st_check_create(fingerprints, ST_REFERENCE_RUNS, fmax(least_tolerance, asked), rounding,
                           check, error);
}

json_t *st_reply_trial(const st_trial_reply *trial) {
    json_t *times = json_array();
    for (int64_t step = 0; step < trial->time_count; step++) {
        const st_step_time *time = &trial->times[step];
        times = st_json_append(
            times, json_pack("[ffffffb]", time->phase_ms[ST_FORWARD], time->phase_ms[ST_BACKWARD],
                             time->phase_ms[ST_OPTIMIZER], time->swap_wait_ms,
                             time->communication_ms, time->clock_mhz, time->throttled));
    }
    json_t *losses = json_array();
    for (int64_t step = 0; step < trial->loss_count; step++)
        losses = st_json_append(losses, st_json_number(trial->losses[step]));
    return json_pack("{ss so so so so sI so so}", "verdict", st_verdict_names[trial->verdict],
                     "message", st_json_text(trial->message), "plan", st_reply_plan(&trial->plan),
                     "gradient_error", st_json_number(trial->gradient_error), "gradient_tolerance",
                     st_json_number(trial->gradient_tolerance), "measured_peak_bytes",
                     (json_int_t)trial->measured_peak_bytes, "phase_ms", times, "losses", losses);
}

/* The three phases may be followed by the waits, the clock, and whether it was throttled. */
static bool read_time(const json_t *fields, st_step_time *time) {
    for (size_t phase = 0; phase < ST_PHASE_COUNT; phase++)
        if (!read_amount(json_array_get(fields, phase), &time->phase_ms[phase]))
            return false;
    time->swap_wait_ms = json_number_value(json_array_get(fields, ST_PHASE_COUNT));
    time->communication_ms = json_number_value(json_array_get(fields, ST_PHASE_COUNT + 1));
    time->clock_mhz = json_number_value(json_array_get(fields, ST_PHASE_COUNT + 2));
    time->throttled = json_is_true(json_array_get(fields, ST_PHASE_COUNT + 3));
    return true;
}

static st_status read_steps(st_pool *pool, const json_t *reply, st_trial_reply *trial,
                            st_error *error) {
    const json_t *times = json_object_get(reply, "phase_ms");
    const json_t *losses = json_object_get(reply, "losses");
    if (!json_is_array(times) || !json_is_array(losses) ||
        json_array_size(losses) < json_array_size(times))
        return malformed("phase_ms or losses", error);
    trial->time_count = (int64_t)json_array_size(times);
    trial->loss_count = (int64_t)json_array_size(losses);
    trial->times = ST_NEW(pool, st_step_time, trial->time_count);
    trial->losses = ST_NEW(pool, double, trial->loss_count);
    if (!trial->times || !trial->losses)
        return ST_OUT_OF_MEMORY(error);
    for (size_t step = 0; step < json_array_size(times); step++)
        if (!read_time(json_array_get(times, step), &trial->times[step]))
            return malformed("phase_ms", error);
    for (size_t step = 0; step < json_array_size(losses); step++)
        if (!st_json_read_number(json_array_get(losses, step), &trial->losses[step]))
            return malformed("losses", error);
    return ST_OK;
}

st_status st_read_trial(st_pool *pool, const json_t *reply, st_trial_reply *trial,
                        st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    const char *verdict = NULL;
    json_int_t peak_bytes = 0;
    if (json_unpack((json_t *)reply, "{ss ss sI}", "verdict", &verdict, "message", &trial->message,
                    "measured_peak_bytes", &peak_bytes) != 0 ||
        peak_bytes < -1 ||
        !st_json_read_number(json_object_get(reply, "gradient_error"), &trial->gradient_error) ||
        !st_json_read_number(json_object_get(reply, "gradient_tolerance"),
                             &trial->gradient_tolerance))
        return malformed("trial", error);
    int index = st_names_find(ST_NAMES(st_verdict_names, ST_VERDICT_COUNT), verdict);
    bool checked = !isnan(trial->gradient_tolerance);
    bool passed = trial->gradient_error <= trial->gradient_tolerance;
    if (index < 0 || (index == ST_VERDICT_OK && checked && !passed))
        return malformed("verdict", error);
    trial->verdict = (st_verdict)index;
    trial->measured_peak_bytes = peak_bytes;
    ST_TRY(st_read_plan(json_object_get(reply, "plan"), &trial->plan, error));
    return read_steps(pool, reply, trial, error);
}

st_status st_read_probe(st_pool *pool, const json_t *reply, st_flow *flow, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    return st_flow_from_json(pool, reply, flow, error) == ST_OK ? ST_OK : malformed("probe", error);
}

json_t *st_reply_quality(const st_quality *quality) {
    return json_pack("{so so so}", "validation_loss", st_json_number(quality->validation_loss),
                     "vanishing", st_json_number(quality->vanishing), "exploding",
                     st_json_number(quality->exploding));
}

st_status st_read_quality(const json_t *reply, st_quality *quality, st_error *error) {
    ST_TRY(st_reply_status(reply, error));
    if (!st_json_read_number(json_object_get(reply, "validation_loss"),
                             &quality->validation_loss) ||
        !st_json_read_number(json_object_get(reply, "vanishing"), &quality->vanishing) ||
        !st_json_read_number(json_object_get(reply, "exploding"), &quality->exploding))
        return malformed("quality", error);
    return ST_OK;
}
