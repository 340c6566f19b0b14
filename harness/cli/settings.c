/* Writes and reads the `settings` attribute. */
#include "harness/cli/settings.h"

#include "results/text.h"
#include "results/wire.h"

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
    bool added = add_argument(pool, arguments, NULL, setup->workload.model) &&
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
    const st_setup *setup = &job->setups.items[number];
    /* An outside runner's offer has filled the workload's space. */
    const st_space *listed = survey->runner ? &job->options->space : workload->space;
    return json_pack(
        "{so sI so so so so so sf sI so so}", "name", st_wire_text(first->name), "batch",
        (json_int_t)own->batch, "fingerprint", st_wire_bits(own->fingerprint), "arguments",
        describe_arguments(pool, setup, survey->devices->threads), "options",
        describe_options(pool, setup), "knobs", describe_knobs(workload->space), "listed",
        describe_listed(listed), "clip_norm", setup->workload.clip_norm, "unconstrained_bytes",
        (json_int_t)first->unconstrained_bytes, "budgets", asked, "budget_bytes", bytes);
}

static json_t *if_given(int64_t value) {
    return value < 0 ? json_null() : json_integer(value);
}

static json_t *describe_job(st_pool *pool, const st_job_list *job, const st_survey *survey) {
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
        "device_name", st_wire_text(survey->devices->name), "threads", survey->devices->threads,
        "workloads", setups);
    if (!survey->runner)
        return settings;
    return st_json_merge(
        settings,
        json_pack("{so so}", "runner", st_wire_text(survey->runner), "runner_command",
                  st_wire_text(options->torch ? options->runner_command[0] : options->runner)));
}

static const char *as_text(st_pool *pool, const json_t *value) {
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
    const char *copy = text ? st_pool_text(pool, text, strlen(text)) : NULL;
    free(text);
    return copy;
}

/* `fixed` has pairs of a key and what the user calls it, and ends in NULL. */
static st_status compare(st_pool *pool, const json_t *then, const json_t *now,
                         const char *const *fixed, st_error *error) {
    for (; *fixed; fixed += 2) {
        const json_t *before = json_object_get(then, *fixed), *after = json_object_get(now, *fixed);
        const char *member = NULL;
        json_t *value;
        json_object_foreach ((json_t *)after, member, value) {
            if (!json_equal(value, json_object_get(before, member)))
                break;
        }
        if (before == after || json_equal(before, after)) /* both may be absent */
            continue;
        const char *was = as_text(pool, member ? json_object_get(before, member) : before);
        const char *is = as_text(pool, member ? json_object_get(after, member) : after);
        return ST_FAIL(error, ST_BAD_INPUT, "%s%s%s differs: it was %.400s, and is now %.400s",
                       fixed[1], member ? " " : "", member ? member : "", was ? was : "not stored",
                       is ? is : "not given");
    }
    return ST_OK;
}

static st_status compare_jobs(st_pool *pool, const json_t *then, const json_t *now,
                              st_error *error) {
    static const char *const of_job[] = {"runner",
                                         "the runner",
                                         "runner_command",
                                         "the runner's command",
                                         "device",
                                         "the device",
                                         "device_name",
                                         "the device",
                                         "threads",
                                         "--threads",
                                         "search",
                                         "--search",
                                         "objective",
                                         "--objective",
                                         "warmup",
                                         "--warmup",
                                         "steps",
                                         "--steps",
                                         "ranks_per_trial",
                                         "--ranks-per-trial",
                                         "quality_steps",
                                         "--quality-steps",
                                         "max_loss_increase",
                                         "--max-loss-increase",
                                         NULL};
    static const char *const of_setup[] = {"name",        "the model's name",
                                           "options",     "an option of the model",
                                           "fingerprint", "the model's code or fingerprint",
                                           "budgets",     "--budget",
                                           "knobs",       "--set",
                                           NULL};
    ST_TRY(compare(pool, then, now, of_job, error));
    const json_t *before = json_object_get(then, "workloads"),
                 *after = json_object_get(now, "workloads");
    if (json_array_size(before) != json_array_size(after))
        return ST_FAIL(error, ST_BAD_INPUT, "there were %zu models and sizes, and are now %zu",
                       json_array_size(before), json_array_size(after));
    for (size_t i = 0; i < json_array_size(after); i++)
        ST_TRY(compare(pool, json_array_get(before, i), json_array_get(after, i), of_setup, error));
    return ST_OK;
}

st_status st_settings_resume(st_pool *pool, const st_job_list *job, const st_results *results,
                             st_survey *survey, st_error *error) {
    json_t *then = json_loads(results->run.settings, 0, NULL),
           *now = describe_job(pool, job, survey);
    st_status status = now ? compare_jobs(pool, then, now, error) : ST_OUT_OF_MEMORY(error);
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

int st_settings_threads(const st_results *results) {
    json_t *settings = results->run.settings ? json_loads(results->run.settings, 0, NULL) : NULL;
    int threads = (int)json_integer_value(json_object_get(settings, "threads"));
    json_decref(settings);
    return threads;
}

st_status st_settings_describe_run(st_pool *pool, const st_job_list *job, const st_survey *survey,
                                   st_run_row *run, st_error *error) {
    const st_options *options = job->options;
    json_t *settings = describe_job(pool, job, survey);
    char created[32];
    time_t now = time(NULL);
    struct tm utc;
    size_t length = strftime(created, sizeof created, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
    *run = (st_run_row){
        .version = STEPTUNE_VERSION,
        .command =
            st_text_quote(pool, (const char *const *)options->arguments, options->argument_count),
        .created = st_pool_text(pool, created, length),
        .slurm_job_id = getenv("SLURM_JOB_ID"),
        .objective = st_objective_names[options->objective],
        .settings = as_text(pool, settings),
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
