/* Copies the live part of a graph, giving a rule the chance to replace each node. */
#include "core/rebuild.h"

#include <stdlib.h>

st_tensor *st_image(st_rebuilder *rebuilder, const st_tensor *old) {
    st_graph *graph = rebuilder->to;
    if (rebuilder->images[old->id])
        return rebuilder->images[old->id];
    if (old->producer)
        return st_graph_fail(graph, ST_FAILED, "a rewrite lost an output of \"%s\"",
                             old->producer->origin.name);
    st_tensor *leaf = old->role == ST_ROLE_CLOCK
                          ? st_graph_clock(graph)
                          : st_graph_leaf(graph, old->role, old->dtype, old->shape, NULL);
    if (graph->error.status == ST_OK) {
        leaf->name = old->name;
        leaf->source_name = old->source_name;
        leaf->value = old->value;
        leaf->source = old->source;
        leaf->mask = old->mask;
    }
    rebuilder->images[old->id] = leaf;
    return leaf;
}

void st_rebuild_with_inputs(st_rebuilder *rebuilder, const st_node *node,
                            st_tensor *const *inputs) {
    const st_shape *shape = node->output_count ? &node->outputs[0]->shape : NULL;
    st_node *copy =
        st_graph_add(rebuilder->to, node->op, inputs, node->input_count, &node->attributes, shape);
    for (int i = 0; i < node->output_count; i++) {
        if (rebuilder->to->error.status == ST_OK && st_node_kind(node) != ST_KIND_VIEW)
            copy->outputs[i]->dtype = node->outputs[i]->dtype;
        rebuilder->images[node->outputs[i]->id] = copy->outputs[i];
    }
}

void st_rebuild_copy(st_rebuilder *rebuilder, const st_node *node) {
    st_tensor **inputs = calloc((size_t)node->input_count, sizeof *inputs);
    if (!inputs) {
        st_graph_out_of_memory(rebuilder->to);
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = st_image(rebuilder, node->inputs[i]);
    st_rebuild_with_inputs(rebuilder, node, inputs);
    free(inputs);
}

static void mark_producer(const st_tensor *tensor, bool *live) {
    if (tensor && tensor->producer)
        live[tensor->producer->id] = true;
}

static void mark_live(const st_graph *graph, bool *live) {
    mark_producer(graph->output, live);
    mark_producer(graph->loss, live);
    for (int32_t n = graph->nodes.count - 1; n >= 0; n--) {
        const st_node *node = graph->nodes.items[n];
        live[n] |= st_node_kind(node) == ST_KIND_UPDATE;
        for (int i = 0; live[n] && i < node->input_count; i++)
            mark_producer(node->inputs[i], live);
    }
}

static void rebuild(st_rebuilder *rebuilder, st_rebuild_rule rule, const bool *live) {
    const st_graph *from = rebuilder->from;
    st_graph *to = rebuilder->to;
    for (int32_t t = 0; t < from->tensors.count; t++)
        if (from->tensors.items[t]->role == ST_ROLE_INPUT)
            st_image(rebuilder, from->tensors.items[t]);
    for (int32_t n = 0; n < from->nodes.count && to->error.status == ST_OK; n++) {
        const st_node *node = from->nodes.items[n];
        to->origin = node->origin;
        if (live[n] && !(rule && rule(rebuilder, node)))
            st_rebuild_copy(rebuilder, node);
    }
    to->origin = (st_origin){ST_FORWARD, "", ""};
    to->output = from->output ? st_image(rebuilder, from->output) : NULL;
    to->loss = from->loss ? st_image(rebuilder, from->loss) : NULL;
    for (int32_t t = 0; t < from->tensors.count; t++) {
        const st_tensor *gradient = from->tensors.items[t]->gradient;
        st_tensor *image = rebuilder->images[t];
        if (gradient && image && !image->gradient)
            image->gradient = rebuilder->images[gradient->id];
    }
}

st_status st_rebuild(const st_graph *graph, st_rebuild_rule rule, void *context, st_graph **rebuilt,
                     st_error *error) {
    st_rebuilder rebuilder = {.from = graph, .context = context};
    ST_TRY(st_graph_status(graph, error));
    ST_TRY(st_graph_create(&rebuilder.to, error));
    st_pool scratch = {0};
    bool *live = ST_NEW(&scratch, bool, graph->nodes.count);
    rebuilder.images = ST_NEW(&scratch, st_tensor *, graph->tensors.count);
    if (live && rebuilder.images) {
        mark_live(graph, live);
        rebuild(&rebuilder, rule, live);
    } else {
        st_graph_out_of_memory(rebuilder.to);
    }
    st_pool_release(&scratch);
    st_status status = st_graph_status(graph, error); /* which a rule's questions may have failed */
    if (status == ST_OK)
        status = st_graph_status(rebuilder.to, error);
    if (status == ST_OK)
        *rebuilt = rebuilder.to;
    else
        st_graph_destroy(rebuilder.to);
    return status;
}

void st_graph_succeed(st_graph *heir, st_graph *old) {
    st_pool_adopt(&heir->pool, &old->pool);
    st_graph_destroy(old);
}

void st_graph_inherit(st_graph *heir, st_graph *old) {
    st_pool_adopt(&heir->pool, &old->structure);
    st_graph_succeed(heir, old);
}

st_status st_replace(st_graph **graph, st_rebuild_rule rule, void *context, st_error *error) {
    st_graph *heir;
    ST_TRY(st_rebuild(*graph, rule, context, &heir, error));
    st_graph_inherit(heir, *graph);
    *graph = heir;
    return ST_OK;
}

st_status st_supersede(st_graph **graph, st_rebuild_rule rule, void *context, st_error *error) {
    st_graph *heir;
    ST_TRY(st_rebuild(*graph, rule, context, &heir, error));
    st_graph_succeed(heir, *graph);
    *graph = heir;
    return ST_OK;
}
