/* A trial's figures are medians over the steps of its visits, as the race adjusts them. */
#include "harness/tuner/record.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "harness/protocol/keys.h"
#include "harness/protocol/replies.h"
#include "harness/tuner/trials.h"
#include "results/analysis/statistics.h"

#include <math.h>
#include <stdlib.h>

static const st_row_status verdict_statuses[] = {
    [ST_VERDICT_OK] = ST_STATUS_OK,
    [ST_VERDICT_OVER_BUDGET] = ST_STATUS_OVER_BUDGET,
    [ST_VERDICT_WRONG] = ST_STATUS_WRONG,
    [ST_VERDICT_UNSURE] = ST_STATUS_SKIPPED,
};

enum { SWAP_WAIT = ST_PHASE_COUNT, COMMUNICATION, FACTOR, CLOCK, WHOLE, FIGURES };

static st_status sum_up_steps(const st_tuner *tuner, st_trial *trial, st_error *error) {
    int64_t room = trial->steps.count, count = 0;
    double *values = calloc((size_t)(FIGURES * room + 1), sizeof *values);
    if (!values)
        return ST_OUT_OF_MEMORY(error);
    st_trial_row *row = &trial->row;
    for (const st_timed_step *step = trial->steps.items; step < trial->steps.items + room; step++) {
        const st_step_time *time = &step->time;
        double factor = trial->number_in_race >= 0 ? st_race_factor(tuner->race, step->visit) : 1;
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

static st_status pass_on(st_tuner *tuner, st_trial *trial, st_trial_record *record, bool ran,
                         st_error *error) {
    const st_tuner_listener *listener = &tuner->options.listener;
    if (trial->steps.count > 0)
        ST_TRY(sum_up_steps(tuner, trial, error));
    json_t *knobs = st_settings_spell_candidate(tuner->settings, &trial->key.candidate);
    st_pool scratch = {0};
    const char *candidate = st_json_print(&scratch, knobs, 0);
    json_decref(knobs);
    record->row = trial->row;
    record->row.candidate = candidate;
    record->plan = trial->plan_recorded ? NULL : trial->plan;
    trial->recorded = trial->plan_recorded = true;
    st_status status = !candidate         ? ST_OUT_OF_MEMORY(error)
                       : listener->record ? listener->record(listener->context, record, ran, error)
                                          : ST_OK;
    st_pool_release(&scratch);
    bool may_be_inherited = tuner->levels > 1 && trial->row.status == ST_STATUS_OK;
    if (st_searches(tuner) && trial->number_in_race < 0 &&
        !may_be_inherited) { /* nor visited again */
        free(trial->plan);
        trial->plan = NULL;
    }
    return status;
}

st_status st_record_trial(st_tuner *tuner, st_trial *trial, st_error *error) {
    return pass_on(tuner, trial, &(st_trial_record){0}, false, error);
}

static const json_t *times_of(const json_t *replies, int member) {
    return json_object_get(json_array_get(replies, (size_t)member), "phase_ms");
}

/* A data-parallel step takes as long as its slowest rank. `ms` gets those times. */
static bool add_steps(st_tuner *tuner, st_trial *trial, int group, const json_t *replies,
                      st_sample_row *samples, double *ms) {
    int size = tuner->options.group_size;
    for (size_t step = 0; step < json_array_size(times_of(replies, 0)); step++) {
        st_step_time slowest = {0};
        for (int member = 0; member < size; member++) {
            const json_t *entry = json_array_get(times_of(replies, member), step);
            st_step_time time =
                st_step_time_from_json(entry ? entry : json_array_get(times_of(replies, 0), step));
            slowest = st_step_ms(&time) > st_step_ms(&slowest) ? time : slowest;
            *samples = (st_sample_row){0,
                                       trial->row.id,
                                       (int64_t)group * size + member,
                                       trial->visits,
                                       (int64_t)step,
                                       time.phase_ms[ST_FORWARD],
                                       time.phase_ms[ST_BACKWARD],
                                       time.phase_ms[ST_OPTIMIZER],
                                       time.swap_wait_ms,
                                       time.communication_ms,
                                       time.clock_mhz > 0 ? time.clock_mhz : NAN,
                                       .throttled = time.throttled};
            st_sample_row_take(samples++, json_array_get(replies, (size_t)member));
        }
        ms[step] = st_step_ms(&slowest);
        if (!ST_PUSH(&tuner->pool, &trial->steps, (st_timed_step){slowest, -1}))
            return false;
    }
    trial->row.visits = ++trial->visits;
    return true;
}

/* This rank's device is not like the one that planned, or has dropped a kernel since. */
static st_status adopt_plan(st_trial *trial, const json_t *plan, st_error *error) {
    trial->row.planned_peak_bytes =
        st_json_integer_at(json_object_get(plan, "summary"), "planned_peak_bytes");
    return st_keep_plan(trial, json_object_get(plan, "file"), error);
}

/* All but the times. The first member whose verdict is not ok rules the trial out. */
static st_status add_facts(st_tuner *tuner, st_trial *trial, const json_t *replies,
                           st_error *error) {
    const json_t *first = json_array_get(replies, 0), *losses = json_object_get(first, "losses");
    if (st_key_given(first, "plan"))
        ST_TRY(adopt_plan(trial, json_object_get(first, "plan"), error));
    st_json_read_number(json_array_get(losses, json_array_size(losses) - 1), &trial->row.loss);
    trial->steps_taken = (int64_t)fmax((double)json_array_size(losses),
                                       (double)json_array_size(times_of(replies, 0)));
    for (size_t member = 0; member < json_array_size(replies); member++) {
        const json_t *reply = json_array_get(replies, member);
        if (!st_trial_row_take(&trial->row, ST_FROM_TRIAL, reply, &tuner->pool))
            return ST_OUT_OF_MEMORY(error);
        if (trial->row.status == ST_STATUS_OK && st_reply_verdict(reply) != ST_VERDICT_OK)
            ST_TRY(st_rule_out(tuner, trial, verdict_statuses[st_reply_verdict(reply)], error, "%s",
                               st_json_text_at(reply, "message")));
    }
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->visited ? listener->visited(listener->context, first, error) : ST_OK;
}

static st_status record_visit(st_pool *scratch, st_tuner *tuner, st_trial *trial, int group,
                              const st_task_outcome *outcome, st_error *error) {
    const st_error *failure = &outcome->failure;
    ST_TRY(failure->status == ST_OK ? add_facts(tuner, trial, outcome->replies, error)
                                    : st_rule_out(tuner, trial, st_status_after(failure->status),
                                                  error, "%s", failure->message));
    bool timed = trial->row.status == ST_STATUS_OK;
    int size = tuner->options.group_size;
    int64_t count = timed ? (int64_t)json_array_size(times_of(outcome->replies, 0)) : 0;
    st_sample_row *samples = ST_NEW(scratch, st_sample_row, count * size);
    double *ms = ST_NEW(scratch, double, count);
    if (!samples || !ms ||
        (timed && !add_steps(tuner, trial, group, outcome->replies, samples, ms)))
        return ST_OUT_OF_MEMORY(error);
    int32_t visit = -1;
    if (tuner->race)
        ST_TRY(st_race_tell(tuner->race, group, ms, count, &visit, error));
    for (int64_t i = 1; i <= count; i++)
        trial->steps.items[trial->steps.count - i].visit = visit;
    trial->row.rank = (int64_t)group * size;
    trial->row.attempt = tuner->options.attempt;
    trial->ran = true;
    tuner->has_result |= timed;
    return pass_on(tuner, trial, &(st_trial_record){.samples = samples, (int32_t)count * size},
                   true, error);
}

st_status st_record_visit(st_tuner *tuner, st_trial *trial, int group,
                          const st_task_outcome *outcome, st_error *error) {
    st_pool scratch = {0};
    st_status status = record_visit(&scratch, tuner, trial, group, outcome, error);
    st_pool_release(&scratch);
    return status;
}
