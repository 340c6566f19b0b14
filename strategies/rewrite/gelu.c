/* GELU is spelt in many ways, so it is known by its values: a formula of smooth operations on one
 * tensor and constants is evaluated at some points, and compared with the two definitions. */
#include "core/build.h"
#include "strategies/rewrite/match.h"
#include "strategies/rewrite/passes.h"

#include <math.h>

enum { MAX_TERMS = 16 };

/* Tensors in falling order of id: the result first, and the variable last. */
typedef struct {
    st_graph *graph;
    const st_tensor *terms[MAX_TERMS];
    int count;
} formula;

/* NaN for an operation that has no place in a GELU. */
static double apply(st_op op, double a, double b) {
    switch (op) {
    case ST_OP_ADD:
        return a + b;
    case ST_OP_SUB:
        return a - b;
    case ST_OP_MUL:
        return a * b;
    case ST_OP_DIV:
        return a / b;
    case ST_OP_POW:
        return pow(a, b);
    case ST_OP_NEG:
        return -a;
    case ST_OP_ERF:
        return erf(a);
    case ST_OP_TANH:
        return tanh(a);
    case ST_OP_SIGMOID:
        return 1 / (1 + exp(-a));
    default:
        return NAN;
    }
}

static int place_of(const formula *self, const st_tensor *tensor) {
    int place = 0;
    while (place < self->count && self->terms[place]->id > tensor->id)
        place++;
    return place;
}

static bool has_term(const formula *self, const st_tensor *tensor) {
    int place = place_of(self, tensor);
    return place < self->count && self->terms[place] == tensor;
}

static bool add_term(formula *self, const st_tensor *tensor) {
    double ignored;
    if (has_term(self, tensor) || st_is_uniform(self->graph, tensor, &ignored))
        return true;
    if (self->count == MAX_TERMS || !st_shape_equal(&tensor->shape, &self->terms[0]->shape))
        return false;
    int place = place_of(self, tensor);
    for (int i = self->count++; i > place; i--)
        self->terms[i] = self->terms[i - 1];
    self->terms[place] = tensor;
    return true;
}

/* Goes back until all ways meet in one tensor, beyond an S-shaped function. */
static bool find_formula(formula *self) {
    bool bends = false;
    for (int next = 0; next < self->count; next++) {
        if (bends && next == self->count - 1)
            return true;
        const st_node *node = self->terms[next]->producer;
        if (!node || isnan(apply(node->op, 1, 1)))
            return false;
        bends |= node->op == ST_OP_ERF || node->op == ST_OP_TANH || node->op == ST_OP_SIGMOID;
        for (int i = 0; i < node->input_count; i++)
            if (!add_term(self, node->inputs[i]))
                return false;
    }
    return false;
}

static double evaluate(const formula *self, double x) {
    double values[MAX_TERMS] = {0};
    values[self->count - 1] = x;
    for (int term = self->count - 2; term >= 0; term--) {
        const st_node *node = self->terms[term]->producer;
        double inputs[2] = {0};
        for (int i = 0; i < node->input_count && i < ST_COUNT(inputs); i++) {
            if (has_term(self, node->inputs[i]))
                inputs[i] = values[place_of(self, node->inputs[i])];
            else
                st_is_uniform(self->graph, node->inputs[i], &inputs[i]);
        }
        values[term] = apply(node->op, inputs[0], inputs[1]);
    }
    return values[0];
}

/* The two definitions differ by up to 5e-4. */
static bool agrees(const formula *self, st_op op) {
    static const double points[] = {-40, -5.3, -2.7, -1.9, -1.1, -0.3, 0.2, 0.9, 1.7, 2.6, 4.1, 40};
    for (int i = 0; i < ST_COUNT(points); i++) {
        double x = points[i];
        double bent =
            op == ST_OP_GELU ? erf(x * M_SQRT1_2) : tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
        if (!(fabs(evaluate(self, x) - x * (1 + bent) / 2) <= 1e-6 * fabs(x)))
            return false;
    }
    return true;
}

st_tensor *st_recognise_gelu(st_rebuilder *rebuilder, const st_node *node) {
    formula found = {st_recognition_of(rebuilder)->graph, {node->outputs[0]}, 1};
    if (st_node_kind(node) != ST_KIND_ELEMENTWISE || !find_formula(&found))
        return NULL;
    st_op op = agrees(&found, ST_OP_GELU) ? ST_OP_GELU : ST_OP_GELU_TANH;
    if (!agrees(&found, op))
        return NULL;
    return st_unary(rebuilder->to, op, st_image(rebuilder, found.terms[found.count - 1]));
}
