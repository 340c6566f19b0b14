/* Operators that reduce or accumulate along axes. */
#include "suite/onnx/operators/operators.h"

#include <math.h>

/* Reduces `axes`, which keep size 1. */
typedef st_tensor *reduction(st_graph *graph, st_tensor *x, int64_t axes);

static st_tensor *sum(st_graph *graph, st_tensor *x, int64_t axes) {
    return st_reduce(graph, ST_OP_REDUCE_SUM, x, axes);
}

static st_tensor *maximum(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *numbers = x->dtype == ST_BOOL ? st_cast(graph, x, ST_I64) : x;
    return st_cast(graph, st_reduce(graph, ST_OP_REDUCE_MAX, numbers, axes), x->dtype);
}

static st_tensor *minimum(st_graph *graph, st_tensor *x, int64_t axes) {
    st_op reverse = x->dtype == ST_BOOL ? ST_OP_NOT : ST_OP_NEG;
    return st_unary(graph, reverse, maximum(graph, st_unary(graph, reverse, x), axes));
}

static st_tensor *sum_of_sizes(st_graph *graph, st_tensor *x, int64_t axes) {
    return sum(graph, st_unary(graph, ST_OP_ABS, x), axes);
}

static st_tensor *sum_of_squares(st_graph *graph, st_tensor *x, int64_t axes) {
    return sum(graph, st_binary(graph, ST_OP_MUL, x, x), axes);
}

static st_tensor *log_sum(st_graph *graph, st_tensor *x, int64_t axes) {
    return st_unary(graph, ST_OP_LOG, sum(graph, x, axes));
}

/* Any finite shift near the maximum will do, and no gradient passes through one that is rounded. */
static st_tensor *log_sum_exp(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *shift = st_unary(graph, ST_OP_FLOOR, maximum(graph, x, axes));
    st_tensor *finite =
        st_binary_scalar(graph, ST_OP_LESS, st_unary(graph, ST_OP_ABS, shift), INFINITY);
    shift = st_select(graph, finite, shift, st_scalar(graph, ST_F32, 0));
    st_tensor *powers = st_unary(graph, ST_OP_EXP, st_binary(graph, ST_OP_SUB, x, shift));
    return st_binary(graph, ST_OP_ADD, log_sum(graph, powers, axes), shift);
}

/* The root never sees a zero, where its gradient is infinite; PyTorch's norm has 0 there. */
static st_tensor *length(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *squares = sum_of_squares(graph, x, axes);
    st_tensor *zero = st_binary_scalar(graph, ST_OP_EQUAL, squares, 0);
    st_tensor *safe = st_select(graph, zero, st_scalar(graph, ST_F32, 1), squares);
    return st_select(graph, zero, st_scalar(graph, ST_F32, 0), st_unary(graph, ST_OP_SQRT, safe));
}

/* Multiplies halves until one element is left. */
static st_tensor *product(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *one = st_scalar(graph, x->dtype, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        while (axes >> axis & 1 && st_size(x, axis) != 1) {
            int64_t size = st_size(x, axis), half = size ? (size + 1) / 2 : 1;
            x = st_onnx_pad_axis(graph, x, axis, 0, 2 * half - size, one);
            st_tensor *first = st_slice(graph, x, axis, 0, half, 1);
            x = st_binary(graph, ST_OP_MUL, first, st_slice(graph, x, axis, half, half, 1));
        }
    return x;
}

static st_tensor *unless_kept(st_onnx_call *call, st_tensor *reduced, int64_t axes) {
    bool keeps = st_onnx_flag(call, "keepdims", true);
    return keeps ? reduced : st_onnx_without_axes(call->graph, reduced, axes);
}

static st_tensor *lower_reduction(st_onnx_call *call, reduction *reduce) {
    st_tensor *x = call->inputs[0];
    int64_t axes = st_onnx_axes_in(call, st_onnx_integers_of(call, 1, "axes"), x->shape.rank);
    if (!st_onnx_flag(call, "noop_with_empty_axes", false) && axes == 0)
        axes = (INT64_C(1) << x->shape.rank) - 1;
    return unless_kept(call, reduce(call->graph, x, axes), axes);
}

st_tensor *st_lower_reduce_sum(st_onnx_call *call) {
    return lower_reduction(call, sum);
}

st_tensor *st_lower_reduce_mean(st_onnx_call *call) {
    return lower_reduction(call, st_mean);
}

st_tensor *st_lower_reduce_max(st_onnx_call *call) {
    return lower_reduction(call, maximum);
}

st_tensor *st_lower_reduce_min(st_onnx_call *call) {
    return lower_reduction(call, minimum);
}

st_tensor *st_lower_reduce_l2(st_onnx_call *call) {
    return lower_reduction(call, length);
}

st_tensor *st_lower_reduce_l1(st_onnx_call *call) {
    return lower_reduction(call, sum_of_sizes);
}

st_tensor *st_lower_reduce_sum_square(st_onnx_call *call) {
    return lower_reduction(call, sum_of_squares);
}

st_tensor *st_lower_reduce_log_sum(st_onnx_call *call) {
    return lower_reduction(call, log_sum);
}

st_tensor *st_lower_reduce_log_sum_exp(st_onnx_call *call) {
    return lower_reduction(call, log_sum_exp);
}

st_tensor *st_lower_reduce_prod(st_onnx_call *call) {
    return lower_reduction(call, product);
}

st_tensor *st_lower_global_pool(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    int64_t spatial_axes = ((INT64_C(1) << x->shape.rank) - 1) & ~INT64_C(3);
    return (call->op == ST_OP_MAX_POOL ? maximum : st_mean)(call->graph, x, spatial_axes);
}

/* A vector of zeros stays as it is. */
st_tensor *st_lower_lp_norm(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", -1), x->shape.rank);
    int64_t p = st_onnx_integer(call, "p", 2);
    if (p != 1 && p != 2)
        return ST_REFUSE(call, "p must be 1 or 2");
    st_tensor *norm = (p == 1 ? sum_of_sizes : length)(graph, x, INT64_C(1) << axis);
    st_tensor *zero = st_binary_scalar(graph, ST_OP_EQUAL, norm, 0);
    return st_binary(graph, ST_OP_DIV, x,
                     st_select(graph, zero, st_scalar(graph, ST_F32, 1), norm));
}

/* Hillis and Steele's scan, which combines the sums or products so far at doubling distances. */
st_tensor *st_lower_cumulative(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *neutral = st_scalar(graph, x->dtype, call->op == ST_OP_MUL);
    double given = fmax(-INT32_MAX, fmin(INT32_MAX, st_onnx_number(call, 1, "axis", 0)));
    int axis = st_onnx_axis_in(call, (int64_t)given, x->shape.rank);
    int64_t way = st_onnx_flag(call, "reverse", false) ? -1 : 1;
    if (st_onnx_flag(call, "exclusive", false) && st_elements(x) > 0)
        x = st_onnx_pad_axis(graph, x, axis, way, -way, neutral);
    for (int64_t distance = 1; distance < st_size(x, axis); distance *= 2) {
        st_tensor *earlier =
            st_onnx_pad_axis(graph, x, axis, way * distance, -way * distance, neutral);
        x = st_binary(graph, call->op, x, earlier);
    }
    return x;
}
