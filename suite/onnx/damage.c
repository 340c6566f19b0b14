/* The traces that PyTorch's exporters leave where their defaults have changed what is trained. */
#include "suite/onnx/review.h"

#include <string.h>

/* Dynamo merges equal tensors only up to this size, so a larger one that is shared was tied. */
enum { MAX_MERGED_ELEMENTS = 1024, MAX_COMPARED_TABLES = 16 };

#define WITH_BATCH_NORM                                                                            \
    "dynamo=False, do_constant_folding=False, training=torch.onnx.TrainingMode.TRAINING"

typedef enum { INFERENCE_NORM, FOLDED_NORM, UNTIED, MERGED, FOLDED, KIND_COUNT } kind;

static const struct {
    const char *what, *effect;
} kinds[KIND_COUNT] = {
    [INFERENCE_NORM] = {"batch norm is in inference mode",
                        "it neither uses the batch's statistics nor updates its own"},
    [FOLDED_NORM] = {"batch norm was probably folded into convolutions or linear layers",
                     "the model trains without it"},
    [UNTIED] = {"tied weights were probably untied", "the copies are trained apart"},
    [MERGED] = {"parameters are missing, probably merged with equal ones or folded away",
                "they are not trained on their own"},
    [FOLDED] = {"parameters were probably folded into other tensors",
                "those are trained in their place"},
};

typedef struct {
    st_onnx_importer *importer;
    st_onnx_signature signature;
    st_map folded; /* the parameters from which something was folded */
    struct {
        const char *example;
        int count;
    } found[KIND_COUNT];
} search;

static void note(search *self, kind which, const char *name) {
    if (self->found[which].count++ == 0)
        self->found[which].example = name;
}

static bool starts_with(const char *text, const char *start) {
    return text && strncmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static const st_onnx_value *initializer_named(const search *self, const char *name) {
    const st_onnx_value *value = st_map_get(&self->importer->scope.values, name);
    return value && value->initializer ? value : NULL;
}

static bool is_trained(const st_onnx_value *value) {
    return value && value->tensor && value->tensor->role == ST_ROLE_PARAMETER;
}

/* The legacy exporter names what it has computed after its reader, as in "onnx::Conv_26". */
static bool is_computed(const st_onnx_value *value) {
    return is_trained(value) && starts_with(value->tensor->name, "onnx::");
}

static bool has_lost_statistics(const search *self) {
    for (int32_t i = 0; i < self->signature.buffers.count; i++) {
        const char *name = self->signature.buffers.items[i];
        if (ends_with(name, "running_var") && !initializer_named(self, name))
            return true;
    }
    return false;
}

/* Dynamo keeps the name of a weight that takes in a batch norm, but not its notes. */
static void find_norms(search *self) {
    bool lost_statistics = has_lost_statistics(self);
    for (int32_t i = 0; i < self->importer->scope.steps.count; i++) {
        const st_onnx_step *step = self->importer->scope.steps.items[i];
        const st_onnx_node *node = step->node;
        if (st_onnx_uses_running_statistics(self->importer, step))
            note(self, INFERENCE_NORM, step->inputs[3]->name);
        if (!(starts_with(node->op_type, "Conv") || strcmp(node->op_type, "Gemm") == 0) ||
            node->inputs.count < 2 || !is_trained(step->inputs[1]))
            continue;
        const st_onnx_value *weight = step->inputs[1];
        if ((is_computed(weight) && node->inputs.count > 2 && is_computed(step->inputs[2])) ||
            (lost_statistics && weight->initializer &&
             !(weight->notes && (weight->notes->kind || weight->notes->folded_from))))
            note(self, FOLDED_NORM, weight->name);
    }
}

/* By a few elements. Weights that cannot be read tell nothing. */
static bool is_transpose(const st_tensor *matrix, const st_tensor *table) {
    int64_t rows = st_size(table, 0), columns = st_size(table, 1);
    if (matrix->shape.rank != 2 || st_size(matrix, 0) != columns || st_size(matrix, 1) != rows)
        return false;
    float last = 0;
    bool varies = false;
    for (int sample = 0; sample < 4; sample++) {
        int64_t row = (rows - 1) * sample / 3, column = (columns - 1) * (3 - sample) / 3;
        float a, b;
        st_error ignored;
        if (st_tensor_read(table, row * columns + column, 1, &a, &ignored) != ST_OK ||
            st_tensor_read(matrix, column * rows + row, 1, &b, &ignored) != ST_OK || a != b)
            return false;
        varies |= sample > 0 && a != last;
        last = a;
    }
    return varies;
}

/* A scale or bias, which is folded only to give it more axes, and trains as it would have. */
static bool is_reshaped_vector(const st_tensor *tensor) {
    return tensor->shape.rank > 1 && st_onnx_is_vector(tensor);
}

/* A weight that was only transposed for its MatMul trains as it would have. */
static void find_legacy_folds(search *self) {
    const st_graph *graph = self->importer->graph;
    const st_tensor *tables[MAX_COMPARED_TABLES];
    int table_count = 0;
    for (int32_t n = 0; n < graph->nodes.count && table_count < MAX_COMPARED_TABLES; n++) {
        const st_node *node = graph->nodes.items[n];
        if (node->op == ST_OP_GATHER && node->inputs[0]->role == ST_ROLE_PARAMETER &&
            node->inputs[0]->shape.rank == 2)
            tables[table_count++] = node->inputs[0];
    }
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *leaf = graph->tensors.items[id];
        if (leaf->role != ST_ROLE_PARAMETER || !starts_with(leaf->name, "onnx::") ||
            is_reshaped_vector(leaf) ||
            (starts_with(leaf->name, "onnx::Conv") && self->found[FOLDED_NORM].count > 0))
            continue;
        if (!starts_with(leaf->name, "onnx::MatMul")) {
            note(self, FOLDED, leaf->name);
            continue;
        }
        for (int i = 0; i < table_count; i++)
            if (is_transpose(leaf, tables[i])) {
                note(self, UNTIED, tables[i]->name);
                break;
            }
    }
}

static bool find_dynamo_folds(search *self) {
    const st_onnx_graph *graph = &self->importer->model->graph;
    for (int32_t i = 0; i < graph->initializers.count; i++) {
        const st_onnx_value *value = initializer_named(self, graph->initializers.items[i].name);
        if (!is_trained(value) || !value->notes || value->notes->kind)
            continue;
        const char *list = value->notes->folded_from, *name, *source = NULL;
        int ingredients = 0;
        for (size_t length; st_onnx_next_listed(&list, &name, &length); ingredients++) {
            const char *parameter = st_map_find(&self->signature.is_parameter, name, length);
            if (parameter && !st_map_put(self->importer->pool, &self->folded, parameter, self))
                return false;
            source = parameter ? parameter : source;
        }
        if (source && strcmp(source, value->name) != 0 &&
            is_trained(initializer_named(self, source)))
            note(self, UNTIED, source);
        else if (source && ingredients > 1 && !is_reshaped_vector(value->tensor))
            note(self, FOLDED, source);
    }
    return true;
}

/* Dynamo's optimizer turns every Constant node into an initializer. */
static bool may_be_optimized(const search *self) {
    const st_onnx_graph *graph = &self->importer->model->graph;
    for (int32_t i = 0; i < graph->nodes.count; i++)
        if (strcmp(graph->nodes.items[i].op_type, "Constant") == 0)
            return self->folded.count > 0;
    return true;
}

static size_t module_length(const char *parameter) {
    const char *dot = strrchr(parameter, '.');
    return dot ? (size_t)(dot - parameter) : 0;
}

/* The signature also lists the second names of tied weights, and modules that never run. */
static bool find_missing(search *self) {
    st_pool *pool = self->importer->pool;
    const st_graph *graph = self->importer->graph;
    st_map running = {0}, tied = {0};
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        const char *module = node->origin.module;
        if (!st_map_put(pool, &running, module, self))
            return false;
        for (int i = 0; i < node->input_count; i++) {
            const st_tensor *input = node->inputs[i];
            if (input->role == ST_ROLE_PARAMETER && st_elements(input) > MAX_MERGED_ELEMENTS &&
                !st_map_put(pool, &tied, module, self))
                return false;
        }
    }
    for (int32_t i = 0; self->found[FOLDED_NORM].count && i < self->signature.buffers.count; i++) {
        const char *name = self->signature.buffers.items[i]; /* its norm has a warning already */
        if (ends_with(name, "running_var") &&
            !st_map_store(pool, &running, name, module_length(name), NULL))
            return false;
    }
    for (int32_t i = 0; i < self->signature.parameters.count; i++) {
        const char *name = self->signature.parameters.items[i];
        size_t length = module_length(name);
        if (!initializer_named(self, name) && !st_map_get(&self->folded, name) &&
            st_map_find(&running, name, length) &&
            !(ends_with(name, "weight") && st_map_find(&tied, name, length)))
            note(self, MERGED, name);
    }
    return true;
}

static const char *recipe(const search *self) {
    bool has_batch_norm = self->found[INFERENCE_NORM].count + self->found[FOLDED_NORM].count > 0;
    return has_batch_norm ? WITH_BATCH_NORM : "dynamo=True, optimize=False";
}

st_status st_onnx_warn_of_damage(st_onnx_importer *importer, st_onnx_report *report,
                                 st_error *error) {
    search self = {.importer = importer};
    if (!st_onnx_read_signature(importer->pool, importer->model->graph.signature, &self.signature))
        return ST_OUT_OF_MEMORY(error);
    find_norms(&self);
    if (!importer->marks_parameters)
        find_legacy_folds(&self);
    else if (!find_dynamo_folds(&self) || (may_be_optimized(&self) && !find_missing(&self)))
        return ST_OUT_OF_MEMORY(error);

    st_pool *pool = &importer->graph->pool;
    for (int which = 0; which < KIND_COUNT; which++) {
        int count = self.found[which].count;
        if (count == 0)
            continue;
        const char *others = count > 1 ? st_pool_format(pool, " and %d more", count - 1) : "";
        const char *warning = st_pool_format(
            pool, "%s (\"%.200s\"%s), so %s; export with %s", kinds[which].what,
            self.found[which].example, others ? others : "", kinds[which].effect, recipe(&self));
        if (!warning || !ST_PUSH(pool, &report->changes, warning))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}
