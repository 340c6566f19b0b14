/* The table of checkpoint strategies, and the facts that they share. */
#include "strategies/memory/checkpoint/checkpoint.h"

#include "strategies/choices.h"

static const struct {
    const char *name;
    st_status (*choose)(st_checkpointing *work, st_error *error);
} strategies[] = {
    [ST_CHECKPOINT_NONE] = {"none", NULL},
    [ST_CHECKPOINT_BALANCED] = {"balanced", st_checkpoint_balanced},
    [ST_CHECKPOINT_BLOCK] = {"block", st_checkpoint_block},
    [ST_CHECKPOINT_SQRT] = {"sqrt", st_checkpoint_sqrt},
    [ST_CHECKPOINT_SOLVER] = {"solver", NULL}, /* it makes whole schedules: search/ */
};

st_names st_checkpoint_names(void) {
    return ST_NAMES_OF_ROWS(strategies, ST_COUNT(strategies));
}

st_status st_checkpoint(st_pool *pool, const st_layouts *layouts, int strategy,
                        st_checkpointing *work, st_error *error) {
    const st_graph *graph = layouts->graph;
    int32_t *last_reader = ST_NEW(pool, int32_t, graph->tensors.count);
    bool *saved = ST_NEW(pool, bool, graph->tensors.count);
    bool *dropped = ST_NEW(pool, bool, graph->tensors.count);
    if (!last_reader || !saved || !dropped)
        return ST_OUT_OF_MEMORY(error);
    *work = (st_checkpointing){pool, layouts, 0, 0, last_reader, saved, dropped};
    for (int32_t t = 0; t < graph->tensors.count; t++)
        last_reader[t] = -1;
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        bool forward = node->origin.phase == ST_FORWARD;
        for (int i = 0; i < node->input_count && st_node_kind(node) != ST_KIND_VIEW; i++) {
            int32_t storage = st_storage(layouts, node->inputs[i])->id;
            if (forward)
                last_reader[storage] = n;
            else
                saved[storage] = true;
        }
    }
    while (strategies[strategy].choose && st_next_forward_pass(work))
        ST_TRY(strategies[strategy].choose(work, error));
    return ST_OK;
}

bool st_next_forward_pass(st_checkpointing *work) {
    const st_graph *graph = work->layouts->graph;
    int32_t n = work->forward_end;
    while (n < graph->nodes.count && graph->nodes.items[n]->origin.phase != ST_FORWARD)
        n++;
    if (n == graph->nodes.count) {
        work->forward_first = work->forward_end = 0;
        return false;
    }
    work->forward_first = n;
    while (n < graph->nodes.count && graph->nodes.items[n]->origin.phase == ST_FORWARD)
        n++;
    work->forward_end = n;
    return true;
}

void st_checkpoint_segment(st_checkpointing *work, int32_t first, int32_t end) {
    for (int32_t n = first; n < end; n++) {
        const st_node *node = work->layouts->graph->nodes.items[n];
        for (int i = 0; i < node->output_count && st_node_kind(node) != ST_KIND_VIEW; i++)
            work->dropped[node->outputs[i]->id] =
                work->last_forward_reader[node->outputs[i]->id] < end;
    }
}
