/* Finding blocks, and what the checkpoint strategies make of them. */
#include "core/build.h"
#include "strategies/blocks/blocks.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"

static const struct {
    const char *model;
    int count;
    const char *last;
    int products; /* in the last block */
} models[] = {
    {"gpt:layers=5,width=32,heads=4,seq=8,batch=2,vocab=50", 5, "blocks.4", 6},
    {"resnet18:batch=2,size=32", 8, "layer4.1", 2},
};

TEST_EACH(blocks_are_found_with_and_without_module_paths, 2 * ST_COUNT(models)) {
    st_error error;
    bool with_paths = iteration % 2;
    st_workload *workload = test_model(models[iteration / 2].model);
    const st_graph *graph = workload->forward;
    for (int32_t n = 0; !with_paths && n < graph->nodes.count; n++)
        graph->nodes.items[n]->origin.module = "";
    st_model_blocks blocks;
    ASSERT_OK(st_find_blocks(&workload->pool, graph, &blocks, &error));
    ck_assert_int_eq(blocks.count, models[iteration / 2].count);
    const st_model_block *last = &blocks.items[blocks.count - 1];
    if (with_paths)
        ck_assert_str_eq(last->name, models[iteration / 2].last);
    int products = 0;
    for (int32_t n = last->first; n < last->end; n++)
        products += st_node_kind(graph->nodes.items[n]) == ST_KIND_COMPUTE_BOUND;
    ck_assert_int_eq(products, models[iteration / 2].products);
    st_workload_destroy(workload);
}

static int64_t transient_bytes(const st_plan *plan) {
    return plan->summary.planned_peak_bytes - plan->summary.persistent_bytes;
}

TEST(block_halves_a_transformers_memory_for_less_than_one_more_forward_pass) {
    st_workload *workload = test_model("gpt");
    st_plan *none = test_plan(workload, "", ST_NO_BUDGET);
    st_plan *block = test_plan(workload, "checkpoint=block", ST_NO_BUDGET);
    ck_assert_int_le(2 * transient_bytes(block), transient_bytes(none));
    ck_assert_double_eq(none->summary.recomputed_flops, 0);
    ck_assert_double_gt(block->summary.recomputed_flops, 0.15 * none->summary.flops);
    ck_assert_double_lt(block->summary.recomputed_flops, none->summary.flops / 3);
    st_plan_destroy(none);
    st_plan_destroy(block);
    st_workload_destroy(workload);
}

TEST(sqrt_keeps_about_twice_the_root_of_a_chains_activations) {
    enum { LAYERS = 100, ACTIVATION_BYTES = 4096 * 4 * 4 };
    st_error error;
    st_graph *graph = NULL;
    ASSERT_OK(st_graph_create(&graph, &error));
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(4096, 4), "x");
    for (int i = 0; i < LAYERS; i++)
        x = st_unary(graph, ST_OP_TANH,
                     st_matmul(graph, x, test_parameter(graph, ST_SHAPE(4, 4), 0.5)));
    graph->output = x;
    st_workload *workload = test_workload(graph);
    st_plan *none = test_plan(workload, "", ST_NO_BUDGET);
    st_plan *sqrt = test_plan(workload, "checkpoint=sqrt", ST_NO_BUDGET);
    ck_assert_int_ge(transient_bytes(none) / ACTIVATION_BYTES, LAYERS);
    ck_assert_int_le(transient_bytes(sqrt) / ACTIVATION_BYTES, 2 * 10 + 5);
    st_plan_destroy(none);
    st_plan_destroy(sqrt);
    st_workload_destroy(workload);
}

TEST(recomputed_dropout_uses_the_same_mask) {
    st_workload *workload =
        test_model("gpt:layers=2,width=8,heads=2,seq=4,batch=2,vocab=9,dropout=0.5");
    st_plan *none = test_plan(workload, "", ST_NO_BUDGET);
    st_plan *block = test_plan(workload, "checkpoint=block", ST_NO_BUDGET);
    ck_assert_int_gt(test_count_calls(block, ST_OP_RANDOM_MASK),
                     test_count_calls(none, ST_OP_RANDOM_MASK));
    st_device *device = test_reference_device_create();
    test_assert_step(device, workload, block);
    st_device_destroy(device);
    st_plan_destroy(none);
    st_plan_destroy(block);
    st_workload_destroy(workload);
}

TEST(running_statistics_are_updated_once_under_recomputation) {
    st_workload *workload = test_model("resnet18:batch=2,size=32");
    st_plan *plan = test_plan(workload, "checkpoint=block", ST_NO_BUDGET);
    ck_assert_int_gt(test_count_calls(plan, ST_OP_BATCH_NORM), 20);
    ck_assert_int_eq(test_count_calls(plan, ST_OP_RUNNING_AVERAGE), 2 * 20);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}
