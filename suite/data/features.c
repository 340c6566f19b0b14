/* Follows features forward, from the layer that makes them through whatever only moves them. */
#include "suite/data/features.h"

/* A reshape may merge features with other things, and split them off again. So within an axis they
 * take the strides from `low` up to `high`: all of it is {1, size}, and none of it is {0, 0}. */
typedef struct {
    int64_t low, high;
} span;

typedef struct {
    bool from_input, from_weight, from_layer;
    bool single;
    span axes[ST_MAX_RANK];
} trail;

static bool is_whole(const trail *of, const st_tensor *tensor, int axis) {
    return of->axes[axis].low == 1 && of->axes[axis].high == tensor->shape.sizes[axis];
}

static unsigned whole_axes(const trail *of, const st_tensor *tensor) {
    unsigned axes = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        axes |= (unsigned)is_whole(of, tensor, axis) << axis;
    return axes;
}

static void fill_axis(trail *out, const st_tensor *y, int axis) {
    int64_t size = y->shape.sizes[axis];
    out->axes[axis] = size > 1 ? (span){1, size} : (span){0, 0};
    out->single = size == 1;
}

static void begin_layer(trail *out, const st_tensor *y, int axis) {
    *out = (trail){true, true, true, .single = false};
    fill_axis(out, y, axis);
}

/* Axes are matched from the last, as in broadcasting. An axis that is cut, padded or resampled
 * stays one of features if it was wholly so. */
static void inherit(trail *out, const st_tensor *y, const trail *in, const st_tensor *x,
                    unsigned left_out) {
    out->single |= in->single;
    for (int from = 0; from < x->shape.rank; from++) {
        int to = from + y->shape.rank - x->shape.rank;
        if (to < 0 || !in->axes[from].high || left_out >> from & 1)
            continue;
        if (is_whole(in, x, from))
            fill_axis(out, y, to);
        else if (x->shape.sizes[from] == y->shape.sizes[to] && !out->axes[to].high)
            out->axes[to] = in->axes[from];
    }
}

static void reshape(trail *out, const st_tensor *y, const trail *in, const st_tensor *x) {
    int64_t x_strides[ST_MAX_RANK], y_strides[ST_MAX_RANK];
    st_strides_dense(&x->shape, x_strides);
    st_strides_dense(&y->shape, y_strides);
    out->single = in->single;
    for (int to = 0; to < y->shape.rank && st_elements(y) > 0; to++) {
        int64_t start = y_strides[to], end = start * y->shape.sizes[to];
        for (int from = x->shape.rank - 1; from >= 0; from--) {
            int64_t low = in->axes[from].low * x_strides[from];
            int64_t high = in->axes[from].high * x_strides[from];
            span part = {(low > start ? low : start) / start, (high < end ? high : end) / start};
            if (part.high <= part.low)
                continue;
            if (out->axes[to].high == part.low)
                out->axes[to].high = part.high;
            else
                out->axes[to] = part;
        }
    }
}

static bool is_weights(const trail *of) {
    return of->from_weight && !of->from_input;
}

static void multiply(trail *out, const st_node *node, const trail *a, const trail *b) {
    const st_tensor *y = node->outputs[0];
    int rows = y->shape.rank - 2, columns = y->shape.rank - 1;
    if (is_weights(a) || is_weights(b)) {
        /* Only a linear layer on features is sure to make the next ones. Another product may just
         * mix positions, as a graph's adjacency does, so the features before it stay in question.
         */
        bool is_linear = is_weights(b) && is_whole(a, node->inputs[0], columns);
        trail before = *out;
        if (is_weights(b))
            inherit(&before, y, a, node->inputs[0], 1U << columns);
        else
            inherit(&before, y, b, node->inputs[1], 1U << rows);
        begin_layer(out, y, is_weights(b) ? columns : rows);
        for (int axis = 0; axis <= columns && !is_linear && !out->single; axis++)
            if (before.axes[axis].high)
                out->axes[axis] = before.axes[axis];
        return;
    }
    inherit(out, y, a, node->inputs[0], 1U << columns);
    inherit(out, y, b, node->inputs[1], 1U << rows);
}

/* The indices' axes take the place of one of the table's. */
static void gather(trail *out, const st_node *node, const trail *in) {
    const st_tensor *table = node->inputs[0], *y = node->outputs[0];
    int axis = (int)node->attributes.along.axis, added = y->shape.rank - table->shape.rank;
    if (is_weights(in) && axis < table->shape.rank - 1) { /* an embedding */
        begin_layer(out, y, y->shape.rank - 1);
        return;
    }
    out->single = in->single || (added < 0 && is_whole(in, table, axis));
    for (int from = 0; from < table->shape.rank; from++)
        if (from != axis)
            out->axes[from < axis ? from : from + added] = in->axes[from];
    if (added == 0 && is_whole(in, table, axis))
        fill_axis(out, y, axis);
}

/* An operation along one axis settles which of several holds the features, or names a first. */
static void prefer(trail *out, const st_tensor *y, int axis) {
    unsigned axes = whole_axes(out, y);
    if (axes >> axis & 1 || (!axes && !out->single))
        begin_layer(out, y, axis);
}

static void follow(const st_node *node, const trail *trails, trail *out) {
    const st_tensor *x = node->inputs[0], *y = node->outputs[0];
    const trail *in = &trails[x->id];
    switch (node->op) {
    case ST_OP_RESHAPE:
        reshape(out, y, in, x);
        break;
    case ST_OP_TRANSPOSE:
        out->single = in->single;
        for (int axis = 0; axis < y->shape.rank; axis++)
            out->axes[axis] = in->axes[node->attributes.transpose.order[axis]];
        break;
    case ST_OP_MATMUL:
        multiply(out, node, in, &trails[node->inputs[1]->id]);
        break;
    case ST_OP_CONV:
    case ST_OP_CONV_GRAD_INPUT:
        begin_layer(out, y, 1);
        break;
    case ST_OP_GATHER:
        gather(out, node, in);
        break;
    case ST_OP_REDUCE_SUM:
    case ST_OP_REDUCE_MAX: /* it may leave one value, or one for each of several prototypes */
        inherit(out, y, in, x, 0);
        out->single = in->single;
        break;
    case ST_OP_BATCH_NORM:
    case ST_OP_LAYER_NORM:
    case ST_OP_SOFTMAX:
        inherit(out, y, in, x, 0);
        prefer(out, y, node->op == ST_OP_BATCH_NORM ? 1 : y->shape.rank - 1);
        break;
    default:
        for (int i = 0; i < node->input_count; i++)
            inherit(out, y, &trails[node->inputs[i]->id], node->inputs[i], 0);
        if (node->op == ST_OP_CONCAT && out->single && !whole_axes(out, y))
            fill_axis(out, y, (int)node->attributes.along.axis); /* a head for each class */
    }
    out->single &= !whole_axes(out, y);
}

st_status st_find_features(const st_graph *graph, st_features *features, st_error *error) {
    st_pool pool = {0};
    trail *trails = ST_NEW(&pool, trail, graph->tensors.count);
    if (!trails)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        trails[id].from_input = graph->tensors.items[id]->role == ST_ROLE_INPUT;
        trails[id].from_weight = st_is_weight(graph->tensors.items[id]);
    }
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        trail sources = {0};
        for (int i = 0; i < node->input_count; i++) {
            const trail *in = &trails[node->inputs[i]->id];
            sources.from_input |= in->from_input;
            sources.from_weight |= in->from_weight;
            sources.from_layer |= in->from_layer;
        }
        for (int i = 0; i < node->output_count; i++)
            trails[node->outputs[i]->id] = sources;
        if (sources.from_input && node->output_count > 0)
            follow(node, trails, &trails[node->outputs[0]->id]);
    }
    const trail *last = &trails[graph->output->id];
    *features = (st_features){whole_axes(last, graph->output), last->single, last->from_layer};
    st_pool_release(&pool);
    return ST_OK;
}
