/* `inspect`, `plan` and `run`: a tuning of one candidate, whose results are not stored. */
#pragma once

#include "harness/lead/tuning.h"
#include "results/store/file.h"

enum { ST_RUN_OUTPUTS = 3 }; /* the gradients, the weights and the trace */

typedef struct {
    st_tuning tuning;
    json_t *report;  /* the object that --json prints, as docs/reference/usage.md describes it */
    bool has_budget; /* from --budget or the plan file, and not just the free memory */
    st_flow flow;    /* of `run`; without layers if probing failed */
    st_candidate candidate;

    const st_survey *survey;
    json_t *given_file, *plan, *trial_keys, *visit; /* the last is the runner's reply */
    json_t *by_rank; /* of that visit: "results/analysis/by_rank.h" */
    int64_t plan_budget_bytes;
    st_trial_row row;
    /* The runner writes under temporary names, which we rename or remove whatever becomes of it. */
    st_replacement outputs[ST_RUN_OUTPUTS];
    bool begun[ST_RUN_OUTPUTS];
} st_single;

/* Plans the candidate and, for `run`, times and probes it. It saves what the settings ask for. A
 * plan that misses its budget is ST_NO_FIT. Release it in any case. */
st_status st_single_run(st_single *self, const st_settings *given, st_ranks *ranks,
                        st_error *error);

/* The same for a plan `file` that is not on disk, or without one if that is NULL. */
st_status st_single_run_file(st_single *self, const st_settings *given, json_t *file,
                             st_ranks *ranks, st_error *error);

/* Whether `run` failed since the gradients were not the reference's. `row` then has the figures. */
bool st_single_failed_check(const st_single *self);

void st_single_release(st_single *self);
