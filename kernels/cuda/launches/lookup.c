/* The launches of gpu/lookup.cu. */
#include "kernels/cuda/launches/packs.h"

enum { FIRST_WITH_PACKED_ATOMICS = 90 };

static void describe(const st_operand *table, const st_operand *indices, const st_operand *picked,
                     int axis, st_gpu_arguments *arguments) {
    /* The picked tensor's strides, on the axes of the other two. */
    st_operand by_table = *table, by_indices = *indices;
    for (int i = 0; i < table->shape.rank; i++)
        by_table.strides[i] =
            i == axis ? 0 : picked->strides[i < axis ? i : i + indices->shape.rank - 1];
    for (int i = 0; i < indices->shape.rank; i++)
        by_indices.strides[i] = picked->strides[axis + i];
    arguments->lookup.table =
        st_cuda_walk(table, &by_table, st_axes(0, table->shape.rank) & ~(INT64_C(1) << axis));
    arguments->lookup.indices = st_cuda_walk(indices, &by_indices, st_axes(0, indices->shape.rank));
    arguments->lookup.entries = table->shape.sizes[axis];
    arguments->lookup.entry_stride = table->shape.sizes[axis] > 1 ? table->strides[axis] : 0;
    arguments->lookup.element_bytes = (int)st_dtype_bytes(picked->dtype);
}

static int width_of(const st_gpu_arguments *arguments, st_dtype dtype) {
    int width = st_cuda_width(dtype, arguments->lookup.entry_stride);
    bool packs = st_cuda_are_aligned(arguments, 0x5) &&
                 st_cuda_walks_in_packs(&arguments->lookup.table, 0, width) &&
                 st_cuda_walks_in_packs(&arguments->lookup.table, 1, width) &&
                 st_cuda_steps_by_packs(&arguments->lookup.indices, 1, 0, width);
    return packs ? width : 1;
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    bool gathers = instruction->op == ST_OP_GATHER;
    const st_operand *table = gathers ? instruction->inputs : instruction->outputs;
    const st_operand *picked = gathers ? instruction->outputs : instruction->inputs;
    st_gpu_arguments arguments = st_cuda_arguments(call);
    describe(table, &instruction->inputs[1], picked, (int)instruction->attributes.along.axis,
             &arguments);
    /* Where a pack must be added one float at a time, a warp's additions would be scattered. */
    bool may_pack = gathers || call->cuda->architecture >= FIRST_WITH_PACKED_ATOMICS;
    int width = arguments.lookup.width = may_pack ? width_of(&arguments, picked->dtype) : 1;
    arguments.lookup.packs = st_shape_elements(&picked->shape) / width;
    if (!gathers)
        ST_TRY(st_cuda_add_copy(call, table, NULL, error));
    return st_cuda_add_kernel(call, gathers ? st_gpu_gather() : st_gpu_scatter_add(width),
                              st_cuda_blocks(call->cuda, arguments.lookup.packs), 1, &arguments,
                              error);
}

const st_kernel st_cuda_lookup = {.prepare = prepare};
