/* A suite file's keys are options, so the table of options reads their values. */
#include "harness/cli/job.h"

#include "harness/cli/commands.h"
#include "suite/models/models.h"
#include "suite/suite_file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SETUPS = 10000 };

enum { OF_WORKLOAD = 1, AT_TOP = 2, ANYWHERE = OF_WORKLOAD | AT_TOP };

typedef struct {
    const char *name, *option;
    int where;
    /* PATTERNS is a list that may be empty. */
    enum { ONE, SWITCH, PATH, MANY, PATTERNS, MAPPING } takes;
    const char *other_name;
} key;

#define KEY(name_, option_, where_, takes_)                                                        \
    .name = (name_), .option = (option_), .where = (where_), .takes = (takes_)

static const key keys[] = {
    {KEY("model", NULL, OF_WORKLOAD, PATH)},
    {KEY("name", NULL, OF_WORKLOAD, ONE)},
    {KEY("budgets", "--budget", ANYWHERE, MANY), "budget"},
    {KEY("knobs", "--set", ANYWHERE, MAPPING), "set"},
    {KEY("dims", "--dim", ANYWHERE, MAPPING), "dim"},
    {KEY("data", "--data", ANYWHERE, PATH)},
    {KEY("weights", "--weights", ANYWHERE, PATH)},
    {KEY("model_output", "--model-output", ANYWHERE, ONE)},
    {KEY("as_exported", "--as-exported", ANYWHERE, SWITCH)},
    {KEY("loss", "--loss", ANYWHERE, ONE)},
    {KEY("class_axis", "--class-axis", ANYWHERE, ONE)},
    {KEY("optimizer", "--optimizer", ANYWHERE, ONE)},
    {KEY("lr", "--lr", ANYWHERE, ONE)},
    {KEY("clip_norm", "--clip-norm", ANYWHERE, ONE)},
    {KEY("freeze", "--freeze", ANYWHERE, PATTERNS)},
    {KEY("seed", "--seed", ANYWHERE, ONE)},
    {KEY("recompute", "--recompute", ANYWHERE, PATTERNS)},
    {KEY("swap", "--swap", ANYWHERE, PATTERNS)},
    {KEY("temperature", "--temperature", ANYWHERE, ONE)},
    {KEY("alpha", "--alpha", ANYWHERE, ONE)},
    {KEY("search", "--search", AT_TOP, ONE)},
    {KEY("objective", "--objective", AT_TOP, ONE)},
    {KEY("steps", "--steps", AT_TOP, ONE)},
    {KEY("warmup", "--warmup", AT_TOP, ONE)},
    {KEY("time_limit", "--time-limit", AT_TOP, ONE)},
    {KEY("trial_timeout", "--trial-timeout", AT_TOP, ONE)},
    {KEY("quality_steps", "--quality-steps", AT_TOP, ONE)},
    {KEY("max_loss_increase", "--max-loss-increase", AT_TOP, ONE)},
    {KEY("workloads", NULL, AT_TOP, MAPPING)}, /* read apart */
};

static const key *key_called(const char *typed) {
    for (const key *each = keys; each < keys + ST_COUNT(keys); each++)
        if (st_names_equal(typed, each->name) ||
            (each->other_name && st_names_equal(typed, each->other_name)))
            return each;
    return NULL;
}

static const char *key_name(const char *typed) {
    return key_called(typed) ? key_called(typed)->name : NULL;
}

static st_status find_key(const char *typed, int where, const key **found, st_error *error) {
    *found = key_called(typed);
    if (*found && ((*found)->where & where))
        return ST_OK;
    if (*found)
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" belongs %s", typed,
                       where == AT_TOP
                           ? "to a workload, in the list of workloads"
                           : "at the top of the file, since it holds for the whole run");
    const char *names[ST_COUNT(keys)];
    int count = 0;
    for (int i = 0; i < ST_COUNT(keys); i++)
        if (keys[i].where & where)
            names[count++] = keys[i].name;
    st_names_parse(ST_NAMES(names, count), "key", typed, &(int){0}, error); /* for its message */
    return ST_BAD_INPUT;
}

/* A path counts from the file's folder. A built-in model is no path. */
static const char *locate(st_options *options, const char *file, const char *path, bool is_model) {
    const char *slash = strrchr(file, '/');
    if (!slash || *path == '/')
        return path;
    const char *joined = st_pool_format(&options->pool, "%.*s/%s", (int)(slash - file), file, path);
    return joined && is_model && st_model_find(path) && access(joined, F_OK) != 0 ? path : joined;
}

static st_status apply_value(st_options *options, const char *file, const key *known,
                             const char *member, const char *text, int line, st_error *error) {
    if (known->takes == PATH) {
        text = locate(options, file, text, known == keys);
        st_workload_file named = {text, st_pool_format(&options->pool, "%s: line %d", file, line)};
        if (!text || !named.what || !ST_PUSH(&options->pool, &options->suite_paths, named))
            return ST_OUT_OF_MEMORY(error);
    }
    if (member)
        text = st_pool_format(&options->pool, "%s=%s", member, text);
    if (!text)
        return ST_OUT_OF_MEMORY(error);
    if (known->takes == SWITCH) {
        static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
        int index = 0;
        ST_TRY(st_names_parse(ST_NAMES(words, ST_COUNT(words)), "value", text, &index, error));
        st_options_switch(options, known->option, index % 2);
        return ST_OK;
    }
    if (known->option)
        return st_options_apply(options, known->option, text, error);
    *(known == keys ? &options->setup.workload.model : &options->setup.workload.name) = text;
    return ST_OK;
}

/* Sets `line` to where any fault lies. */
static st_status apply_setting(st_options *options, const char *file,
                               const st_suite_setting *setting, bool shared, int *line,
                               st_error *error) {
    const key *known;
    *line = setting->line;
    ST_TRY(find_key(setting->key, shared ? AT_TOP : OF_WORKLOAD, &known, error));
    if (setting->values.count == 0 && known->takes != PATTERNS)
        return ST_FAIL(error, ST_BAD_INPUT, "the list of %s is empty",
                       setting->member ? setting->member : known->name);
    if ((known->takes == MAPPING) != (setting->member != NULL) ||
        (known->takes < MANY && setting->values.count > 1))
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes %s", known->name,
                       known->takes == MAPPING ? "names with values, as in {name: [a, b]}"
                       : known->takes >= MANY  ? "a value or a list of values"
                                               : "one value");
    *line = setting->member ? setting->member_line : *line;
    if (strcmp(known->name, "knobs") == 0)
        ST_TRY(st_knob_parse(setting->member, &(st_knob){0}, error));
    for (int32_t i = 0; i < setting->values.count; i++) {
        *line = setting->values.items[i].line;
        ST_TRY(apply_value(options, file, known, setting->member, setting->values.items[i].text,
                           *line, error));
    }
    return ST_OK;
}

static st_status apply_section(st_options *options, const char *file,
                               const st_suite_section *section, bool shared, st_error *error) {
    options->layer++;
    for (int32_t i = 0; i < section->settings.count; i++) {
        int line;
        if (apply_setting(options, file, &section->settings.items[i], shared, &line, error) !=
            ST_OK) {
            st_error_locate(error, "%s: line %d", file, line);
            return error->status;
        }
    }
    return ST_OK;
}

/* A runner would find the fault too, but could not say where in the suite it lies. */
static st_status check_paths(const st_options *options, st_error *error) {
    const st_workload_spec *spec = &options->setup.workload;
    for (int32_t i = 0; i < options->suite_paths.count; i++) {
        const st_workload_file *each = &options->suite_paths.items[i];
        bool is_read = each->path == spec->data || each->path == spec->weights ||
                       (each->path == spec->model && strstr(each->path, ".onnx"));
        if (is_read && access(each->path, R_OK) != 0)
            return ST_FAIL(error, ST_BAD_INPUT, "%s: %s: %s", each->what, each->path,
                           strerror(errno));
    }
    return ST_OK;
}

/* `workload` is NULL for the run as a whole. */
static st_status layer(st_job_list *job, const st_options *given, const st_suite *suite,
                       const st_suite_section *workload, st_options **made, st_error *error) {
    st_options *options = *made = ST_NEW(&job->pool, st_options, 1);
    if (!options || !ST_PUSH(&job->pool, &job->layered, options))
        return ST_OUT_OF_MEMORY(error);
    st_options_begin(given, options);
    ST_TRY(apply_section(options, given->operand, &suite->shared, true, error));
    if (workload)
        ST_TRY(apply_section(options, given->operand, workload, false, error));
    if (workload && !options->setup.workload.model)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: line %d: the workload has no \"model\"",
                       given->operand, workload->line);
    return st_options_finish(options, error);
}

/* One setup for each combination of the sizes that --dim lists. */
static st_status add_workload(st_job_list *job, const st_options *options, st_error *error) {
    static const st_budget no_budget = {ST_BUDGET_DEFAULT, 0, 0};
    int64_t count = 1;
    for (int32_t d = 0; d < options->dims.count && count <= MAX_SETUPS; d++)
        count *= options->dims.items[d].settings.count;
    if (count > 1 && options->objective != ST_OBJECTIVE_THROUGHPUT)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--dim lists several sizes, which only --objective throughput can compare");
    if (job->setups.count + count > MAX_SETUPS)
        return ST_FAIL(error, ST_BAD_INPUT, "there are more than %d workloads and sizes",
                       MAX_SETUPS);
    st_tuned_workload workload = {
        job->setups.count, (int)count, options->budgets.count ? options->budgets.items : &no_budget,
        options->budgets.count ? options->budgets.count : 1, &options->space};
    for (int64_t number = 0; number < count; number++) {
        st_setup setup;
        if (!st_options_setup(&job->pool, options, number, &setup) ||
            !ST_PUSH(&job->pool, &job->setups, setup))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_PUSH(&job->pool, &job->workloads, workload) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_job_read(const st_options *given, st_job_list *job, st_error *error) {
    *job = (st_job_list){.options = given};
    clock_gettime(CLOCK_REALTIME_COARSE, &job->started);
    if (given->runner_command || !st_is_suite_file(given->operand))
        return add_workload(job, given, error);
    st_suite suite;
    st_options *options;
    ST_TRY(st_suite_read(&job->pool, given->operand, key_name, &suite, error));
    ST_TRY(layer(job, given, &suite, NULL, &options, error));
    job->options = options;
    if (suite.workloads.count == 0)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: line %d: there are no workloads; add \"workloads: [gpt]\"",
                       given->operand, suite.shared.line);
    for (int32_t i = 0; i < suite.workloads.count; i++) {
        ST_TRY(layer(job, given, &suite, &suite.workloads.items[i], &options, error));
        ST_TRY(check_paths(options, error));
        ST_TRY(add_workload(job, options, error));
    }
    return ST_OK;
}

void st_job_release(st_job_list *job) {
    for (int32_t i = 0; i < job->layered.count; i++)
        st_options_release(job->layered.items[i]);
    st_pool_release(&job->pool);
}
