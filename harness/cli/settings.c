/* Writes and reads the `settings` attribute. */
#include "harness/cli/settings.h"

#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/runner/inputs.h"
#include "harness/runner/secrets.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Adds an option that has a value, quoted for a shell. With no name, the value alone. */
static bool add_argument(st_pool *pool, json_t *arguments, const char *name, const char *value) {
    const char *words[] = {name, value};
    if (!value)
        return true;
    const char *text = name ? st_text_quote(pool, words, 2) : st_text_quote(pool, &value, 1);
    return json_array_append_new(arguments, json_string(text)) == 0;
}

static bool add_number(st_pool *pool, json_t *arguments, const char *name, double value,
                       double usual) {
    return value == usual ||
           add_argument(pool, arguments, name, st_pool_format(pool, "%.15g", value));
}

/* The options that shape a workload, apart from its model. */
static json_t *describe_options(st_pool *pool, const st_setup *setup) {
    const st_workload_spec *spec = &setup->workload;
    json_t *arguments = json_array();
    bool added = true;
    for (int i = 0; i < spec->dim_count; i++)
        added &= add_argument(pool, arguments, "--dim", spec->dims[i]);
    added &= add_argument(pool, arguments, "--data", spec->data);
    added &= add_argument(pool, arguments, "--weights", spec->weights);
    added &= add_argument(pool, arguments, "--model-output", spec->output);
    added &= add_argument(pool, arguments, "--loss", spec->loss);
    added &= add_argument(pool, arguments, "--class-axis", spec->class_axis);
    added &= add_argument(pool, arguments, "--optimizer", spec->optimizer);
    added &= add_number(pool, arguments, "--lr", spec->learning_rate, ST_DEFAULT_LEARNING_RATE);
    added &=
        add_number(pool, arguments, "--temperature", spec->temperature, ST_DEFAULT_TEMPERATURE);
    added &= add_number(pool, arguments, "--alpha", spec->alpha, ST_DEFAULT_ALPHA);
    added &= add_number(pool, arguments, "--clip-norm", spec->clip_norm, 0);
    added &= add_number(pool, arguments, "--accumulate", fmax(1, (double)setup->accumulate), 1);
    for (int i = 0; i < spec->freeze.count; i++)
        added &= add_argument(pool, arguments, "--freeze", spec->freeze.patterns[i]);
    if (spec->seed != 0)
        added &=
            add_argument(pool, arguments, "--seed", st_pool_format(pool, "%" PRIu64, spec->seed));
    for (int i = 0; i < spec->recompute.count; i++)
        added &= add_argument(pool, arguments, "--recompute", spec->recompute.patterns[i]);
    for (int i = 0; i < spec->swap.count; i++)
        added &= add_argument(pool, arguments, "--swap", spec->swap.patterns[i]);
    if (added)
        return arguments;
    json_decref(arguments);
    return NULL;
}

/* What makes another command see the same workload on the same target. */
static json_t *describe_arguments(st_pool *pool, const st_setup *setup, int threads) {
    json_t *arguments = json_array(), *options = describe_options(pool, setup);
    bool added =
        add_argument(pool, arguments, NULL, setup->workload.model) &&
        json_array_extend(arguments, options) == 0 &&
        add_argument(pool, arguments, NULL, setup->workload.as_exported ? "--as-exported" : NULL) &&
        add_argument(pool, arguments, "--swap-dir", setup->swap_folder) &&
        add_argument(pool, arguments, "--device",
                     st_names_equal(setup->device, "auto") ? NULL : setup->device) &&
        add_argument(pool, arguments, "--threads", st_pool_format(pool, "%d", threads));
    json_decref(options);
    if (added)
        return arguments;
    json_decref(arguments);
    return NULL;
}

static json_t *describe_knobs(const st_space *space) {
    json_t *knobs = json_object();
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        if (st_knob_is_outside(knob) && space->counts[knob] == 0)
            continue;
        json_t *values = json_array();
        for (int i = 0;
             i < (space->counts[knob] ? space->counts[knob] : st_knob_choice_count(knob)); i++) {
            double value = space->counts[knob] ? space->values[knob][i] : st_knob_choice(knob, i);
            values = st_json_append(values, json_string(st_knob_format(knob, value).text));
        }
        knobs = st_json_put(knobs, st_knob_name(knob), values);
    }
    return knobs;
}

/* The knobs whose values the user chose. */
static json_t *describe_listed(const st_space *space) {
    json_t *names = json_array();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (space->counts[knob] > 0)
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

/* An outside runner's model and data may be addresses with a password or token. */
static bool hide_secrets(st_pool *pool, const st_options *options, const char **text) {
    const st_workload_spec *spec = &options->setup.workload;
    st_secrets secrets;
    return !options->runner_command || !*text ||
           (st_secrets_find(pool, options->runner_command, spec->model, spec->data, &secrets) &&
            (*text = st_secrets_hide(pool, &secrets, *text)));
}

static json_t *describe_setup(st_pool *pool, const st_job_list *job,
                              const st_tuned_workload *workload, const st_survey *survey,
                              int number) {
    const st_surveyed_setup *first = &survey->setups[workload->first_setup],
                            *own = &survey->setups[number];
    json_t *asked = json_array(), *bytes = json_array();
    for (int i = 0; i < workload->budget_count; i++) {
        const st_budget *budget = &workload->budgets[i];
        asked = st_json_append(
            asked, budget->kind == ST_BUDGET_PERCENT ? json_sprintf("%.15g%%", budget->percent)
                   : budget->kind == ST_BUDGET_BYTES ? json_sprintf("%" PRId64, budget->bytes)
                                                     : json_string("default"));
        bytes = st_json_append(bytes, json_integer(first->budget_bytes[i]));
    }
    st_setup *setup = st_pool_copy(pool, &job->setups.items[number], 1, sizeof *setup);
    if (!setup || !hide_secrets(pool, job->options, &setup->workload.model) ||
        !hide_secrets(pool, job->options, &setup->workload.data)) {
        json_decref(asked);
        json_decref(bytes);
        return NULL;
    }
    /* An outside runner's offer has filled the workload's space. */
    const st_space *listed = survey->runner ? &job->options->space : workload->space;
    return json_pack("{so sI so so so so so so sf sI so so}", "name", st_json_text(first->name),
                     "batch", (json_int_t)own->batch, "fingerprint", st_json_bits(own->fingerprint),
                     "digests", describe_digests(&own->digests), "arguments",
                     describe_arguments(pool, setup, survey->devices->threads), "options",
                     describe_options(pool, setup), "knobs", describe_knobs(workload->space),
                     "listed", describe_listed(listed), "clip_norm", setup->workload.clip_norm,
                     "unconstrained_bytes", (json_int_t)first->unconstrained_bytes, "budgets",
                     asked, "budget_bytes", bytes);
}

static json_t *if_given(int64_t value) {
    return value < 0 ? json_null() : json_integer(value);
}

json_t *st_settings_describe(st_pool *pool, const st_job_list *job, const st_survey *survey) {
    const st_options *options = job->options;
    json_t *setups = json_array();
    for (const st_tuned_workload *workload = job->workloads.items;
         workload < job->workloads.items + job->workloads.count; workload++)
        for (int i = 0; i < workload->setup_count; i++)
            setups = st_json_append(
                setups, describe_setup(pool, job, workload, survey, workload->first_setup + i));
    json_t *settings = json_pack(
        "{ss ss so so si sI so sf ss so si so}", "search", st_search_names[options->search],
        "objective", st_objective_names[options->objective], "warmup", if_given(options->warmup),
        "steps", if_given(options->steps), "ranks_per_trial", options->team_size, "quality_steps",
        (json_int_t)options->quality_steps, "max_loss_increase",
        isnan(options->max_loss_increase) ? json_null() : json_real(options->max_loss_increase),
        "trial_timeout_seconds", options->trial_timeout_seconds, "device", survey->devices->kind,
        "device_name", st_json_text(survey->devices->name), "threads", survey->devices->threads,
        "workloads", setups);
    if (!survey->runner)
        return settings;
    settings = st_json_put(settings, "runner", st_json_text(survey->runner));
    const char *command = options->torch ? *options->runner_command
                                         : st_command_in_public(pool, options->runner_command);
    settings = st_json_put(settings, "runner_command", command ? st_json_text(command) : NULL);
    return options->torch ? settings
                          : st_json_put(settings, "runner_digest",
                                        json_sprintf("%08" PRIx32,
                                                     st_command_digest(options->runner_command)));
}

int st_settings_threads(const st_results *results) {
    json_t *settings = results->run.settings ? json_loads(results->run.settings, 0, NULL) : NULL;
    int threads = (int)json_integer_value(json_object_get(settings, "threads"));
    json_decref(settings);
    return threads;
}

/* The command line, but for secrets. --runner may have been given more than once. */
static const char *describe_command(st_pool *pool, const st_options *options) {
    const char **words =
        st_pool_copy(pool, options->arguments, options->argument_count, sizeof *words);
    const char *runner = options->runner ? st_command_in_public(pool, options->runner_command) : "";
    for (int i = 0; words && runner && i < options->argument_count; i++) {
        const char *typed = words[i];
        size_t length = strcspn(typed, "=");
        const char *name = st_pool_text(pool, typed, length);
        bool is_runner = name && strncmp(name, "--", 2) == 0 && st_names_equal(name, "--runner");
        if (is_runner && typed[length])
            words[i] = st_pool_format(pool, "%s=%s", name, runner);
        else if (is_runner && i + 1 < options->argument_count)
            words[++i] = runner;
        if (!name || !words[i] || (!is_runner && !hide_secrets(pool, options, &words[i])))
            return NULL;
    }
    return words && runner ? st_text_quote(pool, words, options->argument_count) : NULL;
}

static json_t *describe_runner_files(const st_job_list *job, const st_survey *survey) {
    const st_options *options = job->options;
    const st_digests *own = &survey->setups[0].digests;
    return st_runner_inputs_digest(&(st_runner_inputs){
        options->runner_command,
        {own->weights ? NULL : options->setup.workload.model,
         own->data ? NULL : options->setup.workload.data},
        options->output,
        job->started,
    });
}

st_status st_settings_describe_run(st_pool *pool, const st_job_list *job, const st_survey *survey,
                                   st_run_row *run, st_error *error) {
    const st_options *options = job->options;
    json_t *settings = st_settings_describe(pool, job, survey);
    if (options->runner)
        settings = st_json_put(settings, "runner_files", describe_runner_files(job, survey));
    char created[32];
    time_t now = time(NULL);
    struct tm utc;
    size_t length = strftime(created, sizeof created, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
    *run = (st_run_row){
        .version = STEPTUNE_VERSION,
        .command = describe_command(pool, options),
        .created = st_pool_text(pool, created, length),
        .slurm_job_id = getenv("SLURM_JOB_ID"),
        .objective = st_objective_names[options->objective],
        .settings = st_json_dump(pool, settings),
    };
    json_decref(settings);
    return run->command && run->created && run->settings ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static bool read_workload(st_pool *pool, const json_t *stored, st_stored_workload *workload) {
    const json_t *bytes = json_object_get(stored, "unconstrained_bytes");
    const json_t *arguments = json_object_get(stored, "arguments");
    *workload = (st_stored_workload){.unconstrained_bytes = bytes ? json_integer_value(bytes) : -1};
    if (!ST_PUSH(pool, &workload->run, arguments ? "steptune run" : "steptune run MODEL"))
        return false;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const char *part = st_text_to_utf8(pool, json_string_value(json_array_get(arguments, i)));
        if (!part || !ST_PUSH(pool, &workload->run, part))
            return false;
    }
    return true;
}

st_status st_settings_find(st_pool *pool, const st_results *results, const st_trial_row *trial,
                           st_stored_workload *workload, st_error *error) {
    json_t *settings = json_loads(results->run.settings, 0, NULL);
    bool read = read_workload(pool, st_settings_of_workload(settings, trial), workload);
    const char *runner = json_string_value(json_object_get(settings, "runner"));
    if (runner)
        read &= (workload->runner = st_pool_format(pool, "%s", runner)) != NULL;
    json_decref(settings);
    return read ? ST_OK : ST_OUT_OF_MEMORY(error);
}
