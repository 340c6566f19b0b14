/* Holds the settings that were given against the table's traits and rules. */
#include "harness/settings/rules.h"

#include "harness/settings/framework.h"
#include "harness/settings/values.h"
#include "results/export/export.h"
#include "suite/suite_file.h"

#include <string.h>

bool st_settings_name_suite(const st_settings *settings) {
    return (settings->command & ST_FOR_MODELS) && settings->operand &&
           st_is_suite_file(settings->operand);
}

static st_status blame(const st_given *given, st_error *error) {
    if (given && given->place)
        st_error_locate(error, "%s", given->place);
    return ST_BAD_INPUT;
}

static st_status check_given(const st_settings *settings, st_error *error) {
    for (const st_setting_rule *rule = st_setting_rules;
         rule < st_setting_rules + st_setting_rule_count; rule++) {
        const st_given *given = st_settings_given(settings, rule->option);
        bool has_other = st_settings_given(settings, rule->other) ||
                         (rule->relation == ST_NEEDS_IT_OR_HF && settings->hf);
        if (given && has_other == (rule->relation == ST_EXCLUDES)) {
            st_error_set(error, ST_BAD_INPUT, "%s", rule->message);
            return blame(given, error);
        }
    }
    int refused = settings->torch    ? ST_NOT_FOR_TORCH
                  : settings->hf     ? ST_NOT_FOR_HF
                  : settings->runner ? ST_NOT_FOR_RUNNER
                                     : 0;
    for (const st_given *given = settings->given.items;
         given && given < settings->given.items + settings->given.count; given++) {
        if (given->row->traits & refused) {
            st_error_set(error, ST_BAD_INPUT, "%s is for steptune's own executor; with %s",
                         given->place ? given->row->key : given->row->name,
                         settings->torch ? "--torch, your function sets up the training"
                         : settings->hf  ? "--hf, the model trains on random tokens with AdamW"
                                         : "--runner, that program sets up the training");
            return blame(given, error);
        }
    }
    return ST_OK;
}

static st_status check_export(const st_settings *settings, st_error *error) {
    if (settings->torch && !st_export_is_pytorch(settings->to))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--torch proves a plan in PyTorch, so it needs --to pytorch");
    for (int32_t i = 0; !settings->torch && i < settings->given.count; i++)
        if (settings->given.items[i].row->traits & ST_NEEDS_TORCH)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s is for proving the plan in PyTorch, so it needs --torch",
                           settings->given.items[i].row->name);
    return ST_OK;
}

static st_status refuse_lists(const st_settings *settings, st_error *error) {
    bool lists = settings->budgets.count > 1;
    for (int32_t i = 0; i < settings->dims.count; i++)
        lists |= settings->dims.items[i].sizes.count > 1;
    if (lists)
        return ST_FAIL(error, ST_BAD_INPUT, "only tune takes several values of --budget or --dim");
    return settings->command == ST_FOR_FIT
               ? ST_OK
               : st_space_single(&settings->listed, &(st_candidate){0}, error);
}

static st_status check_fit(const st_settings *settings, st_error *error) {
    if (!st_settings_name_pytorch(settings))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "fit needs --torch FILE:FUNCTION or --hf NAME_OR_FOLDER; for an ONNX file "
                       "or a built-in model, steptune plan gives the peak");
    if (settings->budgets.items[0].kind == ST_BUDGET_PERCENT)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--budget: fit needs the memory of one device, as in --budget 80GiB, and "
                       "not a percentage");
    return ST_OK;
}

/* `option` is --torch or --hf, and `name` its value. */
static st_status choose_pytorch(st_settings *settings, const char *option, const char *name,
                                st_error *error) {
    if (settings->workload.model) {
        st_error_set(error, ST_BAD_INPUT, "%s names the model, so it cannot go with \"%s\"", option,
                     settings->workload.model);
        return blame(st_settings_given(settings, "model"), error);
    }
    settings->workload.model = name;
    settings->python = settings->python ? settings->python : st_default_python();
    return ST_OK;
}

static st_status choose_torch(st_settings *settings, st_error *error) {
    const char *torch = settings->torch, *colon = strrchr(torch, ':');
    if (!colon || colon == torch || !colon[1]) {
        st_error_set(error, ST_BAD_INPUT,
                     "--torch: \"%s\" is not FILE:FUNCTION, as in train.py:setup", torch);
        return blame(st_settings_given(settings, "--torch"), error);
    }
    ST_TRY(choose_pytorch(settings, "--torch", torch, error));
    settings->script = st_pool_text(settings->pool, torch, (size_t)(colon - torch));
    return settings->script ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_settings_finish(st_settings *settings, st_error *error) {
    if (!st_settings_name_suite(settings))
        settings->workload.model = settings->command & ST_FOR_MODELS ? settings->operand : NULL;
    else if (settings->command != ST_FOR_TUNE)
        return ST_FAIL(error, ST_BAD_INPUT, "%s is a suite file, which only tune takes",
                       settings->operand);
    else if (settings->runner)
        return ST_FAIL(error, ST_BAD_INPUT, "%s is a suite file, which cannot go with --runner",
                       settings->operand);
    if (settings->command == ST_FOR_EXPORT)
        ST_TRY(check_export(settings, error));
    if (settings->command == ST_FOR_FIT)
        ST_TRY(check_fit(settings, error));
    ST_TRY(check_given(settings, error));
    if (settings->command != ST_FOR_TUNE)
        ST_TRY(refuse_lists(settings, error));
    if (settings->torch)
        return choose_torch(settings, error);
    if (settings->hf)
        return choose_pytorch(settings, "--hf", settings->hf, error);
    return settings->runner
               ? st_split_command(settings->pool, settings->runner, &settings->runner_words, error)
               : ST_OK;
}
