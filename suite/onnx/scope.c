/* Resolves a graph's names, orders its nodes, and keeps those that are needed. */
#include "suite/onnx/external.h"
#include "suite/onnx/importer.h"

#include <string.h>

/* A graph that is being linked. */
typedef struct linker {
    st_onnx_importer *importer;
    st_onnx_scope *scope;
    struct linker *outer;
    st_onnx_step *step; /* whose subgraph is being linked */
    int depth;
} linker;

static st_status link_graph(linker *self, st_onnx_graph *graph, st_error *error);

st_status st_onnx_blame(const st_onnx_step *step, st_error *error) {
    const st_onnx_node *node = step->node;
    if (strlen(error->message) > sizeof error->message / 2)
        return error->status; /* more enclosing nodes would push the cause out */
    if (node->name[0])
        st_error_locate(error, "node \"%.300s\" (%.100s)", node->name, node->op_type);
    else
        st_error_locate(error, "node %d (%.100s)", step->index, node->op_type);
    return error->status;
}

static st_status define(st_pool *pool, st_onnx_scope *scope, const char *name,
                        st_onnx_value **value, st_error *error) {
    if (st_map_get(&scope->values, name))
        return ST_FAIL(error, ST_BAD_INPUT, "duplicate name: \"%s\" is defined twice", name);
    *value = ST_NEW(pool, st_onnx_value, 1);
    if (!*value || !st_map_put(pool, &scope->values, name, *value))
        return ST_OUT_OF_MEMORY(error);
    (*value)->name = name;
    (*value)->instance = *value;
    return ST_OK;
}

static void attach_notes(st_onnx_scope *scope, const st_onnx_infos *infos) {
    for (int32_t i = 0; i < infos->count; i++) {
        const st_onnx_info *info = &infos->items[i];
        st_onnx_value *value = st_map_get(&scope->values, info->name);
        if (value && (info->kind || info->folded_from))
            value->notes = info;
    }
}

static st_status define_leaves(st_pool *pool, const st_onnx_graph *graph, st_onnx_scope *scope,
                               st_error *error) {
    for (int32_t i = 0; i < graph->inputs.count; i++)
        ST_TRY(define(pool, scope, graph->inputs.items[i].name, &scope->inputs[i], error));
    for (int32_t i = 0; i < graph->initializers.count; i++) {
        const st_onnx_tensor *initializer = &graph->initializers.items[i];
        st_onnx_value *value = st_map_get(&scope->values, initializer->name);
        if (!value || value->initializer)
            ST_TRY(define(pool, scope, initializer->name, &value, error));
        value->initializer = initializer;
        scope->initializers[i] = value;
    }
    attach_notes(scope, &graph->inputs);
    attach_notes(scope, &graph->others);
    return ST_OK;
}

/* A subgraph's node may reuse only those outer names that come after the subgraph. */
static bool is_taken_outside(const linker *self, const char *name) {
    for (const linker *outer = self->outer; outer; outer = outer->outer) {
        const st_onnx_value *value = st_map_get(&outer->scope->values, name);
        if (value && (!value->producer || value->producer->index < outer->step->index))
            return true;
    }
    return false;
}

static st_status define_outputs(linker *self, st_onnx_step *step, st_error *error) {
    st_pool *pool = self->importer->pool;
    const st_texts *names = &step->node->outputs;
    step->outputs = ST_NEW(pool, st_onnx_value *, names->count);
    if (!step->outputs)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < names->count; i++) {
        if (!names->items[i][0])
            continue;
        if (is_taken_outside(self, names->items[i]))
            return ST_FAIL(error, ST_BAD_INPUT,
                           "duplicate name: \"%s\" is defined outside the subgraph too",
                           names->items[i]);
        ST_TRY(define(pool, self->scope, names->items[i], &step->outputs[i], error));
        step->outputs[i]->producer = step;
    }
    return ST_OK;
}

static st_status resolve(linker *self, const char *what, const char *name, st_onnx_value **value,
                         st_error *error) {
    for (linker *owner = self; owner; owner = owner->outer) {
        *value = st_map_get(&owner->scope->values, name);
        if (!*value)
            continue;
        if (owner != self && !ST_PUSH(self->importer->pool, &owner->step->captures, *value))
            return ST_OUT_OF_MEMORY(error);
        return ST_OK;
    }
    return ST_FAIL(error, ST_BAD_INPUT, "%s \"%s\" is undefined", what, name);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as subgraphs nest, which is limited */
static st_status link_subgraph(linker *self, st_onnx_attribute *attribute, st_error *error) {
    st_pool *pool = self->importer->pool;
    if (self->depth == ST_ONNX_MAX_NESTING)
        return ST_FAIL(error, ST_BAD_INPUT, "subgraphs are nested deeper than the limit of %d",
                       ST_ONNX_MAX_NESTING);
    st_onnx_graph *graph = ST_NEW(pool, st_onnx_graph, 1);
    attribute->body = ST_NEW(pool, st_onnx_scope, 1);
    if (!graph || !attribute->body)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_onnx_read_graph(pool, self->importer->file, &attribute->graph, graph, error));
    return link_graph(&(linker){self->importer, attribute->body, self, NULL, self->depth + 1},
                      graph, error);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static st_status resolve_inputs(linker *self, st_onnx_step *step, st_error *error) {
    const st_texts *names = &step->node->inputs;
    step->inputs = ST_NEW(self->importer->pool, st_onnx_value *, names->count);
    if (!step->inputs)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < names->count; i++)
        if (names->items[i][0])
            ST_TRY(resolve(self, "input", names->items[i], &step->inputs[i], error));
    self->step = step;
    for (int32_t i = 0; i < step->node->attributes.count; i++)
        if (step->node->attributes.items[i].graph.count > 0)
            ST_TRY(link_subgraph(self, &step->node->attributes.items[i], error));
    return ST_OK;
}

/* A step depends on its inputs, and then on its captures. */
static int32_t count_operands(const st_onnx_step *step) {
    return step->node->inputs.count + step->captures.count;
}

static st_onnx_value *operand(const st_onnx_step *step, int32_t index) {
    int32_t inputs = step->node->inputs.count;
    if (index < inputs)
        return step->inputs[index];
    return step->captures.items ? step->captures.items[index - inputs] : NULL;
}

/* A depth-first search from each node in turn, which keeps the order of a sorted graph. */
static st_status sort(st_pool *pool, st_onnx_step *steps, int32_t count, st_onnx_scope *scope,
                      st_error *error) {
    struct visit {
        enum { UNSEEN, OPEN, DONE } state;
        int32_t next_input;
        st_onnx_step *caller;
    } *visits = ST_NEW(pool, struct visit, count);
    if (!visits)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t root = 0; root < count; root++)
        for (st_onnx_step *step = visits[root].state == DONE ? NULL : &steps[root]; step;) {
            struct visit *visit = &visits[step->position];
            visit->state = OPEN;
            if (visit->next_input == count_operands(step)) {
                if (!ST_PUSH(pool, &scope->steps, step))
                    return ST_OUT_OF_MEMORY(error);
                visit->state = DONE;
                step = visit->caller;
                continue;
            }
            const st_onnx_value *input = operand(step, visit->next_input++);
            bool computed_here = input && input->producer && input->producer->index < count &&
                                 input->producer == &steps[input->producer->index];
            if (!computed_here || visits[input->producer->position].state == DONE)
                continue;
            if (visits[input->producer->position].state == OPEN) {
                st_error_set(error, ST_BAD_INPUT, "a cycle: \"%s\" depends on itself", input->name);
                return st_onnx_blame(step, error);
            }
            visits[input->producer->position].caller = step;
            step = input->producer;
        }
    return ST_OK;
}

static bool is_needed(const st_onnx_step *step) {
    for (int32_t i = 0; i < step->node->outputs.count; i++)
        if (step->outputs[i] && step->outputs[i]->needed)
            return true;
    return false;
}

void st_onnx_prune(st_onnx_steps *steps) {
    for (int32_t i = steps->count - 1; i >= 0; i--) {
        const st_onnx_step *step = steps->items[i];
        if (!is_needed(step))
            continue;
        for (int32_t j = 0; j < count_operands(step); j++)
            if (operand(step, j))
                operand(step, j)->needed = true;
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < steps->count; i++)
        if (is_needed(steps->items[i]))
            steps->items[kept++] = steps->items[i];
    steps->count = kept;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static st_status link_graph(linker *self, st_onnx_graph *graph, st_error *error) {
    ST_TRY(st_onnx_note_external_files(self->importer, graph, error));
    st_pool *pool = self->importer->pool;
    st_onnx_scope *scope = self->scope;
    int32_t count = graph->nodes.count;
    st_onnx_step *steps = ST_NEW(pool, st_onnx_step, count);
    scope->graph = graph;
    scope->inputs = ST_NEW(pool, st_onnx_value *, graph->inputs.count);
    scope->initializers = ST_NEW(pool, st_onnx_value *, graph->initializers.count);
    scope->outputs = ST_NEW(pool, st_onnx_value *, graph->outputs.count);
    if (!steps || !scope->inputs || !scope->initializers || !scope->outputs)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(define_leaves(pool, graph, scope, error));
    for (int32_t i = 0; i < count; i++) {
        steps[i] = (st_onnx_step){.node = &graph->nodes.items[i], .index = i, .position = i};
        if (define_outputs(self, &steps[i], error) != ST_OK)
            return st_onnx_blame(&steps[i], error);
    }
    for (int32_t i = 0; i < count; i++)
        if (resolve_inputs(self, &steps[i], error) != ST_OK)
            return st_onnx_blame(&steps[i], error);
    for (int32_t i = 0; i < graph->outputs.count; i++)
        ST_TRY(resolve(self, "output", graph->outputs.items[i].name, &scope->outputs[i], error));
    return sort(pool, steps, count, scope, error);
}

st_status st_onnx_link(st_onnx_importer *importer, st_onnx_graph *graph, st_onnx_scope *scope,
                       st_error *error) {
    return link_graph(&(linker){.importer = importer, .scope = scope}, graph, error);
}
