/* Such a run has no digests, and its rows have no `setup`. */
#include "harness/lead/resuming/first_release.h"

#include "core/text/json.h"
#include "harness/lead/stored.h"

#include <string.h>
#include <sys/stat.h>

bool st_is_of_first_release(const json_t *then) {
    return !json_object_get(json_array_get(json_object_get(then, "workloads"), 0), "digests");
}

/* --runner was stored as typed. --torch searched optimizer_in_backward unasked, and its fingerprint
 * covered less; since all its trials run again, nothing rests on that. */
void st_first_release_align(const st_settings *settings, json_t *then, json_t *now) {
    const char *knob = st_knob_name(ST_KNOB_OPTIMIZER_IN_BACKWARD);
    json_t *before = json_array_get(json_object_get(then, "workloads"), 0);
    json_t *after = json_array_get(json_object_get(now, "workloads"), 0);
    if (settings->runner) {
        json_object_del(now, "runner_digest");
        json_object_set_new(now, "runner_command", st_json_text(settings->runner));
    }
    if (settings->torch)
        json_object_set(after, "fingerprint", json_object_get(before, "fingerprint"));
    if (settings->torch && settings->listed.counts[ST_KNOB_OPTIMIZER_IN_BACKWARD] == 0)
        json_object_del(json_object_get(before, "knobs"), knob);
}

static st_status check_older(const char *path, const char *created, st_error *error) {
    struct tm utc = {0};
    struct stat about;
    if (!path || stat(path, &about) != 0 ||
        (strptime(created, ST_CREATED_FORMAT, &utc) && about.st_ctime <= timegm(&utc)))
        return ST_OK;
    return ST_FAIL(
        error, ST_BAD_INPUT,
        "%s was written or moved after the run began, and the release that began it stored "
        "nothing to compare its contents with",
        path);
}

/* Without digests, we can go only by the files' times. */
static st_status check_times(const st_workload_spec *spec, const st_file_list *files,
                             const char *created, st_error *error) {
    const char *named[] = {spec->model, spec->data, spec->weights};
    for (int i = 0; i < ST_COUNT(named); i++)
        ST_TRY(check_older(named[i], created, error));
    for (int32_t i = 0; i < files->count; i++)
        ST_TRY(check_older(files->items[i].path, created, error));
    return ST_OK;
}

/* Of our own executor, whose bf16 then stored everything in 32 bits. */
static bool ran_another_bf16(const st_settings *settings, const st_trial_row *row) {
    json_t *candidate = json_loads(row->candidate, 0, NULL);
    bool is_bf16 = strcmp(st_json_text_at(candidate, "precision"), "bf16") == 0;
    json_decref(candidate);
    return is_bf16 && !st_settings_name_runner(settings);
}

/* A trial that was set back keeps its id, and is planned, checked and timed if the search comes to
 * it. */
static void set_back(const st_settings *settings, st_results *results) {
    int32_t kept = 0;
    for (int32_t i = 0; i < results->samples.count; i++) {
        st_sample_row sample = results->samples.items[i];
        const st_trial_row *row = st_results_find_trial(results, sample.trial);
        sample.id = kept;
        if (!row || row->setup >= 0 || !ran_another_bf16(settings, row))
            results->samples.items[kept++] = sample;
    }
    results->samples.count = kept;
    for (st_trial_row *row = results->trials.items;
         row < results->trials.items + results->trials.count; row++) {
        if (row->setup >= 0 || (row->rank < 0 && row->status != ST_STATUS_OK) ||
            !(settings->torch || ran_another_bf16(settings, row)))
            continue;
        row->status = ST_STATUS_SKIPPED;
        row->message = "it ran under an earlier release, whose figures do not compare with today's";
        row->rank = row->attempt = row->duplicate_of = -1;
        row->finalist = row->tied = false;
    }
}

st_status st_first_release_take_over(const st_workloads *workloads, const st_survey *survey,
                                     st_results *results, st_error *error) {
    for (int32_t i = 0; i < workloads->setups.count; i++)
        ST_TRY(check_times(&workloads->setups.items[i]->workload, &survey->setups[i].files,
                           results->run.created, error));
    if (!results->complete || results->cut_short)
        set_back(st_run_settings(workloads), results);
    return ST_OK;
}
