/* The table of reference kernels, and the sums that they share. */
#include "kernels/reference/kernels.h"

/* Elementwise operations without a row are formulas in `st_reference_arithmetic`. */
static st_reference_kernel *const kernels[ST_OP_COUNT] = {
    [ST_OP_COPY] = st_reference_copy,
    [ST_OP_SELECT] = st_reference_select,
    [ST_OP_ADD_N] = st_reference_add_n,
    [ST_OP_CONCAT] = st_reference_concat,
    [ST_OP_PAD] = st_reference_pad,
    [ST_OP_GATHER] = st_reference_gather,
    [ST_OP_SCATTER_ADD] = st_reference_scatter_add,
    [ST_OP_REDUCE_SUM] = st_reference_reduce,
    [ST_OP_REDUCE_MAX] = st_reference_reduce,
    [ST_OP_RANDOM_MASK] = st_reference_random_mask,
    [ST_OP_MATMUL] = st_reference_matmul,
    [ST_OP_CONV] = st_reference_convolve,
    [ST_OP_CONV_GRAD_INPUT] = st_reference_convolve,
    [ST_OP_CONV_GRAD_WEIGHT] = st_reference_convolve,
    [ST_OP_MAX_POOL] = st_reference_max_pool,
    [ST_OP_MAX_POOL_GRAD] = st_reference_pool_grad,
    [ST_OP_AVERAGE_POOL] = st_reference_average_pool,
    [ST_OP_AVERAGE_POOL_GRAD] = st_reference_pool_grad,
    [ST_OP_BATCH_NORM] = st_reference_batch_norm,
    [ST_OP_BATCH_NORM_GRAD] = st_reference_batch_norm_grad,
    [ST_OP_SOFTMAX] = st_reference_softmax,
    [ST_OP_SOFTMAX_GRAD] = st_reference_softmax_grad,
    [ST_OP_LAYER_NORM] = st_reference_layer_norm,
    [ST_OP_LAYER_NORM_GRAD] = st_reference_layer_norm_grad,
    [ST_OP_CROSS_ENTROPY] = st_reference_cross_entropy,
    [ST_OP_CROSS_ENTROPY_GRAD] = st_reference_cross_entropy_grad,
    [ST_OP_ATTENTION] = st_reference_attention,
    [ST_OP_ATTENTION_GRAD] = st_reference_attention_grad,
    [ST_OP_RUNNING_AVERAGE] = st_reference_running_average,
    [ST_OP_ALL_REDUCE] = st_reference_copy, /* a group of one */
    [ST_OP_SGD] = st_reference_sgd,
    [ST_OP_ADAMW] = st_reference_adamw,
};

st_status st_reference_dispatch(st_reference_call *call, st_error *error) {
    const st_op_info *info = st_op_describe(call->op);
    st_reference_kernel *kernel = kernels[call->op];
    if (!kernel && info->kind == ST_KIND_ELEMENTWISE)
        kernel = st_reference_arithmetic;
    st_status status = kernel ? kernel(call, error)
                              : ST_FAIL(error, ST_FAILED, "%s has no reference kernel", info->name);
    st_pool_release(&call->scratch);
    return status;
}

st_status st_reference_sums_create(st_reference_call *call, const st_array *result,
                                   st_reference_sums *sums, st_error *error) {
    sums->layout = st_array_dense(result->dtype, &result->shape, NULL);
    sums->values = ST_NEW(&call->scratch, double, st_shape_elements(&result->shape));
    return sums->values ? ST_OK : ST_OUT_OF_MEMORY(error);
}

void st_reference_sums_add(const st_reference_sums *sums, const int64_t *index, double term) {
    sums->values[st_array_offset(&sums->layout, index)] += term;
}

void st_reference_sums_store(const st_reference_sums *sums, const st_array *result) {
    ST_EACH_INDEX(at, &result->shape) {
        st_array_set(result, at.index, sums->values[at.number]);
    }
}
