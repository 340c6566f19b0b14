/* Puts the choice of a matmul's kernel into words. */
#include "tests/cuda/standins/cublaslt/matmul_choice.h"

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/matmul/problem.h"
#include "kernels/epilogue.h"
#include "tests/cuda/standins/standin.h"

#include <stdio.h>
#include <string.h>

static void append(standin_choice *said, const char *before, const char *word) {
    size_t length = strlen(said->text);
    snprintf(said->text + length, sizeof said->text - length, "%s%s", before, word);
}

standin_choice standin_matmul_choice(const st_target *target, const st_instruction *call) {
    st_choice choice = st_kernel_choose(st_cuda_kernels(call->op), target->context, call);
    int links = st_epilogue_links(call);
    st_epilogue_parts split;
    st_product product;
    REQUIRE(choice.links == links || st_split_epilogue(call, choice.links, &split));
    const st_instruction *head = choice.links == links ? call : &split.head;
    REQUIRE(st_product_read(head, &product));
    standin_choice said = {.text = ""};
    st_lt_calls calls;
    if (st_lt_pose(head, &calls)) {
        said.library_calls = (int)(calls.batch.elements / calls.problem.batch_count);
        said.allows_tf32 = calls.problem.compute_type != CUBLAS_COMPUTE_32F;
    }
    append(&said, "", choice.kernel->name);
    if (product.operands[ST_PRODUCT_BIAS])
        append(&said, " ", "bias");
    if (product.operands[ST_PRODUCT_C])
        append(&said, " ", "addend");
    if (product.activation != ST_OP_COPY)
        append(&said, " ", st_op_describe(product.activation)->name);
    if (product.operands[ST_PRODUCT_AUXILIARY])
        append(&said, " ", "auxiliary");
    for (int i = choice.links; i < links; i++)
        append(&said, i == choice.links ? ", then " : " ",
               st_op_describe(call->chain->links[i].op)->name);
    return said;
}
