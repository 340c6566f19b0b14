/* The way from a forward graph to a program. */
#include "strategies/planner.h"

#include "strategies/kernel_choice.h"
#include "strategies/search/search.h"
#include "strategies/stages.h"

static st_status decide(const st_problem *problem, const st_lowering *lowering, st_plan *plan,
                        st_error *error) {
    const st_candidate *candidate = &plan->candidate;
    int checkpoint = (int)candidate->values[ST_KNOB_CHECKPOINT];
    st_draft draft;
    if (checkpoint == ST_CHECKPOINT_SOLVER) {
        ST_TRY(st_search(problem, lowering, plan, &draft, error));
    } else {
        ST_TRY(st_make_schedule(&plan->pool, problem, lowering, candidate, checkpoint,
                                st_heuristics_of(candidate), &plan->schedule, error));
        ST_TRY(st_fit(problem, lowering, plan, &draft, error));
    }
    ST_TRY(st_link(&draft, error));
    ST_TRY(st_choose_kernels(lowering->target, &draft.program, error));
    return st_plan_finish(lowering, plan, &draft, error);
}

st_status st_plan_create(const st_problem *problem, const st_candidate *candidate, st_plan **plan,
                         st_error *error) {
    st_plan *created;
    st_lowering lowering;
    ST_TRY(st_plan_begin(problem, candidate, &created, &lowering, error));
    st_status status = decide(problem, &lowering, created, error);
    if (status == ST_OK)
        *plan = created;
    else
        st_plan_destroy(created);
    return status;
}
