/* The table of operations: for each, its name, shape rule, cost, layout and class. */
#include "core/ops.h"

#include "core/rules/rules.h"

static double free_of_cost(const st_signature *signature) {
    (void)signature;
    return 0;
}

/* Memory-bound work counts one operation for each element of its largest operand. */
static double per_element(const st_signature *signature) {
    int64_t in = st_shape_elements(&signature->inputs[0].shape);
    int64_t out = st_shape_elements(&signature->outputs[0].shape);
    return (double)(in > out ? in : out);
}

#define READS(member) .attribute_bytes = sizeof(((st_attributes *)0)->member)

#define ANY_TYPES .storage.is_free = true
#define DELICATE .storage.is_delicate = true
#define NARROW(inputs_, outputs_) .storage.inputs = (inputs_), .storage.outputs = (outputs_)

#define ELEMENTWISE(name_, inputs_, rule)                                                          \
    .name = (name_), .kind = ST_KIND_ELEMENTWISE, .inputs = (inputs_), .outputs = 1,               \
    .infer = st_infer_##rule, .flops = per_element, .in_place = ST_VARIADIC, ANY_TYPES
#define VIEW(name_, rule)                                                                          \
    .name = (name_), .kind = ST_KIND_VIEW, .inputs = 1, .outputs = 1, .infer = st_infer_##rule,    \
    .flops = free_of_cost, NARROW(0x1, 0x1)
#define MEMORY_BOUND(name_, inputs_, outputs_, rule, cost, layout_)                                \
    .name = (name_), .kind = ST_KIND_MEMORY_BOUND, .inputs = (inputs_), .outputs = (outputs_),     \
    .infer = st_infer_##rule, .flops = (cost), .layout = ST_LAYOUT_##layout_
#define COMPUTE_BOUND(name_, inputs_, outputs_, rule, cost, layout_)                               \
    .name = (name_), .kind = ST_KIND_COMPUTE_BOUND, .inputs = (inputs_), .outputs = (outputs_),    \
    .infer = st_infer_##rule, .flops = (cost), .layout = ST_LAYOUT_##layout_
#define UPDATE(name_, inputs_, writes_)                                                            \
    .name = (name_), .kind = ST_KIND_UPDATE, .inputs = (inputs_), .infer = st_infer_update,        \
    .flops = per_element, .layout = ST_LAYOUT_DENSE, .writes = (writes_)
#define TRANSFER(name_)                                                                            \
    .name = (name_), .kind = ST_KIND_TRANSFER, .flops = free_of_cost, READS(transfer)

static const st_op_info table[ST_OP_COUNT] = {
    [ST_OP_COPY] = {ELEMENTWISE("copy", 1, copy)},
    [ST_OP_CAST] = {ELEMENTWISE("cast", 1, cast), READS(cast)},
    [ST_OP_NEG] = {ELEMENTWISE("neg", 1, number)},
    [ST_OP_ABS] = {ELEMENTWISE("abs", 1, number)},
    [ST_OP_SIGN] = {ELEMENTWISE("sign", 1, number)},
    [ST_OP_FLOOR] = {ELEMENTWISE("floor", 1, float), DELICATE},
    [ST_OP_CEIL] = {ELEMENTWISE("ceil", 1, float), DELICATE},
    [ST_OP_SQRT] = {ELEMENTWISE("sqrt", 1, float)},
    [ST_OP_EXP] = {ELEMENTWISE("exp", 1, float), DELICATE},
    [ST_OP_LOG] = {ELEMENTWISE("log", 1, float), DELICATE},
    [ST_OP_SIN] = {ELEMENTWISE("sin", 1, float), DELICATE},
    [ST_OP_COS] = {ELEMENTWISE("cos", 1, float), DELICATE},
    [ST_OP_ERF] = {ELEMENTWISE("erf", 1, float)},
    [ST_OP_TANH] = {ELEMENTWISE("tanh", 1, float)},
    [ST_OP_SIGMOID] = {ELEMENTWISE("sigmoid", 1, float)},
    [ST_OP_RELU] = {ELEMENTWISE("relu", 1, float)},
    [ST_OP_GELU] = {ELEMENTWISE("gelu", 1, float)},
    [ST_OP_GELU_TANH] = {ELEMENTWISE("gelu_tanh", 1, float)},
    [ST_OP_IS_NAN] = {ELEMENTWISE("is_nan", 1, is_nan)},
    [ST_OP_NOT] = {ELEMENTWISE("not", 1, logic)},
    [ST_OP_ADD] = {ELEMENTWISE("add", 2, number)},
    [ST_OP_SUB] = {ELEMENTWISE("sub", 2, number)},
    [ST_OP_MUL] = {ELEMENTWISE("mul", 2, number)},
    [ST_OP_DIV] = {ELEMENTWISE("div", 2, number)},
    [ST_OP_FMOD] = {ELEMENTWISE("fmod", 2, number), DELICATE},
    [ST_OP_POW] = {ELEMENTWISE("pow", 2, number)},
    [ST_OP_MAX] = {ELEMENTWISE("max", 2, number)},
    [ST_OP_MIN] = {ELEMENTWISE("min", 2, number)},
    [ST_OP_EQUAL] = {ELEMENTWISE("equal", 2, compare)},
    [ST_OP_LESS] = {ELEMENTWISE("less", 2, compare)},
    [ST_OP_LESS_EQUAL] = {ELEMENTWISE("less_equal", 2, compare)},
    [ST_OP_AND] = {ELEMENTWISE("and", 2, logic)},
    [ST_OP_OR] = {ELEMENTWISE("or", 2, logic)},
    [ST_OP_RELU_GRAD] = {ELEMENTWISE("relu_grad", 2, float)},
    [ST_OP_TANH_GRAD] = {ELEMENTWISE("tanh_grad", 2, float)},
    [ST_OP_SIGMOID_GRAD] = {ELEMENTWISE("sigmoid_grad", 2, float)},
    [ST_OP_GELU_GRAD] = {ELEMENTWISE("gelu_grad", 2, float)},
    [ST_OP_GELU_TANH_GRAD] = {ELEMENTWISE("gelu_tanh_grad", 2, float)},
    [ST_OP_SILU_GATE] = {ELEMENTWISE("silu_gate", 2, float)},
    [ST_OP_SILU_GRAD] = {ELEMENTWISE("silu_grad", 2, float)},
    [ST_OP_SELECT] = {ELEMENTWISE("select", 3, select)},
    [ST_OP_ADD_N] = {ELEMENTWISE("add_n", ST_VARIADIC, float)},

    [ST_OP_RESHAPE] = {VIEW("reshape", reshape)},
    [ST_OP_TRANSPOSE] = {VIEW("transpose", transpose), READS(transpose)},
    [ST_OP_SLICE] = {VIEW("slice", slice), READS(slice)},
    [ST_OP_EXPAND] = {VIEW("expand", expand)},
    [ST_OP_DETACH] = {VIEW("detach", copy)},

    [ST_OP_CONCAT] = {MEMORY_BOUND("concat", ST_VARIADIC, 1, concat, free_of_cost, ANY),
                      READS(along), ANY_TYPES},
    [ST_OP_PAD] = {MEMORY_BOUND("pad", 1, 1, pad, free_of_cost, ANY), READS(slice), ANY_TYPES},
    [ST_OP_GATHER] = {MEMORY_BOUND("gather", 2, 1, gather, free_of_cost, ANY), READS(along),
                      NARROW(0x1, 0x1)},
    [ST_OP_SCATTER_ADD] = {MEMORY_BOUND("scatter_add", 2, 1, scatter_add, per_element, ANY),
                           READS(along), NARROW(0x1, 0x0)},
    [ST_OP_REDUCE_SUM] = {MEMORY_BOUND("reduce_sum", 1, 1, reduce, per_element, ANY), READS(reduce),
                          NARROW(0x1, 0x0)},
    [ST_OP_REDUCE_MAX] = {MEMORY_BOUND("reduce_max", 1, 1, reduce, per_element, ANY), READS(reduce),
                          NARROW(0x1, 0x0), DELICATE},
    [ST_OP_RANDOM_MASK] = {MEMORY_BOUND("random_mask", 1, 1, random_mask, per_element, DENSE),
                           READS(random)},

    [ST_OP_MATMUL] = {COMPUTE_BOUND("matmul", 2, 1, matmul, st_flops_matmul, MATRIX),
                      NARROW(0x3, 0x1), .storage.may_widen = true},
    [ST_OP_CONV] = {COMPUTE_BOUND("conv", 2, 1, conv, st_flops_conv, CHANNELS_LAST), READS(window),
                    NARROW(0x3, 0x1)},
    [ST_OP_CONV_GRAD_INPUT] = {COMPUTE_BOUND("conv_grad_input", 2, 1, conv_grad_input,
                                             st_flops_conv, CHANNELS_LAST),
                               READS(window), NARROW(0x3, 0x1)},
    [ST_OP_CONV_GRAD_WEIGHT] = {COMPUTE_BOUND("conv_grad_weight", 2, 1, conv_grad_weight,
                                              st_flops_conv, CHANNELS_LAST),
                                READS(window), NARROW(0x3, 0x0)},
    [ST_OP_MAX_POOL] = {MEMORY_BOUND("max_pool", 1, 2, pool, st_flops_pool, CHANNELS_LAST),
                        READS(window), NARROW(0x1, 0x1)},
    [ST_OP_MAX_POOL_GRAD] = {MEMORY_BOUND("max_pool_grad", 2, 1, pool_grad, per_element,
                                          CHANNELS_LAST),
                             READS(window), NARROW(0x1, 0x1)},
    [ST_OP_AVERAGE_POOL] = {MEMORY_BOUND("average_pool", 1, 1, pool, st_flops_pool, CHANNELS_LAST),
                            READS(window), NARROW(0x1, 0x1)},
    [ST_OP_AVERAGE_POOL_GRAD] = {MEMORY_BOUND("average_pool_grad", 1, 1, pool_grad, per_element,
                                              CHANNELS_LAST),
                                 READS(window), NARROW(0x1, 0x1)},

    [ST_OP_BATCH_NORM] = {MEMORY_BOUND("batch_norm", ST_VARIADIC, 3, batch_norm, per_element,
                                       CHANNELS_LAST),
                          READS(batch_norm), .in_place = 1, NARROW(0x9, 0x1)},
    [ST_OP_BATCH_NORM_GRAD] = {MEMORY_BOUND("batch_norm_grad", ST_VARIADIC, 3, batch_norm_grad,
                                            per_element, CHANNELS_LAST),
                               READS(batch_norm), .in_place = 1, NARROW(0x3, 0x1)},
    [ST_OP_SOFTMAX] = {MEMORY_BOUND("softmax", 1, 1, softmax, per_element, DENSE), .in_place = 1,
                       NARROW(0x1, 0x1), DELICATE},
    [ST_OP_SOFTMAX_GRAD] = {MEMORY_BOUND("softmax_grad", 2, 1, softmax, per_element, DENSE),
                            .in_place = 1, NARROW(0x3, 0x1)},
    [ST_OP_LAYER_NORM] = {MEMORY_BOUND("layer_norm", 3, 3, layer_norm, per_element, DENSE),
                          READS(norm), .in_place = 1, NARROW(0x1, 0x1)},
    [ST_OP_LAYER_NORM_GRAD] = {MEMORY_BOUND("layer_norm_grad", 5, 3, layer_norm_grad, per_element,
                                            DENSE),
                               READS(norm), .in_place = 1, NARROW(0x3, 0x1)},
    [ST_OP_CROSS_ENTROPY] = {MEMORY_BOUND("cross_entropy", 2, 2, cross_entropy, per_element, DENSE),
                             NARROW(0x1, 0x0)},
    [ST_OP_CROSS_ENTROPY_GRAD] = {MEMORY_BOUND("cross_entropy_grad", 4, 1, cross_entropy_grad,
                                               per_element, DENSE),
                                  .in_place = 1, NARROW(0x1, 0x1)},
    [ST_OP_ATTENTION] = {COMPUTE_BOUND("attention", 5, 2, attention, st_flops_attention, ROWS),
                         READS(attention), NARROW(0x7, 0x1)},
    [ST_OP_ATTENTION_GRAD] = {COMPUTE_BOUND("attention_grad", 8, 3, attention_grad,
                                            st_flops_attention, ROWS),
                              READS(attention), NARROW(0xa7, 0x7)},

    [ST_OP_RUNNING_AVERAGE] = {UPDATE("running_average", 2, 1), READS(average)},
    [ST_OP_SGD] = {UPDATE("sgd", 2, 1), READS(optimizer)},
    [ST_OP_ADAMW] = {UPDATE("adamw", 5, 3), READS(optimizer)},

    [ST_OP_ALL_REDUCE] = {TRANSFER("all_reduce"), .inputs = 1, .outputs = 1,
                          .infer = st_infer_float, .layout = ST_LAYOUT_DENSE},
    [ST_OP_CHAIN] = {.name = "chain",
                     .kind = ST_KIND_ELEMENTWISE,
                     .in_place = ST_VARIADIC,
                     ANY_TYPES},
    [ST_OP_SWAP_OUT] = {TRANSFER("swap_out")},
    [ST_OP_SWAP_IN] = {TRANSFER("swap_in")},
    [ST_OP_AWAIT] = {TRANSFER("await")},
};

const st_op_info *st_op_describe(st_op op) {
    return &table[op];
}
