/* The race finds the fastest of many candidates in few steps, on machines whose speed changes.
 * docs/reference/tuning.md gives the method.
 *
 * It is a state machine that knows nothing of plans: ask what a rank should measure, and tell what
 * it took. Each workload has a race of its own. Its budgets are numbered from the smallest, and a
 * trial competes under its own and all larger ones. */
#pragma once

#include "core/base/error.h"
#include "results/analysis/statistics.h"

#include <stdbool.h>
#include <stdint.h>

enum { ST_RACE_FEATURES = 3, ST_RACE_KNOBS = 32 };

/* What tells a workload's trials apart before they are planned. The race only asks whether two
 * values are equal. */
typedef struct {
    double values[ST_RACE_KNOBS];
} st_race_knobs;

typedef struct {
    int32_t workload, budget;
    st_race_knobs knobs;
    /* For the cost model: the logarithm of the predicted milliseconds, and shares of that time. */
    double features[ST_RACE_FEATURES];
    double work; /* done in a step; trials compare by time over work */
    int64_t peak_bytes;
    bool may_win;     /* if not, it is only timed */
    bool unpredicted; /* its features are a guess, and the same for all */
    bool has_no_heat; /* it is timed only if it is invited to the final */
} st_race_trial;

typedef struct {
    int rank_count;
    int32_t workload_count, budget_count; /* the most budgets of any workload */
    int knob_count;
    bool by_memory;      /* the smallest wins, and time only breaks ties */
    int64_t warmup;      /* of every visit; -1 to choose */
    int64_t final_steps; /* timed, for each finalist; 0 to choose */
} st_race_options;

/* One loading and timing of a trial. */
typedef struct {
    int32_t trial;
    int64_t warmup, steps;
    double cutoff_ms; /* if above 0, a first timed step that takes longer is enough */
} st_visit_request;

typedef struct st_race st_race;

st_status st_race_create(const st_race_options *options, st_race **race, st_error *error);
void st_race_destroy(st_race *race);

/* Between heats. Trials are numbered from 0 in the order of their entry. */
st_status st_race_enter(st_race *race, const st_race_trial *trial, int32_t *number,
                        st_error *error);

/* Other knobs that come to the same program as a trial, from which the cost model learns. */
st_status st_race_enter_duplicate(st_race *race, int32_t original, const st_race_knobs *knobs,
                                  st_error *error);

/* What an earlier attempt found of a trial that was just entered, in so many visits. */
st_status st_race_recall(st_race *race, int32_t number, st_estimate step_ms, int32_t visits,
                         st_error *error);

/* The trial is never passed over, and is in the final however slow it is. */
void st_race_invite(st_race *race, int32_t trial);

/* Times the trials that were entered since the last heats, and again those that may win. */
st_status st_race_begin_heats(st_race *race, st_error *error);

/* Times the leaders and the invited in turn, on the same ranks. */
st_status st_race_begin_final(st_race *race, st_error *error);

/* Ends the heats, once the visits under way are told. A workload without any time gets one first.
 */
void st_race_hurry(st_race *race);

/* False if the rank has to wait. */
bool st_race_ask(st_race *race, int rank, st_visit_request *request);

/* `whole_ms` is all that the visit took, with its loading. With no steps, the trial has failed and
 * is out. Of the steps, the last `samples` count, which may be none. Those before them are taken as
 * warm-up. */
st_status st_race_tell(st_race *race, int rank, const double *step_ms, int64_t count,
                       double whole_ms, int64_t *samples, st_error *error);

/* Whether the heats, or the final, are over. */
bool st_race_is_over(const st_race *race);

/* About how many visits are still to come in the present rounds. */
int64_t st_race_visits_left(const st_race *race);

/* The best so far, and once concluded the winner. -1 if no trial that may win has been timed. */
int32_t st_race_leader(const st_race *race, int32_t workload, int32_t budget);

/* Settles the standings, at any time. Nothing may be asked or told after it. */
st_status st_race_conclude(st_race *race, st_error *error);

typedef struct {
    double predicted_ms; /* by the fitted cost model */
    bool passed_over;    /* on that prediction alone */
    bool finalist;
} st_standing;

st_standing st_race_standing(const st_race *race, int32_t trial_number);

/* A step of a trial that has samples, on the median rank while nothing disturbs it. */
st_estimate st_race_step_ms(const st_race *race, int32_t trial_number);

/* The first one's time over the other's, for the same work. Both have samples. */
st_estimate st_race_ratio(const st_race *race, int32_t first, int32_t other);

/* Whether the race could not tell that a trial is slower than the winner. */
bool st_race_ties(const st_race *race, int32_t trial_number, int32_t winner);

/* A rank's time over that of the median rank; NaN if it is unknown. `slow` if that is beyond doubt
 * more than a tenth. */
double st_race_slowdown(const st_race *race, int rank, bool *slow);

/* The rest guides the search to candidates that have not been planned. Times are logarithms, and
 * relative to the leader's. */

/* False without a leader, or once so many trials have failed to beat it that more are not worth
 * their time. */
bool st_race_wants_more(const st_race *race, int32_t workload, int32_t budget);

typedef struct {
    double mean;
    double reach; /* how far below that it is still worth hoping */
} st_forecast;

/* By what each of the values does alone. */
st_forecast st_race_forecast(const st_race *race, int32_t workload, int32_t budget,
                             const st_race_knobs *knobs);

typedef struct {
    int knob;
    double value;
} st_knob_value;

/* How much more than that two values may gain together, for all that is known. */
double st_race_pair_hope(const st_race *race, int32_t workload, st_knob_value a, st_knob_value b);
