/* The part that all requests after `open` have in common: which plan they are about. */
#pragma once

#include "strategies/plan.h"

typedef struct {
    st_candidate candidate;
    const json_t *file;   /* a plan file of that candidate, to be followed as it is; or NULL */
    int64_t budget_bytes; /* or ST_NO_BUDGET */
    int ranks;            /* that share a step */
} st_plan_choice;

/* `kind` is "plan", "trial" and so on. It takes `more`, an object with that kind's own keys. NULL
 * when memory runs out. */
json_t *st_request(const char *kind, const st_plan_choice *choice, json_t *more);

/* For a runner. The file points into the request. */
st_status st_request_read(const json_t *request, st_plan_choice *choice, st_error *error);
