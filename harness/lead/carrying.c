/* From a trial to the settings of a `run`, and from that run to the document. */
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
    st_space_fix(&self->fitting.settings.listed, knob, value);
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
    st_settings *settings = &self->fitting.settings;
    double clip_norm = st_json_number_at(workload, "clip_norm");
    int64_t batches = st_json_integer_at(json_object_get(self->carried, "loop"), "accumulate");
    if (!st_settings_given(settings, "--clip-norm") && clip_norm > 0)
        settings->workload.training.clip_norm = clip_norm;
    if (!st_settings_given(settings, "--accumulate") && batches > 1)
        settings->accumulate = batches;
}

/* `export` has one rank. */
static st_status check_alone(const st_carrying *self, st_error *error) {
    if (!st_export_is_for_group(self->plan))
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT,
                   "its plan is for a group of %" PRId64
                   " ranks, and export checks on one; export it without --torch, and check it with "
                   "mpirun -np %" PRId64 " steptune run --plan",
                   self->trial->ranks, self->trial->ranks);
}

/* A plan that PyTorch tuned is taken whole or not at all. Microbatches are added only where `tune`
 * was free to add them. */
static st_status take_trial(st_carrying *self, const json_t *workload, st_error *error) {
    ST_TRY(check_alone(self, error));
    st_fitting *fitting = &self->fitting;
    int64_t microbatches = st_json_integer_at(self->carried, "microbatches");
    fitting->microbatches = microbatches > 1 ? microbatches : 1;
    fitting->may_join = !st_export_ran_in_pytorch(self->plan);
    fitting->may_split = !st_json_lists(json_object_get(workload, "listed"), "microbatches");
    if (st_export_had_budget(workload))
        self->budget = (st_budget){.kind = ST_BUDGET_BYTES, .bytes = self->trial->budget_bytes};
    fitting->settings.budgets.items = &self->budget;
    take_loop(self, workload);
    if (!needs_refitting(workload, self->plan)) {
        fitting->file = self->carried;
        return ST_OK;
    }
    if (strcmp(self->results->run.objective, st_objective_names[ST_OBJECTIVE_MEMORY]) == 0)
        fitting->settings.objective = ST_OBJECTIVE_MEMORY;
    return list_knobs(self, error);
}

st_status st_carrying_begin(st_carrying *self, const st_settings *given, const st_results *results,
                            const st_trial_row *trial, json_t *plan, st_error *error) {
    json_t *carried = st_export_pytorch_plan(results, trial, plan), *stored;
    if (st_json_integer_at(carried, "format_version") < FORMAT_OF_RUNNER)
        carried = st_json_put(carried, "format_version", json_integer(FORMAT_OF_RUNNER));
    *self =
        (st_carrying){{*given, .notes = json_array()}, results, trial, plan, .carried = carried};
    if (!carried || !self->fitting.notes || !st_json_parse(results->run.settings, &stored))
        return ST_OUT_OF_MEMORY(error);
    st_status status = take_trial(self, st_settings_of_workload(stored, trial), error);
    json_decref(stored);
    if (status != ST_OK)
        st_error_locate(error, "%s: trial %" PRId64, given->operand, trial->id);
    return status;
}

/* A student, and a model without some channels, are meant to be smaller. */
static bool trains_whole_model(const json_t *named) {
    return !(st_json_number_at(named, "distillation") > 0) &&
           !(st_json_number_at(named, "pruning") > 0 &&
             strcmp(st_json_text_at(named, "pruning_pattern"), "channel") == 0);
}

static void warn_of_differences(const st_carrying *self, st_display *display) {
    const st_trial_row *trial = self->trial;
    int64_t parameters = self->fitting.parameters;
    if (parameters > 0 && trial->parameters > 0 && parameters != trial->parameters &&
        trains_whole_model(json_object_get(self->carried, "candidate")))
        st_display_warn(display,
                        "%s trains %" PRId64 " parameters, but trial %" PRId64 " of %s trained "
                        "%" PRId64 ", so it is another model; if that is not meant, name the right "
                        "script with --torch",
                        self->fitting.settings.torch, parameters, trial->id, trial->workload,
                        trial->parameters);
    for (size_t i = 0; i < json_array_size(self->fitting.notes); i++)
        st_display_warn(display, "not carried over: %s",
                        json_string_value(json_array_get(self->fitting.notes, i)));
}

/* A search also tries what is never chosen here, such as the compiler. */
static void advise_tuning(const st_carrying *self, st_error *error) {
    const st_settings *settings = &self->fitting.settings;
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
    st_single *single = &self->fitting.single;
    st_workloads *workloads = &single->tuning.workloads;
    if (self->trial->ranks > 1)
        self->fitting.notes = st_json_append(
            self->fitting.notes,
            json_sprintf("The trial's %" PRId64 " ranks: the plan was checked on one. "
                         "`steptune run --torch` under mpirun checks it on several.",
                         self->trial->ranks));
    st_export_proof proof = {.row = single->row,
                             .plan = json_object_get(single->plan, "file"),
                             .settings = st_describe_settings(workloads, single->survey),
                             .host = ranks->worker.transport->places[0].host,
                             .is_refitted = !self->fitting.file,
                             .notes = self->fitting.notes};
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
    st_status status = st_fitting_run(&self->fitting, ranks, error);
    warn_of_differences(self, ranks->display);
    if (status == ST_OK)
        return (*document = make_document(self, ranks)) ? ST_OK : ST_OUT_OF_MEMORY(error);
    if (status == ST_NO_FIT)
        advise_tuning(self, error);
    /* Until the model is open, the script or the options are at fault, and not the trial. */
    if (self->fitting.single.survey)
        st_error_locate(error, "%s: trial %" PRId64 " in PyTorch", self->fitting.settings.operand,
                        self->trial->id);
    return status;
}

void st_carrying_release(st_carrying *self) {
    st_single_release(&self->fitting.single);
    json_decref(self->carried);
    json_decref(self->fitting.notes);
}
