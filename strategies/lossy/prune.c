/* Finds the weights, and hands them to a pattern. */
#include "strategies/lossy/prune.h"

#include "core/build.h"
#include "strategies/rewrite/match.h"

/* Follows an axis of a view back to the tensor that it views. */
static st_tensor *trace(st_tensor *tensor, int *axis) {
    for (; tensor->producer && st_node_kind(tensor->producer) == ST_KIND_VIEW;
         tensor = tensor->producer->inputs[0]) {
        const st_node *view = tensor->producer;
        const st_shape *from = &view->inputs[0]->shape;
        if (*axis < 0 || view->op == ST_OP_DETACH)
            continue;
        if (view->op == ST_OP_TRANSPOSE)
            *axis = (int)view->attributes.transpose.order[*axis];
        else if (view->op == ST_OP_SLICE)
            *axis = *axis == view->attributes.slice.axis ? -1 : *axis;
        else if (*axis >= tensor->shape.rank - 2 && st_same_matrices(from, &tensor->shape))
            *axis += from->rank - tensor->shape.rank;
        else
            *axis = -1;
    }
    return tensor;
}

/* -1 if that input is no weight. */
static int summed_axis(const st_node *node, int input) {
    if (node->op == ST_OP_MATMUL)
        return node->inputs[input]->shape.rank - 1 - input;
    if (input == 1 && (node->op == ST_OP_CONV || node->op == ST_OP_CONV_GRAD_INPUT))
        return node->op == ST_OP_CONV;
    return -1;
}

static bool list_weights(st_pool *pool, const st_graph *graph, st_prunables *weights) {
    bool *listed = ST_NEW(pool, bool, graph->tensors.count), ok = listed != NULL;
    for (int32_t n = 0; ok && n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        for (int i = 0; ok && i < node->input_count; i++) {
            int axis = summed_axis(node, i);
            st_tensor *weight = axis < 0 ? NULL : trace(node->inputs[i], &axis);
            if (!weight || weight->role != ST_ROLE_PARAMETER || listed[weight->id])
                continue;
            listed[weight->id] = true;
            ok = ST_PUSH(pool, weights, (st_prunable){weight, axis});
        }
    }
    return ok;
}

static st_status prune(st_pool *scratch, st_graph **forward, st_pruning pruning, double *reached,
                       st_error *error) {
    static const char *const lacks[ST_PRUNE_PATTERN_COUNT] = {
        "no matmul or convolution has a weight to lose",
        "no weight is summed over an axis whose size is a multiple of 4",
        "every channel is tied to an input, the output, a reshape or a concat, or too few go"};
    st_prunables weights = {0};
    if (!list_weights(scratch, *forward, &weights))
        return ST_OUT_OF_MEMORY(error);
    int64_t all = 0, gone = 0;
    for (int32_t i = 0; i < weights.count; i++)
        all += st_elements(weights.items[i].parameter);
    ST_TRY(pruning.pattern == ST_PRUNE_CHANNEL
               ? st_prune_channels(forward, &weights, pruning.sparsity, &gone, error)
               : st_prune_by_mask(*forward, &weights, pruning, &gone, error));
    if (gone == 0)
        return ST_FAIL(error, ST_RULED_OUT, "pruning=%g removes nothing: %s", pruning.sparsity,
                       lacks[pruning.pattern]);
    *reached = (double)gone / (double)all;
    return ST_OK;
}

st_status st_prune(st_graph **forward, st_pruning pruning, double *reached, st_error *error) {
    st_pool scratch = {0};
    st_status status = prune(&scratch, forward, pruning, reached, error);
    st_pool_release(&scratch);
    return status;
}

/* With no gradient, a weight of zero stays zero under both optimizers. */
st_status st_mask_gradients(st_graph *graph, st_error *error) {
    for (int32_t t = 0, count = graph->tensors.count; t < count; t++) {
        st_tensor *weight = graph->tensors.items[t];
        if (!weight->mask || !weight->gradient)
            continue;
        graph->origin = (st_origin){ST_OPTIMIZER, weight->name ? weight->name : "", ""};
        st_tensor *kept = st_graph_leaf(graph, ST_ROLE_CONSTANT, ST_BOOL, weight->shape, NULL);
        kept->source = weight->mask;
        weight->gradient = st_select(graph, kept, weight->gradient, st_scalar(graph, ST_F32, 0));
    }
    return st_graph_status(graph, error);
}
