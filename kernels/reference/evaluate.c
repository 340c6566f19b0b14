/* Evaluates tensors on demand. Views stay strided until somebody asks for their elements, so that
 * a slice of a large expansion costs only what the slice holds. */
#include "kernels/reference/evaluate.h"

#include "core/text/units.h"
#include "kernels/reference/kernels.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    st_array *value; /* NULL until it is computed */
    void *bound;     /* from malloc, since it outlives computed values */
} slot;

struct st_evaluator {
    const st_graph *graph;
    int64_t limit_bytes, computed_bytes, bound_bytes;
    st_pool values; /* released by each bind */
    st_pool tables;
    ST_LIST(slot) slots;                /* by tensor id */
    ST_LIST(const st_tensor *) pending; /* each is needed by one before it */
};

st_status st_evaluator_create(const st_graph *graph, int64_t limit_bytes, st_evaluator **evaluator,
                              st_error *error) {
    st_evaluator *created = calloc(1, sizeof *created);
    if (!created)
        return ST_OUT_OF_MEMORY(error);
    created->graph = graph;
    created->limit_bytes = limit_bytes;
    *evaluator = created;
    return ST_OK;
}

void st_evaluator_destroy(st_evaluator *evaluator) {
    if (!evaluator)
        return;
    for (int32_t id = 0; id < evaluator->slots.count; id++)
        free(evaluator->slots.items[id].bound);
    st_pool_release(&evaluator->values);
    st_pool_release(&evaluator->tables);
    free(evaluator);
}

/* Fails if the graph has, since `tensor` may then be its placeholder. */
static st_status catch_up(st_evaluator *evaluator, st_error *error) {
    ST_TRY(st_graph_status(evaluator->graph, error));
    while (evaluator->slots.count < evaluator->graph->tensors.count)
        if (!ST_PUSH(&evaluator->tables, &evaluator->slots, (slot){0}))
            return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

static st_array *value_of(const st_evaluator *evaluator, const st_tensor *tensor) {
    return evaluator->slots.items[tensor->id].value;
}

static st_status check_room(const st_evaluator *evaluator, int64_t held_bytes,
                            const st_tensor *tensor, st_error *error) {
    if (st_bytes(tensor) <= evaluator->limit_bytes - held_bytes)
        return ST_OK;
    return ST_FAIL(error, ST_BAD_INPUT, "evaluating a tensor of shape %s passes the limit of %s",
                   st_format_shape(&tensor->shape).text,
                   st_format_bytes(evaluator->limit_bytes).text);
}

st_status st_evaluator_bind(st_evaluator *evaluator, const st_tensor *leaf, const void *elements,
                            st_error *error) {
    ST_TRY(catch_up(evaluator, error));
    slot *its = &evaluator->slots.items[leaf->id];
    if (!its->bound) {
        ST_TRY(check_room(evaluator, evaluator->bound_bytes, leaf, error));
        if (!(its->bound = malloc((size_t)st_bytes(leaf) + 1)))
            return ST_OUT_OF_MEMORY(error);
        evaluator->bound_bytes += st_bytes(leaf);
    }
    if (st_bytes(leaf) > 0)
        memmove(its->bound, elements, (size_t)st_bytes(leaf));

    for (int32_t id = 0; id < evaluator->slots.count; id++)
        evaluator->slots.items[id].value = NULL;
    st_pool_release(&evaluator->values);
    evaluator->computed_bytes = 0;
    return ST_OK;
}

static st_status allocate(st_evaluator *evaluator, const st_tensor *tensor, st_array *array,
                          st_error *error) {
    ST_TRY(
        check_room(evaluator, evaluator->bound_bytes + evaluator->computed_bytes, tensor, error));
    void *data = st_pool_alloc(&evaluator->values, st_elements(tensor),
                               (size_t)st_dtype_bytes(tensor->dtype));
    if (!data)
        return ST_OUT_OF_MEMORY(error);
    evaluator->computed_bytes += st_bytes(tensor);
    *array = st_array_dense(tensor->dtype, &tensor->shape, data);
    return ST_OK;
}

static st_status remember(st_evaluator *evaluator, const st_tensor *tensor, st_array value,
                          st_error *error) {
    st_array *copy = st_pool_copy(&evaluator->values, &value, 1, sizeof value);
    evaluator->slots.items[tensor->id].value = copy;
    return copy ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status make_dense(st_evaluator *evaluator, const st_tensor *tensor, st_error *error) {
    st_array *value = value_of(evaluator, tensor), dense;
    if (st_array_is_dense(value))
        return ST_OK;
    ST_TRY(allocate(evaluator, tensor, &dense, error));
    st_array_copy(&dense, value);
    *value = dense;
    return ST_OK;
}

static st_status load_leaf(st_evaluator *evaluator, const st_tensor *leaf, st_error *error) {
    void *data = evaluator->slots.items[leaf->id].bound;
    if (!data)
        data = (void *)leaf->value; /* kernels never write to inputs, but for updates */
    if (data)
        return remember(evaluator, leaf, st_array_dense(leaf->dtype, &leaf->shape, data), error);

    if (leaf->role == ST_ROLE_INPUT || leaf->role == ST_ROLE_TARGET || leaf->role == ST_ROLE_CLOCK)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the value depends on \"%s\", which is known only when a step runs",
                       leaf->name ? leaf->name : "an input");
    st_array value;
    ST_TRY(allocate(evaluator, leaf, &value, error));
    ST_TRY(st_tensor_read(leaf, 0, st_elements(leaf), value.data, error));
    return remember(evaluator, leaf, value, error);
}

static st_status take_view(st_evaluator *evaluator, const st_node *node, st_error *error) {
    const st_tensor *y = node->outputs[0];
    const st_array *x = value_of(evaluator, node->inputs[0]);
    const st_attributes *attributes = &node->attributes;
    st_array view = {.dtype = y->dtype, .shape = y->shape, .data = x->data};
    if (node->op == ST_OP_RESHAPE) {
        ST_TRY(make_dense(evaluator, node->inputs[0], error));
        view = st_array_dense(y->dtype, &y->shape, x->data);
    } else if (node->op == ST_OP_TRANSPOSE) {
        for (int axis = 0; axis < y->shape.rank; axis++)
            view.strides[axis] = x->strides[attributes->transpose.order[axis]];
    } else if (node->op == ST_OP_SLICE) {
        int axis = (int)attributes->slice.axis;
        view = st_array_slice(x, axis, attributes->slice.start, y->shape.sizes[axis],
                              attributes->slice.step);
    } else {
        view = st_array_broadcast(x, &y->shape);
    }
    return remember(evaluator, y, view, error);
}

static st_status run_kernel(st_evaluator *evaluator, const st_node *node, st_error *error) {
    st_array outputs[ST_MAX_OUTPUTS];
    int64_t elements = 0;
    for (int i = 0; i < node->output_count; i++) {
        ST_TRY(allocate(evaluator, node->outputs[i], &outputs[i], error));
        elements += st_elements(node->outputs[i]);
    }
    if (elements > 0) {
        st_reference_call call = {node->op, &node->attributes, .input_count = node->input_count,
                                  .outputs = outputs};
        st_array *inputs = ST_NEW(&call.scratch, st_array, node->input_count);
        if (!inputs)
            return ST_OUT_OF_MEMORY(error);
        bool broadcasts = st_node_kind(node) == ST_KIND_ELEMENTWISE;
        for (int i = 0; i < node->input_count; i++) {
            const st_array *x = value_of(evaluator, node->inputs[i]);
            inputs[i] = broadcasts ? st_array_broadcast(x, &node->outputs[0]->shape) : *x;
        }
        call.inputs = inputs;
        ST_TRY(st_reference_dispatch(&call, error));
    }
    for (int i = 0; i < node->output_count; i++)
        ST_TRY(remember(evaluator, node->outputs[i], outputs[i], error));
    return ST_OK;
}

/* Computes the last pending tensor, or else makes its missing inputs pending. */
static st_status advance(st_evaluator *evaluator, st_error *error) {
    int32_t count = evaluator->pending.count;
    const st_tensor *tensor = evaluator->pending.items[count - 1];
    const st_node *node = tensor->producer;
    if (value_of(evaluator, tensor)) {
        evaluator->pending.count--;
        return ST_OK;
    }
    if (!node)
        return load_leaf(evaluator, tensor, error);

    for (int i = 0; i < node->input_count; i++)
        if (!value_of(evaluator, node->inputs[i]) &&
            !ST_PUSH(&evaluator->tables, &evaluator->pending, node->inputs[i]))
            return ST_OUT_OF_MEMORY(error);
    if (evaluator->pending.count > count)
        return ST_OK;
    return st_node_kind(node) == ST_KIND_VIEW ? take_view(evaluator, node, error)
                                              : run_kernel(evaluator, node, error);
}

st_status st_evaluate(st_evaluator *evaluator, const st_tensor *tensor, const void **elements,
                      st_error *error) {
    ST_TRY(catch_up(evaluator, error));
    evaluator->pending.count = 0;
    if (!ST_PUSH(&evaluator->tables, &evaluator->pending, tensor))
        return ST_OUT_OF_MEMORY(error);
    while (evaluator->pending.count > 0)
        ST_TRY(advance(evaluator, error));
    ST_TRY(make_dense(evaluator, tensor, error));
    *elements = value_of(evaluator, tensor)->data;
    return ST_OK;
}
