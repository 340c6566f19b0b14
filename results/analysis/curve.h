/* The time/memory curve: what became of each workload under each budget. */
#pragma once

#include "results/results.h"

#include <jansson.h>

typedef enum {
    ST_OUTCOME_FOUND,
    ST_OUTCOME_NOT_FOUND,
    ST_OUTCOME_IMPOSSIBLE,   /* a lower bound is above the budget */
    ST_OUTCOME_NOT_MEASURED, /* the search stopped before it timed a plan for the budget */
} st_outcome;

const char *st_outcome_name(st_outcome outcome);

/* One workload under one budget. */
typedef struct {
    const char *workload;
    int64_t budget_bytes;
    const st_trial_row *trials; /* ranked. There are none if the search stopped before the first */
    int32_t count;
    st_outcome outcome;
    bool sampled;                 /* only a sample of the candidates was planned */
    const st_trial_row *best;     /* or NULL, like the next two */
    const st_trial_row *smallest; /* by planned peak */
    const st_trial_row *bounded;  /* the one with the least lower bound */
} st_curve_point;

typedef ST_LIST(st_curve_point) st_curve;

/* The points by workload, and then by budget. They point into the pool and the results. False when
 * memory runs out. */
bool st_curve_make(st_pool *pool, const st_results *results, st_curve *curve);

/* An array with every point. NULL when memory runs out. */
json_t *st_curve_to_json(const st_results *results);
