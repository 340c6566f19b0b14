/* Hands out the items of one stage after another, and retries those that nothing can do without. */
#include "harness/tuner/tuner.h"

#include "harness/tuner/conclusion.h"
#include "harness/tuner/stages/stages.h"
#include "harness/tuner/time_limit.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_ATTEMPTS = 3 };

/* Preparing is not a trial, so a very short limit on trials must not prevent it. */
#define LEAST_PREPARATION_SECONDS 5.0

/* The stages of each kind of tuning. Those that time a wave go back to planning if there is
 * another. */
#define PLANNING &st_stage_open, &st_stage_budgets, &st_stage_plan
#define REFERENCE &st_stage_choose_reference, &st_stage_reference
static const st_stage *const of_race[] = {PLANNING,          REFERENCE,       &st_stage_probe,
                                          &st_stage_quality, &st_stage_heats, &st_stage_final,
                                          &st_stage_advice,  &st_stage_done};
static const st_stage *const of_exhaustive[] = {
    PLANNING,         REFERENCE,     &st_stage_probe, &st_stage_quality, &st_stage_exhaustive,
    &st_stage_advice, &st_stage_done};
static const st_stage *const of_run[] = {
    PLANNING, &st_stage_smallest, REFERENCE, &st_stage_exhaustive, &st_stage_probe, &st_stage_done};
static const st_stage *const of_plan[] = {PLANNING, &st_stage_smallest, &st_stage_done};

bool st_tuner_finished(const st_tuner *tuner) {
    return *tuner->stage == &st_stage_done;
}

bool st_tuner_was_cut_short(const st_tuner *tuner) {
    return tuner->was_cut_short;
}

const st_miss *st_tuner_miss(const st_tuner *tuner) {
    return &tuner->miss;
}

static int32_t task_count(const st_tuner *tuner) {
    bool each = (*tuner->stage)->where == ST_ON_EVERY_GROUP;
    return tuner->items.count * (each ? tuner->options.group_count : 1);
}

static st_status go_to(st_tuner *tuner, const st_stage *stage, st_error *error) {
    for (tuner->stage = tuner->stages; *tuner->stage != stage;)
        tuner->stage++;
    tuner->items.count = tuner->next_item = tuner->items_done = 0;
    tuner->next_stage = NULL;
    for (int group = 0; group < tuner->options.group_count; group++)
        tuner->groups[group] = (st_group_state){0};
    return stage->begin ? stage->begin(tuner, error) : ST_OK;
}

static bool stage_is_over(const st_tuner *tuner) {
    return (*tuner->stage)->offer ? st_race_is_over(tuner->race)
                                  : tuner->items_done == task_count(tuner);
}

static st_status advance(st_tuner *tuner, bool *moved_on, st_error *error) {
    while (!st_tuner_finished(tuner) && stage_is_over(tuner)) {
        *moved_on = true;
        if ((*tuner->stage)->end)
            ST_TRY((*tuner->stage)->end(tuner, error));
        ST_TRY(go_to(tuner, tuner->next_stage ? tuner->next_stage : tuner->stage[1], error));
    }
    return ST_OK;
}

st_status st_tuner_create(const st_tuner_options *options, st_tuner **tuner, st_error *error) {
    st_tuner *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    const st_settings *settings = made->settings = st_run_settings(options->workloads);
    made->options = *options;
    made->reference_seconds = made->planning.first_seconds = NAN;
    made->stages = st_searches(made)
                       ? (settings->search == ST_SEARCH_RACE ? of_race : of_exhaustive)
                       : (settings->command == ST_FOR_RUN ? of_run : of_plan);
    made->groups = ST_NEW(&made->pool, st_group_state, options->group_count);
    made->setups = ST_NEW(&made->pool, st_setup_state, options->workloads->setups.count);
    st_status status =
        made->groups && made->setups ? go_to(made, &st_stage_open, error) : ST_OUT_OF_MEMORY(error);
    if (status == ST_OK)
        *tuner = made;
    else
        st_tuner_destroy(made);
    return status;
}

void st_tuner_destroy(st_tuner *tuner) {
    if (!tuner)
        return;
    for (int i = 0; tuner->setups && i < tuner->options.workloads->setups.count * ST_CHECK_KINDS;
         i++) {
        st_reference *reference = &tuner->setups[i / ST_CHECK_KINDS].references[i % ST_CHECK_KINDS];
        for (int run = 0; run < ST_REFERENCE_RUNS; run++)
            json_decref(reference->runs[run]);
        json_decref(reference->check);
    }
    for (int32_t i = 0; i < tuner->trials.count; i++)
        free(tuner->trials.items[i]->plan);
    for (int32_t i = 0; i < tuner->unlisted.count; i++)
        free(tuner->unlisted.items[i]->plan);
    st_race_destroy(tuner->race);
    st_pool_release(&tuner->pool);
    free(tuner);
}

static bool take_item(st_tuner *tuner, int group, st_task *task) {
    const st_stage *stage = *tuner->stage;
    st_group_state *state = &tuner->groups[group];
    if (stage->offer)
        return stage->offer(tuner, group, &state->item, task);
    int32_t *next = stage->where == ST_ON_EVERY_GROUP ? &state->next_item : &tuner->next_item;
    if (*next == tuner->items.count || (stage->where == ST_ON_ALL_TOGETHER && group != 0))
        return false;
    state->item = tuner->items.items[(*next)++];
    state->item.attempt += state->attempt;
    *task = stage->describe(tuner, &state->item, group);
    return true;
}

static bool times_trials(const st_stage *stage) {
    return stage->offer || stage == &st_stage_exhaustive;
}

/* A retry has no limit, in case the first attempt was honestly slow. Nor has training for quality,
 * which is many trials long. */
static double time_limit(const st_tuner *tuner, const st_item *item) {
    double limit = tuner->settings->trial_timeout_seconds;
    if (limit == 0 || item->attempt > 0 || *tuner->stage == &st_stage_quality)
        return 0;
    return times_trials(*tuner->stage) ? limit : fmax(limit, LEAST_PREPARATION_SECONDS);
}

st_status st_tuner_ask(st_tuner *tuner, int group, double now_seconds, st_task *task,
                       bool *has_task, st_error *error) {
    st_group_state *state = &tuner->groups[group];
    *has_task = !st_tuner_finished(tuner) && !state->busy && take_item(tuner, group, task);
    if (!*has_task)
        return ST_OK;
    task->timeout_seconds = time_limit(tuner, &state->item);
    state->busy = true;
    state->started_seconds = now_seconds;
    return task->request || *tuner->stage == &st_stage_open ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status retry(st_tuner *tuner, int group, const st_error *failure, st_error *error) {
    const st_stage *stage = *tuner->stage;
    st_group_state *state = &tuner->groups[group];
    if (++state->item.attempt == MAX_ATTEMPTS)
        return ST_FAIL(error, failure->status, "%s failed %d times, last on rank %d: %s",
                       stage->activity, MAX_ATTEMPTS, group * tuner->options.group_size,
                       failure->message);
    if (stage->where == ST_ON_EVERY_GROUP) {
        state->attempt = state->item.attempt;
        state->next_item--;
        return ST_OK;
    }
    tuner->items_done++;
    return st_add_item(tuner, state->item, error);
}

st_status st_tuner_tell(st_tuner *tuner, int group, const st_task_outcome *outcome,
                        double now_seconds, st_error *error) {
    const st_stage *stage = *tuner->stage;
    st_group_state *state = &tuner->groups[group];
    st_status failure = outcome->failure.status;
    state->busy = false;
    tuner->now_seconds = now_seconds;
    /* Only a search has enough to lose to be worth another try. */
    if (stage->essential && st_exit_status(failure) == ST_FAILED && st_searches(tuner))
        return retry(tuner, group, &outcome->failure, error);
    bool is_unlisted = state->item.trial && state->item.trial->is_unlisted;
    if ((failure == ST_BAD_INPUT && !is_unlisted) || (failure != ST_OK && stage->essential))
        return (*error = outcome->failure).status;
    ST_TRY(stage->tell(tuner, &state->item, group, outcome, error));
    double seconds = now_seconds - state->started_seconds;
    if (stage == &st_stage_reference)
        tuner->reference_seconds = fmin(tuner->reference_seconds, seconds);
    if (times_trials(stage) && state->item.trial->row.status == ST_STATUS_OK) {
        tuner->visit_seconds += seconds;
        tuner->timed_visits++;
    }
    state->attempt = 0;
    tuner->items_done++;
    return advance(tuner, &(bool){0}, error);
}

static void mind_planning(st_tuner *tuner, bool *moved_on) {
    st_planning *planning = &tuner->planning;
    if (st_planning_must_pause(tuner)) {
        tuner->items.count = tuner->next_item;
        planning->is_paused = true;
    }
    if (!planning->is_called_off && st_planning_must_stop(tuner))
        planning->is_called_off = *moved_on = true;
}

st_status st_tuner_tick(st_tuner *tuner, double now_seconds, bool *moved_on, st_error *error) {
    tuner->now_seconds = now_seconds;
    *moved_on = false;
    if (st_tuner_finished(tuner))
        return ST_OK;
    bool is_searching = *tuner->stage != &st_stage_final && *tuner->stage != &st_stage_advice;
    if (st_time_is_up(tuner)) {
        tuner->was_cut_short |= *tuner->stage != &st_stage_advice;
        ST_TRY(go_to(tuner, &st_stage_done, error));
        return st_conclude(tuner, error);
    }
    if (is_searching && !tuner->hurried && st_search_must_stop(tuner) &&
        tuner->contests.count > 0) {
        tuner->hurried = *moved_on = true;
        if (tuner->race)
            st_race_hurry(tuner->race);
    }
    mind_planning(tuner, moved_on);
    return advance(tuner, moved_on, error);
}

bool st_tuner_calls_off(const st_tuner *tuner) {
    return tuner->planning.is_called_off;
}

double st_tuner_slowdown(const st_tuner *tuner, int group, bool *slow) {
    *slow = false;
    return tuner->race ? st_race_slowdown(tuner->race, group, slow) : NAN;
}

const char *st_tuner_activity(const st_tuner *tuner) {
    return (*tuner->stage)->activity;
}

/* Until a trial has ended, the best guess is that each of its steps takes a reference run. */
static double seconds_left(const st_tuner *tuner, double now_seconds) {
    const st_tuner_options *options = &tuner->options;
    double each = tuner->timed_visits
                      ? tuner->visit_seconds / tuner->timed_visits
                      : tuner->reference_seconds *
                            (double)(st_settings_steps(tuner->settings) + ST_DEFAULT_WARMUP);
    double soonest = INFINITY, latest = 0;
    for (int group = 0; group < options->group_count; group++) {
        const st_group_state *state = &tuner->groups[group];
        double left = state->busy ? fmax(0, state->started_seconds + each - now_seconds) : 0;
        soonest = fmin(soonest, left);
        latest = fmax(latest, left);
    }
    double rounds = ceil((double)(tuner->items.count - tuner->next_item) / options->group_count);
    return fmax(latest, soonest + rounds * each);
}

/* A race cannot know how many rounds will follow, so it counts the present ones. */
st_tuner_progress st_tuner_get_progress(const st_tuner *tuner, double now_seconds) {
    st_tuner_progress progress = {tuner->items_done, task_count(tuner), NAN};
    if (*tuner->stage == &st_stage_exhaustive)
        progress.seconds_left = seconds_left(tuner, now_seconds);
    if ((*tuner->stage)->offer) {
        progress.total = progress.done + (int32_t)st_race_visits_left(tuner->race);
        if (tuner->timed_visits > 0)
            progress.seconds_left = (progress.total - progress.done) * tuner->visit_seconds /
                                    tuner->timed_visits / tuner->options.group_count;
    }
    return progress;
}
