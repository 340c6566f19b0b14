/* Listens to the tuner, and makes a report of what it hears. */
#include "harness/lead/single.h"

#include "core/text/json.h"
#include "harness/lead/gate.h"
#include "harness/lead/plan_file.h"
#include "harness/protocol/replies.h"
#include "results/analysis/by_rank.h"
#include "results/analysis/utilisation.h"
#include "strategies/lossy/prune.h"
#include "strategies/plan.h"

#include <math.h>

static int64_t budget_of(const st_single *self) {
    return self->survey->workloads->budget_bytes[0];
}

static st_status hear_survey(void *context, st_survey *survey, bool *enough, st_error *error) {
    (void)enough, (void)error;
    st_single *self = context;
    self->survey = survey;
    self->has_budget =
        self->tuning.settings->budgets.items[0].kind != ST_BUDGET_DEFAULT ||
        (budget_of(self) == self->plan_budget_bytes && budget_of(self) != ST_NO_BUDGET);
    st_tuning_warn_of_survey(&self->tuning, survey);
    return ST_OK;
}

/* --weights could not take these up again, and the model's own would be gone. */
static st_status check_in_place(const st_settings *settings, const st_candidate *candidate,
                                st_error *error) {
    const char *old = settings->workload.weights;
    bool shrinks = candidate->values[ST_KNOB_DISTILLATION] > 0 ||
                   (candidate->values[ST_KNOB_PRUNING] > 0 &&
                    candidate->values[ST_KNOB_PRUNING_PATTERN] == ST_PRUNE_CHANNEL);
    if (shrinks && old && settings->weights_path && st_file_same(old, settings->weights_path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--save-weights %s: that is the file of --weights, and this candidate "
                       "trains a smaller model; choose another output",
                       settings->weights_path);
    return ST_OK;
}

static st_status begin_outputs(st_single *self, st_error *error) {
    static const char *const keys[ST_RUN_OUTPUTS] = {"gradients_path", "weights_path",
                                                     "trace_path"};
    const st_settings *settings = self->tuning.settings;
    const char *paths[ST_RUN_OUTPUTS] = {settings->gradients_path, settings->weights_path,
                                         settings->trace_path};
    ST_TRY(check_in_place(settings, &self->candidate, error));
    for (int i = 0; i < ST_RUN_OUTPUTS; i++) {
        if (!paths[i])
            continue;
        ST_TRY(st_replacement_begin(paths[i], &self->outputs[i], error));
        self->begun[i] = true;
        if (json_object_set_new(self->trial_keys, keys[i],
                                st_json_path(self->outputs[i].temporary)) != 0)
            return ST_OUT_OF_MEMORY(error);
    }
    return st_gate_begin_log(settings, error);
}

static st_status end_outputs(st_single *self, st_status status, st_error *error) {
    for (int i = 0; i < ST_RUN_OUTPUTS; i++) {
        if (self->begun[i] && status == ST_OK)
            status = st_replacement_commit(&self->outputs[i], error);
        else if (self->begun[i])
            st_replacement_abandon(&self->outputs[i]);
    }
    return status;
}

static st_status hear_plan(void *context, const json_t *reply, st_error *error) {
    st_single *self = context;
    const st_settings *settings = self->tuning.settings;
    self->plan = json_incref((json_t *)reply);
    ST_TRY(st_candidate_from_json(json_object_get(reply, "candidate"), &self->candidate, error));
    if (st_json_flag_at(reply, "replanned"))
        st_display_warn(self->tuning.ranks->display,
                        "%s: this version, device, or number of threads or ranks lowers the model "
                        "differently, so the plan's candidate was planned again; it needs %s. It "
                        "may no longer be the fastest: tune here to find out",
                        settings->plan_path,
                        st_format_bytes(st_json_integer_at(json_object_get(reply, "summary"),
                                                           "planned_peak_bytes"))
                            .text);
    return settings->command == ST_FOR_RUN && st_reply_verdict(reply) == ST_VERDICT_OK
               ? begin_outputs(self, error)
               : ST_OK;
}

static st_status hear_visit(void *context, const json_t *reply, st_error *error) {
    (void)error;
    ((st_single *)context)->visit = json_incref((json_t *)reply);
    return ST_OK;
}

static st_status hear_trial(void *context, const st_trial_record *record, bool ran,
                            st_error *error) {
    (void)ran;
    st_single *self = context;
    self->row = record->row;
    if (record->sample_count > 0 && !self->by_rank &&
        !(self->by_rank =
              st_by_rank_to_json(record->samples, record->sample_count, record->row.id)))
        return ST_OUT_OF_MEMORY(error);
    return st_row_own_texts(&st_trial_table, &self->row, &self->tuning.workloads.pool)
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

/* The timings stand even if this has failed. */
static st_status hear_flow(void *context, const char *workload, const st_flow *flow,
                           const char *failure, st_error *error) {
    (void)workload;
    st_single *self = context;
    if (flow)
        ST_TRY(st_flow_copy(&self->tuning.workloads.pool, flow, &self->flow, error));
    return st_tuning_warn_of_flow(&self->tuning, NULL, flow, failure, error);
}

bool st_single_failed_check(const st_single *self) {
    return self->visit && !isnan(self->row.gradient_tolerance) &&
           (self->row.status == ST_STATUS_WRONG || self->row.status == ST_STATUS_SKIPPED);
}

/* Fails as the trial of `run` did. */
static st_status check_trial(st_single *self, st_error *error) {
    const st_trial_row *row = &self->row;
    if (row->status == ST_STATUS_OK)
        return ST_OK;
    if (row->status == ST_STATUS_OVER_BUDGET) {
        int64_t bytes = row->measured_peak_bytes > row->planned_peak_bytes
                            ? row->measured_peak_bytes
                            : row->planned_peak_bytes;
        self->tuning.miss = (st_miss){row->budget_bytes, bytes, row->lower_bound_bytes,
                                      .smallest = self->candidate, self->candidate};
        return ST_FAIL(error, ST_NO_FIT, "the plan does not fit in %s: %s",
                       st_format_bytes(row->budget_bytes).text, row->message);
    }
    if (st_single_failed_check(self)) {
        char candidate[512];
        st_candidate_format(&self->candidate, candidate, sizeof candidate);
        return ST_FAIL(error, ST_FAILED, "%s does not pass the check against the plain step: %s",
                       candidate, row->message);
    }
    if (self->visit) {
        const char *model = self->tuning.settings->workload.model;
        bool saves = self->begun[0] || self->begun[1] || self->begun[2];
        return ST_FAIL(error, ST_FAILED, "%s: %s%s", model ? model : row->workload, row->message,
                       saves ? ". Nothing was saved" : "");
    }
    st_status status = row->status == ST_STATUS_SKIPPED         ? ST_RULED_OUT
                       : row->status == ST_STATUS_OUT_OF_MEMORY ? ST_NO_MEMORY
                                                                : ST_FAILED;
    return ST_FAIL(error, status, "%s%s", status == ST_RULED_OUT ? "the runner declined: " : "",
                   row->message);
}

static json_t *describe_plan(const st_single *self) {
    const st_surveyed_device *device = self->survey->devices;
    json_t *setup = json_pack(
        "{si ss sI ss ss si so so}", "ranks", self->tuning.group_size, "workload",
        self->survey->workloads->name, "batch", (json_int_t)self->survey->setups->batch, "device",
        device->kind, "device_name", device->name, "threads", device->threads, "budget_bytes",
        budget_of(self) == ST_NO_BUDGET ? json_null() : json_integer(budget_of(self)), "candidate",
        st_settings_spell_candidate(self->tuning.settings, &self->candidate));
    return st_json_merge(setup, json_incref(json_object_get(self->plan, "summary")));
}

/* Those of the trial's columns that its steps give. */
static json_t *describe_row(const st_trial_row *row) {
    static const char *const medians[] = {"step_ms",      "step_ms_low",     "step_ms_high",
                                          "forward_ms",   "backward_ms",     "optimizer_ms",
                                          "swap_wait_ms", "communication_ms"};
    json_t *all = st_row_to_json(&st_trial_table, row), *figures = json_object();
    for (int i = 0; i < st_trial_table.column_count; i++) {
        const st_column *column = &st_trial_table.columns[i];
        if (column->source == ST_FROM_TRIAL ||
            st_names_find(ST_NAMES(medians, ST_COUNT(medians)), column->name) >= 0)
            figures =
                st_json_put(figures, column->name, json_incref(json_object_get(all, column->name)));
    }
    json_decref(all);
    return figures;
}

/* Unless the knob is listed, a script's own autocast stands, so the card's peak is not known. */
static json_t *describe_run(const st_single *self) {
    const st_settings *settings = self->tuning.settings;
    st_precision precision = (st_precision)self->candidate.values[ST_KNOB_PRECISION];
    bool is_known = !st_settings_name_runner(settings) || precision != ST_PRECISION_FP32 ||
                    settings->listed.counts[ST_KNOB_PRECISION] > 0;
    st_utilisation used = st_utilisation_of(self->row.flops, self->row.step_ms,
                                            is_known ? self->survey->devices->name : "", precision);
    const json_t *given = json_object_get(self->visit, "losses");
    json_t *losses = json_array();
    for (size_t step = 0; step < json_array_size(given); step++)
        losses = st_json_append(losses, json_is_number(json_array_get(given, step))
                                            ? json_incref(json_array_get(given, step))
                                            : json_null());
    return st_json_merge(
        describe_row(&self->row),
        json_pack("{sI sI so sO? so so so so}", "warmup", (json_int_t)st_settings_warmup(settings),
                  "steps", (json_int_t)json_array_size(json_object_get(self->visit, "phase_ms")),
                  "losses", losses, "by_rank", self->by_rank, "gradient_flow",
                  self->flow.layer_count ? st_flow_summary_to_json(&self->flow) : json_null(),
                  "tflops_per_second", st_json_measurement(used.tflops_per_second),
                  "peak_tflops_per_second", st_json_measurement(used.peak_tflops_per_second),
                  "share_of_peak", st_json_measurement(used.share_of_peak)));
}

/* Our own executor's plans were checked where they were found, and do the same arithmetic anywhere.
 * Another runner's rest on the framework, the script and the machine, so they are checked again. */
static st_status tune(st_single *self, st_error *error) {
    const st_settings *settings = self->tuning.settings;
    if (settings->plan_path)
        ST_TRY(st_plan_file_load(settings->plan_path, !st_settings_name_runner(settings),
                                 &self->given_file, &self->plan_budget_bytes, error));
    if (settings->runner && self->given_file && !json_object_get(self->given_file, "candidate"))
        st_display_warn(self->tuning.ranks->display,
                        "%s names no \"candidate\", so unless the runner tells it, the default one "
                        "is shown and checked against; if the plan sets a precision or changes the "
                        "model, add its knobs under that key",
                        settings->plan_path);
    if (!(self->trial_keys = json_pack("{sb}", "must_stay_finite", true)))
        return ST_OUT_OF_MEMORY(error);
    st_tuner_options options = {
        .checks = st_settings_name_runner(settings),
        .listener = {.surveyed = hear_survey, hear_plan, hear_visit, hear_trial, hear_flow},
        .plan_file = self->given_file,
        self->plan_budget_bytes,
        self->trial_keys,
    };
    st_status status = st_tuning_run(&self->tuning, options, 0, NULL, error);
    bool is_refused = st_exit_status(status) == ST_BAD_INPUT && self->survey && !self->plan;
    if (status == ST_OK && settings->command == ST_FOR_RUN)
        status = check_trial(self, error);
    if (settings->plan_path && (is_refused || status == ST_NO_FIT || st_single_failed_check(self)))
        st_error_locate(error, "%s", settings->plan_path);
    return status;
}

st_status st_single_run(st_single *self, const st_settings *given, st_ranks *ranks,
                        st_error *error) {
    return st_single_run_file(self, given, NULL, ranks, error);
}

st_status st_single_run_file(st_single *self, const st_settings *given, json_t *file,
                             st_ranks *ranks, st_error *error) {
    *self = (st_single){.given_file = json_incref(file)};
    ST_TRY(st_tuning_begin(&self->tuning, given, ranks, error));
    ST_TRY(end_outputs(self, tune(self, error), error));
    self->report = given->command == ST_FOR_RUN
                       ? st_json_merge(describe_plan(self), describe_run(self))
                       : describe_plan(self);
    if (!self->report)
        return ST_OUT_OF_MEMORY(error);
    file = json_object_get(self->plan, "file");
    if (given->output && st_settings_name_runner(given))
        ST_TRY(st_plan_file_annotate(file, &self->candidate, budget_of(self), error));
    return given->output ? st_plan_file_save(given->output, file, error) : ST_OK;
}

void st_single_release(st_single *self) {
    json_t *held[] = {self->report,     self->given_file, self->plan,
                      self->trial_keys, self->visit,      self->by_rank};
    for (int i = 0; i < ST_COUNT(held); i++)
        json_decref(held[i]);
    st_tuning_release(&self->tuning);
}
