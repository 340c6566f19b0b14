/* Each launch is sent at once, through a call of its own. */
#include "kernels/cuda/vetting/operands.h"

#include "kernels/cuda/vetting/tolerance.h"

#include <math.h>

enum { MASK = 3, STATISTICS = 1, SHORT_RUN = 64 };

static st_status send(const st_cuda_call *call, const void *kernel, int64_t threads,
                      const st_gpu_arguments *arguments, st_error *error) {
    st_cuda_call own = {call->cuda, call->instruction, call->arena, .pool = call->pool};
    ST_TRY(
        st_cuda_add_kernel(&own, kernel, st_cuda_blocks(call->cuda, threads), 1, arguments, error));
    return st_cuda_run(&own, error);
}

static st_status fill(const st_cuda_call *call, st_operand operand, int pattern, int index,
                      double size, st_error *error) {
    st_shape *shape = &operand.shape;
    for (int axis = 0; axis < shape->rank; axis++) /* or threads would race to one element */
        if (operand.strides[axis] == 0 && shape->sizes[axis] > 1)
            shape->sizes[axis] = 1;
    st_operand numbers = operand;
    st_strides_dense(shape, numbers.strides);
    bool is_mask = pattern == ST_GPU_FILL_CAUSAL || pattern == ST_GPU_FILL_MASK;
    st_gpu_arguments arguments = {
        {call->arena + operand.offset},
        .narrow = operand.dtype == ST_BF16,
        .fill = {st_cuda_walk(&operand, &numbers, st_axes(0, shape->rank)), pattern,
                 .rows = is_mask ? shape->sizes[2] : 1, .columns = is_mask ? shape->sizes[3] : 1,
                 .element_bytes = st_dtype_bytes(operand.dtype), .key = (uint64_t)index,
                 .size = (float)size}};
    return send(call, st_gpu_fill(), st_shape_elements(shape), &arguments, error);
}

static int pattern_of(const st_instruction *instruction, int input) {
    if (!st_dtype_is_float(instruction->inputs[input].dtype))
        return ST_GPU_FILL_BITS;
    if (st_op_has_factors(instruction->op) || input != MASK ||
        !instruction->attributes.attention.masked)
        return ST_GPU_FILL_NUMBERS;
    return instruction->attributes.attention.causal ? ST_GPU_FILL_CAUSAL : ST_GPU_FILL_MASK;
}

/* The factors come last, so that one that is also a residual keeps its size. */
st_status st_vetting_fill(const st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    if (instruction->workspace_bytes > 0)
        ST_CUDA(cudaMemsetAsync(call->arena + instruction->workspace_offset, 0xff,
                                (size_t)instruction->workspace_bytes, call->cuda->stream));
    for (int i = 0; i < instruction->output_count; i++)
        if (st_dtype_is_float(instruction->outputs[i].dtype))
            ST_TRY(fill(call, instruction->outputs[i], ST_GPU_FILL_NUMBERS, 0, NAN, error));
    for (int i = instruction->input_count - 1; i >= 0; i--)
        ST_TRY(fill(call, instruction->inputs[i], pattern_of(instruction, i), i,
                    st_vetting_input_size(instruction, i), error));
    return ST_OK;
}

static bool is_statistics(const st_instruction *instruction, int output) {
    return instruction->op == ST_OP_ATTENTION && output == STATISTICS;
}

/* `digest` has its output and axis. */
static st_status digest_along(const st_cuda_call *call, const st_operand *operand,
                              st_digest *digest, st_error *error) {
    st_gpu_walk walk = st_cuda_walk(operand, operand, ~st_axes(digest->axis, digest->axis + 1));
    digest->slice = walk.count;
    walk.count *= walk.sizes[walk.rank] = operand->shape.sizes[digest->axis];
    walk.strides[0][walk.rank++] = operand->strides[digest->axis];
    digest->length = st_cuda_clamp(st_cuda_clamp(digest->slice, 1, SHORT_RUN),
                                   st_divide_up(walk.count, ST_GPU_MOST_DIGESTS), INT64_MAX);
    digest->count = st_divide_up(walk.count, digest->length);
    if (!(digest->runs = ST_NEW(call->pool, st_gpu_digest, digest->count)))
        return ST_OUT_OF_MEMORY(error);
    st_gpu_arguments arguments = {{call->arena + operand->offset, call->cuda->digests},
                                  .narrow = operand->dtype == ST_BF16,
                                  .digest = {walk, digest->count, digest->length,
                                             is_statistics(call->instruction, digest->output)}};
    ST_TRY(send(call, st_gpu_digest_runs(), digest->count, &arguments, error));
    ST_CUDA(cudaMemcpyAsync(digest->runs, call->cuda->digests,
                            (size_t)digest->count * sizeof *digest->runs, cudaMemcpyDeviceToHost,
                            call->cuda->stream));
    return st_cuda_check(cudaStreamSynchronize(call->cuda->stream), "a copy", error);
}

st_status st_vetting_digest(const st_cuda_call *call, st_cuda_digests *digests, st_error *error) {
    for (int i = 0; i < call->instruction->output_count; i++) {
        st_operand output = call->instruction->outputs[i];
        output.shape.rank -= is_statistics(call->instruction, i); /* each pair is one number */
        for (int axis = 0; axis < output.shape.rank && st_dtype_is_float(output.dtype); axis++) {
            st_digest digest = {.output = i, .axis = axis};
            if (output.shape.sizes[axis] == 1 && axis + 1 < output.shape.rank)
                continue;
            ST_TRY(digest_along(call, &output, &digest, error));
            if (!ST_PUSH(call->pool, digests, digest))
                return ST_OUT_OF_MEMORY(error);
        }
    }
    return ST_OK;
}
