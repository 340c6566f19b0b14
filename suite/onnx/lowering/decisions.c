/* Works out what decides a branch or a loop, and makes sure that training cannot change it. */
#include "suite/onnx/lowering/bodies.h"

#include "suite/autodiff.h"

double st_onnx_decide(st_onnx_call *call, const st_onnx_value *value, const char *what) {
    st_onnx_importer *importer = call->importer;
    if (!value || !value->tensor || st_elements(value->tensor) != 1) {
        ST_REFUSE(call, "its %s must be a single number", what);
        return 0;
    }
    const void *elements = NULL;
    st_error error;
    if (st_evaluate(importer->evaluator, value->tensor, &elements, &error) != ST_OK) {
        if (error.status == ST_NO_MEMORY)
            st_graph_out_of_memory(call->graph);
        else
            st_graph_fail(
                call->graph, error.status,
                "data-dependent control flow is not supported; its %s (\"%s\") must follow "
                "from constants and shapes alone: %s; for such a model, use steptune tune "
                "--torch",
                what, value->name, error.message);
        return 0;
    }
    if (!ST_PUSH(importer->pool, &importer->decisions, value->tensor))
        st_graph_out_of_memory(call->graph);
    return st_element_get(value->tensor->dtype, elements, 0);
}

st_status st_onnx_check_decisions(st_onnx_importer *importer, st_error *error) {
    st_graph *graph = importer->graph;
    if (importer->decisions.count == 0)
        return ST_OK;
    bool *decides = ST_NEW(importer->pool, bool, graph->tensors.count);
    bool *reached = ST_NEW(importer->pool, bool, graph->tensors.count);
    if (!decides || !reached)
        return ST_OUT_OF_MEMORY(error);
    st_mark_reached(graph, reached);
    for (int32_t i = 0; i < importer->decisions.count; i++)
        decides[importer->decisions.items[i]->id] = true;
    for (int32_t id = graph->tensors.count - 1; id >= 0; id--) {
        const st_tensor *tensor = graph->tensors.items[id];
        if (!decides[id])
            continue;
        if (tensor->role == ST_ROLE_STATE || (tensor->role == ST_ROLE_PARAMETER && reached[id]))
            return ST_FAIL(error, ST_BAD_INPUT,
                           "data-dependent control flow is not supported: an If or a Loop is "
                           "decided by \"%s\", which training changes; for such a model, use "
                           "steptune tune --torch",
                           tensor->name);
        for (int i = 0; tensor->producer && i < tensor->producer->input_count; i++)
            decides[tensor->producer->inputs[i]->id] = true;
    }
    return ST_OK;
}
