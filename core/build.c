/* Builders of constants and primitive operations. */
#include "core/build.h"

#include <string.h>

static int from_end(const st_tensor *x, int axis) {
    return axis < 0 && axis >= -x->shape.rank ? axis + x->shape.rank : axis;
}

static st_shape with_size(const st_tensor *x, int axis, int64_t size) {
    st_shape shape = x->shape;
    if (axis >= 0 && axis < shape.rank) /* else the shape rule reports it */
        shape.sizes[axis] = size;
    return shape;
}

static st_tensor *apply(st_graph *graph, st_op op, st_tensor *x, const st_attributes *attributes,
                        const st_shape *shape) {
    return st_graph_add(graph, op, &x, 1, attributes, shape)->outputs[0];
}

st_tensor *st_constant(st_graph *graph, st_dtype dtype, st_shape shape, const void *values) {
    st_tensor *constant = st_graph_leaf(graph, ST_ROLE_CONSTANT, dtype, shape, NULL);
    if (graph->error.status != ST_OK)
        return constant;
    constant->value = st_pool_copy(&graph->pool, values, st_bytes(constant), 1);
    return constant->value ? constant : st_graph_out_of_memory(graph);
}

st_tensor *st_scalar(st_graph *graph, st_dtype dtype, double value) {
    union {
        float real;
        int64_t integer;
    } element = {.integer = 0};
    st_element_set(dtype, &element, 0, value);
    return st_constant(graph, dtype, (st_shape){0}, &element);
}

st_tensor *st_filled(st_graph *graph, st_dtype dtype, st_shape shape, double value) {
    return st_expand(graph, st_scalar(graph, dtype, value), shape);
}

st_tensor *st_unary(st_graph *graph, st_op op, st_tensor *x) {
    return apply(graph, op, x, NULL, NULL);
}

st_tensor *st_binary(st_graph *graph, st_op op, st_tensor *a, st_tensor *b) {
    return st_graph_add(graph, op, (st_tensor *[]){a, b}, 2, NULL, NULL)->outputs[0];
}

st_tensor *st_binary_scalar(st_graph *graph, st_op op, st_tensor *a, double b) {
    return st_binary(graph, op, a, st_scalar(graph, a->dtype, b));
}

st_tensor *st_cast(st_graph *graph, st_tensor *x, st_dtype dtype) {
    if (x->dtype == dtype)
        return x;
    return apply(graph, ST_OP_CAST, x, &(st_attributes){.cast = {dtype}}, NULL);
}

st_tensor *st_select(st_graph *graph, st_tensor *condition, st_tensor *a, st_tensor *b) {
    st_tensor *inputs[] = {condition, a, b};
    return st_graph_add(graph, ST_OP_SELECT, inputs, 3, NULL, NULL)->outputs[0];
}

st_tensor *st_add_n(st_graph *graph, st_tensor *const *terms, int count) {
    if (count == 1)
        return terms[0];
    return st_graph_add(graph, ST_OP_ADD_N, terms, count, NULL, NULL)->outputs[0];
}

st_tensor *st_reshape(st_graph *graph, st_tensor *x, st_shape shape) {
    return st_shape_equal(&x->shape, &shape) ? x : apply(graph, ST_OP_RESHAPE, x, NULL, &shape);
}

st_tensor *st_transpose(st_graph *graph, st_tensor *x, const int64_t *order) {
    st_attributes attributes = {.transpose = {{0}}};
    bool moves = false;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        attributes.transpose.order[axis] = order[axis];
        moves |= order[axis] != axis;
    }
    return moves ? apply(graph, ST_OP_TRANSPOSE, x, &attributes, NULL) : x;
}

st_tensor *st_swap_axes(st_graph *graph, st_tensor *x, int a, int b) {
    a = from_end(x, a);
    b = from_end(x, b);
    if (a < 0 || a >= x->shape.rank || b < 0 || b >= x->shape.rank)
        return st_graph_fail(graph, ST_BAD_INPUT, "shape %s lacks axis %d or %d",
                             st_format_shape(&x->shape).text, a, b);
    int64_t order[ST_MAX_RANK];
    for (int axis = 0; axis < ST_MAX_RANK; axis++)
        order[axis] = axis == a ? b : axis == b ? a : axis;
    return st_transpose(graph, x, order);
}

/* A step that is never taken may be huge, so it becomes 1. */
static st_attributes slicing(int axis, int64_t start, int64_t count, int64_t step) {
    return (st_attributes){.slice = {axis, count ? start : 0, count > 1 || !step ? step : 1}};
}

st_tensor *st_slice(st_graph *graph, st_tensor *x, int axis, int64_t start, int64_t count,
                    int64_t step) {
    axis = from_end(x, axis);
    st_shape shape = with_size(x, axis, count);
    st_attributes attributes = slicing(axis, start, count, step);
    if (axis >= 0 && axis < shape.rank && start == 0 && step == 1 && count == st_size(x, axis))
        return x;
    return apply(graph, ST_OP_SLICE, x, &attributes, &shape);
}

st_tensor *st_expand(st_graph *graph, st_tensor *x, st_shape shape) {
    return st_shape_equal(&x->shape, &shape) ? x : apply(graph, ST_OP_EXPAND, x, NULL, &shape);
}

st_tensor *st_concat(st_graph *graph, st_tensor *const *parts, int count, int axis) {
    st_tensor **filled = ST_NEW(&graph->pool, st_tensor *, count);
    if (!filled)
        return st_graph_out_of_memory(graph);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (st_size(parts[i], axis) > 0 || (kept == 0 && i == count - 1))
            filled[kept++] = parts[i];
    if (kept == 1)
        return filled[0];
    st_attributes attributes = {.along = {kept ? from_end(filled[0], axis) : 0}};
    return st_graph_add(graph, ST_OP_CONCAT, filled, kept, &attributes, NULL)->outputs[0];
}

st_tensor *st_pad(st_graph *graph, st_tensor *x, int axis, int64_t start, int64_t size,
                  int64_t step) {
    axis = from_end(x, axis);
    st_shape shape = with_size(x, axis, size);
    st_attributes attributes = slicing(axis, start, st_size(x, axis), step);
    if (st_elements(x) == 0)
        return st_filled(graph, x->dtype, shape, 0);
    return apply(graph, ST_OP_PAD, x, &attributes, &shape);
}

st_tensor *st_gather(st_graph *graph, st_tensor *x, st_tensor *indices, int axis) {
    st_attributes attributes = {.along = {from_end(x, axis)}};
    st_tensor *inputs[] = {x, indices};
    return st_graph_add(graph, ST_OP_GATHER, inputs, 2, &attributes, NULL)->outputs[0];
}

st_tensor *st_scatter_add(st_graph *graph, st_tensor *x, st_tensor *indices, int axis,
                          st_shape shape) {
    if (st_elements(x) == 0)
        return st_filled(graph, x->dtype, shape, 0);
    st_attributes attributes = {.along = {axis < 0 ? axis + shape.rank : axis}};
    st_tensor *inputs[] = {x, indices};
    return st_graph_add(graph, ST_OP_SCATTER_ADD, inputs, 2, &attributes, &shape)->outputs[0];
}

st_tensor *st_reduce(st_graph *graph, st_op op, st_tensor *x, int64_t axes) {
    st_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1)
            shape.sizes[axis] = 1;
    bool axes_exist = axes >> shape.rank == 0;
    if (axes_exist && st_shape_equal(&shape, &x->shape))
        return x;
    if (axes_exist && st_elements(x) == 0)
        return st_filled(graph, x->dtype, shape, op == ST_OP_REDUCE_SUM ? 0 : -__builtin_inf());
    return apply(graph, op, x, &(st_attributes){.reduce = {axes}}, NULL);
}

st_tensor *st_mean(st_graph *graph, st_tensor *x, int64_t axes) {
    st_tensor *sum = st_reduce(graph, ST_OP_REDUCE_SUM, x, axes);
    if (sum == x || st_elements(sum) == 0)
        return sum;
    int64_t count = st_elements(x) / st_elements(sum);
    return st_binary_scalar(graph, ST_OP_DIV, sum, (double)count);
}

st_tensor *st_sum_to(st_graph *graph, st_tensor *x, st_shape shape) {
    int leading = x->shape.rank - shape.rank;
    int64_t axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis < leading || shape.sizes[axis - leading] != x->shape.sizes[axis])
            axes |= INT64_C(1) << axis;
    return st_reshape(graph, st_reduce(graph, ST_OP_REDUCE_SUM, x, axes), shape);
}

static st_tensor *with_rank(st_graph *graph, st_tensor *x, int rank) {
    st_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.sizes[axis] = st_size(x, axis - rank);
    return st_reshape(graph, x, shape);
}

static st_shape without_axis(st_shape shape, int axis) {
    shape.rank--;
    memmove(&shape.sizes[axis], &shape.sizes[axis + 1],
            (size_t)(shape.rank - axis) * sizeof(int64_t));
    return shape;
}

/* Both have at least two axes. */
static st_tensor *multiply(st_graph *graph, st_tensor *a, st_tensor *b) {
    if (a->shape.rank > 2 && b->shape.rank == 2 && st_size(a, -1) == st_size(b, 0)) {
        st_shape rows = ST_SHAPE(st_shape_span(&a->shape, 0, a->shape.rank - 1), st_size(a, -1));
        st_tensor *product = st_binary(graph, ST_OP_MATMUL, st_reshape(graph, a, rows), b);
        return st_reshape(graph, product, with_size(a, a->shape.rank - 1, st_size(b, 1)));
    }
    int rank = a->shape.rank > b->shape.rank ? a->shape.rank : b->shape.rank;
    a = with_rank(graph, a, rank);
    b = with_rank(graph, b, rank);
    return st_binary(graph, ST_OP_MATMUL, a, b);
}

st_tensor *st_matmul(st_graph *graph, st_tensor *a, st_tensor *b) {
    if (a->shape.rank == 0 || b->shape.rank == 0)
        return st_graph_fail(graph, ST_BAD_INPUT, "a scalar is no operand of a matrix product");
    bool row = a->shape.rank == 1;
    bool column = b->shape.rank == 1;
    if (row)
        a = with_rank(graph, a, 2);
    if (column)
        b = st_reshape(graph, b, ST_SHAPE(st_size(b, 0), 1));
    st_tensor *product = multiply(graph, a, b);
    if (graph->error.status != ST_OK)
        return product;
    st_shape shape = product->shape;
    if (row)
        shape = without_axis(shape, shape.rank - 2);
    if (column)
        shape = without_axis(shape, shape.rank - 1);
    return st_reshape(graph, product, shape);
}

st_node *st_windowed(st_graph *graph, st_op op, st_tensor *a, st_tensor *b, const st_window *window,
                     const st_shape *shape) {
    st_attributes attributes = {.window = *window};
    return st_graph_add(graph, op, (st_tensor *[]){a, b}, b ? 2 : 1, &attributes, shape);
}
