/* What is said to cuBLASLt: a problem, its descriptors, and the algorithms that it offers. */
#pragma once

#include "core/base/map.h"
#include "kernels/cuda/matmul/product.h"

#include <cublasLt.h>

/* Column-major, as it is stored. The alignment is that of its address, in bytes. */
typedef struct {
    int64_t rows, columns, leading, batch_stride, alignment;
} st_lt_matrix;

/* All that the choice of an algorithm depends on. Every field takes eight bytes, so that problems
 * compare as bytes. Where there is no C, it is described as D is. */
typedef struct {
    int64_t factor_type, result_type; /* cudaDataType */
    int64_t compute_type;             /* cublasComputeType_t */
    int64_t epilogue;                 /* cublasLtEpilogue_t */
    int64_t a_operation, b_operation; /* cublasOperation_t */
    int64_t batch_count, most_workspace_bytes;
    st_lt_matrix matrices[ST_PRODUCT_OPERANDS]; /* zeros where absent */
} st_lt_problem;

typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[ST_PRODUCT_C + 1];
    cublasLtMatmulPreference_t preference;
} st_lt_descriptors;

/* `data` has the addresses by operand, and is not read through. Destroy the descriptors after a
 * failure too. */
st_status st_lt_descriptors_create(const st_lt_problem *problem, void *const *data,
                                   st_lt_descriptors *descriptors, st_error *error);
void st_lt_descriptors_destroy(st_lt_descriptors *descriptors);

enum { ST_LT_MAX_ALGORITHMS = 3 };

/* The likely fastest first. */
typedef struct {
    int count;
    cublasLtMatmulHeuristicResult_t items[ST_LT_MAX_ALGORITHMS];
} st_lt_algorithms;

typedef struct st_lt {
    cublasLtHandle_t handle;
    st_pool pool;
    st_map known; /* algorithms, by problem */
} st_lt;

st_status st_lt_create(st_lt **library, st_error *error);
void st_lt_destroy(st_lt *library); /* may be NULL */

/* The library is asked once for each problem, so a plan is loaded with the algorithms that it was
 * made for. There are none if it refuses the problem, or if memory runs out. */
st_lt_algorithms st_lt_find(st_lt *library, const st_lt_problem *problem);

st_status st_lt_check(cublasStatus_t result, const char *what, st_error *error);
