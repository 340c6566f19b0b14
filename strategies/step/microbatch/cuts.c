/* One rule for each operation, and a pass over the graph from its end. */
#include "strategies/step/microbatch/cuts.h"

#include "strategies/rewrite/match.h"

static const st_cut whole = {.kind = ST_CUT_WHOLE};
static const st_cut impossible = {.kind = ST_CUT_UNUSED};

/* What must a node have of this input, to compute that cut of its outputs? */
typedef struct {
    const st_node *node;
    int input;
    const st_shape *in, *out;
    st_cut cut;
    int64_t count;
} question;

static st_cut along(const question *q, int64_t axis) {
    return (st_cut){ST_CUT_PART, (int)axis, q->cut.run};
}

static st_cut broadcast(const question *q) {
    int axis = q->cut.axis - (q->out->rank - q->in->rank);
    return axis < 0 || q->in->sizes[axis] == 1 ? whole : along(q, axis);
}

/* The turns keep their place in row-major order, and must again lie within one axis. */
static st_cut reshape(const question *q) {
    int64_t run = q->cut.run * st_shape_span(q->out, q->cut.axis + 1, q->out->rank);
    for (int axis = 0; run > 0 && st_shape_elements(q->in) > 0 && axis < q->in->rank; axis++) {
        int64_t inner = st_shape_span(q->in, axis + 1, q->in->rank);
        if (run % inner == 0 && q->in->sizes[axis] % (run / inner * q->count) == 0)
            return (st_cut){ST_CUT_PART, axis, run / inner};
    }
    return impossible;
}

static st_cut transpose(const question *q) {
    return along(q, q->node->attributes.transpose.order[q->cut.axis]);
}

static st_cut slice(const question *q) {
    return q->cut.axis == q->node->attributes.slice.axis ? impossible : q->cut;
}

static st_cut concat(const question *q) {
    return q->cut.axis == q->node->attributes.along.axis ? impossible : q->cut;
}

/* A reduced axis has size 1, so the cut is along another. */
static st_cut same(const question *q) {
    return q->cut;
}

static st_cut gather(const question *q) {
    int64_t first = q->node->attributes.along.axis, end = first + q->node->inputs[1]->shape.rank;
    int axis = q->cut.axis;
    if (axis >= first && axis < end)
        return q->input == 1 ? along(q, axis - first) : whole;
    return q->input == 1 ? whole : along(q, axis < first ? axis : axis - (end - first) + 1);
}

static st_cut scatter(const question *q) {
    int64_t scattered = q->node->attributes.along.axis;
    if (q->cut.axis == scattered)
        return impossible;
    int shift = q->cut.axis < scattered ? 0 : q->in->rank - q->out->rank;
    return q->input == 1 ? whole : along(q, q->cut.axis + shift);
}

/* A shard's random numbers are consecutive, so the microbatch's elements must be too. */
static st_cut draw(const question *q) {
    bool consecutive = st_shape_span(q->out, 0, q->cut.axis + 1) == q->cut.run * q->count;
    return consecutive ? q->cut : impossible;
}

static st_cut matmul(const question *q) {
    int factor = q->cut.axis - (q->out->rank - 2); /* the rows are a's, and the columns b's */
    return factor < 0 ? broadcast(q) : factor == q->input ? q->cut : whole;
}

static st_cut images(const question *q) {
    return q->cut.axis != 0 ? impossible : q->input == 0 ? q->cut : whole;
}

static st_cut rows(const question *q) {
    return q->cut.axis == q->out->rank - 1 ? impossible : q->input == 0 ? q->cut : whole;
}

static st_cut attention(const question *q) {
    int64_t groups = st_size(q->node->inputs[1], 1);
    bool grouped = groups > 1 && groups < st_size(q->node->inputs[0], 1);
    if (q->cut.axis >= 2 || (q->cut.axis == 1 && grouped))
        return impossible;
    if (q->node->inputs[q->input]->role != ST_ROLE_CLOCK)
        return broadcast(q);
    return q->node->attributes.attention.drop > 0 ? draw(q) : whole;
}

/* Elementwise operations broadcast. Any other without a row is computed whole. */
static st_cut (*const rules[ST_OP_COUNT])(const question *) = {
    [ST_OP_RESHAPE] = reshape,     [ST_OP_TRANSPOSE] = transpose,    [ST_OP_SLICE] = slice,
    [ST_OP_EXPAND] = broadcast,    [ST_OP_CONCAT] = concat,          [ST_OP_PAD] = slice,
    [ST_OP_GATHER] = gather,       [ST_OP_SCATTER_ADD] = scatter,    [ST_OP_REDUCE_SUM] = same,
    [ST_OP_REDUCE_MAX] = same,     [ST_OP_RANDOM_MASK] = draw,       [ST_OP_MATMUL] = matmul,
    [ST_OP_CONV] = images,         [ST_OP_CONV_GRAD_INPUT] = images, [ST_OP_MAX_POOL] = images,
    [ST_OP_AVERAGE_POOL] = images, [ST_OP_SOFTMAX] = rows,           [ST_OP_LAYER_NORM] = rows,
    [ST_OP_CROSS_ENTROPY] = same,  [ST_OP_ATTENTION] = attention,    [ST_OP_DETACH] = broadcast,
};

/* The loss is linear in its sums. Their divisors are whole, so they count the batch's targets. */
static st_cut share(const question *q, int axis) {
    st_op op = q->node->op;
    if (op == ST_OP_ADD || op == ST_OP_RESHAPE)
        return q->cut;
    if (op == ST_OP_MUL || op == ST_OP_DIV)
        return q->input == 0 ? q->cut : whole;
    if (op != ST_OP_REDUCE_SUM || !(q->node->attributes.reduce.axes >> axis & 1) ||
        q->in->sizes[axis] % q->count != 0)
        return impossible;
    return (st_cut){ST_CUT_PART, axis, q->in->sizes[axis] / q->count};
}

st_cut st_cut_of_input(const st_cuts *cuts, const st_node *node, int input) {
    question q = {node,
                  input,
                  &node->inputs[input]->shape,
                  &node->outputs[0]->shape,
                  cuts->of_nodes[node->id],
                  cuts->count};
    if (q.cut.kind == ST_CUT_WHOLE)
        return whole;
    if (q.cut.kind == ST_CUT_SHARE)
        return share(&q, cuts->loss_axis);
    if (st_node_kind(node) == ST_KIND_ELEMENTWISE)
        return broadcast(&q);
    return rules[node->op] ? rules[node->op](&q) : impossible;
}

typedef struct {
    st_cuts *cuts;
    const bool *from_input, *from_weight; /* by tensor id */
    const st_node **culprits;             /* by node id: the reader for which it is whole */
} prover;

static st_status refuse(const st_node *node, st_error *error) {
    return ST_FAIL(error, ST_RULED_OUT,
                   "node \"%s\" (%s) mixes the samples of the batch, or cannot be shown not to",
                   node->origin.name, st_op_describe(node->op)->name);
}

/* Readers that want different parts get them from the whole. A share cannot be had from that. */
static bool ask(prover *self, const st_node *reader, const st_tensor *tensor, st_cut wanted) {
    if (!tensor->producer)
        return wanted.kind != ST_CUT_SHARE;
    st_cut *cut = &self->cuts->of_nodes[tensor->producer->id];
    bool agrees = cut->kind == ST_CUT_UNUSED ||
                  (cut->kind == wanted.kind && cut->axis == wanted.axis && cut->run == wanted.run);
    if (!agrees && (cut->kind == ST_CUT_SHARE || wanted.kind == ST_CUT_SHARE))
        return false;
    if (cut->kind != ST_CUT_WHOLE)
        self->culprits[tensor->producer->id] = reader;
    *cut = agrees ? wanted : whole;
    return true;
}

static st_status visit(prover *self, const st_node *node, st_error *error) {
    st_cut *cut = &self->cuts->of_nodes[node->id];
    for (int i = 0; i < node->input_count; i++) {
        if (st_cut_of_input(self->cuts, node, i).kind != ST_CUT_UNUSED)
            continue;
        if (cut->kind == ST_CUT_SHARE)
            return refuse(node, error);
        *cut = whole;
        self->culprits[node->id] = node;
    }
    int32_t output = node->outputs[0]->id;
    if (cut->kind == ST_CUT_WHOLE && self->from_input[output] && self->from_weight[output])
        return refuse(self->culprits[node->id], error);
    for (int i = 0; i < node->input_count; i++)
        if (!ask(self, node, node->inputs[i], st_cut_of_input(self->cuts, node, i)))
            return refuse(node, error);
    return ST_OK;
}

static st_status prove(prover *self, const st_graph *graph, int loss_axis, st_error *error) {
    st_cut *cuts = self->cuts->of_nodes;
    self->cuts->loss_axis = loss_axis;
    for (int32_t n = 0; n < graph->nodes.count; n++)
        cuts[n] = (st_cut){.kind = ST_CUT_UNUSED};
    if (!ask(self, NULL, graph->loss, (st_cut){.kind = ST_CUT_SHARE}))
        return ST_FAIL(error, ST_RULED_OUT, "the loss is a constant");
    for (int32_t n = graph->nodes.count - 1; n >= 0; n--)
        if (cuts[n].kind != ST_CUT_UNUSED)
            ST_TRY(visit(self, graph->nodes.items[n], error));
    return ST_OK;
}

st_status st_find_cuts(st_pool *pool, const st_graph *graph, int64_t count, st_cuts *cuts,
                       st_error *error) {
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        const st_node *node = graph->nodes.items[n];
        if (node->op == ST_OP_BATCH_NORM || st_node_kind(node) == ST_KIND_UPDATE)
            return ST_FAIL(error, ST_RULED_OUT,
                           "node \"%s\" is a batch norm in training mode, which needs the "
                           "statistics of the whole batch",
                           node->origin.name);
    }
    *cuts = (st_cuts){count, .of_nodes = ST_NEW(pool, st_cut, graph->nodes.count)};
    prover self = {cuts, st_find_dependents(pool, graph, 1U << ST_ROLE_INPUT),
                   st_find_dependents(pool, graph, 1U << ST_ROLE_PARAMETER | 1U << ST_ROLE_FROZEN),
                   ST_NEW(pool, const st_node *, graph->nodes.count)};
    if (!cuts->of_nodes || !self.from_input || !self.from_weight || !self.culprits)
        return ST_OUT_OF_MEMORY(error);
    st_status status = prove(&self, graph, 0, error);
    bool may_be_sequence_first = status != ST_OK && graph->output->shape.rank >= 3;
    return may_be_sequence_first && prove(&self, graph, 1, &(st_error){0}) == ST_OK ? ST_OK
                                                                                    : status;
}
