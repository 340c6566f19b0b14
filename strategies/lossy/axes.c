/* Each operation ties some axes of its operands together. Any that it says nothing of are fixed. */
#include "strategies/lossy/axes.h"

typedef struct {
    st_axis_groups *groups;
    const st_node *node;
    uint32_t *tied; /* for each input, then each output: the bits of the axes spoken for */
} tying;

static int32_t root_of(const st_axis_groups *groups, int32_t item) {
    while (groups->parents[item] != item)
        item = groups->parents[item] = groups->parents[groups->parents[item]];
    return item;
}

int32_t st_axis_group(const st_axis_groups *groups, const st_tensor *tensor, int axis) {
    return root_of(groups, 1 + tensor->id * ST_MAX_RANK + axis);
}

static void unite(st_axis_groups *groups, int32_t a, int32_t b) {
    groups->parents[a > b ? a : b] = a > b ? b : a;
}

static const st_tensor *operand(const st_node *node, int index) {
    return index < node->input_count ? node->inputs[index]
                                     : node->outputs[index - node->input_count];
}

/* Axes that differ in size broadcast, and are left alone. */
static void tie(const tying *self, int a, int a_axis, int b, int b_axis) {
    const st_tensor *first = operand(self->node, a), *second = operand(self->node, b);
    if (first->shape.sizes[a_axis] != second->shape.sizes[b_axis])
        return;
    unite(self->groups, st_axis_group(self->groups, first, a_axis),
          st_axis_group(self->groups, second, b_axis));
    self->tied[a] |= 1U << a_axis;
    self->tied[b] |= 1U << b_axis;
}

/* From the last axis back, but for those whose bits are in `except`, counted as `b` counts. */
static void tie_aligned(const tying *self, int a, int b, int64_t except) {
    int rank = operand(self->node, b)->shape.rank,
        extra = rank - operand(self->node, a)->shape.rank;
    for (int axis = extra; axis < rank; axis++)
        if (!(except >> axis & 1))
            tie(self, a, axis - extra, b, axis);
}

static void tie_inputs(const tying *self, int64_t except) {
    for (int i = 0; i < self->node->input_count; i++)
        tie_aligned(self, i, self->node->input_count, except);
}

/* An axis survives a reshape if as many elements come before it, and its size is the same. */
static void tie_reshape(const tying *self) {
    const st_shape *from = &self->node->inputs[0]->shape, *to = &self->node->outputs[0]->shape;
    for (int a = 0; a < from->rank; a++)
        for (int b = 0; b < to->rank; b++)
            if (from->sizes[a] > 1 && st_shape_span(from, 0, a) == st_shape_span(to, 0, b))
                tie(self, 0, a, 1, b);
}

static void tie_gather(const tying *self) {
    int picked = (int)self->node->attributes.along.axis,
        added = self->node->inputs[1]->shape.rank - 1;
    for (int axis = 0; axis < self->node->inputs[0]->shape.rank; axis++)
        if (axis != picked)
            tie(self, 0, axis, 2, axis < picked ? axis : axis + added);
}

static void tie_matmul(const tying *self) {
    int last = self->node->outputs[0]->shape.rank - 1;
    tie_aligned(self, 0, 2, INT64_C(1) << last);
    tie_aligned(self, 1, 2, INT64_C(1) << (last - 1));
    tie(self, 0, last, 1, last - 1);
}

bool st_is_depthwise(const st_node *node) {
    int64_t groups = node->attributes.window.groups;
    return node->op == ST_OP_CONV && groups > 1 && st_size(node->inputs[0], 1) == groups &&
           st_size(node->outputs[0], 1) == groups;
}

static void tie_convolution(const tying *self) {
    bool transposed = self->node->op == ST_OP_CONV_GRAD_INPUT;
    bool depthwise = st_is_depthwise(self->node);
    if (self->node->attributes.window.groups > 1 && !depthwise)
        return;
    tie(self, 0, 1, 1, depthwise ? 0 : !transposed);
    tie(self, 2, 1, 1, transposed);
}

/* Every operand after the first is an image too, or a vector along the channels. */
static void tie_channels(const tying *self, int axis, int operands) {
    for (int i = 1; i < operands; i++)
        tie(self, 0, axis, i, operand(self->node, i)->shape.rank == 1 ? 0 : axis);
}

/* A sum along an axis may be part of a mean, whose divisor would not shrink with it. */
static void tie_node(const tying *self) {
    const st_node *node = self->node;
    int operands = node->input_count + node->output_count, last = node->inputs[0]->shape.rank - 1;
    switch (node->op) {
    case ST_OP_RESHAPE:
        tie_reshape(self);
        break;
    case ST_OP_TRANSPOSE:
        for (int axis = 0; axis <= last; axis++)
            tie(self, 0, (int)node->attributes.transpose.order[axis], 1, axis);
        break;
    case ST_OP_SLICE:
    case ST_OP_PAD:
        tie_inputs(self, INT64_C(1) << node->attributes.slice.axis);
        break;
    case ST_OP_CONCAT:
        tie_inputs(self, INT64_C(1) << node->attributes.along.axis);
        break;
    case ST_OP_REDUCE_SUM:
    case ST_OP_REDUCE_MAX:
        tie_inputs(self, node->attributes.reduce.axes);
        break;
    case ST_OP_SOFTMAX:
        tie_inputs(self, INT64_C(1) << last);
        break;
    case ST_OP_GATHER:
        tie_gather(self);
        break;
    case ST_OP_MATMUL:
        tie_matmul(self);
        break;
    case ST_OP_CONV:
    case ST_OP_CONV_GRAD_INPUT:
        tie_convolution(self);
        break;
    case ST_OP_MAX_POOL:
    case ST_OP_AVERAGE_POOL:
    case ST_OP_BATCH_NORM:
        tie_channels(self, 1, operands);
        break;
    case ST_OP_LAYER_NORM:
        tie_channels(self, last, 4);
        break;
    case ST_OP_RUNNING_AVERAGE:
        tie_aligned(self, 0, 1, 0);
        break;
    case ST_OP_EXPAND:
        tie_inputs(self, 0);
        self->tied[1] = ~0U; /* it makes any size, as does the next */
        break;
    case ST_OP_RANDOM_MASK:
        self->tied[1] = ~0U;
        break;
    default:
        if (st_node_kind(node) == ST_KIND_ELEMENTWISE || node->op == ST_OP_DETACH)
            tie_inputs(self, 0);
    }
}

static void fix_others(st_axis_groups *groups, const st_tensor *tensor, uint32_t tied) {
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!(tied >> axis & 1))
            unite(groups, ST_FIXED_AXES, st_axis_group(groups, tensor, axis));
}

st_status st_group_axes(st_pool *pool, const st_graph *graph, st_axis_groups *groups,
                        st_error *error) {
    groups->count = 1 + graph->tensors.count * ST_MAX_RANK;
    if (!(groups->parents = ST_NEW(pool, int32_t, groups->count)))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t item = 0; item < groups->count; item++)
        groups->parents[item] = item;
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        tying self = {groups, node, ST_NEW(pool, uint32_t, node->input_count + node->output_count)};
        if (!self.tied)
            return ST_OUT_OF_MEMORY(error);
        tie_node(&self);
        for (int i = 0; i < node->input_count + node->output_count; i++)
            fix_others(groups, operand(node, i), self.tied[i]);
    }
    for (int32_t t = 0; t < graph->tensors.count; t++)
        if (graph->tensors.items[t]->role == ST_ROLE_INPUT ||
            graph->tensors.items[t] == graph->output)
            fix_others(groups, graph->tensors.items[t], 0);
    return ST_OK;
}
