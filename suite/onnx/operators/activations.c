/* Activation functions, softmax and dropout. */
#include "suite/onnx/operators/operators.h"

#include "core/base/hash.h"

st_tensor *st_lower_gelu(st_onnx_call *call) {
    static const char *const forms[] = {"none", "tanh"};
    bool exact = st_onnx_choice(call, "approximate", forms, ST_COUNT(forms)) == 0;
    return st_unary(call->graph, exact ? ST_OP_GELU : ST_OP_GELU_TANH, call->inputs[0]);
}

/* `x` where it is positive, and `other` elsewhere. */
static st_tensor *unless_positive(st_graph *graph, st_tensor *x, st_tensor *other) {
    return st_select(graph, st_binary_scalar(graph, ST_OP_LESS_EQUAL, x, 0), other, x);
}

st_tensor *st_lower_leaky_relu(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    double slope = st_onnx_real(call, "alpha", 0.01);
    return unless_positive(call->graph, x, st_onnx_scaled(call->graph, x, slope));
}

st_tensor *st_lower_prelu(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    return unless_positive(call->graph, x, st_binary(call->graph, ST_OP_MUL, x, call->inputs[1]));
}

/* The exponential never sees a positive number, whose overflow would make the gradient NaN. */
static st_tensor *elu(st_graph *graph, st_tensor *x, double alpha) {
    st_tensor *low = st_binary_scalar(graph, ST_OP_LESS_EQUAL, x, 0);
    st_tensor *power =
        st_unary(graph, ST_OP_EXP, st_select(graph, low, x, st_scalar(graph, ST_F32, 0)));
    return st_select(graph, low,
                     st_onnx_scaled(graph, st_binary_scalar(graph, ST_OP_SUB, power, 1), alpha), x);
}

st_tensor *st_lower_elu(st_onnx_call *call) {
    return elu(call->graph, call->inputs[0], st_onnx_real(call, "alpha", 1));
}

st_tensor *st_lower_selu(st_onnx_call *call) {
    st_tensor *y = elu(call->graph, call->inputs[0], st_onnx_real(call, "alpha", 1.67326319217682));
    return st_onnx_scaled(call->graph, y, st_onnx_real(call, "gamma", 1.05070102214813));
}

st_tensor *st_lower_celu(st_onnx_call *call) {
    double alpha = st_onnx_real(call, "alpha", 1);
    if (!(alpha > 0))
        return ST_REFUSE(call, "alpha of %g is not supported", alpha);
    st_tensor *x = st_onnx_scaled(call->graph, call->inputs[0], 1 / alpha);
    return st_onnx_scaled(call->graph, elu(call->graph, x, 1), alpha);
}

st_tensor *st_lower_softsign(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *size = st_unary(graph, ST_OP_ABS, x);
    return st_binary(graph, ST_OP_DIV, x, st_binary_scalar(graph, ST_OP_ADD, size, 1));
}

st_tensor *st_lower_thresholded_relu(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    st_tensor *low = st_binary_scalar(graph, ST_OP_LESS_EQUAL, x, st_onnx_real(call, "alpha", 1));
    return st_select(graph, low, st_scalar(graph, ST_F32, 0), x);
}

st_tensor *st_lower_shrink(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = st_cast(graph, call->inputs[0], ST_F32);
    st_tensor *small = st_binary_scalar(graph, ST_OP_LESS_EQUAL, st_unary(graph, ST_OP_ABS, x),
                                        st_onnx_real(call, "lambd", 0.5));
    st_tensor *pull =
        st_onnx_scaled(graph, st_unary(graph, ST_OP_SIGN, x), st_onnx_real(call, "bias", 0));
    x = st_binary(graph, ST_OP_SUB, x, pull);
    return st_cast(graph, st_select(graph, small, st_scalar(graph, ST_F32, 0), x),
                   call->inputs[0]->dtype);
}

static st_tensor *hard_sigmoid(st_graph *graph, st_tensor *x, double slope, double offset) {
    st_tensor *line = st_binary_scalar(graph, ST_OP_ADD, st_onnx_scaled(graph, x, slope), offset);
    return st_binary_scalar(graph, ST_OP_MIN, st_unary(graph, ST_OP_RELU, line), 1);
}

st_tensor *st_lower_hard_sigmoid(st_onnx_call *call) {
    return hard_sigmoid(call->graph, call->inputs[0], st_onnx_real(call, "alpha", 0.2),
                        st_onnx_real(call, "beta", 0.5));
}

st_tensor *st_lower_hard_swish(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    return st_binary(call->graph, ST_OP_MUL, x, hard_sigmoid(call->graph, x, 1.0 / 6, 0.5));
}

/* m + log(exp(-m) + exp(x - m)) for any m; with m = relu(x) nothing overflows. */
static st_tensor *softplus(st_graph *graph, st_tensor *x) {
    st_tensor *shift = st_unary(graph, ST_OP_RELU, x);
    st_tensor *one = st_unary(graph, ST_OP_EXP, st_unary(graph, ST_OP_NEG, shift));
    st_tensor *power = st_unary(graph, ST_OP_EXP, st_binary(graph, ST_OP_SUB, x, shift));
    st_tensor *logarithm = st_unary(graph, ST_OP_LOG, st_binary(graph, ST_OP_ADD, one, power));
    return st_binary(graph, ST_OP_ADD, shift, logarithm);
}

st_tensor *st_lower_softplus(st_onnx_call *call) {
    return softplus(call->graph, call->inputs[0]);
}

st_tensor *st_lower_mish(st_onnx_call *call) {
    st_tensor *gate = st_unary(call->graph, ST_OP_TANH, softplus(call->graph, call->inputs[0]));
    return st_binary(call->graph, ST_OP_MUL, call->inputs[0], gate);
}

st_tensor *st_lower_swish(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    st_tensor *steep = st_onnx_scaled(call->graph, x, st_onnx_real(call, "alpha", 1));
    return st_binary(call->graph, ST_OP_MUL, x, st_unary(call->graph, ST_OP_SIGMOID, steep));
}

st_tensor *st_lower_swiglu(st_onnx_call *call) {
    return st_binary(call->graph, ST_OP_MUL, st_lower_swish(call), call->inputs[1]);
}

st_tensor *st_lower_geglu(st_onnx_call *call) {
    return st_binary(call->graph, ST_OP_MUL, st_lower_gelu(call), call->inputs[1]);
}

st_tensor *st_onnx_softmax_operand(st_onnx_call *call, int *axis) {
    st_tensor *x = call->inputs[0];
    bool old = call->opset < 13;
    *axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", old ? 1 : -1), x->shape.rank);
    return old ? st_onnx_merge_axes(call->graph, x, *axis, x->shape.rank) : x;
}

st_tensor *st_lower_softmax(st_onnx_call *call) {
    int axis;
    st_tensor *x = st_onnx_softmax_operand(call, &axis);
    return st_reshape(call->graph, st_softmax(call->graph, x, axis), call->inputs[0]->shape);
}

st_tensor *st_lower_log_softmax(st_onnx_call *call) {
    st_graph *graph = call->graph;
    int axis;
    st_tensor *x = st_onnx_softmax_operand(call, &axis);
    int64_t axes = INT64_C(1) << axis;
    x = st_binary(graph, ST_OP_SUB, x, st_reduce(graph, ST_OP_REDUCE_MAX, x, axes));
    st_tensor *sum = st_reduce(graph, ST_OP_REDUCE_SUM, st_unary(graph, ST_OP_EXP, x), axes);
    x = st_binary(graph, ST_OP_SUB, x, st_unary(graph, ST_OP_LOG, sum));
    return st_reshape(graph, x, call->inputs[0]->shape);
}

st_tensor *st_lower_dropout(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    double ratio = st_onnx_real(call, "ratio", 0.5);
    uint64_t key = st_hash_text(st_onnx_integer(call, "seed", 0), call->step->node->name);
    bool training = st_onnx_number(call, 2, "training_mode", call->step->restored.trains) != 0;
    ratio = training ? st_onnx_number(call, 1, "ratio", ratio) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return ST_REFUSE(call, "ratio %g is not in [0, 1)", ratio);
    if (ratio > 0) {
        st_tensor *y =
            st_dropout(call->graph, x, ratio, st_hash_integer(key, call->step->position));
        if (!st_onnx_failed(call))
            st_onnx_give(call, 1, y->producer->inputs[0]); /* it selects by the mask */
        return y;
    }
    if (st_onnx_needs(call, 1))
        st_onnx_give(call, 1, st_filled(call->graph, ST_BOOL, x->shape, 1));
    return x;
}
