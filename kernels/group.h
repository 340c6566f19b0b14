/* The collective interface: how the runners of a data-parallel group reach one another. Every
 * member makes the same calls in the same order, one at a time, from any thread. They block, and
 * fail once another member has failed or left. */
#pragma once

#include "core/base/error.h"

#include <stdint.h>

/* The message of ST_GROUP_BROKEN. */
#define ST_GROUP_BROKEN_MESSAGE "another rank of the group failed"

typedef struct st_group {
    int rank, size;
    /* Replaces values in host memory by their mean over the members, the same bits on each. */
    st_status (*average)(const struct st_group *group, float *values, int64_t count,
                         st_error *error);
    /* Gives every member the bytes of all, in order of rank: `all` holds `size` times `count`. */
    st_status (*gather)(const struct st_group *group, const void *own, int64_t count, void *all,
                        st_error *error);
} st_group;
