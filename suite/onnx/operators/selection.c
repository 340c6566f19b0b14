/* Operators that find positions, or mark them. */
#include "suite/onnx/operators/operators.h"

#include <inttypes.h>
#include <math.h>

/* TopK takes one pass over its input for each element that it picks. */
enum { MAX_TOP_K = 256 };

static st_tensor *positions_along(st_onnx_call *call, const st_tensor *x, int axis) {
    return st_onnx_positions(call, st_size(x, axis), x->shape.rank - 1 - axis);
}

/* Where `x` is largest along the axis. NaN is, as in PyTorch. */
static st_tensor *is_largest(st_graph *graph, st_tensor *x, int axis) {
    st_tensor *largest = st_reduce(graph, ST_OP_REDUCE_MAX, x, INT64_C(1) << axis);
    st_tensor *equal = st_binary(graph, ST_OP_EQUAL, x, largest);
    return x->dtype == ST_F32 ? st_binary(graph, ST_OP_OR, equal, st_unary(graph, ST_OP_IS_NAN, x))
                              : equal;
}

/* The first or last position at which `marked` is true. The axis keeps size 1. */
static st_tensor *find(st_onnx_call *call, st_tensor *marked, int axis, bool last) {
    st_graph *graph = call->graph;
    double way = last ? 1 : -1;
    st_tensor *ranks = st_onnx_scaled(graph, positions_along(call, marked, axis), way);
    st_tensor *loser = st_scalar(graph, ST_I64, last ? 0 : 1 - (double)st_size(marked, axis));
    ranks = st_select(graph, marked, ranks, loser);
    return st_onnx_scaled(graph, st_reduce(graph, ST_OP_REDUCE_MAX, ranks, INT64_C(1) << axis),
                          way);
}

st_tensor *st_lower_arg_extremum(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", 0), x->shape.rank);
    bool last = st_onnx_flag(call, "select_last_index", false);
    x = x->dtype == ST_BOOL ? st_cast(graph, x, ST_I64) : x;
    x = call->op == ST_OP_MIN ? st_unary(graph, ST_OP_NEG, x) : x;
    st_tensor *found = find(call, is_largest(graph, x, axis), axis, last);
    return st_onnx_flag(call, "keepdims", true)
               ? found
               : st_onnx_without_axes(graph, found, INT64_C(1) << axis);
}

st_tensor *st_lower_hardmax(st_onnx_call *call) {
    st_graph *graph = call->graph;
    int axis;
    st_tensor *x = st_onnx_softmax_operand(call, &axis);
    st_tensor *first = find(call, is_largest(graph, x, axis), axis, false);
    st_tensor *hot = st_binary(graph, ST_OP_EQUAL, first, positions_along(call, x, axis));
    return st_reshape(graph, st_cast(graph, hot, ST_F32), call->inputs[0]->shape);
}

st_tensor *st_lower_top_k(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *picks[MAX_TOP_K];
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", -1), x->shape.rank);
    double k =
        call->inputs[1] ? st_onnx_number(call, 1, "k", 1) : (double)st_onnx_required(call, "k");
    if (!(k >= 1 && k <= (double)st_size(x, axis) && k <= MAX_TOP_K))
        return ST_REFUSE(call, "k of %g must be from 1 to the axis's size, and at most %d", k,
                         MAX_TOP_K);
    st_onnx_find(call, "sorted", ST_ONNX_INTEGER); /* they always are */
    st_tensor *keys = st_onnx_flag(call, "largest", true) ? x : st_unary(graph, ST_OP_NEG, x);
    st_tensor *positions = positions_along(call, x, axis);
    st_tensor *taken = st_scalar(graph, ST_BOOL, 0), *least = st_scalar(graph, x->dtype, -INFINITY);
    for (int i = 0; i < (int)k; i++) {
        st_tensor *best = is_largest(graph, st_select(graph, taken, least, keys), axis);
        best = st_binary(graph, ST_OP_AND, best, st_unary(graph, ST_OP_NOT, taken));
        picks[i] = find(call, best, axis, false);
        taken =
            st_binary(graph, ST_OP_OR, taken, st_binary(graph, ST_OP_EQUAL, picks[i], positions));
    }
    st_tensor *indices = st_concat(graph, picks, (int)k, axis);
    st_onnx_give(call, 1, indices);
    st_tensor *offsets = st_onnx_element_offsets(call, indices, axis);
    return st_gather(graph, st_onnx_merge_axes(graph, x, 0, x->shape.rank), offsets, 0);
}

st_tensor *st_lower_one_hot(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *indices = st_cast(graph, call->inputs[0], ST_I64), *values = call->inputs[2];
    int rank = indices->shape.rank + 1;
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", -1), rank);
    double depth = floor(st_onnx_number(call, 1, "depth", 1));
    if (!(depth >= 1 && depth <= (double)ST_MAX_ELEMENTS) ||
        !st_shape_equal(&values->shape, &ST_SHAPE(2)))
        return ST_REFUSE(call, "it needs a positive depth and two values");
    int64_t sizes[ST_MAX_RANK + 1];
    for (int i = 0; i < rank; i++)
        sizes[i] = i == axis ? 1 : st_size(indices, i - (i > axis));
    indices = st_reshape(graph, indices, st_onnx_shape_of(call, (st_onnx_list){true, rank, sizes}));
    st_tensor *wrapped = st_binary_scalar(graph, ST_OP_ADD, indices, depth);
    indices = st_select(graph, st_binary_scalar(graph, ST_OP_LESS, indices, 0), wrapped, indices);
    st_tensor *hot = st_binary(graph, ST_OP_EQUAL, indices,
                               st_onnx_positions(call, (int64_t)depth, rank - 1 - axis));
    st_tensor *off = st_slice(graph, values, 0, 0, 1, 1);
    return st_select(graph, hot, st_slice(graph, values, 0, 1, 1, 1), off);
}

/* The offsets of the elements of an input that are not zero. They decide a shape. */
static st_onnx_list nonzero_offsets(st_onnx_call *call, int input, const char *what) {
    const st_tensor *x = call->inputs[input];
    const void *elements = st_onnx_evaluate(call, input, what);
    int64_t count = 0;
    for (int64_t i = 0; elements && i < st_elements(x); i++)
        count += st_element_get(x->dtype, elements, i) != 0;
    int64_t *offsets = st_onnx_scratch(call, count + 1, sizeof(int64_t));
    for (int64_t i = 0, found = 0; offsets && found < count; i++)
        if (st_element_get(x->dtype, elements, i) != 0)
            offsets[found++] = i;
    return (st_onnx_list){true, offsets ? count : 0, offsets};
}

st_tensor *st_lower_non_zero(st_onnx_call *call) {
    st_graph *graph = call->graph;
    const st_shape *shape = &call->inputs[0]->shape;
    st_onnx_list found = nonzero_offsets(call, 0, "input");
    int64_t strides[ST_MAX_RANK];
    st_strides_dense(shape, strides);
    st_shape column = ST_SHAPE(shape->rank, 1);
    st_tensor *offsets = st_constant(graph, ST_I64, ST_SHAPE(found.count), found.items);
    st_tensor *steps =
        st_binary(graph, ST_OP_DIV, offsets, st_constant(graph, ST_I64, column, strides));
    return st_binary(graph, ST_OP_FMOD, steps, st_constant(graph, ST_I64, column, shape->sizes));
}

st_tensor *st_lower_compress(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    if (!st_onnx_find(call, "axis", ST_ONNX_INTEGER))
        x = st_reshape(graph, x, ST_SHAPE(st_elements(x)));
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", 0), x->shape.rank);
    st_onnx_list kept = nonzero_offsets(call, 1, "condition");
    if (kept.count > 0 && kept.items[kept.count - 1] >= st_size(x, axis))
        return ST_REFUSE(call, "its condition is longer than the axis, of %" PRId64,
                         st_size(x, axis));
    return st_gather(graph, x, st_constant(graph, ST_I64, ST_SHAPE(kept.count), kept.items), axis);
}
