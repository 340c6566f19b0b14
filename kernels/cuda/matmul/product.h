/* A matmul and its epilogue, in the one form that cuBLASLt computes:
 *
 *   D = activation(A B + C + bias)
 *
 * The library wants D column-major, so a row-major result is asked for as D' = B' A'. The bias has
 * a value for each row of D. The auxiliary matrix is the GELU's input, which the GELU writes and
 * its gradient reads.
 *
 * The form rounds once, at the end, whereas a chain rounds at every narrow link. A plan may
 * recompute a value under another fusion, and must get nearly what it got before. So a rounding is
 * skipped only before a ReLU, where that changes no bit, and before the GELU or its gradient, which
 * are smooth. It is never skipped before a sum, where cancellation could magnify it. */
#pragma once

#include "core/program.h"

typedef enum {
    ST_PRODUCT_D, /* first, so that walks follow its memory */
    ST_PRODUCT_A,
    ST_PRODUCT_B,
    ST_PRODUCT_C,
    ST_PRODUCT_AUXILIARY,
    ST_PRODUCT_BIAS,
    ST_PRODUCT_OPERANDS
} st_product_operand;

typedef struct {
    const st_operand *operands[ST_PRODUCT_OPERANDS]; /* the instruction's; NULL where absent */
    bool is_turned;                                  /* each is to be read transposed */
    st_op activation; /* ST_OP_RELU, ST_OP_GELU_TANH or its gradient; ST_OP_COPY for none */
} st_product;

typedef struct {
    int64_t rows, columns, row_stride, column_stride;
} st_cuda_matrix;

/* False if the epilogue has another form. If true, C and the auxiliary matrix are column-major and
 * have D's type. */
bool st_product_read(const st_instruction *instruction, st_product *product);

/* An operand's last two axes, turned if the product is. */
st_cuda_matrix st_product_matrix(const st_product *product, st_product_operand which);

static inline bool st_product_has_gelu(const st_product *product) {
    return product->activation == ST_OP_GELU_TANH || product->activation == ST_OP_GELU_TANH_GRAD;
}

static inline st_cuda_matrix st_cuda_matrix_turn(st_cuda_matrix matrix) {
    return (st_cuda_matrix){matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

static inline bool st_cuda_matrix_is_column_major(st_cuda_matrix matrix) {
    return (matrix.rows == 1 || matrix.row_stride == 1) &&
           (matrix.columns == 1 || matrix.column_stride >= matrix.rows);
}
