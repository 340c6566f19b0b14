/* Finds a model's local functions, and inlines calls to them. */
#include "core/base/hash.h"
#include "suite/onnx/lowering/bodies.h"

#include <inttypes.h>
#include <string.h>

struct st_onnx_callee {
    uint64_t key;
    st_onnx_function *function;
    st_onnx_scope body; /* linked at the first call */
    bool running;
};

/* A hash, so that looking for a function takes no memory and cannot fail. */
static uint64_t key_of(const char *domain, const char *name, const char *overload) {
    uint64_t key = st_hash_text(0, st_onnx_is_default_domain(domain) ? "" : domain);
    return st_hash_text(st_hash_text(key, name), overload);
}

st_status st_onnx_note_functions(st_onnx_importer *importer, st_error *error) {
    for (int32_t i = 0; i < importer->model->functions.count; i++) {
        st_onnx_function *function = &importer->model->functions.items[i];
        st_onnx_callee *callee = ST_NEW(importer->pool, st_onnx_callee, 1);
        if (!callee)
            return ST_OUT_OF_MEMORY(error);
        callee->key = key_of(function->domain, function->name, function->overload);
        callee->function = function;
        if (st_map_find(&importer->functions, &callee->key, sizeof callee->key))
            return ST_FAIL(error, ST_BAD_INPUT, "duplicate name: function \"%s\" is defined twice",
                           function->name);
        if (!st_map_store(importer->pool, &importer->functions, &callee->key, sizeof callee->key,
                          callee))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

st_onnx_callee *st_onnx_find_function(const st_onnx_importer *importer, const st_onnx_node *node) {
    uint64_t key = key_of(node->domain, node->op_type, node->overload);
    return st_map_find(&importer->functions, &key, sizeof key);
}

static const st_onnx_attribute *named(st_onnx_call *call, const st_onnx_attributes *attributes,
                                      const char *name) {
    if (!attributes || !st_onnx_spend(call, 0, attributes->count))
        return NULL;
    for (int32_t i = 0; i < attributes->count; i++)
        if (strcmp(attributes->items[i].name, name) == 0)
            return &attributes->items[i];
    return NULL;
}

void st_onnx_resolve_attributes(st_onnx_call *call, st_onnx_node *node) {
    const st_onnx_frame *frame = &call->importer->frame;
    st_onnx_attributes written = node->attributes;
    if (written.count == 0)
        return;
    st_onnx_attribute *resolved = st_onnx_scratch(call, written.count, sizeof *resolved);
    node->attributes = (st_onnx_attributes){resolved, 0, written.count};
    for (int32_t i = 0; resolved && i < written.count; i++) {
        const st_onnx_attribute *attribute = &written.items[i];
        const char *reference = attribute->reference;
        if (reference && reference[0]) {
            if (!frame->arguments)
                ST_REFUSE(call, "attribute \"%s\" refers to \"%s\" outside any function",
                          attribute->name, reference);
            attribute = named(call, frame->arguments, reference);
            attribute = attribute ? attribute : named(call, frame->defaults, reference);
            if (!attribute)
                continue;
            if (attribute->type == ST_ONNX_GRAPH)
                ST_REFUSE(call, "a graph as a function's attribute (\"%s\") is not supported",
                          reference);
        }
        st_onnx_attribute *copy = &resolved[node->attributes.count++];
        *copy = *attribute;
        copy->name = written.items[i].name;
        copy->understood = false;
    }
}

/* A module's first call keeps its path. Others are numbered, as in "encoder.Block.1". */
static const char *module_of_call(st_onnx_call *call) {
    st_onnx_importer *importer = call->importer;
    const char *module = call->graph->origin.module;
    int64_t uses = call->own_module[0] ? st_onnx_count_use(importer, module) : 1;
    if (uses <= 0)
        return uses == 0 ? module : NULL;
    const char *path = st_pool_format(importer->pool, "%s%s%.100s", module, module[0] ? "." : "",
                                      call->step->node->op_type);
    int64_t earlier = path ? st_onnx_count_use(importer, path) : -1;
    return earlier < 0 ? NULL : st_pool_format(&call->graph->pool, "%s.%" PRId64, path, earlier);
}

static bool prepare(st_onnx_call *call, st_onnx_callee *callee) {
    st_onnx_function *function = callee->function;
    st_onnx_graph *graph = &function->graph;
    st_error error;
    if (callee->running)
        ST_REFUSE(call, "function \"%s\" calls itself, and recursion is not supported",
                  function->name);
    if (call->input_count > graph->inputs.count || call->output_count > graph->outputs.count)
        ST_REFUSE(call, "the function has only %d inputs and %d outputs", graph->inputs.count,
                  graph->outputs.count);
    if (function->opset != 0)
        st_onnx_succeeds(call, st_onnx_check_opset(function->opset, &error), &error);
    if (!callee->body.graph && !st_onnx_failed(call))
        st_onnx_succeeds(call, st_onnx_link(call->importer, graph, &callee->body, &error), &error);
    return !st_onnx_failed(call);
}

st_tensor *st_onnx_inline(st_onnx_call *call) {
    st_onnx_node *node = call->step->node;
    st_onnx_callee *callee = st_onnx_find_function(call->importer, node);
    const char *module = module_of_call(call);
    if (!module)
        return st_graph_out_of_memory(call->graph);
    const st_onnx_function *function = callee->function;
    st_onnx_value **inputs =
        st_onnx_scratch(call, function->graph.inputs.count, sizeof(st_onnx_value *));
    if (!prepare(call, callee))
        return NULL;
    for (int i = 0; i < call->input_count; i++)
        inputs[i] = call->step->inputs[i];
    for (int32_t i = 0; i < node->attributes.count; i++)
        node->attributes.items[i].understood = true; /* a function need not use them all */

    st_onnx_frame outer = call->importer->frame, *frame = &call->importer->frame;
    frame->arguments = &node->attributes;
    frame->defaults = &function->defaults;
    frame->opset = function->opset ? function->opset : call->importer->model->opset;
    call->graph->origin.module = module;
    callee->running = true;
    st_onnx_run_in_place(call, &callee->body, inputs);
    callee->running = false;
    *frame = outer;
    return NULL;
}
