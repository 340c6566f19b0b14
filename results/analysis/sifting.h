/* Chooses the visits that a comparison goes by, and tells what bursts may still hide in them.
 *
 * A burst is a spell in which steps are slow for no reason that a rank could measure, as when
 * another virtual machine shares the core. It shows as a part of a visit, or as a whole visit,
 * above the rest of the same program's times. */
#pragma once

#include "results/analysis/change.h"

/* Copies a pair and its visits, without the disturbed ones where a run has others. False when
 * memory runs out. */
bool st_copy_undisturbed(st_pool *pool, const st_timed_pair *pair, st_timed_pair *copy);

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
