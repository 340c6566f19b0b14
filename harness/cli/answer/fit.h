/* What `fit` ends with: one sentence of advice, and the command that would measure it. */
#pragma once

#include "harness/cli/answer/parts.h"
#include "harness/lead/prediction.h"
#include "strategies/description.h"

typedef struct {
    const char *sentence;
    st_next_step step;   /* with one command */
    const char *command; /* that, on one line */
} st_fit_advice;

st_status st_advise_on_fit(st_pool *pool, const st_prediction *prediction, st_fit_advice *advice,
                           st_error *error);

/* What the plan of a row does, in a few words: the runner's, or else by its knobs. */
st_description st_describe_fit_row(const json_t *row);
