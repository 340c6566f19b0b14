/* Small questions about what computes a tensor, from which patterns are made. Those that
 * look at a constant's value take its graph. If memory runs out they answer no, and the error
 * sticks to that graph. */
#pragma once

#include "kernels/reference/evaluate.h"

/* Its producer, if that has this operation and the tensor is its first output; else NULL. */
const st_node *st_made_by(const st_tensor *tensor, st_op op);

/* The tensor whose memory it views, or itself. */
const st_tensor *st_viewed(const st_tensor *tensor);

/* A constant's dense elements; NULL if they cannot be read, or take more than `limit_bytes` to work
 * out. They last until the caller destroys `*evaluator`, which it must in any case. */
const void *st_constant_elements(st_graph *graph, const st_tensor *tensor, int64_t limit_bytes,
                                 st_evaluator **evaluator);

/* Whether all its elements are one constant that takes next to no work to find. */
bool st_is_uniform(st_graph *graph, const st_tensor *tensor, double *value);
bool st_is_all(st_graph *graph, const st_tensor *tensor, double value);

/* Strips multiplications and divisions by uniform constants, and multiplies `factor` by them. */
const st_tensor *st_unscaled(st_graph *graph, const st_tensor *tensor, double *factor);

/* Equal but for float rounding. */
bool st_is_near(double a, double b);

/* Whether two shapes have the same last two axes. */
bool st_same_matrices(const st_shape *a, const st_shape *b);

/* If the tensor is another with its last two axes swapped, and perhaps its leading axes reshaped
 * before or after: that other. Else NULL. */
const st_tensor *st_unswapped(const st_tensor *tensor);

/* By tensor id: whether it depends on a leaf whose role's bit is in `roles`. NULL without memory.
 */
bool *st_find_dependents(st_pool *pool, const st_graph *graph, unsigned roles);

/* By tensor id: how often it is an input, the output or the loss. NULL without memory. */
int32_t *st_count_uses(st_pool *pool, const st_graph *graph);

/* A score of attention this low has no weight beside an ordinary one. */
#define ST_NEGLIGIBLE_SCORE (-1e4F)

#define ST_ALL_BUT_CONSTANTS (~(1U << ST_ROLE_CONSTANT))
