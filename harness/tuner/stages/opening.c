/* The first two stages, which make the survey: every rank opens every setup, and the budgets become
 * bytes. */
#include "core/text/json.h"
#include "harness/settings/rules.h"
#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>
#include <string.h>

static st_status begin_open(st_tuner *tuner, st_error *error) {
    const st_workloads *workloads = tuner->options.workloads;
    st_survey *survey = &tuner->survey;
    survey->devices = ST_NEW(&tuner->pool, st_surveyed_device,
                             (int64_t)tuner->options.group_count * tuner->options.group_size);
    survey->setups = ST_NEW(&tuner->pool, st_surveyed_setup, workloads->setups.count);
    survey->workloads = ST_NEW(&tuner->pool, st_surveyed_workload, workloads->list.count);
    survey->share_bytes = ST_NO_BUDGET;
    if (!survey->devices || !survey->setups || !survey->workloads)
        return ST_OUT_OF_MEMORY(error);
    for (int w = 0, setup = 0; w < workloads->list.count; w++) {
        for (int i = 0; i < workloads->list.items[w].setup_count; i++, setup++) {
            survey->setups[setup] = (st_surveyed_setup){w, .batch = -1};
            ST_TRY(st_add_item(tuner, (st_item){.setup = setup}, error));
        }
    }
    return ST_OK;
}

/* One runner's reading all the data is enough, and none need do it only to plan. */
static st_task describe_open(const st_tuner *tuner, const st_item *item, int group) {
    return (st_task){NULL, ST_REACH_EACH, item->setup,
                     .checks_data = group == 0 && (tuner->settings->command & ST_FOR_TIMING)};
}

static const char *keep(st_tuner *tuner, const json_t *reply, const char *key) {
    return st_pool_format(&tuner->pool, "%s", st_json_text_at(reply, key));
}

static st_status note_device(st_tuner *tuner, int rank, const json_t *reply, st_error *error) {
    st_surveyed_device *device = &tuner->survey.devices[rank];
    *device = (st_surveyed_device){
        keep(tuner, reply, "device_kind"),      keep(tuner, reply, "device_name"),
        keep(tuner, reply, "libraries"),        keep(tuner, reply, "device_identity"),
        keep(tuner, reply, "device_note"),      (int)st_json_integer_at(reply, "threads"),
        st_json_integer_at(reply, "free_bytes")};
    if (!device->kind || !device->name || !device->libraries || !device->identity || !device->note)
        return ST_OUT_OF_MEMORY(error);
    int64_t share = device->free_bytes / (*device->identity ? 1 : tuner->options.sharers[rank]);
    tuner->survey.share_bytes =
        share < tuner->survey.share_bytes ? share : tuner->survey.share_bytes;
    return ST_OK;
}

static st_status note_workload(st_tuner *tuner, int number, const json_t *reply, st_error *error) {
    st_surveyed_workload *workload = &tuner->survey.workloads[number];
    st_capabilities *capabilities = ST_NEW(&tuner->pool, st_capabilities, 1);
    const char *runner = tuner->survey.runner = keep(tuner, reply, "runner");
    workload->name = keep(tuner, reply, "workload");
    workload->capabilities = capabilities;
    if (!capabilities || !runner || !workload->name)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_capabilities_read(reply, capabilities, error));
    if (st_step_ranks(tuner) > 1 && !capabilities->groups)
        return ST_FAIL(error, ST_BAD_INPUT, "%sthe runner \"%s\" does not run data-parallel steps",
                       tuner->settings->command != ST_FOR_RUN ? "--ranks-per-trial: " : "", runner);
    if (!isnan(tuner->settings->max_loss_increase) && !capabilities->has_validation)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: --max-loss-increase needs validation data, such as --data with a "
                       "/validation/ part, and there is none",
                       workload->name);
    const st_settings *settings = st_asked(tuner, number)->settings;
    if (st_capabilities_narrow(capabilities, runner, &settings->listed, &workload->space, error) ==
        ST_OK)
        return ST_OK;
    if (st_settings_name_suite(settings))
        st_error_locate(error, "%s: the knobs of %s", settings->operand, workload->name);
    else
        st_error_locate(error, "--set");
    return error->status;
}

/* Ranks mostly find the same to warn of, but only one of them reads the data. */
static bool note_warnings(st_tuner *tuner, st_surveyed_workload *workload, const json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        bool known = false;
        for (int32_t k = 0; k < workload->warnings.count && !known; k++)
            known = strcmp(workload->warnings.items[k], warning) == 0;
        if (!known && !((warning = st_pool_format(&tuner->pool, "%s", warning)) &&
                        ST_PUSH(&tuner->pool, &workload->warnings, warning)))
            return false;
    }
    return true;
}

static bool note_files(st_tuner *tuner, st_surveyed_setup *setup, const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *entry = json_array_get(files, i);
        st_workload_file file = {.what = keep(tuner, entry, "what")};
        if (st_json_read_path(&tuner->pool, json_object_get(entry, "path"), &file.path) &&
            file.path &&
            !(file.what && (file.path = st_pool_format(&tuner->pool, "%s", file.path)) &&
              ST_PUSH(&tuner->pool, &setup->files, file)))
            return false;
    }
    return true;
}

static st_status note_open(st_tuner *tuner, int rank, int number, const json_t *reply,
                           st_error *error) {
    st_surveyed_setup *setup = &tuner->survey.setups[number];
    st_surveyed_workload *workload = &tuner->survey.workloads[setup->workload];
    uint64_t fingerprint = (uint64_t)st_json_integer_at(reply, "fingerprint");
    if (number == 0)
        ST_TRY(note_device(tuner, rank, reply, error));
    if (!workload->name)
        ST_TRY(note_workload(tuner, setup->workload, reply, error));
    if (setup->batch >= 0 && setup->fingerprint != fingerprint)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: rank %d reads a different model than another rank; put the file where "
                       "all ranks see the same",
                       workload->name, rank);
    setup->batch = st_json_integer_at(reply, "batch");
    setup->fingerprint = fingerprint;
    if (rank == 0) /* which has checked the data */
        setup->digests = (st_digests){(uint64_t)st_json_integer_at(reply, "weights_digest"),
                                      (uint64_t)st_json_integer_at(reply, "data_digest")};
    bool is_first = number == st_asked(tuner, setup->workload)->first_setup;
    return (rank > 0 || note_files(tuner, setup, json_object_get(reply, "files"))) &&
                   (!is_first || note_warnings(tuner, workload, json_object_get(reply, "warnings")))
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

static st_status tell_open(st_tuner *tuner, const st_item *item, int group,
                           const st_task_outcome *outcome, st_error *error) {
    int size = tuner->options.group_size;
    for (int member = 0; member < size; member++)
        ST_TRY(note_open(tuner, group * size + member, item->setup,
                         json_array_get(outcome->replies, (size_t)member), error));
    return ST_OK;
}

static st_status end_open(st_tuner *tuner, st_error *error) {
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->opened ? listener->opened(listener->context, &tuner->survey, error) : ST_OK;
}

const st_stage st_stage_open = {
    .activity = "reading the model",
    .where = ST_ON_EVERY_GROUP,
    .essential = true,
    .begin = begin_open,
    .describe = describe_open,
    .tell = tell_open,
    .end = end_open,
};

/* A percentage is of a workload's first setup. A search stores that size in any case. */
static st_status begin_budgets(st_tuner *tuner, st_error *error) {
    bool is_needed =
        st_searches(tuner) || tuner->settings->budgets.items[0].kind == ST_BUDGET_PERCENT;
    for (int w = 0; is_needed && w < tuner->options.workloads->list.count; w++)
        ST_TRY(st_add_item(tuner, (st_item){.setup = st_asked(tuner, w)->first_setup, .number = w},
                           error));
    return ST_OK;
}

static st_task describe_budgets(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    st_candidate usual = st_candidate_default();
    return st_task_for(tuner, "plan", item->setup, &usual, NULL, ST_NO_BUDGET, json_object());
}

static st_status tell_budgets(st_tuner *tuner, const st_item *item, int group,
                              const st_task_outcome *outcome, st_error *error) {
    (void)group, (void)error;
    tuner->survey.workloads[item->number].unconstrained_bytes = st_planned_peak(outcome);
    return ST_OK;
}

static st_status resolve_budgets(st_tuner *tuner, st_error *error) {
    int64_t usual =
        tuner->settings->command & ST_FOR_TIMING ? tuner->survey.share_bytes : ST_NO_BUDGET;
    int64_t plans = tuner->options.plan_budget_bytes;
    usual = plans > 0 && plans < usual ? plans : usual;
    for (int w = 0; w < tuner->options.workloads->list.count; w++) {
        const st_settings *settings = st_asked(tuner, w)->settings;
        st_surveyed_workload *workload = &tuner->survey.workloads[w];
        if (!(workload->budget_bytes = ST_NEW(&tuner->pool, int64_t, settings->budgets.count)))
            return ST_OUT_OF_MEMORY(error);
        for (int i = 0; i < settings->budgets.count; i++)
            workload->budget_bytes[i] = st_budget_resolve(&settings->budgets.items[i],
                                                          workload->unconstrained_bytes, usual);
    }
    return ST_OK;
}

static st_status end_budgets(st_tuner *tuner, st_error *error) {
    const st_tuner_options *options = &tuner->options;
    const st_settings *settings = tuner->settings;
    bool enough = false;
    ST_TRY(resolve_budgets(tuner, error));
    if (options->listener.surveyed)
        ST_TRY(
            options->listener.surveyed(options->listener.context, &tuner->survey, &enough, error));
    if (enough) {
        tuner->next_stage = &st_stage_done;
        return ST_OK;
    }
    ST_TRY(st_list_contests(tuner, error));
    if (options->earlier)
        ST_TRY(st_recall(tuner, options->earlier, error));
    st_race_options race = {options->group_count,
                            options->workloads->list.count,
                            tuner->levels,
                            ST_KNOB_COUNT + 1,
                            settings->objective == ST_OBJECTIVE_MEMORY,
                            settings->warmup,
                            settings->steps < 0 ? 0 : settings->steps};
    if (st_searches(tuner) && settings->search == ST_SEARCH_RACE)
        ST_TRY(st_race_create(&race, &tuner->race, error));
    return st_choose_wave(tuner, error);
}

const st_stage st_stage_budgets = {
    .activity = "sizing the model",
    .essential = true,
    .begin = begin_budgets,
    .describe = describe_budgets,
    .tell = tell_budgets,
    .end = end_budgets,
};
