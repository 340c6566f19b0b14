/* The commands that put a trial's plan to use, for the ranking and the report. */
#pragma once

#include "results/results.h"

typedef struct {
    int64_t unconstrained_bytes; /* what a percentage is of */
    st_texts run;                /* `steptune run` on this workload, in parts quoted for a shell */
    const char *runner;          /* the name of an outside runner; NULL for steptune's own */
} st_stored_workload;

/* What a run's stored settings say of a trial's workload, in the pool. */
st_status st_find_stored_workload(st_pool *pool, const st_results *results,
                                  const st_trial_row *trial, st_stored_workload *workload,
                                  st_error *error);

/* Commands are in parts, quoted for a shell, between which a line may be broken. */
typedef struct {
    const char *export[4];
    const char *const *run; /* none for an outside runner's plan */
    int run_count;
    const char *script; /* a line of Python that takes the place of `run`, or NULL */
} st_usage;

/* `path` is the results file, as the user would type it. Unless the trial is the file's only best
 * one, it must be `named`. */
st_status st_usage_describe(st_pool *pool, const st_results *results, const char *path,
                            const st_trial_row *trial, bool named, st_usage *usage,
                            st_error *error);
