/* The reference kernels behind the device interface, with checks on the use of memory. */
#include "tests/support/reference_device.h"

#include "core/base/clock.h"
#include "kernels/reference/reference.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>

#define FREE_BYTES (INT64_C(4) << 30)

typedef struct {
    st_device base;
    const st_program *program;
    unsigned char *arena, *spill;
    const st_group *group;
    const st_instruction **started; /* by a transfer's number */
    st_span *spans;
    double phase_ms[ST_PHASE_COUNT];
} reference_device;

/* As a float this is NaN, and as an int64 far outside any table. */
static void poison(reference_device *device, int64_t offset, int64_t bytes) {
    static const unsigned char pattern[] = {0xad, 0xde, 0xc0, 0x7f};
    for (int64_t i = offset; i < offset + bytes; i++)
        device->arena[i] = pattern[i % 4];
}

static bool holds_a_leaf(const st_buffer *buffer) {
    return buffer->tensor && !buffer->tensor->producer;
}

/* Not at once after a buffer's last use, since the executor may yet read a gradient or the loss. */
static void poison_dead_buffers(reference_device *device, int32_t next) {
    for (int32_t i = 0; i < device->program->buffers.count; i++) {
        const st_buffer *buffer = &device->program->buffers.items[i];
        if (next == 0 ? !holds_a_leaf(buffer) : buffer->end == next)
            poison(device, buffer->offset, buffer->bytes);
    }
}

static st_status check_operand(const st_program *program, const st_operand *operand, int32_t now,
                               st_error *error) {
    if (st_shape_elements(&operand->shape) == 0)
        return ST_OK;
    if (operand->buffer < 0 || operand->buffer >= program->buffers.count)
        return ST_FAIL(error, ST_FAILED, "an operand has no buffer");
    const st_buffer *buffer = &program->buffers.items[operand->buffer];
    if (now < buffer->first || now >= buffer->end)
        return ST_FAIL(error, ST_FAILED, "buffer %d is alive only during [%d, %d)", operand->buffer,
                       buffer->first, buffer->end);

    int64_t width = st_dtype_bytes(operand->dtype);
    int64_t low = operand->offset, high = operand->offset + width;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t reach = (operand->shape.sizes[axis] - 1) * operand->strides[axis] * width;
        *(reach < 0 ? &low : &high) += reach;
    }
    if (low < buffer->offset || high > buffer->offset + buffer->bytes)
        return ST_FAIL(error, ST_FAILED, "an operand leaves buffer %d", operand->buffer);
    return ST_OK;
}

static st_status complete(reference_device *device, const st_instruction *transfer,
                          st_error *error) {
    const st_operand *operands = transfer->input_count ? transfer->inputs : transfer->outputs;
    unsigned char *place = device->spill + transfer->attributes.transfer.spill_offset;
    for (int i = 0; transfer->op == ST_OP_ALL_REDUCE && i < transfer->input_count; i++)
        ST_TRY(device->group->average(device->group, (float *)(device->arena + operands[i].offset),
                                      st_shape_elements(&operands[i].shape), error));
    if (transfer->op == ST_OP_ALL_REDUCE)
        return ST_OK;
    if ((operands->offset | operands->shape.sizes[0] | (place - device->spill)) %
        ST_SPILL_ALIGNMENT)
        return ST_FAIL(error, ST_FAILED, "a swap is not aligned");
    if (transfer->op == ST_OP_SWAP_OUT)
        memcpy(place, device->arena + operands->offset, operands->shape.sizes[0]);
    else
        memcpy(device->arena + operands->offset, place, operands->shape.sizes[0]);
    return ST_OK;
}

/* Transfers are as slow as they may be: each happens only when it is awaited. What a swap will fill
 * is spoilt at once. */
static st_status run_transfer(reference_device *device, const st_instruction *instruction,
                              st_error *error) {
    const st_instruction **started = &device->started[instruction->attributes.transfer.number];
    if (instruction->op == ST_OP_SWAP_IN)
        poison(device, instruction->outputs->offset, instruction->outputs->shape.sizes[0]);
    if (instruction->op != ST_OP_AWAIT) {
        *started = instruction;
        return ST_OK;
    }
    const st_instruction *transfer = *started;
    *started = NULL;
    return transfer ? complete(device, transfer, error)
                    : ST_FAIL(error, ST_FAILED, "its transfer is not running");
}

static st_status run_one(reference_device *device, int32_t index, st_error *error) {
    const st_instruction *instruction = &device->program->instructions.items[index];
    for (int i = 0; i < instruction->input_count; i++)
        ST_TRY(check_operand(device->program, &instruction->inputs[i], index, error));
    for (int i = 0; i < instruction->output_count; i++)
        ST_TRY(check_operand(device->program, &instruction->outputs[i], index, error));
    poison_dead_buffers(device, index);
    poison(device, instruction->workspace_offset, instruction->workspace_bytes);

    double start = st_clock_seconds();
    ST_TRY(st_op_describe(instruction->op)->kind == ST_KIND_TRANSFER
               ? run_transfer(device, instruction, error)
               : st_reference_run(instruction, device->arena, error));
    if (device->spans)
        device->spans[index] = (st_span){index, index + 1};
    device->phase_ms[instruction->phase] += 1e3 * (st_clock_seconds() - start);
    return ST_OK;
}

static st_status run(st_device *base, int32_t first, int32_t end, st_error *error) {
    reference_device *device = (reference_device *)base;
    for (int32_t index = first; index < end; index++) {
        st_status status = run_one(device, index, error);
        if (status != ST_OK) {
            st_op op = device->program->instructions.items[index].op;
            st_error_locate(error, "instruction %d (%s)", index, st_op_describe(op)->name);
            return status;
        }
    }
    return ST_OK;
}

static st_status finish(st_device *base, st_step_time *time, st_error *error) {
    (void)error;
    reference_device *device = (reference_device *)base;
    *time = (st_step_time){0};
    device->spans = NULL;
    memcpy(time->phase_ms, device->phase_ms, sizeof device->phase_ms);
    memset(device->phase_ms, 0, sizeof device->phase_ms);
    return ST_OK;
}

static void unload(st_device *base) {
    reference_device *device = (reference_device *)base;
    free(device->arena);
    free(device->spill);
    free(device->started);
    device->arena = device->spill = NULL;
    device->started = NULL;
    device->program = NULL;
}

static st_status load(st_device *base, const st_program *program, st_error *error) {
    reference_device *device = (reference_device *)base;
    unload(base);
    device->arena = malloc((size_t)program->arena_bytes);
    device->spill = malloc((size_t)program->spill_bytes + 1);
    device->started = calloc((size_t)program->transfer_count + 1, sizeof(void *));
    if (!device->arena || !device->spill || !device->started)
        return ST_OUT_OF_MEMORY(error);
    device->program = program;
    poison(device, 0, program->arena_bytes);
    return ST_OK;
}

static st_status check_range(const reference_device *device, int64_t offset, int64_t count,
                             st_error *error) {
    if (!device->program || offset < 0 || count < 0 ||
        offset + count > device->program->arena_bytes)
        return ST_FAIL(error, ST_FAILED, "a copy leaves the arena");
    return ST_OK;
}

static st_status write_bytes(st_device *base, int64_t offset, const void *bytes, int64_t count,
                             st_error *error) {
    reference_device *device = (reference_device *)base;
    ST_TRY(check_range(device, offset, count, error));
    memcpy(device->arena + offset, bytes, (size_t)count);
    return ST_OK;
}

static st_status read_bytes(st_device *base, int64_t offset, void *bytes, int64_t count,
                            st_error *error) {
    reference_device *device = (reference_device *)base;
    ST_TRY(check_range(device, offset, count, error));
    memcpy(bytes, device->arena + offset, (size_t)count);
    return ST_OK;
}

static st_status join(st_device *base, const st_group *group, st_error *error) {
    (void)error;
    ((reference_device *)base)->group = group;
    return ST_OK;
}

static st_status record(st_device *base, st_span *spans, st_error *error) {
    (void)error;
    ((reference_device *)base)->spans = spans;
    return ST_OK;
}

static int64_t peak_bytes(st_device *base) {
    (void)base;
    return -1;
}

static int64_t free_bytes(st_device *base) {
    (void)base;
    return FREE_BYTES;
}

static void destroy(st_device *base) {
    unload(base);
    free(base);
}

static st_status no_workspace(void *context, const st_instruction *instruction, int64_t *bytes,
                              st_error *error) {
    (void)context, (void)instruction, (void)error;
    *bytes = 0;
    return ST_OK;
}

st_device *test_reference_device_create(void) {
    static const st_device_functions functions = {.destroy = destroy,
                                                  .join = join,
                                                  .record = record,
                                                  .load = load,
                                                  .unload = unload,
                                                  .write = write_bytes,
                                                  .read = read_bytes,
                                                  .run = run,
                                                  .finish = finish,
                                                  .peak_bytes = peak_bytes,
                                                  .free_bytes = free_bytes};
    reference_device *device = calloc(1, sizeof *device);
    ck_assert_ptr_nonnull(device);
    device->base = (st_device){
        .functions = &functions,
        .target = {"reference", .threads = 1, .alignment = 64, .workspace_bytes = no_workspace,
                   .flops_per_second = 1e9, .memory_bytes_per_second = 1e9,
                   .swap_bytes_per_second = 1e9, .precisions = 1 << ST_PRECISION_BF16},
        .name = "reference kernels",
    };
    return &device->base;
}
