/* Paths of blocks, from those of their nodes and the names of their weights. */
#include "strategies/blocks/path.h"

#include <string.h>

static bool lies_in(const char *path, const char *module, size_t length) {
    return strncmp(path, module, length) == 0 && (path[length] == '.' || path[length] == '\0');
}

static bool is_product(const st_node *node) {
    return st_node_kind(node) == ST_KIND_COMPUTE_BOUND;
}

/* For a block that was found from the structure: the length of the innermost module around all its
 * products, or 0 if that holds other products too. A lone product's module is only its layer, so
 * there the block's other nodes count as well. */
static size_t find_enclosing(const st_graph *graph, const st_model_block *block, int32_t first,
                             int32_t end, const char **module) {
    size_t length = 0;
    int32_t products = 0;
    *module = NULL;
    for (int32_t n = block->first; n < block->end; n++)
        products += is_product(graph->nodes.items[n]);
    for (int32_t n = block->first; n < block->end; n++) {
        const st_node *node = graph->nodes.items[n];
        if (!is_product(node) && (products > 1 || !*node->origin.module))
            continue;
        if (!*module) {
            *module = node->origin.module;
            length = strlen(*module);
        }
        while (length > 0 && !(lies_in(*module, *module, length) &&
                               lies_in(node->origin.module, *module, length)))
            length--;
    }
    for (int32_t n = first; length > 0 && n < end; n++) {
        const st_node *node = graph->nodes.items[n];
        if ((n < block->first || n >= block->end) && is_product(node) &&
            lies_in(node->origin.module, *module, length))
            return 0;
    }
    return length;
}

/* The length of the shortest start of a weight's name that has all the parts of `module` in their
 * order, or 0. */
static size_t match_parts(const char *weight, const char *module, size_t length) {
    size_t matched = 0;
    for (const char *part = weight, *dot; (dot = strchr(part, '.')); part = dot + 1) {
        size_t part_length = (size_t)(dot - part);
        if (matched + part_length > length || !lies_in(module + matched, part, part_length))
            continue;
        matched += part_length + 1;
        if (matched > length)
            return (size_t)(dot - weight);
    }
    return 0;
}

/* PyTorch's older exporter names only the modules that are called, so "transformer.h.0" is "h.0"
 * where `transformer` is a ModuleDict. The weights keep their whole names. */
static size_t complete(const st_layouts *layouts, const st_model_block *block, const char **module,
                       size_t length) {
    const char *best = *module;
    size_t best_length = 0;
    for (int32_t n = block->first; n < block->end; n++) {
        const st_node *node = layouts->graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++) {
            const st_tensor *leaf = st_storage(layouts, node->inputs[i]);
            const char *name = leaf->source_name ? leaf->source_name : leaf->name;
            size_t found = name && st_is_weight(leaf) ? match_parts(name, *module, length) : 0;
            if (found > 0 && (best_length == 0 || found < best_length)) {
                best = name;
                best_length = found;
            }
        }
    }
    *module = best;
    return best_length ? best_length : length;
}

bool st_block_path(st_pool *pool, const st_layouts *layouts, const st_model_block *block,
                   int32_t first, int32_t end, const char **path) {
    const char *module = block->name;
    size_t length = strlen(module);
    if (!lies_in(layouts->graph->nodes.items[block->first]->origin.module, module, length))
        length = find_enclosing(layouts->graph, block, first, end, &module);
    *path = NULL;
    if (length == 0)
        return true;
    length = complete(layouts, block, &module, length);
    *path = st_pool_text(pool, module, length);
    return *path != NULL;
}

bool st_may_lie_in(const st_node *node, const char *path) {
    while (!lies_in(node->origin.module, path, strlen(path))) {
        const char *dot = strchr(path, '.');
        if (!dot)
            return false;
        path = dot + 1;
    }
    return true;
}
