/* The table of gradient rules. Operations whose results are not floats need none, and nor do those
 * that only rules and optimizers build. */
#include "suite/gradients/rules.h"

static const st_gradient_rule rules[ST_OP_COUNT] = {
    [ST_OP_COPY] = {.differentiate = st_gradient_pass},
    [ST_OP_CAST] = {.differentiate = st_gradient_pass},
    [ST_OP_NEG] = {.differentiate = st_gradient_neg},
    [ST_OP_ABS] = {.differentiate = st_gradient_abs},
    [ST_OP_SIGN] = {.flat = true},
    [ST_OP_FLOOR] = {.flat = true},
    [ST_OP_CEIL] = {.flat = true},
    [ST_OP_SQRT] = {.differentiate = st_gradient_sqrt},
    [ST_OP_EXP] = {.differentiate = st_gradient_exp},
    [ST_OP_LOG] = {.differentiate = st_gradient_log},
    [ST_OP_SIN] = {.differentiate = st_gradient_sin},
    [ST_OP_COS] = {.differentiate = st_gradient_cos},
    [ST_OP_ERF] = {.differentiate = st_gradient_erf},
    [ST_OP_TANH] = {.differentiate = st_gradient_tanh},
    [ST_OP_SIGMOID] = {.differentiate = st_gradient_sigmoid},
    [ST_OP_RELU] = {.differentiate = st_gradient_relu},
    [ST_OP_GELU] = {.differentiate = st_gradient_gelu},
    [ST_OP_GELU_TANH] = {.differentiate = st_gradient_gelu_tanh},
    [ST_OP_SILU_GATE] = {.differentiate = st_gradient_silu_gate},
    [ST_OP_ADD] = {.differentiate = st_gradient_pass},
    [ST_OP_SUB] = {.differentiate = st_gradient_sub},
    [ST_OP_MUL] = {.differentiate = st_gradient_mul},
    [ST_OP_DIV] = {.differentiate = st_gradient_div},
    [ST_OP_FMOD] = {.differentiate = st_gradient_fmod},
    [ST_OP_POW] = {.differentiate = st_gradient_pow},
    [ST_OP_MAX] = {.differentiate = st_gradient_extremum},
    [ST_OP_MIN] = {.differentiate = st_gradient_extremum},
    [ST_OP_SELECT] = {.differentiate = st_gradient_select},
    [ST_OP_ADD_N] = {.differentiate = st_gradient_pass},

    [ST_OP_RESHAPE] = {.differentiate = st_gradient_reshape},
    [ST_OP_TRANSPOSE] = {.differentiate = st_gradient_transpose},
    [ST_OP_SLICE] = {.differentiate = st_gradient_slice},
    [ST_OP_EXPAND] = {.differentiate = st_gradient_pass},
    [ST_OP_DETACH] = {.flat = true},
    [ST_OP_CONCAT] = {.differentiate = st_gradient_concat},
    [ST_OP_PAD] = {.differentiate = st_gradient_pad},
    [ST_OP_GATHER] = {.differentiate = st_gradient_gather},
    [ST_OP_SCATTER_ADD] = {.differentiate = st_gradient_scatter_add},
    [ST_OP_REDUCE_SUM] = {.differentiate = st_gradient_reduce_sum},
    [ST_OP_REDUCE_MAX] = {.differentiate = st_gradient_reduce_max},

    [ST_OP_MATMUL] = {.differentiate = st_gradient_matmul},
    [ST_OP_CONV] = {.differentiate = st_gradient_conv},
    [ST_OP_CONV_GRAD_INPUT] = {.differentiate = st_gradient_conv_transpose},
    [ST_OP_MAX_POOL] = {.differentiate = st_gradient_max_pool},
    [ST_OP_AVERAGE_POOL] = {.differentiate = st_gradient_average_pool},
    [ST_OP_BATCH_NORM] = {.differentiate = st_gradient_batch_norm},
    [ST_OP_LAYER_NORM] = {.differentiate = st_gradient_norm},
    [ST_OP_ATTENTION] = {.differentiate = st_gradient_attention},
    [ST_OP_SOFTMAX] = {.differentiate = st_gradient_softmax},
    [ST_OP_CROSS_ENTROPY] = {.differentiate = st_gradient_cross_entropy},
};

const st_gradient_rule *st_gradient_rule_of(st_op op) {
    return &rules[op];
}
