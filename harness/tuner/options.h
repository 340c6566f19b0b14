/* What a tuner is given, what it is told, and whom it tells. */
#pragma once

#include "harness/settings/workloads.h"
#include "harness/tuner/survey.h"

typedef struct st_tuner st_tuner;

enum { ST_PROBE_STEPS = 8 }; /* over which the gradient flow is probed, at most */

/* What became of a task. The tuner copies what it keeps. */
typedef struct {
    st_error failure;      /* its status is ST_OK if there was none */
    const json_t *replies; /* then, a list with that of each rank that took part */
} st_task_outcome;

/* Any of these may be NULL. If one fails, the tuning does. */
typedef struct {
    void *context;
    /* Once every rank has opened every setup. */
    st_status (*opened)(void *context, const st_survey *survey, st_error *error);
    /* Once the budgets are bytes. It may change them, or end the tuning by setting `enough`. */
    st_status (*surveyed)(void *context, st_survey *survey, bool *enough, st_error *error);
    /* With the reply to a trial's `plan`, and the first rank's to each of its visits. */
    st_status (*planned)(void *context, const json_t *reply, st_error *error);
    st_status (*visited)(void *context, const json_t *reply, st_error *error);
    /* At least once for each trial that was planned, and none before it is clear that the tuning
     * can go ahead. `ran` says that a runner has just tried it. */
    st_status (*record)(void *context, const st_trial_record *record, bool ran, st_error *error);
    /* `flow` is NULL if probing failed, for the reason in `failure`. */
    st_status (*probed)(void *context, const char *workload, const st_flow *flow,
                        const char *failure, st_error *error);
    /* A sentence on what the user could list to meet a budget that was missed. */
    void (*advised)(void *context, const char *advice);
    /* At the end of a search, for each baseline of each winner. */
    st_status (*compared)(void *context, const st_baseline_row *baseline, st_error *error);
} st_tuner_listener;

/* What it points to must outlive the tuner. The settings' command says what kind of tuning it is:
 * `tune` searches, and the others have one candidate, which only `run` goes on to time. */
typedef struct {
    const st_workloads *workloads;
    int group_count, group_size;
    const int *sharers; /* for each rank, how many share its host's memory, itself included */
    double start_seconds;
    bool checks; /* trials' gradients against a reference */
    st_tuner_listener listener;

    /* Of a search: what earlier attempts found, judged and indexed; or NULL. It is read before
     * anything is recorded. */
    const st_results *earlier;
    int64_t attempt;

    /* Of one candidate. */
    const json_t *plan_file;   /* to follow, or NULL */
    int64_t plan_budget_bytes; /* that file's own, which holds unless one is given; or 0 */
    const json_t *trial_keys;  /* to add to the request of its trial, or NULL */
    int imagined_ranks;        /* for `plan`: the size of the group that it plans for; else 0 */
} st_tuner_options;
