/* Attention, written out: dropout(softmax(scale * q k' + masks)) v. The scale may sit on q, on k or
 * on the scores, a mask may be added or selected, and leading axes may be reshaped anywhere. */
#include "core/build.h"
#include "kernels/reference/evaluate.h"
#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

#include <math.h>

enum { MAX_MASKS = 4, MAX_STEPS = 16 };

/* Either `added` times `factor`; or `fill` wherever `condition` differs from `keeps`. */
typedef struct {
    const st_tensor *added, *condition;
    double factor, fill;
    bool keeps;
    st_shape shape; /* of the scores, where it meets them */
} mask;

typedef struct {
    st_graph *graph;
    const st_recognition *facts;
    st_attributes attributes;
    st_shape shape; /* of the scores, where the last mask meets them */
    mask masks[MAX_MASKS];
    int mask_count;
    const st_node *product; /* of q and k' */
} attention;

static const st_tensor *past_reshapes(const st_tensor *tensor) {
    for (const st_node *reshape; (reshape = st_made_by(tensor, ST_OP_RESHAPE)) &&
                                 st_same_matrices(&tensor->shape, &reshape->inputs[0]->shape);)
        tensor = reshape->inputs[0];
    return tensor;
}

static const st_tensor *past_dropout(attention *self, const st_tensor *weights) {
    const st_node *select = st_made_by(weights, ST_OP_SELECT);
    const st_node *draw = select ? st_made_by(select->inputs[0], ST_OP_RANDOM_MASK) : NULL;
    if (!draw || !st_shape_equal(&draw->outputs[0]->shape, &weights->shape) ||
        !st_shape_equal(&select->inputs[1]->shape, &weights->shape) ||
        !st_is_all(self->graph, select->inputs[2], 0))
        return weights;
    double gain = 1;
    const st_tensor *inner = st_unscaled(self->graph, select->inputs[1], &gain);
    if (!st_is_near(gain * (1 - draw->attributes.random.drop), 1))
        return weights;
    self->attributes.attention.drop = draw->attributes.random.drop;
    self->attributes.attention.key = draw->attributes.random.key;
    return past_reshapes(inner);
}

/* PyTorch turns the NaN of a wholly masked row into zeros, as the fused kernel does. */
static const st_tensor *past_nan_guard(const attention *self, const st_tensor *weights) {
    const st_node *select = st_made_by(weights, ST_OP_SELECT);
    const st_node *test = select ? st_made_by(select->inputs[0], ST_OP_IS_NAN) : NULL;
    bool guards = test && test->inputs[0] == select->inputs[2] &&
                  st_shape_equal(&test->inputs[0]->shape, &weights->shape) &&
                  st_is_all(self->graph, select->inputs[1], 0);
    return guards ? past_reshapes(select->inputs[2]) : weights;
}

/* The same, by finding such rows beforehand: select(blind, 0, softmax(select(blind, 0, x))), where
 * blind = max(x) == -infinity. Returns x. */
static const st_tensor *past_guarded_softmax(const attention *self, const st_tensor *weights) {
    const st_node *outer = st_made_by(weights, ST_OP_SELECT);
    const st_node *softmax = outer ? st_made_by(outer->inputs[2], ST_OP_SOFTMAX) : NULL;
    const st_node *inner = softmax ? st_made_by(softmax->inputs[0], ST_OP_SELECT) : NULL;
    const st_node *test = inner ? st_made_by(inner->inputs[0], ST_OP_EQUAL) : NULL;
    const st_node *largest = test ? st_made_by(test->inputs[0], ST_OP_REDUCE_MAX) : NULL;
    bool guards = largest && outer->inputs[0] == inner->inputs[0] &&
                  largest->inputs[0] == inner->inputs[2] &&
                  largest->attributes.reduce.axes == INT64_C(1) << (weights->shape.rank - 1) &&
                  st_is_all(self->graph, test->inputs[1], -INFINITY) &&
                  st_is_all(self->graph, outer->inputs[1], 0);
    return guards ? inner->inputs[2] : NULL;
}

/* Filling a whole row with a finite number stops its gradient, and adding that number does not. */
static bool keeps_some_of_each_row(const attention *self, const mask *found) {
    const st_tensor *condition = found->condition;
    if (self->facts->varies[condition->id])
        return false;
    st_evaluator *evaluator;
    const void *elements = st_constant_elements(self->graph, condition, 1 << 28, &evaluator);
    bool keeps = elements != NULL;
    int64_t length = st_size(condition, -1);
    for (int64_t row = 0; keeps && row < st_elements(condition); row += length) {
        keeps = false;
        for (int64_t i = 0; i < length && !keeps; i++)
            keeps = ((const uint8_t *)elements)[row + i] == found->keeps;
    }
    st_evaluator_destroy(evaluator);
    return keeps;
}

/* Of an addition's inputs, the scores are the one that has all the elements and is trained. */
static int scores_among(const attention *self, const st_node *sum) {
    int64_t rank[2];
    for (int i = 0; i < 2; i++) {
        const st_tensor *input = sum->inputs[i];
        double ignored = 1;
        const st_tensor *source = past_reshapes(st_unscaled(self->graph, input, &ignored));
        rank[i] = 4 * st_shape_equal(&input->shape, &sum->outputs[0]->shape) +
                  2 * self->facts->trained[input->id] + (st_made_by(source, ST_OP_MATMUL) != NULL);
    }
    return rank[1] > rank[0];
}

/* Returns the scores before the mask, or NULL. */
static const st_tensor *past_mask(attention *self, const st_node *node) {
    mask found = {.factor = self->attributes.attention.scale};
    const st_tensor *inner = NULL;
    if (node->op == ST_OP_ADD) {
        int scores = scores_among(self, node);
        found.added = node->inputs[1 - scores];
        inner = self->facts->trained[found.added->id] ? NULL : node->inputs[scores];
    } else if (node->op == ST_OP_SELECT) {
        found.condition = node->inputs[0];
        found.keeps = st_is_uniform(self->graph, node->inputs[2], &found.fill);
        bool fills = found.keeps || st_is_uniform(self->graph, node->inputs[1], &found.fill);
        found.fill *= found.factor;
        if (fills && (found.fill == -INFINITY ||
                      (found.fill <= ST_NEGLIGIBLE_SCORE && keeps_some_of_each_row(self, &found))))
            inner = node->inputs[found.keeps ? 1 : 2];
    }
    found.shape = node->outputs[0]->shape;
    if (!inner || !st_shape_equal(&inner->shape, &found.shape) || self->mask_count == MAX_MASKS)
        return NULL;
    if (self->mask_count == 0)
        self->shape = found.shape;
    self->masks[self->mask_count++] = found;
    return inner;
}

static bool match_scores(attention *self, const st_tensor *scores) {
    for (int step = 0; scores && step < MAX_STEPS; step++) {
        scores = past_reshapes(st_unscaled(self->graph, scores, &self->attributes.attention.scale));
        self->product = st_made_by(scores, ST_OP_MATMUL);
        if (self->product || !scores->producer)
            break;
        double ignored = 1;
        if (st_unscaled(self->graph, scores, &ignored) == scores)
            scores = past_mask(self, scores->producer);
    }
    if (self->product && self->mask_count == 0)
        self->shape = self->product->outputs[0]->shape;
    return scores && self->product && self->shape.rank <= 4;
}

static st_shape with_four_axes(const st_shape *shape) {
    st_shape padded = ST_SHAPE(1, 1, 1, 1);
    for (int axis = 1; axis <= shape->rank; axis++)
        padded.sizes[4 - axis] = shape->sizes[shape->rank - axis];
    return padded;
}

/* Broadcasts the leading axes of a factor or mask to those of `whole`, which it helps to make, and
 * gives it the attention's. */
static st_tensor *by_head(st_graph *graph, const attention *self, st_tensor *factor,
                          st_shape whole) {
    st_shape wanted = with_four_axes(&self->shape);
    for (int axis = 1; axis <= 2; axis++)
        whole.sizes[whole.rank - axis] = wanted.sizes[4 - axis] =
            axis <= factor->shape.rank ? st_size(factor, -axis) : 1;
    if (st_elements(factor) != st_shape_elements(&whole))
        factor = st_expand(graph, factor, whole);
    return st_reshape(graph, factor, wanted);
}

static st_tensor *make_keys(st_rebuilder *rebuilder, attention *self) {
    double *scale = &self->attributes.attention.scale;
    const st_tensor *turned = st_unscaled(self->graph, self->product->inputs[1], scale);
    const st_tensor *keys = st_unswapped(turned), *product = self->product->outputs[0];
    st_graph *graph = rebuilder->to;
    if (keys && st_shape_span(&turned->shape, 0, turned->shape.rank - 2) ==
                    st_shape_span(&product->shape, 0, product->shape.rank - 2))
        return by_head(graph, self, st_image(rebuilder, st_unscaled(self->graph, keys, scale)),
                       product->shape);
    return by_head(graph, self, st_swap_axes(graph, st_image(rebuilder, turned), -2, -1),
                   product->shape);
}

/* If the heads of keys or values are copies, in runs of equal length: one head of each run. */
static st_tensor *without_repeats(st_graph *graph, st_tensor *heads) {
    const st_tensor *source = heads;
    while (st_made_by(source, ST_OP_RESHAPE))
        source = source->producer->inputs[0];
    if (!st_made_by(source, ST_OP_EXPAND))
        return heads;
    st_tensor *distinct = source->producer->inputs[0];
    int64_t inner = 1, run = 1;
    for (int axis = -1; axis >= -source->shape.rank; axis--) {
        int64_t size = -axis <= distinct->shape.rank ? st_size(distinct, axis) : 1;
        if (size != st_size(source, axis)) {
            if (inner != st_size(heads, 2) * st_size(heads, 3))
                return heads;
            run *= st_size(source, axis);
        }
        inner *= size;
    }
    st_shape shape = heads->shape;
    shape.sizes[1] /= run;
    return st_size(heads, 1) % run == 0 ? st_reshape(graph, distinct, shape) : heads;
}

static st_tensor *make_mask(st_rebuilder *rebuilder, const attention *self) {
    st_graph *graph = rebuilder->to;
    st_tensor *zero = st_scalar(graph, ST_F32, 0), *sum = zero;
    for (const mask *each = self->masks; each < self->masks + self->mask_count; each++) {
        st_tensor *term = st_image(rebuilder, each->added ? each->added : each->condition);
        if (each->condition) {
            st_tensor *fill = st_scalar(graph, ST_F32, each->fill);
            term = st_select(graph, term, each->keeps ? zero : fill, each->keeps ? fill : zero);
        } else if (each->factor != 1) {
            term = st_binary_scalar(graph, ST_OP_MUL, term, each->factor);
        }
        if (!st_shape_equal(&each->shape, &self->shape))
            term = by_head(graph, self, term, each->shape);
        sum = sum == zero ? term : st_binary(graph, ST_OP_ADD, sum, term);
    }
    return st_reshape(graph, sum, with_four_axes(&sum->shape));
}

st_tensor *st_recognise_attention(st_rebuilder *rebuilder, const st_node *node) {
    if (node->op != ST_OP_MATMUL)
        return NULL;
    const st_tensor *weights = node->inputs[0], *y = node->outputs[0];
    attention self = {st_recognition_of(rebuilder)->graph, st_recognition_of(rebuilder),
                      .attributes.attention.scale = 1};
    const st_tensor *soft = past_nan_guard(&self, past_dropout(&self, past_reshapes(weights)));
    const st_tensor *scores = st_made_by(soft, ST_OP_SOFTMAX) ? soft->producer->inputs[0]
                                                              : past_guarded_softmax(&self, soft);
    if (!scores || st_elements(weights) / st_size(weights, -1) != st_elements(y) / st_size(y, -1) ||
        !match_scores(&self, scores))
        return NULL;
    st_graph *graph = rebuilder->to;
    graph->origin = soft->producer->origin;
    const st_tensor *q =
        st_unscaled(self.graph, self.product->inputs[0], &self.attributes.attention.scale);
    st_tensor *inputs[5];
    inputs[0] = by_head(graph, &self, st_image(rebuilder, q), self.product->outputs[0]->shape);
    inputs[1] = make_keys(rebuilder, &self);
    inputs[2] = by_head(graph, &self, st_image(rebuilder, node->inputs[1]), y->shape);
    if (graph->error.status != ST_OK)
        return inputs[0];
    st_tensor *keys = without_repeats(graph, inputs[1]),
              *values = without_repeats(graph, inputs[2]);
    if (st_size(keys, 1) == st_size(values, 1)) {
        inputs[1] = keys;
        inputs[2] = values;
    }
    inputs[3] = make_mask(rebuilder, &self);
    inputs[4] = st_graph_clock(graph);
    self.attributes.attention.masked = self.mask_count > 0;
    st_node *fused =
        st_graph_add(graph, ST_OP_ATTENTION, inputs, ST_COUNT(inputs), &self.attributes, NULL);
    return st_reshape(graph, fused->outputs[0], y->shape);
}
