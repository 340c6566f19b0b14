/* The kernels of each operation. The elementwise ones share a kernel, and have their rows in
 * generated/source.c. */
#include "kernels/cuda/kernel.h"

static const st_kernel *const elementwise[] = {&st_cuda_elementwise, NULL};

static const st_kernels kernels[ST_OP_COUNT] = {
    [ST_OP_CONCAT] = ST_KERNELS(&st_cuda_concat),
    [ST_OP_PAD] = ST_KERNELS(&st_cuda_pad),
    [ST_OP_GATHER] = ST_KERNELS(&st_cuda_lookup),
    [ST_OP_SCATTER_ADD] = ST_KERNELS(&st_cuda_lookup),
    [ST_OP_REDUCE_SUM] = ST_KERNELS(&st_cuda_reduce),
    [ST_OP_REDUCE_MAX] = ST_KERNELS(&st_cuda_reduce),
    [ST_OP_RANDOM_MASK] = ST_KERNELS(&st_cuda_stream),
    [ST_OP_MATMUL] =
        ST_KERNELS(&st_cuda_cublaslt, &st_cuda_cublaslt_second, &st_cuda_cublaslt_third,
                   &st_cuda_cublaslt_without_gelu, &st_cuda_matmul),
    [ST_OP_CONV] = ST_KERNELS(&st_cuda_cudnn_convolution, &st_cuda_plain_convolution),
    [ST_OP_CONV_GRAD_INPUT] = ST_KERNELS(&st_cuda_cudnn_convolution, &st_cuda_plain_convolution),
    [ST_OP_CONV_GRAD_WEIGHT] = ST_KERNELS(&st_cuda_cudnn_convolution, &st_cuda_plain_convolution),
    [ST_OP_MAX_POOL] = ST_KERNELS(&st_cuda_pooling),
    [ST_OP_MAX_POOL_GRAD] = ST_KERNELS(&st_cuda_pooling),
    [ST_OP_AVERAGE_POOL] = ST_KERNELS(&st_cuda_pooling),
    [ST_OP_AVERAGE_POOL_GRAD] = ST_KERNELS(&st_cuda_pooling),
    [ST_OP_BATCH_NORM] = ST_KERNELS(&st_cuda_batch_norm),
    [ST_OP_BATCH_NORM_GRAD] = ST_KERNELS(&st_cuda_batch_norm),
    [ST_OP_SOFTMAX] = ST_KERNELS(&st_cuda_rows),
    [ST_OP_SOFTMAX_GRAD] = ST_KERNELS(&st_cuda_rows),
    [ST_OP_LAYER_NORM] = ST_KERNELS(&st_cuda_rows),
    [ST_OP_LAYER_NORM_GRAD] = ST_KERNELS(&st_cuda_layer_gradient),
    [ST_OP_CROSS_ENTROPY] = ST_KERNELS(&st_cuda_rows),
    [ST_OP_CROSS_ENTROPY_GRAD] = ST_KERNELS(&st_cuda_rows),
    [ST_OP_ATTENTION] = ST_KERNELS(&st_cuda_cudnn_attention, &st_cuda_plain_attention),
    [ST_OP_ATTENTION_GRAD] = ST_KERNELS(&st_cuda_cudnn_attention, &st_cuda_plain_attention),
    [ST_OP_RUNNING_AVERAGE] = ST_KERNELS(&st_cuda_stream),
    [ST_OP_SGD] = ST_KERNELS(&st_cuda_stream),
    [ST_OP_ADAMW] = ST_KERNELS(&st_cuda_stream),
};

st_kernels st_cuda_kernels(st_op op) {
    return st_op_describe(op)->kind == ST_KIND_ELEMENTWISE ? elementwise : kernels[op];
}
