/* `microbatches`: gradient accumulation. The step runs a forward and a backward pass for each part
 * of the batch in turn, and adds up their losses and gradients, which are then the whole batch's.
 */
#pragma once

#include "core/graph.h"

/* Every microbatch is written out in the step's graph, so planning takes longer with each. */
enum { ST_MAX_MICROBATCHES = 1024, ST_MAX_MICROBATCHED_NODES = 1 << 20 };

enum { ST_MOST_UNASKED_MICROBATCHES = 64 };

/* The counts that are tried unasked: the next divisor of the batch that is at least twice `count`,
 * up to 64. 0 if there is none. */
int64_t st_more_microbatches(int64_t batch, int64_t count);

typedef struct {
    int64_t count;
    const st_tensor *number; /* the constant that says which of them the graph computes */
} st_microbatches;

/* Replaces a forward graph with a loss by that of its first microbatch, whose loss is its share of
 * the whole. Fails with ST_RULED_OUT unless the shares can be computed apart. */
st_status st_take_first_microbatch(st_graph **graph, int64_t batch, st_microbatches *microbatches,
                                   st_error *error);

/* Repeats that graph, with any backward pass, for the others. The loss and the parameters'
 * gradients become the sums, and each of the vectors in `listed` becomes all its copies, end to
 * end. */
st_status st_add_other_microbatches(st_graph *graph, const st_microbatches *microbatches,
                                    st_tensor **listed, int32_t listed_count, st_error *error);
