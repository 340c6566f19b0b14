/* The rules of cuBLASLt, applied to a product. */
#include "kernels/cuda/matmul/problem.h"

#include "kernels/cuda/kernel.h"
#include "kernels/epilogue.h"

enum {
    FAST_ALIGNMENT = 16,    /* bytes; with less, the library has only slower kernels */
    AUXILIARY_MULTIPLE = 8, /* of its leading dimension and its batch stride */
};

/* A workspace counts against the budget, so it may be no larger than the operands, within these
 * limits. The larger is what NVIDIA advises from Hopper on. */
enum { SMALL_WORKSPACE = 32 << 10, LARGE_WORKSPACE = 32 << 20 };

/* The only overlap that the library documents is D over C. */
static bool keeps_apart(const st_product *product) {
    const st_operand *const *operands = product->operands;
    for (int i = ST_PRODUCT_AUXILIARY; i < ST_PRODUCT_OPERANDS; i++)
        for (int j = 0; operands[i] && j < i; j++)
            if (operands[j] && st_lies_over(operands[i], operands[j]))
                return false;
    return true;
}

static cublasLtEpilogue_t epilogue_of(const st_product *product) {
    bool biased = product->operands[ST_PRODUCT_BIAS];
    switch (product->activation) {
    case ST_OP_RELU:
        return biased ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case ST_OP_GELU_TANH:
        if (product->operands[ST_PRODUCT_AUXILIARY])
            return biased ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
        return biased ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case ST_OP_GELU_TANH_GRAD:
        return CUBLASLT_EPILOGUE_DGELU;
    default:
        return biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    }
}

static cudaDataType type_of(const st_operand *operand) {
    return operand->dtype == ST_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

/* Merges the batch's axes where all operands allow it, and puts the longest first. A stride of 0
 * broadcasts an input. */
static void walk_batch(st_lt_calls *calls) {
    const st_shape *shape = &calls->product.operands[ST_PRODUCT_D]->shape;
    for (int i = 0; i < ST_PRODUCT_BIAS; i++)
        if (calls->product.operands[i])
            calls->views[i] = st_view_of(NULL, calls->product.operands[i]);
    calls->batch =
        st_walk_over(shape, st_axes(0, shape->rank - 2), calls->views, ST_PRODUCT_OPERANDS);
    int longest = 0;
    for (int axis = 1; axis < calls->batch.rank; axis++)
        longest = calls->batch.sizes[axis] > calls->batch.sizes[longest] ? axis : longest;
    st_walk_swap_axes(&calls->batch, calls->views, ST_PRODUCT_OPERANDS, 0, longest);
}

/* A factor that is row-major is stored as the transpose of a column-major one. */
static cublasOperation_t operation_on(const st_product *product, st_product_operand factor) {
    return st_cuda_matrix_is_column_major(st_product_matrix(product, factor)) ? CUBLAS_OP_N
                                                                              : CUBLAS_OP_T;
}

static bool pose_matrix(st_lt_calls *calls, st_product_operand which) {
    const st_view *view = &calls->views[which];
    st_cuda_matrix matrix = st_product_matrix(&calls->product, which);
    if ((which == ST_PRODUCT_A || which == ST_PRODUCT_B) &&
        operation_on(&calls->product, which) == CUBLAS_OP_T)
        matrix = st_cuda_matrix_turn(matrix);
    int64_t addresses = calls->product.operands[which]->offset;
    for (int axis = 1; axis < calls->batch.rank; axis++)
        addresses |= view->strides[axis];
    st_lt_matrix *posed = &calls->problem.matrices[which];
    *posed = (st_lt_matrix){
        matrix.rows, matrix.columns, matrix.columns == 1 ? matrix.rows : matrix.column_stride,
        view->strides[0] / view->element_bytes, st_cuda_alignment_of(addresses)};
    if (which == ST_PRODUCT_AUXILIARY &&
        (posed->leading | posed->batch_stride) % AUXILIARY_MULTIPLE)
        return false;
    return st_cuda_matrix_is_column_major(matrix) &&
           (posed->leading | posed->columns) <= INT32_MAX && posed->batch_stride >= 0;
}

/* The library wants it dense, and of D's type. */
static void pose_bias(st_lt_calls *calls) {
    const st_operand *bias = calls->product.operands[ST_PRODUCT_BIAS];
    st_dtype dtype = calls->product.operands[ST_PRODUCT_D]->dtype;
    st_cuda_matrix matrix = st_product_matrix(&calls->product, ST_PRODUCT_BIAS);
    int64_t alignment = st_cuda_alignment_of(bias->offset);
    if (bias->dtype != dtype || (matrix.rows > 1 && matrix.row_stride != 1) ||
        alignment < FAST_ALIGNMENT) {
        calls->bias_bytes = st_cuda_align(matrix.rows * st_dtype_bytes(dtype));
        alignment = ST_CUDA_ALIGNMENT;
    }
    calls->problem.matrices[ST_PRODUCT_BIAS] =
        (st_lt_matrix){matrix.rows, 1, matrix.rows, 0, alignment};
}

bool st_lt_pose(const st_instruction *instruction, st_lt_calls *calls) {
    *calls = (st_lt_calls){0};
    const st_product *product = &calls->product;
    if (!st_product_read(instruction, &calls->product) || !keeps_apart(product))
        return false;
    const st_operand *a = product->operands[ST_PRODUCT_A], *b = product->operands[ST_PRODUCT_B],
                     *d = product->operands[ST_PRODUCT_D];
    if (a->dtype != b->dtype || (a->dtype == ST_F32 && d->dtype != ST_F32))
        return false;
    /* Nothing says how exact the library's tanh is, so a float32 result does not depend on it. */
    if (st_product_has_gelu(product) && d->dtype == ST_F32)
        return false;
    walk_batch(calls);
    bool rounds = instruction->precision == ST_PRECISION_TF32 && a->dtype == ST_F32;
    calls->problem =
        (st_lt_problem){.factor_type = type_of(a),
                        .result_type = type_of(d),
                        .compute_type = rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                        .epilogue = epilogue_of(product),
                        .a_operation = operation_on(product, ST_PRODUCT_A),
                        .b_operation = operation_on(product, ST_PRODUCT_B),
                        .batch_count = calls->batch.sizes[0],
                        .most_workspace_bytes =
                            st_cuda_clamp(st_cuda_bytes(a) + st_cuda_bytes(b) + st_cuda_bytes(d),
                                          SMALL_WORKSPACE, LARGE_WORKSPACE)};
    for (int i = 0; i < ST_PRODUCT_BIAS; i++)
        if (product->operands[i] && !pose_matrix(calls, i))
            return false;
    if (!product->operands[ST_PRODUCT_C])
        calls->problem.matrices[ST_PRODUCT_C] = calls->problem.matrices[ST_PRODUCT_D];
    if (product->operands[ST_PRODUCT_BIAS])
        pose_bias(calls);
    return calls->problem.batch_count <= INT32_MAX;
}
