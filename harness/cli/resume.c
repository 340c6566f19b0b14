/* Compares the stored settings with today's, key by key. */
#include "harness/cli/resume.h"

#include "core/text/json.h"
#include "harness/cli/settings.h"
#include "harness/runner/inputs.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>

typedef struct {
    const char *key, *name; /* the second is what the user calls it */
} fixed;

static const fixed of_job[] = {
    {"runner", "the runner"},
    {"runner_command", "the runner's command"},
    {"runner_digest", "a hidden word of the runner's command"},
    {"device", "the device"},
    {"device_name", "the device"},
    {"threads", "--threads"},
    {"search", "--search"},
    {"objective", "--objective"},
    {"warmup", "--warmup"},
    {"steps", "--steps"},
    {"ranks_per_trial", "--ranks-per-trial"},
    {"quality_steps", "--quality-steps"},
    {"max_loss_increase", "--max-loss-increase"},
    {0},
};

static const fixed of_setup[] = {
    {"name", "the model's name"},
    {"options", "an option of the model"},
    {"budgets", "--budget"},
    {"knobs", "--set"},
    {0},
};

static const fixed of_model[] = {
    {"fingerprint", "the model, its code or how it is trained has changed, so its fingerprint"},
    {0},
};

static st_status compare(st_pool *pool, const json_t *then, const json_t *now, const fixed *each,
                         st_error *error) {
    for (; each->key; each++) {
        const json_t *before = json_object_get(then, each->key);
        const json_t *after = json_object_get(now, each->key);
        const char *member = NULL;
        json_t *value;
        json_object_foreach ((json_t *)after, member, value) {
            if (!json_equal(value, json_object_get(before, member)))
                break;
        }
        if (before == after || json_equal(before, after)) /* both may be absent */
            continue;
        const char *was = st_json_dump(pool, member ? json_object_get(before, member) : before);
        const char *is = st_json_dump(pool, member ? json_object_get(after, member) : after);
        return ST_FAIL(error, ST_BAD_INPUT, "%s%s%s differs: it was %.400s, and is now %.400s",
                       each->name, member ? " " : "", member ? member : "",
                       was ? was : "not stored", is ? is : "not given");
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

static st_status check_older(const char *path, const char *created, st_error *error) {
    struct tm utc = {0};
    struct stat about;
    if (!path || stat(path, &about) != 0 ||
        (strptime(created, "%Y-%m-%dT%H:%M:%SZ", &utc) && about.st_ctime <= timegm(&utc)))
        return ST_OK;
    return ST_FAIL(
        error, ST_BAD_INPUT,
        "%s was written or moved after the run began, and the release that began it stored "
        "nothing to compare its contents with",
        path);
}

/* Results without digests can go only by the files' times. */
static st_status check_times(const st_workload_spec *spec, const st_file_list *files,
                             const char *created, st_error *error) {
    const char *named[] = {spec->model, spec->data, spec->weights};
    for (int i = 0; i < ST_COUNT(named); i++)
        ST_TRY(check_older(named[i], created, error));
    for (int32_t i = 0; i < files->count; i++)
        ST_TRY(check_older(files->items[i].path, created, error));
    return ST_OK;
}

static st_status compare_setups(st_pool *pool, const st_workload_spec *spec, json_t *then,
                                json_t *now, st_error *error) {
    st_error changed = {.status = ST_OK};
    if (json_object_get(then, "digests")) {
        compare_contents(then, now, "data", "--data", spec->data ? spec->data : spec->model,
                         &changed);
        compare_contents(then, now, "weights", "--weights",
                         spec->weights ? spec->weights : spec->model, &changed);
    }
    /* Another option changes the contents too, and is then the thing to name. */
    ST_TRY(compare(pool, then, now, of_setup, error));
    if (changed.status != ST_OK)
        return ST_FAIL(error, changed.status, "%s", changed.message);
    return compare(pool, then, now, of_model, error);
}

static st_status compare_jobs(st_pool *pool, const st_job_list *job, const st_results *results,
                              const st_survey *survey, json_t *then, json_t *now, st_error *error) {
    if (job->options->runner && !json_object_get(then, "runner_digest")) { /* stored as typed */
        json_object_del(now, "runner_digest");
        json_object_set_new(now, "runner_command", st_json_text(job->options->runner));
    }
    /* A word is shown or hidden by whether it names a file, which may have appeared since. */
    if (json_equal(json_object_get(then, "runner_digest"), json_object_get(now, "runner_digest")))
        json_object_set(now, "runner_command", json_object_get(then, "runner_command"));
    ST_TRY(compare(pool, then, now, of_job, error));
    const json_t *before = json_object_get(then, "workloads"),
                 *after = json_object_get(now, "workloads");
    if (json_array_size(before) != json_array_size(after))
        return ST_FAIL(error, ST_BAD_INPUT, "there were %zu models and sizes, and are now %zu",
                       json_array_size(before), json_array_size(after));
    for (size_t i = 0; i < json_array_size(after); i++) {
        const st_workload_spec *spec = &job->setups.items[i].workload;
        json_t *stored = json_array_get(before, i);
        ST_TRY(compare_setups(pool, spec, stored, json_array_get(after, i), error));
        if (!json_object_get(stored, "digests"))
            ST_TRY(check_times(spec, &survey->setups[i].files, results->run.created, error));
    }
    return st_runner_inputs_check(json_object_get(then, "runner_files"), error);
}

st_status st_resume(st_pool *pool, const st_job_list *job, const st_results *results,
                    st_survey *survey, st_error *error) {
    json_t *then = json_loads(results->run.settings, 0, NULL),
           *now = st_settings_describe(pool, job, survey);
    st_status status =
        now ? compare_jobs(pool, job, results, survey, then, now, error) : ST_OUT_OF_MEMORY(error);
    for (int32_t w = 0; status == ST_OK && w < job->workloads.count; w++) {
        const st_tuned_workload *workload = &job->workloads.items[w];
        const json_t *stored =
            json_array_get(json_object_get(then, "workloads"), (size_t)workload->first_setup);
        for (int i = 0; i < workload->budget_count; i++)
            survey->setups[workload->first_setup].budget_bytes[i] = json_integer_value(
                json_array_get(json_object_get(stored, "budget_bytes"), (size_t)i));
    }
    json_decref(then);
    json_decref(now);
    if (status == ST_BAD_INPUT)
        return ST_FAIL(error, status,
                       "cannot resume %s: %s; choose another output, or start afresh with --force",
                       job->options->output, error->message);
    return status;
}
