/* Gradient flow: how the gradient's size changes from layer to layer.
 * docs/reference/gradient-flow.md defines the statistics. */
#pragma once

#include "core/base/pool.h"
#include "core/shape.h"

#include <jansson.h>

typedef struct {
    int32_t layer_count, step_count;
    const char **layers;           /* in forward order */
    double *norms;                 /* [step, layer]: layer_gradient_norms */
    double *output_norms;          /* [step, layer]: of the gradient at each layer's output */
    double *correlations;          /* [layer - 1] */
    double *vanishing, *exploding; /* [step] */
} st_flow;

/* A healthy ResNet-50 scores 2.2. */
#define ST_FLOW_WARNING_DECADES 3.0

/* The arrays of numbers, under their names in files. */
typedef struct {
    const char *name;
    double **values;
    st_shape shape;
} st_flow_array;

enum { ST_FLOW_ARRAYS = 5 };

st_flow_array st_flow_array_at(const st_flow *flow, int index);

/* Zeroed. False when memory runs out. */
bool st_flow_allocate(st_pool *pool, int32_t layers, int32_t steps, st_flow *flow);

/* For the journal; it keeps NaN and infinity. NULL when memory runs out. */
json_t *st_flow_to_json(const st_flow *flow);
/* Copies everything into the pool. Fails with ST_BAD_INPUT if it is malformed. */
st_status st_flow_from_json(st_pool *pool, const json_t *json, st_flow *flow, st_error *error);

st_status st_flow_copy(st_pool *pool, const st_flow *flow, st_flow *copy, st_error *error);

/* For users: the first step's norms and scores, and the correlations. NULL when memory runs out. */
json_t *st_flow_summary_to_json(const st_flow *flow);

/* Sentences that name the layers whose gradients vanish, explode, are zero or are not finite. */
st_status st_flow_diagnose(st_pool *pool, const st_flow *flow, st_texts *warnings, st_error *error);
