/* Describes a run for its results, without secrets. */
#include "harness/lead/stored.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "core/text/utf8.h"
#include "harness/lead/inputs.h"
#include "harness/ranks/secrets.h"
#include "harness/settings/sending.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Another runner's model and data may be addresses with a password or token. */
static bool hide_secrets(st_pool *pool, const st_settings *settings, const char **text) {
    const char *const none[] = {NULL};
    st_secrets secrets;
    return !st_settings_name_runner(settings) || !*text ||
           (st_secrets_find(pool, settings->runner ? settings->runner_words : none,
                            settings->workload.model, settings->workload.data, &secrets) &&
            (*text = st_secrets_hide(pool, &secrets, *text)));
}

/* What makes another command see the same workload on the same device. */
static json_t *describe_arguments(st_pool *pool, const st_settings *settings) {
    json_t *arguments = st_settings_to_options(settings, ST_SHAPES | ST_REPEATED);
    const char *const *model = &settings->workload.model;
    if (st_settings_name_pytorch(settings) || !*model ||
        json_array_insert_new(arguments, 0, json_string(st_text_quote(pool, model, 1))) == 0)
        return arguments;
    json_decref(arguments);
    return NULL;
}

/* The knobs whose values the user chose. */
static json_t *describe_listed(const st_space *listed) {
    json_t *names = json_array();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (listed->counts[knob] > 0)
            names = st_json_append(names, json_string(st_knob_name(knob)));
    return names;
}

/* Of the parts that have one. */
static json_t *describe_digests(const st_digests *digests) {
    json_t *parts = json_object();
    if (digests->weights)
        parts = st_json_put(parts, "weights", st_json_bits(digests->weights));
    return digests->data ? st_json_put(parts, "data", st_json_bits(digests->data)) : parts;
}

static json_t *describe_setup(st_pool *pool, const st_settings *asked, const st_survey *survey,
                              int number) {
    const st_surveyed_setup *setup = &survey->setups[number];
    const st_surveyed_workload *workload = &survey->workloads[setup->workload];
    st_settings settings = *asked;
    settings.threads = survey->devices->threads;
    if (!hide_secrets(pool, asked, &settings.workload.model) ||
        !hide_secrets(pool, asked, &settings.workload.data) ||
        !hide_secrets(pool, asked, &settings.torch) || !hide_secrets(pool, asked, &settings.hf))
        return NULL;
    json_t *budgets = json_array(), *bytes = json_array();
    for (int i = 0; i < settings.budgets.count; i++) {
        const st_budget *budget = &settings.budgets.items[i];
        budgets = st_json_append(
            budgets, budget->kind == ST_BUDGET_PERCENT ? json_sprintf("%.15g%%", budget->percent)
                     : budget->kind == ST_BUDGET_BYTES ? json_sprintf("%" PRId64, budget->bytes)
                                                       : json_string("default"));
        bytes = st_json_append(bytes, json_integer(workload->budget_bytes[i]));
    }
    /* clang-format off */
    return json_pack("{ss sI so so so so so so sf sI so so}",
        "name", workload->name,
        "batch", (json_int_t)setup->batch,
        "fingerprint", st_json_bits(setup->fingerprint),
        "digests", describe_digests(&setup->digests),
        "arguments", describe_arguments(pool, &settings),
        "options", st_settings_to_options(&settings, ST_SHAPES),
        "knobs", st_space_to_json(&workload->space),
        "listed", describe_listed(&settings.listed),
        "clip_norm", settings.workload.training.clip_norm,
        "unconstrained_bytes", (json_int_t)workload->unconstrained_bytes,
        "budgets", budgets,
        "budget_bytes", bytes);
    /* clang-format on */
}

json_t *st_describe_settings(st_workloads *workloads, const st_survey *survey) {
    const st_settings *settings = st_run_settings(workloads);
    json_t *setups = json_array();
    for (int i = 0; i < workloads->setups.count; i++)
        setups = st_json_append(
            setups, describe_setup(&workloads->pool, workloads->setups.items[i], survey, i));
    json_t *stored = st_json_merge(
        st_settings_to_json(settings, ST_FIXED),
        json_pack("{sf ss ss si so}", "trial_timeout_seconds", settings->trial_timeout_seconds,
                  "device", survey->devices->kind, "device_name", survey->devices->name, "threads",
                  survey->devices->threads, "workloads", setups));
    if (!st_settings_name_runner(settings))
        return stored;
    const char *command = st_settings_name_pytorch(settings)
                              ? settings->python
                              : st_command_in_public(&workloads->pool, settings->runner_words);
    stored = st_json_put(stored, "runner", json_string(survey->runner));
    stored = st_json_put(stored, "runner_command", command ? st_json_text(command) : NULL);
    return st_settings_name_pytorch(settings)
               ? stored
               : st_json_put(stored, "runner_digest",
                             json_sprintf("%08" PRIx32, st_command_digest(settings->runner_words)));
}

/* The command line, but for secrets. --runner may have been given more than once. */
static const char *describe_command(st_pool *pool, const st_settings *settings) {
    const char **words =
        st_pool_copy(pool, settings->arguments, settings->argument_count, sizeof *words);
    const char *runner = settings->runner ? st_command_in_public(pool, settings->runner_words) : "";
    for (int i = 0; words && runner && i < settings->argument_count; i++) {
        const char *typed = words[i];
        size_t length = strcspn(typed, "=");
        const char *name = st_pool_text(pool, typed, length);
        bool is_runner = name && strncmp(name, "--", 2) == 0 && st_names_equal(name, "--runner");
        if (is_runner && typed[length])
            words[i] = st_pool_format(pool, "%s=%s", name, runner);
        else if (is_runner && i + 1 < settings->argument_count)
            words[++i] = runner;
        if (!name || !words[i] || (!is_runner && !hide_secrets(pool, settings, &words[i])))
            return NULL;
    }
    return words && runner ? st_text_quote(pool, words, settings->argument_count) : NULL;
}

st_status st_describe_run(st_workloads *workloads, const st_survey *survey, struct timespec started,
                          st_run_row *run, st_error *error) {
    const st_settings *settings = st_run_settings(workloads);
    const st_digests *own = &survey->setups->digests;
    st_pool *pool = &workloads->pool;
    st_runner_inputs inputs = {settings->runner_words,
                               {own->weights ? NULL : settings->workload.model,
                                own->data ? NULL : settings->workload.data},
                               settings->output,
                               started};
    json_t *stored = st_describe_settings(workloads, survey);
    if (settings->runner)
        stored = st_json_put(stored, "runner_files", st_runner_inputs_digest(&inputs));
    char created[32];
    time_t now = time(NULL);
    struct tm utc;
    size_t length = strftime(created, sizeof created, ST_CREATED_FORMAT, gmtime_r(&now, &utc));
    *run = (st_run_row){
        .version = STEPTUNE_VERSION,
        .command = describe_command(pool, settings),
        .created = st_pool_text(pool, created, length),
        .slurm_job_id = getenv("SLURM_JOB_ID"),
        .objective = st_objective_names[settings->objective],
        .settings = st_json_print(pool, stored, 0),
    };
    json_decref(stored);
    return run->command && run->created && run->settings ? ST_OK : ST_OUT_OF_MEMORY(error);
}
