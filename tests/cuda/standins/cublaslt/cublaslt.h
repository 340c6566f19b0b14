/* The descriptors of the stand-in for cuBLASLt. Each field is an attribute, of the type that
 * cublasLt.h gives it. */
#pragma once

#include "tests/cuda/standins/standin.h"

#include <cublasLt.h>

typedef struct {
    int64_t type, rows, columns, leading, batch_stride;
    int32_t order, batch_count;
} lt_layout;

typedef struct {
    int32_t compute_type, a_operation, b_operation;
    uint32_t epilogue;
    int64_t auxiliary_leading, auxiliary_batch_stride;
    char *bias, *auxiliary; /* last, since an algorithm depends only on their alignment */
} lt_operation;

enum { LT_A, LT_B, LT_C, LT_D, LT_MATRICES };

typedef struct {
    uint64_t workspace_bytes;
    uint32_t reduction_schemes, alignments[LT_MATRICES];
} lt_preference;

/* The bits that epilogues are made of. */
enum { LT_RELU = 2, LT_BIAS = 4, LT_GELU = 32, LT_GELU_GRADIENT = 64, LT_AUXILIARY = 128 };

typedef struct {
    lt_layout layouts[LT_MATRICES];
    lt_operation operation;
} lt_problem;

/* Copies the descriptors, and requires them to make sense together. */
lt_problem lt_problem_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                         cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                         cublasLtMatrixLayout_t d);

/* The length of the sums. */
static inline int64_t lt_depth(const lt_problem *problem) {
    const lt_layout *a = &problem->layouts[LT_A];
    return problem->operation.a_operation == CUBLAS_OP_N ? a->columns : a->rows;
}
