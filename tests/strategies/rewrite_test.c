/* The rewrites remove the work that they should, and leave the gradients as they were. */
#include "kernels/devices.h"
#include "strategies/planner.h"
#include "strategies/rewrite/batch_norm.h"
#include "suite/autodiff.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <math.h>

static st_graph *graph;

static st_tensor *weight(st_shape shape) {
    st_tensor *wave = test_wave(graph, graph->tensors.count, shape);
    wave->name = st_pool_format(&graph->pool, "w%d", wave->id);
    return wave;
}

/* An activation with a parameter behind it. */
static st_tensor *begin(st_shape shape) {
    graph = test_empty_graph();
    return st_binary(graph, ST_OP_MUL, st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, shape, "x"),
                     weight(shape));
}

#define OP(op, a, b) st_binary(graph, ST_OP_##op, a, b)
#define BY(op, a, b) st_binary_scalar(graph, ST_OP_##op, a, b)
#define OF(op, a) st_unary(graph, ST_OP_##op, a)

typedef struct {
    int calls, instructions;
    int64_t largest_bytes;
} outcome;

/* Counts the runs of an operation in the forward pass, fused or not, and checks the step. */
static outcome plan_and_run(st_workload *workload, const char *settings, st_op op) {
    st_error error;
    st_device *device = NULL;
    st_plan *plan = NULL;
    st_candidate candidate = test_candidate(settings);
    ASSERT_OK(st_device_create("cpu", &(st_device_options){.threads = 1}, &device, &error));
    ASSERT_OK(st_plan_create(&(st_problem){workload, &device->target, .budget_bytes = ST_NO_BUDGET},
                             &candidate, &plan, &error));
    test_assert_step(device, workload, plan);
    outcome found = {.instructions = plan->program.instructions.count};
    for (int32_t step = 0; step < plan->schedule.count; step++) {
        const st_node *node = plan->graph->nodes.items[plan->schedule.items[step]];
        found.calls += node->op == op && node->origin.phase == ST_FORWARD;
    }
    for (int32_t b = 0; b < plan->program.buffers.count; b++)
        if (plan->program.buffers.items[b].tensor &&
            plan->program.buffers.items[b].bytes > found.largest_bytes)
            found.largest_bytes = plan->program.buffers.items[b].bytes;
    st_plan_destroy(plan);
    st_device_destroy(device);
    return found;
}

static void assert_calls(st_tensor *output, const char *settings, st_op op, int without, int with) {
    graph->output = output;
    st_workload *workload = test_workload(graph);
    ck_assert_int_eq(plan_and_run(workload, "", op).calls, without);
    ck_assert_int_eq(plan_and_run(workload, settings, op).calls, with);
    st_workload_destroy(workload);
}

TEST(what_depends_on_constants_alone_is_folded) {
    st_tensor *x = begin(ST_SHAPE(4, 3));
    st_tensor *table = OF(COS, BY(MUL, TEST_FLOATS(graph, 1, 2, 3), 0.5));
    assert_calls(OP(MUL, OF(COS, OP(MUL, x, OF(COS, weight(ST_SHAPE(3))))), table),
                 "constant_folding=true", ST_OP_COS, 3, 2);
}

TEST(common_subexpressions_are_computed_once) {
    st_tensor *x = begin(ST_SHAPE(4, 3));
    st_tensor *first = OF(SIN, BY(MUL, x, 3)),
              *same = OF(SIN, OP(MUL, st_scalar(graph, ST_F32, 3), x));
    assert_calls(OP(MUL, OP(ADD, first, same), OF(SIN, BY(MUL, x, 2))), "graph_optimization=true",
                 ST_OP_SIN, 3, 2);
}

TEST(transposes_and_reshapes_cancel) {
    st_tensor *x = OF(SOFTMAX, begin(ST_SHAPE(4, 6)));
    st_tensor *turned = st_reshape(graph, st_swap_axes(graph, x, 0, 1), ST_SHAPE(24));
    st_tensor *back = st_swap_axes(graph, st_reshape(graph, turned, ST_SHAPE(6, 4)), 0, 1);
    graph->output = OF(SOFTMAX, back);
    st_workload *workload = test_workload(graph);
    ck_assert_int_gt(plan_and_run(workload, "", ST_OP_COPY).calls, 0);
    ck_assert_int_eq(plan_and_run(workload, "graph_optimization=true", ST_OP_COPY).calls, 0);
    st_workload_destroy(workload);
}

TEST(identities_are_dropped) {
    st_tensor *x = begin(ST_SHAPE(4, 3));
    assert_calls(OF(NEG, BY(ADD, BY(DIV, OF(NEG, x), 1), 0)), "graph_optimization=true", ST_OP_NEG,
                 2, 0);
}

TEST(a_recomputation_is_never_merged_back) {
    st_workload *workload = test_model("gpt:layers=3,width=8,heads=2,seq=4,batch=2,vocab=8");
    int plain = plan_and_run(workload, "graph_optimization=true", ST_OP_GELU).calls;
    ck_assert_int_eq(
        plan_and_run(workload, "graph_optimization=true checkpoint=block", ST_OP_GELU).calls,
        2 * plain);
    st_workload_destroy(workload);
}

TEST(a_chain_takes_one_pass_each_way) {
    st_tensor *x = begin(ST_SHAPE(4, 3));
    for (int i = 0; i < 6; i++)
        x = OF(NEG, BY(MUL, BY(ADD, x, 0.5), 1.1));
    graph->output = x;
    st_workload *workload = test_workload(graph);
    ck_assert_int_gt(plan_and_run(workload, "", ST_OP_NEG).instructions, 30);
    ck_assert_int_le(plan_and_run(workload, "operator_fusion=true", ST_OP_NEG).instructions, 7);
    st_workload_destroy(workload);
}

TEST(bias_and_activation_run_in_the_epilogue) {
    st_workload *workload = test_model("mlp:layers=3,width=8,inputs=8,batch=4");
    st_plan *plan = test_plan(workload, "operator_fusion=true", ST_NO_BUDGET);
    ck_assert_int_eq(test_count_calls(plan, ST_OP_ADD) + test_count_calls(plan, ST_OP_RELU) +
                         test_count_calls(plan, ST_OP_RELU_GRAD),
                     0);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST_EACH(gelu_is_known_in_any_spelling_and_lookalikes_are_not, 5) {
    st_tensor *x = begin(ST_SHAPE(5, 7));
    st_tensor *gate = BY(ADD, OF(ERF, BY(DIV, x, iteration == 3 ? 1.4 : M_SQRT2)), 1);
    st_tensor *cubic =
        OP(MUL, BY(MUL, x, 0.7978845608), BY(ADD, OP(MUL, BY(MUL, x, 0.044715), x), 1));
    st_tensor *spellings[] = {BY(MUL, OP(MUL, x, gate), 0.5), OP(MUL, BY(DIV, gate, 2), x),
                              OP(MUL, BY(MUL, x, 0.5), BY(ADD, OF(TANH, cubic), 1)),
                              BY(MUL, OP(MUL, x, gate), 0.5),
                              OP(MUL, x, OF(SIGMOID, BY(MUL, x, 1.702)))};
    assert_calls(spellings[iteration], "operator_fusion=true",
                 iteration == 2 ? ST_OP_GELU_TANH : ST_OP_GELU, 0, iteration < 3);
}

TEST_EACH(silu_is_one_operation_with_what_it_gates, 3) {
    st_tensor *x = begin(ST_SHAPE(5, 7)), *value = weight(ST_SHAPE(5, 7));
    st_tensor *spellings[] = {OP(MUL, OF(SIGMOID, x), x),
                              OP(MUL, value, OP(MUL, x, OF(SIGMOID, x))),
                              OP(MUL, value, OF(SIGMOID, x))};
    assert_calls(spellings[iteration], "operator_fusion=true", ST_OP_SILU_GATE, 0, iteration < 2);
}

/* The last one takes the same half twice. */
TEST_EACH(a_rotary_embedding_needs_no_concat, 3) {
    st_tensor *x = begin(ST_SHAPE(2, 3, 5, 8));
    st_tensor *halves[] = {OF(NEG, st_slice(graph, x, 3, iteration == 2 ? 0 : 4, 4, 1)),
                           st_slice(graph, x, 3, 0, 4, 1)};
    st_tensor *crossed = OP(MUL, st_concat(graph, halves, 2, 3), weight(ST_SHAPE(5, 8)));
    st_tensor *straight = OP(MUL, weight(ST_SHAPE(2, 1, 5, 8)), x);
    assert_calls(iteration ? OP(ADD, crossed, straight) : OP(ADD, straight, crossed),
                 "operator_fusion=true graph_optimization=true", ST_OP_CONCAT, 1, iteration == 2);
}

TEST_EACH(norms_are_recognised_along_any_one_axis, 8) {
    bool rms = iteration & 1, affine = iteration & 2, last = iteration & 4;
    st_tensor *x = begin(ST_SHAPE(3, 5, 5));
    int64_t axes = last ? 4 : 2;
    st_shape along = last ? ST_SHAPE(5) : ST_SHAPE(5, 1);
    st_tensor *centred = rms ? x : OP(SUB, x, st_mean(graph, x, axes));
    st_tensor *y =
        OP(DIV, centred, OF(SQRT, BY(ADD, st_mean(graph, BY(POW, centred, 2), axes), 0.01)));
    y = OP(MUL, y, weight(affine ? along : ST_SHAPE(3, 1, 1)));
    assert_calls(OP(ADD, weight(affine ? along : ST_SHAPE(5, 5)), y), "operator_fusion=true",
                 ST_OP_LAYER_NORM, 0, 1);
}

enum {
    PLAIN,
    ADDED,
    SELECTED,
    FINITE_FILL,
    DROPPED,
    SHARED_KEYS,
    ALIBI,
    LEARNT_BIAS,
    BLIND_ROW,
    KINDS
};

static st_tensor *causal(int64_t size, int64_t offset) {
    int64_t numbers[64];
    for (int64_t i = 0; i < size; i++)
        numbers[i] = i;
    return OP(LESS_EQUAL, st_constant(graph, ST_I64, ST_SHAPE(size), numbers),
              BY(ADD, st_constant(graph, ST_I64, ST_SHAPE(size, 1), numbers), (double)offset));
}

/* A trained bias needs the scores' gradient, and a row that is filled whole stops it. */
TEST_EACH(attention_is_fused_where_that_is_exact_and_stores_no_scores, KINDS) {
    enum { SEQ = 60 };
    st_tensor *q = begin(ST_SHAPE(2, 3, SEQ, 4));
    st_shape keys = ST_SHAPE(2, iteration == SHARED_KEYS ? 1 : 3, SEQ, 4);
    st_tensor *scores = BY(DIV, st_matmul(graph, q, st_swap_axes(graph, weight(keys), 2, 3)), 2);
    st_tensor *low = st_scalar(graph, ST_F32, iteration == SELECTED ? -INFINITY : -1e9);
    if (iteration == ADDED)
        scores =
            BY(MUL,
               OP(ADD, st_select(graph, causal(SEQ, 0), st_scalar(graph, ST_F32, 1), low), scores),
               1.5);
    if (iteration == ALIBI) { /* added while batch and heads are one axis, as in Bloom */
        st_tensor *bias = test_wave(graph, 1, ST_SHAPE(6, 1, SEQ));
        bias->role = ST_ROLE_CONSTANT;
        scores = st_reshape(graph, OP(ADD, st_reshape(graph, scores, ST_SHAPE(6, SEQ, SEQ)), bias),
                            scores->shape);
    }
    if (iteration == SELECTED || iteration == ALIBI || iteration == FINITE_FILL ||
        iteration == BLIND_ROW)
        scores = st_select(graph, causal(SEQ, -(iteration == BLIND_ROW)), scores, low);
    if (iteration == LEARNT_BIAS)
        scores = OP(ADD, scores, weight(ST_SHAPE(SEQ, SEQ)));
    st_tensor *weights =
        st_dropout(graph, st_softmax(graph, scores, -1), iteration == DROPPED ? 0.3 : 0, 9);
    graph->output = st_matmul(graph, weights, weight(keys));
    st_workload *workload = test_workload(graph);
    outcome fused = plan_and_run(workload, "operator_fusion=true", ST_OP_ATTENTION);
    ck_assert_int_eq(fused.calls, iteration < LEARNT_BIAS);
    /* The sum of ALiBi's two masks is as large as the scores. */
    ck_assert_int_eq(fused.largest_bytes < 2 * 3 * SEQ * SEQ * 4, iteration < ALIBI);
    st_workload_destroy(workload);
}

static st_tensor *batch_norm(st_tensor *x) {
    st_shape channels = ST_SHAPE(st_size(x, 1));
    st_batch_norm_weights weights = {
        BY(MUL, weight(channels), 8),
        weight(channels),
        st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, channels,
                      st_pool_format(&graph->pool, "mean%d", x->id)),
        st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, channels,
                      st_pool_format(&graph->pool, "variance%d", x->id)),
        1e-3,
        0.9};
    return st_batch_norm(graph, x, &weights)->outputs[0];
}

/* Each ends a batch norm in its own way. */
enum {
    RELU,
    RELU6,
    SILU,
    HARD_SWISH,
    SUM,
    RELU_OF_SUM,
    TWO_NORMS,
    FUSED_ENDINGS,
    READ_TWICE = FUSED_ENDINGS,
    LATE_TERM,
    BROADCAST_TERM,
    OTHER_GATE,
    ENDINGS
};

static st_tensor *ending(int which, st_op *last) {
    st_tensor *x = begin(ST_SHAPE(3, 19, 2, 3)), *other = OF(SIN, x);
    st_tensor *small = OF(COS, weight(ST_SHAPE(3))), *z = batch_norm(x);
    *last = which == SILU || which == OTHER_GATE ? ST_OP_SIGMOID
            : which == SUM                       ? ST_OP_ADD
                                                 : ST_OP_RELU;
    switch (which) {
    case RELU:
        return OF(RELU, z);
    case RELU6:
        return BY(MIN, OF(RELU, z), 6);
    case SILU:
        return OP(MUL, OF(SIGMOID, z), z);
    case HARD_SWISH:
        return OP(MUL, z, BY(MIN, OF(RELU, BY(ADD, BY(MUL, z, 1.0 / 6), 0.5)), 1));
    case SUM:
        return OP(ADD, other, z);
    case RELU_OF_SUM:
        return OF(RELU, OP(ADD, z, other));
    case TWO_NORMS:
        return OF(RELU, OP(ADD, z, batch_norm(other)));
    case READ_TWICE:
        return OP(MUL, OF(RELU, z), OF(COS, z));
    case LATE_TERM:
        return OF(RELU, OP(ADD, z, OF(COS, x)));
    case BROADCAST_TERM:
        return OF(RELU, OP(ADD, z, small));
    default:
        return OP(MUL, OF(SIGMOID, other), z);
    }
}

TEST_EACH(a_batch_norm_takes_in_what_follows_it_and_nothing_else, ENDINGS) {
    st_op last;
    st_tensor *output = ending(iteration, &last);
    assert_calls(output, "operator_fusion=true", last, 1, iteration >= FUSED_ENDINGS);
    if (iteration == SILU)
        assert_calls(ending(SILU, &last), "operator_fusion=true", ST_OP_SILU_GATE, 0, 0);
}

/* Of the last batch norm's result, with the input as a parameter, since that has values. */
static st_tensor *probed_gradient(int which, bool fuses) {
    st_error error;
    st_op last;
    st_tensor *output = ending(which, &last);
    graph->tensors.items[0]->role = graph->tensors.items[1]->role = ST_ROLE_PARAMETER;
    graph->tensors.items[0]->value = graph->tensors.items[1]->value =
        test_wave(graph, 5, output->shape)->value;
    graph->output = graph->loss = st_sum_to(graph, OF(SIN, output), (st_shape){0});
    if (fuses)
        ASSERT_OK(st_fuse_batch_norms(&graph, &(st_workload){0}, &error));
    ASSERT_OK(st_add_backward(graph, &error));
    int32_t n = graph->nodes.count - 1;
    while (graph->nodes.items[n]->op != ST_OP_BATCH_NORM)
        n--;
    return st_gradient_before_activation(graph, graph->nodes.items[n]->outputs[0]);
}

TEST_EACH(probes_see_the_gradient_from_before_a_fused_activation, FUSED_ENDINGS) {
    st_tensor *plain = probed_gradient(iteration, false);
    st_graph *unfused = graph;
    const float *expected = test_elements(unfused, plain);
    st_tensor *fused = probed_gradient(iteration, true);
    const float *found = test_elements(graph, fused);
    for (int64_t i = 0; i < st_elements(fused); i++)
        ck_assert_float_eq_tol(found[i], expected[i], 1e-5);
    st_graph_destroy(unfused);
    st_graph_destroy(graph);
}

/* Heads repeated as 0 0 0 1 1 1 are groups; as 0 1 0 1 0 1 they are not, and are copied. */
TEST_EACH(grouped_queries_share_their_keys_without_copies, 2) {
    st_tensor *q = begin(ST_SHAPE(2, 6, 9, 4)), *repeated[2];
    for (int i = 0; i < 2; i++) {
        st_tensor *heads = weight(iteration ? ST_SHAPE(2, 1, 2, 9, 4) : ST_SHAPE(2, 2, 1, 9, 4));
        st_shape all = iteration ? ST_SHAPE(2, 3, 2, 9, 4) : ST_SHAPE(2, 2, 3, 9, 4);
        repeated[i] = st_reshape(graph, st_expand(graph, heads, all), q->shape);
    }
    st_tensor *scores = st_matmul(graph, q, st_swap_axes(graph, repeated[0], 2, 3));
    assert_calls(st_matmul(graph, st_softmax(graph, scores, -1), repeated[1]),
                 "operator_fusion=true", ST_OP_COPY, 2, 2 * iteration);
}
