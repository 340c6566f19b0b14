/* Lowers the schedule as far as fusion: instructions become nodes, and buffers values. Concats that
 * are written in place, buckets and packing gaps are left for the caller to see in real plans. */
#include "strategies/search/units.h"

#include "strategies/cost.h"

typedef ST_LIST(int32_t) id_list;

typedef struct {
    int32_t value;   /* or -1 for a leaf, and for what no instruction fills */
    int32_t updater; /* the latest unit that wrote to it in place, or -1 */
    id_list readers; /* since then */
    bool used;
} buffer_facts;

typedef struct {
    st_pool *pool;
    const st_lowering *lowering;
    st_draft draft;
    buffer_facts *buffers;
    st_solver_node *nodes;
    ST_LIST(st_solver_value) values;
    int32_t last_all_reduce;
    int32_t first_pinned; /* from this unit on, the order is fixed */
} translator;

static st_solver_ids ids_of(id_list list) {
    return (st_solver_ids){list.items, list.count};
}

static int64_t aligned(const translator *self, int64_t bytes) {
    int64_t alignment = self->lowering->target->alignment;
    return (bytes + alignment - 1) / alignment * alignment;
}

/* A unit of the forward pass ends at a result that the backward pass reads. That is stored anyway,
 * so the cheap rest, such as an activation, can be recomputed from it without the matmul. */
static bool *find_ends(const st_draft *draft) {
    const st_program *program = &draft->program;
    bool *ends = ST_NEW(draft->pool, bool, program->buffers.count);
    for (int32_t step = 0; ends && step < program->instructions.count; step++) {
        const st_instruction *instruction = &program->instructions.items[step];
        for (int i = 0; i < instruction->input_count && instruction->phase != ST_FORWARD; i++) {
            int32_t buffer = instruction->inputs[i].buffer;
            ends[buffer] = program->buffers.items[buffer].kind == ST_MEMORY_ACTIVATIONS;
        }
    }
    return ends;
}

static bool add_inputs(translator *self, const st_instruction *instruction, st_solver_node *node) {
    id_list inputs = {0};
    for (int i = 0; i < instruction->input_count; i++) {
        buffer_facts *input = &self->buffers[instruction->inputs[i].buffer];
        input->used = true;
        if (input->value >= 0 && !ST_PUSH(self->pool, &inputs, input->value))
            return false;
    }
    node->inputs = ids_of(inputs);
    return true;
}

static bool add_outputs(translator *self, st_instruction instruction, st_solver_node *node) {
    bool reduces = instruction.op == ST_OP_ALL_REDUCE;
    instruction.op = reduces ? ST_OP_COPY : instruction.op; /* as it is in a bucket */
    id_list outputs = {0};
    for (int output = 0; output < instruction.output_count; output++) {
        id_list hosts = {0};
        for (int i = 0; i < instruction.input_count; i++) {
            int32_t host = instruction.inputs[i].buffer;
            bool could = self->buffers[host].value >= 0;
            if (could && !st_judge_overwriting(&self->draft, &instruction, output, host, &could))
                return false;
            if (could && !ST_PUSH(self->pool, &hosts, self->buffers[host].value))
                return false;
        }
        int32_t buffer = instruction.outputs[output].buffer;
        int64_t bytes = aligned(self, self->draft.program.buffers.items[buffer].bytes);
        bool kept = buffer == self->draft.loss.buffer;
        st_solver_value value = {bytes, kept, !kept && !reduces && bytes >= ST_SPILL_ALIGNMENT,
                                 ids_of(hosts)};
        self->buffers[buffer].value = self->values.count;
        if (!ST_PUSH(self->pool, &outputs, self->values.count) ||
            !ST_PUSH(self->pool, &self->values, value))
            return false;
    }
    node->outputs = ids_of(outputs);
    return true;
}

/* An update follows every read of what it changes, and a later read follows the update. */
static bool order_by_updates(translator *self, int32_t unit, id_list *after) {
    const st_instruction *instruction = &self->draft.program.instructions.items[unit];
    bool ok = true;
    for (int i = 0; ok && i < instruction->input_count; i++) {
        int32_t buffer = instruction->inputs[i].buffer;
        buffer_facts *facts = &self->buffers[buffer];
        self->nodes[unit].once |=
            self->draft.program.buffers.items[buffer].tensor->role == ST_ROLE_STATE;
        if (facts->updater >= 0 && facts->updater != unit)
            ok = ST_PUSH(self->pool, after, facts->updater);
        if (i >= st_op_describe(instruction->op)->writes) {
            ok = ok && ST_PUSH(self->pool, &facts->readers, unit);
            continue;
        }
        for (int32_t r = 0; ok && r < facts->readers.count; r++)
            ok = ST_PUSH(self->pool, after, facts->readers.items[r]);
        facts->readers.count = 0;
        facts->updater = unit;
    }
    return ok;
}

static bool add_order(translator *self, int32_t unit) {
    const st_instruction *instruction = &self->draft.program.instructions.items[unit];
    st_solver_node *node = &self->nodes[unit];
    id_list after = {0};
    bool ok = order_by_updates(self, unit, &after);
    if (instruction->op == ST_OP_ALL_REDUCE) {
        ok =
            ok && (self->last_all_reduce < 0 || ST_PUSH(self->pool, &after, self->last_all_reduce));
        self->last_all_reduce = unit;
    }
    if (unit >= self->first_pinned)
        for (int32_t n = unit == self->first_pinned ? 0 : unit - 1; ok && n < unit; n++)
            ok = ST_PUSH(self->pool, &after, n);
    node->after = ids_of(after);
    node->once |= after.count > 0 || instruction->output_count == 0 ||
                  instruction->op == ST_OP_ALL_REDUCE || instruction->phase == ST_OPTIMIZER;
    return ok;
}

static st_status add_node(translator *self, int32_t unit, st_error *error) {
    const st_target *target = self->lowering->target;
    st_instruction *instruction = &self->draft.program.instructions.items[unit];
    st_solver_node *node = &self->nodes[unit];
    if (target->workspace_bytes && instruction->op != ST_OP_ALL_REDUCE)
        ST_TRY(target->workspace_bytes(target->context, instruction, &instruction->workspace_bytes,
                                       error));
    node->workspace_bytes = aligned(self, instruction->workspace_bytes);
    node->cost = st_estimate_seconds(target, instruction);
    bool ok = add_inputs(self, instruction, node) && add_outputs(self, *instruction, node) &&
              add_order(self, unit);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status lower_to_units(translator *self, const st_schedule *schedule, st_error *error) {
    ST_TRY(st_emit(&self->draft, self->lowering, schedule, error));
    if (!self->lowering->fuses)
        return ST_OK;
    const bool *ends = find_ends(&self->draft);
    return ends ? st_fuse(&self->draft, ends, error) : ST_OUT_OF_MEMORY(error);
}

st_status st_units_create(st_pool *pool, const st_lowering *lowering, const st_schedule *schedule,
                          bool optimizer_in_backward, st_units *units, st_error *error) {
    translator self = {pool, lowering, {.pool = pool}, .last_all_reduce = -1};
    ST_TRY(lower_to_units(&self, schedule, error));
    const st_program *program = &self.draft.program;
    int32_t count = program->instructions.count;
    self.buffers = ST_NEW(pool, buffer_facts, program->buffers.count);
    self.nodes = ST_NEW(pool, st_solver_node, count);
    if (!self.buffers || !self.nodes)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t b = 0; b < program->buffers.count; b++)
        self.buffers[b].value = self.buffers[b].updater = -1;
    self.first_pinned = count;
    while (!optimizer_in_backward && self.first_pinned > 0 &&
           program->instructions.items[self.first_pinned - 1].phase == ST_OPTIMIZER)
        self.first_pinned--;
    for (int32_t unit = 0; unit < count; unit++)
        ST_TRY(add_node(&self, unit, error));
    int64_t leaves = 0;
    for (int32_t b = 0; b < program->buffers.count; b++)
        if (self.buffers[b].used && st_holds_leaf(&program->buffers.items[b]))
            leaves += aligned(&self, program->buffers.items[b].bytes);
    *units = (st_units){{self.nodes, self.values.items, count, self.values.count, leaves},
                        lowering->layouts,
                        program->instructions.items};
    return ST_OK;
}
