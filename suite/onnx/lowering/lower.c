/* Lowers one node by its operator's row, and refuses whatever the lowering left unread. */
#include "suite/onnx/operators/operators.h"

#include "suite/onnx/lowering/bodies.h"

#include <string.h>

static st_tensor *lower_stop_gradient(st_onnx_call *call) {
    st_tensor *x = call->inputs[0];
    return x->dtype == ST_F32 ? st_unary(call->graph, ST_OP_DETACH, x) : x;
}

/* ONNX has no operator that stops a gradient, so a file says it with a function of steptune's own.
 * The function's body, an Identity, is there for other readers. */
static bool stops_gradient(const st_onnx_node *node) {
    return strcmp(node->op_type, "StopGradient") == 0 && strcmp(node->domain, "steptune") == 0;
}

static const st_onnx_operator *find_row(const st_onnx_importer *importer,
                                        const st_onnx_node *node) {
    static const st_onnx_operator function = {"", 0, ST_VARIADIC, .lower = st_onnx_inline,
                                              .takes_any = true};
    static const st_onnx_operator stop = {"StopGradient", 1, 1, .lower = lower_stop_gradient};
    const st_onnx_operator *row = stops_gradient(node) ? &stop : st_onnx_find_operator(node);
    return !row && st_onnx_find_function(importer, node) ? &function : row;
}

static bool is_quantised(const char *op_type) {
    static const char *const marks[] = {"Quantize", "Dequantize", "QLinear",  "Integer", "NBits",
                                        "QGemm",    "QAttention", "QOrdered", "Bnb4"};
    for (int i = 0; i < ST_COUNT(marks); i++)
        if (strstr(op_type, marks[i]))
            return true;
    return false;
}

st_status st_onnx_check_operators(st_onnx_importer *importer, const st_onnx_steps *steps,
                                  st_error *error) {
    st_map listed = {0};
    const st_onnx_step *first = NULL;
    for (int32_t i = 0; i < steps->count; i++) {
        const st_onnx_step *step = steps->items[i];
        const st_onnx_node *node = step->node;
        if (find_row(importer, node))
            continue;
        if (is_quantised(node->op_type)) {
            st_error_set(error, ST_BAD_INPUT,
                         "this is a quantised model, which cannot be trained; use the float model "
                         "that it was made from");
            return st_onnx_blame(step, error);
        }
        char *name = st_onnx_is_default_domain(node->domain)
                         ? st_pool_format(importer->pool, "%s", node->op_type)
                         : st_pool_format(importer->pool, "%s.%s", node->domain, node->op_type);
        if (name && st_map_get(&listed, name))
            continue;
        if (!name || !st_map_put(importer->pool, &listed, name, name))
            return ST_OUT_OF_MEMORY(error);
        st_error_set(error, ST_BAD_INPUT, "%s%s %s", first ? error->message : "", first ? "," : "",
                     name);
        first = first ? first : step;
    }
    if (!first)
        return ST_OK;
    st_error_set(error, ST_BAD_INPUT, "unsupported operator%s:%s", listed.count > 1 ? "s" : "",
                 error->message);
    if (first->node->name[0])
        st_error_set(error, ST_BAD_INPUT, "%s (first in node \"%s\")", error->message,
                     first->node->name);
    return ST_FAIL(error, ST_BAD_INPUT, "%s; for a PyTorch model, use steptune tune --torch",
                   error->message);
}

static void collect_inputs(st_onnx_call *call, const st_onnx_operator *row) {
    bool variadic = row->most_inputs == ST_VARIADIC;
    int slots = variadic ? call->input_count : row->most_inputs;
    if (call->input_count > slots || call->input_count < row->least_inputs) {
        ST_REFUSE(call, "the operator does not take %d inputs", call->input_count);
        return;
    }
    call->inputs = st_onnx_scratch(call, slots, sizeof(st_tensor *));
    for (int i = 0; call->inputs && i < call->input_count; i++) {
        const st_onnx_value *value = call->step->inputs[i];
        bool wants_sequence = i == 0 && row->takes_sequence;
        if (row->takes_any)
            call->inputs[i] = value ? value->tensor : NULL;
        else if (!value && (variadic || i < row->least_inputs))
            ST_REFUSE(call, "input %d is missing", i);
        else if (value && (value->is_sequence != wants_sequence || value->is_nothing))
            ST_REFUSE(call, "input \"%s\" must be a %s", value->name,
                      wants_sequence ? "sequence" : "tensor");
        else if (value)
            call->inputs[i] = value->tensor;
    }
}

static void check_complete(st_onnx_call *call) {
    const st_onnx_node *node = call->step->node;
    for (int32_t i = 0; i < node->attributes.count; i++)
        if (!node->attributes.items[i].understood)
            ST_REFUSE(call, "attribute \"%s\" is not supported", node->attributes.items[i].name);
    for (int i = 0; i < call->output_count; i++) {
        const st_onnx_value *value = call->step->outputs[i];
        if (st_onnx_needs(call, i) && !value->tensor && !value->is_sequence && !value->is_nothing)
            ST_REFUSE(call, "its output %d (\"%s\") is not supported", i, value->name);
    }
}

int64_t st_onnx_count_use(st_onnx_importer *importer, const char *path) {
    int64_t *count = st_map_get(&importer->module_uses, path);
    if (!count) {
        count = ST_NEW(importer->pool, int64_t, 1);
        if (!count || !st_map_put(importer->pool, &importer->module_uses, path, count))
            return -1;
    }
    return (*count)++;
}

/* Exporters give a node in a body its whole path, or one from the enclosing node's, or none. */
static const char *module_in_frame(st_onnx_importer *importer, const char *own) {
    const st_onnx_frame *frame = &importer->frame;
    size_t length = strlen(frame->own_module);
    if (length > 0 && strncmp(own, frame->own_module, length) == 0 &&
        (own[length] == '.' || own[length] == '\0'))
        own += length + (own[length] == '.');
    if (!own[0] || !frame->module[0])
        return own[0] ? own : frame->module;
    return st_pool_format(&importer->graph->pool, "%s.%s", frame->module, own);
}

/* Stops the gradient where PyTorch did, although the node does not say so. */
static st_tensor *restore_stops(st_onnx_call *call, st_tensor *y) {
    const st_onnx_restored *restored = &call->step->restored;
    st_graph *graph = call->graph;
    if (st_onnx_failed(call) || y->dtype != ST_F32)
        return y;
    if (restored->stops_gradient)
        return st_unary(graph, ST_OP_DETACH, y);
    if (!restored->has_padding_row || y->shape.rank != call->inputs[1]->shape.rank + 1)
        return y;
    st_shape one_a_row = y->shape;
    one_a_row.sizes[one_a_row.rank - 1] = 1;
    st_tensor *is_padding =
        st_binary_scalar(graph, ST_OP_EQUAL, call->inputs[1], restored->padding_row);
    return st_select(graph, st_reshape(graph, is_padding, one_a_row),
                     st_unary(graph, ST_OP_DETACH, y), y);
}

st_status st_onnx_lower(st_onnx_importer *importer, st_onnx_step *step, st_error *error) {
    const st_onnx_node *node = step->node;
    const st_onnx_operator *row = find_row(importer, node);
    st_graph *graph = importer->graph;
    const char *name = node->name[0] ? st_pool_text(&graph->pool, node->name, strlen(node->name))
                                     : importer->frame.name;
    const char *own_module = st_onnx_module(importer, node);
    const char *module = own_module ? module_in_frame(importer, own_module) : NULL;
    if (!row || !name || !module || !ST_PUSH(importer->pool, &importer->lowered, step))
        return ST_OUT_OF_MEMORY(error);
    graph->origin = (st_origin){ST_FORWARD, name, module};

    st_onnx_call call = {.importer = importer,
                         .graph = graph,
                         .step = step,
                         .opset = importer->frame.opset,
                         .own_module = own_module,
                         .op = row->op,
                         .input_count = node->inputs.count,
                         .output_count = node->outputs.count};
    collect_inputs(&call, row);
    st_tensor *result = st_onnx_failed(&call) ? NULL : row->lower(&call);
    if (result)
        st_onnx_give(&call, 0, restore_stops(&call, result));
    check_complete(&call);
    return st_graph_status(graph, error) == ST_OK ? ST_OK : st_onnx_blame(step, error);
}
