/* `constant_folding`. A result that depends on constants alone becomes a constant whose source
 * evaluates it when it is loaded, so planning still reads no weights. */
#include "kernels/reference/evaluate.h"
#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

#include <string.h>

/* The evaluator is slow and keeps all it computes, so anything larger stays in the step. */
#define MAX_BYTES (INT64_C(256) << 20)
#define MAX_FLOPS 1e9

typedef struct {
    st_source source;
    const st_graph *graph;
    const st_tensor *tensor;
    st_evaluator **evaluator; /* kept from the first piece that is read to the last */
} folded;

static st_status read_folded(const st_source *source, int64_t first, int64_t count, void *elements,
                             st_error *error) {
    const folded *self = (const folded *)source;
    if (!*self->evaluator)
        ST_TRY(st_evaluator_create(self->graph, 2 * MAX_BYTES, self->evaluator, error));
    const void *all;
    int64_t width = st_dtype_bytes(self->tensor->dtype);
    st_status status = st_evaluate(*self->evaluator, self->tensor, &all, error);
    if (status == ST_OK)
        memcpy(elements, (const char *)all + first * width, (size_t)(count * width));
    if (status != ST_OK || first + count == st_elements(self->tensor)) {
        st_evaluator_destroy(*self->evaluator);
        *self->evaluator = NULL;
    }
    return status;
}

/* Of evaluating a tensor from the leaves. What is reached on two ways counts twice. */
typedef struct {
    double bytes, flops;
} effort;

typedef struct {
    const st_graph *graph; /* a copy of the old graph's lists, which its heir keeps */
    const bool *varies;
    effort *efforts; /* by tensor id */
} folder;

static effort effort_of(const folder *self, const st_node *node) {
    effort sum = {0, node->flops};
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *input = node->inputs[i];
        sum.bytes += input->producer ? self->efforts[input->id].bytes : (double)st_bytes(input);
        sum.flops += self->efforts[input->id].flops;
    }
    for (int i = 0; i < node->output_count; i++)
        sum.bytes += (double)st_bytes(node->outputs[i]);
    return sum;
}

static st_tensor *add_folded(st_graph *graph, const folder *self, const st_tensor *old) {
    folded source = {{read_folded}, self->graph, old, ST_NEW(&graph->pool, st_evaluator *, 1)};
    const folded *kept = st_pool_copy(&graph->pool, &source, 1, sizeof source);
    if (!kept || !source.evaluator)
        return st_graph_out_of_memory(graph);
    st_tensor *leaf = st_graph_leaf(graph, ST_ROLE_CONSTANT, old->dtype, old->shape, NULL);
    leaf->source = &kept->source;
    return leaf;
}

/* Views cost nothing, and folding an expanded one would only take memory. A max pool's choices
 * are each device's own. */
static bool fold(st_rebuilder *rebuilder, const st_node *node) {
    const folder *self = rebuilder->context;
    if (node->output_count == 0 || self->varies[node->outputs[0]->id])
        return false;
    effort needed = effort_of(self, node);
    for (int i = 0; i < node->output_count; i++)
        self->efforts[node->outputs[i]->id] = needed;
    if (st_node_kind(node) == ST_KIND_VIEW || st_node_kind(node) == ST_KIND_TRANSFER ||
        node->op == ST_OP_MAX_POOL || st_elements(node->outputs[0]) == 0 ||
        needed.bytes > (double)MAX_BYTES || needed.flops > MAX_FLOPS)
        return false;
    for (int i = 0; i < node->output_count; i++)
        rebuilder->images[node->outputs[i]->id] = add_folded(rebuilder->to, self, node->outputs[i]);
    return true;
}

static bool has_constant_work(const st_graph *graph, const bool *varies) {
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        if (node->output_count > 0 && !varies[node->outputs[0]->id] &&
            st_node_kind(node) != ST_KIND_VIEW)
            return true;
    }
    return false;
}

st_status st_fold_constants(st_graph **graph, st_error *error) {
    st_pool scratch = {0};
    st_graph lists = {.tensors = (*graph)->tensors, .nodes = (*graph)->nodes};
    folder self = {st_pool_copy(&(*graph)->pool, &lists, 1, sizeof lists),
                   st_find_dependents(&scratch, *graph, ST_ALL_BUT_CONSTANTS),
                   ST_NEW(&scratch, effort, lists.tensors.count)};
    st_status status = ST_OK;
    if (!self.graph || !self.varies || !self.efforts)
        status = ST_OUT_OF_MEMORY(error);
    else if (has_constant_work(*graph, self.varies))
        status = st_replace(graph, fold, &self, error);
    else
        status = st_supersede(graph, NULL, NULL, error);
    st_pool_release(&scratch);
    return status;
}
