/* This folder has what rank 0 does for each command that uses runners. All but `doctor` are a
 * tuning, and this is the part that they share: from the settings to a tuner at work. */
#pragma once

#include "harness/ranks/ranks.h"
#include "results/store/recorder.h"

/* It comes first in the struct that is the context of the tuner's listener. */
typedef struct {
    st_ranks *ranks;
    st_workloads workloads; /* whose pool lasts as long as this */
    const st_settings *settings;
    int group_size; /* of a trial's group, which `plan` only imagines */
    double start_seconds;
    st_tuner *tuner;
    st_miss miss; /* after ST_NO_FIT; else its budget is 0 */
} st_tuning;

/* Reads the workloads, and sends the outputs through the gate. Release it even if this fails. */
st_status st_tuning_begin(st_tuning *self, const st_settings *given, st_ranks *ranks,
                          st_error *error);

/* Keeps the ranks at work until the tuner has finished. It fills in what the options say of the
 * workloads and ranks, and their listener's `context` and `opened`. With `digest_batches` above 0,
 * the weights and so many batches are hashed. `recorder` may be NULL. */
st_status st_tuning_run(st_tuning *self, st_tuner_options options, int64_t digest_batches,
                        st_recorder *recorder, st_error *error);

void st_tuning_release(st_tuning *self);

/* Passes on what the runners had to say of their device and models. */
void st_tuning_warn_of_survey(const st_tuning *self, const st_survey *survey);

/* Of what is wrong with a gradient flow, or if that is NULL, of its `failure`. `workload` may be
 * NULL. */
st_status st_tuning_warn_of_flow(const st_tuning *self, const char *workload, const st_flow *flow,
                                 const char *failure, st_error *error);
