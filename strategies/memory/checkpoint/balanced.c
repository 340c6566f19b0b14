/* `checkpoint=balanced`, as in Burn: keep what compute-bound operations produce, and recompute what
 * memory-bound ones do. */
#include "strategies/memory/checkpoint/checkpoint.h"

enum { MAX_LINKS = 4 };

/* Whether the tensor is a float32 product of narrow factors, or a few such sums away from one. */
static bool is_unrounded_product(const st_layouts *layouts, const st_tensor *tensor, int links) {
    const st_node *node = st_storage(layouts, tensor)->producer;
    if (!node || tensor->dtype != ST_F32)
        return false;
    if (node->op == ST_OP_MATMUL)
        return node->inputs[0]->dtype != ST_F32;
    bool found = false;
    for (int i = 0; i < node->input_count && links > 0 && st_node_kind(node) == ST_KIND_ELEMENTWISE;
         i++)
        found = found || is_unrounded_product(layouts, node->inputs[i], links - 1);
    return found;
}

/* In mixed precision a product gets its bias before it is rounded. That result is kept in its
 * place, as it is half the size. */
static bool rounds_product(const st_layouts *layouts, const st_node *node) {
    if (st_node_kind(node) != ST_KIND_ELEMENTWISE || node->outputs[0]->dtype != ST_BF16)
        return false;
    bool found = false;
    for (int i = 0; i < node->input_count; i++)
        found = found || is_unrounded_product(layouts, node->inputs[i], MAX_LINKS);
    return found;
}

st_status st_checkpoint_balanced(st_checkpointing *work, st_error *error) {
    (void)error;
    for (int32_t n = work->forward_first; n < work->forward_end; n++) {
        const st_node *node = work->layouts->graph->nodes.items[n];
        for (int i = 0; i < node->output_count; i++)
            work->dropped[node->outputs[i]->id] =
                st_is_cheap(node) && !rounds_product(work->layouts, node);
    }
    return ST_OK;
}
