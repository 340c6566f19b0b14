/* Proves that microbatches are independent, by following from the loss to the leaves which elements
 * of each tensor one of them needs. No name or position of an axis is trusted. */
#pragma once

#include "core/graph.h"

/* What one microbatch needs of a tensor. */
typedef struct {
    enum {
        ST_CUT_UNUSED,
        ST_CUT_WHOLE,
        ST_CUT_PART,  /* along `axis`, the microbatches take turns at `run` indices each */
        ST_CUT_SHARE, /* a term of it, where it is a sum over the microbatches */
    } kind;
    int axis;
    int64_t run;
} st_cut;

typedef struct {
    int64_t count;    /* of microbatches */
    int loss_axis;    /* where the samples lie in what the loss sums up */
    st_cut *of_nodes; /* by node id: what is computed of its outputs */
} st_cuts;

/* Fails with ST_RULED_OUT if every microbatch would need the whole batch's activations. */
st_status st_find_cuts(st_pool *pool, const st_graph *graph, int64_t count, st_cuts *cuts,
                       st_error *error);

/* What a node needs of an input. The clock's "part" is the clock of the microbatch. */
st_cut st_cut_of_input(const st_cuts *cuts, const st_node *node, int input);
