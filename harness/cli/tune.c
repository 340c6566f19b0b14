/* steptune tune: every rank works; rank 0 also leads, records and reports. */
#include "core/base/clock.h"
#include "core/text/utf8.h"
#include "harness/cli/commands.h"
#include "harness/cli/flow.h"
#include "harness/cli/framework.h"
#include "harness/cli/gate.h"
#include "harness/cli/output.h"
#include "harness/cli/progress.h"
#include "harness/cli/ranking.h"
#include "harness/cli/ranks.h"
#include "harness/cli/resume.h"
#include "harness/cli/settings.h"
#include "harness/mpi/coordinator.h"
#include "harness/mpi/launcher.h"
#include "results/store/recorder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Rank 0's state. */
typedef struct {
    st_pool pool;
    st_job_list job;
    st_transport *transport;
    json_t **opens; /* by setup */
    st_recorder *recorder;
    int64_t attempt;
    bool nothing_to_do; /* an earlier attempt finished */
    st_tuner *tuner;
    st_progress progress;
} tuning;

/* An outside runner has one workload. */
static st_status follow_offer(tuning *run, const st_survey *survey, st_error *error) {
    st_tuned_workload *workload = run->job.workloads.items;
    st_space *space = st_pool_copy(&run->pool, workload->space, 1, sizeof *space);
    if (!space)
        return ST_OUT_OF_MEMORY(error);
    workload->space = space;
    return st_offer_narrow(survey->setups->offer, survey->runner, space, error);
}

static st_status hear_opened(void *context, const st_survey *survey, st_error *error) {
    tuning *run = context;
    const char **identities = ST_NEW(&run->pool, const char *, run->transport->size);
    if (!identities)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < run->transport->size; rank++) {
        identities[rank] = survey->devices[rank].identity;
        if (strcmp(survey->devices[rank].kind, survey->devices->kind) != 0)
            return ST_FAIL(
                error, ST_BAD_INPUT,
                "rank 0 has a %s device, but rank %d on %s a %s; choose one with --device",
                survey->devices->kind, rank, run->transport->places[rank].host,
                survey->devices[rank].kind);
    }
    for (int32_t i = 0; i < run->job.setups.count; i++)
        ST_TRY(st_gate_check_opened(run->job.options, &survey->setups[i].files, error));
    const st_tuned_workload *workloads = run->job.workloads.items;
    for (int32_t a = 0; a < run->job.workloads.count; a++)
        for (int32_t b = 0; b < a; b++)
            if (strcmp(survey->setups[workloads[a].first_setup].name,
                       survey->setups[workloads[b].first_setup].name) == 0)
                return ST_FAIL(
                    error, ST_BAD_INPUT,
                    "%s: workloads %d and %d are both called \"%s\"; give one a \"name\"",
                    run->job.options->operand, b + 1, a + 1,
                    survey->setups[workloads[a].first_setup].name);
    if (survey->runner)
        ST_TRY(follow_offer(run, survey, error));
    return st_check_devices_apart(run->transport, identities, error);
}

static void print_warnings(const tuning *run, const st_survey *survey) {
    bool too_much = false;
    st_note(survey->devices->notice);
    for (int32_t w = 0; w < run->job.workloads.count; w++) {
        const st_surveyed_setup *setup = &survey->setups[run->job.workloads.items[w].first_setup];
        for (int32_t i = 0; i < setup->warnings.count; i++)
            st_warn("%s", setup->warnings.items[i]);
        for (int b = 0; b < run->job.workloads.items[w].budget_count; b++)
            too_much |= setup->budget_bytes[b] > survey->share_bytes &&
                        setup->unconstrained_bytes > survey->share_bytes;
    }
    if (run->transport->idle_cores > 0 && !*survey->devices->identity)
        st_warn("the ranks are bound to cores that leave %d of this host's CPUs unused; to use "
                "them, give mpirun --bind-to none",
                run->transport->idle_cores);
    if (too_much)
        st_warn("the budget is more than the %s that each rank has free, so trials may run out of "
                "memory",
                st_format_bytes(survey->share_bytes).text);
}

static bool is_finished(const st_results *results) {
    for (int32_t i = 0; i < results->trials.count; i++)
        if (strcmp(results->trials.items[i].message, ST_TIME_LIMIT_MESSAGE) == 0)
            return false;
    return results->complete;
}

static st_status hear_survey(void *context, st_survey *survey, bool *enough, st_error *error) {
    tuning *run = context;
    st_results *results = st_recorder_results(run->recorder);
    st_progress_clear(&run->progress);
    if (st_recorder_resumes(run->recorder)) {
        ST_TRY(st_resume(&run->pool, &run->job, results, survey, error));
        *enough = run->nothing_to_do = is_finished(results);
    } else {
        st_run_row row;
        ST_TRY(st_settings_describe_run(&run->pool, &run->job, survey, &row, error));
        ST_TRY(st_results_set_run(results, &row, error));
    }
    if (!run->job.options->resume)
        ST_TRY(st_gate_begin_log(run->job.options, error));
    print_warnings(run, survey);
    for (int rank = 0; rank < run->transport->size && !*enough; rank++) {
        const st_surveyed_device *device = &survey->devices[rank];
        st_rank_row row = {rank,
                           run->attempt,
                           run->transport->places[rank].host,
                           device->name,
                           device->threads,
                           device->free_bytes,
                           device->libraries,
                           run->transport->library,
                           NAN,
                           false};
        ST_TRY(st_results_add_rank(results, &row, error));
    }
    return ST_OK;
}

static st_status hear_trial(void *context, const st_trial_record *record, bool ran,
                            st_error *error) {
    tuning *run = context;
    ST_TRY(st_recorder_add(run->recorder, record, ran, error));
    if (ran && (record->sample_count == 0 || record->samples->visit == 0))
        st_progress_note_trial(&run->progress, &record->row);
    return ST_OK;
}

static st_status hear_flow(void *context, const char *workload, const st_flow *flow,
                           const char *failure, st_error *error) {
    tuning *run = context;
    st_progress_clear(&run->progress);
    if (!flow) {
        st_warn("%s: the gradient flow could not be probed: %s", workload, failure);
        return ST_OK;
    }
    ST_TRY(st_warn_of_flow(workload, flow, error));
    return st_recorder_add_flow(run->recorder, workload, flow, error);
}

static void hear_advice(void *context, const char *advice) {
    tuning *run = context;
    st_progress_clear(&run->progress);
    st_warn("%s", advice);
}

static st_status claim_output(tuning *run, st_error *error) {
    const st_options *options = run->job.options;
    ST_TRY(st_gate_check(options, error));
    for (int32_t i = 0; i < run->job.layered.count; i++)
        ST_TRY(st_gate_check_inputs(run->job.layered.items[i], error));
    st_existing existing = options->resume  ? ST_EXISTING_RESUME
                           : options->force ? ST_EXISTING_OVERWRITE
                                            : ST_EXISTING_REFUSE;
    ST_TRY(st_recorder_create(options->output, existing, &run->recorder, error));
    st_results *results = st_recorder_results(run->recorder);
    if (results->ranks.count > 0)
        run->attempt = results->ranks.items[results->ranks.count - 1].attempt + 1;
    return st_results_index(results) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

/* The batches on whose values the answer rests: those of the check and of the gradient flow, and
 * those on which lossy models train. */
static int64_t count_judged_batches(const tuning *run) {
    int64_t steps = ST_PROBE_STEPS;
    for (int32_t w = 0; w < run->job.workloads.count; w++)
        for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
            if (st_knob_is_lossy(knob) && run->job.workloads.items[w].space->counts[knob] > 0)
                steps = ST_PROBE_STEPS + run->job.options->quality_steps;
    return steps * run->transport->team_size;
}

/* Timings compare only on as many threads, so a later attempt keeps the first's. */
static st_status prepare_opening(tuning *run, st_error *error) {
    int threads = st_settings_threads(st_recorder_results(run->recorder));
    if (threads > run->transport->threads && run->transport->threads > 0 &&
        !run->job.options->setup.threads)
        st_warn(
            "the run began with %d threads a rank, and keeps them, though there are cores for %d",
            threads, run->transport->threads);
    int64_t batches = count_judged_batches(run);
    if (!(run->opens = ST_NEW(&run->pool, json_t *, run->job.setups.count)))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < run->job.setups.count; i++) {
        st_setup setup = run->job.setups.items[i];
        setup.threads = setup.threads ? setup.threads : threads;
        setup.digest_batches = batches;
        if (!(run->opens[i] = st_request_open(&setup)))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status create_tuner(tuning *run, double start_seconds, st_error *error) {
    const st_options *options = run->job.options;
    const st_transport *transport = run->transport;
    int *sharers = ST_NEW(&run->pool, int, transport->size);
    if (!sharers)
        return ST_OUT_OF_MEMORY(error);
    for (int rank = 0; rank < transport->size; rank++)
        sharers[rank] = transport->places[rank].host_ranks;
    st_tuner_options tuner = {
        .team_count = transport->size / transport->team_size,
        .team_size = transport->team_size,
        .sharers = sharers,
        .workloads = run->job.workloads.items,
        .workload_count = run->job.workloads.count,
        .search = options->search,
        .objective = options->objective,
        .warmup = options->warmup,
        .steps = options->steps,
        .quality_steps = options->quality_steps,
        .max_loss_increase = options->max_loss_increase,
        .trial_timeout_seconds = options->trial_timeout_seconds,
        .start_seconds = start_seconds,
        .time_limit_seconds = options->time_limit_seconds,
        .log_level = options->log_level,
        .log_path = options->log_path,
        .earlier = st_recorder_resumes(run->recorder) ? st_recorder_results(run->recorder) : NULL,
        .attempt = run->attempt,
        .combine = st_read_references,
        .listener = {run, hear_opened, hear_survey, hear_trial, hear_flow, hear_advice}};
    return st_tuner_create(&tuner, &run->tuner, error);
}

static st_status search(tuning *run, st_coordinator *coordinator, st_worker *worker,
                        st_error *error) {
    double deadline = st_clock_seconds() + st_launcher_seconds_left();
    for (;;) {
        bool stirred;
        ST_TRY(st_coordinator_step(coordinator, st_clock_seconds(), &stirred, error));
        if (st_tuner_finished(run->tuner))
            return ST_OK;
        if (st_clock_seconds() >= deadline)
            return ST_FAIL(error, ST_STOPPED, "stopped, as the job's time is nearly up");
        st_progress_update(&run->progress, run->tuner);
        ST_TRY(st_worker_step(worker, stirred, error));
        ST_TRY(st_recorder_refresh(run->recorder, error));
    }
}

static void note_slow_ranks(tuning *run) {
    st_results *results = st_recorder_results(run->recorder);
    for (int32_t i = 0; i < results->ranks.count; i++) {
        st_rank_row *row = &results->ranks.items[i];
        if (row->attempt == run->attempt)
            row->slowdown = st_tuner_slowdown(
                run->tuner, (int)row->rank / run->transport->team_size, &row->slow);
    }
}

/* Fails unless some trial is ok, with the cause of the first that went wrong. */
static st_status check_success(const st_results *results, const char *path, st_error *error) {
    const st_trial_row *failed = NULL, *smallest = NULL, *refused = NULL;
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *trial = &results->trials.items[i];
        st_row_status status = trial->status;
        if (status == ST_STATUS_OK)
            return ST_OK;
        if (!failed && st_is_failure(status))
            failed = trial;
        if (!refused && status == ST_STATUS_SKIPPED && trial->rank >= 0)
            refused = trial;
        if (status == ST_STATUS_OVER_BUDGET && trial->rank >= 0 &&
            (!smallest || smallest->measured_peak_bytes < 0 ||
             (trial->measured_peak_bytes >= 0 &&
              trial->measured_peak_bytes < smallest->measured_peak_bytes)))
            smallest = trial;
    }
    if (!failed && smallest)
        return ST_FAIL(
            error, ST_NO_FIT, "no plan fits in %s (trial %" PRId64 ": %s); %s has them all",
            st_format_bytes(smallest->budget_bytes).text, smallest->id, smallest->message, path);
    failed = failed ? failed : refused;
    if (!failed)
        return ST_FAIL(error, ST_FAILED, "no trial ended ok; %s has them all", path);
    return ST_FAIL(error, ST_FAILED,
                   "no trial ended ok (trial %" PRId64 ", %s: %s); %s has them all", failed->id,
                   st_row_status_names[failed->status], failed->message, path);
}

static st_status tune(tuning *run, const st_options *given, st_worker *worker, st_error *error) {
    double start_seconds = st_clock_seconds();
    ST_TRY(st_job_read(given, &run->job, error));
    ST_TRY(st_framework_check_files(given, error));
    ST_TRY(claim_output(run, error));
    ST_TRY(prepare_opening(run, error));
    ST_TRY(create_tuner(run, start_seconds, error));
    st_coordinator coordinator = {run->transport, run->tuner, .opens = run->opens,
                                  .outside = worker->outside,
                                  .notices = {.warn = hear_advice, .context = run}};
    st_status status = search(run, &coordinator, worker, error);
    st_progress_clear(&run->progress);
    st_note(coordinator.details);
    st_coordinator_release(&coordinator);
    if (status == ST_STOPPED) {
        ST_TRY(st_recorder_flush(run->recorder, error));
        return ST_FAIL(error, ST_STOPPED, "%s; " ST_HOW_TO_RESUME, error->message);
    }
    if (status == ST_NO_FIT && given->json && st_tuner_miss(run->tuner)->budget_bytes > 0)
        ST_TRY(st_print_json(st_miss_to_json(st_tuner_miss(run->tuner)), error));
    ST_TRY(status);
    note_slow_ranks(run);
    if (!run->nothing_to_do)
        ST_TRY(st_recorder_finish(run->recorder, false, error));
    const st_results *results = st_recorder_results(run->recorder);
    ST_TRY(st_print_ranking(results, given->output, given, error));
    ST_TRY(check_success(results, given->output, error));
    const char *path = st_text_quote(&run->pool, &given->output, 1);
    if (path && !given->json && fflush(stdout) == 0)
        fprintf(stderr, "\nFor charts: steptune report %s -o report.html\n", path);
    return ST_OK;
}

static st_status lead(const st_options *options, st_worker *worker, st_error *error) {
    tuning run = {.transport = worker->transport, .progress = st_progress_start()};
    st_status status = tune(&run, options, worker, error);
    st_tuner_destroy(run.tuner);
    st_recorder_destroy(run.recorder);
    for (int32_t i = 0; run.opens && i < run.job.setups.count; i++)
        json_decref(run.opens[i]);
    st_job_release(&run.job);
    st_pool_release(&run.pool);
    return status;
}

st_status st_command_tune(const st_options *options, st_error *error) {
    return st_lead_ranks(options, lead, error);
}
