/* Reading an epilogue link by link. Values are numbered as in "core/chain.h": 0 is the product. */
#include "kernels/cuda/matmul/product.h"

typedef struct {
    const st_instruction *instruction;
    st_product *product;
    int value;       /* what the links so far have made */
    bool is_rounded; /* by one of them */
    int activated;   /* the value that went into the activation */
} reader;

static st_cuda_matrix matrix_of(const st_operand *operand, bool turned) {
    int row = operand->shape.rank - 2, column = row + 1;
    st_cuda_matrix matrix = {operand->shape.sizes[row], operand->shape.sizes[column],
                             operand->strides[row], operand->strides[column]};
    return turned ? st_cuda_matrix_turn(matrix) : matrix;
}

st_cuda_matrix st_product_matrix(const st_product *product, st_product_operand which) {
    return matrix_of(product->operands[which], product->is_turned);
}

static bool is_like_result(const st_product *product, const st_operand *operand) {
    return operand->dtype == product->operands[ST_PRODUCT_D]->dtype &&
           st_cuda_matrix_is_column_major(matrix_of(operand, product->is_turned));
}

static bool is_bias(const st_product *product, const st_operand *operand) {
    st_cuda_matrix matrix = matrix_of(operand, product->is_turned);
    for (int axis = 0; axis < operand->shape.rank - 2; axis++)
        if (operand->shape.sizes[axis] > 1 && operand->strides[axis] != 0)
            return false;
    return (matrix.rows == 1 || matrix.row_stride != 0) &&
           (matrix.columns == 1 || matrix.column_stride == 0);
}

/* NULL if the value is computed. */
static const st_operand *input_of(const reader *self, int value) {
    return value > 0 && value < self->instruction->chain->input_count
               ? &self->instruction->inputs[1 + value]
               : NULL;
}

static bool take_term(st_product *product, const st_operand *term) {
    if (!product->operands[ST_PRODUCT_C] && is_like_result(product, term))
        product->operands[ST_PRODUCT_C] = term;
    else if (!product->operands[ST_PRODUCT_BIAS] && is_bias(product, term))
        product->operands[ST_PRODUCT_BIAS] = term;
    else
        return false;
    return true;
}

static bool take_auxiliary(st_product *product, const st_operand *operand) {
    product->operands[ST_PRODUCT_AUXILIARY] = operand;
    return operand && is_like_result(product, operand);
}

static bool take_link(reader *self, const st_chain_link *link) {
    st_product *product = self->product;
    bool is_first = link->inputs[0] == self->value;
    if (link->op == ST_OP_CAST || link->op == ST_OP_COPY)
        return is_first;
    if (product->activation != ST_OP_COPY)
        return false;
    if (link->op == ST_OP_ADD) {
        const st_operand *term = input_of(self, link->inputs[is_first]);
        return !self->is_rounded && link->inputs[!is_first] == self->value && term &&
               take_term(product, term);
    }
    product->activation = link->op;
    self->activated = self->value;
    if (link->op == ST_OP_GELU_TANH_GRAD)
        return is_first && !product->operands[ST_PRODUCT_C] &&
               !product->operands[ST_PRODUCT_BIAS] &&
               take_auxiliary(product, input_of(self, link->inputs[1]));
    return is_first && (link->op == ST_OP_RELU || link->op == ST_OP_GELU_TANH);
}

static bool take_links(reader *self) {
    const st_chain *chain = self->instruction->chain;
    for (int i = 0; i < chain->link_count; i++) {
        const st_chain_link *link = &chain->links[i];
        bool widens = self->is_rounded && link->dtype == ST_F32;
        if (!st_dtype_is_float(link->dtype) || widens || !take_link(self, link))
            return false;
        self->value = chain->input_count + i;
        self->is_rounded = link->dtype != ST_F32;
    }
    return true;
}

bool st_product_read(const st_instruction *instruction, st_product *product) {
    const st_chain *chain = instruction->chain;
    int result = chain && instruction->output_count == 2 && chain->outputs[1] > chain->outputs[0];
    bool turned = st_cuda_matrix_is_column_major(matrix_of(&instruction->outputs[result], true));
    *product = (st_product){{[ST_PRODUCT_D] = &instruction->outputs[result],
                             [ST_PRODUCT_A] = &instruction->inputs[turned],
                             [ST_PRODUCT_B] = &instruction->inputs[!turned]},
                            turned,
                            ST_OP_COPY};
    if (!chain)
        return true;
    reader self = {instruction, product, .value = 0};
    if (!take_links(&self) || chain->outputs[result] != self.value)
        return false;
    return instruction->output_count == 1 ||
           (instruction->output_count == 2 && product->activation == ST_OP_GELU_TANH &&
            chain->outputs[!result] == self.activated &&
            take_auxiliary(product, &instruction->outputs[!result]));
}
