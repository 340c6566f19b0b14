/* What the optimizer of PyTorch's dynamo exporter has merged or dropped: it keeps one of several
 * equal tensors, and leaves out a detach, a bias of zeros or a factor of one.
 *
 * That a parameter of the signature is missing proves nothing, since the signature also lists those
 * that are never used and the second names of tied ones. But each node's trace has the operands
 * that it had before. */
#include "suite/onnx/changes/changes.h"
#include "suite/onnx/changes/trace.h"

#include <string.h>

/* Larger tensors are never merged. */
enum { MAX_MERGED_ELEMENTS = 1024 };

static const char *const arithmetic[] = {"add", "div", "mul", "sub"};
static const char *const fillers[] = {"full", "full_like", "new_full", "new_ones",  "new_zeros",
                                      "ones", "ones_like", "zeros",    "zeros_like"};

typedef struct {
    st_onnx_dynamo *dynamo;
    st_pool *pool;
    st_map by_placeholder; /* of sources */
    st_map results;        /* of the traced operations that still have a node, and the inputs */
    bool has_traces;
    bool *carries_gradient; /* by tensor */
    /* Sets of modules: those that have nodes; that read a weight too large to have been merged;
     * that read another's folded tensor for their own; and in or around which arithmetic is gone.
     */
    st_map running, sharing, borrowing, near_gap;
} search;

static bool add(search *self, st_map *set, const char *name, size_t length) {
    return st_map_store(self->pool, set, name, length, self);
}

static bool index_names(search *self) {
    const st_onnx_dynamo *dynamo = self->dynamo;
    const st_onnx_graph *graph = &dynamo->importer->model->graph;
    for (int32_t i = 0; i < dynamo->signature.placeholders.count; i++)
        if (!st_map_put(self->pool, &self->by_placeholder, dynamo->signature.placeholders.items[i],
                        &dynamo->sources[i]))
            return false;
    for (int32_t i = 0; i < dynamo->signature.inputs.count; i++) {
        const char *name = dynamo->signature.inputs.items[i];
        if (!add(self, &self->results, name, strlen(name)))
            return false;
    }
    for (int32_t i = 0; i < graph->nodes.count; i++) {
        const char *trace = graph->nodes.items[i].trace, *name;
        size_t length;
        if (!st_trace_next_name(&trace, &name, &length))
            continue;
        self->has_traces = true;
        if (!add(self, &self->results, name, length))
            return false;
    }
    return true;
}

static bool note_modules(search *self) {
    const st_graph *graph = self->dynamo->importer->graph;
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        const char *module = node->origin.module;
        if (!add(self, &self->running, module, strlen(module)))
            return false;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]->role == ST_ROLE_PARAMETER &&
                st_elements(node->inputs[i]) > MAX_MERGED_ELEMENTS &&
                !add(self, &self->sharing, module, strlen(module)))
                return false;
    }
    return true;
}

static bool note_gradients(search *self) {
    const st_graph *graph = self->dynamo->importer->graph;
    bool *carries = self->carries_gradient = ST_NEW(self->pool, bool, graph->tensors.count);
    for (int32_t id = 0; carries && id < graph->tensors.count; id++) {
        const st_tensor *tensor = graph->tensors.items[id];
        const st_node *node = tensor->producer;
        carries[id] = tensor->role == ST_ROLE_PARAMETER;
        for (int i = 0; node && node->op != ST_OP_DETACH && i < node->input_count; i++)
            carries[id] |= tensor->dtype == ST_F32 && carries[node->inputs[i]->id];
    }
    return carries != NULL;
}

static bool is_gone(const search *self, const char *name, size_t length) {
    return !st_map_find(&self->results, name, length) &&
           !st_map_find(&self->dynamo->importer->scope.values, name, length);
}

static size_t parent_length(const char *path, size_t length) {
    const char *dot = memrchr(path, '.', length);
    return dot ? (size_t)(dot - path) : 0;
}

/* The operation that is gone came just after `value`, in its module or one around that. */
static bool note_gap_after(search *self, const st_onnx_value *value) {
    enum { LEVELS = 3 };
    if (!value || !value->tensor || !value->tensor->producer)
        return true;
    const char *module = value->tensor->producer->origin.module;
    size_t length = strlen(module);
    for (int level = 0; level < LEVELS; level++, length = parent_length(module, length))
        if (!add(self, &self->near_gap, module, length))
            return false;
    return true;
}

typedef struct {
    st_map names;      /* as they are */
    st_map gone_stems; /* of those that are no longer in the graph */
    bool lacks_arithmetic;
    bool lacks_unknown; /* something that may have passed a parameter on, such as a copy */
} operands;

static bool read_operands(search *self, const st_onnx_step *step, operands *read) {
    const char *trace = step->node->trace, *name = "";
    size_t length = 0;
    st_trace_next_name(&trace, &name, &length);
    bool takes_only_a_type = st_onnx_is_result_of(name, length, fillers, ST_COUNT(fillers)) ||
                             strncmp(name, "type_as", strlen("type_as")) == 0;
    while (st_trace_next_name(&trace, &name, &length)) {
        st_onnx_source *source = st_map_find(&self->by_placeholder, name, length);
        bool is_buffer = strncmp(name, "b_", 2) == 0 || strncmp(name, "c_", 2) == 0;
        if (!add(self, &read->names, name, length))
            return false;
        if (source) {
            source->is_wanted |= !takes_only_a_type;
            source->last_wanted_by = step;
        } else if (!is_buffer && is_gone(self, name, length)) {
            if (!add(self, &read->gone_stems, name, st_onnx_stem_length(name, length)))
                return false;
            read->lacks_arithmetic |=
                st_onnx_is_result_of(name, length, arithmetic, ST_COUNT(arithmetic));
            read->lacks_unknown |= !st_onnx_is_result_of(name, length, fillers, ST_COUNT(fillers));
        }
    }
    return true;
}

static bool is_traced(const search *self, const st_onnx_step *step) {
    bool in_main_graph = step->position < self->dynamo->importer->model->graph.nodes.count;
    return in_main_graph && step->node->trace && step->node->trace[0] == '%';
}

/* Whether a node reads this input in the place of an operand that is gone, as it reads the second x
 * of what was x * x.detach(). */
static bool is_substitute(const search *self, const st_onnx_step *step, const operands *read,
                          int32_t index) {
    const st_onnx_value *input = step->inputs[index];
    if (!input || !input->tensor || input->tensor->dtype != ST_F32)
        return false;
    for (int32_t i = 0; i < index; i++)
        if (step->inputs[i] == input)
            return true;
    const st_onnx_source *source = st_map_get(&self->dynamo->by_name, input->name);
    if (source)
        return source->last_wanted_by != step;
    if (input->initializer && self->carries_gradient[input->tensor->id])
        return false; /* it was folded, which dynamo.c judges */
    const char *made_by = input->producer ? input->producer->node->trace : NULL;
    return !st_map_get(&read->names, input->name) &&
           !(made_by && strcmp(made_by, step->node->trace) == 0);
}

/* Most detaches do nothing, such as the one within torch.tensor(1.0). */
static bool lacks_detach(const search *self, const st_onnx_step *step, const operands *read) {
    bool lacks = false;
    for (int32_t i = 0; st_map_get(&read->gone_stems, "detach") && i < step->node->inputs.count;
         i++) {
        if (!is_substitute(self, step, read, i))
            continue;
        if (!self->carries_gradient[step->inputs[i]->tensor->id])
            return false;
        lacks = true;
    }
    return lacks;
}

/* Compares a node's inputs with the operands that it was traced with. `stand_in` gets a parameter
 * that the node reads in the place of something else. */
static bool examine_step(search *self, const st_onnx_step *step, const char **stand_in) {
    operands read = {0};
    const char *module = st_onnx_module(self->dynamo->importer, step->node);
    if (!module || !read_operands(self, step, &read))
        return false;
    if (lacks_detach(self, step, &read))
        st_onnx_note_change(self->dynamo->found, ST_CHANGE_LOST_DETACH, step->node->name);
    for (int32_t i = 0; i < step->node->inputs.count; i++) {
        const st_onnx_value *input = step->inputs[i];
        if (read.lacks_arithmetic && !note_gap_after(self, input))
            return false;
        if (!st_onnx_is_trained(input) || !input->initializer ||
            st_elements(input->tensor) > MAX_MERGED_ELEMENTS)
            continue;
        const st_onnx_source *source = st_map_get(&self->dynamo->by_name, input->name);
        if (source && source->last_wanted_by != step && source->reader_count > 1 &&
            !read.lacks_unknown)
            *stand_in = source->name;
        /* As when it was traced with "view_1", and reads "view". */
        size_t stem = st_onnx_stem_length(input->name, strlen(input->name));
        if (!source && !st_map_get(&read.names, input->name) &&
            st_map_find(&read.gone_stems, input->name, stem) &&
            !add(self, &self->borrowing, module, strlen(module)))
            return false;
    }
    return !read.lacks_arithmetic || add(self, &self->near_gap, module, strlen(module));
}

static void count_readers(const st_onnx_dynamo *dynamo) {
    for (int32_t i = 0; i < dynamo->importer->scope.steps.count; i++) {
        const st_onnx_step *step = dynamo->importer->scope.steps.items[i];
        for (int32_t j = 0; j < step->node->inputs.count; j++) {
            const st_onnx_value *input = step->inputs[j];
            st_onnx_source *source = input ? st_map_get(&dynamo->by_name, input->name) : NULL;
            if (source)
                source->reader_count++;
        }
    }
}

/* A fresh batch norm's statistics equal its scale and bias. */
static void find_merged_statistics(const st_onnx_dynamo *dynamo) {
    for (int32_t i = 0; i < dynamo->importer->scope.steps.count; i++) {
        const st_onnx_step *step = dynamo->importer->scope.steps.items[i];
        if (!st_onnx_uses_running_statistics(dynamo->importer, step))
            continue;
        for (int input = 3; input <= 4; input++) {
            const st_onnx_value *statistic = step->inputs[input];
            st_onnx_source *source = st_map_get(&dynamo->by_name, statistic->name);
            if (source && source->reader_count > 1) {
                st_onnx_note_change(dynamo->found, ST_CHANGE_MERGED_WITH_CONSTANT, source->name);
                source->reader_count = 0; /* so that it is noted once */
            }
        }
    }
}

/* As PyTorch's own layers name theirs: "bias", "weight_ih_l0", "in_proj_weight". */
static bool is_named_as_in_a_layer(const char *name) {
    name += *name == '.';
    return strncmp(name, "weight", 6) == 0 || strncmp(name, "bias", 4) == 0 ||
           strstr(name, "_proj_");
}

static bool is_lost(const search *self, const st_onnx_source *source) {
    const char *name = source->name;
    size_t owner = st_onnx_owner_length(name);
    bool runs = st_map_find(&self->running, name, owner) != NULL;
    bool is_weight = strstr(name + owner, "weight") != NULL;
    if (!self->has_traces) /* they were stripped */
        return runs && !(is_weight && st_map_find(&self->sharing, name, owner));
    if (source->is_wanted || st_map_find(&self->borrowing, name, owner))
        return true;
    /* Arithmetic is dropped only with a single number, which a layer's weight or bias is not. */
    return !is_named_as_in_a_layer(name + owner) &&
           st_map_find(&self->near_gap, name, runs ? owner : parent_length(name, owner));
}

/* The optimizer turns every Constant node into an initializer. */
static bool may_be_optimized(const st_onnx_dynamo *dynamo) {
    const st_onnx_graph *graph = &dynamo->importer->model->graph;
    for (int32_t i = 0; i < graph->nodes.count; i++)
        if (strcmp(graph->nodes.items[i].op_type, "Constant") == 0)
            return dynamo->has_folds;
    return true;
}

static const char *traced_name_of_output(const st_onnx_dynamo *dynamo) {
    const st_onnx_scope *scope = &dynamo->importer->scope;
    const st_texts *names = &dynamo->signature.outputs;
    for (int32_t i = 0; i < names->count && i < scope->graph->outputs.count; i++)
        if (scope->outputs[i] == scope->output)
            return names->items[i];
    return scope->output->name;
}

bool st_onnx_find_merges(st_onnx_dynamo *dynamo) {
    if (dynamo->signature.parameters.count == 0 || !may_be_optimized(dynamo))
        return true;
    const st_onnx_scope *scope = &dynamo->importer->scope;
    search self = {.dynamo = dynamo, .pool = dynamo->importer->pool};
    if (!index_names(&self) || !note_modules(&self) || !note_gradients(&self))
        return false;
    count_readers(dynamo);
    find_merged_statistics(dynamo);
    const char *stand_in = NULL, *output = traced_name_of_output(dynamo);
    for (int32_t i = 0; i < scope->steps.count; i++)
        if (is_traced(&self, scope->steps.items[i]) &&
            !examine_step(&self, scope->steps.items[i], &stand_in))
            return false;
    if (st_onnx_is_result_of(output, strlen(output), arithmetic, ST_COUNT(arithmetic)) &&
        !st_map_get(&self.results, output) && !note_gap_after(&self, scope->output))
        return false;
    for (int32_t i = 0; i < dynamo->signature.parameters.count; i++)
        if (!dynamo->sources[i].is_in_file && is_lost(&self, &dynamo->sources[i]))
            st_onnx_note_change(dynamo->found, ST_CHANGE_LOST, dynamo->sources[i].name);
    if (stand_in && dynamo->found->of[ST_CHANGE_LOST].count == 0)
        st_onnx_note_change(dynamo->found, ST_CHANGE_MERGED_WITH_CONSTANT, stand_in);
    return true;
}
