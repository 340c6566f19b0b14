/* `plan` and `run` never switch candidates to meet a budget. If theirs misses it, this stage plans
 * the same model with all that saves memory, to tell the user what the smallest plan would need. */
#include "core/text/json.h"
#include "harness/tuner/stages/stages.h"
#include "strategies/step/microbatch/microbatch.h"

enum { CANDIDATE_TEXT_BYTES = 512 };

static st_space thrifty_space(const st_tuner *tuner) {
    const st_capabilities *capabilities = tuner->survey.workloads->capabilities;
    st_candidate own = tuner->trials.items[0]->key.candidate, usual = st_candidate_default();
    st_space space = capabilities->searched;
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++) {
        double thriftiest = st_knob_thriftiest(knob);
        st_knob_class class = st_knob_class_of(knob);
        if (class == ST_CLASS_ROUNDING || class == ST_CLASS_LOSSY ||
            (class == ST_CLASS_SHARDING && !st_can_shard(tuner, 0)))
            st_space_fix(&space, knob, own.values[knob]);
        else if (thriftiest != ST_TRY_EACH && st_capabilities_allow(capabilities, knob, thriftiest))
            st_space_fix(&space, knob, thriftiest);
        else if (thriftiest != ST_TRY_EACH || space.counts[knob] == 0)
            st_space_fix(&space, knob, usual.values[knob]);
    }
    /* As many microbatches as the batch allows, and one, since a model may allow no more. */
    st_space_fix(&space, ST_KNOB_MICROBATCHES, 1);
    for (int64_t count = 1;
         (count = st_more_microbatches(tuner->survey.setups->batch, count)) > 0;) {
        if (!st_capabilities_allow(capabilities, ST_KNOB_MICROBATCHES, (double)count))
            continue;
        space.counts[ST_KNOB_MICROBATCHES] = 2;
        space.values[ST_KNOB_MICROBATCHES][1] = (double)count;
    }
    return space;
}

static st_candidate candidate_of(const st_tuner *tuner, int number) {
    st_space space = thrifty_space(tuner);
    return st_space_at(&space, number);
}

/* The solver is left out, for being slow. */
static st_status begin_smallest(st_tuner *tuner, st_error *error) {
    const st_trial *trial = tuner->trials.items[0];
    const st_trial_row *row = &trial->row;
    if (row->status != ST_STATUS_OVER_BUDGET)
        return ST_OK;
    tuner->miss = (st_miss){row->budget_bytes,
                            row->planned_peak_bytes,
                            row->lower_bound_bytes,
                            trial->persistent_bytes,
                            trial->key.candidate,
                            trial->key.candidate,
                            false,
                            st_offers_sharding(tuner, 0) ? st_step_ranks(tuner) : 0};
    st_space space = thrifty_space(tuner);
    for (int i = 0; i < st_space_size(&space); i++)
        if (st_space_at(&space, i).values[ST_KNOB_CHECKPOINT] != ST_CHECKPOINT_SOLVER)
            ST_TRY(st_add_item(tuner, (st_item){.number = i}, error));
    return ST_OK;
}

static st_task describe_smallest(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    st_candidate candidate = candidate_of(tuner, item->number);
    return st_task_for(tuner, "plan", 0, &candidate, NULL, tuner->miss.budget_bytes, json_object());
}

static st_status tell_smallest(st_tuner *tuner, const st_item *item, int group,
                               const st_task_outcome *outcome, st_error *error) {
    (void)group, (void)error;
    if (outcome->failure.status == ST_OK && st_planned_peak(outcome) < tuner->miss.smallest_bytes) {
        tuner->miss.smallest_bytes = st_planned_peak(outcome);
        tuner->miss.smallest = candidate_of(tuner, item->number);
        tuner->miss.persistent_bytes = st_json_integer_at(
            json_object_get(st_reply_of(outcome), "summary"), "persistent_bytes");
    }
    return ST_OK;
}

static st_status end_smallest(st_tuner *tuner, st_error *error) {
    const st_trial *trial = tuner->trials.items[0];
    const st_miss *miss = &tuner->miss;
    if (trial->row.status != ST_STATUS_OVER_BUDGET)
        return ST_OK;
    st_label budget = st_format_bytes(miss->budget_bytes);
    const char *origin = tuner->settings->budgets.items[0].kind != ST_BUDGET_DEFAULT ? ""
                         : miss->budget_bytes == tuner->options.plan_budget_bytes
                             ? ", the plan's own budget"
                             : " of free memory";
    char candidate[CANDIDATE_TEXT_BYTES];
    st_candidate_format(&trial->key.candidate, candidate, sizeof candidate);
    if (miss->smallest_bytes == trial->row.planned_peak_bytes)
        st_error_set(error, ST_NO_FIT, "no plan fits in %s%s", budget.text, origin);
    else
        st_error_set(error, ST_NO_FIT, "%s does not fit in %s%s: it %s", candidate, budget.text,
                     origin, trial->row.message);
    st_candidate_format(&miss->smallest, candidate, sizeof candidate);
    st_error_set(error, ST_NO_FIT, "%s; the smallest plan, %s, needs %s", error->message, candidate,
                 st_format_bytes_up(miss->smallest_bytes).text);
    return st_miss_explain(miss, error);
}

const st_stage st_stage_smallest = {
    .activity = "looking for what would fit",
    .begin = begin_smallest,
    .describe = describe_smallest,
    .tell = tell_smallest,
    .end = end_smallest,
};
