/* Turns a forward graph into a training step, by adding the loss, backward and optimizer nodes. */
#pragma once

#include "core/graph.h"

typedef enum { ST_LOSS_CROSS_ENTROPY, ST_LOSS_MSE, ST_LOSS_COUNT } st_loss;
typedef enum { ST_OPTIMIZER_ADAMW, ST_OPTIMIZER_SGD, ST_OPTIMIZER_COUNT } st_optimizer;

extern const char *const st_loss_names[ST_LOSS_COUNT];
extern const char *const st_optimizer_names[ST_OPTIMIZER_COUNT];

/* PyTorch's, for both optimizers. */
#define ST_DEFAULT_LEARNING_RATE 0.001

#define ST_DEFAULT_TEMPERATURE 2
#define ST_DEFAULT_ALPHA 0.5

typedef struct {
    st_loss loss;
    st_optimizer optimizer;
    double learning_rate;
    double temperature, alpha; /* of distillation; alpha is the weight of the teacher's term */
    double clip_norm;          /* of all gradients together; 0 for no clipping */
} st_training;

/* What the loss compares `output` with. */
st_type st_target_type(const st_tensor *output, st_loss loss);

/* Adds the target, and the mean loss of `graph->output` as `graph->loss`. */
st_status st_add_loss(st_graph *graph, st_loss loss, st_error *error);

/* Adds the backward nodes of `graph->loss`, each with the name and module of the forward node that
 * it differentiates, and sets `gradient` on every tensor between a parameter and the loss. */
st_status st_add_backward(st_graph *graph, st_error *error);

/* Adds state and an update for every parameter that has a gradient, after any clipping. */
st_status st_add_optimizer(st_graph *graph, const st_training *training, st_error *error);

/* Sets `reached[id]` for each tensor to which a gradient of `graph->output` could flow. */
void st_mark_reached(const st_graph *graph, bool *reached);
