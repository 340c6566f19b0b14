/* Builds schedules with recomputation, and checks any schedule by replaying it. */
#include "strategies/memory/schedule.h"

#include "core/base/hash.h"
#include "strategies/step/precision/mix.h"

#include <stdlib.h>

typedef struct {
    st_pool *pool;
    const st_layouts *layouts;
    const bool *dropped;
    bool *redone; /* by node id */
    st_schedule *schedule;
} scheduler;

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* State has been updated by the time of the backward pass, so its readers cannot run again. */
static bool can_run_again(const st_layouts *layouts, const st_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (st_storage(layouts, node->inputs[i])->role == ST_ROLE_STATE)
            return false;
    return node->origin.phase == ST_FORWARD;
}

/* A rounded copy of a weight is never kept for the sake of a node that runs again. */
static bool is_missing(const scheduler *self, const st_node *reader, const st_tensor *storage) {
    const st_node *producer = storage->producer;
    return self->dropped[storage->id] ||
           (reader->origin.phase == ST_FORWARD && st_is_conversion(producer) &&
            !st_storage(self->layouts, producer->inputs[0])->producer);
}

static bool append_missing_producers(scheduler *self, const st_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *storage = st_storage(self->layouts, node->inputs[i]);
        const st_node *producer = storage->producer;
        if (!producer || !is_missing(self, node, storage) || self->redone[producer->id] ||
            !can_run_again(self->layouts, producer))
            continue;
        self->redone[producer->id] = true;
        if (!ST_PUSH(self->pool, self->schedule, producer->id))
            return false;
    }
    return true;
}

/* The end of the schedule is the work list of a search through the dropped ancestors. */
static bool recompute_inputs(scheduler *self, const st_node *node) {
    st_schedule *schedule = self->schedule;
    int32_t first = schedule->count;
    bool ok = append_missing_producers(self, node);
    for (int32_t i = first; ok && i < schedule->count; i++)
        ok = append_missing_producers(self, self->layouts->graph->nodes.items[schedule->items[i]]);
    if (schedule->count > first)
        qsort(schedule->items + first, (size_t)(schedule->count - first), sizeof(int32_t),
              compare_ids);
    return ok;
}

st_status st_schedule_create(st_pool *pool, const st_layouts *layouts, const st_schedule *order,
                             const bool *dropped, st_schedule *schedule, st_error *error) {
    const st_graph *graph = layouts->graph;
    *schedule = (st_schedule){0};
    scheduler self = {pool, layouts, dropped, ST_NEW(pool, bool, graph->nodes.count), schedule};
    if (!self.redone)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t step = 0; step < order->count; step++) {
        const st_node *node = graph->nodes.items[order->items[step]];
        if ((node->origin.phase == ST_BACKWARD && !recompute_inputs(&self, node)) ||
            !ST_PUSH(pool, schedule, node->id))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

/* Sums up how often each of the node's inputs has been written, then counts its own writes. */
static uint64_t replay(const st_layouts *layouts, const st_node *node, int32_t *updates) {
    uint64_t seen = 0;
    for (int i = 0; i < node->input_count; i++)
        seen = st_hash_integer(seen, updates[st_storage(layouts, node->inputs[i])->id]);
    for (int i = 0; i < st_op_describe(node->op)->writes; i++)
        updates[st_storage(layouts, node->inputs[i])->id]++;
    return seen;
}

static st_status illegal(const st_node *node, const char *fault, st_error *error) {
    return ST_FAIL(error, ST_BAD_INPUT, "the schedule is illegal: node %d (%s \"%s\") %s", node->id,
                   st_op_describe(node->op)->name, node->origin.name, fault);
}

static st_status check(st_pool *scratch, const st_layouts *layouts, const st_schedule *schedule,
                       st_error *error) {
    const st_graph *graph = layouts->graph;
    uint64_t *expected = ST_NEW(scratch, uint64_t, graph->nodes.count);
    bool *ran = ST_NEW(scratch, bool, graph->nodes.count);
    int32_t *updates = ST_NEW(scratch, int32_t, 2 * (int64_t)graph->tensors.count);
    if (!expected || !ran || !updates)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t n = 0; n < graph->nodes.count; n++)
        expected[n] = replay(layouts, graph->nodes.items[n], updates + graph->tensors.count);

    for (int32_t step = 0; step < schedule->count; step++) {
        int32_t n = schedule->items[step];
        if (n < 0 || n >= graph->nodes.count || st_node_kind(graph->nodes.items[n]) == ST_KIND_VIEW)
            return ST_FAIL(error, ST_BAD_INPUT, "the schedule is illegal: %d is no node to run", n);
        const st_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++) {
            const st_node *producer = st_storage(layouts, node->inputs[i])->producer;
            if (producer && !ran[producer->id])
                return illegal(node, "runs before its input is there", error);
        }
        if (replay(layouts, node, updates) != expected[n])
            return illegal(node, "is on the wrong side of an update", error);
        if (ran[n] && node->op == ST_OP_ALL_REDUCE)
            return illegal(node, "runs twice", error);
        ran[n] = true;
    }
    for (int32_t n = 0; n < graph->nodes.count; n++)
        if (!ran[n] && st_node_kind(graph->nodes.items[n]) != ST_KIND_VIEW)
            return illegal(graph->nodes.items[n], "never runs", error);
    return ST_OK;
}

st_status st_schedule_check(const st_layouts *layouts, const st_schedule *schedule,
                            st_error *error) {
    st_pool scratch = {0};
    st_status status = check(&scratch, layouts, schedule, error);
    st_pool_release(&scratch);
    return status;
}
