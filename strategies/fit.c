/* Swapping bounds the bytes that are alive, but the budget bounds the arena, which also has gaps.
 * So the bound is lowered until the packed arena fits. */
#include "strategies/lower/pack.h"
#include "strategies/memory/mem_opt.h"
#include "strategies/memory/swapping/swapping.h"
#include "strategies/stages.h"

enum { MAX_ATTEMPTS = 12, QUICK_EFFORT = ST_PACK_EFFORT / 32 };

typedef struct {
    st_pool pool;
    st_draft draft;
    uint64_t buffers_fingerprint;
    st_swaps swaps;
    int64_t limit;        /* of the live bytes */
    int64_t spent_effort; /* of a search for a smaller arena that ran to its end */
} attempt;

static st_status make(const st_lowering *lowering, const st_schedule *schedule, bool may_swap,
                      attempt *made, st_error *error) {
    st_draft *draft = &made->draft;
    ST_TRY(st_lower(&made->pool, lowering, schedule, draft, error));
    made->buffers_fingerprint = st_buffers_fingerprint(&draft->program);
    if (may_swap) {
        ST_TRY(st_choose_swaps(&made->pool, draft, lowering->target, &made->limit, &made->swaps,
                               error));
        ST_TRY(st_add_swaps(draft, &made->swaps, error));
    }
    st_program *program = &draft->program;
    return st_pack(program->buffers.items, program->buffers.count, &program->arena_bytes, error);
}

static st_status refine(attempt *made, int64_t effort, int64_t enough_bytes, st_error *error) {
    st_program *program = &made->draft.program;
    if (effort <= made->spent_effort)
        return ST_OK;
    ST_TRY(st_pack_refine(program->buffers.items, program->buffers.count, effort, enough_bytes,
                          &program->arena_bytes, error));
    if (program->arena_bytes > enough_bytes)
        made->spent_effort = effort;
    return ST_OK;
}

/* The search is slow, and can only decide a fit where the gaps are all that is over the budget. */
static st_status refine_to_fit(int64_t budget, attempt *made, int64_t effort, st_error *error) {
    if (made->draft.program.arena_bytes <= budget)
        return ST_OK;
    int64_t live_bytes;
    ST_TRY(st_program_live_peak(&made->draft.program, &live_bytes, NULL, error));
    return live_bytes <= budget ? refine(made, effort, budget, error) : ST_OK;
}

/* The last attempt swaps all that helps, whatever the budget. So where a budget is missed, the
 * arena that is reported does work as a budget. Those before it get only a quick search, as one
 * more swap is the cheaper way to close their gaps. */
static st_status swap_to_fit(int64_t budget, const st_lowering *lowering,
                             const st_schedule *schedule, attempt *best, st_error *error) {
    ST_TRY(refine_to_fit(budget, best, ST_PACK_EFFORT, error));
    int64_t limit = budget;
    for (int round = 1; best->draft.program.arena_bytes > budget; round++) {
        int64_t asked = round < MAX_ATTEMPTS ? limit : 0;
        attempt next = {.limit = asked};
        st_status status = make(lowering, schedule, true, &next, error);
        bool last = next.limit > asked;
        if (status == ST_OK)
            status = refine_to_fit(budget, &next, last ? ST_PACK_EFFORT : QUICK_EFFORT, error);
        int64_t arena = next.draft.program.arena_bytes;
        bool better = status == ST_OK && arena < best->draft.program.arena_bytes;
        st_pool_release(better ? &best->pool : &next.pool);
        if (better)
            *best = next;
        if (status != ST_OK || last)
            return status;
        int64_t least_cut = budget / 512 * round;
        limit -= (arena - budget) / 2 > least_cut ? (arena - budget) / 2 : least_cut;
    }
    return ST_OK;
}

static st_status fit(const st_problem *problem, const st_lowering *lowering, int64_t final_effort,
                     st_plan *plan, st_draft *draft, st_error *error) {
    bool can_swap = lowering->target->swap_bytes_per_second > 0;
    if (lowering->swap_marks && !can_swap)
        return ST_FAIL(error, ST_RULED_OUT, "--swap: %s", lowering->target->why_no_swapping);
    attempt best = {.limit = ST_NO_BUDGET};
    st_status status = make(lowering, &plan->schedule, lowering->swap_marks != NULL, &best, error);
    if (status == ST_OK && can_swap && st_heuristics_of(&plan->candidate).swapping)
        status = swap_to_fit(problem->budget_bytes, lowering, &plan->schedule, &best, error);
    if (status == ST_OK && final_effort < ST_PACK_EFFORT)
        status = refine_to_fit(problem->budget_bytes, &best, ST_PACK_EFFORT, error);
    if (status == ST_OK)
        status = refine(&best, final_effort, 0, error);
    st_pool_adopt(&plan->pool, &best.pool);
    *draft = best.draft;
    draft->pool = &plan->pool;
    plan->buffers_fingerprint = best.buffers_fingerprint;
    plan->swaps = best.swaps;
    return status;
}

st_status st_fit(const st_problem *problem, const st_lowering *lowering, st_plan *plan,
                 st_draft *draft, st_error *error) {
    return fit(problem, lowering, ST_PACK_EFFORT, plan, draft, error);
}

st_status st_fit_roughly(const st_problem *problem, const st_lowering *lowering, st_plan *plan,
                         st_draft *draft, st_error *error) {
    return fit(problem, lowering, QUICK_EFFORT, plan, draft, error);
}
