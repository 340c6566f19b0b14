/* Fusion works on instructions, after scheduling, so that recomputed and backward work is fused
 * like any other. A group starts at a matmul or an elementwise instruction, takes in the
 * elementwise ones that follow on the same elements, and runs where the last of them stood. */
#include "strategies/lower/lower.h"
#include "strategies/memory/strides.h"

#include <string.h>

enum { MAX_PASSED_OVER = 6 }; /* other instructions between two members */

/* Links are numbered from here while a group grows, and its inputs are not all known. */
enum { FIRST_LINK = ST_CHAIN_MAX_INPUTS };

typedef struct {
    st_operand operand; /* in the group's shape */
    int value;
    int32_t reads; /* by members */
} result;

typedef struct {
    st_shape shape;
    bool multiplies;
    int member_count;
    int32_t steps[ST_CHAIN_MAX_LINKS + 1];
    result results[ST_CHAIN_MAX_LINKS + 1]; /* one for each member */
    st_operand inputs[ST_CHAIN_MAX_INPUTS];
    st_chain chain;
} group;

typedef struct {
    st_draft *draft;
    const int32_t *readers; /* by buffer */
    bool *taken;            /* by step: a member of an earlier group */
    const bool *ends;       /* see `st_fuse` */
} fuser;

static bool is_elementwise(const st_instruction *instruction) {
    return st_op_describe(instruction->op)->kind == ST_KIND_ELEMENTWISE;
}

static bool reshape(const st_operand *operand, const st_shape *shape, st_operand *reshaped) {
    int64_t strides[ST_MAX_RANK] = {0};
    if (st_shape_elements(&operand->shape) != st_shape_elements(shape) ||
        !st_strides_reshape(&operand->shape, operand->strides, shape, strides))
        return false;
    *reshaped = (st_operand){operand->dtype, *shape, {0}, operand->offset, operand->buffer};
    st_strides_broadcast(shape, strides, shape, reshaped->strides);
    return true;
}

static int member_behind(const group *self, const st_operand *operand) {
    for (int i = 0; i < self->member_count; i++)
        if (self->results[i].operand.buffer == operand->buffer)
            return i;
    return -1;
}

static bool reads_group(const group *self, const st_instruction *instruction) {
    for (int i = 0; i < instruction->input_count; i++)
        if (member_behind(self, &instruction->inputs[i]) >= 0)
            return true;
    return false;
}

/* -1 if the group cannot provide it. */
static int value_of(group *self, const st_operand *wanted) {
    st_operand operand;
    if (!reshape(wanted, &self->shape, &operand))
        return -1;
    int member = member_behind(self, &operand);
    if (member >= 0) {
        result *found = &self->results[member];
        found->reads++;
        return st_same_elements(&found->operand, &operand) ? found->value : -1;
    }
    for (int i = self->multiplies; i < self->chain.input_count; i++)
        if (self->inputs[i].buffer == operand.buffer &&
            st_same_elements(&self->inputs[i], &operand))
            return i;
    if (self->chain.input_count == ST_CHAIN_MAX_INPUTS)
        return -1;
    self->inputs[self->chain.input_count] = operand;
    return self->chain.input_count++;
}

/* Leaves the group spoilt if it fails. A sum of many becomes a run of additions. */
static bool take_in(group *self, const st_instruction *instruction, int32_t step) {
    st_chain *chain = &self->chain;
    result made = {0};
    bool folds = instruction->op == ST_OP_ADD_N;
    if (!is_elementwise(instruction) ||
        chain->link_count + (folds ? instruction->input_count - 1 : 1) > ST_CHAIN_MAX_LINKS ||
        !reshape(&instruction->outputs[0], &self->shape, &made.operand))
        return false;
    st_chain_link link = {folds ? ST_OP_ADD : instruction->op, made.operand.dtype, {0}};
    for (int i = 0; i < instruction->input_count; i++) {
        int value = value_of(self, &instruction->inputs[i]);
        if (value < 0)
            return false;
        if (folds && i > 1) {
            chain->links[chain->link_count] = link;
            chain->links[chain->link_count].dtype = st_dtype_arithmetic(made.operand.dtype);
            link.inputs[0] = FIRST_LINK + chain->link_count++;
        }
        link.inputs[folds && i > 1 ? 1 : i] = (uint8_t)value;
    }
    chain->links[chain->link_count] = link;
    made.value = FIRST_LINK + chain->link_count++;
    self->steps[self->member_count] = step;
    self->results[self->member_count++] = made;
    return true;
}

static bool is_output(const fuser *self, const group *candidate, int member) {
    const result *made = &candidate->results[member];
    return member + 1 == candidate->member_count ||
           self->readers[made->operand.buffer] > made->reads;
}

static bool has_room_for_outputs(const fuser *self, const group *candidate) {
    int outputs = 0;
    for (int i = 0; i < candidate->member_count; i++)
        outputs += is_output(self, candidate, i);
    return outputs <= ST_MAX_OUTPUTS;
}

static bool begin(group *self, const st_instruction *instruction, int32_t step) {
    if (instruction->op != ST_OP_MATMUL && !is_elementwise(instruction))
        return false;
    *self = (group){.shape = instruction->outputs[0].shape};
    if (instruction->op != ST_OP_MATMUL)
        return take_in(self, instruction, step);
    self->multiplies = true;
    self->steps[0] = step;
    self->results[0].operand = instruction->outputs[0];
    self->member_count = self->chain.input_count = 1;
    st_dtype stored = instruction->outputs[0].dtype;
    if (stored != ST_F32) { /* a chain's product is float32 */
        self->chain.links[0] = (st_chain_link){ST_OP_CAST, stored, {0}};
        self->results[0].value = FIRST_LINK + self->chain.link_count++;
    }
    return true;
}

static bool must_end(const fuser *self, const group *grown) {
    int32_t last = grown->results[grown->member_count - 1].operand.buffer;
    return self->ends && self->ends[last];
}

/* Grows the group as far as it goes, and leaves it at the last size at which it could run. A
 * member that reads nothing of the group is taken on trial, as a later one may read both. */
static void grow(const fuser *self, group *best) {
    const st_program *program = &self->draft->program;
    st_phase phase = program->instructions.items[best->steps[0]].phase;
    group grown = *best, tried;
    int passed = 0;
    for (int32_t step = best->steps[0] + 1; step < program->instructions.count; step++) {
        if (must_end(self, &grown))
            return;
        const st_instruction *next = &program->instructions.items[step];
        bool reads = reads_group(&grown, next);
        bool may_join = next->phase == phase && !self->taken[step] && is_elementwise(next);
        if (may_join)
            tried = grown;
        if (may_join && take_in(&tried, next, step)) {
            grown = tried;
            passed = 0;
            if (reads && has_room_for_outputs(self, &grown))
                *best = grown;
            continue;
        }
        bool light = is_elementwise(next) || st_op_describe(next->op)->kind == ST_KIND_MEMORY_BOUND;
        if (reads || !light || ++passed > MAX_PASSED_OVER)
            return;
    }
}

static uint8_t numbered(const st_chain *chain, int value) {
    return (uint8_t)(value < FIRST_LINK ? value : value - FIRST_LINK + chain->input_count);
}

static bool make_instruction(const fuser *self, const group *found, st_instruction *fused) {
    st_pool *pool = self->draft->pool;
    const st_instruction *instructions = self->draft->program.instructions.items;
    const st_instruction *first = &instructions[found->steps[0]];
    int input_count = found->chain.input_count + found->multiplies;
    st_chain *chain = st_pool_copy(pool, &found->chain, 1, sizeof *chain);
    st_node_run *node_runs = ST_NEW(pool, st_node_run, found->member_count);
    st_operand *operands = ST_NEW(pool, st_operand, input_count + ST_MAX_OUTPUTS);
    if (!chain || !node_runs || !operands)
        return false;
    *fused = (st_instruction){.op = found->multiplies ? ST_OP_MATMUL : ST_OP_CHAIN,
                              .phase = first->phase,
                              .node = first->node,
                              .precision = first->precision,
                              .node_runs = node_runs,
                              .node_run_count = found->member_count,
                              .chain = chain,
                              .input_count = input_count,
                              .inputs = operands,
                              .outputs = operands + input_count};
    memcpy(operands + found->multiplies, found->inputs, chain->input_count * sizeof *operands);
    if (found->multiplies)
        memcpy(operands, first->inputs, 2 * sizeof *operands);
    for (int i = 0; i < chain->link_count; i++)
        for (int j = 0; j < ST_LINK_MAX_INPUTS; j++)
            chain->links[i].inputs[j] = numbered(chain, chain->links[i].inputs[j]);
    for (int i = 0; i < found->member_count; i++) {
        node_runs[i] = instructions[found->steps[i]].node_runs[0];
        if (is_output(self, found, i)) {
            chain->outputs[fused->output_count] = numbered(chain, found->results[i].value);
            fused->outputs[fused->output_count++] = found->results[i].operand;
        }
    }
    return true;
}

st_status st_fuse(st_draft *draft, const bool *ends, st_error *error) {
    st_instruction *instructions = draft->program.instructions.items;
    int32_t steps = draft->program.instructions.count, kept = 0;
    fuser self = {draft, st_count_readers(draft->pool, draft), ST_NEW(draft->pool, bool, steps),
                  ends};
    if (!self.readers || !self.taken)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t step = 0; step < steps; step++) {
        group found;
        if (self.taken[step] || !begin(&found, &instructions[step], step))
            continue;
        grow(&self, &found);
        if (found.member_count == 1)
            continue;
        st_instruction fused;
        if (!make_instruction(&self, &found, &fused))
            return ST_OUT_OF_MEMORY(error);
        for (int i = 0; i < found.member_count; i++) {
            self.taken[found.steps[i]] = true;
            instructions[found.steps[i]].node = NULL;
        }
        instructions[found.steps[found.member_count - 1]] = fused;
    }
    for (int32_t step = 0; step < steps; step++)
        if (instructions[step].node)
            instructions[kept++] = instructions[step];
    draft->program.instructions.count = kept;
    return ST_OK;
}
