/* A probe measures the norm of each layer's gradients over some batches, and updates nothing. */
#pragma once

#include "harness/runner/trial/executor.h"

/* Runs a plan made ST_TO_PROBE on the first batches, and leaves the device unloaded. The program
 * gathers the whole group's norms, so `replies` lists each member's reply to `probe`. The caller
 * owns it. */
st_status st_run_probe(st_pool *pool, const st_execution *execution, int32_t steps,
                       json_t **replies, st_error *error);
