/* `channel`: every group of channels that a weight makes loses the given share, and all tensors
 * along it shrink. Those go whose weights have the least sum of squares. */
#include "core/rebuild.h"
#include "strategies/lossy/axes.h"
#include "strategies/lossy/patterns.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE = 1 << 14 };

typedef struct {
    const st_tensor *weight;
    int axis;
} judge;

typedef struct {
    double score;
    int64_t index;
} channel;

typedef struct {
    int64_t size, kept;
    ST_LIST(judge) judges;
    channel *channels; /* once `ranked`, the first `kept` are those that stay, in order */
    bool ranked;
} channel_group;

typedef struct {
    st_source source;
    const st_tensor *original;
    st_shape shape;
    channel_group *groups[ST_MAX_RANK]; /* NULL where an axis is whole */
} shrunk;

static int by_falling_score(const void *left, const void *right) {
    const channel *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : (a->index > b->index ? 1 : -1);
}

static int by_index(const void *left, const void *right) {
    return ((const channel *)left)->index > ((const channel *)right)->index ? 1 : -1;
}

static st_status add_scores(channel_group *group, judge by, st_error *error) {
    float piece[PIECE];
    int64_t total = st_elements(by.weight);
    int64_t stride = st_shape_span(&by.weight->shape, by.axis + 1, by.weight->shape.rank);
    for (int64_t first = 0; first < total; first += PIECE) {
        int64_t count = total - first < PIECE ? total - first : PIECE;
        ST_TRY(st_tensor_read(by.weight, first, count, piece, error));
        for (int64_t i = 0; i < count; i++)
            group->channels[(first + i) / stride % group->size].score +=
                isnan(piece[i]) ? INFINITY : (double)piece[i] * piece[i];
    }
    return ST_OK;
}

static st_status rank(channel_group *group, st_error *error) {
    for (int64_t i = 0; i < group->size; i++)
        group->channels[i] = (channel){0, i};
    for (int32_t i = 0; i < group->judges.count; i++)
        ST_TRY(add_scores(group, group->judges.items[i], error));
    qsort(group->channels, (size_t)group->size, sizeof(channel), by_falling_score);
    qsort(group->channels, (size_t)group->kept, sizeof(channel), by_index);
    group->ranked = true;
    return ST_OK;
}

/* It rises with `index`. */
static int64_t original_index(const shrunk *self, int64_t index) {
    int64_t found = 0, stride = 1;
    for (int axis = self->shape.rank - 1; axis >= 0; axis--) {
        int64_t at = index % self->shape.sizes[axis];
        found += stride * (self->groups[axis] ? self->groups[axis]->channels[at].index : at);
        index /= self->shape.sizes[axis];
        stride *= self->original->shape.sizes[axis];
    }
    return found;
}

static st_status read_shrunk(const st_source *source, int64_t first, int64_t count, void *elements,
                             st_error *error) {
    const shrunk *self = (const shrunk *)source;
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (self->groups[axis] && !self->groups[axis]->ranked)
            ST_TRY(rank(self->groups[axis], error));
    st_dtype dtype = self->original->dtype;
    int64_t piece[PIECE], start = 0, end = 0, total = st_elements(self->original);
    for (int64_t i = 0; i < count; i++) {
        int64_t wanted = original_index(self, first + i);
        if (wanted >= end) {
            start = wanted;
            end = total - start < PIECE ? total : start + PIECE;
            ST_TRY(st_tensor_read(self->original, start, end - start, piece, error));
        }
        st_element_set(dtype, elements, i, st_element_get(dtype, piece, wanted - start));
    }
    return ST_OK;
}

typedef struct {
    st_axis_groups axes;
    channel_group **groups; /* by the number of a group of axes; NULL if it stays whole */
} shrinker;

static shrunk shrink(const shrinker *self, const st_tensor *old) {
    shrunk result = {{read_shrunk}, old, old->shape, {0}};
    for (int axis = 0; axis < old->shape.rank; axis++) {
        result.groups[axis] = self->groups[st_axis_group(&self->axes, old, axis)];
        if (result.groups[axis])
            result.shape.sizes[axis] = result.groups[axis]->kept;
    }
    return result;
}

static st_tensor *shrunk_image(st_rebuilder *rebuilder, const st_tensor *old) {
    bool first_use = !rebuilder->images[old->id];
    st_tensor *image = st_image(rebuilder, old);
    shrunk how = shrink(rebuilder->context, old);
    if (!first_use || st_shape_equal(&how.shape, &old->shape) ||
        rebuilder->to->error.status != ST_OK)
        return image;
    const shrunk *kept = st_pool_copy(&rebuilder->to->pool, &how, 1, sizeof how);
    if (!kept)
        return st_graph_out_of_memory(rebuilder->to);
    image->shape = how.shape;
    image->value = NULL;
    image->source = &kept->source;
    return image;
}

static bool shrink_node(st_rebuilder *rebuilder, const st_node *node) {
    st_graph *graph = rebuilder->to;
    st_tensor **inputs = ST_NEW(&graph->pool, st_tensor *, node->input_count);
    if (!inputs) {
        st_graph_out_of_memory(graph);
        return true;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = shrunk_image(rebuilder, node->inputs[i]);
    st_attributes attributes = node->attributes;
    if (st_is_depthwise(node))
        attributes.window.groups = st_size(inputs[0], 1);
    st_shape shape = {0};
    if (node->output_count > 0)
        shape = shrink(rebuilder->context, node->outputs[0]).shape;
    st_node *copy = st_graph_add(graph, node->op, inputs, node->input_count, &attributes, &shape);
    for (int i = 0; i < node->output_count; i++)
        rebuilder->images[node->outputs[i]->id] = copy->outputs[i];
    return true;
}

/* The groups live in the graph's pool, as the sources need them. */
static bool add_judge(st_graph *graph, shrinker *self, judge by, double sparsity) {
    int32_t number = st_axis_group(&self->axes, by.weight, by.axis);
    int64_t size = st_size(by.weight, by.axis);
    int64_t kept = (int64_t)fmax(1, round((1 - sparsity) * (double)size));
    if (number == ST_FIXED_AXES || kept >= size)
        return true;
    channel_group **group = &self->groups[number];
    if (!*group && (*group = ST_NEW(&graph->pool, channel_group, 1)))
        **group = (channel_group){size, kept, .channels = ST_NEW(&graph->pool, channel, size)};
    return *group && (*group)->channels && ST_PUSH(&graph->pool, &(*group)->judges, by);
}

static st_status prune(st_pool *scratch, st_graph **graph, const st_prunables *weights,
                       double sparsity, int64_t *gone, st_error *error) {
    shrinker self;
    ST_TRY(st_group_axes(scratch, *graph, &self.axes, error));
    if (!(self.groups = ST_NEW(scratch, channel_group *, self.axes.count)))
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < weights->count; i++)
        for (int axis = 0; axis < weights->items[i].parameter->shape.rank; axis++)
            if (!add_judge(*graph, &self, (judge){weights->items[i].parameter, axis}, sparsity))
                return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < weights->count; i++) {
        shrunk left = shrink(&self, weights->items[i].parameter);
        *gone += st_elements(left.original) - st_shape_elements(&left.shape);
    }
    return st_replace(graph, shrink_node, &self, error);
}

st_status st_prune_channels(st_graph **graph, const st_prunables *weights, double sparsity,
                            int64_t *gone, st_error *error) {
    st_pool scratch = {0};
    st_status status = prune(&scratch, graph, weights, sparsity, gone, error);
    st_pool_release(&scratch);
    return status;
}
