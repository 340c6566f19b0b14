/* Turns an entrant and the outcomes of its visits into a row of the results. */
#include "harness/tuner/stage.h"
#include "results/analysis/statistics.h"

#include <math.h>
#include <stdlib.h>

static const st_row_status verdict_statuses[ST_VERDICT_COUNT] = {
    [ST_VERDICT_OK] = ST_STATUS_OK,
    [ST_VERDICT_OVER_BUDGET] = ST_STATUS_OVER_BUDGET,
    [ST_VERDICT_WRONG] = ST_STATUS_WRONG,
    [ST_VERDICT_UNSURE] = ST_STATUS_SKIPPED,
};

enum { SWAP_WAIT = ST_PHASE_COUNT, COMMUNICATION, FACTOR, CLOCK, WHOLE, FIGURES };

static st_status sum_up_steps(const st_tuner *tuner, st_entrant *entrant, st_error *error) {
    int64_t room = entrant->steps.count, count = 0;
    double *values = calloc((size_t)(FIGURES * room + 1), sizeof *values);
    if (!values)
        return ST_OUT_OF_MEMORY(error);
    st_trial_row *row = &entrant->row;
    for (const st_timed_step *step = entrant->steps.items; step < entrant->steps.items + room;
         step++) {
        const st_step_time *time = &step->time;
        double factor = entrant->racer >= 0 ? st_race_factor(tuner->race, step->visit) : 1;
        double figures[FIGURES] = {time->phase_ms[0],  time->phase_ms[1],      time->phase_ms[2],
                                   time->swap_wait_ms, time->communication_ms, 1,
                                   time->clock_mhz,    st_step_ms(time)};
        for (int i = 0; i < FIGURES && !isnan(factor); i++)
            values[i * room + count] = figures[i] * (i == CLOCK ? 1 : factor);
        count += !isnan(factor);
        row->throttled |= time->throttled;
    }
    double *medians[] = {&row->forward_ms,   &row->backward_ms,      &row->optimizer_ms,
                         &row->swap_wait_ms, &row->communication_ms, &row->adjustment,
                         &row->clock_mhz};
    for (int i = 0; i < ST_COUNT(medians); i++)
        *medians[i] = st_median(values + i * room, count);
    st_estimate step = st_estimate_median(values + WHOLE * room, count);
    free(values);
    row->step_ms = step.median;
    row->step_ms_low = step.low;
    row->step_ms_high = step.high;
    row->samples_per_second = 1e3 * (double)(row->batch * row->ranks) / step.median;
    row->clock_mhz = row->clock_mhz > 0 ? row->clock_mhz : NAN;
    return ST_OK;
}

static st_status pass_on(st_tuner *tuner, st_entrant *entrant, st_trial_record *record, bool ran,
                         st_error *error) {
    if (entrant->steps.count > 0)
        ST_TRY(sum_up_steps(tuner, entrant, error));
    json_t *knobs = tuner->survey.runner ? st_candidate_to_full_json(&entrant->candidate)
                                         : st_candidate_to_json(&entrant->candidate);
    char *candidate = json_dumps(knobs, 0);
    json_decref(knobs);
    if (!candidate)
        return ST_OUT_OF_MEMORY(error);
    record->row = entrant->row;
    record->row.candidate = candidate;
    record->plan = entrant->plan_recorded ? NULL : entrant->plan;
    entrant->recorded = entrant->plan_recorded = true;
    st_status status =
        tuner->options.listener.record(tuner->options.listener.context, record, ran, error);
    free(candidate);
    bool may_be_inherited = tuner->levels > 1 && entrant->row.status == ST_STATUS_OK;
    if (entrant->racer < 0 && !may_be_inherited) { /* only a racer is visited again */
        free(entrant->plan);
        entrant->plan = NULL;
    }
    return status;
}

st_status st_record_entrant(st_tuner *tuner, int32_t id, st_error *error) {
    return pass_on(tuner, &tuner->entrants.items[id], &(st_trial_record){0}, false, error);
}

/* A data-parallel step takes as long as its slowest rank. `ms` gets those times. */
static bool add_steps(st_tuner *tuner, st_entrant *entrant, int team, const st_trial_reply *trials,
                      st_sample_row *samples, double *ms) {
    int size = tuner->options.team_size;
    for (int64_t step = 0; step < trials->time_count; step++) {
        const st_step_time *slowest = &trials->times[step];
        for (int member = 0; member < size; member++) {
            const st_step_time *time =
                &trials[step < trials[member].time_count ? member : 0].times[step];
            slowest = st_step_ms(time) > st_step_ms(slowest) ? time : slowest;
            *samples++ = (st_sample_row){0,
                                         entrant->row.id,
                                         (int64_t)team * size + member,
                                         entrant->visits,
                                         step,
                                         time->phase_ms[ST_FORWARD],
                                         time->phase_ms[ST_BACKWARD],
                                         time->phase_ms[ST_OPTIMIZER],
                                         time->swap_wait_ms,
                                         time->communication_ms,
                                         time->clock_mhz > 0 ? time->clock_mhz : NAN,
                                         time->throttled};
        }
        ms[step] = st_step_ms(slowest);
        if (!ST_PUSH(&tuner->pool, &entrant->steps, (st_timed_step){*slowest, -1}))
            return false;
    }
    entrant->visits++;
    return true;
}

/* The first of a team's replies that is not ok, or NULL. */
static const st_trial_reply *find_objection(const st_tuner *tuner, const st_trial_reply *trials) {
    for (int member = 0; member < tuner->options.team_size; member++)
        if (trials[member].verdict != ST_VERDICT_OK)
            return &trials[member];
    return NULL;
}

static st_status add_facts(st_tuner *tuner, st_entrant *entrant, const st_trial_reply *trials,
                           st_error *error) {
    st_trial_row *row = &entrant->row;
    /* This rank's device is not like the one that planned, or has dropped a kernel since. */
    if (trials->plan.replanned || trials->plan.other_kernels) {
        char *plan = json_dumps(trials->plan.file, JSON_COMPACT);
        if (!plan)
            return ST_OUT_OF_MEMORY(error);
        /* Another team's task may still point to the old text, but has been sent by now. */
        free(entrant->plan);
        entrant->plan = plan;
        entrant->plan_recorded = false;
    }
    if (!tuner->survey.runner)
        row->planned_peak_bytes = trials->plan.summary.planned_peak_bytes;
    for (int member = 0; member < tuner->options.team_size; member++)
        if (trials[member].measured_peak_bytes > row->measured_peak_bytes)
            row->measured_peak_bytes = trials[member].measured_peak_bytes;
    if (!isnan(trials->gradient_tolerance)) {
        row->gradient_error = trials->gradient_error;
        row->gradient_tolerance = trials->gradient_tolerance;
    }
    if (trials->loss_count > 0)
        row->loss = trials->losses[trials->loss_count - 1];
    const st_trial_reply *objection = find_objection(tuner, trials);
    if (!objection)
        return ST_OK;
    return st_rule_out(entrant, verdict_statuses[objection->verdict],
                       st_pool_format(&tuner->pool, "%s", objection->message), error);
}

static st_status record_visit(st_pool *scratch, st_tuner *tuner, st_entrant *entrant, int team,
                              const st_task_outcome *outcome, st_error *error) {
    bool done = outcome->ending == ST_TASK_DONE;
    bool timed = done && !find_objection(tuner, outcome->trials);
    int64_t count = timed ? outcome->trials->time_count : 0;
    st_sample_row *samples = ST_NEW(scratch, st_sample_row, count * tuner->options.team_size);
    double *ms = ST_NEW(scratch, double, count);
    if (!samples || !ms ||
        (timed && !add_steps(tuner, entrant, team, outcome->trials, samples, ms)))
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(done ? add_facts(tuner, entrant, outcome->trials, error)
                : st_rule_out(entrant, st_failure_status(outcome),
                              st_pool_format(&tuner->pool, "%s", outcome->error.message), error));
    int32_t visit = -1;
    if (tuner->race)
        ST_TRY(st_race_tell(tuner->race, team, ms, count, &visit, error));
    for (int64_t i = 1; i <= count; i++)
        entrant->steps.items[entrant->steps.count - i].visit = visit;
    entrant->row.rank = (int64_t)team * tuner->options.team_size;
    entrant->row.attempt = tuner->options.attempt;
    entrant->ran = true;
    tuner->has_result |= entrant->row.status == ST_STATUS_OK;
    st_trial_record record = {.samples = samples,
                              .sample_count = (int32_t)count * tuner->options.team_size};
    return pass_on(tuner, entrant, &record, true, error);
}

st_status st_record_visit(st_tuner *tuner, int32_t id, int team, const st_task_outcome *outcome,
                          st_error *error) {
    st_entrant *entrant = &tuner->entrants.items[id];
    st_pool scratch = {0};
    st_status status = record_visit(&scratch, tuner, entrant, team, outcome, error);
    st_pool_release(&scratch);
    return status;
}

static st_status explain_untried(st_tuner *tuner, st_entrant *entrant, const char *reason,
                                 st_error *error) {
    st_standing standing =
        entrant->racer >= 0 ? st_race_standing(tuner->race, entrant->racer) : (st_standing){0};
    if (standing.passed_over)
        reason = st_pool_format(&tuner->pool, "predicted to take %.3g ms a step, too slow to win",
                                standing.predicted_ms);
    else if (!reason)
        reason = "the search went another way";
    return st_rule_out(entrant, ST_STATUS_SKIPPED, reason, error);
}

st_status st_conclude(st_tuner *tuner, const char *reason, st_error *error) {
    if (tuner->race)
        ST_TRY(st_race_conclude(tuner->race, error));
    for (int32_t id = 0; id < tuner->entrants.count; id++) {
        st_entrant *entrant = &tuner->entrants.items[id];
        if (st_is_unused(entrant))
            continue;
        if (!entrant->ran && entrant->row.status == ST_STATUS_OK)
            ST_TRY(explain_untried(tuner, entrant, reason, error));
        if (entrant->racer >= 0) {
            st_standing standing = st_race_standing(tuner->race, entrant->racer);
            entrant->row.finalist = standing.finalist;
            entrant->row.tied = standing.tied;
        }
        if (!entrant->recorded || entrant->racer >= 0)
            ST_TRY(st_record_entrant(tuner, id, error));
    }
    return st_record_heirs(tuner, error);
}
