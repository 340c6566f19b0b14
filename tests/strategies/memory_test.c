/* Each way of saving memory does its job, and survives the faults that it is known for. */
#include "kernels/cpu/cpu.h"
#include "kernels/devices.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/reference_device.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <signal.h>
#include <sys/resource.h>

enum { ROWS = 64, WIDTH = 32, TENSOR_BYTES = ROWS * WIDTH * 4 };

static st_tensor *weight(st_graph *graph, st_shape shape) {
    st_tensor *wave = test_wave(graph, graph->tensors.count, shape);
    wave->name = st_pool_format(&graph->pool, "w%d", wave->id);
    return wave;
}

static st_tensor *begin(st_graph **graph) {
    *graph = test_empty_graph();
    return st_graph_leaf(*graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(ROWS, WIDTH), "x");
}

static st_tensor *named(st_graph *graph, const char *name, st_tensor *x) {
    graph->origin.name = name;
    return x;
}

static st_tensor *dense(st_graph *graph, st_tensor *x) {
    st_tensor *y = st_matmul(graph, x, weight(graph, ST_SHAPE(st_size(x, -1), WIDTH)));
    return st_binary_scalar(graph, ST_OP_MUL, y, 0.25);
}

static st_workload *finish(st_graph *graph, st_tensor *output) {
    graph->output = output;
    return test_workload(graph);
}

/* GELU saves its input, and the next layer its output. */
static st_workload *gelu_stack(int layers) {
    st_graph *graph;
    st_tensor *x = begin(&graph);
    for (int i = 0; i < layers; i++) {
        x = dense(graph, named(graph, "dense", x));
        x = st_unary(graph, ST_OP_GELU, named(graph, i == 1 ? "second" : "gelu", x));
    }
    return finish(graph, dense(graph, named(graph, "head", x)));
}

/* Checks the plan's gradients on the slow, poisoning device and on the CPU, and keeps its summary.
 */
static st_plan_summary try_plan(const st_workload *workload, const char *settings, int64_t budget) {
    st_error error;
    st_device *devices[2] = {test_reference_device_create()};
    ASSERT_OK(st_device_create("cpu", &(st_device_options){.threads = 2}, &devices[1], &error));
    st_candidate candidate = test_candidate(settings);
    st_plan_summary summary = {0};
    for (int i = 1; i >= 0; i--) {
        st_plan *plan = NULL;
        ASSERT_OK(
            st_plan_create(&(st_problem){workload, &devices[i]->target, .budget_bytes = budget},
                           &candidate, &plan, &error));
        test_assert_step(devices[i], workload, plan);
        summary = plan->summary;
        st_plan_destroy(plan);
        st_device_destroy(devices[i]);
    }
    return summary;
}

static int64_t peak_of(const st_workload *workload, const char *settings) {
    return try_plan(workload, settings, ST_NO_BUDGET).live_peak_bytes;
}

static int count_recomputed(const st_plan *plan, st_op_kind kind, int *most_runs) {
    int count = 0;
    for (int32_t n = 0; n < plan->graph->nodes.count; n++) {
        int runs = 0;
        for (int32_t step = 0; step < plan->schedule.count; step++)
            runs += plan->schedule.items[step] == n;
        count += runs > 1 && st_node_kind(plan->graph->nodes.items[n]) == kind;
        *most_runs = runs > *most_runs ? runs : *most_runs;
    }
    return count;
}

TEST(balanced_recomputes_only_memory_bound_work_and_each_once) {
    st_workload *workload = gelu_stack(8);
    st_plan *plan = test_plan(workload, "checkpoint=balanced", ST_NO_BUDGET);
    int most_runs = 0;
    ck_assert_int_eq(count_recomputed(plan, ST_KIND_COMPUTE_BOUND, &most_runs), 0);
    ck_assert_int_ge(count_recomputed(plan, ST_KIND_ELEMENTWISE, &most_runs), 2 * 8);
    ck_assert_int_eq(most_runs, 2);
    ck_assert_int_le(peak_of(workload, "checkpoint=balanced"),
                     peak_of(workload, "") - 5 * TENSOR_BYTES);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(cheap_groups_are_recomputed_only_where_that_lowers_the_peak) {
    st_workload *gelus = gelu_stack(8);
    ck_assert_int_le(peak_of(gelus, "mem_opt=5"), peak_of(gelus, "") - 5 * TENSOR_BYTES);
    st_workload_destroy(gelus);
    st_workload *relus =
        test_model("mlp:width=32,layers=3"); /* a ReLU's input would take its place */
    st_plan *plan = test_plan(relus, "mem_opt=5", ST_NO_BUDGET);
    ck_assert(plan->summary.recomputed_flops == 0);
    st_plan_destroy(plan);
    st_workload_destroy(relus);
}

TEST(a_sum_of_many_is_accumulated_in_place) {
    st_graph *graph;
    st_tensor *x = begin(&graph), *terms[10];
    for (int i = 0; i < ST_COUNT(terms); i++)
        terms[i] = st_matmul(graph, x, weight(graph, ST_SHAPE(WIDTH, 8 * WIDTH)));
    st_workload *workload = finish(graph, st_add_n(graph, terms, ST_COUNT(terms)));
    ck_assert_int_le(peak_of(workload, "mem_opt=scheduling_heuristics"),
                     peak_of(workload, "") - 3 * 8 * TENSOR_BYTES);
    st_workload_destroy(workload);
}

TEST(nodes_that_free_memory_run_first) {
    st_graph *graph;
    st_tensor *x = begin(&graph), *wide[6], *y = x;
    for (int i = 0; i < ST_COUNT(wide); i++)
        wide[i] =
            st_binary_scalar(graph, ST_OP_MUL, st_expand(graph, x, ST_SHAPE(16, ROWS, WIDTH)), i);
    for (int i = 0; i < ST_COUNT(wide); i++)
        y = st_binary(graph, ST_OP_ADD, y, st_reduce(graph, ST_OP_REDUCE_MAX, wide[i], 1));
    st_workload *workload = finish(graph, dense(graph, y));
    ck_assert_int_le(peak_of(workload, "mem_opt=6"), peak_of(workload, "") - 4 * 16 * TENSOR_BYTES);
    st_workload_destroy(workload);
}

TEST(the_parts_of_a_concat_are_written_in_place) {
    st_graph *graph;
    st_tensor *x = begin(&graph), *parts[] = {dense(graph, x), dense(graph, x), x};
    st_workload *workload = finish(graph, dense(graph, st_concat(graph, parts, 3, 1)));
    st_plan *plan = test_plan(workload, "mem_opt=6", ST_NO_BUDGET);
    ck_assert(test_count_calls(plan, ST_OP_CONCAT) == 0 && test_count_calls(plan, ST_OP_COPY) == 1);
    try_plan(workload, "mem_opt=6 operator_fusion=true", ST_NO_BUDGET);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

/* The reference device makes each transfer as late as its await allows, and poisons what is freed.
 */
TEST_EACH(a_slow_swap_does_not_race_the_reuse_of_its_buffer, 4) {
    if (!test_takes_round(iteration))
        return;
    st_workload *workload = gelu_stack(10);
    int64_t budget = peak_of(workload, "") - (int64_t)(2 + 4 * iteration) * TENSOR_BYTES;
    st_plan_summary summary = try_plan(workload, "mem_opt=swapping_heuristics", budget);
    ck_assert_int_le(summary.planned_peak_bytes, budget);
    ck_assert_int_gt(summary.swapped_bytes, 0);
    ck_assert_int_eq(try_plan(workload, "mem_opt=4", ST_NO_BUDGET).swapped_bytes, 0);
    ck_assert_int_eq(try_plan(workload, "mem_opt=manual", budget).swapped_bytes, 0);
    st_workload_destroy(workload);
}

TEST(the_smallest_arena_that_is_reported_works_as_a_budget) {
    st_workload *workload = gelu_stack(10);
    int64_t least = try_plan(workload, "mem_opt=heuristics", 1).planned_peak_bytes;
    ck_assert_int_le(try_plan(workload, "mem_opt=heuristics", least).planned_peak_bytes, least);
    st_workload_destroy(workload);
}

static const char *const second[] = {"second"};

TEST(manual_does_exactly_what_is_marked_and_no_mem_opt_nothing) {
    st_workload *workload = gelu_stack(6);
    workload->swap = (st_globs){second, 1};
    ck_assert_int_eq(try_plan(workload, "mem_opt=manual", 1).swapped_bytes, TENSOR_BYTES);
    ck_assert_int_eq(try_plan(workload, "mem_opt=no_mem_opt", 1).swapped_bytes, 0);
    workload->recompute = workload->swap;
    workload->swap.count = 0;
    st_plan *plan = test_plan(workload, "mem_opt=manual", 1);
    ck_assert_int_eq(count_recomputed(plan, ST_KIND_ELEMENTWISE, &(int){0}), 1);
    ck_assert(try_plan(workload, "mem_opt=no_mem_opt", 1).recomputed_flops == 0);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(swapping_an_expanded_view_moves_only_its_storage) {
    st_graph *graph;
    st_tensor *x = begin(&graph), *small = st_unary(graph, ST_OP_SIN, dense(graph, x));
    st_tensor *large = st_expand(graph, named(graph, "second", small), ST_SHAPE(5, ROWS, WIDTH));
    st_tensor *y =
        st_binary(graph, ST_OP_MUL, named(graph, "rest", large), weight(graph, ST_SHAPE(5, 1, 1)));
    st_workload *workload = finish(graph, dense(graph, dense(graph, y)));
    workload->swap = (st_globs){second, 1};
    ck_assert_int_eq(try_plan(workload, "mem_opt=manual", ST_NO_BUDGET).swapped_bytes,
                     TENSOR_BYTES);
    st_workload_destroy(workload);
}

/* The norm's output is evicted, and its statistics stay. */
TEST(one_output_of_several_can_be_evicted) {
    st_graph *graph;
    st_tensor *x = begin(&graph);
    for (int i = 0; i < 6; i++)
        x = st_layer_norm(graph, dense(graph, x), weight(graph, ST_SHAPE(WIDTH)), NULL, 0.1, false);
    st_workload *workload = finish(graph, dense(graph, x));
    ck_assert(
        try_plan(workload, "mem_opt=recomputation_heuristics", ST_NO_BUDGET).recomputed_flops > 0);
    ck_assert_int_gt(try_plan(workload, "mem_opt=swapping_heuristics", 1).swapped_bytes, 0);
    st_workload_destroy(workload);
}

TEST_EACH(one_weight_in_three_layers_gets_all_three_gradients, 4) {
    static const char *const settings[] = {
        "mem_opt=heuristics", "checkpoint=sqrt operator_fusion=true",
        "optimizer_in_backward=true mem_opt=6", "optimizer_in_backward=true checkpoint=sqrt"};
    st_graph *graph;
    st_tensor *x = begin(&graph), *shared = weight(graph, ST_SHAPE(WIDTH, WIDTH));
    for (int i = 0; i < 3; i++)
        x = st_unary(graph, ST_OP_SIN, st_matmul(graph, dense(graph, x), shared));
    st_workload *workload = finish(graph, x);
    try_plan(workload, settings[iteration], 1);
    st_workload_destroy(workload);
}

TEST(updating_in_the_backward_pass_frees_the_gradients) {
    st_workload *workload = test_model("mlp:batch=2,inputs=64,width=64,layers=8");
    ck_assert_int_le(peak_of(workload, "optimizer_in_backward=true"),
                     peak_of(workload, "") - 6 * 64 * 64 * 4);
    st_workload_destroy(workload);
}

/* The limit on a file's size stands in for a full disk, before the step and in the middle of it. */
TEST_EACH(a_spill_disk_that_fills_is_an_error, 2) {
    st_error error;
    st_device *device = NULL;
    st_plan *plan = NULL;
    st_workload *workload = gelu_stack(10);
    st_candidate candidate = test_candidate("mem_opt=4");
    ASSERT_OK(st_device_create("cpu", &(st_device_options){.threads = 1}, &device, &error));
    ASSERT_OK(st_plan_create(&(st_problem){workload, &device->target, .budget_bytes = 1},
                             &candidate, &plan, &error));
    const st_device_functions *functions = device->functions;
    if (iteration == 1)
        ASSERT_OK(functions->load(device, &plan->program, &error));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * TENSOR_BYTES, before.rlim_max});
    st_status status = iteration == 0
                           ? functions->load(device, &plan->program, &error)
                           : functions->run(device, 0, plan->program.instructions.count, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    ASSERT_FAILS(status, ST_FAILED, "--swap-dir");
    test_assert_step(device, workload, plan); /* and the device is sound afterwards */
    st_device_destroy(device);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(a_saved_swap_that_was_edited_is_refused) {
    st_error error;
    st_workload *workload = gelu_stack(10);
    st_plan *plan = test_plan(workload, "mem_opt=4", 1), *replayed = NULL;
    st_problem problem = {workload, &test_target, .budget_bytes = 1};
    json_t *file = st_plan_to_json(&problem, plan);
    json_t *fetched = json_array_get(json_array_get(json_object_get(file, "swaps"), 0), 3);
    json_integer_set(fetched, plan->swaps.items[0].needed + 1);
    ASSERT_FAILS(st_plan_from_json(&problem, file, &replayed, &(bool){0}, &error), ST_BAD_INPUT,
                 "swaps are illegal");
    json_decref(file);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}
