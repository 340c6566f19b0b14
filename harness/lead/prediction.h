/* `fit`: one runner predicts the peaks of a model's candidates, for each number of ranks. It opens
 * no model and trains nothing, so there is no tuner. */
#pragma once

#include "harness/ranks/ranks.h"

typedef struct {
    st_workloads workloads; /* whose pool lasts as long as this */
    const st_settings *settings;
    int64_t budget_bytes;
    json_t *reply; /* complete ("harness/protocol/fit_reply.h"), and with at least one row */
    /* The row to advise: the first that fits on the fewest ranks, or else the smallest. */
    const json_t *choice;
} st_prediction;

/* It succeeds also if no row fits. Release it in any case. */
st_status st_prediction_make(st_prediction *self, const st_settings *given, st_ranks *ranks,
                             st_error *error);

void st_prediction_release(st_prediction *self);
