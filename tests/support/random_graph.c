/* Grows a random graph, one move at a time. */
#include "tests/support/random_graph.h"

#include "core/build.h"
#include "core/random.h"
#include "tests/support/test.h"

#include <math.h>

enum { MAX_ELEMENTS = 2000, MOVES_PER_MODULE = 5 };

typedef struct {
    st_graph *graph;
    uint64_t key, drawn;
    ST_LIST(st_tensor *) values; /* all have rank 4 */
    ST_LIST(st_tensor *) weights;
} grower;

static int64_t draw(grower *self, int64_t count) {
    return st_random_bits(self->key, self->drawn++) % count;
}

st_tensor *test_parameter(st_graph *graph, st_shape shape, double scale) {
    const char *name = st_pool_format(&graph->pool, "weight%d", graph->tensors.count);
    st_tensor *parameter = st_graph_leaf(graph, ST_ROLE_PARAMETER, ST_F32, shape, name);
    float *values = ST_NEW(&graph->pool, float, st_elements(parameter));
    ck_assert_ptr_nonnull(values);
    for (int64_t i = 0; i < st_elements(parameter); i++)
        values[i] = (float)scale * st_random_normal(st_random_key(1, parameter->id), i);
    parameter->value = values;
    return parameter;
}

/* Half the time, one that is in use already. */
static st_tensor *weight(grower *self, st_shape shape, int64_t fan_in) {
    for (int32_t i = 0; i < self->weights.count; i++)
        if (st_shape_equal(&self->weights.items[i]->shape, &shape) && draw(self, 2))
            return self->weights.items[i];
    st_tensor *fresh = test_parameter(self->graph, shape, 1 / sqrt((double)fan_in));
    ck_assert(ST_PUSH(&self->graph->pool, &self->weights, fresh));
    return fresh;
}

/* Some earlier value that broadcasts to the shape of `x`; perhaps `x` itself. */
static st_tensor *partner(grower *self, st_tensor *x) {
    int64_t start = draw(self, self->values.count);
    for (int32_t i = 0; i < self->values.count; i++) {
        st_tensor *other = self->values.items[(start + i) % self->values.count];
        st_shape merged;
        if (st_shape_broadcast(&x->shape, &other->shape, &merged) &&
            st_shape_equal(&merged, &x->shape))
            return other;
    }
    return x;
}

static st_tensor *activate(grower *self, st_tensor *x) {
    static const st_op ops[] = {ST_OP_TANH, ST_OP_SIGMOID,   ST_OP_RELU, ST_OP_GELU,
                                ST_OP_NEG,  ST_OP_GELU_TANH, ST_OP_SIN};
    return st_unary(self->graph, ops[draw(self, ST_COUNT(ops))], x);
}

static st_tensor *combine(grower *self, st_tensor *x) {
    st_tensor *other = partner(self, x);
    if (draw(self, 3) == 0)
        return st_binary(self->graph, ST_OP_MUL, st_unary(self->graph, ST_OP_TANH, other), x);
    if (draw(self, 3) == 0)
        return st_add_n(self->graph, (st_tensor *[]){x, other, partner(self, x)}, 3);
    return st_binary(self->graph, draw(self, 2) ? ST_OP_ADD : ST_OP_SUB, other, x);
}

static st_tensor *rescale(grower *self, st_tensor *x) {
    static const double factors[] = {1, 0.5, -1};
    st_tensor *constant = st_scalar(self->graph, ST_F32, factors[draw(self, ST_COUNT(factors))]);
    if (draw(self, 2))
        constant = st_unary(self->graph, ST_OP_COS, constant);
    return st_binary(self->graph, ST_OP_MUL, x, constant);
}

static st_tensor *linear(grower *self, st_tensor *x) {
    int64_t in = st_size(x, -1);
    int64_t out = draw(self, 2) ? in : 2 + draw(self, 4);
    st_tensor *matrix = draw(self, 2)
                            ? weight(self, ST_SHAPE(in, out), in)
                            : st_swap_axes(self->graph, weight(self, ST_SHAPE(out, in), in), 0, 1);
    st_tensor *y = st_matmul(self->graph, x, matrix);
    return draw(self, 2) ? st_binary(self->graph, ST_OP_ADD, y, weight(self, ST_SHAPE(out), 4)) : y;
}

static st_tensor *attend(grower *self, st_tensor *x) {
    st_graph *graph = self->graph;
    st_tensor *keys = st_expand(graph, partner(self, x), x->shape);
    st_tensor *scores = st_matmul(graph, x, st_swap_axes(graph, keys, -1, -2));
    scores = st_binary_scalar(graph, ST_OP_MUL, scores, 0.25);
    return st_matmul(graph, st_softmax(graph, scores, draw(self, 4) ? -1 : -2), keys);
}

static st_tensor *convolve(grower *self, st_tensor *x) {
    int64_t channels = st_size(x, 1);
    st_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, .groups = 1};
    st_tensor *filters = weight(self, ST_SHAPE(channels, channels, 3, 3), 9 * channels);
    st_tensor *y = st_windowed(self->graph, ST_OP_CONV, x, filters, &window, NULL)->outputs[0];
    if (draw(self, 2))
        return y;
    st_tensor *bias = st_per_channel(self->graph, weight(self, ST_SHAPE(channels), 4), y);
    return st_binary(self->graph, ST_OP_ADD, y, bias);
}

static st_tensor *pool(grower *self, st_tensor *x) {
    st_window window = {{2, 2}, {1, 1}, {1, 1}, {1, 0}, {0, 1}, .counts_padding = 1};
    st_op op = draw(self, 2) ? ST_OP_MAX_POOL : ST_OP_AVERAGE_POOL;
    return st_windowed(self->graph, op, x, NULL, &window, NULL)->outputs[0];
}

/* A large epsilon keeps rows of nearly equal elements from magnifying rounding errors. */
static st_tensor *normalise(grower *self, st_tensor *x) {
    st_graph *graph = self->graph;
    if (draw(self, 2))
        return st_layer_norm(graph, x, weight(self, ST_SHAPE(st_size(x, -1)), 1), NULL, 0.1,
                             draw(self, 2));
    st_shape channels = ST_SHAPE(st_size(x, 1));
    st_batch_norm_weights weights = {.epsilon = 0.1, .keep = 0.9};
    weights.scale = weight(self, channels, 1);
    weights.bias = weight(self, channels, 4);
    weights.running_mean = st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, channels, NULL);
    weights.running_variance = st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, channels, NULL);
    return st_batch_norm(graph, x, &weights)->outputs[0];
}

static st_tensor *drop_out(grower *self, st_tensor *x) {
    return st_dropout(self->graph, x, 0.25, self->drawn);
}

static st_tensor *transpose(grower *self, st_tensor *x) {
    int first = (int)draw(self, 4);
    return st_swap_axes(self->graph, x, first, (int)draw(self, 4));
}

static st_tensor *reshape(grower *self, st_tensor *x) {
    st_shape shape = x->shape;
    int64_t from = draw(self, 4);
    int64_t factor = shape.sizes[from] % 2 ? shape.sizes[from] : 2;
    shape.sizes[from] /= factor;
    shape.sizes[draw(self, 4)] *= factor;
    return st_reshape(self->graph, x, shape);
}

static st_tensor *slice(grower *self, st_tensor *x) {
    int axis = (int)draw(self, 4);
    int64_t size = st_size(x, axis);
    if (draw(self, 2))
        return st_slice(self->graph, x, axis, size - 1, size, -1);
    if (size < 4 || draw(self, 2))
        return size < 3 ? x : st_slice(self->graph, x, axis, 0, (size + 1) / 2, 2);
    st_tensor *front = st_slice(self->graph, x, axis, 0, size / 2, 1);
    st_tensor *back = st_slice(self->graph, x, axis, size / 2, size / 2, 1);
    return st_binary(self->graph, ST_OP_MUL, st_unary(self->graph, ST_OP_SIGMOID, front), back);
}

static st_tensor *join(grower *self, st_tensor *x) {
    st_tensor *parts[] = {x, st_expand(self->graph, partner(self, x), x->shape)};
    return st_concat(self->graph, parts, 2, (int)draw(self, 4));
}

static st_tensor *gather(grower *self, st_tensor *x) {
    int axis = (int)draw(self, 4);
    int64_t indices[] = {0, -1, st_size(x, axis) / 2};
    return st_gather(self->graph, x, st_constant(self->graph, ST_I64, ST_SHAPE(3), indices), axis);
}

static st_tensor *spread_mean(grower *self, st_tensor *x) {
    st_tensor *mean = st_mean(self->graph, x, INT64_C(1) << draw(self, 4));
    return st_expand(self->graph, mean, x->shape);
}

/* tanh(x) times a detached value, which may be x itself. */
static st_tensor *gate(grower *self, st_tensor *x) {
    st_tensor *stopped = st_unary(self->graph, ST_OP_DETACH, partner(self, x));
    return st_binary(self->graph, ST_OP_MUL, st_unary(self->graph, ST_OP_TANH, x), stopped);
}

static st_tensor *(*const moves_table[])(grower *, st_tensor *) = {
    activate,  activate, combine,  combine, combine,   rescale,     linear,
    linear,    attend,   convolve, pool,    normalise, drop_out,    transpose,
    transpose, reshape,  slice,    join,    gather,    spread_mean, gate,
};

st_graph *test_random_graph(uint64_t seed, int moves) {
    st_error error;
    grower self = {.key = st_random_key(seed, 0)};
    ASSERT_OK(st_graph_create(&self.graph, &error));
    st_graph *graph = self.graph;
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(2, 3, 4, 5), "x");
    x = linear(&self, x);
    for (int i = 0; i < moves; i++) {
        ck_assert(ST_PUSH(&graph->pool, &self.values, x));
        graph->origin.name = st_pool_format(&graph->pool, "move%d", i);
        graph->origin.module = st_pool_format(&graph->pool, "layer.%d", i / MOVES_PER_MODULE);
        st_tensor *next = moves_table[draw(&self, ST_COUNT(moves_table))](&self, x);
        if (st_elements(next) <= MAX_ELEMENTS)
            x = next;
    }
    graph->output = x;
    ASSERT_OK(st_graph_status(graph, &error));
    return graph;
}
