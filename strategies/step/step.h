/* Makes the graph of one whole training step from a model's forward graph: the lossy changes, the
 * loss, the rewrites, the backward pass, the microbatches and the optimizer, in their order. */
#pragma once

#include "strategies/plan.h"

/* Sets `plan->graph` to the step that `plan->candidate` asks for. */
st_status st_build_step(const st_problem *problem, st_plan *plan, st_error *error);
