/* The stages that time plans: all for equally long, or in a race's heats and final. */
#include "core/text/json.h"
#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/record.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>

/* A trial is checked, and logged, on its first visit. */
static st_task describe_visit(const st_tuner *tuner, const st_trial *trial,
                              st_visit_request visit) {
    json_t *keys = json_pack("{sI sI sf sb}", "warmup", (json_int_t)visit.warmup, "steps",
                             (json_int_t)visit.steps, "cutoff_ms", visit.cutoff_ms, "log",
                             !trial->ran && !trial->is_unlisted);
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

/* A search that must stop gives up what it has proposed, once it has any result. */
static st_status go_to_next_wave(st_tuner *tuner, st_error *error) {
    bool has_more = tuner->wave.count > 0;
    for (int32_t c = 0; c < tuner->contests.count; c++) {
        tuner->contests.items[c].winner = tuner->race ? NULL : st_winner_of(tuner, c);
        has_more |= !tuner->contests.items[c].is_closing;
    }
    tuner->planning.is_last = tuner->hurried && tuner->has_result;
    tuner->was_cut_short |= tuner->planning.is_last && has_more;
    if (tuner->planning.is_last)
        tuner->wave.count = 0;
    ST_TRY(tuner->planning.is_last ? st_choose_last_wave(tuner, error)
                                   : st_choose_wave(tuner, error));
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

static st_status enter(st_tuner *tuner, st_trial *trial, st_error *error) {
    const st_contest *contest = &tuner->contests.items[trial->key.contest];
    const st_trial_row *row = &trial->row;
    bool unpredicted = !(row->predicted_ms > 0);
    double ms = unpredicted ? 1 : row->predicted_ms;
    st_race_trial entry = {contest->workload,
                           contest->level,
                           st_knobs_of(&trial->key),
                           {log(ms), trial->memory_ms / ms, trial->swap_ms / ms},
                           fmax(1, (double)row->batch),
                           row->planned_peak_bytes,
                           !row->excluded && !trial->is_unlisted,
                           unpredicted,
                           trial->is_unlisted};
    ST_TRY(st_race_enter(tuner->race, &entry, &trial->number_in_race, error));
    if (!ST_PUSH(&tuner->pool, &tuner->racing, trial))
        return ST_OUT_OF_MEMORY(error);
    if (trial->steps.count == 0)
        return ST_OK;
    return st_race_recall(tuner->race, trial->number_in_race,
                          (st_estimate){row->step_ms, row->step_ms_low, row->step_ms_high},
                          trial->visits, error);
}

static void invite_baselines(st_tuner *tuner) {
    for (int32_t i = 0; i < tuner->contests.count * ST_BASELINE_COUNT; i++) {
        const st_trial *trial =
            tuner->contests.items[i / ST_BASELINE_COUNT].baselines[i % ST_BASELINE_COUNT];
        if (trial && st_source_of(trial)->number_in_race >= 0)
            st_race_invite(tuner->race, st_source_of(trial)->number_in_race);
    }
}

static st_status begin_heats(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; i < tuner->admitted.count; i++)
        ST_TRY(enter(tuner, tuner->admitted.items[i], error));
    for (int32_t i = 0; i < tuner->duplicates.count; i++) {
        const st_trial *trial = tuner->duplicates.items[i];
        st_race_knobs knobs = st_knobs_of(&trial->key);
        if (!trial->is_unlisted && trial->original->number_in_race >= 0)
            ST_TRY(st_race_enter_duplicate(tuner->race, trial->original->number_in_race, &knobs,
                                           error));
    }
    invite_baselines(tuner);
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
    invite_baselines(tuner);
    return st_race_begin_final(tuner->race, error);
}

const st_stage st_stage_final = {
    .activity = "timing the finalists",
    .begin = begin_final,
    .offer = offer_visit,
    .tell = tell_visit,
};
