/* From patterns to tensors. */
#include "strategies/memory/marks.h"

#include "strategies/blocks/blocks.h"

void st_mark_storages(const st_layouts *layouts, const st_globs *globs, bool *marked) {
    for (int32_t n = 0; n < layouts->graph->nodes.count; n++) {
        const st_node *node = layouts->graph->nodes.items[n];
        if (node->origin.phase == ST_FORWARD && st_globs_match(globs, node))
            for (int i = 0; i < node->output_count; i++)
                marked[st_storage(layouts, node->outputs[i])->id] = true;
    }
}

static st_status keep_outputs_of_blocks(st_checkpointing *work, const st_globs *globs,
                                        st_error *error) {
    const st_graph *graph = work->layouts->graph;
    st_model_blocks blocks;
    ST_TRY(st_find_blocks_from(work->pool, graph, work->forward_first, &blocks, error));
    for (int32_t b = 0; b < blocks.count; b++) {
        bool whole = true;
        for (int32_t n = blocks.items[b].first; n < blocks.items[b].end; n++)
            whole &= st_node_kind(graph->nodes.items[n]) == ST_KIND_VIEW ||
                     st_globs_match(globs, graph->nodes.items[n]);
        if (whole)
            st_checkpoint_segment(work, blocks.items[b].first, blocks.items[b].end);
    }
    return ST_OK;
}

st_status st_drop_marked(st_checkpointing *work, const st_globs *globs, st_error *error) {
    if (globs->count == 0)
        return ST_OK;
    st_mark_storages(work->layouts, globs, work->dropped);
    while (st_next_forward_pass(work))
        ST_TRY(keep_outputs_of_blocks(work, globs, error));
    return ST_OK;
}
