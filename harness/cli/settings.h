/* The settings of a tuning run, as its results store them: what was asked for, and what that came
 * to. docs/results.md lists the keys. */
#pragma once

#include "harness/cli/job.h"

/* Fills in the run's row, with text in the pool. */
st_status st_settings_describe_run(st_pool *pool, const st_job_list *job, const st_survey *survey,
                                   st_run_row *run, st_error *error);

/* That row's settings. NULL when memory runs out. */
json_t *st_settings_describe(st_pool *pool, const st_job_list *job, const st_survey *survey);

/* Of each rank; 0 if it is not stored. */
int st_settings_threads(const st_results *results);

typedef struct {
    int64_t unconstrained_bytes; /* what a percentage is of; -1 if it is not stored */
    ST_LIST(const char *) run;   /* `steptune run` on this workload, in parts quoted for a shell */
    const char *runner;          /* the name of an outside runner; NULL for steptune's own */
} st_stored_workload;

/* What the settings say of a trial's workload, in the pool. */
st_status st_settings_find(st_pool *pool, const st_results *results, const st_trial_row *trial,
                           st_stored_workload *workload, st_error *error);
