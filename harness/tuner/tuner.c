/* Hands out the jobs of one stage after another, and retries those that nothing can do without. */
#include "harness/tuner/stage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ATTEMPTS = 3 };

/* Preparing is not a trial, so a very short limit on trials must not prevent it. */
#define LEAST_PREPARATION_SECONDS 5.0

/* The rest of a race's time is kept for its final. */
#define SHARE_OF_TIME_FOR_HEATS 0.7

const char *const st_search_names[ST_SEARCH_COUNT] = {"race", "exhaustive"};

const st_stage st_stage_done = {0};

#define PREPARATION                                                                                \
    &st_stage_open, &st_stage_budgets, &st_stage_plan, &st_stage_baseline, &st_stage_reference,    \
        &st_stage_probe, &st_stage_quality

static const st_stage *const racing[] = {PREPARATION, &st_stage_heats, &st_stage_final,
                                         &st_stage_advice, &st_stage_done};
static const st_stage *const exhausting[] = {PREPARATION, &st_stage_exhaustive, &st_stage_advice,
                                             &st_stage_done};

bool st_tuner_finished(const st_tuner *tuner) {
    return *tuner->stage == &st_stage_done;
}

const st_miss *st_tuner_miss(const st_tuner *tuner) {
    return &tuner->miss;
}

static int32_t task_count(const st_tuner *tuner) {
    bool each = (*tuner->stage)->where == ST_ON_EVERY_TEAM;
    return tuner->jobs.count * (each ? tuner->options.team_count : 1);
}

static void go_to(st_tuner *tuner, const st_stage *stage) {
    tuner->stage = tuner->options.search == ST_SEARCH_RACE ? racing : exhausting;
    while (*tuner->stage != stage)
        tuner->stage++;
}

static st_status begin_stage(st_tuner *tuner, st_error *error) {
    tuner->jobs.count = tuner->next_job = tuner->jobs_done = 0;
    tuner->next_stage = NULL;
    for (int team = 0; team < tuner->options.team_count; team++)
        tuner->teams[team] = (st_team_state){0};
    return (*tuner->stage)->begin(tuner, error);
}

static bool stage_is_over(const st_tuner *tuner) {
    return (*tuner->stage)->offer ? st_race_is_over(tuner->race)
                                  : tuner->jobs_done == task_count(tuner);
}

static st_status advance(st_tuner *tuner, bool *moved_on, st_error *error) {
    while (!st_tuner_finished(tuner) && stage_is_over(tuner)) {
        *moved_on = true;
        if ((*tuner->stage)->end)
            ST_TRY((*tuner->stage)->end(tuner, error));
        go_to(tuner, tuner->next_stage ? tuner->next_stage : tuner->stage[1]);
        if (!st_tuner_finished(tuner))
            ST_TRY(begin_stage(tuner, error));
    }
    return ST_OK;
}

st_status st_tuner_create(const st_tuner_options *options, st_tuner **tuner, st_error *error) {
    st_tuner *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    const st_tuned_workload *last = &options->workloads[options->workload_count - 1];
    made->options = *options;
    made->reference_seconds = NAN;
    made->setup_count = last->first_setup + last->setup_count;
    made->teams = ST_NEW(&made->pool, st_team_state, options->team_count);
    made->setups = ST_NEW(&made->pool, st_setup_state, made->setup_count);
    go_to(made, &st_stage_open);
    st_status status =
        made->teams && made->setups ? begin_stage(made, error) : ST_OUT_OF_MEMORY(error);
    if (status != ST_OK) {
        st_tuner_destroy(made);
        return status;
    }
    *tuner = made;
    return ST_OK;
}

void st_tuner_destroy(st_tuner *tuner) {
    if (!tuner)
        return;
    for (int i = 0; tuner->setups && i < tuner->setup_count * ST_CHECK_KINDS; i++) {
        st_baseline *baseline = &tuner->setups[i / ST_CHECK_KINDS].baselines[i % ST_CHECK_KINDS];
        for (int run = 0; run < ST_REFERENCE_RUNS; run++)
            json_decref(baseline->runs[run]);
        json_decref(baseline->check);
    }
    for (int32_t i = 0; i < tuner->entrants.count; i++)
        free(tuner->entrants.items[i].plan);
    st_race_destroy(tuner->race);
    st_pool_release(&tuner->pool);
    free(tuner);
}

st_status st_tuner_add_job(st_tuner *tuner, int32_t first, int32_t second, st_error *error) {
    return ST_PUSH(&tuner->pool, &tuner->jobs, (st_job){first, second}) ? ST_OK
                                                                        : ST_OUT_OF_MEMORY(error);
}

static bool take_job(st_tuner *tuner, int team) {
    const st_stage *stage = *tuner->stage;
    st_team_state *state = &tuner->teams[team];
    if (stage->offer)
        return stage->offer(tuner, team, &state->task);
    if (stage->where == ST_ON_ALL_TOGETHER && team != 0)
        return false;
    if (stage->where == ST_ON_EVERY_TEAM && state->next_job < tuner->jobs.count)
        state->task = (st_task){.job = state->next_job, .attempt = state->attempt};
    else if (tuner->repeats.count > 0)
        state->task = tuner->repeats.items[--tuner->repeats.count];
    else if (stage->where != ST_ON_EVERY_TEAM && tuner->next_job < tuner->jobs.count)
        state->task = (st_task){.job = tuner->next_job++};
    else
        return false;
    stage->describe(tuner, &state->task);
    return true;
}

/* A retry has no limit, in case the first attempt was honestly slow. Nor has training for quality,
 * which is many trials long. */
static double time_limit(const st_tuner *tuner, const st_task *task) {
    double limit = tuner->options.trial_timeout_seconds;
    if (limit == 0 || task->attempt > 0 || task->kind == ST_TASK_QUALITY)
        return 0;
    return task->kind == ST_TASK_TRIAL ? limit : fmax(limit, LEAST_PREPARATION_SECONDS);
}

const st_task *st_tuner_ask(st_tuner *tuner, int team, double now_seconds) {
    st_team_state *state = &tuner->teams[team];
    if (st_tuner_finished(tuner) || state->busy || !take_job(tuner, team))
        return NULL;
    state->task.timeout_seconds = time_limit(tuner, &state->task);
    state->busy = true;
    state->started_seconds = now_seconds;
    return &state->task;
}

const st_task *st_tuner_task_of(const st_tuner *tuner, int team) {
    return tuner->teams[team].busy ? &tuner->teams[team].task : NULL;
}

st_status st_tuner_repeat(st_tuner *tuner, const st_task *task, st_error *error) {
    return ST_PUSH(&tuner->pool, &tuner->repeats, *task) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_row_status st_failure_status(const st_task_outcome *outcome) {
    if (outcome->ending == ST_TASK_REFUSED && outcome->error.status == ST_RULED_OUT)
        return ST_STATUS_SKIPPED;
    if (strstr(outcome->error.message, "out of memory"))
        return ST_STATUS_OUT_OF_MEMORY;
    return outcome->ending == ST_TASK_TIMED_OUT ? ST_STATUS_TIMEOUT : ST_STATUS_CRASHED;
}

static st_status retry(st_tuner *tuner, int team, const st_task_outcome *outcome, st_error *error) {
    const st_stage *stage = *tuner->stage;
    st_team_state *state = &tuner->teams[team];
    if (outcome->ending == ST_TASK_REFUSED && outcome->error.status != ST_FAILED) {
        *error = outcome->error;
        return error->status;
    }
    if (++state->task.attempt == MAX_ATTEMPTS)
        return ST_FAIL(error, ST_FAILED, "%s failed %d times, last on rank %d: %s", stage->activity,
                       MAX_ATTEMPTS, team * tuner->options.team_size, outcome->error.message);
    state->attempt = state->task.attempt;
    return stage->where == ST_ON_EVERY_TEAM ? ST_OK : st_tuner_repeat(tuner, &state->task, error);
}

static void note_duration(st_tuner *tuner, const st_task *task, const st_task_outcome *outcome,
                          double seconds) {
    if (outcome->ending != ST_TASK_DONE)
        return;
    if (task->kind == ST_TASK_REFERENCE)
        tuner->reference_seconds = fmin(tuner->reference_seconds, seconds);
    if (task->kind == ST_TASK_TRIAL && outcome->trials->verdict == ST_VERDICT_OK) {
        tuner->trial_seconds += seconds;
        tuner->timed_trials++;
    }
}

st_status st_tuner_tell(st_tuner *tuner, int team, const st_task_outcome *outcome,
                        double now_seconds, st_error *error) {
    const st_stage *stage = *tuner->stage;
    st_team_state *state = &tuner->teams[team];
    state->busy = false;
    if (stage->essential && outcome->ending != ST_TASK_DONE)
        return retry(tuner, team, outcome, error);
    note_duration(tuner, &state->task, outcome, now_seconds - state->started_seconds);
    int32_t repeats = tuner->repeats.count;
    ST_TRY(stage->tell(tuner, team, &state->task, outcome, error));
    if (tuner->repeats.count > repeats)
        return ST_OK;
    state->next_job++;
    state->attempt = 0;
    tuner->jobs_done++;
    return advance(tuner, &(bool){0}, error);
}

/* There is no best so far until one trial is ok, so the limit waits for that. */
st_status st_tuner_tick(st_tuner *tuner, double now_seconds, bool *moved_on, st_error *error) {
    double limit = tuner->options.time_limit_seconds;
    double used = limit > 0 ? (now_seconds - tuner->options.start_seconds) / limit : 0;
    *moved_on = false;
    if (st_tuner_finished(tuner))
        return ST_OK;
    if (used >= 1 && tuner->has_result) {
        go_to(tuner, &st_stage_done);
        return st_conclude(tuner, ST_TIME_LIMIT_MESSAGE, error);
    }
    if (used >= SHARE_OF_TIME_FOR_HEATS && tuner->race && tuner->has_result && !tuner->hurried) {
        st_race_hurry(tuner->race);
        tuner->hurried = *moved_on = true;
    }
    return advance(tuner, moved_on, error);
}

double st_tuner_slowdown(const st_tuner *tuner, int team, bool *slow) {
    *slow = false;
    return tuner->race ? st_race_slowdown(tuner->race, team, slow) : NAN;
}

const char *st_tuner_activity(const st_tuner *tuner) {
    return (*tuner->stage)->activity;
}

/* Until a trial has ended, the best guess is that each of its steps takes a reference run. */
static double seconds_left(const st_tuner *tuner, double now_seconds) {
    const st_tuner_options *options = &tuner->options;
    int64_t steps = options->steps < 0 ? ST_DEFAULT_STEPS : options->steps;
    double each = tuner->timed_trials
                      ? tuner->trial_seconds / tuner->timed_trials
                      : tuner->reference_seconds * (double)(steps + ST_DEFAULT_WARMUP);
    double soonest = INFINITY, latest = 0;
    for (int team = 0; team < options->team_count; team++) {
        const st_team_state *state = &tuner->teams[team];
        double left = state->busy ? fmax(0, state->started_seconds + each - now_seconds) : 0;
        soonest = fmin(soonest, left);
        latest = fmax(latest, left);
    }
    double rounds = ceil((double)(tuner->jobs.count - tuner->next_job) / options->team_count);
    return fmax(latest, soonest + rounds * each);
}

/* A race cannot know how many rounds will follow, so it counts the present ones. */
st_tuner_progress st_tuner_get_progress(const st_tuner *tuner, double now_seconds) {
    st_tuner_progress progress = {tuner->jobs_done, task_count(tuner), NAN};
    if (*tuner->stage == &st_stage_exhaustive)
        progress.seconds_left = seconds_left(tuner, now_seconds);
    if ((*tuner->stage)->offer) {
        progress.total = progress.done + (int32_t)st_race_visits_left(tuner->race);
        if (tuner->timed_trials > 0)
            progress.seconds_left = (progress.total - progress.done) * tuner->trial_seconds /
                                    tuner->timed_trials / tuner->options.team_count;
    }
    return progress;
}
