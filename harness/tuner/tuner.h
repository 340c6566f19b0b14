/* The tuner decides what to do next, and what the answers mean. It is a state machine: ask it for a
 * task for an idle team of ranks, have the task done somehow, and tell it the outcome. It knows
 * nothing of MPI, processes or files, and the caller brings the time, so it also runs on a virtual
 * clock.
 *
 * It goes through stages, each spread over the teams: open the workloads; resolve the budgets;
 * plan; compute the gradients to check against; probe; judge lossy models; measure; advise. A race
 * goes back to planning for as long as its leader has neighbours that were not tried, and ends with
 * a final. */
#pragma once

#include "harness/runner/offer.h"
#include "harness/runner/protocol.h"
#include "harness/tuner/budget.h"
#include "harness/tuner/miss.h"
#include "results/results.h"

typedef enum {
    ST_TASK_OPEN,
    ST_TASK_PLAN,
    ST_TASK_REFERENCE,
    ST_TASK_PROBE, /* for all ranks together; it is given to team 0 while the others are idle */
    ST_TASK_QUALITY,
    ST_TASK_TRIAL,
} st_task_kind;

/* What it points to lasts until its outcome is told. */
typedef struct {
    st_task_kind kind;
    int setup;
    st_candidate candidate; /* not for opening */
    const char *plan;       /* the plan file to replay instead, or NULL */
    int64_t budget_bytes;
    bool check_data;        /* for opening */
    bool measures;          /* for planning: with costs measured on the device */
    int perturbation;       /* for references */
    bool exact;             /* likewise */
    st_trial_request trial; /* but for its plan; its `steps` are also a probe's or a training's */
    double timeout_seconds; /* 0 for no limit */
    int32_t job, attempt;   /* the tuner's own */
} st_task;

typedef enum {
    ST_TASK_DONE,
    ST_TASK_REFUSED, /* a runner answered with an error */
    ST_TASK_CRASHED,
    ST_TASK_TIMED_OUT,
} st_task_ending;

/* The tuner copies what it keeps. */
typedef struct {
    st_task_ending ending;
    st_error error; /* unless it is done */
    /* If it is done, by the task's kind. The arrays have an entry for each rank of the team. */
    st_open_reply *opens;
    st_plan_reply plan;
    json_t *reference;
    st_flow flow;
    st_quality quality;
    st_trial_reply *trials;
} st_task_outcome;

typedef struct {
    const char *kind, *name, *libraries;
    const char *identity; /* of a device that ranks cannot share; else "" */
    int threads;
    int64_t free_bytes;
    const char *notice;
} st_surveyed_device;

enum { ST_PROBE_STEPS = 8 }; /* over which the gradient flow is probed, at most */

typedef struct {
    const char *name;
    int64_t batch;
    uint64_t fingerprint;
    bool has_validation;
    st_digests digests;
    st_file_list files; /* that no option names */
    ST_LIST(const char *) warnings;
    int64_t unconstrained_bytes; /* the default candidate's planned peak */
    int64_t *budget_bytes;       /* of a workload's first setup: one for each budget */
    const st_offer *offer;       /* of an outside runner; else NULL */
} st_surveyed_setup;

/* What the first stages found out. */
typedef struct {
    st_surveyed_device *devices; /* one for each rank */
    st_surveyed_setup *setups;
    int64_t share_bytes; /* the free memory that every rank can count on */
    const char *runner;  /* the name of an outside runner; NULL for steptune's own */
} st_survey;

/* Who hears of the results. If one of these fails, the tuning does. */
typedef struct {
    void *context;
    /* Once every rank has opened every setup. It may change the workloads' spaces. May be NULL. */
    st_status (*opened)(void *context, const st_survey *survey, st_error *error);
    /* It may change the budgets, or end the tuning by setting `enough`. */
    st_status (*surveyed)(void *context, st_survey *survey, bool *enough, st_error *error);
    /* At least once for each trial, and none before it is clear that the tuning can go ahead. `ran`
     * says that a runner has just tried it. */
    st_status (*record)(void *context, const st_trial_record *record, bool ran, st_error *error);
    /* `flow` is NULL if probing failed, for the reason in `failure`. */
    st_status (*probed)(void *context, const char *workload, const st_flow *flow,
                        const char *failure, st_error *error);
    /* A sentence on what the user could list to meet a budget that was missed. May be NULL. */
    void (*advised)(void *context, const char *advice);
} st_tuner_listener;

/* A model and what to try on it. Its setups differ only in size, as in their batch. */
typedef struct {
    int first_setup, setup_count;
    const st_budget *budgets;
    int budget_count;
    const st_space *space;
} st_tuned_workload;

typedef enum { ST_SEARCH_RACE, ST_SEARCH_EXHAUSTIVE, ST_SEARCH_COUNT } st_search_kind;

extern const char *const st_search_names[ST_SEARCH_COUNT];

enum { ST_DEFAULT_WARMUP = 2, ST_DEFAULT_STEPS = 20 };

/* What it points to must outlive the tuner. Trials are numbered by workload, budget, setup and
 * candidate, whatever the number of ranks. Further seeds and inherited plans come after all those.
 */
typedef struct {
    int team_count, team_size;
    const int *sharers; /* for each rank, how many share its host's memory, itself included */
    const st_tuned_workload *workloads;
    int workload_count;
    st_search_kind search;
    st_objective objective;
    int64_t warmup, steps; /* -1 where the user did not say */
    int64_t quality_steps;
    double max_loss_increase;                 /* NaN if no lossy plan may win */
    double trial_timeout_seconds;             /* 0 for no limit */
    double start_seconds, time_limit_seconds; /* likewise */
    st_log_level log_level;
    const char *log_path;
    /* What earlier attempts found, or NULL. It is read before anything is recorded. */
    const st_results *earlier;
    int64_t attempt;
    /* Turns the runners' references into a check, as `st_read_references` does. */
    st_status (*combine)(json_t *const references[ST_REFERENCE_RUNS], double least_tolerance,
                         json_t **check, st_error *error);
    st_tuner_listener listener;
} st_tuner_options;

typedef struct st_tuner st_tuner;

st_status st_tuner_create(const st_tuner_options *options, st_tuner **tuner, st_error *error);
void st_tuner_destroy(st_tuner *tuner);

/* A task for an idle team, or NULL if it has to wait until another's outcome has been told. */
const st_task *st_tuner_ask(st_tuner *tuner, int team, double now_seconds);

/* The task that a team is working on, or NULL. */
const st_task *st_tuner_task_of(const st_tuner *tuner, int team);

/* Fails if the tuning cannot go on: on bad input, with ST_NO_FIT if no candidate meets any budget,
 * or when a task that all trials depend on keeps failing. A trial's own failure is only recorded.
 */
st_status st_tuner_tell(st_tuner *tuner, int team, const st_task_outcome *outcome,
                        double now_seconds, st_error *error);

/* Call it now and then: it minds the time limit, and ends a stage that asking has used up. If it
 * has `moved_on`, idle teams may find work. It may finish the tuning while tasks are under way. */
st_status st_tuner_tick(st_tuner *tuner, double now_seconds, bool *moved_on, st_error *error);

bool st_tuner_finished(const st_tuner *tuner);

/* After it has failed with ST_NO_FIT: the nearest miss. */
const st_miss *st_tuner_miss(const st_tuner *tuner);

/* A team's time over that of the median team, as a race found it; else NaN. */
double st_tuner_slowdown(const st_tuner *tuner, int team, bool *slow);

/* What the present stage does, as in "planning"; NULL once finished. */
const char *st_tuner_activity(const st_tuner *tuner);

typedef struct {
    int32_t done, total; /* tasks of this stage */
    double seconds_left; /* an estimate; NaN until trials are running */
} st_tuner_progress;

/* Only until it has finished. */
st_tuner_progress st_tuner_get_progress(const st_tuner *tuner, double now_seconds);
