/* Normalisation over the batch, the last axes, or groups of channels. */
#include "suite/onnx/operators/operators.h"

#include <inttypes.h>

static st_tensor *inverse_deviation(st_graph *graph, st_tensor *variance, double epsilon) {
    st_tensor *deviation =
        st_unary(graph, ST_OP_SQRT, st_binary_scalar(graph, ST_OP_ADD, variance, epsilon));
    return st_binary(graph, ST_OP_DIV, st_scalar(graph, ST_F32, 1), deviation);
}

/* Whether inputs [1, count) hold one number for each of `size` channels or groups. */
static bool has_vectors(st_onnx_call *call, int64_t size) {
    if (call->inputs[0]->shape.rank < 2)
        ST_REFUSE(call, "its input has no channels");
    for (int i = 1; i < call->input_count; i++)
        if (!st_shape_equal(&call->inputs[i]->shape, &ST_SHAPE(size)))
            ST_REFUSE(call, "input \"%s\" is %s, not [%" PRId64 "]", call->step->inputs[i]->name,
                      st_format_shape(&call->inputs[i]->shape).text, size);
    return !st_onnx_failed(call);
}

static st_tensor *scale_and_shift(st_onnx_call *call, st_tensor *x, st_tensor *scale,
                                  st_tensor *bias) {
    st_graph *graph = call->graph;
    if (!st_onnx_is_filled(scale, 1))
        x = st_binary(graph, ST_OP_MUL, x, st_per_channel(graph, scale, x));
    return st_onnx_biased(call, x, st_per_channel(graph, bias, x));
}

/* Running statistics are never trained. Other nodes may have made them, as by a cast. */
static bool mark_statistics(st_onnx_call *call, bool training) {
    st_tensor *mean = call->inputs[3], *variance = call->inputs[4];
    bool updated = training && !mean->producer && !variance->producer && mean != variance &&
                   mean->role != ST_ROLE_INPUT && variance->role != ST_ROLE_INPUT;
    for (int i = 3; i <= 4; i++)
        if (updated)
            call->inputs[i]->role = ST_ROLE_STATE;
        else if (call->inputs[i]->role == ST_ROLE_PARAMETER)
            call->inputs[i]->role = ST_ROLE_CONSTANT;
    return updated;
}

static st_tensor *variance_of(st_graph *graph, st_tensor *x, st_tensor *mean, int64_t axes) {
    st_tensor *centred = st_binary(graph, ST_OP_SUB, x, mean);
    return st_mean(graph, st_binary(graph, ST_OP_MUL, centred, centred), axes);
}

/* These outputs follow ONNX, which averages the biased variance. The state follows PyTorch. */
static void give_running_statistics(st_onnx_call *call, double keep) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int64_t axes = (INT64_C(1) << x->shape.rank) - 1 - 2;
    st_tensor *mean = st_mean(graph, x, axes);
    st_tensor *statistics[] = {mean, variance_of(graph, x, mean, axes)};
    for (int i = 0; i < 2; i++) {
        st_tensor *old = st_onnx_scaled(graph, call->inputs[3 + i], keep);
        st_tensor *gain =
            st_onnx_scaled(graph, st_reshape(graph, statistics[i], old->shape), 1 - keep);
        st_onnx_give(call, 1 + i, st_binary(graph, ST_OP_ADD, old, gain));
    }
}

st_tensor *st_lower_batch_norm(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *mean = call->inputs[3], *variance = call->inputs[4];
    st_batch_norm_weights weights = {.scale = call->inputs[1],
                                     .bias = call->inputs[2],
                                     .epsilon = st_onnx_real(call, "epsilon", 1e-5),
                                     .keep = st_onnx_real(call, "momentum", 0.9)};
    bool training =
        call->opset < 14 ? call->output_count > 1 : st_onnx_flag(call, "training_mode", false);
    if (call->step->restored.trains) {
        training = true;
        weights.keep = 1 - call->step->restored.momentum;
    }
    if (!st_onnx_flag(call, "spatial", true))
        return ST_REFUSE(call, "spatial = 0 is not supported; export with opset 9 or later");
    if (!has_vectors(call, st_size(x, 1)))
        return NULL;
    if (mark_statistics(call, training)) {
        weights.running_mean = mean;
        weights.running_variance = variance;
    }
    if (training && (st_onnx_needs(call, 1) || st_onnx_needs(call, 2)))
        give_running_statistics(call, weights.keep);
    if (training)
        return st_batch_norm(graph, x, &weights)->outputs[0];
    st_tensor *scale = st_binary(graph, ST_OP_MUL, weights.scale,
                                 inverse_deviation(graph, variance, weights.epsilon));
    /* Folding the mean into the bias would lose digits where it is large against the deviation. */
    x = st_binary(graph, ST_OP_SUB, x, st_per_channel(graph, mean, x));
    return scale_and_shift(call, x, scale, weights.bias);
}

/* Everything is computed in float32, which is what `stash_type` asks for unless it says double. */
static double read_epsilon(st_onnx_call *call) {
    st_onnx_find(call, "stash_type", ST_ONNX_INTEGER);
    return st_onnx_real(call, "epsilon", 1e-5);
}

/* As a vector over the axes of `x` from `first`; NULL if it is absent. */
static st_tensor *over_last_axes(st_graph *graph, st_tensor *weights, const st_tensor *x,
                                 int first) {
    if (!weights)
        return NULL;
    st_shape shape = x->shape;
    for (int axis = 0; axis < first; axis++)
        shape.sizes[axis] = 1;
    int64_t count = st_shape_elements(&shape);
    bool already =
        weights->shape.rank == 1 && first == shape.rank - 1 && st_elements(weights) == count;
    return already ? weights : st_reshape(graph, st_expand(graph, weights, shape), ST_SHAPE(count));
}

/* Outputs 1 and 2 of LayerNormalization, which exported models seldom use. */
static void give_statistics(st_onnx_call *call, int first, double epsilon) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int64_t axes = (INT64_C(1) << x->shape.rank) - (INT64_C(1) << first);
    st_tensor *mean = st_mean(graph, x, axes), *variance = variance_of(graph, x, mean, axes);
    st_onnx_give(call, 1, mean);
    st_onnx_give(call, 2, inverse_deviation(graph, variance, epsilon));
}

static st_tensor *normalise_last_axes(st_onnx_call *call, st_tensor *bias, bool rms) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int first = st_onnx_axis_in(call, st_onnx_integer(call, "axis", -1), x->shape.rank);
    double epsilon = read_epsilon(call);
    if (!rms && (st_onnx_needs(call, 1) || st_onnx_needs(call, 2)))
        give_statistics(call, first, epsilon);
    st_tensor *rows = st_onnx_merge_axes(graph, x, first, x->shape.rank);
    st_tensor *scale = over_last_axes(graph, call->inputs[1], x, first);
    bias = over_last_axes(graph, bias, x, first);
    return st_reshape(graph, st_layer_norm(graph, rows, scale, bias, epsilon, rms), x->shape);
}

st_tensor *st_lower_layer_norm(st_onnx_call *call) {
    return normalise_last_axes(call, call->inputs[2], false);
}

st_tensor *st_lower_rms_norm(st_onnx_call *call) {
    return normalise_last_axes(call, NULL, true);
}

/* `affine_per_group`: whether the scale and bias have a number for each group, not each channel. */
static st_tensor *normalise_groups(st_onnx_call *call, int64_t groups, bool affine_per_group) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    if (!has_vectors(call, affine_per_group ? groups : st_size(x, 1)))
        return NULL;
    st_tensor *y = st_onnx_split_axis(call, x, 1, groups);
    y = st_onnx_merge_axes(graph, y, 2, y->shape.rank);
    y = st_layer_norm(graph, y, NULL, NULL, read_epsilon(call), false);
    y = affine_per_group ? y : st_reshape(graph, y, x->shape);
    return st_reshape(graph, scale_and_shift(call, y, call->inputs[1], call->inputs[2]), x->shape);
}

st_tensor *st_lower_instance_norm(st_onnx_call *call) {
    return normalise_groups(call, st_size(call->inputs[0], 1), false);
}

/* Before opset 21 the scale is by group. But PyTorch's exporter, asked for an opset that it cannot
 * reach, declares 18 and still writes a scale for each channel. */
st_tensor *st_lower_group_norm(st_onnx_call *call) {
    int64_t groups = st_onnx_required(call, "num_groups");
    return normalise_groups(call, groups,
                            call->opset < 21 && st_elements(call->inputs[1]) == groups);
}

st_tensor *st_lower_mean_variance_norm(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    st_onnx_list given = st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "axes");
    st_onnx_list all_but_channels = {true, 3, (int64_t[]){0, 2, 3}};
    int64_t axes = st_onnx_axes_in(call, given.given ? given : all_but_channels, x->shape.rank);
    if (axes == 0)
        axes = (INT64_C(1) << x->shape.rank) - 1;
    st_tensor *mean = st_mean(graph, x, axes);
    st_tensor *deviation = st_unary(graph, ST_OP_SQRT, variance_of(graph, x, mean, axes));
    deviation = st_binary_scalar(graph, ST_OP_ADD, deviation, st_onnx_real(call, "epsilon", 1e-9));
    return st_binary(graph, ST_OP_DIV, st_binary(graph, ST_OP_SUB, x, mean), deviation);
}

/* The mean square of neighbouring channels is an average pool along them. */
st_tensor *st_lower_local_response_norm(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int64_t size = st_onnx_required(call, "size");
    if (x->shape.rank < 2 || size < 1 || size > ST_ONNX_MAX_WINDOW)
        return ST_REFUSE(call, "it needs channels, and a size from 1 to 2^20");
    st_shape shape =
        ST_SHAPE(st_size(x, 0), 1, st_size(x, 1), st_shape_span(&x->shape, 2, x->shape.rank));
    st_window window = {{size, 1},           .stride = {1, 1},
                        .dilation = {1, 1},  .before = {(size - 1) / 2},
                        .after = {size / 2}, .counts_padding = true};
    st_tensor *squares = st_reshape(graph, st_binary(graph, ST_OP_MUL, x, x), shape);
    st_tensor *base =
        st_windowed(graph, ST_OP_AVERAGE_POOL, squares, NULL, &window, NULL)->outputs[0];
    base =
        st_onnx_scaled(graph, st_reshape(graph, base, x->shape), st_onnx_real(call, "alpha", 1e-4));
    base = st_binary_scalar(graph, ST_OP_ADD, base, st_onnx_real(call, "bias", 1));
    return st_binary(graph, ST_OP_MUL, x,
                     st_binary_scalar(graph, ST_OP_POW, base, -st_onnx_real(call, "beta", 0.75)));
}
