/* A plan owns its graph, and a pool for all the rest. */
#include "strategies/plan.h"

#include <stdlib.h>

void st_plan_destroy(st_plan *plan) {
    if (!plan)
        return;
    st_graph_destroy(plan->graph);
    st_pool_release(&plan->pool);
    free(plan);
}
