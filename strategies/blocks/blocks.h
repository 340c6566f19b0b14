/* Finds a model's repeated blocks, such as a transformer's layers or a ResNet's residual blocks. */
#pragma once

#include "core/graph.h"

typedef struct {
    const char *name;   /* the module's path, or "block 3" if it was found from the structure */
    int32_t first, end; /* its nodes are [first, end) */
} st_model_block;

typedef ST_LIST(st_model_block) st_model_blocks;

/* In forward order, never overlapping; none if nothing repeats. */
st_status st_find_blocks(st_pool *pool, const st_graph *graph, st_model_blocks *blocks,
                         st_error *error);

/* The same for the forward pass of one microbatch, which starts at node `first`. */
st_status st_find_blocks_from(st_pool *pool, const st_graph *graph, int32_t first,
                              st_model_blocks *blocks, st_error *error);
