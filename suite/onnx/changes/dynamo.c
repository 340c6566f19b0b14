/* What the optimizer of PyTorch's dynamo exporter has folded. The file's signature lists the real
 * parameters, and a folded initializer lists every value that went into it. */
#include "suite/onnx/changes/changes.h"

#include <ctype.h>
#include <string.h>

/* These keep each element once. "val" is a step within an operation, such as the transposition
 * within a linear layer. */
static const char *const rearrangements[] = {
    "_to_copy",  "_unsafe_view", "alias",   "cat",     "clone",     "contiguous",
    "flatten",   "flip",         "numpy_t", "permute", "reshape",   "roll",
    "squeeze",   "stack",        "t",       "to",      "transpose", "type_as",
    "unflatten", "unsqueeze",    "val",     "view",
};

size_t st_onnx_stem_length(const char *name, size_t length) {
    size_t stem = length;
    while (stem > 0 && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return stem > 0 && stem < length && name[stem - 1] == '_' ? stem - 1 : length;
}

bool st_onnx_is_result_of(const char *name, size_t length, const char *const *operations,
                          int count) {
    size_t stem = st_onnx_stem_length(name, length);
    for (int i = 0; i < count; i++)
        if (strlen(operations[i]) == stem && memcmp(operations[i], name, stem) == 0)
            return true;
    return false;
}

static bool only_rearranges(const char *name, size_t length) {
    return st_onnx_is_result_of(name, length, rearrangements, ST_COUNT(rearrangements));
}

/* Such as a class token that was expanded to a batch of one, which copies nothing. */
static bool is_expanded_to_one_row(const st_onnx_value *value) {
    static const char *const expansions[] = {"expand", "repeat"};
    return st_onnx_is_result_of(value->name, strlen(value->name), expansions,
                                ST_COUNT(expansions)) &&
           value->tensor && value->tensor->shape.rank > 1 &&
           st_elements(value->tensor) == st_size(value->tensor, -1);
}

static const st_onnx_value *initializer_named(const st_onnx_dynamo *self, const char *name) {
    const st_onnx_value *value = st_map_get(&self->importer->scope.values, name);
    return value && value->initializer ? value : NULL;
}

static bool list_sources(st_onnx_dynamo *self) {
    st_pool *pool = self->importer->pool;
    if (!st_onnx_read_signature(pool, self->importer->model->graph.signature, &self->signature))
        return false;
    self->sources = ST_NEW(pool, st_onnx_source, self->signature.parameters.count);
    for (int32_t i = 0; self->sources && i < self->signature.parameters.count; i++) {
        const char *name = self->signature.parameters.items[i];
        const st_onnx_value *value = initializer_named(self, name);
        self->sources[i] = (st_onnx_source){name, .copies = st_onnx_is_trained(value),
                                            .is_in_file = value != NULL};
        if (!st_map_put(pool, &self->by_name, name, &self->sources[i]))
            return false;
    }
    return self->sources != NULL;
}

/* The weight that takes in a batch norm keeps its name, but not its notes. The norm's own
 * parameters are then accounted for. */
static bool find_folded_norms(st_onnx_dynamo *self) {
    st_map lost_norms = {0};
    for (int32_t i = 0; i < self->signature.buffers.count; i++) {
        const char *name = self->signature.buffers.items[i];
        size_t length = st_onnx_owner_length(name);
        if (strcmp(name + length + (length > 0), "running_var") == 0 &&
            !initializer_named(self, name) &&
            !st_map_store(self->importer->pool, &lost_norms, name, length, self))
            return false;
    }
    for (int32_t i = 0; lost_norms.count > 0 && i < self->importer->scope.steps.count; i++) {
        const st_onnx_step *step = self->importer->scope.steps.items[i];
        const char *type = step->node->op_type;
        bool takes_norms = strcmp(type, "Conv") == 0 || strcmp(type, "ConvTranspose") == 0 ||
                           strcmp(type, "Gemm") == 0;
        const st_onnx_value *weight =
            takes_norms && step->node->inputs.count > 1 ? step->inputs[1] : NULL;
        if (st_onnx_is_trained(weight) && weight->initializer && !weight->notes)
            st_onnx_note_change(self->found, ST_CHANGE_FOLDED_NORM, weight->name);
    }
    if (self->found->of[ST_CHANGE_FOLDED_NORM].count == 0)
        return true;
    for (int32_t i = 0; i < self->signature.parameters.count; i++) {
        st_onnx_source *source = &self->sources[i];
        if (st_map_find(&lost_norms, source->name, st_onnx_owner_length(source->name)))
            source->is_in_file = true;
    }
    return true;
}

/* For each initializer that holds a recurrent layer's gates: how many parameters do so when they
 * are only joined, which is one weight or two biases for each direction. */
static bool count_gate_parameters(const st_onnx_dynamo *self, st_map *counts) {
    st_pool *pool = self->importer->pool;
    for (int32_t i = 0; i < self->importer->scope.steps.count; i++) {
        const st_onnx_step *step = self->importer->scope.steps.items[i];
        int end = st_onnx_is_recurrent(step->node) ? step->node->inputs.count : 0;
        for (int input = 1; input <= 3 && input < end; input++) {
            const st_onnx_value *gates = step->inputs[input];
            if (!st_onnx_is_trained(gates))
                continue;
            int64_t count = st_size(gates->tensor, 0) * (input == 3 ? 2 : 1);
            int64_t *kept = st_pool_copy(pool, &count, 1, sizeof count);
            if (!kept || !st_map_put(pool, counts, gates->name, kept))
                return false;
        }
    }
    return true;
}

/* `gate_count` is NULL unless the value holds gates, whose list also has what only gave sizes. */
static void examine_fold(st_onnx_dynamo *self, const st_onnx_value *value,
                         const int64_t *gate_count) {
    const char *list = value->notes->folded_from, *name, *first = NULL;
    bool trained = st_onnx_is_trained(value);
    bool rearranged =
        only_rearranges(value->name, strlen(value->name)) || is_expanded_to_one_row(value);
    int source_count = 0;
    for (size_t length; st_onnx_next_listed(&list, &name, &length);) {
        st_onnx_source *source = st_map_find(&self->by_name, name, length);
        if (!source) {
            rearranged &= only_rearranges(name, length);
            continue;
        }
        self->has_folds = true;
        source->is_in_file |= trained || !value->needed;
        source->copies += trained && strcmp(source->name, value->name) != 0;
        source_count++;
        first = first ? first : source->name;
    }
    if (trained && first && !(gate_count ? source_count == *gate_count : rearranged))
        st_onnx_note_change(self->found, ST_CHANGE_FOLDED, first);
}

bool st_onnx_find_dynamo_changes(st_onnx_importer *importer, st_onnx_findings *found) {
    st_onnx_dynamo self = {.importer = importer, .found = found};
    st_map gate_counts = {0};
    if (!list_sources(&self) || !find_folded_norms(&self) ||
        !count_gate_parameters(&self, &gate_counts))
        return false;
    for (int32_t i = 0; i < importer->model->graph.initializers.count; i++) {
        const st_onnx_value *value = importer->scope.initializers[i];
        if (value->notes && !value->notes->kind)
            examine_fold(&self, value, st_map_get(&gate_counts, value->name));
    }
    for (int32_t i = 0; i < self.signature.parameters.count; i++)
        if (self.sources[i].copies > 1)
            st_onnx_note_change(found, ST_CHANGE_UNTIED, self.sources[i].name);
    return st_onnx_find_merges(&self);
}
