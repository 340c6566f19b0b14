/* For swapping: the buffers that could leave the device at some step of a program, and which of
 * them should. Each has a fixed number, and one that is needed later has a higher number. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    /* With its transfers hidden, it could be away between these times, in seconds. */
    double hidden_from, hidden_to;
    int64_t bytes; /* 0 if it cannot leave now */
} st_evictable;

typedef struct {
    int32_t leaves;
    st_evictable *nodes;
} st_evictables;

/* At first none can leave. False when memory runs out. */
bool st_evictables_init(st_pool *pool, int32_t count, st_evictables *set);

void st_evictables_put(st_evictables *set, int32_t number, st_evictable buffer);

/* The one whose being away from `start` to `end` stalls the step least for each byte; of equals,
 * the one that is needed last. -1 if there is none. */
int32_t st_evictables_best(const st_evictables *set, double start, double end);
