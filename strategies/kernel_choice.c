/* Trying a node's kernels, and finding room for their workspaces. */
#include "strategies/kernel_choice.h"

#include <string.h>

/* A kernel must take less than this part of the best time so far. Less of a gain may be noise. */
static const double clear_gain = 0.9;

static bool runs_node(const st_instruction *call, int32_t node) {
    return call->node_run_count > 0 && call->node->id == node;
}

static bool is_in_use(const st_buffer *buffer, int32_t step) {
    return buffer->first <= step && step < buffer->end && buffer->kind != ST_MEMORY_WORKSPACE;
}

/* The lowest offset of so many bytes that hold nothing during the step, or -1. */
static int64_t find_room(const st_program *program, int32_t step, int64_t bytes) {
    int64_t offset = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (int32_t b = 0; b < program->buffers.count; b++) {
            const st_buffer *buffer = &program->buffers.items[b];
            if (is_in_use(buffer, step) && buffer->offset < offset + bytes &&
                offset < buffer->offset + buffer->bytes) {
                offset = buffer->offset + buffer->bytes;
                moved = true;
            }
        }
    }
    return offset + bytes <= program->arena_bytes ? offset : -1;
}

/* The target's own copy of the name, or NULL if it has no such kernel for the call. */
static const char *find_name(const st_target *target, const st_instruction *call,
                             const char *name) {
    const char *own = NULL;
    for (int i = 0; target->kernel_name && (own = target->kernel_name(target->context, call, i));
         i++)
        if (strcmp(own, name) == 0)
            break;
    return own;
}

const char *st_kernel_in_use(const st_target *target, const st_instruction *call) {
    if (!target->kernel_name || call->node_run_count == 0)
        return NULL;
    const char *named = call->kernel ? find_name(target, call, call->kernel) : NULL;
    return named ? named : target->kernel_name(target->context, call, 0);
}

/* The step's call with that kernel. Its `kernel` is NULL if that is not possible. */
static st_status with_kernel(const st_target *target, const st_program *program, int32_t step,
                             const char *name, st_instruction *call, st_error *error) {
    *call = program->instructions.items[step];
    call->kernel = find_name(target, call, name);
    if (!call->kernel)
        return ST_OK;
    ST_TRY(target->workspace_bytes(target->context, call, &call->workspace_bytes, error));
    call->workspace_offset = find_room(program, step, call->workspace_bytes);
    if (call->workspace_offset < 0)
        call->kernel = NULL;
    return ST_OK;
}

static st_status could_use(const st_target *target, const st_program *program, int32_t node,
                           const char *name, bool *possible, st_error *error) {
    *possible = false;
    for (int32_t step = 0; step < program->instructions.count; step++) {
        st_instruction call;
        if (!runs_node(&program->instructions.items[step], node))
            continue;
        ST_TRY(with_kernel(target, program, step, name, &call, error));
        *possible = call.kernel != NULL;
        if (!*possible)
            break;
    }
    return ST_OK;
}

static bool uses_already(const st_target *target, const st_program *program, int32_t node,
                         const char *name) {
    for (int32_t step = 0; step < program->instructions.count; step++) {
        if (!runs_node(&program->instructions.items[step], node))
            continue;
        const char *own = st_kernel_in_use(target, &program->instructions.items[step]);
        return own && strcmp(own, name) == 0;
    }
    return false;
}

st_status st_use_kernel(const st_target *target, st_program *program, int32_t node,
                        const char *name, bool *possible, st_error *error) {
    *possible = uses_already(target, program, node, name);
    if (*possible)
        return ST_OK;
    ST_TRY(could_use(target, program, node, name, possible, error));
    for (int32_t step = 0; *possible && step < program->instructions.count; step++) {
        st_instruction *call = &program->instructions.items[step];
        if (runs_node(call, node))
            ST_TRY(with_kernel(target, program, step, name, call, error));
    }
    return ST_OK;
}

static st_status choose_for(const st_target *target, st_program *program, int32_t step,
                            st_error *error) {
    const st_instruction *call = &program->instructions.items[step];
    const char *name;
    for (int i = 1; (name = target->kernel_name(target->context, call, i)); i++) {
        bool possible;
        st_instruction other;
        ST_TRY(could_use(target, program, call->node->id, name, &possible, error));
        ST_TRY(with_kernel(target, program, step, name, &other, error));
        if (possible && target->measured_seconds(target->observer, &other) <
                            clear_gain * target->measured_seconds(target->observer, call))
            ST_TRY(st_use_kernel(target, program, call->node->id, name, &possible, error));
    }
    return ST_OK;
}

st_status st_choose_kernels(const st_target *target, st_program *program, st_error *error) {
    if (!target->kernel_name || !target->measured_seconds)
        return ST_OK;
    for (int32_t step = 0; step < program->instructions.count; step++) {
        const st_instruction *call = &program->instructions.items[step];
        if (call->node_run_count > 0 && !call->node_runs[0].recomputed)
            ST_TRY(choose_for(target, program, step, error));
    }
    return ST_OK;
}
