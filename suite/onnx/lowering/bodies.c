/* Runs a subgraph or a function's body once: copies its nodes and values, and lowers the copies. */
#include "suite/onnx/lowering/bodies.h"

#include "suite/onnx/format/weights.h"

#include <inttypes.h>
#include <string.h>

/* So many names, numbers or bytes of text count as one node. */
enum { ITEMS_PER_NODE = 512, ITEMS_PER_NAME = 16, ITEMS_PER_TENSOR = 128 };

bool st_onnx_spend(st_onnx_call *call, int64_t nodes, int64_t items) {
    st_onnx_importer *importer = call->importer;
    importer->unrolled_nodes += nodes;
    importer->unrolled_items += items;
    if (importer->unrolled_nodes > ST_ONNX_MAX_UNROLLED_NODES ||
        importer->unrolled_items / ITEMS_PER_NODE > ST_ONNX_MAX_UNROLLED_NODES)
        ST_REFUSE(call, "unrolling loops and functions takes more than the limit of %d nodes",
                  ST_ONNX_MAX_UNROLLED_NODES);
    return !st_onnx_failed(call);
}

void st_onnx_assign(st_onnx_value *to, const st_onnx_value *from) {
    to->tensor = from->tensor;
    to->is_sequence = from->is_sequence;
    to->is_nothing = from->is_nothing;
    to->items = from->items;
    to->item_count = from->item_count;
    to->item_capacity = from->item_capacity;
}

st_onnx_value *st_onnx_hold(st_onnx_call *call, const char *name, st_tensor *tensor) {
    st_onnx_value *value = st_onnx_scratch(call, 1, sizeof *value);
    if (value)
        *value = (st_onnx_value){.name = name, .tensor = tensor};
    return value;
}

st_onnx_scope *st_onnx_body(st_onnx_call *call, const char *name, int inputs, int outputs) {
    const st_onnx_attribute *attribute = st_onnx_find(call, name, ST_ONNX_GRAPH);
    st_onnx_scope *body = attribute ? attribute->body : NULL;
    if (!body)
        ST_REFUSE(call, "attribute \"%s\" is missing", name);
    else if (body->graph->inputs.count != inputs || body->graph->outputs.count != outputs)
        ST_REFUSE(call, "its %s has %d inputs and %d outputs, not %d and %d", name,
                  body->graph->inputs.count, body->graph->outputs.count, inputs, outputs);
    return st_onnx_failed(call) ? NULL : body;
}

const char *st_onnx_loop_module(st_onnx_call *call) {
    st_onnx_importer *importer = call->importer;
    const char *module = call->graph->origin.module;
    const char *path = st_pool_format(importer->pool, "%s%sloop", module, module[0] ? "." : "");
    int64_t earlier = path ? st_onnx_count_use(importer, path) : -1;
    if (earlier > 0)
        path = st_pool_format(importer->pool, "%s%" PRId64, path, earlier + 1);
    if (earlier < 0 || !path)
        st_graph_out_of_memory(call->graph);
    return path;
}

/* Every run shares the one leaf, which goes by a name that nothing else in the model has. */
static st_status add_initializer(st_onnx_importer *importer, st_onnx_value *value,
                                 st_error *error) {
    const char *name = value->name;
    while (name && st_map_get(&importer->scope.values, name))
        name = st_pool_format(importer->pool, "%s_%d", value->name, ++importer->renamed_count + 1);
    if (!name || !st_map_put(importer->pool, &importer->scope.values, name, value))
        return ST_OUT_OF_MEMORY(error);
    value->name = name;
    const char *kind = value->notes ? value->notes->kind : NULL;
    bool trained = kind ? strcmp(kind, "PARAMETER") == 0 : !importer->marks_parameters;
    st_status status =
        st_onnx_leaf(importer->graph, importer->path, value->initializer,
                     trained ? ST_ROLE_PARAMETER : ST_ROLE_CONSTANT, name, &value->tensor, error);
    if (status != ST_OK)
        st_error_locate(error, "initializer \"%s\"", name);
    return status;
}

static st_onnx_value **instances(st_onnx_call *call, st_onnx_value *const *values, int count) {
    st_onnx_value **found = st_onnx_scratch(call, count, sizeof(st_onnx_value *));
    for (int i = 0; found && i < count; i++)
        found[i] = values[i] ? values[i]->instance : NULL;
    return found;
}

static int64_t count_items(const st_onnx_step *step) {
    const st_onnx_node *node = step->node;
    int64_t names = (int64_t)node->inputs.count + node->outputs.count + step->captures.count;
    int64_t items = (int64_t)(strlen(node->name) + strlen(node->op_type) + strlen(node->domain) +
                              (node->scopes ? strlen(node->scopes) : 0));
    for (int32_t i = 0; i < node->attributes.count; i++) {
        const st_onnx_attribute *attribute = &node->attributes.items[i];
        items += 4 * ((int64_t)attribute->integers.count + attribute->floats.count);
        if (attribute->tensor && !attribute->tensor->is_raw)
            items += attribute->tensor->walked_bytes;
    }
    return items + ITEMS_PER_NAME * (names + node->attributes.count);
}

static st_onnx_step *copy_step(st_onnx_call *call, const st_onnx_step *original) {
    struct {
        st_onnx_step step;
        st_onnx_node node;
    } *copy = st_onnx_scratch(call, 1, sizeof *copy);
    int output_count = original->node->outputs.count;
    st_onnx_value *outputs = st_onnx_scratch(call, output_count, sizeof *outputs);
    if (!copy || !outputs)
        return NULL;
    for (int i = 0; i < output_count; i++)
        if (original->outputs[i]) {
            outputs[i] =
                (st_onnx_value){.name = original->outputs[i]->name, .producer = &copy->step};
            original->outputs[i]->instance = &outputs[i];
        }
    copy->node = *original->node;
    copy->step = *original;
    copy->step.node = &copy->node;
    copy->step.position = call->importer->model->graph.nodes.count + call->importer->copy_count++;
    copy->step.inputs = instances(call, original->inputs, copy->node.inputs.count);
    copy->step.outputs = instances(call, original->outputs, output_count);
    copy->step.captures.items = instances(call, original->captures.items, original->captures.count);
    st_onnx_resolve_attributes(call, &copy->node);
    return st_onnx_spend(call, 1, count_items(&copy->step)) ? &copy->step : NULL;
}

/* Fills `steps` with copies of those that the needed outputs depend on. */
static st_status copy_body(st_onnx_call *call, const st_onnx_run *run, st_onnx_steps *steps,
                           st_error *error) {
    const st_onnx_scope *body = run->body;
    const st_onnx_graph *graph = body->graph;
    int64_t names = (int64_t)graph->inputs.count + graph->outputs.count + graph->initializers.count;
    st_onnx_spend(call, 1, ITEMS_PER_NAME * names);
    for (int32_t i = 0; i < graph->inputs.count; i++)
        body->inputs[i]->instance = run->inputs[i];
    for (int32_t i = 0; i < body->steps.count && !st_onnx_failed(call); i++)
        if (!ST_PUSH(call->importer->pool, steps, copy_step(call, body->steps.items[i])))
            return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_graph_status(call->graph, error));
    for (int32_t i = 0; i < graph->outputs.count; i++) {
        if (!run->outputs[i].needed)
            continue;
        if (!body->outputs[i]->instance)
            return ST_FAIL(error, ST_BAD_INPUT, "output \"%s\" is an input that was left out",
                           body->outputs[i]->name);
        body->outputs[i]->instance->needed = true;
    }
    st_onnx_prune(steps);
    return ST_OK;
}

static st_status lower_body(st_onnx_call *call, const st_onnx_run *run, st_error *error) {
    st_onnx_importer *importer = call->importer;
    const st_onnx_scope *body = run->body;
    st_onnx_steps steps = {0};
    ST_TRY(copy_body(call, run, &steps, error));
    ST_TRY(st_onnx_check_operators(importer, &steps, error));
    for (int32_t i = 0; i < body->graph->initializers.count; i++)
        if (body->initializers[i]->needed && !body->initializers[i]->tensor)
            ST_TRY(add_initializer(importer, body->initializers[i], error));
    for (int32_t i = 0; i < steps.count; i++) {
        ST_TRY(st_onnx_lower(importer, steps.items[i], error));
        int64_t made = call->graph->tensors.count - importer->counted_tensors;
        importer->counted_tensors = call->graph->tensors.count;
        st_onnx_spend(call, 0,
                      ITEMS_PER_TENSOR * made + (int64_t)strlen(call->graph->origin.module));
        ST_TRY(st_graph_status(call->graph, error));
    }
    for (int32_t i = 0; i < body->graph->outputs.count; i++)
        if (run->outputs[i].needed)
            st_onnx_assign(&run->outputs[i], body->outputs[i]->instance);
    return ST_OK;
}

bool st_onnx_run_body(st_onnx_call *call, const st_onnx_run *run) {
    st_onnx_importer *importer = call->importer;
    st_onnx_frame outer = importer->frame, *frame = &importer->frame;
    st_origin origin = call->graph->origin;
    if (outer.depth == ST_ONNX_MAX_NESTING)
        ST_REFUSE(call, "subgraphs and functions are nested deeper than the limit of %d",
                  ST_ONNX_MAX_NESTING);
    if (st_onnx_failed(call))
        return false;
    if (frame->depth++ == 0 && run->trip == 0)
        importer->counted_tensors = call->graph->tensors.count;
    frame->module = run->loop_module ? st_pool_format(&call->graph->pool, "%s.%" PRId64,
                                                      run->loop_module, run->trip)
                                     : origin.module;
    frame->name = origin.name;
    if (call->own_module[0])
        frame->own_module = call->own_module;
    st_error error;
    st_status status = frame->module ? lower_body(call, run, &error) : ST_OUT_OF_MEMORY(&error);
    if (status != ST_OK)
        call->graph->error = error; /* which names the inner node too */
    *frame = outer;
    call->graph->origin = origin;
    return status == ST_OK;
}

void st_onnx_run_in_place(st_onnx_call *call, st_onnx_scope *body, st_onnx_value *const *inputs) {
    int count = body->graph->outputs.count;
    st_onnx_value *outputs = st_onnx_scratch(call, count, sizeof *outputs);
    for (int i = 0; outputs && i < count; i++)
        outputs[i].needed = st_onnx_needs(call, i);
    if (!outputs ||
        !st_onnx_run_body(call, &(st_onnx_run){.body = body, .inputs = inputs, .outputs = outputs}))
        return;
    for (int i = 0; i < count; i++)
        if (outputs[i].needed)
            st_onnx_assign(call->step->outputs[i], &outputs[i]);
}
