/* The launches of gpu/reduce.cu. */
#include "kernels/cuda/launches/packs.h"

#include <stdlib.h>

enum { LEAST_ROW = 32, PACKS_PER_THREAD = 8 };

typedef struct {
    const void *kernel;
    int team;
    int64_t blocks;
    int64_t turns; /* of each thread, unless the work is split */
} plan;

/* Neighbouring threads go the way in which the input's elements are closest. */
static plan plan_for(const st_cuda *cuda, const st_gpu_arguments *arguments, st_dtype dtype) {
    const st_gpu_walk *kept = &arguments->reduce.kept, *reduced = &arguments->reduce.reduced;
    bool along = kept->count == 1 || (reduced->count >= LEAST_ROW &&
                                      llabs(reduced->strides[0][0]) <= llabs(kept->strides[0][0]));
    int width = st_dtype_is_float(dtype) ? st_cuda_width(dtype, 0) : 1;
    if (!st_cuda_are_aligned(arguments, 0x1) ||
        !st_cuda_walks_in_packs(along ? reduced : kept, 0, width) ||
        !st_cuda_steps_by_packs(along ? kept : reduced, 0, 0, width))
        width = 1;
    if (along) {
        int team = st_cuda_team_along(cuda, kept->count, reduced->count / width, PACKS_PER_THREAD);
        return (plan){st_gpu_reduce_rows(width), team,
                      st_divide_up(kept->count * team, ST_GPU_THREADS),
                      reduced->count / width / team};
    }
    int team = st_cuda_team_across(kept->count / width, width);
    return (plan){st_gpu_reduce_columns(width), team, st_divide_up(kept->count / width, team),
                  reduced->count * team / ST_GPU_THREADS};
}

static void describe(const st_instruction *instruction, st_gpu_arguments *arguments) {
    const st_operand *x = instruction->inputs;
    int64_t axes = instruction->attributes.reduce.axes;
    arguments->reduce.kept =
        st_cuda_walk(x, instruction->outputs, st_axes(0, x->shape.rank) & ~axes);
    arguments->reduce.reduced = st_cuda_walk(x, x, axes);
    arguments->reduce.is_max = instruction->op == ST_OP_REDUCE_MAX;
    arguments->reduce.is_integer = !st_dtype_is_float(x->dtype);
}

static int splits_of(const st_cuda *cuda, const st_instruction *instruction) {
    st_gpu_arguments unplaced = {.fault = NULL};
    describe(instruction, &unplaced);
    plan best = plan_for(cuda, &unplaced, instruction->inputs->dtype);
    return st_cuda_splits(cuda, best.blocks, best.turns);
}

static st_status add_launch(st_cuda_call *call, st_gpu_arguments *arguments, st_dtype dtype,
                            int splits, st_error *error) {
    plan chosen = plan_for(call->cuda, arguments, dtype);
    arguments->team = chosen.team;
    return st_cuda_add_kernel(call, chosen.kernel, chosen.blocks, splits, arguments, error);
}

static st_gpu_walk walk_of(int64_t count, int64_t stride) {
    return (st_gpu_walk){
        .rank = 1, .count = count, .sizes = {count}, .strides = {{stride}, {stride}}};
}

st_status st_cuda_add_sum_of_splits(st_cuda_call *call, int64_t splits, st_error *error) {
    const st_operand *sum = call->instruction->outputs;
    int64_t count = st_shape_elements(&sum->shape);
    st_gpu_arguments arguments = {
        .data = {call->arena + call->instruction->workspace_offset, call->arena + sum->offset},
        .reduce = {.kept = walk_of(count, 1), .reduced = walk_of(splits, count)}};
    return add_launch(call, &arguments, sum->dtype, 1, error);
}

/* The splits' results wait in the workspace, as a dense [split, output]. */
static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    st_gpu_arguments first = st_cuda_arguments(call);
    describe(instruction, &first);
    int splits = splits_of(call->cuda, instruction);
    if (splits == 1)
        return add_launch(call, &first, instruction->inputs->dtype, 1, error);
    st_gpu_arguments second = first;
    second.data[0] = first.data[1] = first.data[2];
    second.narrow = 0;
    second.reduce.reduced = walk_of(splits, first.reduce.kept.count);
    for (int64_t axis = 0, stride = 1; axis < first.reduce.kept.rank;
         stride *= first.reduce.kept.sizes[axis++])
        second.reduce.kept.strides[0][axis] = first.reduce.kept.strides[1][axis] = stride;
    ST_TRY(add_launch(call, &first, instruction->inputs->dtype, splits, error));
    return add_launch(call, &second, instruction->outputs->dtype, 1, error);
}

static st_status workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)error;
    int splits = splits_of(cuda, instruction);
    *bytes = splits > 1 ? splits * st_cuda_bytes(instruction->outputs) : 0;
    return ST_OK;
}

const st_kernel st_cuda_reduce = {.workspace = workspace, .prepare = prepare};
