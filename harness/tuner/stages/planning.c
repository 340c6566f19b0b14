/* The stage that plans a wave, and admits the trials that are worth timing. The solver takes
 * seconds where the other strategies take milliseconds, so its candidates come last, and only where
 * they can gain something. */
#include "core/base/hash.h"
#include "core/text/json.h"
#include "harness/protocol/replies.h"
#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/record.h"
#include "harness/tuner/stages/stages.h"

#include <math.h>
#include <stdlib.h>

/* NULL if it should be solved. */
static const char *why_not_solve(const st_tuner *tuner, const st_trial *trial) {
    st_trial_key key = trial->key;
    key.candidate.values[ST_KNOB_CHECKPOINT] = ST_CHECKPOINT_NONE;
    const st_trial *twin = st_trial_find(tuner, &key);
    const st_trial_row *plain = twin && twin->row.planned_peak_bytes >= 0 ? &twin->row : NULL;
    if (plain && plain->lower_bound_bytes > plain->budget_bytes)
        return "no plan can exist with its other knobs";
    if (plain && plain->planned_peak_bytes <= plain->budget_bytes && plain->swapped_bytes == 0 &&
        tuner->settings->objective != ST_OBJECTIVE_MEMORY)
        return "it fits without checkpoints, so there is nothing to solve";
    const st_space *usual = &st_surveyed(tuner, key.setup)->capabilities->with_solver;
    for (st_knob knob = 0; st_searches(tuner) && knob < ST_KNOB_COUNT; knob++)
        if (usual->counts[knob] > 0 && !st_is_listed(tuner, key.setup, knob) &&
            !st_space_lists(usual, knob, trial->key.candidate.values[knob]))
            return "the solver gets these knobs only if --set lists them";
    return NULL;
}

static st_status add_items(st_tuner *tuner, bool of_solver, st_error *error) {
    for (int32_t i = 0; i < tuner->wave.count; i++) {
        st_trial *trial = tuner->wave.items[i];
        if (trial->progress != ST_PROPOSED || st_uses_solver(trial) != of_solver)
            continue;
        const char *objection = of_solver && !trial->ran ? why_not_solve(tuner, trial) : NULL;
        if (objection)
            trial->progress = ST_PLANNED;
        ST_TRY(objection ? st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error, "%s", objection)
                         : st_add_item(tuner, (st_item){.trial = trial}, error));
    }
    return ST_OK;
}

/* The stage is gone through twice if the wave has candidates of both kinds. */
static st_status begin_plan(st_tuner *tuner, st_error *error) {
    ST_TRY(add_items(tuner, false, error));
    return tuner->items.count > 0 ? ST_OK : add_items(tuner, true, error);
}

/* Asked to fit in one byte, the planner goes as low as it can. Costs that are measured on the
 * device differ between runners, so only this request asks for them, and all who run the plan get
 * its file. */
static st_task describe_plan(const st_tuner *tuner, const st_item *item, int group) {
    (void)group;
    const st_trial *trial = item->trial;
    int64_t budget = trial->row.budget_bytes;
    bool measures =
        st_uses_solver(trial) && !trial->ran && (tuner->settings->command & ST_FOR_TIMING);
    st_task task = st_task_for(tuner, "plan", trial->key.setup, &trial->key.candidate, trial->plan,
                               tuner->settings->objective == ST_OBJECTIVE_MEMORY ? 1 : budget,
                               json_pack("{sb}", "measure_costs", measures));
    task.budget_bytes = budget;
    return task;
}

static double or_zero(double value) {
    return isnan(value) ? 0 : value;
}

static st_status take_plan(st_tuner *tuner, st_trial *trial, const json_t *reply, st_error *error) {
    const json_t *summary = json_object_get(reply, "summary");
    trial->program = (uint64_t)st_json_integer_at(reply, "program");
    trial->is_exact = st_json_flag_at(reply, "exact");
    trial->persistent_bytes = st_json_integer_at(summary, "persistent_bytes");
    trial->memory_ms = or_zero(st_json_number_at(summary, "predicted_memory_ms"));
    trial->swap_ms = or_zero(st_json_number_at(summary, "predicted_swap_ms"));
    trial->overhead_share = or_zero(st_json_number_at(summary, "predicted_overhead_ms") /
                                    st_json_number_at(summary, "predicted_step_ms"));
    if (trial->ran)
        return ST_OK;
    if (tuner->options.plan_file) /* only the runner knows what a file comes to */
        ST_TRY(st_candidate_from_json(json_object_get(reply, "candidate"), &trial->key.candidate,
                                      error));
    ST_TRY(st_keep_plan(trial, json_object_get(reply, "file"), error));
    trial->row.parameters = st_json_integer_at(summary, "trained_parameters");
    if (!st_trial_row_take(&trial->row, ST_FROM_PLAN, summary, &tuner->pool))
        return ST_OUT_OF_MEMORY(error);
    if (st_reply_verdict(reply) != ST_VERDICT_OK)
        ST_TRY(st_rule_out(tuner, trial, ST_STATUS_OVER_BUDGET, error, "%s",
                           st_json_text_at(reply, "message")));
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->planned ? listener->planned(listener->context, reply, error) : ST_OK;
}

static st_status tell_plan(st_tuner *tuner, const st_item *item, int group,
                           const st_task_outcome *outcome, st_error *error) {
    (void)group;
    const st_error *failure = &outcome->failure;
    item->trial->progress = ST_PLANNED;
    if (failure->status == ST_OK)
        return take_plan(tuner, item->trial, st_reply_of(outcome), error);
    if (!st_searches(tuner))
        return (*error = *failure).status;
    if (item->trial->ran)
        return ST_OK;
    return st_rule_out(tuner, item->trial, st_status_after(failure->status), error, "%s%s",
                       failure->status == ST_RULED_OUT ? "" : "while planning: ", failure->message);
}

/* Under the trial's budget or a smaller one. */
static const st_trial *find_original(const st_tuner *tuner, const st_trial *trial) {
    const st_trial *original = NULL;
    for (int32_t c = trial->key.contest; c >= 0 && !original; c = tuner->contests.items[c].smaller)
        original =
            st_map_find(&tuner->contests.items[c].programs, &trial->program, sizeof trial->program);
    return original;
}

/* The first with each program stands for the others. Masks are data, so models that differ only in
 * them share a program, and are told apart here. */
static st_status admit(st_tuner *tuner, st_trial *trial, st_error *error) {
    ST_TRY(st_note_model(tuner, trial, error));
    trial->program =
        st_hash_integer(st_hash_integer(trial->program, trial->key.setup), trial->model);
    trial->original = trial->ran ? NULL : find_original(tuner, trial);
    if (trial->original) {
        trial->progress = ST_ADMITTED;
        trial->row.duplicate_of = trial->original->row.id;
        return st_rule_out(tuner, trial, ST_STATUS_DUPLICATE, error, "same program as trial %lld",
                           (long long)trial->row.duplicate_of);
    }
    if (!trial->ran && st_is_poor_seed(tuner, trial))
        return st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error,
                           "other seeds gave plans that are predicted to be better");
    trial->progress = ST_ADMITTED;
    tuner->has_admitted = true;
    if (!st_map_store(&tuner->pool, &tuner->contests.items[trial->key.contest].programs,
                      &trial->program, sizeof trial->program, trial) ||
        (trial->row.status == ST_STATUS_OK && !ST_PUSH(&tuner->pool, &tuner->admitted, trial)))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

/* The originals are those that ran in an earlier attempt, and then those of the smallest budget. */
static int by_precedence(const void *left, const void *right) {
    const st_trial *a = *(st_trial *const *)left, *b = *(st_trial *const *)right;
    if (a->ran != b->ran)
        return b->ran - a->ran;
    if (a->row.budget_bytes != b->row.budget_bytes)
        return a->row.budget_bytes < b->row.budget_bytes ? -1 : 1;
    return (a->row.id > b->row.id) - (a->row.id < b->row.id);
}

static st_status end_plan(st_tuner *tuner, st_error *error) {
    st_trial **wave = tuner->wave.items;
    int32_t count = tuner->wave.count;
    for (int32_t i = 0; i < count; i++)
        if (wave[i]->progress == ST_PROPOSED)
            tuner->next_stage = &st_stage_plan;
    if (tuner->next_stage)
        return ST_OK;
    tuner->wave.count = tuner->admitted.count = 0;
    qsort(wave, (size_t)count, sizeof(st_trial *), by_precedence);
    for (int32_t i = 0; i < count; i++)
        if (wave[i]->ran || wave[i]->row.status == ST_STATUS_OK)
            ST_TRY(admit(tuner, wave[i], error));
    for (int32_t i = 0; tuner->has_admitted && i < count; i++)
        if (!wave[i]->ran && wave[i]->row.status != ST_STATUS_OK)
            ST_TRY(st_record_trial(tuner, wave[i], error));
    return ST_OK;
}

const st_stage st_stage_plan = {
    .activity = "planning",
    .begin = begin_plan,
    .describe = describe_plan,
    .tell = tell_plan,
    .end = end_plan,
};
