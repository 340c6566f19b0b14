/* cuBLASLt: descriptors, and the rules that they must meet together. */
#include "tests/cuda/standins/cublaslt/cublaslt.h"

#include <stdlib.h>
#include <string.h>

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    lt_layout layout = {type, (int64_t)rows, (int64_t)cols, ld, 0, CUBLASLT_ORDER_COL, 1};
    *matLayout = standin_copy(&layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    REQUIRE(scaleType == CUDA_R_32F);
    lt_operation operation = {computeType, CUBLAS_OP_N, CUBLAS_OP_N,
                              .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = standin_copy(&operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    lt_preference preference = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *pref = standin_copy(&preference, sizeof preference);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *descriptor) {
    REQUIRE(descriptor);
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy(pref);
}

static cublasStatus_t store(void *attribute, size_t attribute_bytes, const void *value,
                            size_t bytes) {
    REQUIRE(value && bytes == attribute_bytes);
    memcpy(attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

#define STORE(attribute) store(&(attribute), sizeof(attribute), buf, sizeInBytes)

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    lt_layout *self = (void *)matLayout;
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
        return STORE(self->order);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
        return STORE(self->batch_count);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return STORE(self->batch_stride);
    default:
        standin_abort(__func__, "an attribute that the stand-in knows");
    }
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    lt_operation *self = (void *)matmulDesc;
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return STORE(self->a_operation);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return STORE(self->b_operation);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return STORE(self->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        STORE(self->bias);
        return standin_is_wrong("prepare") && standin_on_device(self->bias, 0)
                   ? CUBLAS_STATUS_INVALID_VALUE
                   : CUBLAS_STATUS_SUCCESS;
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
        return STORE(self->auxiliary);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
        return STORE(self->auxiliary_leading);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE:
        return STORE(self->auxiliary_batch_stride);
    default: /* among them the types of the bias and the auxiliary matrix, which must be D's */
        standin_abort(__func__, "an attribute that the stand-in knows");
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    lt_preference *self = (void *)pref;
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return STORE(self->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return STORE(self->reduction_schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return STORE(self->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    default:
        standin_abort(__func__, "an attribute that the stand-in knows");
    }
}

static void require_types(const lt_problem *problem) {
    const lt_layout *layouts = problem->layouts;
    int64_t factors = layouts[LT_A].type, result = layouts[LT_D].type;
    int32_t compute = problem->operation.compute_type;
    REQUIRE(layouts[LT_B].type == factors);
    REQUIRE(layouts[LT_C].type == result);
    REQUIRE(factors == CUDA_R_32F || factors == CUDA_R_16BF);
    REQUIRE(result == CUDA_R_32F || result == factors);
    REQUIRE(compute == CUBLAS_COMPUTE_32F ||
            (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && factors == CUDA_R_32F));
}

/* The library has other orders, but not with its epilogues. Only C may have a leading dimension of
 * 0, which broadcasts it. */
static void require_shapes(const lt_problem *problem) {
    const lt_layout *layouts = problem->layouts, *a = layouts, *b = a + 1, *c = b + 1, *d = c + 1;
    for (const lt_layout *each = layouts; each < layouts + LT_MATRICES; each++) {
        REQUIRE(each->order == CUBLASLT_ORDER_COL);
        REQUIRE(each->rows > 0 && each->columns > 0);
        REQUIRE((each->rows | each->columns | each->leading) <= INT32_MAX);
        REQUIRE(each->leading >= each->rows || (each == c && each->leading == 0));
        REQUIRE(each->batch_count == d->batch_count);
        REQUIRE(each->batch_count > 0 && each->batch_stride >= 0);
    }
    bool turns_a = problem->operation.a_operation == CUBLAS_OP_T;
    bool turns_b = problem->operation.b_operation == CUBLAS_OP_T;
    REQUIRE(turns_a || problem->operation.a_operation == CUBLAS_OP_N);
    REQUIRE(turns_b || problem->operation.b_operation == CUBLAS_OP_N);
    REQUIRE((turns_a ? a->columns : a->rows) == d->rows);
    REQUIRE((turns_b ? b->rows : b->columns) == d->columns);
    REQUIRE((turns_b ? b->columns : b->rows) == lt_depth(problem));
    REQUIRE(c->rows == d->rows && c->columns == d->columns);
    REQUIRE(d->batch_count == 1 || d->batch_stride > 0);
}

static void require_epilogue(const lt_problem *problem) {
    const lt_operation *operation = &problem->operation;
    uint32_t activation = operation->epilogue & ~LT_BIAS;
    bool is_known = operation->epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                    operation->epilogue == CUBLASLT_EPILOGUE_BIAS ||
                    operation->epilogue == CUBLASLT_EPILOGUE_DGELU ||
                    activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU ||
                    activation == CUBLASLT_EPILOGUE_GELU_AUX;
    REQUIRE(is_known);
    if (operation->epilogue & LT_BIAS)
        REQUIRE(operation->bias);
    if (!(operation->epilogue & LT_AUXILIARY))
        return;
    REQUIRE(operation->auxiliary);
    REQUIRE(operation->auxiliary_leading % 8 == 0);
    REQUIRE(operation->auxiliary_leading >= problem->layouts[LT_D].rows);
    REQUIRE(operation->auxiliary_batch_stride % 8 == 0);
}

lt_problem lt_problem_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                         cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                         cublasLtMatrixLayout_t d) {
    const void *layouts[] = {a, b, c, d};
    lt_problem problem;
    for (int i = 0; i < LT_MATRICES; i++)
        memcpy(&problem.layouts[i], layouts[i], sizeof(lt_layout));
    memcpy(&problem.operation, (const void *)operation, sizeof(lt_operation));
    require_types(&problem);
    require_shapes(&problem);
    require_epilogue(&problem);
    return problem;
}
