/* Moves a call's operands into an arena of their own, and makes up their values. */
#include "harness/runner/costs/specimen.h"

#include "core/random.h"

#include <stdlib.h>
#include <string.h>

enum { PATTERN_BYTES = 1 << 14, CHUNK_BYTES = 1 << 20 };

typedef struct {
    int64_t first, end; /* bytes */
} extent;

static extent extent_of(const st_operand *operand) {
    int64_t width = st_dtype_bytes(operand->dtype);
    extent bytes = {operand->offset, operand->offset + width};
    if (st_shape_elements(&operand->shape) == 0)
        return (extent){operand->offset, operand->offset};
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.sizes[axis] - 1) * operand->strides[axis] * width;
        *(reach < 0 ? &bytes.first : &bytes.end) += reach;
    }
    return bytes;
}

static int64_t round_up(int64_t bytes, int64_t alignment) {
    return (bytes + alignment - 1) / alignment * alignment;
}

/* Moves the operands in the buffer of `operands[0]` to the arena's end, and marks them with -1. */
static void place_buffer(st_operand *operands, int count, int64_t alignment, int64_t *arena_bytes) {
    int32_t buffer = operands->buffer;
    extent all = extent_of(operands);
    for (int i = 1; i < count; i++) {
        extent own = operands[i].buffer == buffer ? extent_of(&operands[i]) : all;
        all.first = own.first < all.first ? own.first : all.first;
        all.end = own.end > all.end ? own.end : all.end;
    }
    int64_t shift = *arena_bytes - all.first / alignment * alignment;
    for (int i = 0; i < count; i++) {
        if (operands[i].buffer != buffer)
            continue;
        operands[i].offset += shift;
        operands[i].buffer = -1;
    }
    *arena_bytes = round_up(all.end + shift, alignment);
}

/* Only the device knows what a pool's choices are, so it makes them: from dx, into dy. */
static st_instruction pool_before(const st_instruction *gradient) {
    st_instruction pool = *gradient;
    pool.op = ST_OP_MAX_POOL;
    pool.inputs = gradient->outputs;
    pool.input_count = gradient->output_count;
    pool.outputs = gradient->inputs;
    pool.output_count = gradient->input_count;
    return pool;
}

st_status st_specimen_make(st_pool *pool, const st_target *target, const st_instruction *call,
                           st_specimen *specimen, st_error *error) {
    int count = call->input_count + call->output_count, calls = 0;
    st_operand *operands = ST_NEW(pool, st_operand, count);
    if (!operands)
        return ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++)
        operands[i] =
            i < call->input_count ? call->inputs[i] : call->outputs[i - call->input_count];
    int64_t operand_bytes = 0, workspace_bytes = 0;
    for (int i = 0; i < count; i++) {
        if (operands[i].buffer >= 0)
            place_buffer(operands + i, count - i, target->alignment, &operand_bytes);
        operands[i].buffer = 0;
    }
    *specimen = (st_specimen){0};
    st_instruction moved = *call;
    moved.inputs = operands;
    moved.outputs = operands + call->input_count;
    moved.workspace_offset = operand_bytes;
    if (call->op == ST_OP_MAX_POOL_GRAD)
        specimen->calls[calls++] = pool_before(&moved);
    specimen->calls[calls++] = moved;
    for (st_instruction *each = specimen->calls; each < specimen->calls + calls; each++) {
        if (target->workspace_bytes)
            ST_TRY(target->workspace_bytes(target->context, each, &each->workspace_bytes, error));
        if (each->workspace_bytes > workspace_bytes)
            workspace_bytes = each->workspace_bytes;
    }
    int64_t bytes = operand_bytes + round_up(workspace_bytes, target->alignment);
    specimen->everything = (st_buffer){.bytes = bytes, .end = calls, .tensor = &specimen->leaf};
    specimen->program = (st_program){.instructions = {specimen->calls, calls, calls},
                                     .buffers = {&specimen->everything, 1, 1},
                                     .arena_bytes = bytes};
    return ST_OK;
}

/* How many values an integer input may take. Where it is no index, any would do. */
static int64_t index_limit(const st_instruction *call, int input) {
    const st_shape *first = &call->inputs[0].shape;
    if (input == 1 && call->op == ST_OP_GATHER)
        return first->sizes[call->attributes.along.axis];
    if (input == 1 && call->op == ST_OP_SCATTER_ADD)
        return call->outputs[0].shape.sizes[call->attributes.along.axis];
    if (input == 1 && (call->op == ST_OP_CROSS_ENTROPY || call->op == ST_OP_CROSS_ENTROPY_GRAD))
        return first->sizes[first->rank - 1];
    return 2;
}

static void draw(st_dtype dtype, int64_t limit, int64_t bytes, void *values) {
    for (int64_t i = 0; i < bytes / st_dtype_bytes(dtype); i++) {
        uint64_t bits = st_random_key(0, (uint64_t)i);
        if (st_dtype_is_float(dtype))
            st_element_set(dtype, values, i, 0.25 + (double)(bits % 4096) / 8192);
        else if (dtype == ST_I64)
            ((int64_t *)values)[i] = limit > 0 ? (int64_t)(bits % (uint64_t)limit) : 0;
        else
            ((uint8_t *)values)[i] = bits % 2;
    }
}

static st_status fill_input(const st_instruction *call, int input, st_device *device,
                            st_error *error) {
    extent bytes = extent_of(&call->inputs[input]);
    int64_t size = bytes.end - bytes.first < CHUNK_BYTES ? bytes.end - bytes.first : CHUNK_BYTES;
    char *chunk = malloc((size_t)(size + PATTERN_BYTES));
    if (!chunk)
        return ST_OUT_OF_MEMORY(error);
    draw(call->inputs[input].dtype, index_limit(call, input),
         size < PATTERN_BYTES ? size : PATTERN_BYTES, chunk);
    for (int64_t at = PATTERN_BYTES; at < size; at += PATTERN_BYTES)
        memcpy(chunk + at, chunk, PATTERN_BYTES);
    st_status status = ST_OK;
    for (int64_t at = bytes.first; status == ST_OK && at < bytes.end; at += size)
        status = device->functions->write(device, at, chunk,
                                          bytes.end - at < size ? bytes.end - at : size, error);
    free(chunk);
    return status;
}

static bool is_overwritten(const st_instruction *call, int input) {
    extent read = extent_of(&call->inputs[input]);
    for (int i = 0; i < call->output_count; i++) {
        extent written = extent_of(&call->outputs[i]);
        if (written.first < read.end && read.first < written.end)
            return true;
    }
    return false;
}

st_status st_specimen_fill(const st_specimen *specimen, st_device *device, bool again,
                           st_error *error) {
    const st_instruction *first = specimen->calls;
    for (int i = 0; i < first->input_count; i++)
        if (!again || is_overwritten(first, i))
            ST_TRY(fill_input(first, i, device, error));
    if (again)
        return ST_OK;
    ST_TRY(device->functions->run(device, 0, specimen->program.instructions.count - 1, error));
    return device->functions->finish(device, &(st_step_time){0}, error);
}
