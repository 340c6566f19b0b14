/* Random numbers, as stochastic depth and sampling layers draw them: anew at each step, and the
 * same when they are recomputed. */
#include "suite/onnx/operators/operators.h"

#include "core/base/hash.h"
#include "suite/onnx/format/weights.h"

#include <math.h>
#include <string.h>

/* In (0, 1), from a random mask for each bit. `stream` tells a node's draws apart. */
static st_tensor *uniform(st_onnx_call *call, const st_shape *shape, int stream) {
    enum { BITS = 23 };
    st_graph *graph = call->graph;
    float seed = (float)st_onnx_real(call, "seed", 0);
    uint32_t seed_bits;
    memcpy(&seed_bits, &seed, sizeof seed_bits);
    uint64_t key =
        st_hash_integer(st_hash_text(seed_bits, call->step->node->name), call->step->position);
    st_tensor *clock = st_graph_clock(graph), *sum = st_scalar(graph, ST_F32, 0.5);
    for (int bit = 0; bit < BITS; bit++) {
        st_attributes coin = {.random = {0.5, st_hash_integer(key, stream * BITS + bit)}};
        st_tensor *heads =
            st_graph_add(graph, ST_OP_RANDOM_MASK, &clock, 1, &coin, shape)->outputs[0];
        sum = st_onnx_scaled(graph, st_binary(graph, ST_OP_ADD, sum, st_cast(graph, heads, ST_F32)),
                             0.5);
    }
    return sum;
}

static st_shape drawn_shape(st_onnx_call *call) {
    if (call->input_count > 0)
        return call->inputs[0]->shape;
    st_onnx_list sizes = st_onnx_integers_of(call, ST_ONNX_NO_INPUT, "shape");
    if (!sizes.given)
        ST_REFUSE(call, "attribute \"shape\" is missing");
    return st_onnx_shape_of(call, sizes);
}

static st_tensor *in_asked_type(st_onnx_call *call, st_tensor *x) {
    enum { FLOAT = 1 };
    st_dtype dtype = ST_F32;
    st_error error;
    st_onnx_succeeds(call, st_onnx_dtype(st_onnx_integer(call, "dtype", FLOAT), &dtype, &error),
                     &error);
    return st_cast(call->graph, x, dtype);
}

st_tensor *st_lower_bernoulli(st_onnx_call *call) {
    st_tensor *chance = call->inputs[0];
    return in_asked_type(
        call, st_binary(call->graph, ST_OP_LESS, uniform(call, &chance->shape, 0), chance));
}

st_tensor *st_lower_random_uniform(st_onnx_call *call) {
    st_shape shape = drawn_shape(call);
    double low = st_onnx_real(call, "low", 0), high = st_onnx_real(call, "high", 1);
    st_tensor *spread = st_onnx_scaled(call->graph, uniform(call, &shape, 0), high - low);
    return in_asked_type(call, st_binary_scalar(call->graph, ST_OP_ADD, spread, low));
}

/* Box and Muller's transform. */
st_tensor *st_lower_random_normal(st_onnx_call *call) {
    st_graph *graph = call->graph;
    st_shape shape = drawn_shape(call);
    st_tensor *radius = st_unary(graph, ST_OP_LOG, uniform(call, &shape, 0));
    radius = st_unary(graph, ST_OP_SQRT, st_onnx_scaled(graph, radius, -2));
    st_tensor *angle = st_onnx_scaled(graph, uniform(call, &shape, 1), 2 * M_PI);
    st_tensor *x = st_binary(graph, ST_OP_MUL, radius, st_unary(graph, ST_OP_COS, angle));
    x = st_onnx_scaled(graph, x, st_onnx_real(call, "scale", 1));
    return in_asked_type(call,
                         st_binary_scalar(graph, ST_OP_ADD, x, st_onnx_real(call, "mean", 0)));
}
