/* Tells parameters from constants. PyTorch's dynamo exporter says which is which. With any other,
 * every float initializer is trained, and those that do not look like weights are doubted. */
#include "suite/onnx/importer.h"

#include "suite/autodiff.h"
#include "suite/onnx/format/weights.h"
#include "suite/onnx/review.h"

#include <string.h>

/* Counts the parameters among what a tensor was folded from, and finds the last. */
static int count_sources(const char *list, const st_map *parameters, const char **source) {
    int count = 0;
    const char *name;
    for (size_t length; st_onnx_next_listed(&list, &name, &length);) {
        const char *found = st_map_find(parameters, name, length);
        if (found) {
            *source = found;
            count++;
        }
    }
    return count;
}

/* A weight that takes in a batch norm loses its notes, and may gain a bias named after it. */
static bool is_named_as_parameter(const char *name, const st_map *parameters) {
    const char *last = strrchr(name, '_');
    return st_map_get(parameters, name) ||
           (last && strcmp(last, "_bias") == 0 && st_map_find(parameters, name, last - name));
}

static st_status add_initializer(st_onnx_importer *importer, st_onnx_value *value,
                                 const st_map *parameters, st_error *error) {
    const st_onnx_info *notes = value->notes;
    const char *source = NULL;
    int sources = 0;
    bool trained = !importer->marks_parameters;
    if (!trained && notes && notes->kind) {
        trained = strcmp(notes->kind, "PARAMETER") == 0;
    } else if (!trained) {
        sources = count_sources(notes ? notes->folded_from : NULL, parameters, &source);
        trained = sources > 0 || is_named_as_parameter(value->name, parameters);
    }
    st_graph *graph = importer->graph;
    ST_TRY(st_onnx_leaf(graph, importer->path, value->initializer,
                        trained ? ST_ROLE_PARAMETER : ST_ROLE_CONSTANT, value->name, &value->tensor,
                        error));
    if (sources == 1 && strcmp(source, value->name) != 0) {
        value->tensor->source_name = st_pool_format(&graph->pool, "%s", source);
        if (!value->tensor->source_name)
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static st_onnx_value *initializer_at(const st_onnx_importer *importer, int32_t index) {
    return st_map_get(&importer->scope.values,
                      importer->model->graph.initializers.items[index].name);
}

st_status st_onnx_add_initializers(st_onnx_importer *importer, st_error *error) {
    const st_onnx_graph *graph = &importer->model->graph;
    st_onnx_signature signature;
    if (!st_onnx_read_signature(importer->pool, graph->signature, &signature))
        return ST_OUT_OF_MEMORY(error);
    importer->marks_parameters = graph->signature != NULL;
    for (int32_t i = 0; i < graph->initializers.count; i++) {
        const st_onnx_info *notes = initializer_at(importer, i)->notes;
        importer->marks_parameters |= notes && notes->kind;
    }
    for (int32_t i = 0; i < graph->initializers.count; i++) {
        st_onnx_value *value = initializer_at(importer, i);
        if (value->needed &&
            add_initializer(importer, value, &signature.is_parameter, error) != ST_OK) {
            st_error_locate(error, "initializer \"%s\"", value->name);
            return error->status;
        }
    }
    return ST_OK;
}

void st_onnx_freeze_marked(st_onnx_importer *importer) {
    for (int32_t i = 0; i < importer->model->graph.initializers.count; i++) {
        const st_onnx_value *value = initializer_at(importer, i);
        const char *flag = value->notes ? value->notes->requires_grad : NULL;
        if (flag && strcmp(flag, "False") == 0 && value->tensor &&
            value->tensor->role == ST_ROLE_PARAMETER)
            value->tensor->role = ST_ROLE_FROZEN;
    }
}

typedef enum {
    WEIGHT,       /* the operator takes a weight, bias, scale or table there */
    IF_VECTOR,    /* a bias or a scale, if it varies along one axis only */
    IF_RESULT_IS, /* the operator only rearranges it */
} use;

static const struct {
    const char *op_type;
    int first_input, last_input;
    use use;
} uses[] = {
    {"Conv", 1, 2, WEIGHT},
    {"ConvTranspose", 1, 2, WEIGHT},
    {"Gemm", 0, 2, WEIGHT},
    {"MatMul", 0, 1, WEIGHT},
    {"Einsum", 0, INT32_MAX, WEIGHT},
    {"Gather", 0, 0, WEIGHT},
    {"RNN", 1, 3, WEIGHT},
    {"GRU", 1, 3, WEIGHT},
    {"LSTM", 1, 3, WEIGHT},
    {"PRelu", 1, 1, WEIGHT},
    {"BatchNormalization", 1, 2, WEIGHT},
    {"GroupNormalization", 1, 2, WEIGHT},
    {"InstanceNormalization", 1, 2, WEIGHT},
    {"LayerNormalization", 1, 2, WEIGHT},
    {"RMSNormalization", 1, 1, WEIGHT},
    {"Add", 0, 1, IF_VECTOR},
    {"Mul", 0, 1, IF_VECTOR},
    {"Cast", 0, 0, IF_RESULT_IS},
    {"CastLike", 0, 0, IF_RESULT_IS},
    {"Concat", 0, INT32_MAX, IF_RESULT_IS},
    {"Expand", 0, 0, IF_RESULT_IS},
    {"Flatten", 0, 0, IF_RESULT_IS},
    {"Identity", 0, 0, IF_RESULT_IS},
    {"Reshape", 0, 0, IF_RESULT_IS},
    {"Slice", 0, 0, IF_RESULT_IS},
    {"Split", 0, 0, IF_RESULT_IS},
    {"Squeeze", 0, 0, IF_RESULT_IS},
    {"Transpose", 0, 0, IF_RESULT_IS},
    {"Unsqueeze", 0, 0, IF_RESULT_IS},
};

bool st_onnx_is_vector(const st_tensor *tensor) {
    int long_axes = 0;
    for (int axis = 0; tensor && axis < tensor->shape.rank; axis++)
        long_axes += tensor->shape.sizes[axis] > 1;
    return long_axes == 1;
}

/* That of a layer with one output has one element. */
static bool may_be_bias(const st_tensor *tensor) {
    return st_onnx_is_vector(tensor) || (tensor && tensor->shape.rank == 1);
}

static void mark_weights(const st_onnx_step *step) {
    int row = 0;
    while (row < ST_COUNT(uses) && strcmp(uses[row].op_type, step->node->op_type) != 0)
        row++;
    if (row == ST_COUNT(uses))
        return;
    bool result_is = false, result_is_added = false;
    for (int32_t i = 0; i < step->node->outputs.count; i++) {
        result_is |= step->outputs[i] && step->outputs[i]->used_as_weight;
        result_is_added |= step->outputs[i] && step->outputs[i]->is_added;
    }
    use kind = uses[row].use;
    for (int i = uses[row].first_input; i <= uses[row].last_input && i < step->node->inputs.count;
         i++) {
        st_onnx_value *input = step->inputs[i];
        if (!input)
            continue;
        input->used_as_weight |=
            kind == WEIGHT || (kind == IF_VECTOR ? may_be_bias(input->tensor) : result_is);
        input->is_added |=
            kind == IF_RESULT_IS ? result_is_added : strcmp(uses[row].op_type, "Add") == 0;
    }
}

/* These exporters write buffers and constants just as they write parameters. A file that was built
 * node by node has no other model behind it, so its initializers are what its author trains. */
static bool has_unmarked_buffers(const st_onnx_model *model) {
    return model->producer &&
           (strcmp(model->producer, "pytorch") == 0 || strcmp(model->producer, "tf2onnx") == 0);
}

/* Learnt position tables are common, and start out all alike or at random. A mask, a table of sines
 * or one of distances has exact zeros among other values. */
static bool looks_learnt(const st_tensor *leaf) {
    float first[1024];
    int64_t count = st_elements(leaf) < ST_COUNT(first) ? st_elements(leaf) : ST_COUNT(first);
    st_error ignored;
    if (count < 2 || st_tensor_read(leaf, 0, count, first, &ignored) != ST_OK)
        return false;
    int zeros = 0;
    for (int i = 0; i < count; i++)
        zeros += first[i] == 0;
    return zeros == 0 || zeros == count;
}

/* A layer's own weight may be standardised or normalised before it is used. Its name still has the
 * part "weight", as in "conv.weight" or "conv.parametrizations.weight.original1". */
static bool is_named_as_a_weight(const char *name) {
    const char *part = strstr(name, ".weight");
    return part && (part[strlen(".weight")] == '\0' || part[strlen(".weight")] == '.');
}

st_status st_onnx_list_doubts(st_onnx_importer *importer, st_onnx_report *report, st_error *error) {
    if (importer->marks_parameters)
        return ST_OK;
    st_graph *graph = importer->graph;
    bool *reached = ST_NEW(importer->pool, bool, graph->tensors.count);
    if (!reached)
        return ST_OUT_OF_MEMORY(error);
    st_mark_reached(graph, reached);
    for (int32_t i = importer->scope.steps.count - 1; i >= 0; i--)
        mark_weights(importer->scope.steps.items[i]);
    for (int32_t i = 0; i < graph->tensors.count; i++) {
        const st_tensor *leaf = graph->tensors.items[i];
        if (leaf->role != ST_ROLE_PARAMETER || !reached[i])
            continue;
        const st_onnx_value *value = st_map_get(&importer->scope.values, leaf->name);
        if (value->used_as_weight || is_named_as_a_weight(leaf->name))
            continue;
        st_onnx_doubt doubt = {leaf->name, has_unmarked_buffers(importer->model) &&
                                               !(value->is_added && looks_learnt(leaf))};
        if (!ST_PUSH(&graph->pool, &report->doubts, doubt))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}
