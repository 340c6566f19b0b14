/* The race finds the fastest of many candidates in few steps. docs/tuning.md gives the method.
 *
 * Trials compete within a contest; all contests share what is learnt of the ranks. It is a state
 * machine that knows nothing of plans: ask what a rank should measure, and tell what it took. */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { ST_RACE_FEATURES = 3 };

typedef struct {
    int32_t contest;
    /* For the cost model: the logarithm of the predicted milliseconds, and shares of that time. */
    double features[ST_RACE_FEATURES];
    double work; /* done in a step; trials compare by time over work */
    int64_t peak_bytes;
    bool may_win;     /* if not, it is only timed */
    bool unpredicted; /* its features say nothing of it, so it is never passed over */
} st_race_trial;

typedef struct {
    int rank_count;
    int32_t contest_count;
    bool by_memory;      /* the smallest wins, and time only breaks ties */
    int64_t warmup;      /* of every visit; -1 to choose */
    int64_t final_steps; /* timed, for each finalist; 0 to choose */
} st_race_options;

/* One loading and timing of a trial. */
typedef struct {
    int32_t trial;
    int64_t warmup, steps;
    double cutoff_ms; /* if above 0, a first step that takes longer is enough */
} st_visit_request;

typedef struct st_race st_race;

st_status st_race_create(const st_race_options *options, st_race **race, st_error *error);
void st_race_destroy(st_race *race);

/* Between heats. Trials are numbered from 0 in the order of their entry. */
st_status st_race_enter(st_race *race, const st_race_trial *trial, int32_t *number,
                        st_error *error);

/* Steps that an earlier attempt timed, already adjusted by `factor`. */
st_status st_race_recall(st_race *race, int32_t trial, const double *step_ms, int64_t count,
                         double factor, int32_t *visit, st_error *error);

/* Times the trials that were entered since the last heats, and again those that may win. */
st_status st_race_begin_heats(st_race *race, st_error *error);

/* Times each contest's leaders in turn, on the same ranks. */
st_status st_race_begin_final(st_race *race, st_error *error);

/* Ends the heats, once the visits under way are told. A contest without any time gets one first. */
void st_race_hurry(st_race *race);

/* False if the rank has to wait. */
bool st_race_ask(st_race *race, int rank, st_visit_request *request);

/* With no steps, the trial has failed and is out. `visit` numbers what was told. */
st_status st_race_tell(st_race *race, int rank, const double *step_ms, int64_t count,
                       int32_t *visit, st_error *error);

/* Whether the heats, or the final, are over. */
bool st_race_is_over(const st_race *race);

/* Visits still to come in the present rounds. */
int64_t st_race_visits_left(const st_race *race);

/* -1 if no trial that may win has been timed. */
int32_t st_race_leader(const st_race *race, int32_t contest);

/* Settles the standings, at any time. Nothing may be asked or told after it. */
st_status st_race_conclude(st_race *race, st_error *error);

/* Once concluded: the best of the finalists, or without a final the leader. */
int32_t st_race_winner(const st_race *race, int32_t contest_number);

typedef struct {
    double predicted_ms; /* by the fitted cost model */
    bool passed_over;    /* on that prediction alone */
    bool finalist, tied; /* `tied`: with the winner, which itself is not */
} st_standing;

st_standing st_race_standing(const st_race *race, int32_t trial_number);

/* What a visit's times are multiplied by, to undo its rank's slowness and the drift. NaN for one
 * that a final has superseded. */
double st_race_factor(const st_race *race, int32_t visit_number);

/* A rank's time over that of the median rank; NaN if it is unknown. `slow` if that is beyond doubt
 * more than a tenth. */
double st_race_slowdown(const st_race *race, int rank, bool *slow);
