/* Patterns are matched from their last node back to the norm, and the fused node stands where the
 * norm stood, so that the updates of its running statistics still follow it. */
#include "strategies/rewrite/batch_norm.h"

#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/rewrite/match.h"

enum { MAX_TAKEN = 6 };

typedef struct {
    st_graph *graph;
    const st_node *taken[MAX_TAKEN]; /* what follows the norm, from the last one back */
    int taken_count;
    st_activation activation;
    const st_tensor *residual;
} pattern;

/* These take in the producer of `y` and return its input, or NULL. They pass on a NULL. */
static const st_node *take(pattern *self, const st_tensor *y, st_op op) {
    const st_node *node = y ? st_made_by(y, op) : NULL;
    if (node)
        self->taken[self->taken_count++] = node;
    return node;
}

static const st_tensor *before(pattern *self, const st_tensor *y, st_op op) {
    const st_node *node = take(self, y, op);
    return node ? node->inputs[0] : NULL;
}

static const st_tensor *before_constant(pattern *self, const st_tensor *y, st_op op,
                                        double constant) {
    const st_node *node = take(self, y, op);
    for (int i = 0; node && i < 2; i++) {
        double value;
        if (st_is_uniform(self->graph, node->inputs[i], &value) && st_is_near(value, constant))
            return node->inputs[1 - i];
    }
    return NULL;
}

typedef const st_tensor *matcher(pattern *self, const st_tensor *y);

static const st_tensor *before_nothing(pattern *self, const st_tensor *y) {
    (void)self;
    return y;
}

static const st_tensor *before_relu(pattern *self, const st_tensor *y) {
    return before(self, y, ST_OP_RELU);
}

static const st_tensor *before_relu6(pattern *self, const st_tensor *y) {
    return before_relu(self, before_constant(self, y, ST_OP_MIN, 6));
}

static const st_tensor *before_sigmoid(pattern *self, const st_tensor *y) {
    return before(self, y, ST_OP_SIGMOID);
}

static const st_tensor *before_hard_sigmoid(pattern *self, const st_tensor *y) {
    const st_tensor *line = before_relu(self, before_constant(self, y, ST_OP_MIN, 1));
    return before_constant(self, before_constant(self, line, ST_OP_ADD, 0.5), ST_OP_MUL, 1.0 / 6);
}

/* y = z * gate(z) */
static const st_tensor *before_gating(pattern *self, const st_tensor *y, matcher *gate) {
    const st_node *product = take(self, y, ST_OP_MUL);
    if (!product)
        return NULL;
    int z = st_made_by(product->inputs[0], ST_OP_BATCH_NORM) ? 0 : 1;
    return gate(self, product->inputs[1 - z]) == product->inputs[z] ? product->inputs[z] : NULL;
}

static const st_tensor *before_silu(pattern *self, const st_tensor *y) {
    const st_node *gate = take(self, y, ST_OP_SILU_GATE);
    if (gate)
        return st_is_all(self->graph, gate->inputs[1], 1) ? gate->inputs[0] : NULL;
    return before_gating(self, y, before_sigmoid);
}

static const st_tensor *before_hard_swish(pattern *self, const st_tensor *y) {
    return before_gating(self, y, before_hard_sigmoid);
}

static matcher *const matchers[ST_ACTIVATION_COUNT] = {
    [ST_NO_ACTIVATION] = before_nothing, [ST_RELU] = before_relu,
    [ST_RELU6] = before_relu6,           [ST_SILU] = before_silu,
    [ST_HARD_SWISH] = before_hard_swish,
};

/* The residual must be there when the norm runs, so it is the earlier of the two terms. */
static const st_tensor *before_residual(pattern *self, const st_tensor *z) {
    const st_node *sum = self->activation <= ST_RELU ? take(self, z, ST_OP_ADD) : NULL;
    if (!sum)
        return z;
    int later = sum->inputs[1]->id > sum->inputs[0]->id;
    self->residual = sum->inputs[1 - later];
    bool fits = self->residual->producer && self->residual != sum->inputs[later] &&
                st_shape_equal(&self->residual->shape, &z->shape);
    return fits ? sum->inputs[later] : NULL;
}

typedef struct {
    const st_workload *workload;
    const int32_t *uses;     /* by tensor id */
    const pattern **of_norm; /* by node id, like the next */
    bool *taken;
} fuser;

static bool is_private(const fuser *self, const pattern *found, const st_tensor *tensor) {
    int32_t uses = 0;
    for (int n = 0; n < found->taken_count; n++)
        for (int i = 0; i < found->taken[n]->input_count; i++)
            uses += found->taken[n]->inputs[i] == tensor;
    return uses == self->uses[tensor->id];
}

static bool marked_alike(const st_globs *globs, const st_node *a, const st_node *b) {
    return st_globs_match(globs, a) == st_globs_match(globs, b);
}

static bool can_fuse(const fuser *self, const pattern *found, const st_node *norm) {
    if (found->taken_count == 0 || self->of_norm[norm->id] ||
        !is_private(self, found, norm->outputs[0]) ||
        !st_shape_equal(&norm->outputs[0]->shape, &found->taken[0]->outputs[0]->shape))
        return false;
    for (int n = 0; n < found->taken_count; n++) {
        const st_node *node = found->taken[n];
        if ((n > 0 && !is_private(self, found, node->outputs[0])) ||
            !marked_alike(&self->workload->recompute, node, norm) ||
            !marked_alike(&self->workload->swap, node, norm))
            return false;
    }
    return true;
}

/* False when memory runs out. */
static bool match_from(fuser *self, st_pool *pool, st_graph *graph, const st_tensor *end) {
    for (st_activation activation = 0; activation < ST_ACTIVATION_COUNT; activation++) {
        pattern found = {graph, .activation = activation};
        const st_tensor *z = before_residual(&found, matchers[activation](&found, end));
        const st_node *norm = z ? st_made_by(z, ST_OP_BATCH_NORM) : NULL;
        if (!norm || !can_fuse(self, &found, norm))
            continue;
        for (int n = 0; n < found.taken_count; n++)
            self->taken[found.taken[n]->id] = true;
        self->of_norm[norm->id] = st_pool_copy(pool, &found, 1, sizeof found);
        return self->of_norm[norm->id] != NULL;
    }
    return true;
}

static bool fuse(st_rebuilder *rebuilder, const st_node *node) {
    const fuser *self = rebuilder->context;
    const pattern *found = self->of_norm[node->id];
    if (!found)
        return self->taken[node->id];
    st_tensor *inputs[4];
    int count = found->residual ? 4 : 3;
    for (int i = 0; i < count; i++)
        inputs[i] = st_image(rebuilder, i < 3 ? node->inputs[i] : found->residual);
    st_attributes attributes = node->attributes;
    attributes.batch_norm.activation = found->activation;
    st_node *fused = st_graph_add(rebuilder->to, node->op, inputs, count, &attributes, NULL);
    rebuilder->images[found->taken[0]->outputs[0]->id] = fused->outputs[0];
    for (int i = 1; i < node->output_count; i++)
        rebuilder->images[node->outputs[i]->id] = fused->outputs[i];
    return true;
}

static bool has_batch_norm(const st_graph *graph) {
    for (int32_t n = 0; n < graph->nodes.count; n++)
        if (graph->nodes.items[n]->op == ST_OP_BATCH_NORM)
            return true;
    return false;
}

st_status st_fuse_batch_norms(st_graph **graph, const st_workload *workload, st_error *error) {
    st_graph *old = *graph;
    if (!has_batch_norm(old))
        return ST_OK;
    st_pool scratch = {0};
    fuser self = {workload, st_count_uses(&scratch, old),
                  ST_NEW(&scratch, const pattern *, old->nodes.count),
                  ST_NEW(&scratch, bool, old->nodes.count)};
    bool ok = self.uses && self.of_norm && self.taken;
    for (int32_t n = old->nodes.count - 1; ok && n >= 0; n--) /* so the longest pattern wins */
        if (st_node_kind(old->nodes.items[n]) == ST_KIND_ELEMENTWISE)
            ok = match_from(&self, &scratch, old, old->nodes.items[n]->outputs[0]);
    st_status status = ok ? st_supersede(graph, fuse, &self, error) : ST_OUT_OF_MEMORY(error);
    st_pool_release(&scratch);
    return status;
}

/* `inside` where low < x < high, and 0 elsewhere. */
static st_tensor *between(st_graph *graph, st_tensor *x, double low, double high,
                          st_tensor *inside) {
    st_tensor *below = st_select(graph, st_binary_scalar(graph, ST_OP_LESS, x, high), inside,
                                 st_scalar(graph, ST_F32, 0));
    return st_binary(graph, ST_OP_RELU_GRAD, below, st_binary_scalar(graph, ST_OP_SUB, x, low));
}

/* Of z * gate(z). */
static st_tensor *slope_of_gating(st_graph *graph, st_tensor *z, int64_t activation) {
    if (activation == ST_SILU) {
        st_tensor *gate = st_unary(graph, ST_OP_SIGMOID, z);
        return st_binary(graph, ST_OP_ADD, gate, st_binary(graph, ST_OP_SIGMOID_GRAD, z, gate));
    }
    st_tensor *line =
        st_binary_scalar(graph, ST_OP_ADD, st_binary_scalar(graph, ST_OP_DIV, z, 3), 0.5);
    return st_select(graph, st_binary_scalar(graph, ST_OP_LESS, z, 3),
                     between(graph, z, -3, 3, line), st_scalar(graph, ST_F32, 1));
}

st_tensor *st_gradient_before_activation(st_graph *graph, const st_tensor *tensor) {
    const st_node *norm = st_made_by(tensor, ST_OP_BATCH_NORM);
    int64_t activation = norm ? norm->attributes.batch_norm.activation : ST_NO_ACTIVATION;
    st_tensor *dy = tensor->gradient;
    if (activation == ST_NO_ACTIVATION)
        return dy;
    st_attributes plain = {.batch_norm = {norm->attributes.batch_norm.epsilon, ST_NO_ACTIVATION}};
    if (norm->input_count == 4)
        return st_binary(graph, ST_OP_RELU_GRAD, dy, norm->outputs[0]);
    /* Reading dy keeps the norm from being run long before, and its result from lying about. */
    st_tensor *x = st_select(graph, st_unary(graph, ST_OP_IS_NAN, dy), dy, norm->inputs[0]);
    st_tensor *inputs[] = {x, norm->inputs[1], norm->inputs[2]};
    st_tensor *z = st_graph_add(graph, ST_OP_BATCH_NORM, inputs, 3, &plain, NULL)->outputs[0];
    if (activation == ST_RELU)
        return st_binary(graph, ST_OP_RELU_GRAD, dy, z);
    if (activation == ST_RELU6)
        return between(graph, z, 0, 6, dy);
    return st_binary(graph, ST_OP_MUL, dy, slope_of_gating(graph, z, activation));
}
