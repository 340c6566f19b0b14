/* A budget that was missed: whether no plan was found, or none can exist. */
#pragma once

#include "strategies/knobs.h"

typedef struct {
    int64_t budget_bytes;                      /* 0 where nothing was missed */
    int64_t smallest_bytes, lower_bound_bytes; /* a bound of 0 is none */
    int64_t persistent_bytes;                  /* parameters and optimizer state, or 0 */
    st_candidate smallest, bounded;            /* whose figures those are */
    bool searched;                             /* the bound is the least of a whole search's */
    int sharding_ranks; /* the group's size, if the runner can shard; else 0 */
} st_miss;

/* Adds what is known to the error's message, and returns ST_NO_FIT. */
st_status st_miss_explain(const st_miss *miss, st_error *error);

/* NULL when memory runs out. */
json_t *st_miss_to_json(const st_miss *miss);
