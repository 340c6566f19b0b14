/* Two passes. Backward, readers tell producers which strides they wish for; forward, a producer
 * that is free to choose grants the wish. So attention's product lands directly where the reshape
 * that joins the heads needs it, and a weight's gradient in the weight's own layout. */
#include "strategies/memory/layout.h"

#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/memory/strides.h"

#include <string.h>

enum { LAYOUT_COUNT = ST_LAYOUT_CHANNELS_LAST + 1 };

typedef struct {
    bool made;
    int64_t strides[ST_MAX_RANK]; /* gapless */
} wish;

typedef struct {
    st_pool scratch;
    wish *wishes;                       /* by the old tensor's id */
    st_tensor *(*copies)[LAYOUT_COUNT]; /* likewise: the copies made of it so far */
    ST_LIST(st_tensor_view) views;      /* by the new tensor's id */
} planner;

static st_layout input_layout(const st_node *node, int input) {
    bool attention = node->op == ST_OP_ATTENTION || node->op == ST_OP_ATTENTION_GRAD;
    if (attention && (input == 3 || input == 4)) /* the mask and the clock */
        return ST_LAYOUT_ANY;
    bool weights = input == 1 && (node->op == ST_OP_CONV || node->op == ST_OP_CONV_GRAD_INPUT);
    return weights ? ST_LAYOUT_DENSE : st_op_describe(node->op)->layout;
}

static st_layout output_layout(const st_node *node) {
    return node->op == ST_OP_CONV_GRAD_WEIGHT ? ST_LAYOUT_DENSE : st_op_describe(node->op)->layout;
}

static bool is_fixed(st_layout layout) {
    return layout == ST_LAYOUT_DENSE || layout == ST_LAYOUT_CHANNELS_LAST;
}

/* Whether a reshape joins axes, which only some strides allow. */
static bool joins_axes(const st_shape *from, const st_shape *to) {
    int64_t apart[ST_MAX_RANK]; /* with these strides no two axes are contiguous */
    int64_t ignored[ST_MAX_RANK];
    for (int axis = 0; axis < from->rank; axis++)
        apart[axis] = 1;
    return !st_strides_reshape(from, apart, to, ignored);
}

/* Whether it takes the start of a gradient along the axis that is wished outermost, as for a weight
 * that was padded. That part then has the wished strides. */
static bool drops_padding(const st_node *node, const wish *passed) {
    if (node->op != ST_OP_SLICE || node->origin.phase != ST_BACKWARD ||
        node->attributes.slice.start != 0 || node->attributes.slice.step != 1)
        return false;
    int axis = (int)node->attributes.slice.axis;
    const st_tensor *part = node->outputs[0];
    return st_size(part, axis) > 1 &&
           passed->strides[axis] * st_size(part, axis) == st_elements(part);
}

static wish wish_for_input(const st_node *node, int input, const wish *wishes) {
    const st_shape *shape = &node->inputs[input]->shape;
    wish result = {.made = true};
    st_layout layout = input_layout(node, input);
    if (layout != ST_LAYOUT_ANY) {
        st_strides_for(layout, shape, result.strides);
        result.made = is_fixed(layout);
        return result;
    }
    const st_shape *out = &node->outputs[0]->shape;
    const wish *passed = &wishes[node->outputs[0]->id];
    if (node->op == ST_OP_RESHAPE) {
        if (passed->made && st_strides_reshape(out, passed->strides, shape, result.strides))
            return result;
        st_strides_dense(shape, result.strides);
        result.made = joins_axes(shape, out);
    } else if (node->op == ST_OP_TRANSPOSE) {
        for (int axis = 0; axis < out->rank; axis++)
            result.strides[node->attributes.transpose.order[axis]] = passed->strides[axis];
        result.made = passed->made;
    } else if (node->op == ST_OP_CONCAT || node->op == ST_OP_DETACH ||
               drops_padding(node, passed) ||
               (st_node_kind(node) == ST_KIND_ELEMENTWISE && st_shape_equal(shape, out))) {
        st_strides_like(shape, out, passed->strides, result.strides);
        result.made = passed->made;
    } else {
        result.made = false;
    }
    return result;
}

/* Where readers disagree, the first one wins. */
static void collect_wishes(const st_graph *graph, wish *wishes) {
    for (int32_t n = graph->nodes.count - 1; n >= 0; n--) {
        const st_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++) {
            wish made = wish_for_input(node, i, wishes);
            if (made.made)
                wishes[node->inputs[i]->id] = made;
        }
    }
}

/* Gives the tensors added since the last call a dense storage of their own. */
static bool cover_new_tensors(planner *self, st_graph *graph) {
    while (self->views.count < graph->tensors.count && graph->error.status == ST_OK) {
        st_tensor_view view = {.storage = graph->tensors.items[self->views.count]};
        st_strides_dense(&view.storage->shape, view.strides);
        if (!ST_PUSH(&graph->pool, &self->views, view))
            st_graph_out_of_memory(graph);
    }
    return graph->error.status == ST_OK;
}

static st_tensor *copy_in_layout(st_rebuilder *rebuilder, const st_tensor *old, st_layout layout) {
    planner *self = rebuilder->context;
    st_tensor **copy = &self->copies[old->id][is_fixed(layout) ? layout : ST_LAYOUT_DENSE];
    if (!*copy) {
        *copy = st_unary(rebuilder->to, ST_OP_COPY, st_image(rebuilder, old));
        if (cover_new_tensors(self, rebuilder->to))
            st_strides_for(layout, &old->shape, self->views.items[(*copy)->id].strides);
    }
    return *copy;
}

static st_tensor *usable_input(st_rebuilder *rebuilder, const st_node *node, int input) {
    planner *self = rebuilder->context;
    const st_tensor *old = node->inputs[input];
    st_tensor *tensor = st_image(rebuilder, old);
    if (!cover_new_tensors(self, rebuilder->to))
        return tensor;
    const int64_t *strides = self->views.items[tensor->id].strides;
    st_layout layout = input_layout(node, input);
    int64_t ignored[ST_MAX_RANK];
    bool usable = node->op == ST_OP_RESHAPE
                      ? st_strides_reshape(&old->shape, strides, &node->outputs[0]->shape, ignored)
                      : st_strides_meet(layout, &old->shape, strides);
    return usable ? tensor : copy_in_layout(rebuilder, old, layout);
}

static st_tensor_view view_through(const st_node *node, const st_tensor_view *of) {
    const st_shape *from = &node->inputs[0]->shape;
    const st_shape *to = &node->outputs[0]->shape;
    st_tensor_view view = *of;
    if (node->op == ST_OP_RESHAPE) {
        st_strides_reshape(from, of->strides, to, view.strides);
    } else if (node->op == ST_OP_EXPAND) {
        st_strides_broadcast(from, of->strides, to, view.strides);
    } else if (node->op == ST_OP_TRANSPOSE) {
        for (int axis = 0; axis < to->rank; axis++)
            view.strides[axis] = of->strides[node->attributes.transpose.order[axis]];
    } else if (node->op == ST_OP_SLICE) {
        int64_t axis = node->attributes.slice.axis;
        view.offset += node->attributes.slice.start * of->strides[axis];
        view.strides[axis] *= node->attributes.slice.step;
    }
    return view;
}

/* The input whose order of axes an output takes when nobody wishes otherwise, or NULL. */
static const st_tensor *leading_input(const st_node *node, const st_tensor_view *views) {
    const st_tensor *leader = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *input = node->inputs[i];
        if (input->shape.rank == node->outputs[0]->shape.rank &&
            !st_strides_repeat(&input->shape, views[input->id].strides) &&
            (!leader || st_elements(input) > st_elements(leader)))
            leader = input;
    }
    return leader;
}

static void place_output(const st_node *node, int output, const wish *wished,
                         st_tensor_view *views) {
    const st_tensor *tensor = node->outputs[output];
    int64_t *strides = views[tensor->id].strides;
    st_layout layout = output_layout(node);
    const st_tensor *leader = layout == ST_LAYOUT_ANY ? leading_input(node, views) : NULL;
    if (st_node_kind(node) == ST_KIND_VIEW)
        views[tensor->id] = view_through(node, &views[node->inputs[0]->id]);
    else if (wished->made && st_strides_meet(layout, &tensor->shape, wished->strides))
        memcpy(strides, wished->strides, sizeof wished->strides);
    else if (leader)
        st_strides_like(&tensor->shape, &leader->shape, views[leader->id].strides, strides);
    else
        st_strides_for(layout, &tensor->shape, strides);
}

static bool place_node(st_rebuilder *rebuilder, const st_node *node) {
    planner *self = rebuilder->context;
    st_tensor **inputs = ST_NEW(&self->scratch, st_tensor *, node->input_count);
    if (!inputs) {
        st_graph_out_of_memory(rebuilder->to);
        return true;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = usable_input(rebuilder, node, i);
    st_rebuild_with_inputs(rebuilder, node, inputs);
    for (int i = 0; i < node->output_count && cover_new_tensors(self, rebuilder->to); i++) {
        int32_t old = node->outputs[i]->id;
        place_output(rebuilder->images[old]->producer, i, &self->wishes[old], self->views.items);
    }
    return true;
}

static st_status lay_out(planner *self, const st_graph *graph, st_layouts *layouts,
                         st_error *error) {
    self->wishes = ST_NEW(&self->scratch, wish, graph->tensors.count);
    self->copies = st_pool_alloc(&self->scratch, graph->tensors.count, sizeof *self->copies);
    if (!self->wishes || !self->copies)
        return ST_OUT_OF_MEMORY(error);
    collect_wishes(graph, self->wishes);
    st_graph *placed;
    ST_TRY(st_rebuild(graph, place_node, self, &placed, error));
    if (!cover_new_tensors(self, placed)) {
        st_graph_destroy(placed);
        return ST_OUT_OF_MEMORY(error);
    }
    *layouts = (st_layouts){placed, self->views.items};
    return ST_OK;
}

st_status st_lay_out(const st_graph *graph, st_layouts *layouts, st_error *error) {
    planner self = {0};
    st_status status = lay_out(&self, graph, layouts, error);
    st_pool_release(&self.scratch);
    return status;
}
