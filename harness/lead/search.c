/* Passes what the tuner finds on to the recorder and the user. */
#include "harness/lead/search.h"

#include "harness/lead/gate.h"
#include "harness/lead/resuming/resume.h"
#include "harness/lead/stored.h"
#include "kernels/cpu/threads.h"

#include <inttypes.h>
#include <math.h>

static void warn_of_resources(const st_search *self, const st_survey *survey) {
    const st_workloads *workloads = &self->tuning.workloads;
    st_display *display = self->tuning.ranks->display;
    int idle_cores = self->tuning.ranks->worker.transport->idle_cores;
    bool too_much = false;
    for (int32_t w = 0; w < workloads->list.count; w++)
        for (int b = 0; b < workloads->list.items[w].settings->budgets.count; b++)
            too_much |= survey->workloads[w].budget_bytes[b] > survey->share_bytes &&
                        survey->workloads[w].unconstrained_bytes > survey->share_bytes;
    if (idle_cores > 0 && !*survey->devices->identity)
        st_display_warn(
            display,
            "the ranks are bound to cores that leave %d of this host's CPUs unused; to use "
            "them, give mpirun --bind-to none",
            idle_cores);
    if (too_much)
        st_display_warn(
            display,
            "the budget is more than the %s that each rank has free, so trials may run out of "
            "memory; lower --budget, or start fewer ranks on this host",
            st_format_bytes(survey->share_bytes).text);
}

/* A later attempt keeps the first's threads. With too few cores for them, the plans that it times
 * would lose to those that were timed before, whatever their speed. */
static st_status check_cores(const st_tuning *tuning, const st_survey *survey, st_error *error) {
    int threads = survey->devices->threads, share = tuning->ranks->worker.transport->threads;
    int cores = share > 0 ? share : st_threads_available();
    bool is_on_a_gpu = *survey->devices->identity;
    if (threads <= cores || is_on_a_gpu)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "%s began with %d threads a rank, but there are now cores for %d, so new times "
                   "would not compare with its own; resume with fewer ranks or on more cores, or "
                   "start afresh with --force. If it had no more cores then, give --threads %d",
                   tuning->settings->output, threads, cores, threads);
}

static st_status hear_survey(void *context, st_survey *survey, bool *enough, st_error *error) {
    st_search *self = context;
    st_tuning *tuning = &self->tuning;
    const st_transport *transport = tuning->ranks->worker.transport;
    st_results *results = st_recorder_results(self->recorder);
    if (st_recorder_resumes(self->recorder)) {
        ST_TRY(st_resume(&tuning->workloads, results, survey, error));
        *enough = self->nothing_to_do = results->complete && !results->cut_short;
        if (!*enough && self->inherits_threads)
            ST_TRY(check_cores(tuning, survey, error));
        results->baselines.count = *enough ? results->baselines.count : 0;
    } else {
        st_run_row row;
        ST_TRY(st_describe_run(&tuning->workloads, survey, self->started, &row, error));
        ST_TRY(st_results_set_run(results, &row, error));
    }
    if (!tuning->settings->resume)
        ST_TRY(st_gate_begin_log(tuning->settings, error));
    st_tuning_warn_of_survey(tuning, survey);
    warn_of_resources(self, survey);
    for (int rank = 0; rank < transport->size && !*enough; rank++) {
        const st_surveyed_device *device = &survey->devices[rank];
        st_rank_row row = {rank,
                           self->attempt,
                           transport->places[rank].host,
                           device->name,
                           device->threads,
                           device->free_bytes,
                           device->libraries,
                           transport->library,
                           .slowdown = NAN};
        ST_TRY(st_results_add_rank(results, &row, error));
    }
    return ST_OK;
}

static st_status hear_trial(void *context, const st_trial_record *record, bool ran,
                            st_error *error) {
    st_search *self = context;
    st_display *display = self->tuning.ranks->display;
    ST_TRY(st_recorder_add(self->recorder, record, ran, error));
    if (ran && (record->sample_count == 0 || record->samples->visit == 0) && display->trial_ended)
        display->trial_ended(display, &record->row);
    return ST_OK;
}

static st_status hear_baseline(void *context, const st_baseline_row *baseline, st_error *error) {
    return st_results_add_baseline(st_recorder_results(((st_search *)context)->recorder), baseline,
                                   error);
}

static st_status hear_flow(void *context, const char *workload, const st_flow *flow,
                           const char *failure, st_error *error) {
    st_search *self = context;
    ST_TRY(st_tuning_warn_of_flow(&self->tuning, workload, flow, failure, error));
    return flow ? st_recorder_add_flow(self->recorder, workload, flow, error) : ST_OK;
}

static void hear_advice(void *context, const char *advice) {
    st_display *display = ((st_tuning *)context)->ranks->display;
    display->warn(display, advice);
}

/* Timings compare only on as many threads, so a later attempt keeps the first's. */
static st_status claim_output(st_search *self, st_error *error) {
    st_tuning *tuning = &self->tuning;
    const st_settings *settings = tuning->settings;
    st_existing existing = settings->resume  ? ST_EXISTING_RESUME
                           : settings->force ? ST_EXISTING_OVERWRITE
                                             : ST_EXISTING_REFUSE;
    ST_TRY(st_recorder_create(settings->output, existing, &self->recorder, error));
    st_results *results = st_recorder_results(self->recorder);
    st_results_judge(results);
    if (!st_results_index(results))
        return ST_OUT_OF_MEMORY(error);
    if (results->ranks.count == 0)
        return ST_OK;
    const st_rank_row *last = &results->ranks.items[results->ranks.count - 1];
    int64_t threads = settings->threads ? settings->threads : results->ranks.items[0].threads;
    self->attempt = last->attempt + 1;
    self->inherits_threads = !settings->threads;
    for (int32_t i = 0; i < tuning->workloads.setups.count; i++)
        tuning->workloads.setups.items[i]->threads = threads;
    return ST_OK;
}

/* The batches on whose values the answer rests: those of the check and of the gradient flow, and
 * those on which lossy models train. */
static int64_t count_judged_batches(const st_tuning *tuning) {
    int64_t steps = ST_PROBE_STEPS;
    for (int32_t w = 0; w < tuning->workloads.list.count; w++)
        for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
            if (st_knob_class_of(knob) == ST_CLASS_LOSSY &&
                tuning->workloads.list.items[w].settings->listed.counts[knob] > 0)
                steps = ST_PROBE_STEPS + tuning->settings->quality_steps;
    return steps * tuning->settings->group_size;
}

static st_status finish(st_search *self, st_error *error) {
    st_results *results = st_recorder_results(self->recorder);
    for (int32_t i = 0; i < results->ranks.count; i++) {
        st_rank_row *row = &results->ranks.items[i];
        if (row->attempt == self->attempt)
            row->slowdown =
                st_tuner_slowdown(self->tuning.tuner,
                                  (int)(row->rank / self->tuning.settings->group_size), &row->slow);
    }
    return st_recorder_finish(self->recorder, st_tuner_was_cut_short(self->tuning.tuner), error);
}

st_status st_search_run(st_search *self, const st_settings *given, st_ranks *ranks,
                        st_error *error) {
    *self = (st_search){0};
    clock_gettime(CLOCK_REALTIME_COARSE, &self->started);
    ST_TRY(st_tuning_begin(&self->tuning, given, ranks, error));
    ST_TRY(claim_output(self, error));
    st_tuner_options options = {
        .checks = true,
        .listener = {.surveyed = hear_survey,
                     .record = hear_trial,
                     .compared = hear_baseline,
                     .probed = hear_flow,
                     .advised = hear_advice},
        .earlier = st_recorder_resumes(self->recorder) ? st_recorder_results(self->recorder) : NULL,
        .attempt = self->attempt,
    };
    st_status status = st_tuning_run(&self->tuning, options, count_judged_batches(&self->tuning),
                                     self->recorder, error);
    if (status == ST_STOPPED) {
        ST_TRY(st_recorder_flush(self->recorder, error));
        return ST_FAIL(error, ST_STOPPED, "%s; " ST_HOW_TO_RESUME, error->message);
    }
    return status != ST_OK || self->nothing_to_do ? status : finish(self, error);
}

st_status st_search_check_success(const st_search *self, st_error *error) {
    const st_results *results = st_recorder_results(self->recorder);
    const char *path = self->tuning.settings->output;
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
    if (!failed && results->cut_short)
        return ST_OK;
    if (!failed && smallest)
        return ST_FAIL(
            error, ST_NO_FIT, "no plan fits in %s (trial %" PRId64 ": %s); %s has them all",
            st_format_bytes(smallest->budget_bytes).text, smallest->id, smallest->message, path);
    failed = failed ? failed : refused;
    if (!failed)
        return ST_FAIL(error, ST_FAILED, "no trial ended ok; %s has them all", path);
    st_status status = failed->status == ST_STATUS_OUT_OF_MEMORY ? ST_NO_MEMORY : ST_FAILED;
    return ST_FAIL(error, status, "no trial ended ok (trial %" PRId64 ", %s: %s); %s has them all",
                   failed->id, st_row_status_names[failed->status], failed->message, path);
}

void st_search_release(st_search *self) {
    st_tuning_release(&self->tuning);
    st_recorder_destroy(self->recorder);
}
