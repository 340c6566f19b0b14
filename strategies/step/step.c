/* Applies, in turn, each knob that changes the graph. */
#include "strategies/step/step.h"

#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/lossy/distill.h"
#include "strategies/lossy/inference.h"
#include "strategies/lossy/prune.h"
#include "strategies/rewrite/batch_norm.h"
#include "strategies/rewrite/causal.h"
#include "strategies/rewrite/chunked_loss.h"
#include "strategies/rewrite/pad_classes.h"
#include "strategies/rewrite/rewrite.h"
#include "strategies/step/microbatch/microbatch.h"

enum { TILE_ROWS = 128 }; /* of a product on tensor cores */

static st_status add_objective(const st_problem *problem, st_plan *plan, st_error *error) {
    const double *knobs = plan->candidate.values;
    st_pruning pruning = {knobs[ST_KNOB_PRUNING], (int)knobs[ST_KNOB_PRUNING_PATTERN]};
    const st_workload *workload = problem->workload;
    bool distils = knobs[ST_KNOB_DISTILLATION] > 0;
    if (distils)
        ST_TRY(st_make_student(&plan->graph, knobs[ST_KNOB_DISTILLATION], error));
    if (pruning.sparsity > 0)
        ST_TRY(st_prune(&plan->graph, pruning, &plan->summary.sparsity, error));
    if (problem->purpose == ST_TO_VALIDATE)
        ST_TRY(st_for_inference(&plan->graph, error));
    ST_TRY(st_add_loss(plan->graph, workload->training.loss, error));
    if (!distils || problem->purpose == ST_TO_VALIDATE)
        return ST_OK;
    return st_add_teacher(&plan->graph, workload->forward, &workload->training, error);
}

static void average_gradients(st_graph *graph) {
    for (int32_t t = 0, count = graph->tensors.count; t < count; t++) {
        st_tensor *tensor = graph->tensors.items[t];
        if (tensor->role != ST_ROLE_PARAMETER || !tensor->gradient)
            continue;
        graph->origin = (st_origin){ST_BACKWARD, tensor->name ? tensor->name : "", ""};
        tensor->gradient = st_unary(graph, ST_OP_ALL_REDUCE, tensor->gradient);
    }
}

static st_status add_training(const st_problem *problem, const st_microbatches *microbatches,
                              st_plan *plan, st_error *error) {
    if (problem->workload->training.clip_norm > 0 && problem->purpose != ST_TO_PROBE &&
        plan->candidate.values[ST_KNOB_OPTIMIZER_IN_BACKWARD] != 0)
        return ST_FAIL(error, ST_RULED_OUT,
                       "optimizer_in_backward=true cannot go with --clip-norm, which needs every "
                       "gradient before the first update");
    ST_TRY(st_add_backward(plan->graph, error));
    if (problem->purpose == ST_TO_PROBE) {
        ST_TRY(st_mask_gradients(plan->graph, error));
        return st_add_probes(plan->graph, problem->ranks > 1 ? problem->ranks : 1, microbatches,
                             &plan->layers, error);
    }
    ST_TRY(st_add_other_microbatches(plan->graph, microbatches, NULL, 0, error));
    if (problem->ranks > 1)
        average_gradients(plan->graph);
    ST_TRY(st_mask_gradients(plan->graph, error));
    return st_add_optimizer(plan->graph, &problem->workload->training, error);
}

st_status st_build_step(const st_problem *problem, st_plan *plan, st_error *error) {
    const double *knobs = plan->candidate.values;
    st_rewrites rewrites = {.fold = knobs[ST_KNOB_CONSTANT_FOLDING] != 0,
                            .simplify = knobs[ST_KNOB_GRAPH_OPTIMIZATION] != 0,
                            .fuse = knobs[ST_KNOB_OPERATOR_FUSION] != 0};
    ST_TRY(st_rebuild(problem->workload->forward, NULL, NULL, &plan->graph, error));
    ST_TRY(add_objective(problem, plan, error));
    st_precision precision = (st_precision)knobs[ST_KNOB_PRECISION];
    bool has_tensor_cores = problem->target->speedups[precision] > 1;
    if (has_tensor_cores)
        ST_TRY(st_pad_classes(&plan->graph, error));
    ST_TRY(st_rewrite_forward(&plan->graph, rewrites, error));
    if (problem->target->wants_causal)
        ST_TRY(st_mark_causal(plan->graph, error));
    if (rewrites.fuse)
        ST_TRY(st_fuse_batch_norms(&plan->graph, problem->workload, error));
    st_microbatches microbatches = {.count = (int64_t)knobs[ST_KNOB_MICROBATCHES]};
    ST_TRY(st_take_first_microbatch(&plan->graph, problem->workload->batch, &microbatches, error));
    bool validates = problem->purpose == ST_TO_VALIDATE;
    ST_TRY(validates ? st_add_other_microbatches(plan->graph, &microbatches, NULL, 0, error)
                     : add_training(problem, &microbatches, plan, error));
    st_chunking chunking = {st_target_product_rate(problem->target, precision),
                            has_tensor_cores ? TILE_ROWS : 1, problem->loss_chunks};
    if (rewrites.fuse)
        ST_TRY(st_chunk_loss(&plan->graph, &chunking, error));
    return validates ? ST_OK : st_rewrite_training(&plan->graph, rewrites, error);
}
