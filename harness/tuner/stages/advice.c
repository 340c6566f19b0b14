/* A search's last stage. A runner may keep a knob's value out of the search because it suits only
 * some users, and suggest it instead. Where a budget was missed, this plans with that value, and
 * says so if it would fit. An item is a trial that missed, and its number a knob. */
#include "harness/protocol/replies.h"
#include "harness/tuner/conclusion.h"
#include "harness/tuner/stages/stages.h"

/* Of those with, or without, more than one microbatch. NULL if there is none, or the budget was
 * met. Both are tried, since a value may save little once gradients add up. */
static st_trial *nearest_miss(const st_contest *contest, bool in_parts) {
    st_trial *nearest = NULL;
    for (int32_t i = 0; i < contest->trials.count; i++) {
        st_trial *each = contest->trials.items[i];
        if (st_fate(each) == ST_STATUS_OK)
            return NULL;
        if (each->row.status == ST_STATUS_OVER_BUDGET &&
            (each->key.candidate.values[ST_KNOB_MICROBATCHES] > 1) == in_parts &&
            (!nearest || each->row.planned_peak_bytes < nearest->row.planned_peak_bytes))
            nearest = each;
    }
    return nearest;
}

static st_status begin_advice(st_tuner *tuner, st_error *error) {
    for (int32_t i = 0;
         tuner->options.listener.advised && !tuner->was_cut_short && i < 2 * tuner->contests.count;
         i++) {
        st_trial *trial = nearest_miss(&tuner->contests.items[i / 2], i % 2);
        const st_surveyed_workload *workload = trial ? st_surveyed(tuner, trial->key.setup) : NULL;
        for (st_knob knob = 0; workload && knob < ST_KNOB_COUNT; knob++) {
            const st_space *suggested = &workload->capabilities->suggested;
            if (suggested->counts[knob] > 0 &&
                !st_space_lists(&workload->space, knob, suggested->values[knob][0]))
                ST_TRY(st_add_item(tuner, (st_item){trial, trial->key.setup, .number = (int)knob},
                                   error));
        }
    }
    return ST_OK;
}

static double value_of(const st_tuner *tuner, const st_item *item) {
    return st_surveyed(tuner, item->setup)->capabilities->suggested.values[item->number][0];
}

static st_task describe_advice(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    st_candidate candidate = item->trial->key.candidate;
    candidate.values[item->number] = value_of(tuner, item);
    st_task task = st_task_for(tuner, "plan", item->setup, &candidate, NULL,
                               item->trial->row.budget_bytes, json_object());
    task.budget_bytes = item->trial->row.budget_bytes;
    return task;
}

static st_status tell_advice(st_tuner *tuner, const st_item *item, int group,
                             const st_task_outcome *outcome, st_error *error) {
    (void)group;
    st_knob knob = (st_knob)item->number;
    st_contest *contest = &tuner->contests.items[item->trial->key.contest];
    if (outcome->failure.status != ST_OK ||
        st_reply_verdict(st_reply_of(outcome)) != ST_VERDICT_OK || contest->is_advised)
        return ST_OK;
    const char *condition = st_surveyed(tuner, item->setup)->capabilities->conditions[knob];
    const char *advice =
        st_pool_format(&tuner->pool, "only a plan with --set %s=%s would fit in %s, needing %s%s%s",
                       st_knob_name(knob), st_knob_format(knob, value_of(tuner, item)).text,
                       st_format_bytes(contest->budget_bytes).text,
                       st_format_bytes_up(st_planned_peak(outcome)).text,
                       *condition ? "; list it if " : "", condition);
    if (!advice)
        return ST_OUT_OF_MEMORY(error);
    contest->is_advised = true;
    tuner->options.listener.advised(tuner->options.listener.context, advice);
    return ST_OK;
}

static st_status end_advice(st_tuner *tuner, st_error *error) {
    return st_conclude(tuner, error);
}

const st_stage st_stage_advice = {
    .activity = "looking for what would fit",
    .begin = begin_advice,
    .describe = describe_advice,
    .tell = tell_advice,
    .end = end_advice,
};
