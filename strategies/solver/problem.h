/* Which nodes to run again, which values to swap, and in what order, so that memory stays within a
 * budget at the least cost. The problem is abstract: it knows nothing of graphs or programs.
 *
 * A plan is a sequence of steps. Computing a node, or swapping a value in, makes a new copy of a
 * value. A step reads the latest copy, and a copy lives from its step until its last reader. Every
 * node runs at least once. Memory at a step is the live copies and the node's workspace. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    const int32_t *items;
    int32_t count;
} st_solver_ids;

typedef struct {
    int64_t bytes;
    bool kept; /* its last copy lives to the end */
    bool swappable;
    /* Inputs of its node. It takes the memory of the first that has its size, dies at that step and
     * is not taken by an earlier output. */
    st_solver_ids overwrites;
} st_solver_value;

typedef struct {
    double cost; /* in seconds, if anything swaps */
    int64_t workspace_bytes;
    st_solver_ids inputs;  /* values; may repeat */
    st_solver_ids outputs; /* values; each value is the output of one node */
    bool once;             /* never runs again */
    st_solver_ids after;   /* earlier nodes, all of whose runs precede this one; needs `once` */
} st_solver_node;

typedef struct {
    const st_solver_node *nodes; /* in a legal order */
    const st_solver_value *values;
    int32_t node_count, value_count;
    int64_t base_bytes; /* always there; part of every peak, bound and budget */
} st_solver_problem;

typedef enum {
    ST_SOLVER_COMPUTE,
    /* The copy to the host starts as soon as the value is made. This step waits for its end and
     * counts as a reader, so the value stays resident while it is in flight. */
    ST_SOLVER_SWAP_OUT,
    /* Takes the memory and starts the copy back. The first reader waits for its end. */
    ST_SOLVER_SWAP_IN,
} st_solver_action;

typedef struct {
    st_solver_action action;
    int32_t id; /* the node to compute, or the value to swap */
} st_solver_step;

typedef struct {
    const st_solver_step *steps;
    int32_t count;
} st_solver_sequence;

typedef struct {
    int64_t budget_bytes;
    uint64_t seed;
    int64_t moves;           /* the annealer's effort; 0 for `st_solver_default_moves` */
    double bytes_per_second; /* of a transfer, each way; 0 forbids swapping */
    /* The result is never worse than one of these, nor than the nodes' own order. */
    const st_solver_sequence *starts;
    int32_t start_count;
    bool cold;        /* refine the best start, and do not melt it */
    bool anneal_only; /* even where the problem is small enough to solve exactly */
} st_solver_options;

typedef struct {
    st_solver_sequence sequence;
    double cost; /* of the whole sequence, with waits for transfers */
    int64_t peak_bytes;
    int64_t lower_bound_bytes; /* no plan has a lower peak */
    bool fits;                 /* if not, the sequence is the one of least peak that was seen */
    bool proved;               /* no plan that fits costs less; or, without `fits`, none fits */
} st_solver_solution;

/* Finding no plan that fits is not a failure. A malformed problem or an illegal start is
 * ST_BAD_INPUT. The sequence lives in `pool`. */
st_status st_solve(const st_solver_problem *problem, const st_solver_options *options,
                   st_pool *pool, st_solver_solution *solution, st_error *error);

int64_t st_solver_default_moves(int32_t node_count);

/* Measures a sequence, simulating three queues: compute, copy out and copy in. An illegal sequence
 * is ST_BAD_INPUT. */
st_status st_solver_replay(const st_solver_problem *problem, st_solver_sequence sequence,
                           double bytes_per_second, double *cost, int64_t *peak_bytes,
                           st_error *error);

/* No plan has a lower peak. Takes linear time. */
st_status st_solver_lower_bound(const st_solver_problem *problem, bool swapping, int64_t *bytes,
                                st_error *error);
