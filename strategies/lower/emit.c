/* Turns the steps of a schedule into instructions. */
#include "strategies/lower/lower.h"
#include "strategies/memory/strides.h"

#include <string.h>

typedef struct {
    st_draft *draft;
    const st_layouts *layouts;
    const bool *swap_marks;
    st_precision precision;
    int32_t *latest; /* by a storage's tensor id: the buffer of its latest copy, or -1 */
} emitter;

static st_memory_kind memory_kind(const st_tensor *tensor) {
    static const st_memory_kind of_leaves[] = {
        [ST_ROLE_INPUT] = ST_MEMORY_INPUTS,
        [ST_ROLE_TARGET] = ST_MEMORY_INPUTS,
        [ST_ROLE_CLOCK] = ST_MEMORY_INPUTS,
        [ST_ROLE_PARAMETER] = ST_MEMORY_PARAMETERS,
        [ST_ROLE_FROZEN] = ST_MEMORY_PARAMETERS,
        [ST_ROLE_CONSTANT] = ST_MEMORY_CONSTANTS,
        [ST_ROLE_STATE] = ST_MEMORY_CONSTANTS,
        [ST_ROLE_OPTIMIZER_STATE] = ST_MEMORY_OPTIMIZER_STATE,
    };
    if (!tensor->producer)
        return of_leaves[tensor->role];
    return tensor->producer->origin.phase == ST_FORWARD ? ST_MEMORY_ACTIVATIONS
                                                        : ST_MEMORY_GRADIENTS;
}

static bool add_buffer(emitter *self, const st_tensor *storage) {
    st_program *program = &self->draft->program;
    self->latest[storage->id] = program->buffers.count;
    st_buffer buffer = {.bytes = st_bytes(storage),
                        .kind = memory_kind(storage),
                        .tensor = storage,
                        .marked = self->swap_marks && self->swap_marks[storage->id]};
    return ST_PUSH(self->draft->pool, &program->buffers, buffer);
}

/* The tensor, broadcast to `shape`. Axes of size 1 get stride 0, so that equal calls look equal. */
static st_operand operand_of(const emitter *self, const st_tensor *tensor, const st_shape *shape) {
    const st_tensor_view *view = &self->layouts->views[tensor->id];
    st_operand operand = {.dtype = tensor->dtype,
                          .shape = *shape,
                          .offset = view->offset * st_dtype_bytes(tensor->dtype),
                          .buffer = self->latest[view->storage->id]};
    st_strides_broadcast(&tensor->shape, view->strides, shape, operand.strides);
    return operand;
}

static bool emit_node(emitter *self, const st_node *node) {
    bool again = node->output_count && self->latest[node->outputs[0]->id] >= 0;
    st_instruction instruction = {
        .op = node->op,
        .phase = again ? ST_BACKWARD : node->origin.phase,
        .node = node,
        .precision = self->precision,
        .node_runs =
            st_pool_copy(self->draft->pool, &(st_node_run){node, again}, 1, sizeof(st_node_run)),
        .node_run_count = 1,
        .input_count = node->input_count,
        .output_count = node->output_count,
        .inputs = ST_NEW(self->draft->pool, st_operand, node->input_count + node->output_count),
    };
    if (!instruction.inputs || !instruction.node_runs)
        return false;
    memcpy(&instruction.attributes, &node->attributes, sizeof node->attributes);
    instruction.outputs = instruction.inputs + node->input_count;
    bool elementwise = st_node_kind(node) == ST_KIND_ELEMENTWISE;
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *shaped = elementwise ? node->outputs[0] : node->inputs[i];
        instruction.inputs[i] = operand_of(self, node->inputs[i], &shaped->shape);
    }
    for (int i = 0; i < node->output_count; i++) {
        if (!add_buffer(self, node->outputs[i]))
            return false;
        instruction.outputs[i] = operand_of(self, node->outputs[i], &node->outputs[i]->shape);
    }
    bool empty = node->output_count && st_elements(node->outputs[0]) == 0;
    return empty || ST_PUSH(self->draft->pool, &self->draft->program.instructions, instruction);
}

st_status st_emit(st_draft *draft, const st_lowering *lowering, const st_schedule *schedule,
                  st_error *error) {
    const st_graph *graph = lowering->layouts->graph;
    emitter self = {draft, lowering->layouts, lowering->swap_marks, lowering->precision,
                    ST_NEW(draft->pool, int32_t, graph->tensors.count)};
    draft->target = lowering->target;
    bool ok = self.latest != NULL;
    for (int32_t t = 0; ok && t < graph->tensors.count; t++) {
        self.latest[t] = -1;
        ok = graph->tensors.items[t]->producer || add_buffer(&self, graph->tensors.items[t]);
    }
    for (int32_t step = 0; ok && step < schedule->count; step++)
        ok = emit_node(&self, graph->nodes.items[schedule->items[step]]);
    if (!ok)
        return ST_OUT_OF_MEMORY(error);
    draft->loss = operand_of(&self, graph->loss, &graph->loss->shape);
    return ST_OK;
}
