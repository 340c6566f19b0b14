/* A model's layers. A layer is an operation with trainable weights, together with its bias. Every
 * parameter belongs to exactly one: the first that uses it. */
#pragma once

#include "core/graph.h"

typedef struct {
    const char *name;
    const st_tensor *output;
    bool has_bias;
} st_layer;

typedef struct {
    const st_tensor *tensor;
    int32_t layer;
} st_layer_parameter;

typedef struct {
    ST_LIST(st_layer) layers; /* in forward order */
    ST_LIST(st_layer_parameter) parameters;
} st_layers;

st_status st_find_layers(st_pool *pool, const st_graph *graph, st_layers *layers, st_error *error);
