/* Looks for a plan that a runner accepts and that fits the budget, without a search. Each attempt
 * is a whole `run` of one candidate, check included, and gives up as little as it can. */
#pragma once

#include "harness/lead/single.h"

typedef struct {
    /* What to run. Without a `file` to follow, the solver plans for the knobs that are listed. */
    st_settings settings;
    json_t *file;
    int64_t microbatches;
    bool may_join;  /* it may do without those, if the runner declines them */
    bool may_split; /* it may take more of them, if nothing else fits */

    st_single single;   /* the last attempt */
    int64_t parameters; /* that the model trains; 0 if no attempt got as far as a plan */
    json_t *notes;      /* an array, which gains a sentence for each thing that was given up */
} st_fitting;

/* Fails as `run` does. After ST_NO_FIT, the message and the tuning's `miss` are those of the
 * attempt that came closest. */
st_status st_fitting_run(st_fitting *self, st_ranks *ranks, st_error *error);
