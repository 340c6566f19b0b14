/* Elementwise arithmetic, comparisons and casts. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/format/weights.h"

#include <math.h>

st_tensor *st_lower_unary(st_onnx_call *call) {
    return st_unary(call->graph, call->op, call->inputs[0]);
}

st_tensor *st_lower_binary(st_onnx_call *call) {
    return st_binary(call->graph, call->op, call->inputs[0], call->inputs[1]);
}

st_tensor *st_lower_swapped(st_onnx_call *call) {
    return st_binary(call->graph, call->op, call->inputs[1], call->inputs[0]);
}

st_tensor *st_onnx_sum_of_products(st_graph *graph, st_op op, st_tensor *a, st_tensor *b,
                                   st_tensor *c, st_tensor *d) {
    st_tensor *first = st_binary(graph, ST_OP_MUL, a, b);
    return st_binary(graph, op, first, st_binary(graph, ST_OP_MUL, c, d));
}

st_tensor *st_lower_fold(st_onnx_call *call) {
    st_tensor *result = call->inputs[0];
    for (int i = 1; i < call->input_count; i++)
        result = st_binary(call->graph, call->op, result, call->inputs[i]);
    return result;
}

st_tensor *st_lower_sum(st_onnx_call *call) {
    return st_add_n(call->graph, call->inputs, call->input_count);
}

st_tensor *st_lower_mean(st_onnx_call *call) {
    return st_onnx_scaled(call->graph, st_lower_sum(call), 1.0 / call->input_count);
}

/* The exponent's type may differ from the base's, which is the result's. */
st_tensor *st_lower_pow(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *base = call->inputs[0], *exponent = call->inputs[1];
    if (base->dtype == exponent->dtype)
        return st_binary(graph, ST_OP_POW, base, exponent);
    st_tensor *power =
        st_binary(graph, ST_OP_POW, st_cast(graph, base, ST_F32), st_cast(graph, exponent, ST_F32));
    return st_cast(graph, power, base->dtype);
}

st_tensor *st_lower_mod(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *divisor = call->inputs[1];
    st_tensor *rest = st_binary(graph, ST_OP_FMOD, call->inputs[0], divisor);
    if (st_onnx_flag(call, "fmod", false))
        return rest;
    /* The result takes the divisor's sign. */
    st_tensor *agreement = st_binary(graph, ST_OP_MUL, rest, st_unary(graph, ST_OP_SIGN, divisor));
    return st_select(graph, st_binary_scalar(graph, ST_OP_LESS, agreement, 0),
                     st_binary(graph, ST_OP_ADD, rest, divisor), rest);
}

st_tensor *st_lower_reciprocal(st_onnx_call *call) {
    return st_binary(call->graph, ST_OP_DIV, st_scalar(call->graph, ST_F32, 1), call->inputs[0]);
}

st_tensor *st_lower_xor(st_onnx_call *call) {
    return st_unary(call->graph, ST_OP_NOT,
                    st_binary(call->graph, ST_OP_EQUAL, call->inputs[0], call->inputs[1]));
}

/* PyTorch exports `&`, `|` and `^` of masks like this. The operation is ST_OP_EQUAL for the last.
 */
st_tensor *st_lower_bitwise(st_onnx_call *call) {
    if (call->inputs[0]->dtype != ST_BOOL)
        return ST_REFUSE(call, "it is supported on bools, not on integers");
    return call->op == ST_OP_EQUAL ? st_lower_xor(call) : st_lower_binary(call);
}

st_tensor *st_lower_bitwise_not(st_onnx_call *call) {
    if (call->inputs[0]->dtype != ST_BOOL)
        return ST_REFUSE(call, "it is supported on bools, not on integers");
    return st_unary(call->graph, ST_OP_NOT, call->inputs[0]);
}

st_tensor *st_lower_is_inf(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    bool positive = st_onnx_flag(call, "detect_positive", true);
    bool negative = st_onnx_flag(call, "detect_negative", true);
    if (!positive && !negative)
        return st_filled(call->graph, ST_BOOL, x->shape, 0);
    if (positive && negative)
        x = st_unary(call->graph, ST_OP_ABS, x);
    return st_binary_scalar(call->graph, ST_OP_EQUAL, x, positive ? INFINITY : -INFINITY);
}

st_tensor *st_lower_where(st_onnx_call *call) {
    return st_select(call->graph, call->inputs[0], call->inputs[1], call->inputs[2]);
}

/* As in PyTorch's clamp, an element that lies on a bound keeps its whole gradient, which a maximum
 * would halve. A lower bound of 0 is taken for ReLU's or ReLU6's, which pass none there. */
st_tensor *st_lower_clip(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *low = call->inputs[1], *high = call->inputs[2];
    if (x->dtype != ST_F32 || (low && st_onnx_is_filled(low, 0))) {
        if (low)
            x = x->dtype == ST_F32 ? st_unary(graph, ST_OP_RELU, x)
                                   : st_binary(graph, ST_OP_MAX, x, low);
        return high ? st_binary(graph, ST_OP_MIN, x, high) : x;
    }
    if (low)
        x = st_select(graph, st_binary(graph, ST_OP_LESS, x, low), low, x);
    return high ? st_select(graph, st_binary(graph, ST_OP_LESS, high, x), high, x) : x;
}

static st_tensor *cast_to(st_onnx_call *call, st_dtype dtype) {
    /* These two concern only 8-bit floats, which are refused. */
    st_onnx_find(call, "saturate", ST_ONNX_INTEGER);
    st_onnx_find(call, "round_mode", ST_ONNX_TEXT);
    return st_cast(call->graph, call->inputs[0], dtype);
}

/* Integers of 8 and 16 bits, by TensorProto.DataType. Real values overflow these, unlike wider
 * ones. */
static const struct {
    double least, count;
} narrow_types[] = {[2] = {0, 256}, [3] = {-128, 256}, [4] = {0, 65536}, [5] = {-32768, 65536}};

static st_tensor *wrapped(st_graph *graph, st_tensor *x, double least, double count) {
    x = st_binary_scalar(graph, ST_OP_FMOD, x, count);
    x = st_binary_scalar(graph, ST_OP_ADD, x, count - least);
    return st_binary_scalar(graph, ST_OP_ADD, st_binary_scalar(graph, ST_OP_FMOD, x, count), least);
}

st_tensor *st_lower_cast(st_onnx_call *call) {
    st_dtype dtype = ST_F32;
    st_error error;
    int64_t type = st_onnx_required(call, "to");
    if (!st_onnx_succeeds(call, st_onnx_dtype(type, &dtype, &error), &error))
        return NULL;
    st_tensor *y = cast_to(call, dtype);
    if (type >= ST_COUNT(narrow_types) || !narrow_types[type].count ||
        call->inputs[0]->dtype == ST_BOOL)
        return y;
    return wrapped(call->graph, y, narrow_types[type].least, narrow_types[type].count);
}

st_tensor *st_lower_cast_like(st_onnx_call *call) {
    return cast_to(call, call->inputs[1]->dtype);
}
