/* Everything that is one pass over memory runs as a generated kernel: elementwise operations,
 * chains, concat and pad. */
#include "kernels/cuda/generated/source.h"
#include "kernels/cuda/kernel.h"

#include <stdlib.h>

st_status st_cuda_add_chain(st_cuda_call *call, const st_chain *chain, const st_operand *outputs,
                            int output_count, const st_operand *inputs, st_error *error) {
    if (st_shape_elements(&outputs->shape) == 0)
        return ST_OK;
    st_sweep sweep = st_sweep_over(outputs, output_count, inputs, chain->input_count);
    char *source = st_chain_source(chain, &sweep, outputs, output_count, inputs);
    if (!source)
        return ST_FAIL(error, ST_FAILED, "the GPU has no kernel for these types");
    st_cuda_launch launch = {.blocks = {sweep.blocks, 1}, .threads = ST_SWEEP_THREADS};
    st_status status = st_cuda_compile(call->cuda, source, &launch.generated, error);
    free(source);
    ST_TRY(status);
    st_gpu_arguments arguments = {.fault = NULL};
    for (int i = 0; i < output_count + chain->input_count; i++)
        st_cuda_bind(call, i < output_count ? &outputs[i] : &inputs[i - output_count], i,
                     &arguments);
    return st_cuda_add(call, launch, &arguments, error);
}

st_status st_cuda_add_copy(st_cuda_call *call, const st_operand *to, const st_operand *from,
                           st_error *error) {
    return st_cuda_add_chain(call, &(st_chain){.input_count = from != NULL}, to, 1, from, error);
}

/* A sum too long for one chain takes several, and waits in the workspace between them, as float32,
 * since any of its terms may lie under the output. */
static st_status add_sum(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    st_operand inputs[ST_CHAIN_MAX_INPUTS] = {instruction->inputs[0]},
               partial = instruction->outputs[0];
    st_strides_dense(&partial.shape, partial.strides);
    partial.dtype = ST_F32;
    partial.offset = instruction->workspace_offset;
    for (int next = 1; next < instruction->input_count; inputs[0] = partial) {
        st_chain chain = {.input_count = 1};
        while (chain.input_count < ST_CHAIN_MAX_INPUTS && next < instruction->input_count)
            inputs[chain.input_count++] = instruction->inputs[next++];
        for (uint8_t term = 1; term < chain.input_count; term++) {
            chain.links[chain.link_count] =
                (st_chain_link){ST_OP_ADD, ST_F32, {chain.outputs[0], term}};
            chain.outputs[0] = chain.input_count + chain.link_count++;
        }
        ST_TRY(st_cuda_add_chain(call, &chain,
                                 next < instruction->input_count ? &partial : instruction->outputs,
                                 1, inputs, error));
    }
    return ST_OK;
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    if (instruction->op == ST_OP_ADD_N)
        return add_sum(call, error);
    uint8_t count = (uint8_t)instruction->input_count;
    st_chain single = {
        count, 1, {count}, {{instruction->op, instruction->outputs->dtype, {0, 1, 2}}}};
    return st_cuda_add_chain(call, instruction->chain ? instruction->chain : &single,
                             instruction->outputs, instruction->output_count, instruction->inputs,
                             error);
}

static st_status workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)cuda, (void)error;
    bool long_sum =
        instruction->op == ST_OP_ADD_N && instruction->input_count > ST_CHAIN_MAX_INPUTS;
    *bytes =
        long_sum ? st_shape_elements(&instruction->outputs->shape) * st_dtype_bytes(ST_F32) : 0;
    return ST_OK;
}

const st_kernel st_cuda_elementwise = {.workspace = workspace, .prepare = prepare};

/* The part of `whole` that `part` goes to. */
static st_operand place_in(const st_operand *whole, const st_operand *part, int64_t axis,
                           int64_t start, int64_t step) {
    st_operand place = *whole;
    place.shape = part->shape;
    place.offset += start * whole->strides[axis] * st_dtype_bytes(whole->dtype);
    place.strides[axis] *= step;
    return place;
}

static st_status prepare_concat(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    int64_t axis = instruction->attributes.along.axis, start = 0;
    for (int i = 0; i < instruction->input_count;
         start += instruction->inputs[i++].shape.sizes[axis]) {
        st_operand place = place_in(instruction->outputs, &instruction->inputs[i], axis, start, 1);
        ST_TRY(st_cuda_add_copy(call, &place, &instruction->inputs[i], error));
    }
    return ST_OK;
}

const st_kernel st_cuda_concat = {.prepare = prepare_concat};

static st_status add_zeros(st_cuda_call *call, int64_t axis, int64_t start, int64_t end,
                           st_error *error) {
    st_operand part = call->instruction->outputs[0];
    part.shape.sizes[axis] = end - start;
    part = place_in(call->instruction->outputs, &part, axis, start, 1);
    return st_cuda_add_copy(call, &part, NULL, error);
}

/* Where the input lands in one piece, only the margins need zeros. */
static st_status prepare_pad(st_cuda_call *call, st_error *error) {
    const st_operand *x = call->instruction->inputs, *y = call->instruction->outputs;
    const st_attributes *attributes = &call->instruction->attributes;
    int64_t axis = attributes->slice.axis, start = attributes->slice.start;
    int64_t size = y->shape.sizes[axis], filled = x->shape.sizes[axis];
    bool one_piece = attributes->slice.step == 1 && filled > 0;
    ST_TRY(add_zeros(call, axis, 0, one_piece ? start : size, error));
    ST_TRY(add_zeros(call, axis, one_piece ? start + filled : size, size, error));
    st_operand place = place_in(y, x, axis, start, attributes->slice.step);
    return st_cuda_add_copy(call, &place, x, error);
}

const st_kernel st_cuda_pad = {.prepare = prepare_pad};
