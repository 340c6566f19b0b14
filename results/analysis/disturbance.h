/* Tells which visits had to share the machine, from what their ranks measured beside them
 * ("harness/ranks/contention.h"). */
#pragma once

#include "core/base/pool.h"
#include "results/analysis/pair.h"

typedef enum {
    ST_NEIGHBOURS, /* other programs used the host's CPUs */
    ST_STOLEN,     /* a hypervisor gave them to other machines */
    ST_WAITING,    /* the runner waited for a CPU, longer than in the other run */
    ST_SCATTER,    /* nothing was measured, but its steps scatter far more than the other run's */
    ST_CAUSE_COUNT
} st_noise_cause;

/* What disturbed one run. `{0}` is nothing. */
typedef struct {
    int32_t visits, measured; /* all that were looked at, and those whose load is known */
    struct {
        int32_t visits;
        double sum; /* of their shares */
    } causes[ST_CAUSE_COUNT];
} st_disturbance;

/* Sets `disturbed` in the visits of a workload's pairs, and adds the causes to `found`. */
void st_mark_disturbed(st_timed_pair *pairs, int32_t count, st_disturbance found[ST_SIDES]);

/* A sentence with the commonest cause and what to do; "" if there is none, and NULL when memory
 * runs out. */
const char *st_explain_disturbance(st_pool *pool, const st_disturbance *found, st_side side);
