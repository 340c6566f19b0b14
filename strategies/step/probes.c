/* The probes' nodes. They belong to the optimizer's phase, and are hastened like its updates. */
#include "strategies/step/probes.h"

#include "core/build.h"
#include "kernels/walk.h"
#include "strategies/rewrite/batch_norm.h"

#include <float.h>

/* Scaled by the largest element, since squares would overflow or vanish long before a gradient. */
static st_tensor *norms_over(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *largest = st_reduce(graph, ST_OP_REDUCE_MAX, st_unary(graph, ST_OP_ABS, x), axes);
    largest = st_binary_scalar(graph, ST_OP_MAX, largest, FLT_MIN);
    st_tensor *scaled = st_binary(graph, ST_OP_DIV, x, largest);
    st_tensor *sum =
        st_reduce(graph, ST_OP_REDUCE_SUM, st_binary(graph, ST_OP_MUL, scaled, scaled), axes);
    return st_binary(graph, ST_OP_MUL, st_unary(graph, ST_OP_SQRT, sum), largest);
}

static st_tensor *norm_of(st_graph *graph, st_tensor *x) {
    if (!x)
        return st_filled(graph, ST_F32, ST_SHAPE(1), 0);
    return st_reshape(graph, norms_over(graph, x, st_axes(0, x->shape.rank)), ST_SHAPE(1));
}

/* The last layer's goes row by row, so that the loss can still be taken in chunks of rows. */
static st_tensor *norm_of_output(st_graph *graph, const st_layers *layers, int32_t layer) {
    st_tensor *gradient = st_gradient_before_activation(graph, layers->layers.items[layer].output);
    int rank = gradient->shape.rank;
    if (layer + 1 == layers->layers.count && rank > 1)
        gradient = norms_over(graph, gradient, st_axes(rank - 1, rank));
    return norm_of(graph, gradient);
}

/* Each rank fills its own row, so the mean over the ranks gathers them. */
static st_tensor *gather_rows(st_graph *graph, st_tensor *row, int ranks) {
    int64_t *numbers = ST_NEW(&graph->pool, int64_t, ranks);
    if (!numbers)
        return st_graph_out_of_memory(graph);
    for (int rank = 0; rank < ranks; rank++)
        numbers[rank] = rank;
    st_tensor *shard = st_slice(graph, st_graph_clock(graph), 0, ST_CLOCK_SHARD, 1, 1);
    st_tensor *own = st_binary(graph, ST_OP_EQUAL, shard,
                               st_constant(graph, ST_I64, ST_SHAPE(ranks, 1), numbers));
    st_tensor *table = st_select(graph, own, st_binary_scalar(graph, ST_OP_MUL, row, ranks),
                                 st_scalar(graph, ST_F32, 0));
    return st_unary(graph, ST_OP_ALL_REDUCE, table);
}

st_status st_add_probes(st_graph *graph, int ranks, const st_microbatches *microbatches,
                        st_layers *layers, st_error *error) {
    ST_TRY(st_find_layers(&graph->pool, graph, layers, error));
    int32_t parameters = layers->parameters.count, columns = 2 * parameters + layers->layers.count;
    st_tensor **norms = ST_NEW(&graph->pool, st_tensor *, columns);
    if (!norms)
        return ST_OUT_OF_MEMORY(error);
    st_origin origin = graph->origin = (st_origin){ST_OPTIMIZER, "gradient flow", ""};
    /* An activation's norm is the norm of its microbatches' norms. */
    st_tensor **of_outputs = norms + 2 * (int64_t)parameters;
    for (int32_t i = 0; i < layers->layers.count; i++)
        of_outputs[i] = norm_of_output(graph, layers, i);
    ST_TRY(st_add_other_microbatches(graph, microbatches, of_outputs, layers->layers.count, error));
    graph->origin = origin;
    for (int32_t i = 0; microbatches->count > 1 && i < layers->layers.count; i++)
        of_outputs[i] = norm_of(graph, of_outputs[i]);
    for (int32_t i = 0; i < parameters; i++) {
        st_tensor *own = layers->parameters.items[i].tensor->gradient;
        norms[i] = norms[parameters + i] = norm_of(graph, own);
        if (own && ranks > 1)
            norms[parameters + i] = norm_of(graph, st_unary(graph, ST_OP_ALL_REDUCE, own));
    }
    st_tensor *row = st_reshape(graph, st_concat(graph, norms, columns, 0), ST_SHAPE(1, columns));
    st_tensor *inputs[] = {
        st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, ST_SHAPE(ranks, columns), ST_PROBE_TABLE),
        ranks > 1 ? gather_rows(graph, row, ranks) : row};
    st_graph_add(graph, ST_OP_RUNNING_AVERAGE, inputs, 2, &(st_attributes){.average = {0, 1}},
                 NULL);
    return st_graph_status(graph, error);
}
