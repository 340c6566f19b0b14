/* Three passes: backward for what is delicate, forward for what each tensor is, and backward again
 * for who reads it. */
#include "strategies/step/precision/wishes.h"

#include "strategies/rewrite/match.h"

#include <math.h>

enum {
    LARGE = 32,         /* from here on, bfloat16 has nothing finer than quarters */
    MOST_SCALINGS = 12, /* more than a norm or an activation has, spelt out */
};

typedef struct {
    bool is_delicate, is_learnt, is_statistic, is_raw;
    /* On its way from the last product or norm: */
    int32_t scalings;    /* the most multiplications */
    bool has_raw_weight; /* it took in a weight times a raw number, such as a slope times positions
                          */
    /* Of its readers, seen through views: */
    int32_t readers;       /* how many; a view that moves elements counts as several */
    const st_node *reader; /* the first */
    bool feeds_activations, has_other_than_factors, feeds_recurrence;
} facts;

typedef struct {
    const st_graph *graph;
    facts *of;               /* by tensor id, like the next two */
    const bool *is_of_batch; /* it depends on an input or a target */
    bool *narrow_tensors;
    bool *narrow_products;    /* by node id, like the next */
    int32_t *products_before; /* how many compute-bound nodes precede it */
} finder;

static bool is_float(const st_tensor *tensor) {
    return st_dtype_is_float(tensor->dtype);
}

static bool is_product(const st_node *node) {
    return st_node_kind(node) == ST_KIND_COMPUTE_BOUND;
}

/* Elementwise work, views, moving and reducing: what comes out is still much what went in. */
static bool hands_on(const st_node *node) {
    return node->output_count == 1 && st_op_describe(node->op)->layout == ST_LAYOUT_ANY;
}

static bool compares_tensors(const st_node *node) {
    return node->op == ST_OP_EQUAL && st_elements(st_viewed(node->inputs[0])) > 1 &&
           st_elements(st_viewed(node->inputs[1])) > 1;
}

static bool needs_float32(const finder *self, const st_node *node, int input) {
    const st_storage_rule *rule = &st_op_describe(node->op)->storage;
    if (rule->is_delicate || compares_tensors(node) ||
        (node->op == ST_OP_CAST && node->outputs[0]->dtype == ST_I64))
        return true;
    if (hands_on(node))
        return self->of[node->outputs[0]->id].is_delicate;
    return rule->inputs && !st_storage_has(rule->inputs, input);
}

static void find_delicate(const finder *self) {
    self->of[self->graph->loss->id].is_delicate = true;
    for (int32_t n = self->graph->nodes.count - 1; n >= 0; n--) {
        const st_node *node = self->graph->nodes.items[n];
        for (int i = 0; i < node->input_count; i++)
            if (is_float(node->inputs[i]) && needs_float32(self, node, i))
                self->of[node->inputs[i]->id].is_delicate = true;
    }
}

static bool is_learnt(const finder *self, const st_tensor *tensor) {
    return st_is_weight(tensor) || self->of[tensor->id].is_learnt;
}

static bool is_activation(const finder *self, const st_tensor *tensor) {
    return is_learnt(self, tensor) && self->is_of_batch[tensor->id] &&
           !self->of[tensor->id].is_statistic;
}

static bool makes_statistic(const finder *self, const st_node *node, int output) {
    const st_storage_rule *rule = &st_op_describe(node->op)->storage;
    int64_t elements = st_elements(node->outputs[output]);
    if (st_node_kind(node) == ST_KIND_VIEW)
        return self->of[node->inputs[0]->id].is_statistic;
    if (!rule->is_free)
        return !st_storage_has(rule->outputs, output) && node->op != ST_OP_SCATTER_ADD;
    bool as_large = false;
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *input = node->inputs[i];
        if (is_activation(self, input))
            return false;
        as_large |= self->of[input->id].is_statistic && st_elements(st_viewed(input)) >= elements;
    }
    return as_large;
}

/* A constant that is not in memory, such as a folded mask, could hold anything. An infinity is
 * stored exactly. */
static bool is_raw_leaf(const st_tensor *leaf) {
    if (!is_float(leaf) || leaf->role != ST_ROLE_CONSTANT)
        return is_float(leaf) && leaf->role == ST_ROLE_INPUT;
    for (int64_t i = 0; leaf->value && i < st_elements(leaf); i++) {
        double size = fabs(st_element_get(leaf->dtype, leaf->value, i));
        if (size >= LARGE && isfinite(size))
            return true;
    }
    return !leaf->value && leaf->source;
}

/* To scale an ordinary activation, as by a rotary cosine, loses no more than its own rounding has.
 */
static bool makes_raw(const finder *self, const st_node *node) {
    if (node->op == ST_OP_CAST && node->inputs[0]->dtype == ST_I64)
        return true;
    bool reads_raw = false, reads_ordinary = false;
    for (int i = 0; i < node->input_count; i++) {
        bool is_raw = self->of[node->inputs[i]->id].is_raw;
        if (is_raw && is_activation(self, node->inputs[i]))
            return true;
        reads_raw |= is_raw;
        reads_ordinary |= is_activation(self, node->inputs[i]);
    }
    return reads_raw && !(reads_ordinary && (node->op == ST_OP_MUL || node->op == ST_OP_DIV));
}

/* A softmax's gradient adds up to 0 along a row, unless either is rounded. What is left then would
 * be multiplied by the raw numbers on its way to a raw weight. */
static void trace_raw(const finder *self, const st_node *node) {
    bool is_softmax = node->op == ST_OP_SOFTMAX || node->op == ST_OP_SOFTMAX_GRAD;
    if (!(hands_on(node) || is_softmax) || !is_float(node->outputs[0]))
        return;
    facts *own = &self->of[node->outputs[0]->id];
    for (int i = 0; i < node->input_count; i++) {
        const facts *read = &self->of[node->inputs[i]->id];
        own->has_raw_weight |= read->has_raw_weight;
        if (is_activation(self, node->inputs[i]) && read->scalings > own->scalings)
            own->scalings = read->scalings;
    }
    own->scalings += node->op == ST_OP_MUL;
    own->is_raw = is_softmax ? own->has_raw_weight : makes_raw(self, node);
    own->has_raw_weight |= node->op == ST_OP_MUL && own->is_raw && own->is_learnt &&
                           !self->is_of_batch[node->outputs[0]->id];
}

/* Nothing is learnt through an index or a mask. A product of the batch and constants is a layer
 * too, as a teacher's are, unless it is delicate, as the angles of rotary positions are. */
static void classify(const finder *self, const st_node *node) {
    bool learnt = false;
    for (int i = 0; i < node->input_count; i++)
        learnt |= is_learnt(self, node->inputs[i]);
    if (is_product(node)) {
        int32_t result = node->outputs[0]->id;
        learnt |= self->is_of_batch[result] && !self->of[result].is_delicate;
        self->narrow_products[node->id] = learnt;
    }
    for (int i = 0; i < node->output_count; i++) {
        facts *output = &self->of[node->outputs[i]->id];
        output->is_learnt = learnt && is_float(node->outputs[i]);
        output->is_statistic = makes_statistic(self, node, i);
    }
    trace_raw(self, node);
    self->products_before[node->id + 1] = self->products_before[node->id] + is_product(node);
}

static bool is_recurrent(const facts *tensor) {
    return tensor->scalings > MOST_SCALINGS || (tensor->scalings > 0 && tensor->feeds_recurrence);
}

static void note_reader(const finder *self, const st_node *node, int input) {
    facts *read = &self->of[node->inputs[input]->id];
    read->feeds_recurrence |= hands_on(node) && is_recurrent(&self->of[node->outputs[0]->id]);
    if (st_node_kind(node) == ST_KIND_VIEW) {
        const facts *view = &self->of[node->outputs[0]->id];
        read->readers += view->readers * (node->op == ST_OP_RESHAPE ? 1 : 2);
        read->readers = read->readers > 2 ? 2 : read->readers;
        read->reader = view->reader ? view->reader : read->reader;
        read->feeds_activations |= view->feeds_activations;
        read->has_other_than_factors |= view->has_other_than_factors;
        return;
    }
    read->readers += read->reader != node;
    read->reader = node;
    read->has_other_than_factors |=
        !self->narrow_products[node->id] ||
        !st_storage_has(st_op_describe(node->op)->storage.inputs, input);
    if (node->origin.phase == ST_OPTIMIZER || node->op == ST_OP_ALL_REDUCE)
        return;
    read->feeds_activations |= node->origin.phase == ST_FORWARD || !hands_on(node) ||
                               self->of[node->outputs[0]->id].feeds_activations;
}

/* A library adds to a product in its epilogue. Other work may have to read it from memory. */
static bool is_passing(const finder *self, const st_tensor *tensor) {
    const st_node *producer = tensor->producer, *reader = self->of[tensor->id].reader;
    if (self->of[tensor->id].readers != 1 || st_node_kind(reader) != ST_KIND_ELEMENTWISE ||
        reader->origin.phase != producer->origin.phase ||
        st_elements(reader->outputs[0]) != st_elements(tensor) ||
        self->products_before[reader->id] != self->products_before[producer->id + 1])
        return false;
    if (producer->op == ST_OP_MATMUL)
        return reader->op == ST_OP_ADD || reader->op == ST_OP_ADD_N;
    return producer->op != ST_OP_CONCAT && producer->op != ST_OP_PAD;
}

static bool should_be_narrow(const finder *self, const st_tensor *tensor) {
    const facts *own = &self->of[tensor->id];
    if (!is_float(tensor) || own->is_delicate || tensor->producer->origin.phase == ST_OPTIMIZER)
        return false;
    if (own->readers > 0 && !own->has_other_than_factors)
        return true;
    bool are_logits = own->reader && own->reader->op == ST_OP_CROSS_ENTROPY;
    if ((own->is_raw || is_recurrent(own)) && !are_logits)
        return false;
    bool is_part_of_weights_gradient =
        tensor->producer->origin.phase == ST_BACKWARD && !own->feeds_activations;
    return is_activation(self, tensor) && !is_part_of_weights_gradient && !is_passing(self, tensor);
}

bool st_find_precision_wishes(st_pool *pool, const st_graph *graph, st_precision_wishes *wishes) {
    finder self = {graph,
                   ST_NEW(pool, facts, graph->tensors.count),
                   st_find_dependents(pool, graph, 1U << ST_ROLE_INPUT | 1U << ST_ROLE_TARGET),
                   ST_NEW(pool, bool, graph->tensors.count),
                   ST_NEW(pool, bool, graph->nodes.count),
                   ST_NEW(pool, int32_t, graph->nodes.count + 1)};
    if (!self.of || !self.is_of_batch || !self.narrow_tensors || !self.narrow_products ||
        !self.products_before)
        return false;
    find_delicate(&self);
    for (int32_t t = 0; t < graph->tensors.count; t++)
        self.of[t].is_raw =
            !graph->tensors.items[t]->producer && is_raw_leaf(graph->tensors.items[t]);
    for (int32_t n = 0; n < graph->nodes.count; n++)
        classify(&self, graph->nodes.items[n]);
    for (int32_t n = graph->nodes.count - 1; n >= 0; n--) {
        const st_node *node = graph->nodes.items[n];
        for (int i = 0; i < node->output_count && st_node_kind(node) != ST_KIND_VIEW; i++)
            self.narrow_tensors[node->outputs[i]->id] = should_be_narrow(&self, node->outputs[i]);
        for (int i = 0; i < node->input_count; i++)
            note_reader(&self, node, i);
    }
    *wishes = (st_precision_wishes){self.narrow_tensors, self.narrow_products};
    return true;
}
