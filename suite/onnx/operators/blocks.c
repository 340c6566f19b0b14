/* Operators that trade an image's channels for blocks of its pixels. */
#include "suite/onnx/operators/operators.h"

#include <inttypes.h>

st_tensor *st_onnx_move_axis(st_graph *graph, st_tensor *x, int from, int to) {
    int64_t order[ST_MAX_RANK] = {0};
    for (int axis = 0, other = 0; axis < x->shape.rank; axis++) {
        other += other == from;
        order[axis] = axis == to ? from : other++;
    }
    return st_transpose(graph, x, order);
}

/* 0 on failure. */
static int64_t read_block_size(st_onnx_call *call) {
    enum { MAX_BLOCK_SIZE = 1 << 10 };
    const st_shape *shape = &call->inputs[0]->shape;
    int64_t size = st_onnx_required(call, "blocksize");
    if (shape->rank != 4 || size < 1 || size > MAX_BLOCK_SIZE)
        ST_REFUSE(call, "it needs 4 axes and a blocksize from 1 to %d, not %s and %" PRId64,
                  MAX_BLOCK_SIZE, st_format_shape(shape).text, size);
    return st_onnx_failed(call) ? 0 : size;
}

/* Whether the depth goes by channel, and then by the place in a block. */
static bool has_channels_first(st_onnx_call *call) {
    static const char *const modes[] = {"DCR", "CRD"};
    return st_onnx_choice(call, "mode", modes, ST_COUNT(modes)) == 1;
}

st_tensor *st_lower_depth_to_space(st_onnx_call *call) {
    static const int64_t orders[][6] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}};
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    bool channels_first = has_channels_first(call);
    int64_t size = read_block_size(call);
    if (!size)
        return NULL;
    if (channels_first)
        x = st_onnx_split_axis(call, x, 1, st_size(x, 1) / (size * size));
    else
        x = st_onnx_split_axis(call, x, 1, size);
    x = st_onnx_split_axis(call, x, 2, size);
    if (channels_first && st_size(x, 3) != size)
        return ST_REFUSE(call, "its channels do not divide into blocks of %" PRId64, size * size);
    x = st_transpose(graph, x, orders[channels_first]);
    return st_onnx_merge_axes(graph, st_onnx_merge_axes(graph, x, 4, 6), 2, 4);
}

st_tensor *st_lower_space_to_depth(st_onnx_call *call) {
    static const int64_t orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0];
    int64_t size = read_block_size(call);
    if (!size)
        return NULL;
    x = st_reshape(graph, x,
                   ST_SHAPE(st_size(x, 0), st_size(x, 1), st_size(x, 2) / size, size,
                            st_size(x, 3) / size, size));
    return st_onnx_merge_axes(graph, st_transpose(graph, x, orders[has_channels_first(call)]), 1,
                              4);
}

/* Entry `i` of a list of Col2Im's, which has `count`. */
static int64_t entry(st_onnx_call *call, int input, const char *name, int count, int i,
                     int64_t least) {
    st_onnx_list list = st_onnx_integers_of(call, input, name);
    if (!list.given)
        return least;
    if (list.count == count && list.items[i] >= least && list.items[i] <= ST_ONNX_MAX_WINDOW)
        return list.items[i];
    ST_REFUSE(call, "its %s must be %d values from %" PRId64 " to 2^20", name, count, least);
    return least;
}

/* Adds the blocks into the padded image one axis at a time, and crops each. */
st_tensor *st_lower_col2im(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = call->inputs[0], *targets[ST_MAX_SPATIAL_RANK];
    if (x->shape.rank != 3 || st_elements(call->inputs[1]) < 1 ||
        st_elements(call->inputs[1]) > ST_MAX_SPATIAL_RANK)
        return ST_REFUSE(call, "it needs an input of 3 axes, and an image of 1 to 3");
    int rank = (int)st_elements(call->inputs[1]);
    int64_t before[ST_MAX_SPATIAL_RANK], sizes[ST_MAX_SPATIAL_RANK], padded[ST_MAX_SPATIAL_RANK];
    int64_t split[ST_MAX_RANK] = {st_size(x, 0), st_size(x, 1)}, order[ST_MAX_RANK] = {0, 1};
    for (int i = 0; i < rank; i++) {
        int64_t block = entry(call, 2, "block_shape", rank, i, 1);
        int64_t stride = entry(call, ST_ONNX_NO_INPUT, "strides", rank, i, 1);
        int64_t dilation = entry(call, ST_ONNX_NO_INPUT, "dilations", rank, i, 1);
        sizes[i] = entry(call, 1, "image_shape", rank, i, 1);
        before[i] = entry(call, ST_ONNX_NO_INPUT, "pads", 2 * rank, i, 0);
        padded[i] =
            before[i] + sizes[i] + entry(call, ST_ONNX_NO_INPUT, "pads", 2 * rank, rank + i, 0);
        int64_t room = padded[i] - (block - 1) * dilation - 1, count = room / stride + 1;
        if (room < 0 || split[1] % block != 0)
            return ST_REFUSE(call, "its block_shape does not fit its image or its channels");
        split[1] /= block;
        split[2 + i] = block;
        split[2 + rank + i] = count;
        order[2 + 2 * i] = 2 + i;
        order[3 + 2 * i] = 2 + rank + i;
        st_tensor *within =
            st_onnx_scaled(graph, st_onnx_positions(call, block, 1), (double)dilation);
        targets[i] =
            st_binary(graph, ST_OP_ADD, within,
                      st_onnx_scaled(graph, st_onnx_positions(call, count, 0), (double)stride));
    }
    x = st_reshape(graph, x, st_onnx_shape_of(call, (st_onnx_list){true, 2 + 2 * rank, split}));
    x = st_transpose(graph, x, order);
    for (int i = 0; i < rank && !st_onnx_failed(call); i++) {
        st_tensor *places = st_onnx_merge_axes(graph, targets[i], 0, 2);
        x = st_onnx_merge_axes(graph, x, 2 + i, 4 + i);
        st_shape shape = x->shape;
        shape.sizes[2 + i] = padded[i];
        x = st_slice(graph, st_scatter_add(graph, x, places, 2 + i, shape), 2 + i, before[i],
                     sizes[i], 1);
    }
    return x;
}
