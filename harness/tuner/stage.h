/* Inside the tuner: its state, and the stages that tuner.c takes it through. */
#pragma once

#include "core/base/map.h"
#include "harness/race/race.h"
#include "harness/tuner/tuner.h"

/* The slowest rank's part in one timed step. */
typedef struct {
    st_step_time time;
    int32_t visit; /* the race's number for it */
} st_timed_step;

/* A candidate on one setup at one budget. Its index is its trial's id. */
typedef struct {
    int32_t contest, setup;
    int32_t model;   /* its index in the setup's list, once it is a contender */
    int32_t racer;   /* -1 outside a race */
    int32_t reserve; /* how many calls for reserves it has yet to wait; 0 in the search */
    st_candidate candidate;
    enum { ST_UNPLANNED, ST_TO_PLAN, ST_PLANNED, ST_CONTENDING } progress;
    bool ran, recorded, plan_recorded;
    bool is_exact;              /* as its plan says */
    bool is_spare, is_reseeded; /* a spare is no trial until it gets a seed, or inherits */
    st_trial_row row;           /* its status is `ok` for as long as nothing speaks against it */
    int64_t persistent_bytes;
    st_step_estimate estimate;
    uint64_t program;
    char *plan; /* JSON, on the heap for as long as it may be needed */
    int32_t visits;
    ST_LIST(st_timed_step) steps;
} st_entrant;

static inline bool st_uses_solver(const st_entrant *entrant) {
    return entrant->candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
}

static inline bool st_is_unused(const st_entrant *entrant) {
    return (entrant->reserve > 0 || (entrant->is_spare && !entrant->is_reseeded)) && !entrant->ran;
}

/* A contest's spare entrants are for the solver's further seeds, and the last for its heir. */
enum { ST_FURTHER_SEEDS = 3, ST_SPARES = ST_FURTHER_SEEDS + 1 };

/* One workload at one budget: the entrants [first, first + count), its spares and reserves. */
typedef struct {
    const st_tuned_workload *workload;
    int64_t budget_bytes;
    int32_t first, count;
    int32_t first_reserve, reserve_count;
    st_map programs; /* the entrant that stands for each */
    int32_t first_spare;
    int32_t smaller, level; /* the workload's contest with the next smaller budget, or -1; and how
                               many have a smaller one */
    bool is_reseeded, is_advised;
} st_contest_entry;

static inline int32_t st_member_count(const st_contest_entry *contest) {
    return contest->count + ST_SPARES + contest->reserve_count;
}

/* The id of one of a contest's entrants, spares and reserves. */
static inline int32_t st_member(const st_contest_entry *contest, int32_t index) {
    int32_t extra = index - contest->count;
    return extra < 0           ? contest->first + index
           : extra < ST_SPARES ? contest->first_spare + extra
                               : contest->first_reserve + extra - ST_SPARES;
}

/* The unchanged model, or one that lossy knobs make of it. */
typedef struct {
    st_candidate plainest;
    int32_t example; /* an entrant that fits, or -1 */
    bool judged;
    st_quality quality;
    const char *failure;
} st_model_variant;

/* What the trials of one setup and kind of check are held to. */
typedef struct {
    st_candidate candidate;
    int64_t peak_bytes;
    int64_t tried; /* how many candidates have been planned in search of one that fits */
    json_t *runs[ST_REFERENCE_RUNS];
    json_t *check;
    const char *failure; /* why there is none, and so no trial of this kind */
} st_baseline;

/* There is a kind of check for each precision, and another for its exact plans. */
enum { ST_CHECK_KINDS = 2 * ST_PRECISION_COUNT };

static inline int st_check_kind_of(const st_entrant *entrant) {
    return (int)entrant->candidate.values[ST_KNOB_PRECISION] +
           (entrant->is_exact ? ST_PRECISION_COUNT : 0);
}

typedef struct {
    int32_t contender; /* any that fits, a lossless one if there is one; or -1 */
    bool probed;
    ST_LIST(st_model_variant) models; /* the unchanged one first */
    st_baseline baselines[ST_CHECK_KINDS];
} st_setup_state;

typedef struct {
    int32_t first, second;
} st_job;

/* The next stage begins when all the jobs that `begin` listed have ended, or for a stage with
 * `offer`, when the race says so. */
typedef struct {
    const char *activity;
    enum { ST_ON_ANY_TEAM, ST_ON_EVERY_TEAM, ST_ON_ALL_TOGETHER } where;
    bool essential; /* a job that crashes is retried, and if it fails so does the tuning */
    st_status (*begin)(st_tuner *tuner, st_error *error);
    void (*describe)(const st_tuner *tuner, st_task *task); /* fills in the task of `task->job` */
    bool (*offer)(st_tuner *tuner, int team, st_task *task);
    st_status (*tell)(st_tuner *tuner, int team, const st_task *task,
                      const st_task_outcome *outcome, st_error *error);
    st_status (*end)(st_tuner *tuner, st_error *error); /* may be NULL */
} st_stage;

extern const st_stage st_stage_open, st_stage_budgets, st_stage_plan, st_stage_baseline,
    st_stage_reference, st_stage_probe, st_stage_quality, st_stage_exhaustive, st_stage_heats,
    st_stage_final, st_stage_advice;

typedef struct {
    bool busy;
    st_task task;
    double started_seconds;
    int32_t next_job, attempt; /* of a stage that runs on every team */
} st_team_state;

struct st_tuner {
    st_pool pool;
    st_tuner_options options;
    st_survey survey;
    int setup_count;
    st_setup_state *setups;
    ST_LIST(st_contest_entry) contests;
    ST_LIST(st_entrant) entrants;
    ST_LIST(int32_t) wave;       /* the entrants to plan next, or just planned */
    ST_LIST(int32_t) contenders; /* those of them to measure */
    ST_LIST(int32_t) racers;     /* the entrant of each */
    st_race *race;               /* NULL in an exhaustive search */
    bool has_contender, has_result, hurried;
    int32_t levels; /* the most budgets of any workload */
    st_miss miss;

    const st_stage *const *stage;
    const st_stage *next_stage; /* where `end` wants to go, if not on */
    ST_LIST(st_job) jobs;
    int32_t next_job, jobs_done;
    ST_LIST(st_task) repeats; /* to hand out before any new job */
    st_team_state *teams;
    double reference_seconds; /* of the quickest reference run */
    double trial_seconds;     /* of all the trials that ran to their end, */
    int32_t timed_trials;     /* which are so many */
};

/* Where an `end` that wants no more stages goes. */
extern const st_stage st_stage_done;

st_status st_tuner_add_job(st_tuner *tuner, int32_t first, int32_t second, st_error *error);

static inline st_job st_job_of(const st_tuner *tuner, const st_task *task) {
    return tuner->jobs.items[task->job];
}

/* Why no trial like this entrant's can be checked; NULL if nothing is known against it. */
static inline const char *st_why_unchecked(const st_tuner *tuner, const st_entrant *entrant) {
    return tuner->setups[entrant->setup].baselines[st_check_kind_of(entrant)].failure;
}

/* For a stage's `tell`: the job is not over, and will be described and handed out again. */
st_status st_tuner_repeat(st_tuner *tuner, const st_task *task, st_error *error);

/* The status of a trial whose task was not done. */
st_row_status st_failure_status(const st_task_outcome *outcome);

/* entrants.c: lists the contests and their entrants, and takes over what earlier attempts found. */
st_status st_list_entrants(st_tuner *tuner, st_error *error);

/* Takes a message in the tuner's pool, which is NULL if memory ran out. */
st_status st_rule_out(st_entrant *entrant, st_row_status status, const char *message,
                      st_error *error);

/* waves.c: sets `tuner->wave` to the entrants to plan next, which may be none. */
st_status st_choose_wave(st_tuner *tuner, st_error *error);

/* reserves.c: lists them; and adds the next of them to the wave, where nothing else fits. */
st_status st_list_reserves(st_tuner *tuner, st_error *error);
st_status st_call_reserves(st_tuner *tuner, st_error *error);

/* measure.c: the end of the last stage. */
st_status st_finish(st_tuner *tuner, st_error *error);

/* planning.c: with nothing to measure, fails if the budget or the knobs are to blame. */
st_status st_explain_no_contender(st_tuner *tuner, st_error *error);

/* solving.c */

/* These give the reason, or NULL if it should be done. */
const char *st_why_not_solve(const st_tuner *tuner, const st_entrant *entrant);
const char *st_why_not_measure_seed(const st_tuner *tuner, const st_entrant *entrant);

/* Adds the further seeds to the wave, once for each contest. */
st_status st_add_seeds(st_tuner *tuner, st_error *error);

/* heirs.c */
void st_rank_budgets(st_tuner *tuner);
st_status st_record_heirs(st_tuner *tuner, st_error *error); /* after all other entrants */

/* quality.c */
st_status st_note_model(st_tuner *tuner, int32_t id, st_error *error);
void st_apply_quality(const st_tuner *tuner, st_entrant *entrant);

/* record.c */

/* Adds the outcome of a visit by `team`, and passes the entrant to the listener. */
st_status st_record_visit(st_tuner *tuner, int32_t id, int team, const st_task_outcome *outcome,
                          st_error *error);

/* Passes an entrant to the listener as it stands. */
st_status st_record_entrant(st_tuner *tuner, int32_t id, st_error *error);

/* Gives every entrant its last word. Those left untried get `reason`, if it is not NULL. */
st_status st_conclude(st_tuner *tuner, const char *reason, st_error *error);
