/* A thread that does jobs one after another, beside the kernels: the CPU's copy stream. */
#pragma once

#include "core/base/error.h"

#include <stdint.h>

typedef struct st_lane st_lane;

typedef st_status st_lane_function(void *context, int32_t job, st_error *error);

/* No more than `capacity` jobs may be unfinished at once. */
st_status st_lane_create(st_lane_function *function, void *context, int32_t capacity,
                         st_lane **lane, st_error *error);

/* Lets the job in hand finish, and drops the others. Harmless with NULL. */
void st_lane_destroy(st_lane *lane);

/* Returns a ticket to wait for. */
int64_t st_lane_add(st_lane *lane, int32_t job);

/* Once a job has failed, the later ones are not done, and waiting for any of them fails too. */
st_status st_lane_wait(st_lane *lane, int64_t ticket, st_error *error);
