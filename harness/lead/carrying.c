/* Makes the settings of a `run` from a trial, and tries them until PyTorch has a plan that fits. */
#include "harness/lead/carrying.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/lead/stored.h"
#include "harness/settings/sending.h"
#include "harness/settings/values.h"
#include "results/export/export.h"

#include <inttypes.h>
#include <string.h>

enum { FORMAT_OF_RUNNER = 3 }; /* the least in which PyTorch's runner writes its plans */

/* How an attempt departs from the first, as bits of a set. */
enum { WHOLE_BATCH = 1 << 0, NO_SOLVER = 1 << 1, CHUNKED_LOSS = 1 << 2 };

static bool needs_refitting(const json_t *workload, const json_t *plan) {
    return st_export_had_budget(workload) && !st_export_ran_in_pytorch(plan);
}

st_status st_carrying_check_unproved(const st_results *results, const st_trial_row *trial,
                                     const json_t *plan, st_error *error) {
    json_t *stored;
    if (!st_json_parse(results->run.settings, &stored))
        return ST_OUT_OF_MEMORY(error);
    bool is_refused = needs_refitting(st_settings_of_workload(stored, trial), plan);
    json_decref(stored);
    if (!is_refused)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "trial %" PRId64 " was not planned in PyTorch, so its budget of %s would not "
                   "hold there; add --torch FILE:FUNCTION, as in --torch train.py:setup, which "
                   "fits the plan to that budget in PyTorch and checks it",
                   trial->id, st_format_bytes(trial->budget_bytes).text);
}

/* Lists a knob as --set would, with its value in the carried plan. */
static st_status list_knob(st_carrying *self, st_knob knob, st_error *error) {
    double value;
    ST_TRY(st_knob_value_from_json(knob, json_object_get(self->carried, st_knob_name(knob)), &value,
                                   error));
    st_space_fix(&self->settings.listed, knob, value);
    return ST_OK;
}

/* The runner enforces a precision that is listed, so `fp32` is listed only if the user did that. */
static st_status list_knobs(st_carrying *self, st_error *error) {
    const json_t *plan = self->carried;
    if (st_json_flag_at(plan, "enforce_precision") ||
        strcmp(st_json_text_at(plan, "precision"), "fp32") != 0)
        ST_TRY(list_knob(self, ST_KNOB_PRECISION, error));
    if (st_json_flag_at(plan, "optimizer_in_backward"))
        ST_TRY(list_knob(self, ST_KNOB_OPTIMIZER_IN_BACKWARD, error));
    if (st_json_number_at(plan, "pruning") > 0) {
        ST_TRY(list_knob(self, ST_KNOB_PRUNING, error));
        ST_TRY(list_knob(self, ST_KNOB_PRUNING_PATTERN, error));
    }
    return ST_OK;
}

/* The loop is the one that was tuned, unless the command line says otherwise. */
static void take_loop(st_carrying *self, const json_t *workload) {
    st_settings *settings = &self->settings;
    double clip_norm = st_json_number_at(workload, "clip_norm");
    int64_t batches = st_json_integer_at(json_object_get(self->carried, "loop"), "accumulate");
    if (!st_settings_given(settings, "--clip-norm") && clip_norm > 0)
        settings->workload.training.clip_norm = clip_norm;
    if (!st_settings_given(settings, "--accumulate") && batches > 1)
        settings->accumulate = batches;
}

st_status st_carrying_begin(st_carrying *self, const st_settings *given, const st_results *results,
                            const st_trial_row *trial, json_t *plan, st_error *error) {
    *self = (st_carrying){.settings = *given,
                          .results = results,
                          .trial = trial,
                          .plan = plan,
                          .carried = st_export_pytorch_plan(results, trial, plan),
                          .notes = json_array()};
    if (st_json_integer_at(self->carried, "format_version") < FORMAT_OF_RUNNER)
        self->carried =
            st_json_put(self->carried, "format_version", json_integer(FORMAT_OF_RUNNER));
    json_t *stored;
    if (!self->carried || !self->notes || !st_json_parse(results->run.settings, &stored))
        return ST_OUT_OF_MEMORY(error);
    const json_t *workload = st_settings_of_workload(stored, trial);
    self->refits = needs_refitting(workload, plan);
    if (st_export_had_budget(workload))
        self->budget = (st_budget){.kind = ST_BUDGET_BYTES, .bytes = trial->budget_bytes};
    self->settings.budgets.items = &self->budget;
    take_loop(self, workload);
    json_decref(stored);
    if (strcmp(results->run.objective, st_objective_names[ST_OBJECTIVE_MEMORY]) == 0)
        self->settings.objective = ST_OBJECTIVE_MEMORY;
    if (!self->refits || list_knobs(self, error) == ST_OK)
        return ST_OK;
    st_error_locate(error, "%s: trial %" PRId64, given->operand, trial->id);
    return error->status;
}

static int64_t microbatches_of(const st_carrying *self) {
    int64_t count = st_json_integer_at(self->carried, "microbatches");
    return count > 1 ? count : 1;
}

static st_status attempt(st_carrying *self, int way, st_ranks *ranks, st_error *error) {
    st_settings run = self->settings;
    run.command = ST_FOR_RUN;
    run.operand = NULL;
    int64_t microbatches = way & WHOLE_BATCH ? 1 : microbatches_of(self);
    json_t *file = NULL;
    if (self->refits) {
        st_space_fix(&run.listed, ST_KNOB_MICROBATCHES, (double)microbatches);
        if (!(way & NO_SOLVER))
            st_space_fix(&run.listed, ST_KNOB_CHECKPOINT, ST_CHECKPOINT_SOLVER);
        if (way & CHUNKED_LOSS)
            st_space_fix(&run.listed, ST_KNOB_CHUNKED_LOSS, 1);
    } else {
        file = st_json_merge(json_object(), json_incref(self->carried));
        if (!(file = st_json_put(file, "microbatches", json_integer(microbatches))))
            return ST_OUT_OF_MEMORY(error);
    }
    st_single_release(&self->single);
    st_status status = st_single_run_file(&self->single, &run, file, ranks, error);
    json_decref(file);
    return status;
}

/* The runner says why it declines, but not which knob is at fault. So we do without the
 * microbatches, without the solver, and without both, until it agrees. A plan that PyTorch tuned is
 * taken whole or not at all. */
static st_status find_way(st_carrying *self, int *way, st_ranks *ranks, st_error *error) {
    bool may_join = microbatches_of(self) > 1 && !st_export_ran_in_pytorch(self->plan);
    int allowed = (may_join ? WHOLE_BATCH : 0) | (self->refits ? NO_SOLVER : 0);
    st_error refusals[(WHOLE_BATCH | NO_SOLVER) + 1];
    st_status status = ST_RULED_OUT;
    for (int next = 0; next < ST_COUNT(refusals) && status == ST_RULED_OUT; next++) {
        if (next & ~allowed)
            continue;
        *way = next;
        status = attempt(self, next, ranks, error);
        refusals[next] = *error;
    }
    if (status != ST_OK && status != ST_NO_FIT)
        return status;
    if (*way & WHOLE_BATCH)
        self->notes = st_json_append(
            self->notes,
            json_sprintf("microbatches=%" PRId64 ", which PyTorch's runner declined: %s.",
                         microbatches_of(self), refusals[*way & ~WHOLE_BATCH].message));
    if (*way & NO_SOLVER)
        self->notes = st_json_append(
            self->notes, json_sprintf("Recomputing, which PyTorch's runner declined: %s.",
                                      refusals[*way & ~NO_SOLVER].message));
    return self->notes ? status : ST_OUT_OF_MEMORY(error);
}

/* After a miss. That stands if the runner declines, or gets no lower. */
static st_status chunk_loss(st_carrying *self, int way, st_ranks *ranks, st_error *error) {
    const st_survey *survey = self->single.survey;
    if (!self->refits || !survey ||
        !st_space_lists(&survey->workloads->capabilities->searched, ST_KNOB_CHUNKED_LOSS, 1))
        return ST_NO_FIT;
    st_miss miss = self->single.tuning.miss;
    st_error before = *error;
    st_status status = attempt(self, way | CHUNKED_LOSS, ranks, error);
    if (status != ST_RULED_OUT &&
        (status != ST_NO_FIT || self->single.tuning.miss.smallest_bytes <= miss.smallest_bytes))
        return status;
    self->single.tuning.miss = miss;
    *error = before;
    return ST_NO_FIT;
}

/* A student, and a model without some channels, are meant to be smaller. */
static bool trains_whole_model(const json_t *named) {
    return !(st_json_number_at(named, "distillation") > 0) &&
           !(st_json_number_at(named, "pruning") > 0 &&
             strcmp(st_json_text_at(named, "pruning_pattern"), "channel") == 0);
}

static void warn_of_differences(const st_carrying *self, st_display *display) {
    const st_trial_row *trial = self->trial;
    int64_t parameters =
        st_json_integer_at(json_object_get(self->single.plan, "summary"), "trained_parameters");
    if (parameters > 0 && trial->parameters > 0 && parameters != trial->parameters &&
        trains_whole_model(json_object_get(self->carried, "candidate")))
        st_display_warn(display,
                        "%s trains %" PRId64 " parameters, but trial %" PRId64 " of %s trained "
                        "%" PRId64 ", so it is another model; if that is not meant, name the right "
                        "script with --torch",
                        self->settings.torch, parameters, trial->id, trial->workload,
                        trial->parameters);
    for (size_t i = 0; i < json_array_size(self->notes); i++)
        st_display_warn(display, "not carried over: %s",
                        json_string_value(json_array_get(self->notes, i)));
}

/* A search also tries what is never chosen here, such as more microbatches and the compiler. */
static void advise_tuning(const st_carrying *self, st_error *error) {
    const st_settings *settings = &self->settings;
    json_t *options = st_settings_to_options(settings, ST_SHAPES | ST_REPEATED);
    st_error_set(error, ST_NO_FIT, "%s; to search in PyTorch itself, try: steptune tune",
                 error->message);
    for (size_t i = 0; i < json_array_size(options); i++)
        st_error_set(error, ST_NO_FIT, "%s %s", error->message,
                     json_string_value(json_array_get(options, i)));
    json_decref(options);
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (settings->listed.counts[knob] > 0)
            st_error_set(error, ST_NO_FIT, "%s --set %s=%s", error->message, st_knob_name(knob),
                         st_knob_format(knob, settings->listed.values[knob][0]).text);
    if (self->budget.kind == ST_BUDGET_BYTES)
        st_error_set(error, ST_NO_FIT, "%s --budget %" PRId64, error->message, self->budget.bytes);
    st_error_set(error, ST_NO_FIT, "%s -o torch.h5", error->message);
}

/* NULL when memory runs out. */
static json_t *make_document(st_carrying *self, const st_ranks *ranks) {
    st_single *single = &self->single;
    st_workloads *workloads = &single->tuning.workloads;
    if (self->trial->ranks > 1)
        self->notes = st_json_append(
            self->notes, json_sprintf("The trial's %" PRId64 " ranks: the plan was checked on one. "
                                      "`steptune run --torch` under mpirun checks it on several.",
                                      self->trial->ranks));
    st_export_proof proof = {.row = single->row,
                             .plan = json_object_get(single->plan, "file"),
                             .settings = st_describe_settings(workloads, single->survey),
                             .host = ranks->worker.transport->places[0].host,
                             .is_refitted = self->refits,
                             .notes = self->notes};
    proof.row.id = self->trial->id;
    proof.row.candidate =
        st_json_print(&workloads->pool, json_object_get(single->report, "candidate"), 0);
    json_t *document = proof.settings && proof.row.candidate
                           ? st_export_proved(self->results, self->trial, self->plan, &proof)
                           : NULL;
    json_decref(proof.settings);
    return document;
}

st_status st_carrying_prove(st_carrying *self, st_ranks *ranks, json_t **document,
                            st_error *error) {
    int way = 0;
    st_status status = find_way(self, &way, ranks, error);
    warn_of_differences(self, ranks->display);
    if (status == ST_NO_FIT)
        status = chunk_loss(self, way, ranks, error);
    if (status == ST_OK)
        return (*document = make_document(self, ranks)) ? ST_OK : ST_OUT_OF_MEMORY(error);
    if (status == ST_NO_FIT)
        advise_tuning(self, error);
    if (self->single.survey) /* else the script or the options are at fault, and not the trial */
        st_error_locate(error, "%s: trial %" PRId64 " in PyTorch", self->settings.operand,
                        self->trial->id);
    return status;
}

void st_carrying_release(st_carrying *self) {
    st_single_release(&self->single);
    json_decref(self->carried);
    json_decref(self->notes);
}
