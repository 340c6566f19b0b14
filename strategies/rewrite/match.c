/* The pieces of patterns. */
#include "strategies/rewrite/match.h"

#include <math.h>

enum { MAX_UNIFORM_NODES = 32, MAX_UNIFORM_ELEMENTS = 64 };

const st_node *st_made_by(const st_tensor *tensor, st_op op) {
    const st_node *node = tensor->producer;
    return node && node->op == op && node->outputs[0] == tensor ? node : NULL;
}

const st_tensor *st_viewed(const st_tensor *tensor) {
    while (tensor->producer && st_node_kind(tensor->producer) == ST_KIND_VIEW)
        tensor = tensor->producer->inputs[0];
    return tensor;
}

static bool is_small_constant(const st_tensor *tensor) {
    const st_tensor *pending[MAX_UNIFORM_NODES] = {tensor};
    for (int next = 0, count = 1; next < count; next++) {
        const st_node *node = pending[next]->producer;
        if (st_elements(pending[next]) > MAX_UNIFORM_ELEMENTS)
            return false;
        if (node ? count + node->input_count > MAX_UNIFORM_NODES
                 : pending[next]->role != ST_ROLE_CONSTANT)
            return false;
        for (int i = 0; node && i < node->input_count; i++)
            pending[count++] = node->inputs[i];
    }
    return true;
}

const void *st_constant_elements(st_graph *graph, const st_tensor *tensor, int64_t limit_bytes,
                                 st_evaluator **evaluator) {
    st_error error;
    const void *elements = tensor->value;
    *evaluator = NULL;
    if (elements || (st_evaluator_create(graph, limit_bytes, evaluator, &error) == ST_OK &&
                     st_evaluate(*evaluator, tensor, &elements, &error) == ST_OK))
        return elements;
    if (error.status == ST_NO_MEMORY)
        st_graph_out_of_memory(graph);
    return NULL;
}

bool st_is_uniform(st_graph *graph, const st_tensor *tensor, double *value) {
    while (st_elements(tensor) > 1 && tensor->producer &&
           st_node_kind(tensor->producer) == ST_KIND_VIEW)
        tensor = tensor->producer->inputs[0];
    if (st_elements(tensor) != 1 || !is_small_constant(tensor))
        return false;
    st_evaluator *evaluator;
    const void *element = st_constant_elements(graph, tensor, 1 << 20, &evaluator);
    bool known = element != NULL;
    if (known)
        *value = st_element_get(tensor->dtype, element, 0);
    st_evaluator_destroy(evaluator);
    return known;
}

bool st_is_all(st_graph *graph, const st_tensor *tensor, double value) {
    double found;
    return st_is_uniform(graph, tensor, &found) && found == value;
}

static const st_tensor *without_one_factor(st_graph *graph, const st_tensor *tensor,
                                           double *factor) {
    const st_node *node = tensor->producer;
    if (!node || (node->op != ST_OP_MUL && node->op != ST_OP_DIV) || tensor->dtype != ST_F32)
        return NULL;
    for (int i = node->op == ST_OP_DIV; i < 2; i++) {
        double value;
        if (st_shape_equal(&node->inputs[1 - i]->shape, &tensor->shape) &&
            st_is_uniform(graph, node->inputs[i], &value) && isnormal(value)) {
            *factor *= node->op == ST_OP_DIV ? 1 / value : value;
            return node->inputs[1 - i];
        }
    }
    return NULL;
}

const st_tensor *st_unscaled(st_graph *graph, const st_tensor *tensor, double *factor) {
    for (int depth = 0; depth < MAX_UNIFORM_NODES; depth++) {
        const st_tensor *inner = without_one_factor(graph, tensor, factor);
        if (!inner)
            break;
        tensor = inner;
    }
    return tensor;
}

bool st_is_near(double a, double b) {
    return fabs(a - b) <= 1e-6 * fabs(b);
}

bool st_same_matrices(const st_shape *a, const st_shape *b) {
    return a->rank >= 2 && b->rank >= 2 && a->sizes[a->rank - 1] == b->sizes[b->rank - 1] &&
           a->sizes[a->rank - 2] == b->sizes[b->rank - 2];
}

static const st_tensor *before_batch_reshape(const st_tensor *tensor) {
    const st_node *reshape = st_made_by(tensor, ST_OP_RESHAPE);
    return reshape && st_same_matrices(&tensor->shape, &reshape->inputs[0]->shape)
               ? reshape->inputs[0]
               : tensor;
}

const st_tensor *st_unswapped(const st_tensor *tensor) {
    const st_node *transpose = st_made_by(before_batch_reshape(tensor), ST_OP_TRANSPOSE);
    if (!transpose)
        return NULL;
    int rank = transpose->outputs[0]->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        if (transpose->attributes.transpose.order[axis] !=
            (axis < rank - 2 ? axis : 2 * rank - 3 - axis))
            return NULL;
    return before_batch_reshape(transpose->inputs[0]);
}

bool *st_find_dependents(st_pool *pool, const st_graph *graph, unsigned roles) {
    bool *depends = ST_NEW(pool, bool, graph->tensors.count);
    for (int32_t t = 0; depends && t < graph->tensors.count; t++) {
        const st_tensor *tensor = graph->tensors.items[t];
        depends[t] = !tensor->producer && (roles >> tensor->role & 1);
        for (int i = 0; tensor->producer && i < tensor->producer->input_count; i++)
            depends[t] |= depends[tensor->producer->inputs[i]->id];
    }
    return depends;
}

int32_t *st_count_uses(st_pool *pool, const st_graph *graph) {
    int32_t *uses = ST_NEW(pool, int32_t, graph->tensors.count);
    if (!uses)
        return NULL;
    for (int32_t n = 0; n < graph->nodes.count; n++)
        for (int i = 0; i < graph->nodes.items[n]->input_count; i++)
            uses[graph->nodes.items[n]->inputs[i]->id]++;
    if (graph->output)
        uses[graph->output->id]++;
    if (graph->loss)
        uses[graph->loss->id]++;
    return uses;
}
