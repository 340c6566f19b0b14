/* Tells a change in speed from noise. docs/compare.md gives the method and its limits. All levels
 * are logarithms of times, so that noise is relative. */
#pragma once

#include "core/base/pool.h"

typedef enum { ST_BEFORE, ST_AFTER, ST_SIDES } st_side;

/* One loading and timing of a plan. */
typedef struct {
    int32_t steps, spikes; /* steps far above the others */
    double level;          /* of the median step */
    double variance;       /* of a step, by a measure that ignores outliers */
    double correlation;    /* of neighbouring steps */
} st_visit_summary;

/* `ms` has at least one time, all above zero and in the order of their steps. It is overwritten;
 * `scratch` is as long. */
st_visit_summary st_summarize_visit(double *ms, int32_t count, double *scratch);

typedef enum { ST_CHANGE_INCONCLUSIVE, ST_CHANGE_FASTER, ST_CHANGE_SLOWER } st_change_verdict;

typedef struct {
    double ratio, low, high; /* new time over old; from 0 to infinity with too few steps */
    st_change_verdict verdict;
    bool regressed; /* slower, and by more than the threshold */
} st_change;

/* A program that both runs timed, in at least one visit each. */
typedef struct {
    const st_visit_summary *visits[ST_SIDES];
    int32_t visit_counts[ST_SIDES];
    double ms[ST_SIDES]; /* this and the next are results */
    st_change change;
} st_timed_pair;

/* Judges each of a workload's pairs, of which there is at least one, and the workload as a whole.
 * The intervals of all `workloads` hold together. False when memory runs out. */
bool st_judge_changes(st_timed_pair *pairs, int32_t count, int32_t workloads, double threshold,
                      st_change *whole);
