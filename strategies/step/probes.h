/* Probes are nodes that measure gradient flow, the size of the gradient at each layer. They run in
 * place of the optimizer's updates. They take the norms on the device, and share them among the
 * ranks by an all-reduce. */
#pragma once

#include "strategies/step/layers.h"
#include "strategies/step/microbatch/microbatch.h"

/* The probes fill a state tensor of this name with L2 norms. It has a row for each rank, with
 *   each parameter's gradient, on that rank;
 *   each parameter's gradient, averaged over the ranks;
 *   the gradient at each layer's output, on that rank. */
#define ST_PROBE_TABLE "steptune.gradient_flow"

/* Adds them to a graph that has its backward nodes. The layers go into the graph's pool; their
 * tensors must not be used after the graph is rebuilt. */
st_status st_add_probes(st_graph *graph, int ranks, const st_microbatches *microbatches,
                        st_layers *layers, st_error *error);
