/* A trial's figures are medians over the steps of its visits, scaled to the race's estimate. */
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

enum { SWAP_WAIT = ST_PHASE_COUNT, COMMUNICATION, CLOCK, WHOLE, FIGURES };

/* What one visit's steps share cannot be seen in them. So in a search a lone visit counts as no
 * better than one of its steps, and as at least this unsure. */
static const double least_visit_noise = 0.01;

static st_estimate estimate_visit(double *ms, int64_t count) {
    st_estimate step = st_estimate_median(ms, count);
    for (int64_t i = 0; i < count; i++)
        ms[i] = fabs(log(ms[i] / step.median));
    double reach =
        exp(1.96 * fmax(least_visit_noise, ST_MEDIAN_TO_DEVIATION * st_median(ms, count)));
    return (st_estimate){step.median, fmin(step.low, step.median / reach),
                         fmax(step.high, step.median * reach)};
}

static st_status sum_up_steps(const st_tuner *tuner, st_trial *trial, st_error *error) {
    int64_t count = trial->steps.count;
    double *values = calloc((size_t)(FIGURES * count), sizeof *values);
    if (!values)
        return ST_OUT_OF_MEMORY(error);
    st_trial_row *row = &trial->row;
    for (int64_t step = 0; step < count; step++) {
        const st_step_time *time = &trial->steps.items[step];
        double figures[FIGURES] = {time->phase_ms[0],  time->phase_ms[1],      time->phase_ms[2],
                                   time->swap_wait_ms, time->communication_ms, time->clock_mhz,
                                   st_step_ms(time)};
        for (int i = 0; i < FIGURES; i++)
            values[i * count + step] = figures[i];
        row->throttled |= time->throttled;
    }
    double *whole = values + WHOLE * count, raw_ms = st_median(whole, count);
    st_estimate step = trial->number_in_race >= 0
                           ? st_race_step_ms(tuner->race, trial->number_in_race)
                       : st_searches(tuner) ? estimate_visit(whole, count)
                                            : st_estimate_median(whole, count);
    row->adjustment = step.median / raw_ms;
    double *parts[] = {&row->forward_ms, &row->backward_ms, &row->optimizer_ms, &row->swap_wait_ms,
                       &row->communication_ms};
    for (int i = 0; i < ST_COUNT(parts); i++)
        *parts[i] = row->adjustment * st_median(values + i * count, count);
    row->clock_mhz = st_median(values + CLOCK * count, count);
    free(values);
    row->visits = trial->visits;
    row->step_ms = step.median;
    row->step_ms_low = step.low;
    row->step_ms_high = step.high;
    row->samples_per_second = 1e3 * (double)(row->batch * row->ranks) / step.median;
    row->clock_mhz = row->clock_mhz > 0 ? row->clock_mhz : NAN;
    return ST_OK;
}

const char *st_spell_candidate(st_pool *pool, const st_tuner *tuner, const st_trial *trial) {
    json_t *knobs = st_settings_spell_candidate(tuner->settings, &trial->key.candidate);
    const char *text = st_json_print(pool, knobs, 0);
    json_decref(knobs);
    return text;
}

static st_status pass_on(st_tuner *tuner, st_trial *trial, st_trial_record *record, bool ran,
                         st_error *error) {
    const st_tuner_listener *listener = &tuner->options.listener;
    if (trial->steps.count > 0)
        ST_TRY(sum_up_steps(tuner, trial, error));
    if (trial->is_unlisted)
        return ST_OK;
    st_pool scratch = {0};
    const char *candidate = st_spell_candidate(&scratch, tuner, trial);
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

static st_step_time time_of(const json_t *replies, int member, size_t step) {
    const json_t *entry = json_array_get(times_of(replies, member), step);
    return st_step_time_from_json(entry ? entry : json_array_get(times_of(replies, 0), step));
}

/* A data-parallel step takes as long as its slowest rank. */
static st_step_time slowest_time(const json_t *replies, size_t step) {
    st_step_time slowest = {0};
    for (int member = 0; member < (int)json_array_size(replies); member++) {
        st_step_time time = time_of(replies, member, step);
        slowest = st_step_ms(&time) > st_step_ms(&slowest) ? time : slowest;
    }
    return slowest;
}

/* The last `count` of a visit's steps. */
static bool add_steps(st_tuner *tuner, st_trial *trial, int group, const json_t *replies,
                      int64_t count, st_sample_row *samples) {
    int size = tuner->options.group_size;
    size_t first = json_array_size(times_of(replies, 0)) - (size_t)count;
    for (int64_t step = 0; step < count; step++) {
        for (int member = 0; member < size; member++) {
            st_step_time time = time_of(replies, member, first + (size_t)step);
            *samples = (st_sample_row){0,
                                       trial->row.id,
                                       (int64_t)group * size + member,
                                       trial->visits,
                                       step,
                                       time.phase_ms[ST_FORWARD],
                                       time.phase_ms[ST_BACKWARD],
                                       time.phase_ms[ST_OPTIMIZER],
                                       time.swap_wait_ms,
                                       time.communication_ms,
                                       time.clock_mhz > 0 ? time.clock_mhz : NAN,
                                       .throttled = time.throttled};
            st_sample_row_take(samples++, json_array_get(replies, (size_t)member));
        }
        if (!ST_PUSH(&tuner->pool, &trial->steps, slowest_time(replies, first + (size_t)step)))
            return false;
    }
    trial->visits++;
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
    if (!samples || !ms)
        return ST_OUT_OF_MEMORY(error);
    for (int64_t step = 0; step < count; step++) {
        st_step_time time = slowest_time(outcome->replies, (size_t)step);
        ms[step] = st_step_ms(&time);
    }
    if (tuner->race)
        ST_TRY(st_race_tell(tuner->race, group, ms, count,
                            1e3 * (tuner->now_seconds - tuner->groups[group].started_seconds),
                            &count, error));
    trial->ran = true;
    if (tuner->race && timed && count == 0) /* all of it was warm-up */
        return ST_OK;
    if (timed && !add_steps(tuner, trial, group, outcome->replies, count, samples))
        return ST_OUT_OF_MEMORY(error);
    trial->row.rank = (int64_t)group * size;
    trial->row.attempt = tuner->options.attempt;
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
