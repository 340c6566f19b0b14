/* Inside the race. All times are logarithms of milliseconds over work, so effects add:
 *
 *     a visit's time = its trial's level + the pace of its rank at that moment + noise
 *
 * The pace is read off one trial, the pacer, which each rank times between every few others. */
#pragma once

#include "core/base/pool.h"
#include "harness/race/race.h"

enum {
    ST_MAX_FINALISTS = 4,
    ST_LEAST_BLOCKS = 4,
    ST_MOST_BLOCKS = 12,
    ST_MOST_TRAITS = 128,
    ST_MOST_WARMUP = 64,
    ST_MOST_VISITS = 6
};

typedef ST_LIST(int32_t) st_numbers;
typedef ST_LIST(double) st_values;

/* Between two things that should be alike: the square of the difference, scaled to one thing's
 * noise, and the part of its variance that is known. */
typedef struct {
    double square, known;
} st_difference;

typedef ST_LIST(st_difference) st_differences;

/* What is kept of a visit's steps. */
typedef struct {
    double time;
    int32_t steps; /* on which that rests; 0 where there was no visit */
} st_timing;

/* A visit to the pacer. Its time is less the pacer's level. */
typedef struct {
    st_timing timing;
    int rank;
    int32_t next; /* on the same rank, or -1 */
} st_pace;

/* A visit in the heats, to any other trial. */
typedef struct {
    st_timing timing;
    int32_t pace;           /* the last before it on its rank; -1 for an earlier attempt's */
    int64_t warmup, depth;  /* the steps before its first that counts, and with its last */
    double level, variance; /* these and the rest are as of the last fit */
    bool is_calm;           /* it is paced, and those paces are not disturbed either */
    bool is_paced;          /* the paces before and after it agree */
} st_race_visit;

/* A knob's value is a trait. For each knob, this has the number of its trait in the workload, or -1
 * for one that the cost model has no room for. */
typedef struct {
    int16_t of[ST_RACE_KNOBS];
} st_traits;

typedef struct {
    int32_t workload, budget;
    double features[ST_RACE_FEATURES], work;
    int64_t peak_bytes;
    st_traits traits;
    bool may_win, unpredicted, has_no_heat, is_invited;

    enum { ST_WAITING, ST_STARTED, ST_TIMED, ST_PASSED_OVER, ST_FAILED_OUT } state;
    ST_LIST(st_race_visit) visits;
    int32_t visit_count;    /* those of earlier attempts too */
    int32_t agreeing;       /* how many of them are paced, and agree with its level */
    bool is_in_doubt;       /* too few agree, or none was calm */
    int32_t dissenting;     /* or do not */
    int64_t warmup;         /* that it has been seen to need */
    bool is_slow_to_settle; /* beyond doubt */
    bool was_unsettled;     /* in its last visit */
    bool is_fixed;          /* its level, since it has been the pacer */
    bool finalist;
    double level, variance;
    double predicted, doubt; /* by the cost model, and that prediction's deviation */
} st_race_trial_state;

typedef struct {
    int32_t original;
    st_traits traits;
} st_race_duplicate;

/* A fitted regression. Its terms are an intercept, the features, and one for each trait. */
typedef struct {
    int terms;
    st_values system; /* `terms` rows: the inverse of the normal equations, then a coefficient */
    double error;     /* the deviation of levels from it */
} st_regression;

typedef struct {
    ST_LIST(st_knob_value) traits;
    ST_LIST(st_race_duplicate) duplicates;
    st_regression with_plans, by_knobs;
    bool is_trusted; /* the race is thrifty, and the planner has been right about every trial */
    float *hopes;    /* for each two traits: see `st_race_pair_hope` */
} st_cost_model;

/* One rank's part in one workload. */
typedef struct {
    int32_t last_pace; /* or -1 */
    int32_t unpaced;   /* visits since */
    bool is_surprised; /* by the last of those */
    bool is_settled;
    int32_t openings;     /* visits that it took to settle, so far */
    st_timing opening;    /* the last of them, */
    int64_t slow_steps;   /* with so many unsettled steps at its start */
    double excess, doubt; /* its usual pace less the median rank's, and that one's variance */
} st_lane;

typedef struct {
    int32_t trial;
    bool is_active; /* it is in the next blocks */
    st_timing timings[ST_MOST_BLOCKS];
    bool counts[ST_MOST_BLOCKS]; /* the visit was no outlier */
    double effect;
    int32_t counted;
} st_finalist;

/* In a block one rank times the finalists in turn: time = a finalist's effect + the block's. */
typedef struct {
    ST_LIST(st_finalist) finalists;
    int begun, finished;
    int ranks[ST_MOST_BLOCKS];
    double effects[ST_MOST_BLOCKS];
    double variance, degrees; /* of a visit about the fit, and its degrees of freedom */
    double link_variance;     /* of putting its effects on the scale of the heats' levels */
} st_final;

typedef struct {
    st_numbers trials, timed; /* the second in the order of their first visits */
    int32_t *leaders;         /* by budget, as of the last fit */
    int32_t *fruitless;       /* likewise: the trials timed since one about as good as the leader */
    st_lane *lanes;           /* by rank */
    bool is_open;             /* it has visits to hand out, now or after those under way */
    int32_t running, owing;   /* `owing`: lanes that must visit the pacer before they may rest */
    st_numbers newcomers;     /* the most promising last */
    st_numbers again;         /* to be visited again, from `next_again` on */
    int32_t next_again, visits, visits_at_fit;
    int32_t needed_visits; /* before a trial may be dropped */
    int64_t steps_taken;   /* by all visits together */

    double waited_ms;  /* for all visits, by the clock */
    bool is_thrifty;   /* that has grown long, so it settles for less */
    double fastest;    /* the least time of any step */
    double loading_ms; /* the least that any visit has taken beyond its steps; NaN before one */

    int32_t pacer; /* or -1 */
    ST_LIST(st_pace) paces;
    int32_t cold_paces; /* the first so many, if the machine was still warming up after the heats */
    double usual_pace, usual_variance, wander; /* how far the pace strays from the usual one */
    int64_t warmup;                            /* that every visit gets at least */
    struct {
        double sum, count;
    } lag; /* of first steps behind last ones, in the visits with just that warm-up */

    st_differences jitters;               /* between each two steps in a row */
    double step_variance, visit_variance; /* the second is what a visit's steps share */
    st_cost_model model;
    st_final final;
} st_race_workload;

/* What a rank is doing, or did last. */
typedef struct {
    st_visit_request request;
    enum { ST_OPENING, ST_PACING, ST_HEAT, ST_BLOCK } role;
    int32_t workload;
    int block;
    int32_t turns_left, finalist; /* of that block */
} st_race_rank;

struct st_race {
    st_pool pool;
    st_race_options options;
    ST_LIST(st_race_trial_state) trials;
    st_race_workload *workloads;
    st_race_rank *ranks;
    bool in_final, hurried;
    bool is_out_of_memory; /* work goes on without what did not fit, and the next telling fails */
    st_values scratch;
    st_differences changes; /* more scratch */
};

#define ST_RACE_PUSH(race, list, ...)                                                              \
    ((race)->is_out_of_memory |= !ST_PUSH(&(race)->pool, list, __VA_ARGS__))

static inline st_race_trial_state *st_trial_at(const st_race *race, int32_t number) {
    return &race->trials.items[number];
}

/* A gain that is not worth looking for. */
static inline double st_indifference(const st_race_workload *workload) {
    return workload->is_thrifty ? 0.02 : 0.01;
}

/* What noise does to a timing. */
static inline double st_variance_of(const st_race_workload *workload, st_timing timing) {
    return workload->step_variance / timing.steps + workload->visit_variance;
}

/* visits.c */

/* How many steps take about `ms`, within limits. */
int64_t st_steps_for(const st_race *race, int32_t number, double ms, int64_t least, int64_t most);

/* With the warm-up that the trial needs, and enough steps for their mean to be `precise`. */
st_visit_request st_request_visit(const st_race *race, int32_t number, double precise);

/* Adds the steps of a rank's visit to what is known of their noise, and of the warm-up they need.
 */
void st_note_steps(st_race *race, st_race_workload *workload, int rank, const double *times,
                   int64_t count);

/* How many of the first steps are clearly slower than the last ones. */
int64_t st_count_unsettled(st_race *race, const st_race_workload *workload, const double *times,
                           int64_t count);

st_timing st_time_steps(st_race *race, const st_race_workload *workload, const double *times,
                        int64_t count);

/* pacing.c */

/* Gives the rank a visit to the pacer, of which the workload must have one. */
void st_request_pace(st_race *race, st_race_workload *workload, int rank);

/* Takes that visit's steps. Returns how many of them count. */
int64_t st_take_pace(st_race *race, st_race_workload *workload, int rank, const double *times,
                     int64_t count);

/* Replaces a pacer that has failed, or is much slower than the leader. False if there is none. */
bool st_choose_pacer(st_race *race, st_race_workload *workload);

/* Whether the rank must visit the pacer before it may rest. */
bool st_owes_pace(const st_lane *lane);

/* Sets the visit's level from the paces around it. */
void st_level_visit(const st_race_workload *workload, st_race_visit *visit);

/* If the machine has got faster all through the heats, the ranks must settle again. */
void st_reopen_if_cold(st_race *race, st_race_workload *workload);

/* usual_pace.c */

bool st_pace_is_disturbed(const st_race_workload *workload, const st_pace *pace);

/* Sets the workload's usual pace, and the ranks' excesses. */
void st_find_usual_pace(st_race *race, st_race_workload *workload);

/* noise.c */

void st_fit_step_noise(st_race *race, st_race_workload *workload);
void st_fit_visit_noise(st_race *race, st_race_workload *workload);

/* estimates.c */

void st_estimate_trial(st_race *race, st_race_trial_state *trial);
void st_find_leaders(st_race *race, st_race_workload *workload);

/* Fits the noise, every level, the leaders and the cost model to all that the heats have seen. */
void st_fit_workload(st_race *race, st_race_workload *workload);

/* Lists, best first, the trials that are within so many deviations of a budget's leader. */
void st_list_hopefuls(st_race *race, const st_race_workload *workload, int32_t budget,
                      double margin, st_numbers *hopefuls);

/* cost_model.c */

st_traits st_learn_traits(st_race *race, st_cost_model *model, const st_race_knobs *knobs);

/* Sets `predicted` and `doubt` of the workload's trials, and its hopes. */
void st_fit_cost_model(st_race *race, st_race_workload *workload);

/* The most that any two of the trial's traits may gain together. */
double st_hope_of(const st_race *race, const st_race_trial_state *trial);

/* Until the next fit, nothing more is hoped of the trial's pairs of traits. */
void st_spend_hopes(st_race *race, const st_race_trial_state *trial);

/* heats.c */

/* How many deviations a prediction may be off for its trial to be worth a look. It falls with each
 * trial that fails to beat the budget's leader. */
double st_optimism(const st_race_workload *workload, int32_t budget);

bool st_heats_offer(st_race *race, st_race_workload *workload, int rank);
int64_t st_take_heat(st_race *race, st_race_workload *workload, int rank, const double *times,
                     int64_t count);

/* After each visit: fits if it is time to, and begins the next round if this one is over. */
void st_heats_advance(st_race *race, st_race_workload *workload);

/* final.c */

bool st_final_offer(st_race *race, st_race_workload *workload, int rank);

/* `timing` has no steps if the visit failed. */
void st_take_turn(st_race *race, st_race_workload *workload, int rank, st_timing timing);

/* blocks.c: fits the final's effects to its blocks. */
void st_fit_blocks(st_race *race, st_race_workload *workload);
