/* The two ways of finding blocks. Both look at the model's spine. */
#pragma once

#include "strategies/blocks/blocks.h"

/* The forward nodes that work on activations: they depend on both an input and a parameter, and
 * are neither views nor copies. Masks, positions and prepared weights are left out, since an
 * exporter may compute them anywhere, or only once for all blocks. */
typedef struct {
    const st_graph *graph;
    ST_LIST(const st_node *) nodes;
    int32_t *products_before; /* how many of nodes [0, i) are compute-bound */
} st_spine;

/* A block of nodes [first, end) of the spine. False when memory runs out. */
bool st_blocks_add(st_pool *pool, const st_spine *spine, const char *name, int32_t first,
                   int32_t end, st_model_blocks *blocks);

/* These take only blocks with at least `products` compute-bound nodes. False when memory runs
 * out. */
bool st_blocks_from_modules(st_pool *pool, const st_spine *spine, int products,
                            st_model_blocks *blocks);
bool st_blocks_from_structure(st_pool *pool, const st_spine *spine, int products,
                              st_model_blocks *blocks);
