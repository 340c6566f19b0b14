/* Chooses the visits that a comparison goes by, and tells what bursts may still hide in them.
 *
 * A burst is a spell in which steps are slow for no reason that a rank could measure, as when
 * another virtual machine shares the core. It shows as a part of a visit, or as a whole visit,
 * above the rest of the same program's times. */
#pragma once

#include "core/base/pool.h"
#include "results/analysis/pair.h"

/* Copies of a workload's pairs and their visits. Disturbed visits are left out, unless a run has no
 * others to that program. */
typedef struct {
    st_timed_pair *pairs; /* the disturbed ones last */
    int32_t *origins;     /* where each came from */
    int32_t count;
    /* The first so many speak for the workload and its noise: the undisturbed, or all if those are
     * under half. */
    int32_t speaking;
} st_selection;

/* False when memory runs out. */
bool st_select_visits(st_pool *pool, const st_timed_pair *pairs, int32_t count,
                      st_selection *chosen);

/* Of a selected pair: whether either run has only disturbed visits. */
static inline bool st_is_disturbed(const st_timed_pair *pair) {
    return pair->visits[ST_BEFORE]->disturbed || pair->visits[ST_AFTER]->disturbed;
}

/* `{0}` has seen none. */
typedef struct {
    ST_LIST(double) heights; /* as differences of levels */
    int32_t chances;         /* visits that could have shown one */
} st_bursts;

/* How far times stray without any burst. */
typedef struct {
    double jitter;          /* of a step */
    double visit_deviation; /* of a visit's level */
} st_calm;

/* Of a run's `count` visits to one program: lowers each to its calmest steps, drops those that are
 * wholly in a burst, and notes the bursts. False when memory runs out. */
bool st_drop_bursts(st_pool *pool, st_visit_summary *visits, int32_t *count, st_calm calm,
                    st_bursts *seen);

/* The height by which bursts raise all of so many visits with no more than that chance. */
double st_hidden_burst(const st_bursts *seen, int32_t visits, double chance);

/* The same for a run that has a single visit in all, from the other run's visits. */
double st_hidden_in_only_visit(const st_visit_summary *others, int32_t count);
