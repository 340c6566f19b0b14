/* Reads a node's attributes and constant operands for its lowering, and checks them. */
#include "suite/onnx/lowering/call.h"

#include "suite/onnx/format/weights.h"

#include <inttypes.h>
#include <string.h>

bool st_onnx_failed(const st_onnx_call *call) {
    return call->graph->error.status != ST_OK;
}

bool st_onnx_succeeds(st_onnx_call *call, st_status status, const st_error *error) {
    if (status != ST_OK)
        st_graph_fail(call->graph, status, "%s", error->message);
    return status == ST_OK;
}

void *st_onnx_scratch(st_onnx_call *call, int64_t count, size_t size) {
    void *memory = st_pool_alloc(call->importer->pool, count, size);
    if (!memory)
        st_graph_out_of_memory(call->graph);
    return memory;
}

bool st_onnx_needs(const st_onnx_call *call, int output) {
    return output < call->output_count && call->step->outputs[output] &&
           call->step->outputs[output]->needed;
}

void st_onnx_give(st_onnx_call *call, int output, st_tensor *tensor) {
    if (st_onnx_needs(call, output))
        call->step->outputs[output]->tensor = tensor;
}

const st_onnx_attribute *st_onnx_find(st_onnx_call *call, const char *name,
                                      st_onnx_attribute_type type) {
    st_onnx_node *node = call->step->node;
    for (int32_t i = 0; i < node->attributes.count; i++) {
        st_onnx_attribute *attribute = &node->attributes.items[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        attribute->understood = true;
        if (attribute->type == type && (type != ST_ONNX_TENSOR || attribute->tensor))
            return attribute;
        ST_REFUSE(call, "attribute \"%s\" has the wrong type", name);
    }
    return NULL;
}

int64_t st_onnx_integer(st_onnx_call *call, const char *name, int64_t fallback) {
    const st_onnx_attribute *attribute = st_onnx_find(call, name, ST_ONNX_INTEGER);
    return attribute ? attribute->integer : fallback;
}

int64_t st_onnx_required(st_onnx_call *call, const char *name) {
    if (!st_onnx_find(call, name, ST_ONNX_INTEGER))
        ST_REFUSE(call, "attribute \"%s\" is missing", name);
    return st_onnx_integer(call, name, 1);
}

bool st_onnx_flag(st_onnx_call *call, const char *name, bool fallback) {
    return st_onnx_integer(call, name, fallback) != 0;
}

double st_onnx_real(st_onnx_call *call, const char *name, double fallback) {
    const st_onnx_attribute *attribute = st_onnx_find(call, name, ST_ONNX_FLOAT);
    return attribute ? attribute->real : fallback;
}

int st_onnx_choice(st_onnx_call *call, const char *name, const char *const *choices, int count) {
    const st_onnx_attribute *attribute = st_onnx_find(call, name, ST_ONNX_TEXT);
    if (!attribute)
        return 0;
    for (int i = 0; i < count; i++)
        if (strcmp(attribute->text, choices[i]) == 0)
            return i;
    char list[256];
    st_names_join(ST_NAMES(choices, count), list, sizeof list);
    ST_REFUSE(call, "%s \"%.100s\" is not supported, only %s", name, attribute->text, list);
    return 0;
}

const void *st_onnx_evaluate(st_onnx_call *call, int input, const char *what) {
    const st_tensor *tensor = call->inputs[input];
    const void *elements = tensor->value;
    st_error error;
    if (st_onnx_failed(call))
        return NULL;
    if (elements || st_evaluate(call->importer->evaluator, tensor, &elements, &error) == ST_OK)
        return elements;
    if (error.status == ST_NO_MEMORY) /* which the advice below would not mend */
        st_graph_out_of_memory(call->graph);
    else
        st_graph_fail(
            call->graph, error.status,
            "its %s (\"%s\") must be known before the model runs, from constants and shapes "
            "alone: %s; for a model with data-dependent shapes, use steptune tune --torch",
            what, call->step->inputs[input]->name, error.message);
    return NULL;
}

double st_onnx_number(st_onnx_call *call, int input, const char *what, double fallback) {
    const st_tensor *tensor = call->inputs[input];
    if (!tensor)
        return fallback;
    if (st_elements(tensor) != 1)
        ST_REFUSE(call, "its %s must be a single number", what);
    const void *elements = st_onnx_evaluate(call, input, what);
    return elements ? st_element_get(tensor->dtype, elements, 0) : fallback;
}

st_onnx_list st_onnx_integers_of(st_onnx_call *call, int input, const char *name) {
    const st_tensor *tensor = input == ST_ONNX_NO_INPUT ? NULL : call->inputs[input];
    if (!tensor) {
        const st_onnx_attribute *attribute = st_onnx_find(call, name, ST_ONNX_INTEGERS);
        return attribute
                   ? (st_onnx_list){true, attribute->integers.count, attribute->integers.items}
                   : (st_onnx_list){0};
    }
    if (tensor->dtype != ST_I64 || tensor->shape.rank > 1)
        ST_REFUSE(call, "its %s must be a list of integers, not %s %s", name,
                  st_dtype_name(tensor->dtype), st_format_shape(&tensor->shape).text);
    const int64_t *items = st_onnx_evaluate(call, input, name);
    return (st_onnx_list){true, items ? st_elements(tensor) : 0, items};
}

int st_onnx_axis_in(st_onnx_call *call, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    ST_REFUSE(call, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return 0;
}

int64_t st_onnx_axes_in(st_onnx_call *call, st_onnx_list axes, int rank) {
    int64_t mask = 0;
    for (int64_t i = 0; i < axes.count; i++) {
        int64_t bit = INT64_C(1) << st_onnx_axis_in(call, axes.items[i], rank);
        if (mask & bit)
            ST_REFUSE(call, "axis %" PRId64 " is named twice", axes.items[i]);
        mask |= bit;
    }
    return mask;
}

st_shape st_onnx_shape_of(st_onnx_call *call, st_onnx_list sizes) {
    st_shape shape = {0};
    st_error error;
    st_onnx_succeeds(call, st_onnx_shape(sizes.items, sizes.count, &shape, &error), &error);
    return shape;
}

bool st_onnx_is_filled(const st_tensor *x, double value) {
    enum { MAX_VIEWS = 8 };
    bool survives_casts = value == 0 || value == 1;
    for (int i = 0; i < MAX_VIEWS && x->producer; i++)
        if (st_node_kind(x->producer) == ST_KIND_VIEW ||
            (x->producer->op == ST_OP_CAST && survives_casts))
            x = x->producer->inputs[0];
    if (x->role != ST_ROLE_CONSTANT || !x->value || st_elements(x) > ST_ONNX_SMALL_ELEMENTS)
        return false;
    for (int64_t i = 0; i < st_elements(x); i++)
        if (st_element_get(x->dtype, x->value, i) != value)
            return false;
    return true;
}

st_tensor *st_onnx_merge_axes(st_graph *graph, st_tensor *x, int first, int end) {
    if (first >= end || end > x->shape.rank)
        return x; /* the placeholder */
    st_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axis == first)
            shape.sizes[shape.rank++] = st_shape_span(&x->shape, first, end);
        else if (axis < first || axis >= end)
            shape.sizes[shape.rank++] = x->shape.sizes[axis];
    return st_reshape(graph, x, shape);
}

st_tensor *st_onnx_split_axis(st_onnx_call *call, st_tensor *x, int axis, int64_t outer) {
    if (outer < 1 || axis >= x->shape.rank || st_size(x, axis) % outer != 0)
        return ST_REFUSE(call, "axis %d of %s does not divide into %" PRId64 " parts", axis,
                         st_format_shape(&x->shape).text, outer);
    int64_t sizes[ST_MAX_RANK + 1], rank = 0;
    for (int i = 0; i < x->shape.rank; i++) {
        if (i == axis)
            sizes[rank++] = outer;
        sizes[rank++] = x->shape.sizes[i] / (i == axis ? outer : 1);
    }
    return st_reshape(call->graph, x, st_onnx_shape_of(call, (st_onnx_list){true, rank, sizes}));
}

st_tensor *st_onnx_upright(st_graph *graph, st_tensor *vector, int trailing_axes) {
    st_shape shape = ST_SHAPE(st_elements(vector));
    while (shape.rank <= trailing_axes && shape.rank < ST_MAX_RANK)
        shape.sizes[shape.rank++] = 1;
    return st_reshape(graph, vector, shape);
}

st_tensor *st_onnx_scaled(st_graph *graph, st_tensor *x, double factor) {
    return factor == 1 ? x : st_binary_scalar(graph, ST_OP_MUL, x, factor);
}

st_tensor *st_onnx_biased(st_onnx_call *call, st_tensor *x, st_tensor *bias) {
    if (!bias)
        return x;
    st_shape shape;
    if (!st_shape_broadcast(&x->shape, &bias->shape, &shape) || !st_shape_equal(&shape, &x->shape))
        return ST_REFUSE(call, "cannot add %s to %s", st_format_shape(&bias->shape).text,
                         st_format_shape(&x->shape).text);
    return st_onnx_is_filled(bias, 0) ? x : st_binary(call->graph, ST_OP_ADD, x, bias);
}
