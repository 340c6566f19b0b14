/* Repeats the first microbatch's nodes. Each term joins its sum straight after the node that makes
 * it, so that lowering adds it in place, and in the epilogue if that node is a matmul. */
#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/step/microbatch/microbatch.h"

typedef struct {
    st_rebuilder copier;    /* from the graph into itself */
    int32_t tensors, nodes; /* how many the first microbatch has */
    st_tensor **sums;       /* by the id of the first term */
    st_tensor **listed;
    int32_t listed_count;
    st_tensor **copies; /* [listed, microbatch] */
} repeater;

static bool is_rearranged(const st_tensor *tensor) {
    const st_node *node = tensor->producer;
    return node && (node->op == ST_OP_RESHAPE || node->op == ST_OP_TRANSPOSE);
}

/* Sums are kept in the shape in which their terms are computed. */
static void start_sum(repeater *self, st_tensor *term) {
    while (is_rearranged(term))
        term = term->producer->inputs[0];
    self->sums[term->id] = term;
}

static st_tensor *finish_sum(const repeater *self, const st_tensor *first) {
    if (!is_rearranged(first))
        return self->sums[first->id];
    const st_node *view = first->producer;
    st_tensor *sum = finish_sum(self, view->inputs[0]);
    return st_graph_add(self->copier.to, view->op, &sum, 1, &view->attributes, &first->shape)
        ->outputs[0];
}

static void add_term(repeater *self, const st_tensor *first) {
    st_tensor **sum = &self->sums[first->id];
    if (*sum)
        *sum = st_binary(self->copier.to, ST_OP_ADD, *sum, self->copier.images[first->id]);
}

static void repeat(repeater *self, const st_tensor *first_number, int64_t number) {
    st_graph *graph = self->copier.to;
    for (int32_t t = 0; t < self->tensors; t++)
        self->copier.images[t] = graph->tensors.items[t];
    if (first_number)
        self->copier.images[first_number->id] = st_constant(graph, ST_I64, ST_SHAPE(1), &number);
    for (int32_t n = 0; n < self->nodes; n++) {
        const st_node *node = graph->nodes.items[n];
        graph->origin = node->origin;
        st_rebuild_copy(&self->copier, node);
        for (int i = 0; i < node->output_count; i++)
            add_term(self, node->outputs[i]);
    }
    for (int32_t t = 0; t < self->tensors; t++)
        if (!graph->tensors.items[t]->producer) /* a gradient that is a constant */
            add_term(self, graph->tensors.items[t]);
}

static void accumulate(repeater *self, const st_microbatches *microbatches) {
    st_graph *graph = self->copier.to;
    start_sum(self, graph->loss);
    for (int32_t t = 0; t < self->tensors; t++) {
        st_tensor *tensor = graph->tensors.items[t];
        if (tensor->role != ST_ROLE_PARAMETER)
            tensor->gradient = NULL;
        if (tensor->gradient)
            start_sum(self, tensor->gradient);
    }
    int count = (int)microbatches->count;
    for (int number = 0; number < count; number++) {
        if (number > 0)
            repeat(self, microbatches->number, number);
        for (int32_t i = 0; i < self->listed_count; i++)
            self->copies[i * count + number] =
                number > 0 ? self->copier.images[self->listed[i]->id] : self->listed[i];
    }
    for (int32_t i = 0; i < self->listed_count; i++)
        self->listed[i] = st_concat(graph, self->copies + (int64_t)i * count, count, 0);
    graph->output = graph->loss = finish_sum(self, graph->loss);
    for (int32_t t = 0; t < self->tensors; t++) {
        st_tensor *tensor = graph->tensors.items[t];
        if (tensor->gradient)
            tensor->gradient = finish_sum(self, tensor->gradient);
    }
}

st_status st_add_other_microbatches(st_graph *graph, const st_microbatches *microbatches,
                                    st_tensor **listed, int32_t listed_count, st_error *error) {
    if (microbatches->count == 1)
        return ST_OK;
    if (microbatches->count * graph->nodes.count > ST_MAX_MICROBATCHED_NODES)
        return ST_FAIL(error, ST_RULED_OUT,
                       "microbatches=%lld makes a step of more than %d nodes; this model can have "
                       "up to %d",
                       (long long)microbatches->count, ST_MAX_MICROBATCHED_NODES,
                       ST_MAX_MICROBATCHED_NODES / graph->nodes.count);
    st_pool scratch = {0};
    int32_t tensors = graph->tensors.count;
    repeater self = {{graph, graph, ST_NEW(&scratch, st_tensor *, tensors), NULL},
                     tensors,
                     graph->nodes.count,
                     ST_NEW(&scratch, st_tensor *, tensors),
                     listed,
                     listed_count,
                     ST_NEW(&scratch, st_tensor *, listed_count * microbatches->count)};
    if (self.copier.images && self.sums && self.copies)
        accumulate(&self, microbatches);
    else
        st_graph_out_of_memory(graph);
    st_pool_release(&scratch);
    return st_graph_status(graph, error);
}
