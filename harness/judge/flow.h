/* The one place where the norms that runners measure become a gradient flow, with its scores and
 * correlations. docs/reference/gradient-flow.md defines them. */
#pragma once

#include "results/flow.h"

/* `replies` lists every rank's complete reply to one `probe`. The flow lives in the pool. */
st_status st_flow_from_probes(st_pool *pool, const json_t *replies, st_flow *flow, st_error *error);
