/* A layer is where weights, or what is computed from weights alone, meet the data. */
#include "strategies/step/layers.h"

#include "strategies/rewrite/match.h"

#include <string.h>

/* The arrays go by tensor id. */
typedef struct {
    st_pool *pool;
    st_layers *found;
    const bool *trained, *fed;
    bool *claimed;
    int32_t *ending; /* 1 + the layer whose output it is, or 0 */
} finder;

static bool claim(finder *self, const st_tensor *weights, int32_t layer) {
    ST_LIST(const st_tensor *) pending = {0};
    bool ok = ST_PUSH(self->pool, &pending, weights);
    while (ok && pending.count > 0) {
        const st_tensor *next = pending.items[--pending.count];
        if (self->claimed[next->id] || !self->trained[next->id])
            continue;
        self->claimed[next->id] = true;
        if (!next->producer)
            ok = ST_PUSH(self->pool, &self->found->parameters, (st_layer_parameter){next, layer});
        for (int i = 0; ok && next->producer && i < next->producer->input_count; i++)
            ok = ST_PUSH(self->pool, &pending, next->producer->inputs[i]);
    }
    return ok;
}

static bool is_vector(const st_tensor *tensor) {
    int long_axes = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        long_axes += tensor->shape.sizes[axis] > 1;
    return long_axes <= 1;
}

/* The layer whose bias the node adds, or -1. */
static int32_t biased_layer(const finder *self, const st_node *node) {
    for (int i = 0; node->op == ST_OP_ADD && i < 2; i++) {
        const st_tensor *bias = node->inputs[i];
        int32_t layer = self->ending[st_viewed(node->inputs[1 - i])->id] - 1;
        if (layer >= 0 && !self->found->layers.items[layer].has_bias && !self->fed[bias->id] &&
            is_vector(st_viewed(bias)))
            return layer;
    }
    return -1;
}

/* Exporters name some weights "onnx::MatMul_12", and then the module says more. */
static const char *name_of(st_pool *pool, const st_node *node, const st_tensor *weight) {
    const char *name = weight->source_name ? weight->source_name : weight->name;
    const char *dot = name ? strrchr(name, '.') : NULL;
    if (dot && dot > name && (strcmp(dot, ".weight") == 0 || strcmp(dot, ".bias") == 0))
        return st_pool_text(pool, name, (size_t)(dot - name));
    if (!dot && *node->origin.module)
        return node->origin.module;
    return name ? name : node->origin.name;
}

static bool visit(finder *self, const st_node *node) {
    st_layers *found = self->found;
    int32_t layer = biased_layer(self, node), first = found->parameters.count;
    bool is_new = layer < 0;
    layer = is_new ? found->layers.count : layer;
    for (int i = 0; i < node->input_count; i++)
        if (!self->fed[node->inputs[i]->id] && !claim(self, node->inputs[i], layer))
            return false;
    if (found->parameters.count == first)
        return true;
    if (is_new) {
        const char *name = name_of(self->pool, node, found->parameters.items[first].tensor);
        if (!name || !ST_PUSH(self->pool, &found->layers, (st_layer){.name = name}))
            return false;
    }
    found->layers.items[layer].output = node->outputs[0];
    found->layers.items[layer].has_bias = !is_new || found->parameters.count > first + 1;
    self->ending[node->outputs[0]->id] = layer + 1;
    return true;
}

st_status st_find_layers(st_pool *pool, const st_graph *graph, st_layers *layers, st_error *error) {
    *layers = (st_layers){0};
    finder self = {pool,
                   layers,
                   st_find_dependents(pool, graph, 1U << ST_ROLE_PARAMETER),
                   st_find_dependents(pool, graph, 1U << ST_ROLE_INPUT | 1U << ST_ROLE_TARGET),
                   ST_NEW(pool, bool, graph->tensors.count),
                   ST_NEW(pool, int32_t, graph->tensors.count)};
    bool ok = self.trained && self.fed && self.claimed && self.ending;
    for (int32_t n = 0; ok && n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        if (node->origin.phase == ST_FORWARD && node->output_count > 0 &&
            self.fed[node->outputs[0]->id] && node->outputs[0]->gradient)
            ok = visit(&self, node);
    }
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}
