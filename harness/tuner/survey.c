/* The first two stages: every rank opens every setup, and the budgets become bytes. */
#include "harness/tuner/stage.h"

#include <math.h>
#include <string.h>

static st_status list_setups(st_tuner *tuner, st_error *error) {
    for (int setup = 0; setup < tuner->setup_count; setup++)
        ST_TRY(st_tuner_add_job(tuner, setup, 0, error));
    return ST_OK;
}

static st_status begin_open(st_tuner *tuner, st_error *error) {
    st_survey *survey = &tuner->survey;
    int ranks = tuner->options.team_count * tuner->options.team_size;
    survey->devices = ST_NEW(&tuner->pool, st_surveyed_device, ranks);
    survey->setups = ST_NEW(&tuner->pool, st_surveyed_setup, tuner->setup_count);
    survey->share_bytes = ST_NO_BUDGET;
    return survey->devices && survey->setups ? list_setups(tuner, error) : ST_OUT_OF_MEMORY(error);
}

static void describe_open(const st_tuner *tuner, st_task *task) {
    task->kind = ST_TASK_OPEN;
    task->setup = task->job;
    task->check_data = task == &tuner->teams[0].task;
}

static const char *keep(st_tuner *tuner, const char *text) {
    return st_pool_format(&tuner->pool, "%s", text ? text : "");
}

static st_status note_device(st_tuner *tuner, int rank, const st_open_reply *open,
                             st_error *error) {
    st_surveyed_device *device = &tuner->survey.devices[rank];
    *device = (st_surveyed_device){keep(tuner, open->device_kind),
                                   keep(tuner, open->device_name),
                                   keep(tuner, open->libraries),
                                   keep(tuner, open->device_identity),
                                   open->threads,
                                   open->free_bytes,
                                   keep(tuner, open->notice)};
    if (!device->kind || !device->name || !device->libraries || !device->identity ||
        !device->notice)
        return ST_OUT_OF_MEMORY(error);
    int64_t share = open->free_bytes / (*device->identity ? 1 : tuner->options.sharers[rank]);
    if (open->free_bytes >= 0 && share < tuner->survey.share_bytes)
        tuner->survey.share_bytes = share;
    return ST_OK;
}

/* Ranks mostly find the same to warn of, but only one of them reads the data. */
static st_status note_warnings(st_tuner *tuner, st_surveyed_setup *setup, const json_t *warnings,
                               st_error *error) {
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        bool known = !warning;
        for (int32_t k = 0; k < setup->warnings.count && !known; k++)
            known = strcmp(setup->warnings.items[k], warning) == 0;
        if (known)
            continue;
        const char *copy = keep(tuner, warning);
        if (!copy || !ST_PUSH(&tuner->pool, &setup->warnings, copy))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_status note_offer(st_tuner *tuner, st_surveyed_setup *setup, const st_open_reply *open,
                            st_error *error) {
    if (tuner->options.team_size > 1 && !open->groups)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--ranks-per-trial: the runner \"%s\" does not run data-parallel steps",
                       open->runner);
    st_offer *offer = ST_NEW(&tuner->pool, st_offer, 1);
    setup->offer = offer;
    if (!offer || !(tuner->survey.runner = keep(tuner, open->runner)))
        return ST_OUT_OF_MEMORY(error);
    return st_offer_from_json(open->knobs, offer, error);
}

static st_status note_open(st_tuner *tuner, int rank, int number, const st_open_reply *open,
                           st_error *error) {
    st_surveyed_setup *setup = &tuner->survey.setups[number];
    if (number == 0)
        ST_TRY(note_device(tuner, rank, open, error));
    if (!setup->name) {
        *setup = (st_surveyed_setup){keep(tuner, open->workload), open->batch, open->fingerprint,
                                     .has_validation = open->has_validation};
        if (!setup->name)
            return ST_OUT_OF_MEMORY(error);
        if (open->runner)
            ST_TRY(note_offer(tuner, setup, open, error));
    }
    if (rank == 0) { /* which has checked the data */
        setup->digests = open->digests;
        ST_TRY(st_read_files(&tuner->pool, open, &setup->files, error));
    }
    if (setup->fingerprint != open->fingerprint)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: rank %d reads a different model than another rank; put the file where "
                       "all ranks see the same",
                       setup->name, rank);
    if (!isnan(tuner->options.max_loss_increase) && !setup->has_validation && open->runner)
        return ST_FAIL(
            error, ST_BAD_INPUT,
            "%s: --max-loss-increase needs validation data, and the runner \"%s\" has none",
            setup->name, open->runner);
    if (!isnan(tuner->options.max_loss_increase) && !setup->has_validation)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s: --max-loss-increase needs --data with a /validation/ part, on which to "
                       "judge the loss",
                       setup->name);
    return note_warnings(tuner, setup, open->warnings, error);
}

static st_status tell_open(st_tuner *tuner, int team, const st_task *task,
                           const st_task_outcome *outcome, st_error *error) {
    int size = tuner->options.team_size;
    for (int member = 0; member < size; member++)
        ST_TRY(note_open(tuner, team * size + member, task->setup, &outcome->opens[member], error));
    return ST_OK;
}

static st_status end_open(st_tuner *tuner, st_error *error) {
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->opened ? listener->opened(listener->context, &tuner->survey, error) : ST_OK;
}

const st_stage st_stage_open = {
    .activity = "reading the model",
    .where = ST_ON_EVERY_TEAM,
    .essential = true,
    .begin = begin_open,
    .describe = describe_open,
    .tell = tell_open,
    .end = end_open,
};

static void describe_budgets(const st_tuner *tuner, st_task *task) {
    (void)tuner;
    task->kind = ST_TASK_PLAN;
    task->setup = task->job;
    task->candidate = st_candidate_default();
    task->budget_bytes = ST_NO_BUDGET;
}

static st_status tell_budgets(st_tuner *tuner, int team, const st_task *task,
                              const st_task_outcome *outcome, st_error *error) {
    (void)team, (void)error;
    tuner->survey.setups[task->setup].unconstrained_bytes =
        outcome->plan.summary.planned_peak_bytes;
    return ST_OK;
}

/* A percentage is of a workload's first setup. */
static st_status end_budgets(st_tuner *tuner, st_error *error) {
    const st_tuner_options *options = &tuner->options;
    for (int w = 0; w < options->workload_count; w++) {
        const st_tuned_workload *workload = &options->workloads[w];
        st_surveyed_setup *setup = &tuner->survey.setups[workload->first_setup];
        if (!(setup->budget_bytes = ST_NEW(&tuner->pool, int64_t, workload->budget_count)))
            return ST_OUT_OF_MEMORY(error);
        for (int i = 0; i < workload->budget_count; i++)
            setup->budget_bytes[i] = st_budget_resolve(
                &workload->budgets[i], setup->unconstrained_bytes, tuner->survey.share_bytes);
    }
    bool enough = false;
    ST_TRY(options->listener.surveyed(options->listener.context, &tuner->survey, &enough, error));
    if (enough) {
        tuner->next_stage = &st_stage_done;
        return ST_OK;
    }
    ST_TRY(st_list_entrants(tuner, error));
    return st_choose_wave(tuner, error);
}

const st_stage st_stage_budgets = {
    .activity = "sizing the model",
    .essential = true,
    .begin = list_setups,
    .describe = describe_budgets,
    .tell = tell_budgets,
    .end = end_budgets,
};
