/* From the options to a plan that fits, through a runner: only that may touch the device. */
#include "harness/cli/session.h"

#include "core/text/json.h"
#include "harness/cli/gate.h"
#include "harness/cli/output.h"
#include "harness/cli/ranking.h"
#include "harness/tuner/miss.h"
#include "strategies/plan_file.h"
#include "strategies/step/microbatch/microbatch.h"

#include <errno.h>
#include <string.h>

enum { CANDIDATE_TEXT_BYTES = 512 };

/* Windows' editors put one before UTF-8, and its shell writes UTF-16. */
static bool skip_byte_order_mark(FILE *stream) {
    int first = getc(stream);
    char rest[2];
    if (first == 0xEF)
        return fread(rest, sizeof rest, 1, stream) == 1 && memcmp(rest, "\xBB\xBF", 2) == 0;
    ungetc(first, stream);
    return first != 0xFF && first != 0xFE;
}

static st_status load_plan_file(const char *path, json_t **file, st_error *error) {
    FILE *stream = fopen(path, "re");
    if (!stream)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    json_error_t fault = {.line = 1, .text = "it is not UTF-8; save it as that"};
    *file =
        skip_byte_order_mark(stream) ? json_loadf(stream, JSON_REJECT_DUPLICATES, &fault) : NULL;
    int cause = ferror(stream) ? errno : 0;
    fclose(stream);
    if (cause)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot read %s: %s", path, strerror(cause));
    if (!*file)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: line %d: not a plan file: %s", path, fault.line,
                       fault.text);
    return ST_OK;
}

static st_status read_choice(st_session *session, st_error *error) {
    const st_options *options = session->options;
    if (options->plan_path)
        ST_TRY(load_plan_file(options->plan_path, &session->plan_file, error));
    session->choice.file = session->plan_file;
    return st_space_single(&options->space, &session->choice.candidate, error);
}

st_status st_session_call(st_session *session, json_t *request, st_reach reach, st_errand *errand,
                          st_error *error) {
    st_order order = {session->open_request, request, .reach = reach};
    return st_ranks_call(session->worker, &order, errand, error);
}

/* `free_bytes` becomes what every rank can count on. */
static st_status open_model(st_session *session, bool check_data, int64_t *free_bytes,
                            st_error *error) {
    const st_transport *transport = session->worker->transport;
    const char **identities = ST_NEW(&session->pool, const char *, transport->size);
    if (!identities || !st_options_setup(&session->pool, session->options, 0, &session->setup) ||
        !(session->open_request = st_request_open(&session->setup)))
        return ST_OUT_OF_MEMORY(error);
    st_order order = {session->open_request, NULL, true, check_data, 0, ST_REACH_EACH};
    ST_TRY(st_ranks_call(session->worker, &order, &session->opening, error));
    for (int rank = transport->size - 1; rank >= 0; rank--) {
        st_open_reply other = session->open, *open = &session->open;
        ST_TRY(st_read_open(st_errand_reply(&session->opening, rank), open, error));
        if (rank + 1 < transport->size && (open->fingerprint != other.fingerprint ||
                                           strcmp(open->device_kind, other.device_kind) != 0))
            return ST_FAIL(error, ST_BAD_INPUT,
                           "ranks %d and %d have different models or kinds of device", rank,
                           rank + 1);
        st_file_list files = {0};
        ST_TRY(st_read_files(&session->pool, open, &files, error));
        ST_TRY(st_gate_check_opened(session->options, &files, error));
        identities[rank] = open->device_identity;
        int64_t share =
            open->free_bytes / (*identities[rank] ? 1 : transport->places[rank].host_ranks);
        *free_bytes = share < *free_bytes ? share : *free_bytes;
    }
    if (check_data)
        st_note(session->open.notice);
    for (size_t i = 0; i < json_array_size(session->open.warnings); i++)
        st_warn("%s", json_string_value(json_array_get(session->open.warnings, i)));
    return st_check_devices_apart(transport, identities, error);
}

static st_status summarise(st_session *session, st_candidate candidate, int64_t budget_bytes,
                           st_plan_summary *summary, st_error *error) {
    st_plan_choice choice = {candidate, NULL, budget_bytes, .ranks = session->choice.ranks};
    st_errand errand;
    st_plan_reply plan;
    st_status status =
        st_session_call(session, st_request_plan(&choice), ST_REACH_LEADER, &errand, error);
    if (status == ST_OK)
        status = st_read_plan(st_errand_reply(&errand, 0), &plan, error);
    st_errand_release(&errand);
    ST_TRY(status);
    *summary = plan.summary;
    return ST_OK;
}

static st_status resolve_budget(st_session *session, int64_t default_bytes, st_error *error) {
    st_budget budget = st_options_budget(session->options);
    st_plan_summary unconstrained = {0};
    if (session->plan_file && budget.kind == ST_BUDGET_DEFAULT) {
        int64_t own_bytes;
        if (st_plan_file_budget(session->plan_file, &own_bytes, error) != ST_OK) {
            st_error_locate(error, "%s", session->options->plan_path);
            return error->status;
        }
        session->has_plans_budget = own_bytes < default_bytes;
        default_bytes = session->has_plans_budget ? own_bytes : default_bytes;
    }
    if (budget.kind == ST_BUDGET_PERCENT)
        ST_TRY(summarise(session, st_candidate_default(), ST_NO_BUDGET, &unconstrained, error));
    session->choice.budget_bytes =
        st_budget_resolve(&budget, unconstrained.planned_peak_bytes, default_bytes);
    return ST_OK;
}

static st_status explain_miss(const st_session *session, const st_candidate *smallest,
                              int64_t smallest_bytes, st_error *error) {
    const st_plan_summary *own = &session->plan.summary;
    st_label budget = st_format_bytes(session->choice.budget_bytes);
    const char *origin = session->has_plans_budget              ? ", the plan's own budget"
                         : session->options->budgets.count == 0 ? " of free memory"
                                                                : "";
    char candidate[CANDIDATE_TEXT_BYTES];
    st_candidate_format(&session->plan.candidate, candidate, sizeof candidate);
    if (smallest_bytes == own->planned_peak_bytes)
        st_error_set(error, ST_NO_FIT, "no plan fits in %s%s", budget.text, origin);
    else
        st_error_set(error, ST_NO_FIT, "%s does not fit in %s%s: it needs %s", candidate,
                     budget.text, origin, st_format_bytes_up(own->planned_peak_bytes).text);
    st_candidate_format(smallest, candidate, sizeof candidate);
    st_error_set(error, ST_NO_FIT,
                 "%s; the smallest plan, %s, needs %s (parameters and optimizer state: %s)",
                 error->message, candidate, st_format_bytes_up(smallest_bytes).text,
                 st_format_bytes(own->persistent_bytes).text);
    st_miss miss = {session->choice.budget_bytes, smallest_bytes, own->lower_bound_bytes, *smallest,
                    .bounded = session->plan.candidate};
    if (session->options->json)
        ST_TRY(st_print_json(st_miss_to_json(&miss), error));
    return st_miss_explain(&miss, error);
}

/* To tell the user of the smallest, it plans the same model under each checkpoint strategy but the
 * solver, which is slow, with all else that saves memory. */
static st_status refuse_budget(st_session *session, st_error *error) {
    int64_t budget_bytes = session->choice.budget_bytes;
    int64_t smallest_bytes = session->plan.summary.planned_peak_bytes;
    st_candidate smallest = session->plan.candidate, thrifty = st_candidate_default();
    thrifty.values[ST_KNOB_MEM_OPT] = ST_MEM_OPT_HEURISTICS;
    bool clips = session->setup.workload.clip_norm > 0;
    st_space everything = {0};
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        everything.counts[knob] =
            knob != ST_KNOB_CHECKPOINT && (knob != ST_KNOB_OPTIMIZER_IN_BACKWARD || clips);
        bool is_users_choice = st_knob_is_lossy(knob) || knob == ST_KNOB_PRECISION;
        everything.values[knob][0] = (is_users_choice ? smallest : thrifty).values[knob];
    }
    for (int64_t count = 1; (count = st_more_microbatches(session->open.batch, count)) > 0;) {
        everything.counts[ST_KNOB_MICROBATCHES] = 2;
        everything.values[ST_KNOB_MICROBATCHES][1] = (double)count;
    }
    for (int64_t i = 0; i < st_space_size(&everything); i++) {
        if (st_space_at(&everything, i).values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER)
            continue;
        st_plan_summary summary;
        st_status status =
            summarise(session, st_space_at(&everything, i), budget_bytes, &summary, error);
        if (status == ST_RULED_OUT)
            continue;
        ST_TRY(status);
        if (summary.planned_peak_bytes < smallest_bytes) {
            smallest_bytes = summary.planned_peak_bytes;
            smallest = st_space_at(&everything, i);
        }
    }
    return explain_miss(session, &smallest, smallest_bytes, error);
}

static st_status make_plan(st_session *session, st_error *error) {
    const char *path = session->options->plan_path;
    st_status status = st_session_call(session, st_request_plan(&session->choice), ST_REACH_LEADER,
                                       &session->planning, error);
    if (status == ST_BAD_INPUT && path)
        st_error_locate(error, "%s", path);
    ST_TRY(status);
    ST_TRY(st_read_plan(st_errand_reply(&session->planning, 0), &session->plan, error));
    if (session->plan.replanned)
        st_warn("%s: this version, device, or number of threads or ranks lowers the model "
                "differently, so the plan's candidate was planned again; it needs %s",
                path, st_format_bytes(session->plan.summary.planned_peak_bytes).text);
    if (session->plan.summary.planned_peak_bytes > session->choice.budget_bytes)
        return refuse_budget(session, error);
    return ST_OK;
}

/* A plan file that does not parse is the runner's to refuse. */
static bool uses_solver(const st_session *session) {
    st_candidate candidate = session->choice.candidate;
    if (session->plan_file)
        st_candidate_from_json(json_object_get(session->plan_file, "candidate"), &candidate,
                               &(st_error){0});
    return candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
}

st_status st_session_open(st_session *session, const st_options *options, st_worker *worker,
                          bool will_run, st_error *error) {
    *session = (st_session){.options = options, worker, .choice.ranks = worker->transport->size};
    int64_t free_bytes = ST_NO_BUDGET;
    ST_TRY(st_gate_check(options, error));
    ST_TRY(read_choice(session, error));
    ST_TRY(open_model(session, will_run, &free_bytes, error));
    ST_TRY(resolve_budget(session, will_run ? free_bytes : ST_NO_BUDGET, error));
    session->choice.measures = will_run && uses_solver(session);
    return make_plan(session, error);
}

void st_session_close(st_session *session) {
    json_decref(session->plan_file);
    json_decref(session->open_request);
    st_errand_release(&session->opening);
    st_errand_release(&session->planning);
    st_pool_release(&session->pool);
}

json_t *st_session_to_json(const st_session *session) {
    const st_open_reply *open = &session->open;
    int64_t budget_bytes = session->choice.budget_bytes;
    json_t *setup =
        json_pack("{si ss sI ss ss si so so}", "ranks", session->choice.ranks, "workload",
                  open->workload, "batch", (json_int_t)open->batch, "device", open->device_kind,
                  "device_name", open->device_name, "threads", open->threads, "budget_bytes",
                  budget_bytes == ST_NO_BUDGET ? json_null() : json_integer(budget_bytes),
                  "candidate", st_candidate_to_json(&session->plan.candidate));
    return st_json_merge(setup, st_summary_to_json(&session->plan.summary));
}

void st_session_print_setup(const st_session *session) {
    const st_open_reply *open = &session->open;
    char candidate[CANDIDATE_TEXT_BYTES];
    st_candidate_format(&session->plan.candidate, candidate, sizeof candidate);
    st_print_field("Model", "%s, batch %lld", open->workload, (long long)open->batch);
    st_print_field("Device", "%s (%s), %d thread%s", open->device_kind, open->device_name,
                   open->threads, open->threads == 1 ? "" : "s");
    if (session->choice.ranks > 1)
        st_print_field("Ranks", "%d, each with a batch of its own", session->choice.ranks);
    st_print_field("Candidate", "%s", candidate);
    if (session->plan.summary.sparsity > 0)
        st_print_field("Sparsity", "%.1f%% of the weights of matmuls and convolutions",
                       100 * session->plan.summary.sparsity);
    if (session->options->budgets.count > 0 || session->has_plans_budget)
        st_print_field("Budget", "%s", st_format_bytes(session->choice.budget_bytes).text);
}

void st_session_print_prediction(const st_session *session) {
    const st_step_estimate *estimate = &session->plan.summary.estimate;
    st_print_field("Predicted step", "%s ms, %s", st_format_ms(1e3 * estimate->seconds).text,
                   estimate->measured ? "from kernels timed on this device"
                                      : "a roofline estimate");
}

void st_session_print_memory(const st_session *session) {
    const st_plan_summary *summary = &session->plan.summary;
    int64_t peak_bytes = summary->planned_peak_bytes;
    st_print_field("Planned peak", "%s", st_format_bytes(peak_bytes).text);
    for (int kind = 0; kind <= ST_MEMORY_KIND_COUNT; kind++) {
        bool gaps = kind == ST_MEMORY_KIND_COUNT;
        int64_t bytes =
            gaps ? peak_bytes - summary->live_peak_bytes : summary->peak_bytes_by_kind[kind];
        if (bytes > 0)
            printf("  %-18s %10s %5.1f%%\n", gaps ? "packing_gaps" : st_memory_kind_name(kind),
                   st_format_bytes(bytes).text, 100.0 * (double)bytes / (double)peak_bytes);
    }
}
