/* Strides against brute force, and the copies that layouts save. */
#include "core/build.h"
#include "core/random.h"
#include "strategies/memory/strides.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"

#include <stdlib.h>

static int64_t address_of(const st_shape *shape, const int64_t *strides, int64_t index) {
    int64_t address = 0;
    if (shape->rank > ST_MAX_RANK)
        abort();
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->sizes[axis--])
        address += index % shape->sizes[axis] * strides[axis];
    return address;
}

static st_shape draw_shape(uint64_t key) {
    static const int64_t factors[] = {2, 2, 2, 3, 3};
    st_shape shape = {1 + (int)(st_random_bits(key, 9) % 4), {1, 1, 1, 1}};
    for (int i = 0; i < ST_COUNT(factors); i++)
        shape.sizes[st_random_bits(key, i) % shape.rank] *= factors[i];
    return shape;
}

TEST(a_reshape_is_a_view_exactly_when_some_strides_exist) {
    int views = 0;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        st_shape from = draw_shape(st_random_key(seed, 0));
        st_shape to = draw_shape(st_random_key(seed, 1));
        int64_t strides[ST_MAX_RANK] = {0};
        st_strides_dense(&from, strides);
        strides[st_random_bits(seed, 0) % from.rank] *= (int64_t)(st_random_bits(seed, 1) % 4) - 1;

        /* A step along each new axis shows the only possible stride. */
        int64_t only[ST_MAX_RANK] = {0};
        for (int axis = 0; axis < to.rank; axis++)
            only[axis] = address_of(&from, strides, st_shape_span(&to, axis + 1, to.rank));
        bool possible = true;
        for (int64_t i = 0; i < st_shape_elements(&to); i++)
            possible &= address_of(&to, only, i) == address_of(&from, strides, i);

        int64_t found[ST_MAX_RANK];
        ck_assert_int_eq(st_strides_reshape(&from, strides, &to, found), possible);
        ck_assert(!possible || st_strides_equal(&to, found, only));
        views += possible;
    }
    ck_assert(views > 300 && views < 2700);
}

TEST(a_transformer_needs_no_copy) {
    st_workload *workload = test_model("gpt:layers=2,width=32,heads=4,seq=8,batch=3,vocab=50");
    st_plan *plan = test_plan(workload, "", ST_NO_BUDGET);
    for (int32_t i = 0; i < plan->program.instructions.count; i++) {
        const st_instruction *call = &plan->program.instructions.items[i];
        if (call->op == ST_OP_COPY) /* only the loss's gradient, spread over the rows */
            ck_assert_str_eq(call->node->origin.name, "loss");
    }
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(a_convolutional_network_stays_channels_last) {
    st_workload *workload = test_model("resnet18:batch=2,size=64");
    st_plan *plan = test_plan(workload, "", ST_NO_BUDGET);
    ck_assert_int_le(test_count_calls(plan, ST_OP_COPY),
                     2); /* the image, and the loss's gradient */
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

static st_graph *start_graph(st_tensor **hidden) {
    st_error error;
    st_graph *graph = NULL;
    ASSERT_OK(st_graph_create(&graph, &error));
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(64, 64), "x");
    *hidden = st_matmul(graph, x, test_parameter(graph, ST_SHAPE(64, 64), 0.1));
    return graph;
}

TEST(a_chain_of_elementwise_operations_runs_in_one_buffer) {
    st_tensor *y;
    st_graph *graph = start_graph(&y);
    for (int i = 0; i < 5; i++)
        y = st_binary_scalar(graph, ST_OP_ADD, y, i + 1);
    graph->output = y;
    st_workload *workload = test_workload(graph);
    st_plan *plan = test_plan(workload, "", ST_NO_BUDGET);
    const st_instruction *calls = plan->program.instructions.items;
    for (int i = 1; i <= 5; i++)
        ck_assert_int_eq(calls[i].outputs[0].offset, calls[0].outputs[0].offset);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST_EACH(nothing_is_overwritten_under_a_live_view, 2) {
    st_tensor *hidden;
    st_graph *graph = start_graph(&hidden);
    st_tensor *view = st_swap_axes(graph, hidden, 0, 1);
    /* The view is read later, or by the very call that could overwrite it. */
    st_tensor *other = iteration ? hidden : st_unary(graph, ST_OP_NEG, hidden);
    graph->output = st_binary(graph, ST_OP_ADD, other, view);
    st_workload *workload = test_workload(graph);
    st_plan *plan = test_plan(workload, "", ST_NO_BUDGET);
    st_device *device = test_reference_device_create();
    test_assert_step(device, workload, plan);
    st_device_destroy(device);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}
