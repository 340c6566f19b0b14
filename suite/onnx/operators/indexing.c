/* Operators that join, pick, pad and mask elements. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/format/weights.h"

#include <inttypes.h>
#include <math.h>

st_tensor *st_lower_concat(st_onnx_call *call) {
    int axis = st_onnx_axis_in(call, st_onnx_required(call, "axis"), call->inputs[0]->shape.rank);
    return st_concat(call->graph, call->inputs, call->input_count, axis);
}

st_tensor *st_lower_gather(st_onnx_call *call) {
    st_tensor *x = call->inputs[0], *indices = call->inputs[1];
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", 0), x->shape.rank);
    if (!indices->value || indices->dtype != ST_I64 || indices->shape.rank > 0)
        return st_gather(call->graph, x, indices, axis);
    /* One known position needs no copy. */
    int64_t index = *(const int64_t *)indices->value, size = st_size(x, axis);
    if (index < -size || index >= size)
        return ST_REFUSE(call, "index %" PRId64 " is outside axis %d of %s", index, axis,
                         st_format_shape(&x->shape).text);
    x = st_slice(call->graph, x, axis, index < 0 ? index + size : index, 1, 1);
    return st_onnx_without_axes(call->graph, x, INT64_C(1) << axis);
}

/* Looking an index up among an axis's positions checks it, and resolves a negative one. */
static st_tensor *resolved(st_onnx_call *call, st_tensor *indices, int64_t size) {
    return st_gather(call->graph, st_onnx_positions(call, size, 0), indices, 0);
}

/* Horner's rule for row-major offsets. `offsets` is NULL for the first axis. */
static st_tensor *add_axis(st_graph *graph, st_tensor *offsets, int64_t size, st_tensor *index) {
    if (!offsets)
        return index;
    return st_binary(graph, ST_OP_ADD, st_onnx_scaled(graph, offsets, (double)size), index);
}

st_tensor *st_onnx_element_offsets(st_onnx_call *call, st_tensor *indices, int picked) {
    st_tensor *x = call->inputs[0], *offsets = NULL;
    int rank = x->shape.rank;
    bool fits = rank > 0 && indices->shape.rank == rank;
    for (int axis = 0; fits && axis < rank; axis++) {
        int64_t size = st_size(x, axis), count = st_size(indices, axis);
        fits = axis == picked || count <= size;
        offsets = add_axis(call->graph, offsets, size,
                           axis == picked ? resolved(call, indices, size)
                                          : st_onnx_positions(call, count, rank - 1 - axis));
    }
    if (!fits)
        return ST_REFUSE(call, "indices %s do not fit %s", st_format_shape(&indices->shape).text,
                         st_format_shape(&x->shape).text);
    return offsets;
}

st_tensor *st_lower_gather_elements(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", 0), x->shape.rank);
    st_tensor *offsets = st_onnx_element_offsets(call, call->inputs[1], axis);
    return st_gather(call->graph, st_onnx_merge_axes(call->graph, x, 0, x->shape.rank), offsets, 0);
}

st_tensor *st_onnx_tuple_offsets(st_onnx_call *call, int64_t batch_axes, int *axes) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *indices = call->inputs[1], *offsets = NULL;
    int last = indices->shape.rank - 1;
    int64_t length = st_size(indices, -1);
    bool fits = batch_axes >= 0 && batch_axes <= last && length >= 1 &&
                batch_axes + length <= x->shape.rank;
    *axes = fits ? (int)(batch_axes + length) : 0;
    for (int axis = 0; fits && axis < *axes; axis++) {
        int64_t size = st_size(x, axis);
        st_tensor *index;
        if (axis < batch_axes) {
            fits = st_size(indices, axis) == size;
            index = st_onnx_positions(call, size, last - 1 - axis);
        } else {
            index = st_slice(graph, indices, last, axis - batch_axes, 1, 1);
            index = st_onnx_without_axes(graph, index, INT64_C(1) << last);
            index = *axes == 1 ? index : resolved(call, index, size);
        }
        offsets = add_axis(graph, offsets, size, index);
    }
    return fits ? offsets
                : ST_REFUSE(call, "indices %s do not fit %s", st_format_shape(&indices->shape).text,
                            st_format_shape(&x->shape).text);
}

st_tensor *st_lower_gather_nd(st_onnx_call *call) {
    int axes;
    st_tensor *offsets = st_onnx_tuple_offsets(call, st_onnx_integer(call, "batch_dims", 0), &axes);
    st_tensor *rows = st_onnx_merge_axes(call->graph, call->inputs[0], 0, axes);
    return st_gather(call->graph, rows, offsets, 0);
}

st_tensor *st_lower_tile(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    st_shape repeats = st_onnx_shape_of(call, st_onnx_integers_of(call, 1, "repeats"));
    if (repeats.rank != x->shape.rank)
        return ST_REFUSE(call, "it has %d repeats for %d axes", repeats.rank, x->shape.rank);
    for (int axis = 0; axis < repeats.rank && !st_onnx_failed(call); axis++) {
        if (repeats.sizes[axis] == 1)
            continue;
        x = st_onnx_split_axis(call, x, axis, 1);
        st_shape shape = x->shape;
        shape.sizes[axis] = repeats.sizes[axis];
        x = st_onnx_merge_axes(graph, st_expand(graph, x, shape), axis, axis + 2);
    }
    return x;
}

st_tensor *st_onnx_pad_axis(st_graph *graph, st_tensor *x, int axis, int64_t before, int64_t after,
                            st_tensor *value) {
    int64_t first = before < 0 ? -before : 0;
    int64_t kept = st_size(x, axis) - first + (after < 0 ? after : 0);
    x = st_slice(graph, x, axis, first, kept, 1);
    before = before < 0 ? 0 : before;
    after = after < 0 ? 0 : after;
    if (before + after == 0)
        return x;
    if (x->dtype == ST_F32 && st_onnx_is_filled(value, 0))
        return st_pad(graph, x, axis, before, before + kept + after, 1);
    st_shape head = x->shape, tail = x->shape;
    head.sizes[axis] = before;
    tail.sizes[axis] = after;
    st_tensor *parts[] = {st_expand(graph, value, head), x, st_expand(graph, value, tail)};
    return st_concat(graph, parts + (before == 0), 1 + (before > 0) + (after > 0), axis);
}

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP } pad_mode;

static int64_t padding_source(pad_mode mode, int64_t index, int64_t size) {
    if (mode == PAD_EDGE || size == 1)
        return index < 0 ? 0 : index < size ? index : size - 1;
    int64_t period = mode == PAD_WRAP ? size : 2 * size - 2;
    index = (index % period + period) % period;
    return index < size ? index : period - index;
}

static st_tensor *pad_from_itself(st_onnx_call *call, st_tensor *x, int axis, int64_t before,
                                  int64_t after, pad_mode mode) {
    /* Cropping comes first. */
    x = st_onnx_pad_axis(call->graph, x, axis, before < 0 ? before : 0, after < 0 ? after : 0,
                         NULL);
    before = before < 0 ? 0 : before;
    after = after < 0 ? 0 : after;
    int64_t size = st_size(x, axis), count = before + size + after;
    if (before == 0 && after == 0)
        return x;
    if (size == 0 || count > ST_ONNX_MAX_TABLE)
        return ST_REFUSE(call,
                         "in this mode, pads of %" PRId64 " and %" PRId64 " around %" PRId64
                         " are not supported",
                         before, after, size);
    int64_t *sources = st_onnx_scratch(call, count, sizeof(int64_t));
    if (!sources)
        return x;
    for (int64_t i = 0; i < count; i++)
        sources[i] = padding_source(mode, i - before, size);
    return st_gather(call->graph, x, st_constant(call->graph, ST_I64, ST_SHAPE(count), sources),
                     axis);
}

st_tensor *st_lower_pad(st_onnx_call *call) {
    static const char *const modes[] = {"constant", "edge", "reflect", "wrap"};
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *value = call->inputs[2];
    pad_mode mode = st_onnx_choice(call, "mode", modes, ST_COUNT(modes));
    st_onnx_list pads = st_onnx_integers_of(call, 1, "pads");
    st_onnx_list axes = st_onnx_integers_of(call, 3, "axes");
    int64_t count = axes.given ? axes.count : x->shape.rank;
    if (pads.count != 2 * count)
        return ST_REFUSE(call, "it has %" PRId64 " pads for %" PRId64 " axes", pads.count, count);
    value = value && st_elements(value) > 0 ? st_reshape(graph, value, (st_shape){0})
                                            : st_scalar(graph, x->dtype, 0);
    for (int64_t i = 0; i < count; i++) {
        int axis = st_onnx_axis_in(call, axes.given ? axes.items[i] : i, x->shape.rank);
        int64_t before = pads.items[i], after = pads.items[count + i];
        if (fabs((double)before) + fabs((double)after) > (double)ST_MAX_ELEMENTS)
            return ST_REFUSE(call, "its pads overflow the limit of 2^40 elements");
        x = mode == PAD_CONSTANT ? st_onnx_pad_axis(graph, x, axis, before, after, value)
                                 : pad_from_itself(call, x, axis, before, after, mode);
    }
    return x;
}

st_tensor *st_onnx_triangle(st_onnx_call *call, int64_t rows, int64_t columns, int64_t diagonal,
                            bool upper) {
    st_tensor *edge = st_onnx_positions(call, rows, 1),
              *column = st_onnx_positions(call, columns, 0);
    if (diagonal != 0)
        edge = st_binary_scalar(call->graph, ST_OP_ADD, edge, (double)diagonal);
    return st_binary(call->graph, ST_OP_LESS_EQUAL, upper ? edge : column, upper ? column : edge);
}

st_tensor *st_lower_trilu(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    if (x->shape.rank < 2)
        return ST_REFUSE(call, "it needs matrices, not %s", st_format_shape(&x->shape).text);
    double limit = (double)ST_MAX_ELEMENTS;
    int64_t diagonal = (int64_t)fmax(-limit, fmin(limit, st_onnx_number(call, 1, "k", 0)));
    st_tensor *kept = st_onnx_triangle(call, st_size(x, -2), st_size(x, -1), diagonal,
                                       st_onnx_flag(call, "upper", true));
    return st_select(call->graph, kept, x, st_scalar(call->graph, x->dtype, 0));
}

st_tensor *st_lower_eye_like(st_onnx_call *call) {
    const st_tensor *x = call->inputs[0];
    st_dtype dtype = x->dtype;
    st_error error;
    const st_onnx_attribute *type = st_onnx_find(call, "dtype", ST_ONNX_INTEGER);
    if (type)
        st_onnx_succeeds(call, st_onnx_dtype(type->integer, &dtype, &error), &error);
    if (x->shape.rank != 2)
        return ST_REFUSE(call, "it needs a matrix, not %s", st_format_shape(&x->shape).text);
    st_tensor *rows = st_onnx_positions(call, st_size(x, 0), 1);
    st_tensor *diagonals =
        st_binary(call->graph, ST_OP_SUB, st_onnx_positions(call, st_size(x, 1), 0), rows);
    double chosen = (double)st_onnx_integer(call, "k", 0);
    return st_cast(call->graph, st_binary_scalar(call->graph, ST_OP_EQUAL, diagonals, chosen),
                   dtype);
}
