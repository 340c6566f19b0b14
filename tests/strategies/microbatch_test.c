/* Microbatches compute what the whole batch does, in less memory, or are ruled out. */
#include "core/build.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"

static st_tensor *linear(st_graph *graph, st_tensor *x) {
    int64_t width = st_size(x, -1);
    return st_matmul(graph, x, test_parameter(graph, ST_SHAPE(width, width), 0.4));
}

static st_tensor *attend(st_graph *graph, st_tensor *x) {
    st_tensor *scores = st_matmul(graph, x, st_swap_axes(graph, x, -1, -2));
    return st_matmul(graph, st_dropout(graph, st_softmax(graph, scores, -1), 0.25, 1), x);
}

static st_tensor *with_dropouts(st_graph *graph, st_tensor *x) {
    return st_dropout(graph, attend(graph, st_reshape(graph, x, ST_SHAPE(4, 2, 3, 3))), 0.5, 2);
}

static st_tensor *sequence_first_inside(st_graph *graph, st_tensor *x) {
    st_tensor *turned = st_dropout(graph, linear(graph, st_swap_axes(graph, x, 0, 1)), 0.5, 2);
    return attend(graph, st_swap_axes(graph, turned, 0, 1));
}

static st_tensor *sequence_first_throughout(st_graph *graph, st_tensor *x) {
    return st_swap_axes(graph, attend(graph, st_swap_axes(graph, x, 0, 1)), 0, 1);
}

static st_tensor *with_values_for_each_sample(st_graph *graph, st_tensor *x) {
    st_tensor *scales = st_constant(graph, ST_F32, ST_SHAPE(4, 1, 1), (float[]){1, -2, 3, 5});
    return st_binary(graph, ST_OP_ADD, st_binary(graph, ST_OP_MUL, x, scales),
                     test_parameter(graph, x->shape, 1));
}

static st_tensor *softmax_over_batch(st_graph *graph, st_tensor *x) {
    return attend(graph, st_softmax(graph, x, 0));
}

static st_tensor *mean_over_batch(st_graph *graph, st_tensor *x) {
    return attend(graph, st_binary(graph, ST_OP_SUB, x, st_mean(graph, x, 1)));
}

static st_tensor *reversed_batch(st_graph *graph, st_tensor *x) {
    return attend(graph, st_binary(graph, ST_OP_MUL, x, st_slice(graph, x, 0, 3, 4, -1)));
}

static st_tensor *batch_norm(st_graph *graph, st_tensor *x) {
    st_batch_norm_weights weights = {test_parameter(graph, ST_SHAPE(6), 1),
                                     test_parameter(graph, ST_SHAPE(6), 1), .epsilon = 0.1};
    return st_batch_norm(graph, x, &weights)->outputs[0];
}

typedef st_tensor *body(st_graph *graph, st_tensor *x);

static st_workload *workload_around(body *middle) {
    st_error error;
    st_graph *graph = NULL;
    ASSERT_OK(st_graph_create(&graph, &error));
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(4, 6, 3), "x");
    graph->output = linear(graph, middle(graph, linear(graph, x)));
    return test_workload(graph);
}

static body *const separable[] = {with_dropouts, sequence_first_inside, sequence_first_throughout,
                                  with_values_for_each_sample};

TEST_EACH(microbatches_give_the_loss_and_gradients_of_the_whole_batch, 4) {
    st_workload *workload = workload_around(separable[iteration]);
    st_device *device = test_reference_device_create();
    for (int i = 0; i < 2; i++) {
        workload->training.loss = i ? ST_LOSS_MSE : ST_LOSS_CROSS_ENTROPY;
        st_plan *plan = test_plan(workload,
                                  i ? "microbatches=2 checkpoint=balanced"
                                    : "microbatches=2 operator_fusion=true graph_optimization=true",
                                  ST_NO_BUDGET);
        if (iteration == 0 && i == 0)
            ck_assert_int_eq(test_count_calls(plan, ST_OP_ATTENTION), 2);
        test_assert_step(device, workload, plan);
        st_plan_destroy(plan);
    }
    st_device_destroy(device);
    st_workload_destroy(workload);
}

static const struct {
    body *middle;
    const char *reason;
} inseparable[] = {{softmax_over_batch, "(softmax) mixes"},
                   {mean_over_batch, "mixes"},
                   {reversed_batch, "(slice) mixes"},
                   {batch_norm, "batch norm"}};

TEST_EACH(what_mixes_samples_is_ruled_out, 4) {
    st_error error;
    st_workload *workload = workload_around(inseparable[iteration].middle);
    st_problem problem = {workload, &test_target, .budget_bytes = ST_NO_BUDGET};
    st_candidate candidate = test_candidate("microbatches=2");
    st_plan *plan = NULL;
    ck_assert_int_eq(st_plan_create(&problem, &candidate, &plan, &error), ST_RULED_OUT);
    ck_assert_msg(strstr(error.message, inseparable[iteration].reason), "%s", error.message);
    st_workload_destroy(workload);
}
