/* Mixed precision, as the last rewrite of a training graph: all that comes before sees only
 * float32. Activations and their gradients get a narrow type, and so do the factors of products.
 * Weights, their gradients, sums, statistics and the loss stay float32.
 * "strategies/step/precision/wishes.h" has the rules. */
#pragma once

#include "core/graph.h"

st_status st_mix_precision(st_graph **graph, st_dtype narrow, st_error *error);

/* Whether the node only takes a float from one storage type to another. */
static inline bool st_is_conversion(const st_node *node) {
    return node->op == ST_OP_CAST && st_dtype_is_float(node->inputs[0]->dtype) &&
           st_dtype_is_float(node->outputs[0]->dtype);
}
