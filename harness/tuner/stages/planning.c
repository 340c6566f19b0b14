/* The stage that plans a wave, and admits the trials that are worth timing. The solver takes
 * seconds where the other strategies take milliseconds, so its candidates come last, and only where
 * they can gain something. */
#include "core/base/hash.h"
#include "core/text/json.h"
#include "harness/protocol/replies.h"
#include "harness/tuner/proposers/proposers.h"
#include "harness/tuner/record.h"
#include "harness/tuner/stages/stages.h"
#include "harness/tuner/time_limit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
    if (st_searches(tuner) && !st_suits_solver(tuner, &trial->key))
        return "the solver gets these knobs only if --set lists them";
    return NULL;
}

static st_status add_items(st_tuner *tuner, bool of_solver, st_error *error) {
    for (int32_t i = 0; i < tuner->wave.count; i++) {
        st_trial *trial = tuner->wave.items[i];
        if (trial->progress != ST_PROPOSED || st_uses_solver(trial) != of_solver)
            continue;
        const char *objection =
            of_solver && !trial->ran && !trial->is_unlisted ? why_not_solve(tuner, trial) : NULL;
        if (objection)
            trial->progress = ST_PLANNED;
        ST_TRY(objection ? st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error, "%s", objection)
                         : st_add_item(tuner, (st_item){.trial = trial}, error));
    }
    return ST_OK;
}

static bool is_baseline(const st_tuner *tuner, const st_trial *trial) {
    for (int kind = 0; kind < ST_BASELINE_COUNT; kind++)
        if (tuner->contests.items[trial->key.contest].baselines[kind] == trial)
            return true;
    return false;
}

/* Planning may be paused, and the baselines are the likeliest to give every budget an answer. */
static void put_baselines_first(st_tuner *tuner) {
    st_item *items = tuner->items.items;
    for (int32_t i = 0, first = 0; i < tuner->items.count; i++) {
        st_item item = items[i];
        if (!is_baseline(tuner, item.trial))
            continue;
        memmove(items + first + 1, items + first, (size_t)(i - first) * sizeof item);
        items[first++] = item;
    }
}

/* The stage is gone through twice if the wave has candidates of both kinds. */
static st_status begin_plan(st_tuner *tuner, st_error *error) {
    st_planning *planning = &tuner->planning;
    if (!planning->is_on)
        *planning =
            (st_planning){.is_on = true,
                          .is_last = planning->is_last,
                          .wave_seconds = tuner->now_seconds,
                          .first_seconds = fmin(planning->first_seconds, tuner->now_seconds)};
    ST_TRY(add_items(tuner, false, error));
    if (tuner->settings->time_limit_seconds > 0)
        put_baselines_first(tuner);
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
    tuner->planning.has_fit |= trial->row.status == ST_STATUS_OK;
    const st_tuner_listener *listener = &tuner->options.listener;
    return listener->planned ? listener->planned(listener->context, reply, error) : ST_OK;
}

static st_status tell_plan(st_tuner *tuner, const st_item *item, int group,
                           const st_task_outcome *outcome, st_error *error) {
    (void)group;
    const st_error *failure = &outcome->failure;
    if (failure->status == ST_GROUP_BROKEN && tuner->planning.is_called_off)
        return ST_OK;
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

/* Under the trial's budget or a smaller one; for an unlisted trial, anywhere. */
static const st_trial *find_original(const st_tuner *tuner, const st_trial *trial) {
    const st_contest *contests = tuner->contests.items;
    const st_trial *original = NULL;
    int32_t c = trial->key.contest;
    while (trial->is_unlisted && contests[c].larger >= 0)
        c = contests[c].larger;
    for (; c >= 0 && !original; c = contests[c].smaller)
        original = st_map_find(&contests[c].programs, &trial->program, sizeof trial->program);
    return original || !trial->is_unlisted
               ? original
               : st_map_find(&tuner->unlisted_programs, &trial->program, sizeof trial->program);
}

/* The plan without a budget says nothing if it had to swap after all, or fits the budget. One that
 * has only been planned may yet take more when it runs, as its twin in the search did. */
static st_status vet_unbudgeted(st_tuner *tuner, st_trial *trial, const st_trial *twin,
                                st_error *error) {
    int64_t bytes = twin ? st_held_bytes(tuner, twin) : trial->row.planned_peak_bytes;
    st_contest *contest = &tuner->contests.items[trial->key.contest];
    contest->is_unbound = bytes <= contest->budget_bytes;
    if (contest->is_unbound)
        return st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error, "it fits the budget");
    if (trial->row.swapped_bytes == 0)
        return ST_OK;
    trial->row.planned_peak_bytes = -1;
    trial->row.predicted_ms = NAN;
    return st_rule_out(tuner, trial, ST_STATUS_OVER_BUDGET, error,
                       "it needs more than the %s that are free",
                       st_format_bytes(trial->row.budget_bytes).text);
}

/* Whether it is unlisted, and has room for what its original took beyond the budget when it ran. */
static bool outgrows_original(const st_trial *trial) {
    return trial->is_unlisted && trial->original &&
           trial->original->row.status == ST_STATUS_OVER_BUDGET &&
           trial->original->row.budget_bytes < trial->row.budget_bytes;
}

/* The first with each program stands for the others. Masks are data, so models that differ only in
 * them share a program, and are told apart here. */
static st_status admit(st_tuner *tuner, st_trial *trial, st_error *error) {
    st_contest *contest = &tuner->contests.items[trial->key.contest];
    ST_TRY(st_note_model(tuner, trial, error));
    trial->program =
        st_hash_integer(st_hash_integer(trial->program, trial->key.setup), trial->model);
    trial->original = trial->ran ? NULL : find_original(tuner, trial);
    if (trial == contest->baselines[ST_BASELINE_NO_BUDGET])
        ST_TRY(vet_unbudgeted(tuner, trial, trial->original, error));
    bool is_out = trial->is_unlisted && trial->row.status != ST_STATUS_OK;
    if (is_out || outgrows_original(trial))
        trial->original = NULL;
    if (is_out)
        return ST_OK;
    if (trial->original) {
        trial->progress = ST_ADMITTED;
        trial->row.duplicate_of = trial->original->row.id;
        if (!ST_PUSH(&tuner->pool, &tuner->duplicates, trial))
            return ST_OUT_OF_MEMORY(error);
        return st_rule_out(tuner, trial, ST_STATUS_DUPLICATE, error, "same program as trial %lld",
                           (long long)trial->row.duplicate_of);
    }
    if (!trial->ran && st_is_poor_seed(tuner, trial))
        return st_rule_out(tuner, trial, ST_STATUS_SKIPPED, error,
                           "other seeds gave plans that are predicted to be better");
    trial->progress = ST_ADMITTED;
    tuner->has_admitted = true;
    if (!st_map_store(&tuner->pool,
                      trial->is_unlisted ? &tuner->unlisted_programs : &contest->programs,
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
    if (a->is_unlisted != b->is_unlisted)
        return a->is_unlisted - b->is_unlisted;
    if (a->is_unlisted && a->key.setup != b->key.setup) /* so that runners seldom change */
        return a->key.setup - b->key.setup;
    if (a->row.budget_bytes != b->row.budget_bytes)
        return a->row.budget_bytes < b->row.budget_bytes ? -1 : 1;
    return (a->row.id > b->row.id) - (a->row.id < b->row.id);
}

/* Whether any of the wave is still to be planned before it is timed. */
static bool has_another_pass(const st_tuner *tuner) {
    for (int32_t i = 0; !tuner->planning.is_paused && i < tuner->wave.count; i++)
        if (tuner->wave.items[i]->progress == ST_PROPOSED &&
            !(st_uses_solver(tuner->wave.items[i]) && st_solver_must_wait(tuner)))
            return true;
    return false;
}

static st_status end_plan(st_tuner *tuner, st_error *error) {
    ST_TRY(st_advance_baselines(tuner, error));
    if (has_another_pass(tuner)) {
        tuner->next_stage = &st_stage_plan;
        return ST_OK;
    }
    st_trial **wave = tuner->wave.items;
    int32_t count = tuner->wave.count;
    tuner->planning.is_on = tuner->planning.is_called_off = false;
    tuner->wave.count = tuner->admitted.count = tuner->duplicates.count = 0;
    qsort(wave, (size_t)count, sizeof(st_trial *), by_precedence);
    for (int32_t i = 0; i < count; i++)
        if (wave[i]->ran ||
            (wave[i]->progress == ST_PLANNED && wave[i]->row.status == ST_STATUS_OK))
            ST_TRY(admit(tuner, wave[i], error));
    for (int32_t i = 0; i < count; i++) {
        if (wave[i]->progress == ST_PROPOSED)
            wave[tuner->wave.count++] = wave[i];
        else if (tuner->has_admitted && !wave[i]->ran && wave[i]->row.status != ST_STATUS_OK)
            ST_TRY(st_record_trial(tuner, wave[i], error));
    }
    return ST_OK;
}

const st_stage st_stage_plan = {
    .activity = "planning",
    .begin = begin_plan,
    .describe = describe_plan,
    .tell = tell_plan,
    .end = end_plan,
};
