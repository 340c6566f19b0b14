/* Finds the axes of a model's output that its last layers made: a convolution's channels, or a
 * linear layer's columns. A classifier's classes are on such an axis. */
#pragma once

#include "core/graph.h"

typedef struct {
    unsigned axes;   /* bit i is axis i; none of size 1 */
    bool single;     /* the layers end in one value for each sample, token or pixel */
    bool has_layers; /* if not, the graph has nothing to tell */
} st_features;

st_status st_find_features(const st_graph *graph, st_features *features, st_error *error);
