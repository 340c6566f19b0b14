/* The stages of planning: the graph of a step, its schedule, its fit into the budget, and the
 * program. planner.c runs them all; plan_file.c takes the decisions from a file instead. */
#pragma once

#include "strategies/lower/lower.h"
#include "strategies/memory/mem_opt.h"
#include "strategies/plan.h"

/* Starts a plan with the candidate's training graph, laid out, and says how to lower it. */
st_status st_plan_begin(const st_problem *problem, const st_candidate *candidate, st_plan **plan,
                        st_lowering *lowering, st_error *error);

static inline bool st_updates_in_backward(const st_problem *problem,
                                          const st_candidate *candidate) {
    return candidate->values[ST_KNOB_OPTIMIZER_IN_BACKWARD] != 0 || problem->purpose == ST_TO_PROBE;
}

/* The candidate's schedule, but with this value of `checkpoint` and these heuristics. */
st_status st_make_schedule(st_pool *pool, const st_problem *problem, const st_lowering *lowering,
                           const st_candidate *candidate, int checkpoint, st_heuristics heuristics,
                           st_schedule *schedule, st_error *error);

/* Lowers `plan->schedule`, swaps what is marked or must go to meet the budget, and gives the
 * buffers offsets: fit.c. */
st_status st_fit(const st_problem *problem, const st_lowering *lowering, st_plan *plan,
                 st_draft *draft, st_error *error);

/* For comparing schedules. It fits the budget where `st_fit` does, but may leave more gaps. */
st_status st_fit_roughly(const st_problem *problem, const st_lowering *lowering, st_plan *plan,
                         st_draft *draft, st_error *error);

/* Takes over the program, which is linked by now, and sums it up. */
st_status st_plan_finish(const st_lowering *lowering, st_plan *plan, const st_draft *draft,
                         st_error *error);
