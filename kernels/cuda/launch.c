/* Collecting a call's launches, and sending them to the stream. */
#include "kernels/cuda/kernel.h"

#include <math.h>
#include <string.h>

_Static_assert((int)ST_GPU_MAX_RANK == (int)ST_MAX_RANK, "a walk holds any shape");

enum { MAX_BLOCKS_DOWN = 65535, BLOCKS_PER_MULTIPROCESSOR = 32 };

st_status st_cuda_check(cudaError_t result, const char *what, st_error *error) {
    if (result == cudaSuccess)
        return ST_OK;
    cudaGetLastError(); /* or a later call would report it again */
    st_status status = result == cudaErrorMemoryAllocation ? ST_NO_DEVICE_MEMORY : ST_FAILED;
    return ST_FAIL(error, status, "%.*s: %s", (int)strcspn(what, "("), what,
                   cudaGetErrorString(result));
}

st_status st_cuda_check_driver(CUresult result, const char *what, st_error *error) {
    const char *text = NULL;
    if (result == CUDA_SUCCESS)
        return ST_OK;
    cuGetErrorString(result, &text);
    st_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? ST_NO_DEVICE_MEMORY : ST_FAILED;
    return ST_FAIL(error, status, "%s: %s", what, text ? text : "unknown error");
}

void st_cuda_bind(const st_cuda_call *call, const st_operand *operand, int place,
                  st_gpu_arguments *arguments) {
    arguments->data[place] = call->arena + operand->offset;
    arguments->narrow |= (uint32_t)(operand->dtype == ST_BF16) << place;
}

st_gpu_arguments st_cuda_arguments(const st_cuda_call *call) {
    const st_instruction *instruction = call->instruction;
    st_gpu_arguments arguments;
    memset(&arguments, 0, sizeof arguments);
    int count = st_operand_count(instruction);
    for (int i = 0; i < count; i++)
        st_cuda_bind(call, st_operand_at(instruction, i), i, &arguments);
    if (instruction->workspace_bytes)
        arguments.data[count] = call->arena + instruction->workspace_offset;
    arguments.fault = call->cuda->fault;
    return arguments;
}

int64_t st_cuda_blocks(const st_cuda *cuda, int64_t elements) {
    return st_cuda_clamp(st_divide_up(elements, ST_GPU_THREADS), 0,
                         (int64_t)BLOCKS_PER_MULTIPROCESSOR * cuda->multiprocessors);
}

st_status st_cuda_add(st_cuda_call *call, st_cuda_launch launch, const st_gpu_arguments *arguments,
                      st_error *error) {
    if (arguments && launch.blocks[0] * launch.blocks[1] == 0)
        return ST_OK;
    if (launch.blocks[0] > INT32_MAX || launch.blocks[1] > MAX_BLOCKS_DOWN)
        return ST_FAIL(error, ST_FAILED, "it is too large for one grid of blocks");
    if (arguments && !(launch.state = st_pool_copy(call->pool, arguments, 1, sizeof *arguments)))
        return ST_OUT_OF_MEMORY(error);
    return ST_PUSH(call->pool, &call->launches, launch) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_cuda_add_kernel(st_cuda_call *call, const void *kernel, int64_t blocks,
                             int64_t blocks_down, const st_gpu_arguments *arguments,
                             st_error *error) {
    st_cuda_launch launch = {kernel, .blocks = {blocks, blocks_down}, .threads = ST_GPU_THREADS};
    return st_cuda_add(call, launch, arguments, error);
}

void st_cuda_remove_launches(st_cuda_call *call) {
    for (int32_t i = 0; i < call->launches.count; i++)
        if (call->launches.items[i].release)
            call->launches.items[i].release(call->launches.items[i].state);
    call->launches.count = 0;
}

st_status st_cuda_run(const st_cuda_call *call, st_error *error) {
    for (int32_t i = 0; i < call->launches.count; i++) {
        const st_cuda_launch *launch = &call->launches.items[i];
        dim3 grid = {(unsigned)launch->blocks[0], (unsigned)launch->blocks[1], 1};
        dim3 block = {(unsigned)launch->threads, 1, 1};
        void *parameters[] = {launch->state};
        if (launch->library)
            ST_TRY(launch->library(call, launch->state, error));
        else if (launch->kernel)
            ST_CUDA(
                cudaLaunchKernel(launch->kernel, grid, block, parameters, 0, call->cuda->stream));
        else
            ST_TRY(
                st_cuda_check_driver(cuLaunchKernel(launch->generated, grid.x, grid.y, 1, block.x,
                                                    1, 1, 0, call->cuda->stream, parameters, NULL),
                                     "cuLaunchKernel", error));
    }
    return ST_OK;
}

st_gpu_walk st_cuda_walk(const st_operand *first, const st_operand *second, int64_t axes) {
    st_view views[] = {st_view_of(NULL, first), st_view_of(NULL, second)};
    st_walk walk = st_walk_over(&first->shape, axes, views, ST_COUNT(views));
    st_gpu_walk result = {
        .rank = walk.rank, .count = walk.elements, .count_inverse = st_gpu_inverse(walk.elements)};
    for (int axis = 0; axis < walk.rank; axis++) {
        result.sizes[axis] = walk.sizes[axis];
        result.inverses[axis] = st_gpu_inverse(walk.sizes[axis]);
        for (int i = 0; i < ST_COUNT(views); i++)
            result.strides[i][axis] = views[i].strides[axis] / views[i].element_bytes;
    }
    return result;
}

/* Draws are multiples of 2^-24, so this float compares with them as the double would. */
st_gpu_dropout st_cuda_dropout(double drop, uint64_t key) {
    return (st_gpu_dropout){key, (float)(ceil(drop * 0x1p24) * 0x1p-24),
                            drop < 1 ? (float)(1 / (1 - drop)) : 0};
}
