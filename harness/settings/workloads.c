/* A suite file's keys are settings, so the table of settings reads their values. */
#include "harness/settings/workloads.h"

#include "harness/settings/framework.h"
#include "harness/settings/rules.h"
#include "harness/settings/values.h"
#include "suite/models/models.h"
#include "suite/suite_file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SETUPS = 10000 };

/* By its key, or by its option's name: "budgets" or "budget". */
static const st_setting *find_row(const char *typed) {
    ST_EACH_SETTING (row) {
        if ((row->traits & (ST_OF_WORKLOAD | ST_OF_SUITE)) &&
            (st_names_equal(typed, row->key) || st_names_equal(typed, row->name)))
            return row;
    }
    return NULL;
}

static const char *key_name(const char *typed) {
    return find_row(typed)                      ? find_row(typed)->key
           : st_names_equal(typed, "workloads") ? "workloads"
                                                : NULL;
}

/* `where` is ST_OF_WORKLOAD or ST_OF_SUITE. */
static st_status refuse_key(st_pool *pool, const char *typed, int where, st_error *error) {
    if (key_name(typed))
        return ST_FAIL(error, ST_BAD_INPUT, "\"%s\" belongs %s", typed,
                       where == ST_OF_SUITE
                           ? "to a workload, in the list of workloads"
                           : "at the top of the file, since it holds for the whole run");
    const char **keys = ST_NEW(pool, const char *, st_setting_count + 1);
    int count = 0;
    if (!keys)
        return ST_OUT_OF_MEMORY(error);
    ST_EACH_SETTING (row) {
        if (row->traits & where)
            keys[count++] = row->key;
    }
    if (where == ST_OF_SUITE)
        keys[count++] = "workloads";
    return st_names_parse(ST_NAMES(keys, count), "key", typed, &(int){0}, error);
}

/* A path counts from the file's folder. The name of a built-in or published model is no path. */
static const char *locate(const st_settings *settings, const st_setting *row, const char *path) {
    const char *file = settings->operand, *slash = strrchr(file, '/');
    if (!slash || *path == '/' || !*path)
        return path;
    const char *joined = st_pool_format(settings->pool, "%.*s/%s", (int)(slash - file), file, path);
    bool may_be_name = strcmp(row->key, "hf") == 0
                           ? *path != '.'
                           : strcmp(row->key, "model") == 0 && st_model_find(path);
    return joined && may_be_name && access(joined, F_OK) != 0 ? path : joined;
}

/* Sets `line` to where any fault lies. */
static st_status apply_entry(st_settings *settings, const st_suite_setting *entry, int where,
                             int *line, st_error *error) {
    const st_setting *row = find_row(entry->key);
    *line = entry->line;
    if (!row || !(row->traits & where))
        return refuse_key(settings->pool, entry->key, where, error);
    bool is_mapping = row->kind == ST_KNOBS || row->kind == ST_DIMS;
    bool is_list = is_mapping || row->kind == ST_BUDGETS || row->kind == ST_PATTERNS;
    if (entry->values.count == 0 && row->kind != ST_PATTERNS)
        return ST_FAIL(error, ST_BAD_INPUT, "the list of %s is empty",
                       entry->member ? entry->member : row->key);
    if (is_mapping != (entry->member != NULL) || (!is_list && entry->values.count > 1))
        return ST_FAIL(error, ST_BAD_INPUT, "%s takes %s", row->key,
                       is_mapping ? "names with values, as in {name: [a, b]}"
                       : is_list  ? "a value or a list of values"
                                  : "one value");
    *line = entry->member ? entry->member_line : *line;
    if (row->kind == ST_KNOBS)
        ST_TRY(st_knob_parse(entry->member, &(st_knob){0}, error));
    for (int32_t i = 0; i < entry->values.count; i++) {
        const char *text = entry->values.items[i].text;
        *line = entry->values.items[i].line;
        st_given given = {row,
                          is_mapping ? st_pool_format(settings->pool, "%s=%s", entry->member, text)
                          : row->traits & ST_IS_PATH ? locate(settings, row, text)
                                                     : text,
                          st_pool_format(settings->pool, "%s: line %d", settings->operand, *line)};
        ST_TRY(given.value && given.place ? st_settings_apply(settings, given, error)
                                          : ST_OUT_OF_MEMORY(error));
    }
    return ST_OK;
}

static st_status apply_section(st_settings *settings, const st_suite_section *section, int where,
                               st_error *error) {
    for (int32_t i = 0; i < section->settings.count; i++) {
        int line;
        if (apply_entry(settings, &section->settings.items[i], where, &line, error) != ST_OK) {
            st_error_locate(error, "%s: line %d", settings->operand, line);
            return error->status;
        }
    }
    settings->layer++;
    return ST_OK;
}

static st_status layer(st_pool *pool, const st_settings *given, const st_suite *suite,
                       const st_suite_section *workload, st_settings *settings, st_error *error) {
    ST_TRY(st_settings_begin(pool, given->command, settings, error));
    settings->argument_count = given->argument_count;
    settings->arguments = given->arguments;
    settings->operand = given->operand;
    ST_TRY(apply_section(settings, &suite->shared, ST_OF_SUITE, error));
    ST_TRY(apply_section(settings, workload, ST_OF_WORKLOAD, error));
    for (int32_t i = 0; i < given->given.count; i++)
        ST_TRY(st_settings_apply(settings, given->given.items[i], error));
    if (!settings->workload.model && !st_settings_name_pytorch(settings))
        return ST_FAIL(error, ST_BAD_INPUT, "%s: line %d: %s", given->operand, workload->line,
                       suite->workloads.count > 0
                           ? "the workload has no \"model\", nor \"torch\" or \"hf\""
                           : "there are no workloads; add \"workloads: [gpt]\"");
    return ST_OK;
}

/* A runner would find these faults too, but could not say where in a suite they lie. */
static st_status check_files(const st_settings *settings, st_error *error) {
    const char *program = settings->runner_words ? settings->runner_words[0] : settings->python;
    if (program && !st_program_exists(program))
        return ST_FAIL(error, ST_BAD_INPUT, "there is no program \"%s\" to run; name one with %s",
                       program, settings->python ? "--python" : "--runner");
    const st_given *torch = st_settings_given(settings, "--torch");
    if (torch && access(settings->script, R_OK) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: cannot read %s: %s",
                       torch->place ? torch->place : "--torch", settings->script, strerror(errno));
    ST_EACH_SETTING (row) {
        const st_given *given =
            row->traits & ST_IS_PATH ? st_settings_given(settings, row->name) : NULL;
        if (given && given != torch && given->place &&
            (row->reads || strstr(given->value, ".onnx")) && access(given->value, R_OK) != 0)
            return ST_FAIL(error, ST_BAD_INPUT, "%s: %s: %s", given->place, given->value,
                           strerror(errno));
    }
    return ST_OK;
}

/* With combination `number` of the sizes. NULL when memory runs out. */
static st_settings *make_setup(st_pool *pool, const st_settings *settings, int64_t number) {
    st_settings *setup = st_pool_copy(pool, settings, 1, sizeof *setup);
    const char **dims = ST_NEW(pool, const char *, settings->dims.count);
    if (!setup || !dims)
        return NULL;
    for (int32_t i = 0; i < settings->dims.count; i++) {
        const st_dim_list *list = &settings->dims.items[i];
        dims[i] = list->sizes.items[number % list->sizes.count];
        number /= list->sizes.count;
    }
    setup->workload.dims = dims;
    setup->workload.dim_count = settings->dims.count;
    return setup;
}

static st_status add_workload(st_workloads *self, const st_settings *settings, st_error *error) {
    int64_t count = 1;
    for (int32_t d = 0; d < settings->dims.count && count <= MAX_SETUPS; d++)
        count *= settings->dims.items[d].sizes.count;
    if (count > 1 && settings->objective != ST_OBJECTIVE_THROUGHPUT)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--dim lists several sizes, which only --objective throughput can compare");
    if (self->setups.count + count > MAX_SETUPS)
        return ST_FAIL(error, ST_BAD_INPUT, "there are more than %d workloads and sizes",
                       MAX_SETUPS);
    ST_TRY(check_files(settings, error));
    int first = self->setups.count;
    for (int64_t number = 0; number < count; number++) {
        st_settings *setup = make_setup(&self->pool, settings, number);
        if (!setup || !ST_PUSH(&self->pool, &self->setups, setup))
            return ST_OUT_OF_MEMORY(error);
    }
    st_workload_entry entry = {self->setups.items[first], first, (int)count};
    return ST_PUSH(&self->pool, &self->list, entry) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_workloads_read(const st_settings *given, st_workloads *workloads, st_error *error) {
    *workloads = (st_workloads){0};
    if (!st_settings_name_suite(given))
        return add_workload(workloads, given, error);
    st_suite suite;
    ST_TRY(st_suite_read(&workloads->pool, given->operand, key_name, &suite, error));
    /* With --torch or --hf, the file may do without a list of workloads. */
    const st_suite_section only = {.line = suite.shared.line};
    for (int32_t i = 0; i == 0 || i < suite.workloads.count; i++) {
        const st_suite_section *section =
            suite.workloads.count > 0 ? &suite.workloads.items[i] : &only;
        st_settings settings;
        ST_TRY(layer(&workloads->pool, given, &suite, section, &settings, error));
        if (i > 0 && st_settings_name_pytorch(&settings) !=
                         st_settings_name_pytorch(st_run_settings(workloads)))
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s: line %d: a run has one runner, so either all workloads have "
                           "\"torch\" or \"hf\", or none",
                           given->operand, section->line);
        ST_TRY(st_settings_finish(&settings, error));
        ST_TRY(add_workload(workloads, &settings, error));
    }
    return ST_OK;
}
