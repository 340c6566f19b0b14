/* Saves a plan as JSON, and makes the same plan of that again without any search.
 * docs/reference/plans.md describes the format. */
#pragma once

#include "strategies/plan.h"

/* The plan file: the candidate, the model's fingerprint, the target, and every decision. NULL when
 * memory runs out. */
json_t *st_plan_to_json(const st_problem *problem, const st_plan *plan);

/* The budget that a plan file was made for, or ST_NO_BUDGET. */
st_status st_plan_file_budget(const json_t *file, int64_t *budget_bytes, st_error *error);

/* Replays a plan file exactly. Refuses one that is malformed, illegal or for another model. If this
 * version or target lowers the model differently, plans its candidate anew and sets `replanned`. */
st_status st_plan_from_json(const st_problem *problem, const json_t *file, st_plan **plan,
                            bool *replanned, st_error *error);
