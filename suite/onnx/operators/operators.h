/* The ONNX operators that can be imported. To add one, write its lowering in the file of its
 * family, declare it here, and give it a row in table.c and a mention in docs/reference/onnx.md. */
#pragma once

#include "suite/onnx/lowering/call.h"

typedef struct {
    const char *name;
    int least_inputs, most_inputs; /* the latter may be ST_VARIADIC */
    st_onnx_lowering *lower;
    st_op op;            /* for lowerings that serve several operators */
    bool takes_sequence; /* as its first input */
    bool
        takes_any; /* inputs may be sequences, optional or left out, and the lowering checks them */
} st_onnx_operator;

/* The longest axis for which a lowering writes out a table of indices. */
enum { ST_ONNX_MAX_TABLE = 1 << 22 };

/* Keeps the products of an axis's size with strides and dilations from overflowing. */
enum { ST_ONNX_MAX_WINDOW = 1 << 20 };

/* NULL if the node's operator is not supported. */
const st_onnx_operator *st_onnx_find_operator(const st_onnx_node *node);

/* arithmetic.c */
st_onnx_lowering st_lower_unary, st_lower_binary, st_lower_swapped, st_lower_fold, st_lower_sum,
    st_lower_mean, st_lower_pow, st_lower_mod, st_lower_reciprocal, st_lower_xor, st_lower_is_inf,
    st_lower_where, st_lower_clip, st_lower_cast, st_lower_cast_like, st_lower_bitwise,
    st_lower_bitwise_not;

/* op(a * b, c * d) */
st_tensor *st_onnx_sum_of_products(st_graph *graph, st_op op, st_tensor *a, st_tensor *b,
                                   st_tensor *c, st_tensor *d);

/* functions.c */
st_onnx_lowering st_lower_round, st_lower_tan, st_lower_sinh, st_lower_cosh, st_lower_asinh,
    st_lower_acosh, st_lower_atanh, st_lower_atan, st_lower_asin, st_lower_acos, st_lower_log1p,
    st_lower_expm1;

/* To the nearest whole number, and from a half to the even one. */
st_tensor *st_onnx_round(st_graph *graph, st_tensor *x);

/* activations.c */
st_onnx_lowering st_lower_gelu, st_lower_leaky_relu, st_lower_prelu, st_lower_elu, st_lower_selu,
    st_lower_hard_sigmoid, st_lower_hard_swish, st_lower_softplus, st_lower_mish, st_lower_swish,
    st_lower_softmax, st_lower_log_softmax, st_lower_dropout, st_lower_softsign, st_lower_celu,
    st_lower_thresholded_relu, st_lower_shrink, st_lower_swiglu, st_lower_geglu;

/* Input 0 and its axis. Before opset 13, that axis is merged with all that follow it. */
st_tensor *st_onnx_softmax_operand(st_onnx_call *call, int *axis);

/* control.c */
st_onnx_lowering st_lower_if, st_lower_loop, st_lower_scan, st_lower_sequence_map;

/* sequences.c */
st_onnx_lowering st_lower_sequence_empty, st_lower_sequence_construct, st_lower_sequence_insert,
    st_lower_sequence_erase, st_lower_sequence_length, st_lower_concat_from_sequence,
    st_lower_optional, st_lower_optional_has_element, st_lower_optional_get_element,
    st_lower_any_identity;

enum { ST_ONNX_MAX_SEQUENCE = 1 << 16 };

/* Puts an item into `sequence`, and leaves the values that it was copied from as they are. */
void st_onnx_insert(st_onnx_call *call, st_onnx_value *sequence, int position, st_tensor *item);

/* Joins one or more tensors of one shape along a new axis. */
st_tensor *st_onnx_stack(st_onnx_call *call, st_tensor *const *parts, int count, int64_t axis);

/* constants.c */
st_onnx_lowering st_lower_constant, st_lower_constant_of_shape, st_lower_shape, st_lower_size,
    st_lower_range, st_lower_identity;

/* 0, 1, ... `count` - 1 as int64, along an axis with so many of size 1 after it. */
st_tensor *st_onnx_positions(st_onnx_call *call, int64_t count, int trailing_axes);

/* views.c */
st_onnx_lowering st_lower_reshape, st_lower_flatten, st_lower_squeeze, st_lower_unsqueeze,
    st_lower_transpose, st_lower_expand, st_lower_slice, st_lower_split, st_lower_split_to_sequence,
    st_lower_sequence_at;

/* Drops axes of size 1. Bit i of `axes` is axis i. */
st_tensor *st_onnx_without_axes(st_graph *graph, st_tensor *x, int64_t axes);

/* blocks.c */
st_onnx_lowering st_lower_depth_to_space, st_lower_space_to_depth, st_lower_col2im;

/* Views `x` with one axis moved, and the others in their order. */
st_tensor *st_onnx_move_axis(st_graph *graph, st_tensor *x, int from, int to);

/* indexing.c */
st_onnx_lowering st_lower_concat, st_lower_gather, st_lower_gather_elements, st_lower_gather_nd,
    st_lower_tile, st_lower_pad, st_lower_trilu, st_lower_eye_like;

/* Turns indices along one axis of input 0 into offsets along all its axes merged. */
st_tensor *st_onnx_element_offsets(st_onnx_call *call, st_tensor *indices, int picked);

/* Turns input 1, tuples of indices, into offsets along the first `*axes` of input 0 merged. */
st_tensor *st_onnx_tuple_offsets(st_onnx_call *call, int64_t batch_axes, int *axes);

/* Adds so many copies of the scalar `value` at each end of an axis, or crops where negative. */
st_tensor *st_onnx_pad_axis(st_graph *graph, st_tensor *x, int axis, int64_t before, int64_t after,
                            st_tensor *value);

/* A [rows, columns] mask of where column - row is at least (`upper`) or at most `diagonal`. */
st_tensor *st_onnx_triangle(st_onnx_call *call, int64_t rows, int64_t columns, int64_t diagonal,
                            bool upper);

/* scatter.c */
st_onnx_lowering st_lower_scatter_nd, st_lower_scatter_elements;

/* selection.c */
st_onnx_lowering st_lower_arg_extremum, st_lower_hardmax, st_lower_top_k, st_lower_one_hot,
    st_lower_non_zero, st_lower_compress;

/* reductions.c */
st_onnx_lowering st_lower_reduce_sum, st_lower_reduce_mean, st_lower_reduce_max,
    st_lower_reduce_min, st_lower_reduce_l2, st_lower_reduce_prod, st_lower_global_pool,
    st_lower_reduce_l1, st_lower_reduce_sum_square, st_lower_reduce_log_sum,
    st_lower_reduce_log_sum_exp, st_lower_lp_norm, st_lower_cumulative;

/* products.c */
st_onnx_lowering st_lower_matmul, st_lower_gemm, st_lower_attention, st_lower_rotary_embedding;

/* einsum.c */
st_onnx_lowering st_lower_einsum;

/* windows.c */
st_onnx_lowering st_lower_conv, st_lower_conv_transpose, st_lower_max_pool, st_lower_average_pool;

/* norms.c */
st_onnx_lowering st_lower_batch_norm, st_lower_layer_norm, st_lower_rms_norm,
    st_lower_instance_norm, st_lower_group_norm, st_lower_mean_variance_norm,
    st_lower_local_response_norm;

/* random.c */
st_onnx_lowering st_lower_bernoulli, st_lower_random_uniform, st_lower_random_normal;

/* recurrent.c */
st_onnx_lowering st_lower_rnn, st_lower_gru, st_lower_lstm;

/* grid_sample.c */
st_onnx_lowering st_lower_grid_sample;

/* resize.c */
st_onnx_lowering st_lower_resize, st_lower_upsample;
