/* The stages that time plans: all for equally long, or in a race's heats and final. */
#include "core/text/json.h"
#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/record.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>

/* A trial is checked, and logged, on its first visit. */
static st_task describe_visit(const st_tuner *tuner, const st_trial *trial,
                              st_visit_request visit) {
    json_t *keys =
        json_pack("{sI sI sf sb}", "warmup", (json_int_t)visit.warmup, "steps",
                  (json_int_t)visit.steps, "cutoff_ms", visit.cutoff_ms, "log", !trial->ran);
    if (tuner->options.trial_keys)
        keys = st_json_merge(keys, json_incref((json_t *)tuner->options.trial_keys));
    st_task task = st_task_for(tuner, "trial", trial->key.setup, &trial->key.candidate, trial->plan,
                               trial->row.budget_bytes, keys);
    task.budget_bytes = trial->row.budget_bytes;
    if (!trial->ran && st_is_checkable(tuner, trial))
        task.check = tuner->setups[trial->key.setup].references[st_check_kind_of(trial)].check;
    return task;
}

static st_status tell_visit(st_tuner *tuner, const st_item *item, int group,
                            const st_task_outcome *outcome, st_error *error) {
    return st_record_visit(tuner, item->trial, group, outcome, error);
}

static st_status go_to_next_wave(st_tuner *tuner, st_error *error) {
    if (!tuner->hurried)
        ST_TRY(st_choose_wave(tuner, error));
    tuner->next_stage = tuner->wave.count > 0 ? &st_stage_plan : NULL;
    return ST_OK;
}

static st_status begin_exhaustive(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; i < tuner->admitted.count; i++)
        if (!tuner->admitted.items[i]->ran)
            ST_TRY(st_add_item(tuner, (st_item){.trial = tuner->admitted.items[i]}, error));
    return ST_OK;
}

static st_task describe_exhaustive(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    const st_settings *settings = tuner->settings;
    return describe_visit(tuner, item->trial,
                          (st_visit_request){.warmup = st_settings_warmup(settings),
                                             .steps = st_settings_steps(settings)});
}

const st_stage st_stage_exhaustive = {
    .activity = "measuring",
    .begin = begin_exhaustive,
    .describe = describe_exhaustive,
    .tell = tell_visit,
    .end = go_to_next_wave,
};

/* An earlier attempt's steps count as one visit, adjusted as they were then. */
static st_status recall_steps(st_tuner *tuner, st_trial *trial, st_error *error) {
    double *ms = ST_NEW(&tuner->pool, double, trial->steps.count);
    if (!ms)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < trial->steps.count; i++)
        ms[i] = st_step_ms(&trial->steps.items[i].time);
    int32_t visit;
    double factor = trial->row.adjustment > 0 ? trial->row.adjustment : 1;
    ST_TRY(st_race_recall(tuner->race, trial->number_in_race, ms, trial->steps.count, factor,
                          &visit, error));
    for (int32_t i = 0; i < trial->steps.count; i++)
        trial->steps.items[i].visit = visit;
    return ST_OK;
}

/* Without a prediction, a step is taken to last as long as a run of the reference. */
static st_status begin_heats(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; i < tuner->admitted.count; i++) {
        st_trial *trial = tuner->admitted.items[i];
        bool unpredicted = !(trial->row.predicted_ms > 0);
        double ms =
            fmax(unpredicted ? 1e3 * tuner->reference_seconds : trial->row.predicted_ms, 1e-6);
        st_race_trial entry = {trial->key.contest,
                               {log(ms), trial->memory_ms / ms, trial->swap_ms / ms},
                               fmax(1, (double)trial->row.batch),
                               trial->row.planned_peak_bytes,
                               !trial->row.excluded,
                               unpredicted};
        ST_TRY(st_race_enter(tuner->race, &entry, &trial->number_in_race, error));
        if (!ST_PUSH(&tuner->pool, &tuner->racing, trial))
            return ST_OUT_OF_MEMORY(error);
        if (trial->steps.count > 0)
            ST_TRY(recall_steps(tuner, trial, error));
    }
    return st_race_begin_heats(tuner->race, error);
}

static bool offer_visit(st_tuner *tuner, int group, st_item *item, st_task *task) {
    st_visit_request visit;
    if (!st_race_ask(tuner->race, group, &visit))
        return false;
    *item = (st_item){.trial = tuner->racing.items[visit.trial]};
    *task = describe_visit(tuner, item->trial, visit);
    return true;
}

const st_stage st_stage_heats = {
    .activity = "racing",
    .begin = begin_heats,
    .offer = offer_visit,
    .tell = tell_visit,
    .end = go_to_next_wave,
};

static st_status begin_final(st_tuner *tuner, st_error *error) {
    return st_race_begin_final(tuner->race, error);
}

const st_stage st_stage_final = {
    .activity = "timing the finalists",
    .begin = begin_final,
    .offer = offer_visit,
    .tell = tell_visit,
};
