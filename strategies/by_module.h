/* A plan's decisions, summed up by the modules of the source model, so that they can be carried to
 * a framework that knows nothing of our nodes. docs/reference/plans.md describes the JSON. */
#pragma once

#include "strategies/plan.h"

/* NULL when memory runs out. */
json_t *st_plan_by_module(const st_plan *plan);

typedef struct {
    int all;     /* the model's blocks; 0 if the plan neither recomputes nor swaps */
    int whole;   /* those that run again as if they were checkpointed */
    int partly;  /* those in which some of the matmuls, convolutions or attention do */
    int cheaply; /* those in which only cheap operations do */
} st_recomputed_blocks;

/* False when memory runs out. */
bool st_count_recomputed_blocks(const st_plan *plan, st_recomputed_blocks *counts);
