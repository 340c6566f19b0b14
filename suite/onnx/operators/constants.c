/* Operators that make leaves: constants, shapes and ranges. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/format/weights.h"

#include <math.h>

static st_tensor *stored_constant(st_onnx_call *call, const st_onnx_tensor *stored) {
    st_tensor *leaf = &call->graph->placeholder_tensor;
    st_error error;
    st_onnx_succeeds(call,
                     st_onnx_leaf(call->graph, call->importer->path, stored, ST_ROLE_CONSTANT, NULL,
                                  &leaf, &error),
                     &error);
    return leaf;
}

st_tensor *st_lower_constant(st_onnx_call *call) {
    st_graph *graph = call->graph;
    const st_onnx_attribute *value = st_onnx_find(call, "value", ST_ONNX_TENSOR);
    if (value)
        return stored_constant(call, value->tensor);
    value = st_onnx_find(call, "value_int", ST_ONNX_INTEGER);
    if (value)
        return st_constant(graph, ST_I64, (st_shape){0}, &value->integer);
    value = st_onnx_find(call, "value_ints", ST_ONNX_INTEGERS);
    if (value)
        return st_constant(graph, ST_I64, ST_SHAPE(value->integers.count), value->integers.items);
    value = st_onnx_find(call, "value_float", ST_ONNX_FLOAT);
    if (value)
        return st_constant(graph, ST_F32, (st_shape){0}, &value->real);
    value = st_onnx_find(call, "value_floats", ST_ONNX_FLOATS);
    if (value)
        return st_constant(graph, ST_F32, ST_SHAPE(value->floats.count), value->floats.items);
    return call->step->node->attributes.count ? NULL : ST_REFUSE(call, "it has no value");
}

st_tensor *st_lower_constant_of_shape(st_onnx_call *call) {
    st_graph *graph = call->graph;
    const st_onnx_attribute *value = st_onnx_find(call, "value", ST_ONNX_TENSOR);
    st_tensor *one = value ? stored_constant(call, value->tensor) : st_scalar(graph, ST_F32, 0);
    st_shape shape = st_onnx_shape_of(call, st_onnx_integers_of(call, 0, "shape"));
    return st_expand(graph, st_reshape(graph, one, (st_shape){0}), shape);
}

static int64_t clamp_axis(int64_t axis, int rank) {
    axis += axis < 0 ? rank : 0;
    return axis < 0 ? 0 : axis > rank ? rank : axis;
}

st_tensor *st_lower_shape(st_onnx_call *call) {
    const st_shape *shape = &call->inputs[0]->shape;
    int64_t start = clamp_axis(st_onnx_integer(call, "start", 0), shape->rank);
    int64_t end = clamp_axis(st_onnx_integer(call, "end", shape->rank), shape->rank);
    return st_constant(call->graph, ST_I64, ST_SHAPE(end > start ? end - start : 0),
                       shape->sizes + start);
}

st_tensor *st_lower_size(st_onnx_call *call) {
    return st_scalar(call->graph, ST_I64, (double)st_elements(call->inputs[0]));
}

typedef struct {
    st_source source;
    st_dtype dtype;
    double start, step;
} range_source;

static st_status read_range(const st_source *source, int64_t first, int64_t count, void *elements,
                            st_error *error) {
    (void)error;
    const range_source *range = (const range_source *)source;
    for (int64_t i = 0; i < count; i++)
        st_element_set(range->dtype, elements, i, range->start + (double)(first + i) * range->step);
    return ST_OK;
}

static st_tensor *range(st_onnx_call *call, st_dtype dtype, double start, double step,
                        int64_t count) {
    st_graph *graph = call->graph;
    range_source *source = ST_NEW(&graph->pool, range_source, 1);
    if (!source)
        return st_graph_out_of_memory(graph);
    *source = (range_source){{read_range}, dtype, start, step};
    st_tensor *leaf = st_graph_leaf(graph, ST_ROLE_CONSTANT, dtype, ST_SHAPE(count), NULL);
    st_error error;
    st_onnx_succeeds(call, st_onnx_attach(graph, leaf, &source->source, &error), &error);
    return leaf;
}

st_tensor *st_onnx_positions(st_onnx_call *call, int64_t count, int trailing_axes) {
    return st_onnx_upright(call->graph, range(call, ST_I64, 0, 1, count), trailing_axes);
}

st_tensor *st_lower_range(st_onnx_call *call) {
    st_dtype dtype = call->inputs[0]->dtype;
    st_onnx_find(call, "stash_type", ST_ONNX_INTEGER); /* for 16 bits, which are computed in 32 */
    double start = st_onnx_number(call, 0, "start", 0), limit = st_onnx_number(call, 1, "limit", 0);
    double step = st_onnx_number(call, 2, "delta", 1), count = ceil((limit - start) / step);
    bool exact = dtype == ST_F32 || fmax(fabs(start), fabs(limit)) <= 0x1p52;
    if (step == 0 || !(count <= (double)ST_MAX_ELEMENTS) || !exact)
        return ST_REFUSE(call, "the range from %g to %g by %g is too large", start, limit, step);
    return range(call, dtype, start, step, count > 0 ? (int64_t)count : 0);
}

/* The TorchScript exporter stores equal initializers once, and copies them with Identity nodes.
 * They were separate in the model, and part as soon as they are trained. */
st_tensor *st_lower_identity(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    if (call->importer->marks_parameters || !call->step->inputs[0]->initializer ||
        x->dtype != ST_F32 || st_elements(x) == 0 || !st_onnx_needs(call, 0))
        return x;
    st_tensor *copy = st_graph_leaf(call->graph, ST_ROLE_PARAMETER, x->dtype, x->shape,
                                    call->step->outputs[0]->name);
    copy->value = x->value;
    copy->source = x->source;
    return copy;
}
