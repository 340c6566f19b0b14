/* `export --torch`: carries a trial over to PyTorch, and proves it there as `run --torch` would.
 *
 * PyTorch keeps other tensors than the runner that was tuned, so a plan would not hold its budget
 * there. Such a plan is refitted: the budget and the knobs that mean the same are kept, and
 * PyTorch's runner decides anew what to recompute and offload. Any other plan is checked as it is.
 */
#pragma once

#include "harness/lead/fitting.h"

typedef struct {
    st_fitting fitting; /* whose settings are the command line's, with what the trial had */
    const st_results *results;
    const st_trial_row *trial;
    json_t *plan;    /* the trial's own */
    json_t *carried; /* that, for PyTorch */
    st_budget budget;
} st_carrying;

/* Fails for a plan that has to be refitted, and so cannot go to PyTorch without --torch. */
st_status st_carrying_check_unproved(const st_results *results, const st_trial_row *trial,
                                     const json_t *plan, st_error *error);

/* What it is given must outlive it, and it must not be moved. Release it even if this fails. */
st_status st_carrying_begin(st_carrying *self, const st_settings *given, const st_results *results,
                            const st_trial_row *trial, json_t *plan, st_error *error);

/* Fails as `run` does. Otherwise the caller owns the `document` to export. */
st_status st_carrying_prove(st_carrying *self, st_ranks *ranks, json_t **document, st_error *error);

void st_carrying_release(st_carrying *self);
