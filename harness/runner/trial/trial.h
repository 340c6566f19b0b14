/* A trial of a program, and the reference runs that it is checked against. Both start from the
 * initial weights on batch 0, and leave the device unloaded. They only measure: the rank judges. */
#pragma once

#include "harness/runner/trial/executor.h"
#include "harness/settings/settings.h"

/* Runs one step, and gives its gradients' fingerprint, which the caller owns. */
st_status st_run_reference(const st_execution *execution, int perturbation, json_t **fingerprint,
                           st_error *error);

typedef struct {
    int64_t warmup, steps;
    double cutoff_ms;      /* if above 0, a first timed step that takes longer is also the last */
    bool check;            /* give the first step's fingerprint */
    bool must_stay_finite; /* if the loss or a weight does not, the verdict is "wrong" */
    /* Where to save the first step's gradients, the weights after the last, and a step's timeline.
     * Each may be NULL. */
    const char *gradients_path, *weights_path, *trace_path;
    int trace_phases; /* bit i is phase i; 0 for all */
    st_log_level log_level;
    const char *log_path; /* to append to; NULL for standard error */
} st_trial_request;

/* Warms up and times, and gives the reply to `trial`, which the caller owns. The step whose
 * gradients are read is timed only if it is slow, and never on a GPU. */
st_status st_run_trial(st_pool *pool, const st_execution *execution,
                       const st_trial_request *request, json_t **reply, st_error *error);
