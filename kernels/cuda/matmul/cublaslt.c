/* Matmuls by cuBLASLt. A call for which the heuristics offer no algorithm is declined, and so comes
 * back with a shorter epilogue. The workspace holds the copy of a bias, and then just what the
 * algorithm asks for. */
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/matmul/problem.h"

typedef struct {
    st_lt_descriptors descriptors;
    cublasLtMatmulAlgo_t algorithm;
    void *data[ST_PRODUCT_OPERANDS], *workspace;
    size_t workspace_bytes;
    float beta;
} launch_state;

typedef struct {
    st_lt_calls calls;
    cublasLtMatmulHeuristicResult_t offer;
} solution;

/* With the algorithm that the heuristics put at `rank`, from 0. */
static bool solve(const st_cuda *cuda, const st_instruction *instruction, int rank,
                  solution *found) {
    if (!st_lt_pose(instruction, &found->calls))
        return false;
    st_lt_algorithms algorithms = st_lt_find(cuda->cublaslt, &found->calls.problem);
    found->offer = algorithms.items[rank];
    return rank < algorithms.count;
}

static st_status multiply(const st_cuda_call *call, const void *state, st_error *error) {
    const launch_state *self = state;
    const cublasLtMatrixLayout_t *layouts = self->descriptors.layouts;
    const float alpha = 1;
    return st_lt_check(cublasLtMatmul(call->cuda->cublaslt->handle, self->descriptors.operation,
                                      &alpha, self->data[ST_PRODUCT_A], layouts[ST_PRODUCT_A],
                                      self->data[ST_PRODUCT_B], layouts[ST_PRODUCT_B], &self->beta,
                                      self->data[ST_PRODUCT_C], layouts[ST_PRODUCT_C],
                                      self->data[ST_PRODUCT_D], layouts[ST_PRODUCT_D],
                                      &self->algorithm, self->workspace, self->workspace_bytes,
                                      call->cuda->stream),
                       "cublasLtMatmul", error);
}

static void release(void *state) {
    st_lt_descriptors_destroy(&((launch_state *)state)->descriptors);
}

static st_status add_bias_copy(st_cuda_call *call, const st_product *product, st_error *error) {
    st_cuda_matrix matrix = st_product_matrix(product, ST_PRODUCT_BIAS);
    const st_operand *bias = product->operands[ST_PRODUCT_BIAS];
    st_operand from = {bias->dtype, ST_SHAPE(matrix.rows), {matrix.row_stride}, bias->offset, -1};
    st_operand to = {product->operands[ST_PRODUCT_D]->dtype,
                     from.shape,
                     {1},
                     call->instruction->workspace_offset,
                     -1};
    st_chain cast = {1, 1, {1}, {{ST_OP_CAST, to.dtype, {0}}}};
    return st_cuda_add_chain(call, &cast, &to, 1, &from, error);
}

/* The call that starts at this entry of the batch. */
static st_status add_launch(st_cuda_call *call, const solution *found, int64_t entry,
                            st_error *error) {
    const st_lt_calls *calls = &found->calls;
    launch_state *self = ST_NEW(call->pool, launch_state, 1);
    if (!self)
        return ST_OUT_OF_MEMORY(error);
    st_position at = st_walk_position(&calls->batch, entry);
    for (int i = 0; i < ST_PRODUCT_OPERANDS; i++)
        if (calls->product.operands[i])
            self->data[i] = call->arena + calls->product.operands[i]->offset +
                            st_view_offset(&calls->views[i], &at);
    self->beta = self->data[ST_PRODUCT_C] ? 1 : 0;
    if (!self->data[ST_PRODUCT_C])
        self->data[ST_PRODUCT_C] = self->data[ST_PRODUCT_D];
    char *workspace = call->arena + call->instruction->workspace_offset;
    if (calls->bias_bytes)
        self->data[ST_PRODUCT_BIAS] = workspace;
    self->algorithm = found->offer.algo;
    self->workspace_bytes = found->offer.workspaceSize;
    self->workspace = self->workspace_bytes ? workspace + calls->bias_bytes : NULL;
    st_cuda_launch launch = {.library = multiply, .release = release, .state = self};
    ST_TRY(st_cuda_add(call, launch, NULL, error));
    return st_lt_descriptors_create(&calls->problem, self->data, &self->descriptors, error);
}

static st_fitness fitness(int rank, const st_cuda *cuda, const st_instruction *instruction) {
    solution found;
    return solve(cuda, instruction, rank, &found) ? ST_SUITED : ST_DECLINES;
}

static st_status workspace(int rank, const st_cuda *cuda, const st_instruction *instruction,
                           int64_t *bytes, st_error *error) {
    solution found;
    if (!solve(cuda, instruction, rank, &found))
        return ST_FAIL(error, ST_FAILED, "cuBLASLt has no algorithm for it");
    *bytes = found.calls.bias_bytes + (int64_t)found.offer.workspaceSize;
    return ST_OK;
}

static st_status prepare(int rank, st_cuda_call *call, st_error *error) {
    solution found;
    if (!solve(call->cuda, call->instruction, rank, &found))
        return ST_FAIL(error, ST_FAILED, "cuBLASLt has no algorithm for it");
    if (found.calls.bias_bytes)
        ST_TRY(add_bias_copy(call, &found.calls.product, error));
    for (int64_t entry = 0; entry < found.calls.batch.elements;
         entry += found.calls.problem.batch_count)
        ST_TRY(add_launch(call, &found, entry, error));
    return ST_OK;
}

/* A kernel's functions are not told whose they are, so each rank gets its own three. */
#define RANKED_KERNEL(kernel, name, rank)                                                          \
    static st_fitness fitness_##rank(const st_cuda *cuda, const st_instruction *instruction) {     \
        return fitness(rank, cuda, instruction);                                                   \
    }                                                                                              \
    static st_status workspace_##rank(const st_cuda *cuda, const st_instruction *instruction,      \
                                      int64_t *bytes, st_error *error) {                           \
        return workspace(rank, cuda, instruction, bytes, error);                                   \
    }                                                                                              \
    static st_status prepare_##rank(st_cuda_call *call, st_error *error) {                         \
        return prepare(rank, call, error);                                                         \
    }                                                                                              \
    const st_kernel kernel = {name, fitness_##rank, workspace_##rank, .prepare = prepare_##rank}

RANKED_KERNEL(st_cuda_cublaslt, "cublaslt", 0);
RANKED_KERNEL(st_cuda_cublaslt_second, "cublaslt-2", 1);
RANKED_KERNEL(st_cuda_cublaslt_third, "cublaslt-3", 2);

/* On some GPUs the library's GELU is said to be slower than a pass of its own, so a plan may time
 * both. This takes the narrow sum or cast that comes before one. */
static st_fitness fitness_without_gelu(const st_cuda *cuda, const st_instruction *instruction) {
    solution found;
    return instruction->chain && instruction->outputs->dtype != ST_F32 &&
                   solve(cuda, instruction, 0, &found) && !st_product_has_gelu(&found.calls.product)
               ? ST_SUITED
               : ST_DECLINES;
}

const st_kernel st_cuda_cublaslt_without_gelu = {"cublaslt-no-gelu", fitness_without_gelu,
                                                 workspace_0, .prepare = prepare_0};
