/* The stages that time plans: all for equally long, or in a race's heats and final. */
#include "harness/tuner/stage.h"

#include <math.h>

/* A lossy model's gradients are not the reference's. */
static void describe_trial(const st_tuner *tuner, int32_t id, st_task *task) {
    const st_entrant *entrant = &tuner->entrants.items[id];
    task->kind = ST_TASK_TRIAL;
    task->setup = entrant->setup;
    task->candidate = entrant->candidate;
    task->budget_bytes = entrant->row.budget_bytes;
    task->plan = entrant->plan;
    if (entrant->ran)
        return;
    task->trial.check =
        entrant->model == 0
            ? tuner->setups[entrant->setup].baselines[st_check_kind_of(entrant)].check
            : NULL;
    task->trial.log_level = tuner->options.log_level;
    task->trial.log_path = tuner->options.log_path;
}

st_status st_finish(st_tuner *tuner, st_error *error) {
    if (!tuner->has_contender)
        ST_TRY(st_explain_no_contender(tuner, error));
    return st_conclude(tuner, tuner->hurried ? ST_TIME_LIMIT_MESSAGE : NULL, error);
}

static st_status begin_exhaustive(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; i < tuner->contenders.count; i++) {
        st_entrant *entrant = &tuner->entrants.items[tuner->contenders.items[i]];
        if (entrant->ran)
            continue;
        st_apply_quality(tuner, entrant);
        ST_TRY(st_tuner_add_job(tuner, tuner->contenders.items[i], 0, error));
    }
    return ST_OK;
}

static void describe_exhaustive(const st_tuner *tuner, st_task *task) {
    describe_trial(tuner, st_job_of(tuner, task).first, task);
    task->trial.warmup = tuner->options.warmup < 0 ? ST_DEFAULT_WARMUP : tuner->options.warmup;
    task->trial.steps = tuner->options.steps < 0 ? ST_DEFAULT_STEPS : tuner->options.steps;
}

static st_status tell_exhaustive(st_tuner *tuner, int team, const st_task *task,
                                 const st_task_outcome *outcome, st_error *error) {
    return st_record_visit(tuner, st_job_of(tuner, task).first, team, outcome, error);
}

const st_stage st_stage_exhaustive = {
    .activity = "measuring",
    .begin = begin_exhaustive,
    .describe = describe_exhaustive,
    .tell = tell_exhaustive,
};

/* An earlier attempt's steps count as one visit, adjusted as they were then. */
static st_status recall_steps(st_tuner *tuner, st_entrant *entrant, st_error *error) {
    double *ms = ST_NEW(&tuner->pool, double, entrant->steps.count);
    if (!ms)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < entrant->steps.count; i++)
        ms[i] = st_step_ms(&entrant->steps.items[i].time);
    int32_t visit;
    double factor = entrant->row.adjustment > 0 ? entrant->row.adjustment : 1;
    ST_TRY(st_race_recall(tuner->race, entrant->racer, ms, entrant->steps.count, factor, &visit,
                          error));
    for (int32_t i = 0; i < entrant->steps.count; i++)
        entrant->steps.items[i].visit = visit;
    return ST_OK;
}

static st_status begin_heats(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0; i < tuner->contenders.count; i++) {
        st_entrant *entrant = &tuner->entrants.items[tuner->contenders.items[i]];
        st_apply_quality(tuner, entrant);
        st_step_estimate estimate = entrant->estimate;
        bool unpredicted = tuner->survey.runner && st_roofline_seconds(&estimate) <= 0;
        double seconds =
            fmax(unpredicted ? tuner->reference_seconds : st_roofline_seconds(&estimate), 1e-9);
        st_racer racer = {entrant->contest,
                          {log(1e3 * seconds), estimate.memory_seconds / seconds,
                           estimate.swap_seconds / seconds},
                          fmax(1, (double)entrant->row.batch),
                          entrant->row.planned_peak_bytes,
                          !entrant->row.excluded,
                          unpredicted};
        ST_TRY(st_race_enter(tuner->race, &racer, &entrant->racer, error));
        if (!ST_PUSH(&tuner->pool, &tuner->racers, tuner->contenders.items[i]))
            return ST_OUT_OF_MEMORY(error);
        if (entrant->steps.count > 0)
            ST_TRY(recall_steps(tuner, entrant, error));
    }
    return st_race_begin_heats(tuner->race, error);
}

static bool offer_visit(st_tuner *tuner, int team, st_task *task) {
    st_visit_order order;
    if (!st_race_ask(tuner->race, team, &order))
        return false;
    *task = (st_task){.job = tuner->racers.items[order.racer]};
    describe_trial(tuner, task->job, task);
    task->trial.warmup = order.warmup;
    task->trial.steps = order.steps;
    task->trial.cutoff_ms = order.cutoff_ms;
    return true;
}

static st_status tell_visit(st_tuner *tuner, int team, const st_task *task,
                            const st_task_outcome *outcome, st_error *error) {
    return st_record_visit(tuner, task->job, team, outcome, error);
}

static st_status end_heats(st_tuner *tuner, st_error *error) {
    ST_TRY(st_choose_wave(tuner, error));
    if (tuner->wave.count == 0)
        ST_TRY(st_add_seeds(tuner, error));
    if (tuner->wave.count == 0 && tuner->survey.runner && !tuner->hurried)
        ST_TRY(st_call_reserves(tuner, error));
    tuner->next_stage = tuner->wave.count > 0 ? &st_stage_plan : NULL;
    return ST_OK;
}

const st_stage st_stage_heats = {
    .activity = "racing",
    .begin = begin_heats,
    .offer = offer_visit,
    .tell = tell_visit,
    .end = end_heats,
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
