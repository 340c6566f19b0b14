/* The layers of the built-in models, and the generator of their weights. */
#include "suite/models/layers.h"

#include "core/base/hash.h"
#include "core/normals.h"
#include "core/random.h"

#include <math.h>

#define NORM_EPSILON 1e-5
#define BATCH_NORM_MOMENTUM 0.1

static const st_fill zeros = {ST_FILL_CONSTANT, 0}, ones = {ST_FILL_CONSTANT, 1};

static const char *checked(st_graph *graph, const char *text) {
    if (!text)
        st_graph_out_of_memory(graph);
    return text ? text : "";
}

static const char *join(st_graph *graph, const char *parent, const char *child) {
    const char *dot = *parent && *child ? "." : "";
    return checked(graph, st_pool_format(&graph->pool, "%s%s%s", parent, dot, child));
}

const char *st_model_enter(st_model_builder *builder, const char *parent, const char *child) {
    const char *path = join(builder->graph, parent, child);
    builder->graph->origin = (st_origin){ST_FORWARD, path, path};
    return path;
}

const char *st_model_enter_numbered(st_model_builder *builder, const char *parent, int number) {
    st_graph *graph = builder->graph;
    const char *child = checked(graph, st_pool_format(&graph->pool, "%d", number));
    return st_model_enter(builder, parent, child);
}

typedef struct {
    st_source source;
    st_fill fill;
    uint64_t key;
    int64_t columns;
} generator;

static double rotary_angle(const generator *from, int64_t index) {
    int64_t position = index / from->columns, pairs = from->columns / 2;
    return (double)position / pow(from->fill.scale, (double)(index % pairs) / (double)pairs);
}

static st_status generate(const st_source *source, int64_t first, int64_t count, void *elements,
                          st_error *error) {
    (void)error;
    const generator *from = (const generator *)source;
    float *values = elements, scale = (float)from->fill.scale;
    uint64_t key = from->key;
    switch (from->fill.pattern) {
    case ST_FILL_CONSTANT:
        for (int64_t i = 0; i < count; i++)
            values[i] = scale;
        break;
    case ST_FILL_UNIFORM:
        for (int64_t i = 0; i < count; i++)
            values[i] = scale * (2 * st_random_uniform(key, (uint64_t)(first + i)) - 1);
        break;
    case ST_FILL_NORMAL:
        st_random_normals(key, (uint64_t)first, count, scale, values);
        break;
    case ST_FILL_CAUSAL:
        for (int64_t i = 0; i < count; i++)
            values[i] = (first + i) % from->columns > (first + i) / from->columns ? scale : 0;
        break;
    case ST_FILL_COSINES:
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)cos(rotary_angle(from, first + i));
        break;
    case ST_FILL_SINES:
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)sin(rotary_angle(from, first + i));
        break;
    }
    return ST_OK;
}

st_tensor *st_model_weight(st_model_builder *builder, st_role role, const char *name,
                           st_shape shape, st_fill fill) {
    st_graph *graph = builder->graph;
    const char *path = join(graph, graph->origin.module, name);
    st_tensor *weight = st_graph_leaf(graph, role, ST_F32, shape, path);
    if (graph->error.status != ST_OK)
        return weight;
    generator *source = ST_NEW(&graph->pool, generator, 1);
    if (!source)
        return st_graph_out_of_memory(graph);
    *source = (generator){{generate}, fill, st_hash_text(builder->seed, path), st_size(weight, -1)};
    weight->source = &source->source;
    return weight;
}

st_tensor *st_model_linear_filled(st_model_builder *builder, st_tensor *x, int64_t outputs,
                                  st_fill weights, const st_fill *bias) {
    st_graph *graph = builder->graph;
    st_tensor *weight = st_model_weight(builder, ST_ROLE_PARAMETER, "weight",
                                        ST_SHAPE(outputs, st_size(x, -1)), weights);
    st_tensor *y = st_matmul(graph, x, st_swap_axes(graph, weight, 0, 1));
    if (!bias)
        return y;
    return st_binary(graph, ST_OP_ADD, y,
                     st_model_weight(builder, ST_ROLE_PARAMETER, "bias", ST_SHAPE(outputs), *bias));
}

st_tensor *st_model_linear(st_model_builder *builder, st_tensor *x, int64_t outputs, bool biased) {
    st_fill fill = {ST_FILL_UNIFORM, 1 / sqrt((double)st_size(x, -1))};
    return st_model_linear_filled(builder, x, outputs, fill, biased ? &fill : NULL);
}

st_tensor *st_model_embedding(st_model_builder *builder, st_tensor *ids, st_shape table,
                              st_fill fill) {
    st_tensor *weight = st_model_weight(builder, ST_ROLE_PARAMETER, "weight", table, fill);
    return st_gather(builder->graph, weight, ids, 0);
}

st_tensor *st_model_layer_norm(st_model_builder *builder, st_tensor *x) {
    st_shape shape = ST_SHAPE(st_size(x, -1));
    st_tensor *scale = st_model_weight(builder, ST_ROLE_PARAMETER, "weight", shape, ones);
    st_tensor *bias = st_model_weight(builder, ST_ROLE_PARAMETER, "bias", shape, zeros);
    return st_layer_norm(builder->graph, x, scale, bias, NORM_EPSILON, false);
}

st_tensor *st_model_rms_norm(st_model_builder *builder, st_tensor *x) {
    st_shape shape = ST_SHAPE(st_size(x, -1));
    st_tensor *scale = st_model_weight(builder, ST_ROLE_PARAMETER, "weight", shape, ones);
    return st_layer_norm(builder->graph, x, scale, NULL, NORM_EPSILON, true);
}

st_tensor *st_model_batch_norm(st_model_builder *builder, st_tensor *x) {
    st_shape shape = ST_SHAPE(st_size(x, 1));
    st_batch_norm_weights weights = {.epsilon = NORM_EPSILON, .keep = 1 - BATCH_NORM_MOMENTUM};
    weights.scale = st_model_weight(builder, ST_ROLE_PARAMETER, "weight", shape, ones);
    weights.bias = st_model_weight(builder, ST_ROLE_PARAMETER, "bias", shape, zeros);
    weights.running_mean = st_model_weight(builder, ST_ROLE_STATE, "running_mean", shape, zeros);
    weights.running_variance = st_model_weight(builder, ST_ROLE_STATE, "running_var", shape, ones);
    return st_batch_norm(builder->graph, x, &weights)->outputs[0];
}

st_window st_model_square(int64_t size, int64_t stride, int64_t padding) {
    return (st_window){.size = {size, size},
                       .stride = {stride, stride},
                       .dilation = {1, 1},
                       .before = {padding, padding},
                       .after = {padding, padding},
                       .groups = 1};
}
