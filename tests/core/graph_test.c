/* Building and rebuilding graphs. */
#include "core/base/map.h"
#include "core/build.h"
#include "core/normals.h"
#include "core/random.h"
#include "core/rebuild.h"
#include "tests/support/test.h"

static st_graph *empty_graph(void) {
    st_error error;
    st_graph *graph = NULL;
    ASSERT_OK(st_graph_create(&graph, &error));
    return graph;
}

static st_tensor *input(st_graph *graph, st_shape shape) {
    return st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, shape, "x");
}

TEST(matmul_has_numpys_shapes) {
    const st_shape shapes[][3] = {
        {ST_SHAPE(2, 3, 4), ST_SHAPE(4, 5), ST_SHAPE(2, 3, 5)},
        {ST_SHAPE(7, 1, 3, 4), ST_SHAPE(2, 4, 5), ST_SHAPE(7, 2, 3, 5)},
        {ST_SHAPE(4), ST_SHAPE(2, 4, 5), ST_SHAPE(2, 5)},
        {ST_SHAPE(2, 3, 4), ST_SHAPE(4), ST_SHAPE(2, 3)},
        {ST_SHAPE(4), ST_SHAPE(4), {0}},
    };
    st_graph *graph = empty_graph();
    for (int i = 0; i < ST_COUNT(shapes); i++) {
        st_tensor *y = st_matmul(graph, input(graph, shapes[i][0]), input(graph, shapes[i][1]));
        ck_assert_str_eq(st_format_shape(&y->shape).text, st_format_shape(&shapes[i][2]).text);
    }
    ck_assert_int_eq(graph->error.status, ST_OK);
    st_graph_destroy(graph);
}

TEST(the_first_error_sticks_and_later_calls_are_harmless) {
    st_error error;
    st_graph *graph = empty_graph();
    st_tensor *x = input(graph, ST_SHAPE(2, 3));
    st_tensor *y = st_binary(graph, ST_OP_ADD, x, input(graph, ST_SHAPE(4)));
    y = st_softmax(graph, st_matmul(graph, st_slice(graph, y, -1, 0, 9, 1), x), 5);
    st_layer_norm(graph, st_concat(graph, (st_tensor *[]){x, y}, 2, 1), NULL, NULL, 1e-5, false);
    ASSERT_FAILS(st_graph_status(graph, &error), ST_BAD_INPUT, "[2, 3] and [4] do not broadcast");
    ck_assert_int_eq(graph->nodes.count, 0);
    st_graph_destroy(graph);
}

TEST(sizes_that_would_overflow_are_refused) {
    st_error error;
    st_graph *graph = empty_graph();
    st_tensor *column = input(graph, ST_SHAPE(INT64_C(1) << 39, 1));
    st_matmul(graph, column, st_swap_axes(graph, column, 0, 1));
    ASSERT_FAILS(st_graph_status(graph, &error), ST_BAD_INPUT, "2^40");
    st_graph_destroy(graph);
}

TEST(rebuilding_drops_dead_nodes_and_keeps_updates) {
    st_error error;
    st_graph *graph = empty_graph();
    st_tensor *x = input(graph, ST_SHAPE(4, 2));
    st_unary(graph, ST_OP_EXP, x);
    st_tensor *state = st_graph_leaf(graph, ST_ROLE_STATE, ST_F32, ST_SHAPE(2), NULL);
    st_batch_norm_weights weights = {state, state, state, state, 1e-5, 0.9};
    graph->output = st_batch_norm(graph, x, &weights)->outputs[0];
    st_graph *rebuilt = NULL;
    ASSERT_OK(st_rebuild(graph, NULL, NULL, &rebuilt, &error));
    ck_assert_int_eq(rebuilt->nodes.count, 3);
    ck_assert_ptr_eq(rebuilt->output->producer, rebuilt->nodes.items[0]);
    ck_assert_double_eq_tol(rebuilt->nodes.items[2]->attributes.average.gain, 0.1 * 4 / 3, 1e-12);
    st_graph_inherit(rebuilt, graph);
    ck_assert_str_eq(rebuilt->tensors.items[0]->name, "x");
    st_graph_destroy(rebuilt);
}

TEST(a_map_keeps_every_key_as_it_grows) {
    st_pool pool = {0};
    st_map map = {0};
    char *keys[500];
    for (int i = 0; i < ST_COUNT(keys); i++) {
        keys[i] = st_pool_format(&pool, "key%d", i);
        ck_assert(st_map_put(&pool, &map, keys[i], &keys[i]));
    }
    for (int i = 0; i < ST_COUNT(keys); i++)
        ck_assert_ptr_eq(st_map_get(&map, keys[i]), &keys[i]);
    ck_assert_ptr_null(st_map_get(&map, "key"));
    st_pool_release(&pool);
}

TEST(normal_deviates_in_bulk_are_those_of_libm) {
    enum { COUNT = 50001 };
    static float values[COUNT];
    uint64_t key = st_random_key(0, 0), first = (UINT64_C(1) << 31) - 1000; /* crosses 32 bits */
    st_random_normals(key, first, COUNT, 0.5F, values);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += !(fabsf(2 * values[i] - st_random_normal(key, first + i)) < 5e-6F);
    ck_assert_int_eq(wrong, 0);
}

TEST(normal_deviates_have_the_normals_moments_and_no_correlation) {
    enum { SAMPLES = 200000 };
    double sum = 0, squares = 0, fourths = 0, neighbours = 0, across_keys = 0;
    uint64_t key = st_random_key(0, 0);
    for (int i = 0; i < SAMPLES; i++) {
        double x = st_random_normal(key, i);
        sum += x;
        squares += x * x;
        fourths += x * x * x * x;
        neighbours += x * st_random_normal(key, i + 1);
        across_keys += x * st_random_normal(st_random_key(0, 1), i);
    }
    ck_assert_double_eq_tol(sum / SAMPLES, 0, 0.01);
    ck_assert_double_eq_tol(squares / SAMPLES, 1, 0.015);
    ck_assert_double_eq_tol(fourths / SAMPLES, 3, 0.1);
    ck_assert_double_eq_tol(neighbours / SAMPLES, 0, 0.01);
    ck_assert_double_eq_tol(across_keys / SAMPLES, 0, 0.01);
}
