/* The stages that begin and end every plan, and the schedule of a fixed strategy. */
#include "strategies/stages.h"

#include "core/base/clock.h"
#include "core/rebuild.h"
#include "strategies/memory/accumulate.h"
#include "strategies/memory/bound.h"
#include "strategies/memory/decisions.h"
#include "strategies/memory/marks.h"
#include "strategies/memory/mem_opt.h"
#include "strategies/memory/order.h"
#include "strategies/step/precision/mix.h"
#include "strategies/step/step.h"

#include <stdlib.h>

static st_status refuse_outside_knobs(const st_candidate *candidate, st_error *error) {
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (st_knob_is_outside(knob) &&
            candidate->values[knob] != st_candidate_default().values[knob])
            return ST_FAIL(error, ST_RULED_OUT, "%s=%s needs --torch or --runner",
                           st_knob_name(knob), st_knob_format(knob, candidate->values[knob]).text);
    return ST_OK;
}

static st_status build_graph(const st_problem *problem, st_plan *plan, st_lowering *lowering,
                             st_error *error) {
    st_heuristics heuristics = st_heuristics_of(&plan->candidate);
    st_precision precision = (st_precision)plan->candidate.values[ST_KNOB_PRECISION];
    const char *why_not = problem->target->why_no_precision[precision];
    if (precision != ST_PRECISION_FP32 && !(problem->target->precisions >> precision & 1))
        return ST_FAIL(error, ST_RULED_OUT, "precision=%s %s", st_precision_name(precision),
                       why_not ? why_not : "is not one that this device has");
    ST_TRY(refuse_outside_knobs(&plan->candidate, error));
    ST_TRY(st_build_step(problem, plan, error));
    if (heuristics.scheduling)
        ST_TRY(st_split_sums(&plan->graph, error));
    if (precision == ST_PRECISION_BF16)
        ST_TRY(st_mix_precision(&plan->graph, ST_BF16, error));
    ST_TRY(st_lay_out(plan->graph, &plan->layouts, error));
    st_graph_succeed(plan->layouts.graph, plan->graph);
    plan->graph = plan->layouts.graph;
    *lowering = (st_lowering){&plan->layouts, problem->target,
                              .fuses = plan->candidate.values[ST_KNOB_OPERATOR_FUSION] != 0,
                              .precision = precision, .joins_in_place = heuristics.scheduling};
    if (!heuristics.marks || problem->workload->swap.count == 0)
        return ST_OK;
    bool *marks = ST_NEW(&plan->pool, bool, plan->graph->tensors.count);
    if (!marks)
        return ST_OUT_OF_MEMORY(error);
    st_mark_storages(&plan->layouts, &problem->workload->swap, marks);
    lowering->swap_marks = marks;
    return ST_OK;
}

st_status st_plan_begin(const st_problem *problem, const st_candidate *candidate, st_plan **plan,
                        st_lowering *lowering, st_error *error) {
    st_plan *begun = calloc(1, sizeof *begun);
    if (!begun)
        return ST_OUT_OF_MEMORY(error);
    begun->candidate = *candidate;
    begun->summary.plan_seconds = -st_clock_seconds();
    st_status status = build_graph(problem, begun, lowering, error);
    if (status == ST_OK)
        *plan = begun;
    else
        st_plan_destroy(begun);
    return status;
}

st_status st_plan_finish(const st_lowering *lowering, st_plan *plan, const st_draft *draft,
                         st_error *error) {
    const st_target *target = lowering->target;
    const st_program *program = &plan->program;
    st_plan_summary *summary = &plan->summary;
    plan->program = draft->program;
    ST_TRY(st_program_live_peak(program, &summary->live_peak_bytes, summary->peak_bytes_by_kind,
                                error));
    ST_TRY(st_estimate_step(target, program, &summary->estimate, error));
    summary->nodes = plan->graph->nodes.count;
    summary->lower_bound_bytes = st_least_arena_bytes(lowering, program);
    summary->swapped_bytes = program->spill_bytes;
    summary->planned_peak_bytes = program->arena_bytes;
    for (int32_t i = 0; i < program->leaves.count; i++) {
        const st_tensor *leaf = program->leaves.items[i].tensor;
        if (st_is_weight(leaf) || leaf->role == ST_ROLE_OPTIMIZER_STATE)
            summary->persistent_bytes += st_bytes(leaf);
        if (st_is_weight(leaf) && leaf->name) /* a teacher's have no names */
            summary->parameters += st_elements(leaf);
    }
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *instruction = &program->instructions.items[i];
        for (int v = 0; v < instruction->node_run_count; v++)
            *(instruction->node_runs[v].recomputed ? &summary->recomputed_flops
                                                   : &summary->flops) +=
                instruction->node_runs[v].node->flops;
    }
    summary->plan_seconds += st_clock_seconds();
    return ST_OK;
}

st_status st_make_schedule(st_pool *pool, const st_problem *problem, const st_lowering *lowering,
                           const st_candidate *candidate, int checkpoint, st_heuristics heuristics,
                           st_schedule *schedule, st_error *error) {
    st_decisions decisions = {lowering,
                              .optimizer_in_backward = st_updates_in_backward(problem, candidate)};
    ST_TRY(st_order_as_built(pool, lowering->layouts, &decisions.order, error));
    ST_TRY(st_checkpoint(pool, lowering->layouts, checkpoint, &decisions.checkpoints, error));
    if (heuristics.marks)
        ST_TRY(st_drop_marked(&decisions.checkpoints, &problem->workload->recompute, error));
    if (heuristics.recomputation)
        ST_TRY(st_recompute_cheap_groups(&decisions, error));
    if (heuristics.scheduling)
        ST_TRY(st_reorder(&decisions, error));
    return st_decisions_schedule(pool, &decisions, schedule, error);
}
