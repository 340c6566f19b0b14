/* For swapping: how many bytes are alive at each step of a program. Changes and searches take time
 * logarithmic in the steps. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    int32_t leaves;
    struct st_levels_node *nodes;
} st_levels;

/* False when memory runs out. */
bool st_levels_init(st_pool *pool, const int64_t *bytes, int32_t steps, st_levels *levels);

/* To the steps [first, end). */
void st_levels_add(st_levels *levels, int32_t first, int32_t end, int64_t bytes);

int64_t st_levels_at(const st_levels *levels, int32_t step);

/* The last step in [first, end) with more than `bytes`, or else `first - 1`. */
int32_t st_levels_last_above(const st_levels *levels, int32_t first, int32_t end, int64_t bytes);
