/* Schedules as sequences of units, and back. */
#include "strategies/search/units.h"

typedef struct {
    int32_t first, again; /* the units that end with its first and its second run; or -1 */
    bool ran;
} endings;

bool st_units_sequence(st_pool *pool, const st_units *units, const st_schedule *schedule,
                       st_solver_sequence *sequence) {
    int32_t nodes = units->layouts->graph->nodes.count, count = 0;
    endings *by_node = ST_NEW(pool, endings, nodes);
    st_solver_step *steps = ST_NEW(pool, st_solver_step, schedule->count);
    if (!by_node || !steps)
        return false;
    for (int32_t n = 0; n < nodes; n++)
        by_node[n].first = by_node[n].again = -1;
    for (int32_t unit = 0; unit < units->problem.node_count; unit++) {
        const st_instruction *instruction = &units->instructions[unit];
        st_node_run last = instruction->node_runs[instruction->node_run_count - 1];
        *(last.recomputed ? &by_node[last.node->id].again : &by_node[last.node->id].first) = unit;
    }
    for (int32_t step = 0; step < schedule->count; step++) {
        endings *ends = &by_node[schedule->items[step]];
        int32_t unit = ends->ran && ends->again >= 0 ? ends->again : ends->first;
        ends->ran = true;
        if (unit >= 0)
            steps[count++] = (st_solver_step){ST_SOLVER_COMPUTE, unit};
    }
    *sequence = (st_solver_sequence){steps, count};
    return true;
}

typedef struct {
    st_pool *pool;
    const st_units *units;
    bool *ran; /* by node id */
    st_schedule *schedule;
    int32_t next_all_reduce; /* no earlier unit is one that has yet to run */
} writer;

/* Nodes without elements are in no unit, and run just before their first reader. */
static bool run_node(writer *self, const st_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const st_node *producer = st_storage(self->units->layouts, node->inputs[i])->producer;
        if (producer && !self->ran[producer->id] && !run_node(self, producer))
            return false;
    }
    self->ran[node->id] = true;
    return ST_PUSH(self->pool, self->schedule, node->id);
}

/* In their order, and as early as can be, so that they overlap with compute. */
static bool start_all_reduces(writer *self) {
    for (; self->next_all_reduce < self->units->problem.node_count; self->next_all_reduce++) {
        const st_instruction *instruction = &self->units->instructions[self->next_all_reduce];
        if (instruction->op != ST_OP_ALL_REDUCE)
            continue;
        const st_node *node = instruction->node;
        const st_node *producer = st_storage(self->units->layouts, node->inputs[0])->producer;
        if (producer && !self->ran[producer->id])
            break;
        if (!run_node(self, node))
            return false;
    }
    return true;
}

bool st_units_schedule(st_pool *pool, const st_units *units, st_solver_sequence sequence,
                       st_schedule *schedule) {
    *schedule = (st_schedule){0};
    writer self = {pool, units, ST_NEW(pool, bool, units->layouts->graph->nodes.count), schedule,
                   0};
    bool ok = self.ran != NULL;
    for (int32_t step = 0; ok && step < sequence.count; step++) {
        if (sequence.steps[step].action != ST_SOLVER_COMPUTE)
            continue;
        const st_instruction *unit = &units->instructions[sequence.steps[step].id];
        for (int v = 0; ok && v < unit->node_run_count && unit->op != ST_OP_ALL_REDUCE; v++)
            ok = run_node(&self, unit->node_runs[v].node);
        ok = ok && start_all_reduces(&self);
    }
    return ok;
}
