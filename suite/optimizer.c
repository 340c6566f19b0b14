/* The optimizers, with PyTorch's defaults. */
#include "suite/autodiff.h"

#include "core/build.h"

const char *const st_optimizer_names[ST_OPTIMIZER_COUNT] = {"adamw", "sgd"};

static st_tensor *add_state(st_graph *graph, const st_tensor *parameter) {
    return st_graph_leaf(graph, ST_ROLE_OPTIMIZER_STATE, ST_F32, parameter->shape, NULL);
}

static void add_adamw(st_graph *graph, st_tensor *parameter, const st_training *training) {
    st_attributes attributes = {.optimizer = {training->learning_rate, .beta1 = 0.9, .beta2 = 0.999,
                                              .epsilon = 1e-8, .weight_decay = 0.01}};
    st_tensor *first = add_state(graph, parameter), *second = add_state(graph, parameter);
    st_tensor *inputs[] = {parameter, first, second, parameter->gradient, st_graph_clock(graph)};
    st_graph_add(graph, ST_OP_ADAMW, inputs, ST_COUNT(inputs), &attributes, NULL);
}

static void add_sgd(st_graph *graph, st_tensor *parameter, const st_training *training) {
    st_attributes attributes = {.optimizer = {.learning_rate = training->learning_rate}};
    st_tensor *inputs[] = {parameter, parameter->gradient};
    st_graph_add(graph, ST_OP_SGD, inputs, ST_COUNT(inputs), &attributes, NULL);
}

static void (*const updates[ST_OPTIMIZER_COUNT])(st_graph *, st_tensor *, const st_training *) = {
    [ST_OPTIMIZER_ADAMW] = add_adamw,
    [ST_OPTIMIZER_SGD] = add_sgd,
};

static bool is_updated(const st_tensor *tensor) {
    return tensor->role == ST_ROLE_PARAMETER && tensor->gradient;
}

/* As in PyTorch's clip_grad_norm_: min(1, limit / (norm + 1e-6)). */
static st_tensor *clipping_factor(st_graph *graph, double limit) {
    graph->origin = (st_origin){ST_OPTIMIZER, "clip norm", ""};
    st_tensor *total = NULL;
    for (int32_t id = 0, count = graph->tensors.count; id < count; id++) {
        if (!is_updated(graph->tensors.items[id]))
            continue;
        st_tensor *gradient = graph->tensors.items[id]->gradient;
        st_tensor *sum =
            st_sum_to(graph, st_binary(graph, ST_OP_MUL, gradient, gradient), (st_shape){0});
        total = total ? st_binary(graph, ST_OP_ADD, total, sum) : sum;
    }
    if (!total)
        return NULL;
    st_tensor *norm = st_binary_scalar(graph, ST_OP_ADD, st_unary(graph, ST_OP_SQRT, total), 1e-6);
    st_tensor *factor = st_binary(graph, ST_OP_DIV, st_scalar(graph, ST_F32, limit), norm);
    return st_binary_scalar(graph, ST_OP_MIN, factor, 1);
}

st_status st_add_optimizer(st_graph *graph, const st_training *training, st_error *error) {
    st_origin origin = graph->origin;
    st_tensor *factor =
        training->clip_norm > 0 ? clipping_factor(graph, training->clip_norm) : NULL;
    for (int32_t id = 0, count = graph->tensors.count; id < count; id++) {
        st_tensor *tensor = graph->tensors.items[id];
        if (!is_updated(tensor))
            continue;
        graph->origin = (st_origin){ST_OPTIMIZER, tensor->name ? tensor->name : "", ""};
        if (factor) /* just before its update, so that no second set of gradients is alive */
            tensor->gradient = st_binary(graph, ST_OP_MUL, tensor->gradient, factor);
        updates[training->optimizer](graph, tensor, training);
    }
    graph->origin = origin;
    return st_graph_status(graph, error);
}
