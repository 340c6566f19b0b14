/* Tries module paths before structure, and blocks of several layers before single layers. */
#include "strategies/blocks/find.h"

#include "strategies/step/precision/mix.h"

enum { FROM_INPUT = 1, FROM_PARAMETER = 2 };

static bool find_spine(st_pool *pool, int32_t first, st_spine *spine) {
    const st_graph *graph = spine->graph;
    uint8_t *descent = ST_NEW(pool, uint8_t, graph->nodes.count);
    spine->products_before = ST_NEW(pool, int32_t, graph->nodes.count + 1);
    if (!descent || !spine->products_before)
        return false;
    /* From node 0, as microbatches share what they have in common with the first. */
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        if (n >= first && node->origin.phase != ST_FORWARD)
            break;
        for (int i = 0; i < node->input_count; i++) {
            const st_tensor *input = node->inputs[i];
            descent[n] |= input->producer                ? descent[input->producer->id]
                          : input->role == ST_ROLE_INPUT ? FROM_INPUT
                          : st_is_weight(input)          ? FROM_PARAMETER
                                                         : 0;
        }
        if (n < first || descent[n] != (FROM_INPUT | FROM_PARAMETER) ||
            st_node_kind(node) == ST_KIND_VIEW || node->op == ST_OP_COPY || st_is_conversion(node))
            continue;
        int32_t *products = &spine->products_before[spine->nodes.count];
        products[1] = products[0] + (st_node_kind(node) == ST_KIND_COMPUTE_BOUND);
        if (!ST_PUSH(pool, &spine->nodes, node))
            return false;
    }
    return true;
}

bool st_blocks_add(st_pool *pool, const st_spine *spine, const char *name, int32_t first,
                   int32_t end, st_model_blocks *blocks) {
    st_model_block block = {name, spine->nodes.items[first]->id,
                            spine->nodes.items[end - 1]->id + 1};
    return name && ST_PUSH(pool, blocks, block);
}

st_status st_find_blocks(st_pool *pool, const st_graph *graph, st_model_blocks *blocks,
                         st_error *error) {
    return st_find_blocks_from(pool, graph, 0, blocks, error);
}

st_status st_find_blocks_from(st_pool *pool, const st_graph *graph, int32_t first,
                              st_model_blocks *blocks, st_error *error) {
    st_spine spine = {.graph = graph};
    if (!find_spine(pool, first, &spine))
        return ST_OUT_OF_MEMORY(error);
    for (int attempt = 0; attempt < 4; attempt++) {
        *blocks = (st_model_blocks){0};
        int products = attempt < 2 ? 2 : 1;
        if (!(attempt % 2 ? st_blocks_from_structure : st_blocks_from_modules)(pool, &spine,
                                                                               products, blocks))
            return ST_OUT_OF_MEMORY(error);
        if (blocks->count >= 2)
            return ST_OK;
    }
    *blocks = (st_model_blocks){0};
    return ST_OK;
}
