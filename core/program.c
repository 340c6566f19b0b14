/* Questions about a whole program. */
#include "core/program.h"

#include "core/base/hash.h"

#include <stdlib.h>
#include <string.h>

const char *const st_precision_names[ST_PRECISION_COUNT] = {"fp32", "tf32", "bf16"};

const char *st_memory_kind_name(st_memory_kind kind) {
    static const char *const names[ST_MEMORY_KIND_COUNT] = {
        "parameters",  "optimizer_state", "constants", "inputs",
        "activations", "gradients",       "workspace"};
    return names[kind];
}

static uint64_t hash_layouts(uint64_t hash, const st_operand *operands, int count) {
    for (const st_operand *operand = operands; operand < operands + count; operand++) {
        size_t bytes = operand->shape.rank * sizeof(int64_t);
        hash = st_hash_integer(hash, operand->dtype * (ST_MAX_RANK + 1) + operand->shape.rank);
        hash = st_hash(st_hash(hash, operand->shape.sizes, bytes), operand->strides, bytes);
    }
    return hash;
}

uint64_t st_call_signature(const st_instruction *instruction) {
    uint64_t hash = st_hash(instruction->op, &instruction->attributes,
                            st_op_describe(instruction->op)->attribute_bytes);
    hash = st_hash_integer(hash, instruction->precision);
    if (instruction->kernel)
        hash = st_hash_text(hash, instruction->kernel);
    if (instruction->chain)
        hash = st_hash(hash, instruction->chain, sizeof *instruction->chain);
    hash = hash_layouts(hash, instruction->inputs, instruction->input_count);
    return hash_layouts(hash, instruction->outputs, instruction->output_count);
}

static uint64_t hash_operands(uint64_t hash, const st_operand *operands, int count) {
    for (int i = 0; i < count; i++) {
        size_t axes_bytes = (size_t)operands[i].shape.rank * sizeof(int64_t);
        hash = st_hash_integer(hash, operands[i].dtype);
        hash = st_hash_integer(hash, operands[i].offset);
        hash = st_hash(hash, operands[i].shape.sizes, axes_bytes);
        hash = st_hash(hash, operands[i].strides, axes_bytes);
    }
    return hash;
}

uint64_t st_program_fingerprint(const st_program *program) {
    uint64_t hash = st_hash_integer(0, program->arena_bytes);
    for (int32_t i = 0; i < program->instructions.count; i++) {
        const st_instruction *instruction = &program->instructions.items[i];
        const st_op_info *info = st_op_describe(instruction->op);
        hash = st_hash_text(hash + instruction->precision, info->name);
        if (instruction->kernel)
            hash = st_hash_text(hash, instruction->kernel);
        hash = st_hash(hash, &instruction->attributes, info->attribute_bytes);
        if (instruction->chain)
            hash = st_hash(hash, instruction->chain, sizeof *instruction->chain);
        hash = hash_operands(hash, instruction->inputs, instruction->input_count);
        hash = hash_operands(hash, instruction->outputs, instruction->output_count);
        hash = st_hash_integer(hash, instruction->workspace_offset);
        hash = st_hash_integer(hash, instruction->workspace_bytes);
    }
    return hash;
}

uint64_t st_buffers_fingerprint(const st_program *program) {
    uint64_t hash = 0;
    for (int32_t b = 0; b < program->buffers.count; b++) {
        const st_buffer *buffer = &program->buffers.items[b];
        int64_t fields[] = {buffer->bytes, buffer->first, buffer->end};
        hash = st_hash(hash, fields, sizeof fields);
    }
    return hash;
}

st_status st_program_live_peak(const st_program *program, int64_t *peak_bytes,
                               int64_t by_kind[ST_MEMORY_KIND_COUNT], st_error *error) {
    int32_t steps = program->instructions.count;
    int64_t *change = calloc((size_t)steps + 1, sizeof *change);
    if (!change)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < program->buffers.count; i++) {
        const st_buffer *buffer = &program->buffers.items[i];
        change[buffer->first] += buffer->bytes;
        change[buffer->end] -= buffer->bytes;
    }
    int32_t peak_step = 0;
    int64_t live = 0;
    *peak_bytes = 0;
    for (int32_t step = 0; step < steps; step++) {
        live += change[step];
        if (live > *peak_bytes) {
            *peak_bytes = live;
            peak_step = step;
        }
    }
    free(change);
    if (!by_kind)
        return ST_OK;
    memset(by_kind, 0, ST_MEMORY_KIND_COUNT * sizeof *by_kind);
    for (int32_t i = 0; i < program->buffers.count; i++) {
        const st_buffer *buffer = &program->buffers.items[i];
        if (buffer->first <= peak_step && peak_step < buffer->end)
            by_kind[buffer->kind] += buffer->bytes;
    }
    return ST_OK;
}
