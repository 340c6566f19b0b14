/* Two runs side by side: which of their trials are the same candidate, and what became of each. */
#pragma once

#include "results/analysis/change.h"
#include "results/analysis/disturbance.h"
#include "results/results.h"

/* Names a candidate, given as JSON, so that equal ones have equal names whichever release stored
 * them. NULL when memory runs out. */
typedef const char *st_candidate_namer(st_pool *pool, const char *candidate);

typedef enum {
    ST_MATCH_BROKEN, /* was ok, and now crashes, hangs or is wrong */
    ST_MATCH_TIMED,  /* in both runs */
    ST_MATCH_ONLY_BEFORE,
    ST_MATCH_ONLY_AFTER,
} st_match_kind;

typedef struct {
    st_match_kind kind;
    const char *name;
    const st_trial_row *trials[ST_SIDES];  /* NULL where a run has none */
    const st_trial_row *sources[ST_SIDES]; /* those that ran for them, if they are duplicates */
    st_timed_pair timing;                  /* if timed in both */
} st_match;

typedef struct {
    const char *name;
    ST_LIST(st_match) matches; /* by kind; then regressions, other verdicts and the rest */
    int32_t timed, faster, slower, regressed, broken, only[ST_SIDES];
    st_change whole; /* if any is timed */
} st_compared_workload;

typedef struct {
    st_pool pool;
    ST_LIST(st_compared_workload) workloads;
    bool regressed;    /* a candidate or a workload did, or a candidate broke */
    bool inconclusive; /* some workload is too noisy to rule that out */
    bool disturbed;    /* some workload had too few undisturbed visits to go by */
    st_disturbance disturbances[ST_SIDES];
} st_comparison;

/* Fills an empty comparison, which points into the runs. Release its pool even if this fails. It
 * fails with ST_BAD_INPUT if there is nothing to compare. */
st_status st_compare(const st_results runs[ST_SIDES], st_candidate_namer *namer, double threshold,
                     st_comparison *comparison, st_error *error);
