/* Swapping saves memory by copying a buffer off the device while it is idle, and back before its
 * next use. This chooses which buffers go, and when. */
#pragma once

#include "strategies/lower/swaps.h"

/* Swaps what the user marked, and as much more as keeps the live bytes within `limit`. A limit that
 * cannot be met is raised to the least that can; `limit` then says which. */
st_status st_choose_swaps(st_pool *pool, const st_draft *draft, const st_target *target,
                          int64_t *limit, st_swaps *swaps, st_error *error);
