/* A program that two runs timed, and what became of its speed. */
#pragma once

#include "results/analysis/visit.h"

typedef enum { ST_CHANGE_INCONCLUSIVE, ST_CHANGE_FASTER, ST_CHANGE_SLOWER } st_change_verdict;

typedef struct {
    double ratio, low, high; /* new time over old; from 0 to infinity with too few steps */
    st_change_verdict verdict;
    bool regressed; /* slower, and by more than the threshold */
    /* A run had only disturbed visits to go by. If the new one, `low` is 0; if the old one, `high`
     * is infinite. */
    bool disturbed;
} st_change;

/* A program that both runs timed, in at least one visit each. */
typedef struct {
    st_visit_summary *visits[ST_SIDES];
    int32_t visit_counts[ST_SIDES];
    double ms[ST_SIDES]; /* this and the next are results */
    st_change change;
} st_timed_pair;
