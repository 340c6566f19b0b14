/* Grows graphs, and answers questions about their nodes. */
#include "core/graph.h"

#include "core/base/hash.h"
#include "core/text/names.h"

#include <stdlib.h>
#include <string.h>

const char *st_phase_name(st_phase phase) {
    static const char *const names[ST_PHASE_COUNT] = {"forward", "backward", "optimizer"};
    return names[phase];
}

st_status st_phase_parse(const char *text, st_phase *phase, st_error *error) {
    static const struct {
        const char *name;
        st_phase phase;
    } rows[] = {{"forward", ST_FORWARD}, {"backward", ST_BACKWARD}, {"optimizer", ST_OPTIMIZER},
                {"fwd", ST_FORWARD},     {"bwd", ST_BACKWARD},      {"backprop", ST_BACKWARD},
                {"optim", ST_OPTIMIZER}, {"step", ST_OPTIMIZER}};
    int row;
    ST_TRY(st_names_parse(ST_NAMES_OF_ROWS(rows, ST_COUNT(rows)), "phase", text, &row, error));
    *phase = rows[row].phase;
    return ST_OK;
}

st_status st_graph_create(st_graph **graph, st_error *error) {
    st_graph *created = calloc(1, sizeof *created);
    if (!created)
        return ST_OUT_OF_MEMORY(error);
    created->origin = (st_origin){ST_FORWARD, "", ""};
    created->placeholder_tensor.role = ST_ROLE_CONSTANT;
    created->placeholder_node.origin = created->origin;
    for (int i = 0; i < ST_MAX_OUTPUTS; i++)
        created->placeholder_node.outputs[i] = &created->placeholder_tensor;
    *graph = created;
    return ST_OK;
}

void st_graph_destroy(st_graph *graph) {
    if (!graph)
        return;
    st_pool_release(&graph->pool);
    st_pool_release(&graph->structure);
    free(graph);
}

st_status st_graph_status(const st_graph *graph, st_error *error) {
    if (graph->error.status != ST_OK)
        *error = graph->error;
    return graph->error.status;
}

st_tensor *st_graph_fail(st_graph *graph, st_status status, const char *format, ...) {
    if (graph->error.status == ST_OK) {
        va_list arguments;
        va_start(arguments, format);
        st_error_set_list(&graph->error, status, format, arguments);
        va_end(arguments);
    }
    return &graph->placeholder_tensor;
}

static bool check_shape(st_graph *graph, const st_shape *shape) {
    if (graph->error.status == ST_OK && !st_shape_is_valid(shape))
        st_graph_fail(graph, ST_BAD_INPUT,
                      "shape %s has a negative size, more than %d axes or more than 2^40 elements",
                      st_format_shape(shape).text, ST_MAX_RANK);
    return graph->error.status == ST_OK;
}

st_tensor *st_graph_leaf(st_graph *graph, st_role role, st_dtype dtype, st_shape shape,
                         const char *name) {
    if (!check_shape(graph, &shape))
        return &graph->placeholder_tensor;
    for (int axis = shape.rank; axis < ST_MAX_RANK; axis++)
        shape.sizes[axis] = 0;
    st_tensor *tensor = ST_NEW(&graph->structure, st_tensor, 1);
    const char *copy = name ? st_pool_text(&graph->pool, name, strlen(name)) : NULL;
    if (!tensor || (name && !copy) || !ST_PUSH(&graph->structure, &graph->tensors, tensor))
        return st_graph_out_of_memory(graph);
    *tensor = (st_tensor){
        .id = graph->tensors.count - 1, .dtype = dtype, .shape = shape, .role = role, .name = copy};
    return tensor;
}

st_tensor *st_graph_clock(st_graph *graph) {
    if (!graph->clock)
        graph->clock = st_graph_leaf(graph, ST_ROLE_CLOCK, ST_I64, ST_SHAPE(ST_CLOCK_FIELDS), NULL);
    return graph->clock;
}

/* Runs the shape rule, and gives the outputs' types and the cost. */
static st_status infer(st_node *node, const st_shape *shape, st_type *outputs, st_error *error) {
    const st_op_info *info = st_op_describe(node->op);
    if (info->inputs == ST_VARIADIC ? node->input_count < 1 : node->input_count != info->inputs)
        return ST_FAIL(error, ST_BAD_INPUT, "%s cannot take %d inputs", info->name,
                       node->input_count);
    st_type *inputs = calloc((size_t)node->input_count, sizeof *inputs);
    if (!inputs)
        return ST_OUT_OF_MEMORY(error);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = (st_type){st_dtype_arithmetic(node->inputs[i]->dtype), node->inputs[i]->shape};
    st_signature signature = {node->op, &node->attributes, inputs, node->input_count, {{0}}};
    if (shape)
        signature.outputs[0].shape = *shape;
    st_status status = info->infer(&signature, error);
    if (status == ST_OK && st_shape_is_valid(&signature.outputs[0].shape))
        node->flops = info->flops(&signature);
    memcpy(outputs, signature.outputs, sizeof signature.outputs);
    free(inputs);
    return status;
}

st_node *st_graph_add(st_graph *graph, st_op op, st_tensor *const *inputs, int input_count,
                      const st_attributes *attributes, const st_shape *shape) {
    if (graph->error.status != ST_OK || (shape && !check_shape(graph, shape)))
        return &graph->placeholder_node;
    const st_op_info *info = st_op_describe(op);
    st_node *node = ST_NEW(&graph->structure, st_node, 1);
    st_tensor **copies = st_pool_copy(&graph->structure, inputs, input_count, sizeof *inputs);
    if (!node || !copies) {
        st_graph_out_of_memory(graph);
        return &graph->placeholder_node;
    }
    node->id = graph->nodes.count;
    node->op = op;
    node->origin = graph->origin;
    node->inputs = copies;
    node->input_count = input_count;
    node->output_count = info->outputs;
    if (attributes)
        memcpy(&node->attributes, attributes, info->attribute_bytes);

    st_type types[ST_MAX_OUTPUTS];
    if (infer(node, shape, types, &graph->error) != ST_OK)
        return &graph->placeholder_node;
    if (info->kind == ST_KIND_VIEW || op == ST_OP_COPY)
        types[0].dtype = inputs[0]->dtype;
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] =
            st_graph_leaf(graph, ST_ROLE_COMPUTED, types[i].dtype, types[i].shape, NULL);
    if (graph->error.status == ST_OK && !ST_PUSH(&graph->structure, &graph->nodes, node))
        st_graph_out_of_memory(graph);
    if (graph->error.status != ST_OK)
        return &graph->placeholder_node;
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->producer = node;
    return node;
}

int64_t st_size(const st_tensor *tensor, int axis) {
    if (axis < 0)
        axis += tensor->shape.rank;
    return axis >= 0 && axis < tensor->shape.rank ? tensor->shape.sizes[axis] : 1;
}

int64_t st_elements(const st_tensor *tensor) {
    return st_shape_elements(&tensor->shape);
}

int64_t st_bytes(const st_tensor *tensor) {
    return st_elements(tensor) * st_dtype_bytes(tensor->dtype);
}

bool st_is_weight(const st_tensor *tensor) {
    return tensor->role == ST_ROLE_PARAMETER || tensor->role == ST_ROLE_FROZEN;
}

st_status st_tensor_read(const st_tensor *leaf, int64_t first, int64_t count, void *elements,
                         st_error *error) {
    int64_t width = st_dtype_bytes(leaf->dtype);
    if (count == 0)
        return ST_OK;
    if (leaf->value)
        memcpy(elements, (const char *)leaf->value + first * width, (size_t)(count * width));
    else if (leaf->source)
        return leaf->source->read(leaf->source, first, count, elements, error);
    else
        memset(elements, 0, (size_t)(count * width));
    return ST_OK;
}

st_op_kind st_node_kind(const st_node *node) {
    return st_op_describe(node->op)->kind;
}

double st_node_flops(const st_node *node) {
    return node->flops;
}

static uint64_t hash_tensor(uint64_t hash, const st_tensor *tensor) {
    hash = st_hash_integer(hash, tensor->id);
    hash = st_hash_text(hash, st_dtype_name(tensor->dtype));
    hash = st_hash_integer(hash, tensor->role);
    hash = st_hash(hash, tensor->shape.sizes, (size_t)tensor->shape.rank * sizeof(int64_t));
    return st_hash_text(hash, tensor->name);
}

/* Operations count by name, so that adding one to the table changes no fingerprint. */
uint64_t st_graph_fingerprint(const st_graph *graph) {
    uint64_t hash = 0;
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        const st_op_info *info = st_op_describe(node->op);
        hash = st_hash_text(hash, info->name);
        hash = st_hash(hash, &node->attributes, info->attribute_bytes);
        for (int i = 0; i < node->input_count; i++)
            hash = hash_tensor(hash, node->inputs[i]);
        for (int i = 0; i < node->output_count; i++)
            hash = hash_tensor(hash, node->outputs[i]);
    }
    return graph->output ? hash_tensor(hash, graph->output) : hash;
}
