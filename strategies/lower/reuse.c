/* Liveness and in-place reuse. Both work on buffers, so a view keeps its storage alive and safe. */
#include "strategies/lower/lower.h"

#include <string.h>

void st_set_lifetimes(st_draft *draft) {
    st_program *program = &draft->program;
    st_buffer *buffers = program->buffers.items;
    int32_t steps = program->instructions.count;
    for (int32_t b = 0; b < program->buffers.count; b++)
        if (buffers[b].tensor)
            buffers[b].end = 0;
    for (int32_t step = 0; step < steps; step++) {
        const st_instruction *instruction = &program->instructions.items[step];
        for (int i = 0; i < st_operand_count(instruction); i++) {
            st_buffer *buffer = &buffers[st_operand_at(instruction, i)->buffer];
            bool leaf = st_holds_leaf(buffer);
            if (buffer->end == 0)
                buffer->first = leaf ? 0 : step;
            buffer->end = leaf ? steps : step + 1;
        }
    }
    buffers[draft->loss.buffer].end = steps;
}

static bool allows_overwriting(const st_instruction *instruction, int output, int input) {
    if (instruction->chain)
        return instruction->op == ST_OP_CHAIN || input >= 2;
    int allowed = st_op_describe(instruction->op)->in_place;
    return output == 0 && (allowed == ST_VARIADIC || input < allowed);
}

/* A library may be unable to write over an input of its epilogue. The product would then wait in a
 * workspace as large as what is saved, and cost a pass over memory. False when memory runs out. */
static bool weigh_workspace(const st_target *target, const st_instruction *matmul, int output,
                            int32_t buffer, int64_t bytes, bool *only_moves) {
    st_operand outputs[ST_MAX_OUTPUTS];
    st_instruction overwriting = *matmul;
    overwriting.outputs = memcpy(outputs, matmul->outputs, matmul->output_count * sizeof *outputs);
    outputs[output].buffer = buffer;
    int64_t before = 0, after = 0;
    st_error error; /* any but a lack of memory comes again when the workspace is added */
    st_status status = target->workspace_bytes(target->context, matmul, &before, &error);
    if (status == ST_OK)
        status = target->workspace_bytes(target->context, &overwriting, &after, &error);
    *only_moves = status == ST_OK && after - before >= bytes;
    return status != ST_NO_MEMORY;
}

/* The buffer must be read only where the output overwrites it element by element. */
static bool can_share_memory(const st_draft *draft, const st_instruction *instruction, int output,
                             int32_t buffer) {
    const st_buffer *buffers = draft->program.buffers.items;
    const st_operand *result = &instruction->outputs[output];
    int64_t bytes = st_shape_elements(&result->shape) * st_dtype_bytes(result->dtype);
    if (st_holds_leaf(&buffers[buffer]) || buffer == draft->loss.buffer ||
        buffers[buffer].bytes != bytes || buffers[result->buffer].bytes != bytes)
        return false;
    for (int i = 0; i < instruction->input_count; i++) {
        const st_operand *other = &instruction->inputs[i];
        if (other->buffer == buffer &&
            (!allows_overwriting(instruction, output, i) || !st_same_elements(other, result)))
            return false;
    }
    return true;
}

bool st_judge_overwriting(const st_draft *draft, const st_instruction *instruction, int output,
                          int32_t buffer, bool *could) {
    *could = can_share_memory(draft, instruction, output, buffer);
    if (!*could || instruction->op != ST_OP_MATMUL || !draft->target->workspace_bytes)
        return true;
    bool only_moves;
    bool ok = weigh_workspace(draft->target, instruction, output, buffer,
                              draft->program.buffers.items[buffer].bytes, &only_moves);
    *could = !only_moves;
    return ok;
}

/* `host` gives, for every buffer, the earlier one that it takes over, or itself. False when memory
 * runs out. */
static bool choose_hosts(const st_draft *draft, int32_t step, int32_t *host) {
    const st_instruction *instruction = &draft->program.instructions.items[step];
    for (int output = 0; output < instruction->output_count; output++) {
        for (int i = 0; i < instruction->input_count; i++) {
            int32_t wanted = instruction->inputs[i].buffer;
            bool taken = false;
            for (int earlier = 0; earlier < output; earlier++)
                taken |= host[instruction->outputs[earlier].buffer] == host[wanted];
            bool could = !taken && draft->program.buffers.items[wanted].end == step + 1;
            if (could && !st_judge_overwriting(draft, instruction, output, wanted, &could))
                return false;
            if (could) {
                host[instruction->outputs[output].buffer] = host[wanted];
                break;
            }
        }
    }
    return true;
}

/* A copy onto itself is dropped. */
static void renumber(st_draft *draft, const int32_t *numbers) {
    st_program *program = &draft->program;
    int32_t kept = 0;
    for (int32_t step = 0; step < program->instructions.count; step++) {
        const st_instruction *instruction = &program->instructions.items[step];
        for (int i = 0; i < st_operand_count(instruction); i++)
            st_operand_at(instruction, i)->buffer = numbers[st_operand_at(instruction, i)->buffer];
        if (instruction->op != ST_OP_COPY ||
            instruction->inputs[0].buffer != instruction->outputs[0].buffer)
            program->instructions.items[kept++] = *instruction;
    }
    program->instructions.count = kept;
    draft->loss.buffer = numbers[draft->loss.buffer];
}

static void drop_unused(st_draft *draft, int32_t *numbers) {
    st_buffer *buffers = draft->program.buffers.items;
    int32_t kept = 0;
    for (int32_t b = 0; b < draft->program.buffers.count; b++) {
        numbers[b] = kept;
        if (buffers[b].end)
            buffers[kept++] = buffers[b];
    }
    draft->program.buffers.count = kept;
    renumber(draft, numbers);
}

st_status st_reuse_buffers(st_draft *draft, st_error *error) {
    st_program *program = &draft->program;
    int32_t *host = ST_NEW(draft->pool, int32_t, program->buffers.count);
    if (!host)
        return ST_OUT_OF_MEMORY(error);
    st_set_lifetimes(draft);
    for (int32_t b = 0; b < program->buffers.count; b++)
        host[b] = b;
    for (int32_t step = 0; step < program->instructions.count; step++)
        if (!choose_hosts(draft, step, host))
            return ST_OUT_OF_MEMORY(error);
    for (int32_t b = 0; b < program->buffers.count; b++)
        program->buffers.items[host[b]].marked |= program->buffers.items[b].marked;
    renumber(draft, host);
    st_set_lifetimes(draft);
    drop_unused(draft, host);
    return ST_OK;
}
