/* Pruning by magnitude. What goes is decided when the weights are loaded; how much goes, and so
 * every shape, is known without them. */
#pragma once

#include "strategies/lossy/patterns.h"

/* Replaces a forward graph by its heir, which the caller owns also after a failure. `reached` is
 * the share of the prunable weights that is zero or gone. ST_RULED_OUT if nothing can be pruned. */
st_status st_prune(st_graph **forward, st_pruning pruning, double *reached, st_error *error);

/* After autodiff: zeroes the `gradient` of each parameter with a `mask` where it was pruned. */
st_status st_mask_gradients(st_graph *graph, st_error *error);
