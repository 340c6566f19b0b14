/* steptune run: one trial of one plan, data-parallel over all ranks, and its gradient flow. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/flow.h"
#include "harness/cli/gate.h"
#include "harness/cli/output.h"
#include "harness/cli/session.h"
#include "results/analysis/statistics.h"
#include "results/analysis/utilisation.h"
#include "results/store/file.h"
#include "strategies/lossy/prune.h"

#include <math.h>

enum { GRADIENTS, WEIGHTS, TRACE, FILES };
enum { SWAP_WAIT = ST_PHASE_COUNT, COMMUNICATION, PARTS };
enum { MAX_PROBE_STEPS = 6 };

typedef struct {
    st_pool pool;
    st_session session;
    const char *paths[FILES];
    /* The runner writes under temporary names, which we rename or remove whatever becomes of it. */
    st_replacement files[FILES];
    bool begun[FILES];
    st_errand timing, probing;
    st_trial_reply trial; /* each step as on its slowest rank */
    st_estimate step_ms;
    double part_ms[PARTS]; /* medians */
    st_flow flow;          /* without layers if probing failed */
} measurement;

static st_status take_medians(measurement *run, st_error *error) {
    const st_trial_reply *trial = &run->trial;
    double *values = ST_NEW(&run->pool, double, trial->time_count);
    if (!values)
        return ST_OUT_OF_MEMORY(error);
    for (int part = 0; part < PARTS; part++) {
        for (int64_t step = 0; step < trial->time_count; step++) {
            const st_step_time *time = &trial->times[step];
            values[step] = part == SWAP_WAIT       ? time->swap_wait_ms
                           : part == COMMUNICATION ? time->communication_ms
                                                   : time->phase_ms[part];
        }
        run->part_ms[part] = st_median(values, trial->time_count);
    }
    for (int64_t step = 0; step < trial->time_count; step++)
        values[step] = st_step_ms(&trial->times[step]);
    run->step_ms = st_estimate_median(values, trial->time_count);
    return ST_OK;
}

static st_status merge_ranks(measurement *run, int64_t steps, st_error *error) {
    st_trial_reply *all = &run->trial, own;
    for (int member = 0; member < run->timing.count; member++) {
        ST_TRY(st_read_trial(&run->pool, st_errand_reply(&run->timing, member), &own, error));
        if (own.verdict != ST_VERDICT_OK || own.time_count != steps)
            return ST_FAIL(error, ST_FAILED, "the plan was not timed: %s", own.message);
        *all = member == 0 ? own : *all;
        for (int64_t step = 0; step < steps; step++)
            if (st_step_ms(&own.times[step]) > st_step_ms(&all->times[step]))
                all->times[step] = own.times[step];
        if (own.measured_peak_bytes > all->measured_peak_bytes)
            all->measured_peak_bytes = own.measured_peak_bytes;
    }
    return take_medians(run, error);
}

/* The timings stand even if this fails. */
static st_status probe(measurement *run, int64_t steps, st_error *error) {
    st_session *session = &run->session;
    st_plan_choice choice = {session->plan.candidate, NULL, session->choice.budget_bytes,
                             .ranks = session->choice.ranks};
    json_t *request = st_request_probe(&choice, steps < MAX_PROBE_STEPS ? steps : MAX_PROBE_STEPS);
    st_status status = st_session_call(session, request, ST_REACH_TEAM, &run->probing, error);
    if (status == ST_OK)
        status = st_read_probe(&run->pool, st_errand_reply(&run->probing, 0), &run->flow, error);
    if (status == ST_OK || status == ST_STOPPED)
        return status;
    run->flow.layer_count = 0;
    st_warn("the gradient flow could not be probed: %s", error->message);
    return ST_OK;
}

static st_status begin_files(measurement *run, const st_options *options, st_error *error) {
    for (int i = 0; i < FILES; i++) {
        if (!run->paths[i])
            continue;
        ST_TRY(st_replacement_begin(run->paths[i], &run->files[i], error));
        run->begun[i] = true;
    }
    return st_gate_begin_log(options, error);
}

/* --weights could not take these up again, and the model's own would be gone. */
static st_status check_in_place(const st_options *options, const st_candidate *candidate,
                                st_error *error) {
    const char *old = options->setup.workload.weights;
    bool shrinks = candidate->values[ST_KNOB_DISTILLATION] > 0 ||
                   (candidate->values[ST_KNOB_PRUNING] > 0 &&
                    candidate->values[ST_KNOB_PRUNING_PATTERN] == ST_PRUNE_CHANNEL);
    if (shrinks && old && options->weights_path && st_file_same(old, options->weights_path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--save-weights %s: that is the file of --weights, and this candidate "
                       "trains a smaller model; choose another output",
                       options->weights_path);
    return ST_OK;
}

/* The gradient flow may show where it went wrong. */
static st_status fail_as_diverged(measurement *run, const st_trial_reply *trial, st_error *error) {
    ST_TRY(probe(run, trial->loss_count > 0 ? trial->loss_count : 1, error));
    if (run->flow.layer_count)
        ST_TRY(st_warn_of_flow(NULL, &run->flow, error));
    bool saves = run->begun[GRADIENTS] || run->begun[WEIGHTS] || run->begun[TRACE];
    return ST_FAIL(error, ST_FAILED, "%s: %s%s", run->session.setup.workload.model, trial->message,
                   saves ? ". Nothing was saved" : "");
}

static st_status check_finite(measurement *run, st_error *error) {
    for (int member = 0; member < run->timing.count; member++) {
        st_trial_reply own;
        ST_TRY(st_read_trial(&run->pool, st_errand_reply(&run->timing, member), &own, error));
        if (own.verdict == ST_VERDICT_WRONG)
            return fail_as_diverged(run, &own, error);
    }
    return ST_OK;
}

static st_status measure(measurement *run, const st_options *options, st_worker *worker,
                         st_error *error) {
    st_session *session = &run->session;
    ST_TRY(st_session_open(session, options, worker, true, error));
    ST_TRY(check_in_place(options, &session->plan.candidate, error));
    ST_TRY(begin_files(run, options, error));
    st_trial_request request = {
        .plan = {.file = session->plan.file, session->choice.budget_bytes, session->choice.ranks},
        .warmup = options->warmup < 0 ? ST_DEFAULT_WARMUP : options->warmup,
        .steps = options->steps < 0 ? ST_DEFAULT_STEPS : options->steps,
        .gradients_path = run->begun[GRADIENTS] ? run->files[GRADIENTS].temporary : NULL,
        .weights_path = run->begun[WEIGHTS] ? run->files[WEIGHTS].temporary : NULL,
        .trace_path = run->begun[TRACE] ? run->files[TRACE].temporary : NULL,
        .trace_phases = options->trace_phases,
        .must_stay_finite = true,
        .log_level = options->log_level,
        .log_path = options->log_path,
    };
    ST_TRY(
        st_session_call(session, st_request_trial(&request), ST_REACH_TEAM, &run->timing, error));
    ST_TRY(check_finite(run, error));
    ST_TRY(merge_ranks(run, request.steps, error));
    return probe(run, request.warmup + request.steps, error);
}

static st_status end_files(measurement *run, st_status status, st_error *error) {
    for (int i = 0; i < FILES; i++) {
        if (run->begun[i] && status == ST_OK)
            status = st_replacement_commit(&run->files[i], error);
        else if (run->begun[i])
            st_replacement_abandon(&run->files[i]);
    }
    return status;
}

static st_precision precision_of(const measurement *run) {
    return (st_precision)run->session.plan.candidate.values[ST_KNOB_PRECISION];
}

static st_utilisation utilisation_of(const measurement *run) {
    return st_utilisation_of(run->session.plan.summary.flops, run->step_ms.median,
                             run->session.open.device_name, precision_of(run));
}

static json_t *utilisation_to_json(st_utilisation used) {
    return json_pack("{so so so}", "tflops_per_second", st_json_measurement(used.tflops_per_second),
                     "peak_tflops_per_second", st_json_measurement(used.peak_tflops_per_second),
                     "share_of_peak", st_json_measurement(used.share_of_peak));
}

static json_t *to_json(const measurement *run) {
    const st_trial_reply *trial = &run->trial;
    json_t *losses = json_array();
    for (int64_t step = 0; step < trial->loss_count; step++)
        losses = st_json_append(losses, st_json_measurement(trial->losses[step]));
    json_t *measured = json_pack(
        "{sI sI sf sf sf sf sf sf sf sf so so so}", "warmup",
        (json_int_t)(trial->loss_count - trial->time_count), "steps", (json_int_t)trial->time_count,
        "step_ms", run->step_ms.median, "step_ms_low", run->step_ms.low, "step_ms_high",
        run->step_ms.high, "forward_ms", run->part_ms[ST_FORWARD], "backward_ms",
        run->part_ms[ST_BACKWARD], "optimizer_ms", run->part_ms[ST_OPTIMIZER], "swap_wait_ms",
        run->part_ms[SWAP_WAIT], "communication_ms", run->part_ms[COMMUNICATION],
        "measured_peak_bytes",
        trial->measured_peak_bytes < 0 ? json_null() : json_integer(trial->measured_peak_bytes),
        "losses", losses, "gradient_flow",
        run->flow.layer_count ? st_flow_summary_to_json(&run->flow) : json_null());
    measured = st_json_merge(measured, utilisation_to_json(utilisation_of(run)));
    return st_json_merge(st_session_to_json(&run->session), measured);
}

static void print_times(const measurement *run) {
    enum { FEWEST_STEPS_FOR_INTERVAL = 6 };
    const st_estimate *step = &run->step_ms;
    long long count = run->trial.time_count;
    int digits = step->median < 1 ? 3 : step->median < 100 ? 2 : 1;
    if (count == 1)
        st_print_field("Step", "%.*f ms", digits, step->median);
    else
        st_print_field("Step", "%.*f ms (median of %lld; %s %.*f to %.*f)", digits, step->median,
                       count, count < FEWEST_STEPS_FOR_INTERVAL ? "range" : "95% interval", digits,
                       step->low, digits, step->high);
    for (int phase = 0; phase < ST_PHASE_COUNT; phase++)
        printf("  %-12s %.*f ms\n", st_phase_name(phase), digits, run->part_ms[phase]);
    if (run->session.plan.summary.swapped_bytes > 0)
        st_print_field("Swapped", "%s, for which a step waited %.*f ms",
                       st_format_bytes(run->session.plan.summary.swapped_bytes).text, digits,
                       run->part_ms[SWAP_WAIT]);
    if (run->timing.count > 1)
        st_print_field("Communication", "a step waited %.*f ms for it", digits,
                       run->part_ms[COMMUNICATION]);
}

static void print_utilisation(const measurement *run) {
    st_utilisation used = utilisation_of(run);
    st_label rate = st_format_tflops_per_second(used.tflops_per_second);
    const char *each = run->timing.count > 1 ? " a rank" : "";
    if (!isnan(used.share_of_peak))
        st_print_field("Arithmetic", "%s%s, %.1f%% of the card's %s peak of %s", rate.text, each,
                       100 * used.share_of_peak, st_precision_name(precision_of(run)),
                       st_format_tflops_per_second(used.peak_tflops_per_second).text);
    else if (!isnan(used.tflops_per_second))
        st_print_field("Arithmetic", "%s%s", rate.text, each);
}

static void print_run(const measurement *run) {
    static const char *const labels[FILES] = {"Gradients", "Weights", "Trace"};
    const st_trial_reply *trial = &run->trial;
    const st_plan_summary *summary = &run->session.plan.summary;
    st_session_print_setup(&run->session);
    print_times(run);
    print_utilisation(run);
    st_session_print_prediction(&run->session);
    st_print_field("Planned peak", "%s", st_format_bytes(summary->planned_peak_bytes).text);
    if (trial->measured_peak_bytes >= 0)
        st_print_field("Measured peak", "%s", st_format_bytes(trial->measured_peak_bytes).text);
    if (trial->loss_count == 1)
        st_print_field("Loss", "%.6g", trial->losses[0]);
    else
        st_print_field("Loss", "%.6g in step 1, %.6g in step %lld", trial->losses[0],
                       trial->losses[trial->loss_count - 1], (long long)trial->loss_count);
    if (run->flow.layer_count)
        st_print_flow(&run->flow);
    for (int i = 0; i < FILES; i++)
        if (run->paths[i])
            st_print_field(labels[i], "%s", run->paths[i]);
}

static st_status report(const measurement *run, st_error *error) {
    if (run->flow.layer_count)
        ST_TRY(st_warn_of_flow(NULL, &run->flow, error));
    if (run->session.options->json)
        return st_print_json(to_json(run), error);
    print_run(run);
    return ST_OK;
}

static st_status lead(const st_options *options, st_worker *worker, st_error *error) {
    measurement run = {
        .paths = {options->gradients_path, options->weights_path, options->trace_path}};
    st_status status = end_files(&run, measure(&run, options, worker, error), error);
    if (status == ST_OK)
        status = report(&run, error);
    st_errand_release(&run.timing);
    st_errand_release(&run.probing);
    st_session_close(&run.session);
    st_pool_release(&run.pool);
    return status;
}

st_status st_command_run(const st_options *options, st_error *error) {
    return st_lead_ranks(options, lead, error);
}
