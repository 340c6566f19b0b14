/* Checkpointing: which results of the forward pass are dropped, and recomputed for the backward
 * pass. Each strategy is a row of the table in checkpoint.c and a file of its own. */
#pragma once

#include "core/text/names.h"
#include "strategies/memory/layout.h"

/* What strategies decide on. */
typedef struct {
    st_pool *pool;
    const st_layouts *layouts;
    /* The forward pass at hand is nodes [forward_first, forward_end); each microbatch has one. */
    int32_t forward_first, forward_end;
    /* By a storage's tensor id: */
    const int32_t *last_forward_reader; /* a node id, or -1 */
    const bool *saved;                  /* the backward pass reads it */
    bool *dropped;                      /* the decision */
} st_checkpointing;

st_names st_checkpoint_names(void);

/* Runs the strategy of that index on each forward pass. What `work` points to lives in the pool. */
st_status st_checkpoint(st_pool *pool, const st_layouts *layouts, int strategy,
                        st_checkpointing *work, st_error *error);

/* Moves on to the next forward pass. After the last it returns false, and starts over. */
bool st_next_forward_pass(st_checkpointing *work);

/* Whether a node's time goes to moving memory rather than to arithmetic. */
static inline bool st_is_cheap(const st_node *node) {
    return st_node_kind(node) == ST_KIND_ELEMENTWISE || st_node_kind(node) == ST_KIND_MEMORY_BOUND;
}

/* Drops all that nodes [first, end) compute, except what the forward pass needs after them. */
void st_checkpoint_segment(st_checkpointing *work, int32_t first, int32_t end);

st_status st_checkpoint_balanced(st_checkpointing *work, st_error *error);
st_status st_checkpoint_block(st_checkpointing *work, st_error *error);
st_status st_checkpoint_sqrt(st_checkpointing *work, st_error *error);
