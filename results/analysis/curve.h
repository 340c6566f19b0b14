/* The time/memory curve: what became of each workload under each budget. */
#pragma once

#include "results/results.h"

#include <jansson.h>

typedef enum {
    ST_OUTCOME_FOUND,
    ST_OUTCOME_NOT_FOUND,
    ST_OUTCOME_IMPOSSIBLE, /* a lower bound is above the budget */
} st_outcome;

const char *st_outcome_name(st_outcome outcome);

/* It points into the trials that it was made from. */
typedef struct {
    const st_trial_row *first; /* any trial: for the workload and the budget */
    st_outcome outcome;
    const st_trial_row *best;     /* or NULL, like the next two */
    const st_trial_row *smallest; /* by planned peak */
    const st_trial_row *bounded;  /* the one with the least lower bound */
} st_curve_point;

/* The point of the trials that compete with the first of `count`, which are in the order of
 * `st_trial_row_compare`. Returns how many they are. */
int32_t st_curve_point_of(const st_trial_row *trials, int32_t count, const st_results *results,
                          st_curve_point *point);

/* An array with every point. NULL when memory runs out. */
json_t *st_curve_to_json(const st_results *results);
