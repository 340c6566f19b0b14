/* Laying out random operands, and running a sample on a device. */
#include "kernels/check/sample.h"

#include "core/random.h"
#include "kernels/reference/reference.h"

#include <string.h>

enum {
    GUARD_BYTES = 256, /* between allocations, and a multiple of every device's alignment */
    VECTOR = 16,       /* elements; at least 128 bits of any type */
    POISON = 0xff,     /* NaN as a float */
};

void st_sample_release(st_sample *s) {
    st_pool_release(&s->pool);
}

int64_t st_sample_between(st_sample *s, int64_t least, int64_t most) {
    return least + (int64_t)(st_random_key(s->key, s->draws++) % (uint64_t)(most - least + 1));
}

bool st_sample_one_in(st_sample *s, int count) {
    return st_sample_between(s, 1, count) == 1;
}

st_dtype st_sample_float(st_sample *s) {
    return s->narrow == ST_F32 || st_sample_one_in(s, 3) ? ST_F32 : s->narrow;
}

static int64_t allocate(st_sample *s, int64_t bytes) {
    int64_t start = s->arena.count, end = start + (bytes / GUARD_BYTES + 3) * GUARD_BYTES;
    if (!st_pool_reserve(&s->pool, &s->arena.items, &s->arena.capacity, end, 1)) {
        st_error_set(&s->error, ST_NO_MEMORY, "out of memory");
        return 0;
    }
    memset(s->arena.items + start, POISON, end - start);
    s->arena.count = (int32_t)end;
    return start + GUARD_BYTES;
}

/* Axes in any order, with gaps between them. Only `any` layouts are reversed or skip elements. */
static void draw_strides(st_sample *s, st_operand *operand, bool any) {
    int rank = operand->shape.rank, order[ST_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        order[i] = rank - 1 - i;
    for (int swaps = (int)st_sample_between(s, 0, 2); swaps > 0 && rank > 1; swaps--) {
        int a = (int)st_sample_between(s, 0, rank - 1), b = (int)st_sample_between(s, 0, rank - 1);
        int moved = order[a];
        if (any || (a == 0) == (b == 0) || a + b == 1) {
            order[a] = order[b];
            order[b] = moved;
        }
    }
    int64_t stride = any && st_sample_one_in(s, 6) ? 2 : 1;
    for (int i = 0; i < rank; i++) {
        int64_t size = operand->shape.sizes[order[i]];
        operand->strides[order[i]] = any && st_sample_one_in(s, 8) ? -stride : stride;
        stride *= (size > 0 ? size : 1) + st_sample_one_in(s, 4);
    }
}

/* Rows with room between them, as in a slice of a wider tensor. */
static void spread_rows(st_sample *s, st_operand *operand) {
    st_shape wider = operand->shape;
    if (wider.rank > 1)
        wider.sizes[wider.rank - 1] += VECTOR * st_sample_between(s, 0, 2);
    st_strides_dense(&wider, operand->strides);
}

/* One of a matrix's axes must be contiguous. */
static bool is_matrix(const st_operand *operand, st_layout layout) {
    const int64_t *last = operand->strides + operand->shape.rank - 1;
    return last[0] == 1 || (last[-1] == 1 && layout == ST_LAYOUT_MATRIX);
}

st_operand st_sample_place(st_sample *s, st_dtype dtype, st_shape shape, st_layout layout) {
    st_operand operand = {.dtype = dtype, .shape = shape, .buffer = s->buffers++};
    st_strides_dense(&shape, operand.strides);
    if (layout == ST_LAYOUT_CHANNELS_LAST && shape.rank > 2)
        st_strides_channels_last(&shape, operand.strides);
    bool tidy = s->order == ST_SAMPLE_TIDY ||
                (s->order == ST_SAMPLE_NEARLY_TIDY && !st_sample_one_in(s, 3));
    if (layout == ST_LAYOUT_ANY && tidy)
        spread_rows(s, &operand);
    else if (layout == ST_LAYOUT_ANY && !st_sample_one_in(s, 3))
        draw_strides(s, &operand, true);
    if (layout == ST_LAYOUT_MATRIX || layout == ST_LAYOUT_ROWS) {
        do
            draw_strides(s, &operand, false);
        while (!is_matrix(&operand, layout));
    }
    int64_t below = 0, above = 0, width = st_dtype_bytes(dtype);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t reach = shape.sizes[axis] > 1 ? (shape.sizes[axis] - 1) * operand.strides[axis] : 0;
        *(reach < 0 ? &below : &above) += reach;
        if (shape.sizes[axis] == 1)
            operand.strides[axis] = st_sample_between(s, 0, 3); /* which means nothing */
    }
    /* A slice may start anywhere. */
    int64_t skipped = !tidy && st_sample_one_in(s, 3) ? st_sample_between(s, 1, 7) : 0;
    operand.offset = allocate(s, (skipped - below + above + 1) * width) + (skipped - below) * width;
    return operand;
}

void *st_sample_element(unsigned char *arena, const st_operand *operand, int64_t index) {
    int64_t offset = 0;
    uint32_t rest = (uint32_t)index; /* samples are small, and 64-bit division is slow */
    for (int axis = operand->shape.rank - 1; axis >= 0 && rest > 0; axis--) {
        uint32_t size = (uint32_t)operand->shape.sizes[axis], outer = rest < size ? 0 : rest / size;
        offset += (rest - outer * size) * operand->strides[axis];
        rest = outer;
    }
    return arena + operand->offset + offset * st_dtype_bytes(operand->dtype);
}

void st_sample_set(st_sample *s, const st_operand *operand, int64_t index, double value) {
    if (s->error.status == ST_OK)
        st_element_set(operand->dtype, st_sample_element(s->arena.items, operand, index), 0, value);
}

st_operand st_sample_input(st_sample *s, st_dtype dtype, st_shape shape, st_layout layout,
                           double least, double most) {
    st_operand operand = st_sample_place(s, dtype, shape, layout);
    for (int64_t i = 0, count = st_shape_elements(&shape); i < count; i++) {
        double value = least + (most - least) * st_random_uniform(s->key, s->draws++);
        if (dtype == ST_I64)
            value = (double)st_sample_between(s, (int64_t)least, (int64_t)most);
        st_sample_set(s, &operand, i, dtype == ST_BOOL ? st_sample_one_in(s, 2) : value);
    }
    return operand;
}

static bool repeats_elements(const st_operand *operand) {
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (operand->shape.sizes[axis] > 1 && operand->strides[axis] == 0)
            return true;
    return false;
}

static void maybe_work_in_place(st_sample *s, st_instruction *call) {
    int count = st_op_describe(call->op)->in_place;
    if (count == 0 || st_sample_one_in(s, 2))
        return;
    const st_operand *input =
        &call->inputs[st_sample_between(s, 1, count == ST_VARIADIC ? call->input_count : count) -
                      1];
    if (input->dtype == call->outputs[0].dtype && !repeats_elements(input) &&
        st_shape_equal(&input->shape, &call->outputs[0].shape))
        call->outputs[0] = *input;
}

static st_instruction *add_call(st_sample *s, st_op op, const st_operand *inputs, int input_count,
                                int output_count) {
    int index = s->call_count++;
    memcpy(s->inputs[index], inputs, (size_t)input_count * sizeof *inputs);
    s->calls[index] = (st_instruction){.op = op,
                                       .input_count = input_count,
                                       .output_count = output_count,
                                       .inputs = s->inputs[index],
                                       .outputs = s->outputs[index]};
    return &s->calls[index];
}

static st_dtype stored_as(st_sample *s, const st_instruction *call, int output, st_dtype dtype) {
    const st_storage_rule *rule = &st_op_describe(call->op)->storage;
    if (dtype != ST_F32)
        return dtype;
    if (rule->is_free || rule->may_widen)
        return st_sample_float(s);
    return st_storage_has(rule->outputs, output) ? call->inputs[0].dtype : ST_F32;
}

st_instruction *st_sample_call(st_sample *s, st_op op, st_attributes attributes,
                               const st_operand *inputs, int input_count, const st_shape *given) {
    const st_op_info *info = st_op_describe(op);
    st_type types[ST_SAMPLE_MAX_INPUTS];
    for (int i = 0; i < input_count; i++)
        types[i] = (st_type){st_dtype_arithmetic(inputs[i].dtype), inputs[i].shape};
    st_signature signature = {op, &attributes, types, input_count, {{0}}};
    if (given)
        signature.outputs[0].shape = *given;
    st_instruction *call = add_call(s, op, inputs, input_count, info->outputs);
    call->attributes = attributes;
    if (s->error.status != ST_OK || info->infer(&signature, &s->error) != ST_OK)
        return call;
    st_layout layout = op == ST_OP_CONV_GRAD_WEIGHT ? ST_LAYOUT_DENSE : info->layout;
    for (int i = 0; i < info->outputs; i++)
        call->outputs[i] = st_sample_place(s, stored_as(s, call, i, signature.outputs[i].dtype),
                                           signature.outputs[i].shape, layout);
    maybe_work_in_place(s, call);
    return call;
}

static st_status drawing_status(const st_sample *s, st_error *error) {
    if (s->error.status == ST_OK)
        return ST_OK;
    return ST_FAIL(error, ST_FAILED, "cannot draw a sample: %s", s->error.message);
}

/* One buffer holds everything, and counts as a leaf's, so that it keeps what is written to it. */
static st_status finish_program(st_sample *s, const st_target *target, st_error *error) {
    ST_TRY(drawing_status(s, error));
    for (st_instruction *call = s->calls; call < s->calls + s->call_count; call++) {
        int64_t bytes = 0;
        ST_TRY(target->workspace_bytes(target->context, call, &bytes, error));
        if (bytes > call->workspace_bytes) {
            call->workspace_bytes = bytes;
            call->workspace_offset = allocate(s, bytes);
        }
    }
    st_buffer everything = {
        .bytes = s->arena.count, .end = s->call_count, .tensor = ST_NEW(&s->pool, st_tensor, 1)};
    s->program = (st_program){.instructions = {s->calls, s->call_count, ST_SAMPLE_MAX_CALLS},
                              .arena_bytes = s->arena.count};
    if (!everything.tensor || !ST_PUSH(&s->pool, &s->program.buffers, everything))
        return ST_OUT_OF_MEMORY(error);
    return drawing_status(s, error);
}

void st_sample_chain_call(st_sample *s, st_op op, const st_chain *chain, int output_count,
                          const st_operand *inputs, int input_count, st_shape shape) {
    st_chain *kept = &s->chains[s->call_count];
    *kept = *chain;
    st_instruction *call = add_call(s, op, inputs, input_count, output_count);
    call->chain = kept;
    int first = op == ST_OP_MATMUL ? 2 : 0;
    for (int i = 0; i < output_count; i++) {
        int link = chain->outputs[i] - chain->input_count;
        st_dtype dtype = link < 0 ? ST_F32 : chain->links[link].dtype;
        call->outputs[i] =
            st_sample_place(s, dtype, shape, first ? ST_LAYOUT_MATRIX : ST_LAYOUT_ANY);
        const st_operand *under = &inputs[first + i];
        if (first + i < input_count && under->dtype == dtype && !repeats_elements(under) &&
            (i > 0 || !first) && st_sample_one_in(s, 2))
            call->outputs[i] = *under;
    }
}

static st_status run_loaded(const st_sample *s, st_device *device, unsigned char *arena,
                            st_error *error) {
    const st_device_functions *functions = device->functions;
    ST_TRY(functions->write(device, 0, s->arena.items, s->arena.count, error));
    ST_TRY(functions->run(device, 0, s->call_count, error));
    ST_TRY(functions->finish(device, &(st_step_time){0}, error));
    return functions->read(device, 0, arena, s->arena.count, error);
}

st_status st_sample_run(st_sample *s, st_device *device, unsigned char **arena, st_error *error) {
    ST_TRY(finish_program(s, &device->target, error));
    unsigned char *after = ST_NEW(&s->pool, unsigned char, s->arena.count);
    if (!after)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(device->functions->load(device, &s->program, error));
    st_status status = run_loaded(s, device, after, error);
    device->functions->unload(device);
    ST_TRY(status);
    for (int i = 0; i < s->call_count; i++)
        memset(after + s->calls[i].workspace_offset, POISON, s->calls[i].workspace_bytes);
    *arena = after;
    return ST_OK;
}

st_status st_sample_expect(st_sample *s, unsigned char **arena, st_error *error) {
    ST_TRY(drawing_status(s, error));
    unsigned char *after = st_pool_copy(&s->pool, s->arena.items, s->arena.count, 1);
    if (!after)
        return ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < s->call_count; i++)
        ST_TRY(st_reference_run(&s->calls[i], after, error));
    *arena = after;
    return ST_OK;
}
