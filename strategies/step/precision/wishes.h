/* Which tensors of a float32 training graph should be narrow, and which products should have narrow
 * factors. An activation, or its gradient, is a float that depends both on the batch and on a
 * weight. It should be narrow, unless it is one of these:
 *
 *   a statistic   a sum or a largest value, or what is computed from those alone
 *   delicate      on its way, through no product or norm, to the loss or to an operation that would
 *                 magnify its rounding, such as a softmax, a logarithm or a cast to an index
 *   raw           it carries a float input, an integer or a large constant through no product or
 *                 norm, and is not the logits. Rounding would lose what is added to a coordinate of
 *                 200, and turn a mask of the lowest float32 into -infinity
 *   recurrent     it comes of many multiplications in a row, whose roundings would add up
 *   a part of a weight's gradient, with nothing left to do but to add it up
 *   passing       its one reader is elementwise and comes next, so fusion keeps it in a register
 *
 * None of this depends on knobs that come later, so all schedules of a graph round alike. */
#pragma once

#include "core/graph.h"

typedef struct {
    const bool *narrow_tensors;  /* by tensor id */
    const bool *narrow_products; /* by the id of a compute-bound node */
} st_precision_wishes;

/* The graph must have no dead nodes. False when memory runs out. */
bool st_find_precision_wishes(st_pool *pool, const st_graph *graph, st_precision_wishes *wishes);
