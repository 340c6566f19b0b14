/* The patterns in which weights are pruned. They touch the parameters of matmuls and convolutions.
 * Biases, norms and embedding tables are left alone, unless a channel that goes runs through them.
 */
#pragma once

#include "core/graph.h"

typedef enum {
    ST_PRUNE_UNSTRUCTURED,
    ST_PRUNE_TWO_OF_FOUR,
    ST_PRUNE_CHANNEL,
    ST_PRUNE_PATTERN_COUNT
} st_pruning_pattern;

typedef struct {
    double sparsity; /* above 0 */
    st_pruning_pattern pattern;
} st_pruning;

typedef struct {
    st_tensor *parameter;
    int summed_axis; /* the one that the product sums over; -1 if views hide it */
} st_prunable;

typedef ST_LIST(st_prunable) st_prunables;

/* The patterns. They set `gone` to the number of these weights' elements that are zero or gone. */
st_status st_prune_by_mask(st_graph *graph, const st_prunables *weights, st_pruning pruning,
                           int64_t *gone, st_error *error);
st_status st_prune_channels(st_graph **graph, const st_prunables *weights, double sparsity,
                            int64_t *gone, st_error *error);
