/* Planning: from a workload, a candidate and a target to a program. It needs no weights, runs no
 * step and does no I/O. */
#pragma once

#include "strategies/plan.h"

/* A plan that misses the budget is no error: compare `summary.planned_peak_bytes` with it. */
st_status st_plan_create(const st_problem *problem, const st_candidate *candidate, st_plan **plan,
                         st_error *error);
