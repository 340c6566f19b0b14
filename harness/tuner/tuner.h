/* The tuner decides what to do next, and what the replies mean. It is a state machine: ask it for a
 * task for an idle group of ranks, have the task done somehow, and tell it the outcome. It knows
 * nothing of MPI, processes or files, and the caller brings the time, so it also runs on a virtual
 * clock.
 *
 * It goes through stages, which tuner.c lists, and spreads each over the groups. Proposers
 * ("harness/tuner/proposers/proposers.h") name the candidates, a wave at a time. Each wave is
 * planned, and what is worth it is checked and timed, until no proposer has anything new. */
#pragma once

#include "harness/protocol/task.h"
#include "harness/tuner/miss.h"
#include "harness/tuner/options.h"

st_status st_tuner_create(const st_tuner_options *options, st_tuner **tuner, st_error *error);
void st_tuner_destroy(st_tuner *tuner);

/* Gives an idle group a task, unless it has to wait until another's outcome has been told. The
 * caller owns the task's request. One for all ranks goes to group 0, while the others are idle. */
st_status st_tuner_ask(st_tuner *tuner, int group, double now_seconds, st_task *task,
                       bool *has_task, st_error *error);

/* Fails if the tuning cannot go on: on bad input, with ST_NO_FIT if no candidate meets any budget,
 * or when a task that all trials depend on keeps failing. A trial's own failure is only recorded.
 */
st_status st_tuner_tell(st_tuner *tuner, int group, const st_task_outcome *outcome,
                        double now_seconds, st_error *error);

/* Call it now and then: it minds the time limit, and ends a stage that asking has used up. If it
 * has `moved_on`, idle groups may find work. It may finish the tuning while tasks are under way. */
st_status st_tuner_tick(st_tuner *tuner, double now_seconds, bool *moved_on, st_error *error);

/* Whether the tasks under way are no longer worth waiting for. Each must still be told, as a
 * failure of the kind ST_GROUP_BROKEN if it was given up. */
bool st_tuner_calls_off(const st_tuner *tuner);

bool st_tuner_finished(const st_tuner *tuner);

/* Once finished: whether the time limit left something untried. */
bool st_tuner_was_cut_short(const st_tuner *tuner);

/* After it has failed with ST_NO_FIT: the nearest miss. */
const st_miss *st_tuner_miss(const st_tuner *tuner);

/* A group's time over that of the median group, as a race found it; else NaN. */
double st_tuner_slowdown(const st_tuner *tuner, int group, bool *slow);

/* What the present stage does, as in "planning"; NULL once finished. */
const char *st_tuner_activity(const st_tuner *tuner);

typedef struct {
    int32_t done, total; /* tasks of this stage */
    double seconds_left; /* an estimate; NaN until trials are running */
} st_tuner_progress;

/* Only until it has finished. */
st_tuner_progress st_tuner_get_progress(const st_tuner *tuner, double now_seconds);
