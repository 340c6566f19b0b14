/* Reverse-mode differentiation: finds the tensors between the parameters and the loss, and applies
 * the gradient rules to their nodes from last to first. */
#include "suite/autodiff.h"

#include "suite/gradients/rules.h"
#include "suite/gradients/terms.h"

/* The arrays go by the ids of the forward tensors. */
typedef struct st_backward {
    st_graph *graph;
    st_pool pool;
    bool *reached;    /* a gradient of the loss can flow to it */
    bool *trained;    /* it varies with a parameter */
    int32_t *waiting; /* how many of its uses have yet to contribute */
    st_gradient_terms *terms;
} st_backward;

static bool can_have_gradient(const st_tensor *tensor) {
    return tensor->dtype == ST_F32 && st_elements(tensor) > 0;
}

static bool lets_gradient_through(const st_node *node, const bool *reached) {
    if (st_gradient_rule_of(node->op)->flat)
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (reached[node->outputs[i]->id])
            return true;
    return false;
}

static void mark_reached_from(const st_graph *graph, const st_tensor *end, bool *reached) {
    reached[end->id] = can_have_gradient(end);
    for (int32_t id = graph->nodes.count - 1; id >= 0; id--) {
        const st_node *node = graph->nodes.items[id];
        if (!lets_gradient_through(node, reached))
            continue;
        for (int i = 0; i < node->input_count; i++)
            reached[node->inputs[i]->id] = can_have_gradient(node->inputs[i]);
    }
}

void st_mark_reached(const st_graph *graph, bool *reached) {
    mark_reached_from(graph, graph->output, reached);
}

/* Marks only among the tensors that are reached, so exactly those that need a gradient. */
static void mark_trained(st_backward *backward) {
    const st_graph *graph = backward->graph;
    for (int32_t id = 0; id < graph->tensors.count; id++)
        backward->trained[id] =
            backward->reached[id] && graph->tensors.items[id]->role == ST_ROLE_PARAMETER;
    for (int32_t id = 0; id < graph->nodes.count; id++) {
        const st_node *node = graph->nodes.items[id];
        if (!lets_gradient_through(node, backward->reached))
            continue;
        bool trained = false;
        for (int i = 0; i < node->input_count; i++) {
            trained |= backward->trained[node->inputs[i]->id];
            backward->waiting[node->inputs[i]->id]++;
        }
        for (int i = 0; i < node->output_count; i++)
            backward->trained[node->outputs[i]->id] =
                trained && backward->reached[node->outputs[i]->id];
    }
}

bool st_gradient_wanted(const st_derivative *d, int input) {
    return d->backward->trained[d->x[input]->id];
}

static void add_term(const st_derivative *d, int input, st_gradient_term term) {
    st_gradient_terms *terms = &d->backward->terms[d->x[input]->id];
    if (!ST_PUSH(&d->backward->pool, terms, term))
        st_graph_out_of_memory(d->graph);
}

void st_gradient_give(const st_derivative *d, int input, st_tensor *gradient) {
    if (st_gradient_wanted(d, input))
        add_term(d, input,
                 (st_gradient_term){.gradient = st_sum_to(d->graph, gradient, d->x[input]->shape)});
}

void st_gradient_give_part(const st_derivative *d) {
    add_term(d, 0, (st_gradient_term){d->dy, d->node});
}

static st_status refuse(const st_node *node, int output, st_error *error) {
    return ST_FAIL(error, ST_BAD_INPUT,
                   "node \"%s\": the loss depends on output %d of %s, which has no gradient rule",
                   node->origin.name, output, st_op_describe(node->op)->name);
}

static st_status differentiate(st_backward *backward, const st_node *node, st_error *error) {
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i]->gradient)
            return refuse(node, i, error);
    if (node->output_count == 0 || !node->outputs[0]->gradient)
        return ST_OK;
    const st_gradient_rule *rule = st_gradient_rule_of(node->op);
    if (!rule->differentiate)
        return refuse(node, 0, error);

    st_graph *graph = backward->graph;
    graph->origin = node->origin;
    graph->origin.phase = ST_BACKWARD;
    st_tensor *y = node->outputs[0];
    rule->differentiate(&(st_derivative){graph, node, node->inputs, y, y->gradient, backward});
    ST_TRY(st_graph_status(graph, error));

    /* Summing as soon as the last term is there frees the terms early. */
    for (int i = 0; i < node->input_count; i++) {
        st_tensor *x = node->inputs[i];
        if (backward->trained[x->id] && --backward->waiting[x->id] == 0)
            x->gradient = st_gradient_sum(graph, &backward->pool, x, &backward->terms[x->id]);
    }
    return st_graph_status(graph, error);
}

static st_status add_backward(st_backward *backward, st_error *error) {
    st_graph *graph = backward->graph;
    int32_t tensors = graph->tensors.count, forward_nodes = graph->nodes.count;
    backward->reached = ST_NEW(&backward->pool, bool, tensors);
    backward->trained = ST_NEW(&backward->pool, bool, tensors);
    backward->waiting = ST_NEW(&backward->pool, int32_t, tensors);
    backward->terms = ST_NEW(&backward->pool, st_gradient_terms, tensors);
    if (!backward->reached || !backward->trained || !backward->waiting || !backward->terms)
        return ST_OUT_OF_MEMORY(error);

    mark_reached_from(graph, graph->loss, backward->reached);
    mark_trained(backward);
    if (!backward->trained[graph->loss->id])
        return ST_FAIL(error, ST_BAD_INPUT, "the loss depends on no parameter");

    graph->origin.phase = ST_BACKWARD;
    graph->loss->gradient = st_filled(graph, ST_F32, graph->loss->shape, 1);
    for (int32_t id = forward_nodes - 1; id >= 0; id--)
        ST_TRY(differentiate(backward, graph->nodes.items[id], error));
    return st_graph_status(graph, error);
}

st_status st_add_backward(st_graph *graph, st_error *error) {
    ST_TRY(st_graph_status(graph, error));
    st_backward backward = {.graph = graph};
    st_origin origin = graph->origin;
    st_status status = add_backward(&backward, error);
    graph->origin = origin;
    st_pool_release(&backward.pool);
    return status;
}
