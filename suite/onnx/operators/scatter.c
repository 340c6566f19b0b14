/* Operators that write updates into a copy of their input, at given indices. */
#include "suite/onnx/operators/operators.h"

#include <inttypes.h>
#include <stdlib.h>

/* rows[offsets[i]] takes updates[i]. */
typedef struct {
    st_tensor *rows, *offsets, *updates;
} scatter;

/* For each row, the sum of the weights of the updates that go there. */
static st_tensor *tally(st_graph *graph, const scatter *self, st_tensor *weights) {
    weights = st_expand(graph, st_cast(graph, weights, ST_F32), self->offsets->shape);
    return st_scatter_add(graph, weights, self->offsets, 0, ST_SHAPE(st_size(self->rows, 0)));
}

/* Takes one condition for each element of the first axis. */
static st_tensor *select_rows(st_graph *graph, st_tensor *condition, st_tensor *a, st_tensor *b) {
    return st_select(graph, st_onnx_upright(graph, condition, a->shape.rank - 1), a, b);
}

static st_tensor *sums(st_graph *graph, const scatter *self) {
    return st_scatter_add(graph, self->updates, self->offsets, 0, self->rows->shape);
}

/* ONNX leaves open which of several writes to one place wins. Their mean is right wherever that
 * makes no difference. */
static st_tensor *mean_update(st_graph *graph, const scatter *self, st_tensor *writes) {
    st_tensor *divisors = st_onnx_upright(graph, st_binary_scalar(graph, ST_OP_MAX, writes, 1),
                                          self->rows->shape.rank - 1);
    return st_binary(graph, ST_OP_DIV, sums(graph, self), divisors);
}

/* The reduction "mean", in which a row's own value counts once. */
static st_tensor *mean_with_rows(st_graph *graph, const scatter *self, st_tensor *writes) {
    st_tensor *divisors = st_onnx_upright(graph, st_binary_scalar(graph, ST_OP_ADD, writes, 1),
                                          self->rows->shape.rank - 1);
    st_tensor *totals = st_binary(graph, ST_OP_ADD, self->rows, sums(graph, self));
    return st_binary(graph, ST_OP_DIV, totals, divisors);
}

/* Only floats can be added into place, so this finds each row's last update bit by bit, from the
 * highest, and then fetches it. */
static st_tensor *last_update(st_onnx_call *call, const scatter *self) {
    st_graph *graph = call->graph;
    int64_t count = st_elements(self->offsets), bit = 1;
    st_tensor *positions = st_onnx_positions(call, count, 0);
    st_tensor *last = st_filled(graph, ST_I64, ST_SHAPE(st_size(self->rows, 0)), 0);
    while (2 * bit < count)
        bit *= 2;
    for (; bit > 0; bit /= 2) {
        st_tensor *raised = st_binary_scalar(graph, ST_OP_ADD, last, (double)bit);
        st_tensor *reaches = st_binary(graph, ST_OP_LESS_EQUAL,
                                       st_gather(graph, raised, self->offsets, 0), positions);
        last = st_select(graph, st_cast(graph, tally(graph, self, reaches), ST_BOOL), raised, last);
    }
    return st_gather(graph, self->updates, last, 0);
}

typedef struct {
    int64_t row, position;
} row_write;

static int compare_writes(const void *left, const void *right) {
    const row_write *a = left, *b = right;
    return a->row != b->row ? (a->row > b->row) - (a->row < b->row)
                            : (a->position > b->position) - (a->position < b->position);
}

/* The updates' positions in the order of their rows. NULL on failure. */
static int64_t *sorted_positions(st_onnx_call *call, const scatter *self, int64_t *longest_run) {
    int64_t count = st_elements(self->offsets), size = st_size(self->rows, 0);
    if (count > ST_ONNX_MAX_TABLE)
        ST_REFUSE(call, "with this reduction, %" PRId64 " indices are above the limit of 2^22",
                  count);
    const void *elements;
    st_error error;
    if (!st_onnx_evaluate(call, 1, "indices, with this reduction and type,") ||
        !st_onnx_succeeds(
            call, st_evaluate(call->importer->evaluator, self->offsets, &elements, &error), &error))
        return NULL;
    row_write *writes = st_onnx_scratch(call, count, sizeof(row_write));
    int64_t *positions = st_onnx_scratch(call, count, sizeof(int64_t));
    if (!writes || !positions)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = ((const int64_t *)elements)[i];
        writes[i] = (row_write){row < 0 ? row + size : row, i};
    }
    qsort(writes, (size_t)count, sizeof(row_write), compare_writes);
    for (int64_t i = 0, run = 0; i < count; i++) {
        positions[i] = writes[i].position;
        run = i > 0 && writes[i].row == writes[i - 1].row ? run + 1 : 1;
        *longest_run = run > *longest_run ? run : *longest_run;
    }
    return positions;
}

/* Sorts the updates by row, and scans each row's run at doubling distances, so that its last
 * update is `op` of them all. */
static st_tensor *combined_updates(st_onnx_call *call, scatter self, st_op op) {
    st_graph *graph = call->graph;
    int64_t count = st_elements(self.offsets), longest_run = 0;
    const int64_t *positions = sorted_positions(call, &self, &longest_run);
    if (!positions)
        return self.rows;
    st_tensor *order = st_constant(graph, ST_I64, ST_SHAPE(count), positions);
    self.offsets = st_gather(graph, st_onnx_positions(call, st_size(self.rows, 0), 0),
                             st_gather(graph, self.offsets, order, 0), 0);
    self.updates = st_gather(graph, self.updates, order, 0);
    st_tensor *nowhere = st_scalar(graph, ST_I64, -1);
    st_tensor *unused = st_scalar(graph, self.updates->dtype, 0);
    for (int64_t distance = 1; distance < longest_run; distance *= 2) {
        st_tensor *rows = st_onnx_pad_axis(graph, self.offsets, 0, distance, -distance, nowhere);
        st_tensor *earlier = st_onnx_pad_axis(graph, self.updates, 0, distance, -distance, unused);
        st_tensor *same = st_binary(graph, ST_OP_EQUAL, rows, self.offsets);
        self.updates =
            select_rows(graph, same, st_binary(graph, op, earlier, self.updates), self.updates);
    }
    return last_update(call, &self);
}

/* `offsets` go along the first `axes` of input 0, merged. */
static st_tensor *lower_scatter(st_onnx_call *call, st_tensor *offsets, int axes) {
    static const char *const reductions[] = {"none", "add", "mul", "max", "min", "mean"};
    static const st_op ops[] = {ST_OP_COPY, ST_OP_ADD, ST_OP_MUL, ST_OP_MAX, ST_OP_MIN, ST_OP_DIV};
    st_graph *graph = call->graph;
    st_op op = ops[st_onnx_choice(call, "reduction", reductions, ST_COUNT(reductions))];
    st_tensor *x = call->inputs[0], *updates = call->inputs[2];
    if (op == ST_OP_DIV && x->dtype != ST_F32)
        return ST_REFUSE(call, "reduction \"mean\" is supported on floats only");
    bool fits = updates->shape.rank == offsets->shape.rank + x->shape.rank - axes;
    for (int i = 0, inner = offsets->shape.rank; fits && i < updates->shape.rank; i++)
        fits =
            st_size(updates, i) == (i < inner ? st_size(offsets, i) : st_size(x, axes + i - inner));
    if (!fits)
        return ST_REFUSE(call, "updates %s do not fit its indices and %s",
                         st_format_shape(&updates->shape).text, st_format_shape(&x->shape).text);
    if (st_elements(updates) == 0)
        return x;
    scatter self = {st_onnx_merge_axes(graph, x, 0, axes),
                    st_reshape(graph, offsets, ST_SHAPE(st_elements(offsets))), NULL};
    st_shape shape = self.rows->shape;
    shape.sizes[0] = st_elements(offsets);
    self.updates = st_reshape(graph, updates, shape);
    if (op == ST_OP_ADD && x->dtype == ST_F32)
        return st_reshape(graph, st_binary(graph, op, self.rows, sums(graph, &self)), x->shape);
    st_tensor *writes = tally(graph, &self, st_scalar(graph, ST_F32, 1));
    if (op == ST_OP_DIV)
        return st_reshape(graph, mean_with_rows(graph, &self, writes), x->shape);
    st_tensor *written = op != ST_OP_COPY
                             ? st_binary(graph, op, self.rows, combined_updates(call, self, op))
                         : x->dtype == ST_F32 ? mean_update(graph, &self, writes)
                                              : last_update(call, &self);
    return st_reshape(
        graph, select_rows(graph, st_cast(graph, writes, ST_BOOL), written, self.rows), x->shape);
}

st_tensor *st_lower_scatter_nd(st_onnx_call *call) {
    int axes;
    st_tensor *offsets = st_onnx_tuple_offsets(call, 0, &axes);
    return lower_scatter(call, offsets, axes);
}

st_tensor *st_lower_scatter_elements(st_onnx_call *call) {
    st_tensor *indices = call->inputs[1];
    int rank = call->inputs[0]->shape.rank;
    int axis = st_onnx_axis_in(call, st_onnx_integer(call, "axis", 0), rank);
    /* PyTorch's scatter reads only as much of its source as there are indices. */
    for (int i = 0; i < call->inputs[2]->shape.rank; i++)
        if (st_size(call->inputs[2], i) > st_size(indices, i))
            call->inputs[2] = st_slice(call->graph, call->inputs[2], i, 0, st_size(indices, i), 1);
    return lower_scatter(call, st_onnx_element_offsets(call, indices, axis), rank);
}
