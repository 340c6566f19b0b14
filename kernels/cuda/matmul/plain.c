/* Our own matmul, in gpu/matmul.cu: for what cuBLASLt declines, and to compare it with. Of an
 * epilogue it takes only the rounding. */
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/matmul/product.h"

static st_fitness fitness(const st_cuda *cuda, const st_instruction *instruction) {
    (void)cuda;
    st_product product;
    return st_product_read(instruction, &product) && product.activation == ST_OP_COPY &&
                   !product.operands[ST_PRODUCT_C] && !product.operands[ST_PRODUCT_BIAS]
               ? ST_SUITED
               : ST_DECLINES;
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    st_product product;
    st_product_read(call->instruction, &product);
    const st_operand *result = product.operands[ST_PRODUCT_D];
    st_gpu_arguments arguments = {.fault = NULL};
    for (int i = ST_PRODUCT_D; i <= ST_PRODUCT_B; i++) {
        const st_operand *operand = product.operands[i];
        st_cuda_matrix matrix = st_product_matrix(&product, i);
        st_cuda_bind(call, operand, i, &arguments);
        arguments.product.strides[i][0] = matrix.row_stride;
        arguments.product.strides[i][1] = matrix.column_stride;
        if (i != ST_PRODUCT_D)
            arguments.product.batches[i - ST_PRODUCT_A] =
                st_cuda_walk(result, operand, st_axes(0, result->shape.rank - 2));
    }
    arguments.product.rows = st_product_matrix(&product, ST_PRODUCT_D).rows;
    arguments.product.columns = st_product_matrix(&product, ST_PRODUCT_D).columns;
    arguments.product.depth = st_product_matrix(&product, ST_PRODUCT_A).columns;
    int64_t tiles = st_divide_up(arguments.product.rows, ST_GPU_PRODUCT_TILE) *
                    st_divide_up(arguments.product.columns, ST_GPU_PRODUCT_TILE);
    return st_cuda_add_kernel(call, st_gpu_matmul(), tiles * arguments.product.batches->count, 1,
                              &arguments, error);
}

const st_kernel st_cuda_matmul = {"plain", fitness, .prepare = prepare};
