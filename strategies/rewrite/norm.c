/* Layer and RMS norms, written out: c / sqrt(mean(c^2) + epsilon) [* scale [+ bias]] along one
 * axis, where c is x or x - mean(x). */
#include "core/build.h"
#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

typedef struct {
    st_graph *graph;
    const st_tensor *x, *scale, *bias;
    int axis;
    double epsilon;
    bool rms;
} norm;

/* What the tensor is the mean of along one axis, or NULL. */
static const st_tensor *averaged(st_graph *graph, const st_tensor *tensor, int *axis) {
    double factor = 1;
    const st_node *sum = st_made_by(st_unscaled(graph, tensor, &factor), ST_OP_REDUCE_SUM);
    int64_t axes = sum ? sum->attributes.reduce.axes : 0;
    if (axes == 0 || (axes & (axes - 1)))
        return NULL;
    *axis = __builtin_ctzll((uint64_t)axes);
    return st_is_near(factor * (double)st_size(sum->inputs[0], *axis), 1) ? sum->inputs[0] : NULL;
}

/* The x of x - mean(x), or NULL. */
static const st_tensor *uncentred(const norm *self, const st_tensor *tensor) {
    const st_node *difference = st_made_by(tensor, ST_OP_SUB);
    int axis = -1;
    if (!difference || averaged(self->graph, difference->inputs[1], &axis) != difference->inputs[0])
        return NULL;
    return axis == self->axis ? difference->inputs[0] : NULL;
}

static const st_tensor *base_of_power(st_graph *graph, const st_tensor *tensor, double power) {
    const st_node *node = tensor->producer;
    if (!node)
        return NULL;
    if ((node->op == ST_OP_POW && st_is_all(graph, node->inputs[1], power)) ||
        (node->op == ST_OP_SQRT && power == 0.5) ||
        (node->op == ST_OP_MUL && power == 2 && node->inputs[0] == node->inputs[1]))
        return node->inputs[0];
    if (node->op == ST_OP_DIV && power == -1 && st_is_all(graph, node->inputs[0], 1))
        return node->inputs[1];
    return NULL;
}

static const st_tensor *base_of_inverse_root(st_graph *graph, const st_tensor *tensor) {
    const st_tensor *root = base_of_power(graph, tensor, -1);
    return root ? base_of_power(graph, root, 0.5) : base_of_power(graph, tensor, -0.5);
}

static bool match_variance(norm *self, const st_tensor *c, const st_tensor *padded) {
    const st_node *sum = padded ? st_made_by(padded, ST_OP_ADD) : NULL;
    for (int i = 0; sum && i < 2; i++) {
        const st_tensor *square = averaged(self->graph, sum->inputs[i], &self->axis);
        const st_tensor *other = square ? base_of_power(self->graph, square, 2) : NULL;
        if (!other || !st_is_uniform(self->graph, sum->inputs[1 - i], &self->epsilon) ||
            !(self->epsilon >= 0))
            continue;
        const st_tensor *x = uncentred(self, c);
        self->rms = !x;
        self->x = x ? x : c;
        return other == c || (x && uncentred(self, other) == x);
    }
    return false;
}

static bool match_normalised(norm *self, const st_tensor *tensor) {
    const st_node *node = tensor->producer;
    if (st_made_by(tensor, ST_OP_DIV))
        return match_variance(self, node->inputs[0],
                              base_of_power(self->graph, node->inputs[1], 0.5));
    for (int i = 0; st_made_by(tensor, ST_OP_MUL) && i < 2; i++)
        if (match_variance(self, node->inputs[i],
                           base_of_inverse_root(self->graph, node->inputs[1 - i])))
            return true;
    return false;
}

static bool lies_along_axis(const norm *self, const st_tensor *vector) {
    int64_t size = st_size(self->x, self->axis);
    return st_elements(vector) == size && st_size(vector, self->axis - self->x->shape.rank) == size;
}

static bool match_scaled(norm *self, const st_tensor *tensor) {
    const st_node *product = st_made_by(tensor, ST_OP_MUL);
    for (int i = 0; product && i < 2; i++) {
        if (match_normalised(self, product->inputs[i]) &&
            lies_along_axis(self, product->inputs[1 - i])) {
            self->scale = product->inputs[1 - i];
            return true;
        }
    }
    return match_normalised(self, tensor);
}

static bool match_shifted(norm *self, const st_tensor *tensor) {
    const st_node *sum = st_made_by(tensor, ST_OP_ADD);
    for (int i = 0; sum && i < 2; i++) {
        self->scale = NULL;
        self->bias = sum->inputs[1 - i];
        if (match_scaled(self, sum->inputs[i]) && lies_along_axis(self, self->bias))
            return true;
    }
    self->scale = self->bias = NULL;
    return match_scaled(self, tensor);
}

static st_tensor *as_vector(st_rebuilder *rebuilder, const st_tensor *old) {
    return old ? st_reshape(rebuilder->to, st_image(rebuilder, old), ST_SHAPE(st_elements(old)))
               : NULL;
}

st_tensor *st_recognise_norm(st_rebuilder *rebuilder, const st_node *node) {
    norm found = {.graph = st_recognition_of(rebuilder)->graph};
    if (!match_shifted(&found, node->outputs[0]) ||
        !st_shape_equal(&found.x->shape, &node->outputs[0]->shape))
        return NULL;
    st_graph *graph = rebuilder->to;
    st_tensor *x = st_swap_axes(graph, st_image(rebuilder, found.x), found.axis, -1);
    st_tensor *scale = as_vector(rebuilder, found.scale), *bias = as_vector(rebuilder, found.bias);
    return st_swap_axes(graph, st_layer_norm(graph, x, scale, bias, found.epsilon, found.rms),
                        found.axis, -1);
}
