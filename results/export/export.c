/* The table of targets, and what all their documents hold. */
#include "results/export/export.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "core/text/units.h"
#include "results/export/source.h"
#include "results/export/target.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    json_t *(*write)(st_exporter *self);
    const char *title, *comment_marker;
    bool is_snippet;
} target_row;

enum { PYTORCH = 1 };

static const target_row targets[] = {
    {"plan", NULL, NULL, NULL, false},
    [PYTORCH] = {"pytorch", st_export_pytorch, "PyTorch", "#", false},
    {"tensorflow", st_export_tensorflow, "TensorFlow", "#", true},
    {"burn", st_export_burn, "Burn", "//", true},
};

st_names st_export_names(void) {
    return ST_NAMES_OF_ROWS(targets, ST_COUNT(targets));
}

bool st_export_is_snippet(int target) {
    return targets[target].is_snippet;
}

static const char *text_at(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text && *text ? text : otherwise;
}

bool st_export_is_pytorch(int target) {
    return target == PYTORCH;
}

bool st_export_ran_in_pytorch(const json_t *plan) {
    return strcmp(st_json_text_at(plan, "format"), ST_PYTORCH_PLAN_FORMAT) == 0;
}

bool st_export_had_budget(const json_t *workload) {
    const json_t *budgets = json_object_get(workload, "budgets");
    return json_array_size(budgets) > 0 && !st_json_lists(budgets, "default");
}

static json_t *if_known(int64_t value) {
    return value < 0 ? json_null() : json_integer(value);
}

static const char *host_of(const st_results *results, const st_trial_row *trial) {
    for (int32_t i = 0; i < results->ranks.count; i++) {
        const st_rank_row *rank = &results->ranks.items[i];
        if (rank->rank == trial->rank && rank->attempt == trial->attempt)
            return rank->host;
    }
    return NULL;
}

static json_t *describe_measurement(const st_trial_row *trial, const json_t *settings,
                                    const char *host) {
    /* clang-format off */
    json_t *measured = json_pack("{ss ss? ss? ss? sO? sI ss sI ss so so so so}",
        "runner", text_at(settings, "runner", "steptune"),
        "device", text_at(settings, "device", NULL),
        "device_name", text_at(settings, "device_name", NULL),
        "host", host,
        "threads", json_object_get(settings, "threads"),
        "ranks", (json_int_t)trial->ranks,
        "workload", trial->workload,
        "trial", (json_int_t)trial->id,
        "status", st_row_status_names[trial->status],
        "step_ms", st_json_measurement(trial->step_ms),
        "peak_bytes", if_known(trial->measured_peak_bytes),
        "planned_peak_bytes", if_known(trial->planned_peak_bytes),
        "budget_bytes", if_known(trial->budget_bytes));
    /* clang-format on */
    return measured;
}

static st_label size_if_known(int64_t bytes) {
    return bytes < 0 ? (st_label){"none"} : st_format_bytes(bytes);
}

static const char *measurement_in_words(st_exporter *self) {
    const st_trial_row *trial = self->trial;
    const json_t *measured = self->measured;
    const char *figures = "It was not timed";
    if (isfinite(trial->step_ms))
        figures = st_pool_format(&self->pool, "A step took %.3f ms. Peak: %s planned, %s measured",
                                 trial->step_ms, size_if_known(trial->planned_peak_bytes).text,
                                 size_if_known(trial->measured_peak_bytes).text);
    if (!figures)
        return NULL;
    return st_pool_format(
        &self->pool,
        "Trial %" PRId64 " (%s) of %s, with a budget of %s. Runner: %s. Device: %s (%s) on %s. %s.",
        trial->id, st_row_status_names[trial->status], trial->workload,
        size_if_known(trial->budget_bytes).text, text_at(measured, "runner", "unknown"),
        text_at(measured, "device", "unknown"), text_at(measured, "device_name", "unnamed"),
        text_at(measured, "host", "an unknown host"), figures);
}

/* Closes a stream of open_memstream, and gives its text as a string if that is `whole`. */
static json_t *take_text(FILE *stream, char **text, bool whole) {
    bool failed = !whole || ferror(stream);
    json_t *string = fclose(stream) == 0 && !failed ? json_string(*text) : NULL;
    free(*text);
    return string;
}

static json_t *make_snippet(st_exporter *self, const target_row *target, const json_t *code) {
    const char *marker = target->comment_marker, *measurement = measurement_in_words(self);
    char *text;
    size_t length, index;
    FILE *out = code && measurement ? open_memstream(&text, &length) : NULL;
    if (!out)
        return NULL;
    /* Python looks for "coding:" in the first two lines, so those hold nothing of the user's. */
    fprintf(out, "%s A plan from steptune, for %s.\n%s\n", marker, target->title, marker);
    st_source_comment(out, marker, 0, measurement);
    if (json_array_size(self->notes) > 0)
        fprintf(out, "%s\n%s Not carried over:\n", marker, marker);
    const json_t *note;
    bool whole = true;
    json_array_foreach (self->notes, index, note) {
        const char *item = st_pool_format(&self->pool, "- %s", json_string_value(note));
        whole &= item != NULL;
        st_source_comment(out, marker, 2, item ? item : "");
    }
    fprintf(out, "\n%s", json_string_value(code));
    return take_text(out, &text, whole);
}

static json_t *make_document(st_exporter *self, const target_row *target) {
    char *text;
    size_t length;
    self->code = open_memstream(&text, &length);
    if (!self->code)
        return NULL;
    json_t *document = target->write(self);
    json_t *code = take_text(self->code, &text, true);
    document = st_json_put(document, "candidate", json_incref(self->candidate));
    document = st_json_put(document, "measured", json_incref(self->measured));
    document = st_json_put(document, "not_carried_over", json_incref(self->notes));
    document = st_json_put(document, "snippet", make_snippet(self, target, code));
    json_decref(code);
    return document;
}

/* False when memory runs out. Release it in any case. */
static bool begin(st_exporter *self, const st_results *results, const st_trial_row *trial,
                  json_t *plan) {
    *self =
        (st_exporter){.trial = trial,
                      .plan = plan,
                      .from_executor = strcmp(text_at(plan, "format", ""), "steptune-plan") == 0,
                      .from_pytorch = st_export_ran_in_pytorch(plan),
                      .notes = json_array()};
    if (!st_json_parse(trial->candidate, &self->candidate) ||
        !st_json_parse(results->run.settings, &self->settings))
        return false;
    self->candidate = self->candidate ? self->candidate : json_object();
    self->workload = st_settings_of_workload(self->settings, trial);
    return true;
}

static void release(st_exporter *self) {
    json_t *held[] = {self->settings, self->candidate, self->measured, self->notes};
    for (int i = 0; i < ST_COUNT(held); i++)
        json_decref(held[i]);
    st_pool_release(&self->pool);
}

json_t *st_export(int target, const st_results *results, const st_trial_row *trial, json_t *plan,
                  const char *log_level) {
    const char *format = text_at(plan, "format", "");
    /* Trials under several budgets may share a plan, and the first release's name none. A plan that
     * missed its budget has none to keep. */
    if (!targets[target].write && strcmp(format, "steptune-plan") == 0)
        return st_json_put(json_incref(plan), "budget_bytes",
                           trial->planned_peak_bytes > trial->budget_bytes
                               ? json_null()
                               : json_integer(trial->budget_bytes));
    if (!targets[target].write)
        return json_incref(plan);
    st_exporter self;
    json_t *document = NULL;
    if (begin(&self, results, trial, plan)) {
        self.log_level = log_level;
        self.measured = describe_measurement(trial, self.settings, host_of(results, trial));
        document = make_document(&self, &targets[target]);
    }
    release(&self);
    return document;
}

json_t *st_export_pytorch_plan(const st_results *results, const st_trial_row *trial, json_t *plan) {
    st_exporter self;
    json_t *carried = begin(&self, results, trial, plan) ? st_export_to_pytorch(&self) : NULL;
    carried = st_json_put(carried, "candidate", json_incref(self.candidate));
    release(&self);
    return carried;
}

/* The notes are about the trial, and all else is about what ran in PyTorch. */
static bool take_proof(st_exporter *self, const st_export_proof *proof) {
    self->proof = proof;
    json_decref(st_export_to_pytorch(self));
    if (json_array_extend(self->notes, proof->notes) != 0)
        return false;
    self->trial = &proof->row;
    self->plan = proof->plan;
    self->workload = st_settings_of_workload(proof->settings, &proof->row);
    self->measured = describe_measurement(&proof->row, proof->settings, proof->host);
    json_decref(self->candidate);
    self->candidate = NULL;
    return st_json_parse(proof->row.candidate, &self->candidate);
}

json_t *st_export_proved(const st_results *results, const st_trial_row *trial, json_t *plan,
                         const st_export_proof *proof) {
    st_exporter self;
    json_t *document = begin(&self, results, trial, plan) && take_proof(&self, proof)
                           ? make_document(&self, &targets[PYTORCH])
                           : NULL;
    release(&self);
    return document;
}
