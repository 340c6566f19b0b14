/* Compares the stored settings with today's, key by key. */
#include "harness/lead/resuming/resume.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/lead/inputs.h"
#include "harness/lead/resuming/first_release.h"
#include "harness/lead/stored.h"
#include "harness/settings/sending.h"
#include "harness/settings/values.h"

#include <string.h>

/* What must not change, besides the settings that the table marks as fixed. */
static const struct {
    const char *key, *name; /* the second is what the user calls it */
} of_run[] = {
    {"runner", "the runner"},
    {"runner_command", "the runner's command"},
    {"runner_digest", "a hidden word of the runner's command"},
    {"device", "the device"},
    {"device_name", "the device"},
    {"threads", "--threads"},
};

/* `usual` stands for a value that an earlier release did not store. It may be NULL. */
static st_status compare(st_pool *pool, const json_t *then, const json_t *now, const char *key,
                         const json_t *usual, const char *name, st_error *error) {
    const json_t *before = json_object_get(then, key), *after = json_object_get(now, key);
    before = before ? before : usual;
    if (before == after || json_equal(before, after)) /* both may be absent */
        return ST_OK;
    const char *was = st_json_print(pool, before, JSON_ENCODE_ANY),
               *is = st_json_print(pool, after, JSON_ENCODE_ANY);
    return ST_FAIL(error, ST_BAD_INPUT, "%s differs: it was %.400s, and is now %.400s", name,
                   was ? was : "not stored", is ? is : "not given");
}

static st_status compare_fixed(st_pool *pool, const json_t *then, const json_t *now,
                               st_error *error) {
    for (int i = 0; i < ST_COUNT(of_run); i++)
        ST_TRY(compare(pool, then, now, of_run[i].key, NULL, of_run[i].name, error));
    st_settings defaults;
    ST_TRY(st_settings_begin(pool, ST_FOR_TUNE, &defaults, error));
    json_t *usual = st_settings_to_json(&defaults, ST_FIXED);
    st_status status = usual ? ST_OK : ST_OUT_OF_MEMORY(error);
    ST_EACH_SETTING (row) {
        if (status == ST_OK && (row->traits & ST_FIXED))
            status = compare(pool, then, now, row->key, json_object_get(usual, row->key), row->name,
                             error);
    }
    json_decref(usual);
    return status;
}

/* A knob that is newer than the run may be searched from now on, but not listed. */
static st_status compare_knobs(st_pool *pool, const st_space *listed, const json_t *then,
                               const json_t *now, st_error *error) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        char name[64];
        snprintf(name, sizeof name, "--set %s", st_knob_name(knob));
        if (listed->counts[knob] > 0 || json_object_get(then, st_knob_name(knob)))
            ST_TRY(compare(pool, then, now, st_knob_name(knob), NULL, name, error));
    }
    return ST_OK;
}

/* Contents are compared instead, so a file may have moved, as to a node's own disk. */
static void forget_path(json_t *stored, const char *option) {
    json_t *options = json_object_get(stored, "options");
    for (size_t i = 0; i < json_array_size(options); i++) {
        const char *text = json_string_value(json_array_get(options, i));
        if (text && strncmp(text, option, strlen(option)) == 0 && text[strlen(option)] == ' ')
            json_string_set(json_array_get(options, i), option);
    }
}

static st_status compare_contents(json_t *then, json_t *now, const char *part, const char *option,
                                  const char *path, st_error *error) {
    const json_t *before = json_object_get(json_object_get(then, "digests"), part);
    const json_t *after = json_object_get(json_object_get(now, "digests"), part);
    if (!before && !after)
        return ST_OK;
    forget_path(then, option);
    forget_path(now, option);
    if (!json_equal(before, after))
        return ST_FAIL(error, ST_BAD_INPUT, "%s: the %s changed after the run began", path, part);
    return ST_OK;
}

static st_status compare_setup(st_pool *pool, const st_settings *settings, json_t *then,
                               json_t *now, st_error *error) {
    const st_workload_spec *spec = &settings->workload;
    st_error changed = {.status = ST_OK};
    if (json_object_get(then, "digests")) {
        compare_contents(then, now, "data", "--data", spec->data ? spec->data : spec->model,
                         &changed);
        compare_contents(then, now, "weights", "--weights",
                         spec->weights ? spec->weights : spec->model, &changed);
    }
    /* Another option changes the contents too, and is then the thing to name. */
    ST_TRY(compare(pool, then, now, "name", NULL, "the model's name", error));
    ST_TRY(compare(pool, then, now, "options", NULL, "an option of the model", error));
    ST_TRY(compare(pool, then, now, "budgets", NULL, "--budget", error));
    ST_TRY(compare_knobs(pool, &settings->listed, json_object_get(then, "knobs"),
                         json_object_get(now, "knobs"), error));
    if (changed.status != ST_OK)
        return ST_FAIL(error, changed.status, "%s", changed.message);
    return compare(pool, then, now, "fingerprint", NULL,
                   "the model, its code or how it is trained has changed, so its fingerprint",
                   error);
}

static st_status compare_runs(st_workloads *workloads, json_t *then, json_t *now, st_error *error) {
    /* A word is shown or hidden by whether it names a file, which may have appeared since. */
    if (json_equal(json_object_get(then, "runner_digest"), json_object_get(now, "runner_digest")))
        json_object_set(now, "runner_command", json_object_get(then, "runner_command"));
    /* An outside runner that was left to choose, and did not say how many threads it took. */
    if (json_integer_value(json_object_get(then, "threads")) == 0 &&
        !st_run_settings(workloads)->threads)
        json_object_set(now, "threads", json_object_get(then, "threads"));
    ST_TRY(compare_fixed(&workloads->pool, then, now, error));
    const json_t *before = json_object_get(then, "workloads"),
                 *after = json_object_get(now, "workloads");
    if (json_array_size(before) != json_array_size(after))
        return ST_FAIL(error, ST_BAD_INPUT, "there were %zu models and sizes, and are now %zu",
                       json_array_size(before), json_array_size(after));
    for (size_t i = 0; i < json_array_size(after); i++)
        ST_TRY(compare_setup(&workloads->pool, workloads->setups.items[i],
                             json_array_get(before, i), json_array_get(after, i), error));
    return st_runner_inputs_check(json_object_get(then, "runner_files"), error);
}

static st_status resume(st_workloads *workloads, st_results *results, st_survey *survey,
                        json_t *then, json_t *now, st_error *error) {
    bool is_old = st_is_of_first_release(then);
    if (is_old)
        st_first_release_align(st_run_settings(workloads), then, now);
    ST_TRY(compare_runs(workloads, then, now, error));
    if (is_old)
        ST_TRY(st_first_release_take_over(workloads, survey, results, error));
    for (int32_t w = 0; w < workloads->list.count; w++) {
        const st_workload_entry *workload = &workloads->list.items[w];
        const json_t *stored =
            json_array_get(json_object_get(then, "workloads"), (size_t)workload->first_setup);
        for (int i = 0; i < workload->settings->budgets.count; i++)
            survey->workloads[w].budget_bytes[i] = json_integer_value(
                json_array_get(json_object_get(stored, "budget_bytes"), (size_t)i));
    }
    return ST_OK;
}

st_status st_resume(st_workloads *workloads, st_results *results, st_survey *survey,
                    st_error *error) {
    json_t *then = NULL, *now = st_describe_settings(workloads, survey);
    st_status status = now && st_json_parse(results->run.settings, &then)
                           ? resume(workloads, results, survey, then, now, error)
                           : ST_OUT_OF_MEMORY(error);
    json_decref(then);
    json_decref(now);
    if (status == ST_BAD_INPUT)
        return ST_FAIL(error, status,
                       "cannot resume %s: %s; choose another output, or start afresh with --force",
                       st_run_settings(workloads)->output, error->message);
    return status;
}
