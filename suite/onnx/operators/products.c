/* Matrix products, attention and its rotary positions. */
#include "suite/onnx/operators/operators.h"

#include <math.h>

st_tensor *st_lower_matmul(st_onnx_call *call) {
    return st_matmul(call->graph, call->inputs[0], call->inputs[1]);
}

st_tensor *st_lower_gemm(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *a = call->inputs[0], *b = call->inputs[1], *c = call->inputs[2];
    bool takes_any_rank = call->opset >= 29 && a->shape.rank > 0;
    if ((a->shape.rank != 2 && !takes_any_rank) || b->shape.rank != 2)
        return ST_REFUSE(call, "it needs matrices, not %s and %s", st_format_shape(&a->shape).text,
                         st_format_shape(&b->shape).text);
    if (st_onnx_flag(call, "transA", false) && a->shape.rank > 1)
        a = st_swap_axes(graph, a, -2, -1);
    if (st_onnx_flag(call, "transB", false))
        b = st_swap_axes(graph, b, 0, 1);
    st_tensor *y = st_onnx_scaled(graph, st_matmul(graph, a, b), st_onnx_real(call, "alpha", 1));
    double beta = st_onnx_real(call, "beta", 1);
    return c && beta != 0 ? st_onnx_biased(call, y, st_onnx_scaled(graph, c, beta)) : y;
}

/* Gives [batch, heads, length, width], from that or from [batch, length, heads * width]. */
static st_tensor *by_heads(st_onnx_call *call, st_tensor *x, const char *heads_attribute) {
    int64_t heads = st_onnx_integer(call, heads_attribute, 0);
    if (x->shape.rank == 3)
        return st_swap_axes(call->graph, st_onnx_split_axis(call, x, 2, heads), 1, 2);
    if (x->shape.rank != 4)
        return ST_REFUSE(call, "it needs 3 or 4 axes, not %s", st_format_shape(&x->shape).text);
    return x;
}

/* Undoes `by_heads`, if the node's first input needed it. */
static st_tensor *like_input(st_onnx_call *call, st_tensor *y) {
    if (call->inputs[0]->shape.rank == 4)
        return y;
    return st_onnx_merge_axes(call->graph, st_swap_axes(call->graph, y, 1, 2), 2, 4);
}

/* A product by heads, where each head of `shared` serves several neighbouring heads of `x`. */
static st_tensor *grouped_matmul(st_onnx_call *call, st_tensor *x, st_tensor *shared) {
    int64_t groups = st_size(shared, 1);
    if (groups == st_size(x, 1))
        return st_matmul(call->graph, x, shared);
    x = st_onnx_split_axis(call, x, 1, groups);
    shared = st_onnx_split_axis(call, shared, 1, groups);
    return st_onnx_merge_axes(call->graph, st_matmul(call->graph, x, shared), 1, 3);
}

static st_tensor *masked(st_onnx_call *call, st_tensor *scores, st_tensor *mask) {
    if (mask->dtype != ST_BOOL)
        return st_onnx_biased(call, scores, mask);
    return st_select(call->graph, mask, scores, st_scalar(call->graph, ST_F32, -INFINITY));
}

/* From opset 24, a mask that is too short hides the remaining keys. */
static st_tensor *full_mask(st_onnx_call *call, st_tensor *mask, int64_t keys) {
    if (call->opset < 24 || mask->shape.rank == 0 || st_size(mask, -1) >= keys)
        return mask;
    st_tensor *hidden = st_scalar(call->graph, mask->dtype, mask->dtype == ST_BOOL ? 0 : -INFINITY);
    return st_onnx_pad_axis(call->graph, mask, mask->shape.rank - 1, 0, keys - st_size(mask, -1),
                            hidden);
}

/* How far to one side of its own position a query sees; -1 if all the way. */
static int64_t read_window(st_onnx_call *call, const char *name) {
    int64_t size = st_onnx_integer(call, name, -1);
    if (size < -1)
        ST_REFUSE(call, "%s must be -1 or more", name);
    return size < 0 || size > ST_MAX_ELEMENTS ? -1 : size;
}

/* A query that may see no key attends to nothing, as in PyTorch. Softmax alone would give NaN. */
static st_tensor *softmax_of_masked(st_graph *graph, st_tensor *scores) {
    st_tensor *best = st_reduce(graph, ST_OP_REDUCE_MAX, scores, INT64_C(1) << 3);
    st_tensor *blind = st_binary_scalar(graph, ST_OP_EQUAL, best, -INFINITY);
    st_tensor *zero = st_scalar(graph, ST_F32, 0);
    return st_select(graph, blind, zero,
                     st_softmax(graph, st_select(graph, blind, zero, scores), -1));
}

st_tensor *st_lower_attention(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *mask = call->inputs[3];
    if (call->inputs[4] || call->inputs[5] || call->inputs[6])
        return ST_REFUSE(call, "past_key, past_value and nonpad_kv_seqlen are not supported");
    st_onnx_find(call, "qk_matmul_output_mode",
                 ST_ONNX_INTEGER);                            /* of output 3, which is refused */
    st_onnx_find(call, "softmax_precision", ST_ONNX_INTEGER); /* everything is float32 */
    st_tensor *query = by_heads(call, call->inputs[0], "q_num_heads");
    st_tensor *key = by_heads(call, call->inputs[1], "kv_num_heads");
    st_tensor *value = by_heads(call, call->inputs[2], "kv_num_heads");
    double scale = st_onnx_real(call, "scale", 1 / sqrt((double)st_size(query, -1)));
    double cap = st_onnx_real(call, "softcap", 0);
    query = st_onnx_scaled(graph, query, cap > 0 ? scale / cap : scale);
    st_tensor *scores = grouped_matmul(call, query, st_swap_axes(graph, key, -1, -2));
    if (cap > 0)
        scores = st_onnx_scaled(graph, st_unary(graph, ST_OP_TANH, scores), cap);
    int64_t queries = st_size(query, 2), keys = st_size(key, 2);
    int64_t left = read_window(call, "left_window_size");
    int64_t right = read_window(call, "right_window_size");
    if (st_onnx_flag(call, "is_causal", false))
        right = 0;
    if (right >= 0)
        scores = masked(call, scores, st_onnx_triangle(call, queries, keys, right, false));
    if (left >= 0)
        scores = masked(call, scores, st_onnx_triangle(call, queries, keys, -left, true));
    if (mask)
        scores = masked(call, scores, full_mask(call, mask, keys));
    bool may_see_nothing = mask || (left >= 0 && queries - left > keys);
    st_tensor *weights =
        may_see_nothing ? softmax_of_masked(graph, scores) : st_softmax(graph, scores, -1);
    return like_input(call, grouped_matmul(call, weights, value));
}

/* The cosines or sines of the tokens' angles, as [batch, 1, length, pairs]. */
static st_tensor *rotary_table(st_onnx_call *call, int input, int64_t pairs) {
    st_tensor *table = call->inputs[input];
    if (call->inputs[3])
        table = st_gather(call->graph, table, call->inputs[3], 0);
    table = st_slice(call->graph, table, -1, 0, pairs, 1);
    return st_reshape(call->graph, table, ST_SHAPE(st_size(table, 0), 1, st_size(table, 1), pairs));
}

st_tensor *st_lower_rotary_embedding(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_tensor *x = by_heads(call, call->inputs[0], "num_heads");
    bool interleaved = st_onnx_flag(call, "interleaved", false);
    int64_t width = st_size(x, -1), turned = st_onnx_integer(call, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2 != 0)
        return ST_REFUSE(call, "rotary_embedding_dim must be even, and within a head's width");
    int64_t pairs = turned / 2, step = interleaved ? 2 : 1;
    st_tensor *cosine = rotary_table(call, 1, pairs), *sine = rotary_table(call, 2, pairs);
    st_tensor *a = st_slice(graph, x, 3, 0, pairs, step);
    st_tensor *b = st_slice(graph, x, 3, interleaved ? 1 : pairs, pairs, step);
    st_tensor *parts[2];
    parts[0] = st_onnx_sum_of_products(graph, ST_OP_SUB, a, cosine, b, sine);
    parts[1] = st_onnx_sum_of_products(graph, ST_OP_ADD, a, sine, b, cosine);
    for (int i = 0; interleaved && i < 2; i++)
        parts[i] = st_onnx_split_axis(call, parts[i], 3, pairs);
    st_tensor *y = st_concat(graph, parts, 2, -1);
    y = st_onnx_merge_axes(graph, y, 3, y->shape.rank);
    if (turned < width)
        y = st_concat(graph, (st_tensor *[]){y, st_slice(graph, x, 3, turned, width - turned, 1)},
                      2, 3);
    return like_input(call, y);
}
