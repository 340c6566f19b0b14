/* Mixed precision: what is stored in 16 bits, what is not, and that no schedule changes a bit. */
#include "core/random.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/reference_device.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#define FUSED "precision=bf16 operator_fusion=true graph_optimization=true constant_folding=true"

/* A few dozen roundings of 2^-9 lie on the way to a gradient. */
static const float rounding = 0.03F;

static void assert_meets_storage_rule(const st_instruction *call) {
    const st_op_info *info = st_op_describe(call->op);
    const st_storage_rule *rule = &info->storage;
    if (rule->is_free || info->kind == ST_KIND_TRANSFER)
        return;
    int inputs = call->chain ? 2 : call->input_count,
        outputs = call->chain ? 0 : call->output_count;
    st_dtype tied = call->inputs[0].dtype;
    for (int i = 0; i < inputs; i++)
        ck_assert_msg(st_storage_has(rule->inputs, i) ? call->inputs[i].dtype == tied
                                                      : call->inputs[i].dtype != ST_BF16,
                      "input %d of %s", i, info->name);
    for (int i = 0; i < outputs; i++) {
        st_dtype dtype = call->outputs[i].dtype;
        ck_assert_msg(st_storage_has(rule->outputs, i)
                          ? dtype == tied || (rule->may_widen && dtype == ST_F32)
                          : dtype != ST_BF16,
                      "output %d of %s", i, info->name);
    }
}

/* Each plan recomputes, fuses, swaps and reuses memory differently. */
TEST_EACH(all_schedules_of_a_graph_round_alike, 40) {
    static const char *const schedules[] = {
        FUSED " mem_opt=manual",
        FUSED " mem_opt=manual checkpoint=balanced",
        FUSED " mem_opt=recomputation_heuristics checkpoint=sqrt optimizer_in_backward=true",
    };
    if (!test_takes_round(iteration))
        return;
    st_device *device = test_reference_device_create();
    st_workload *workload = test_workload(test_random_graph(2000 + iteration, 8 + iteration % 25));
    static const char *const everything[] = {"*"};
    uint64_t first = 0;
    for (int i = 0; i < ST_COUNT(schedules); i++) {
        workload->swap = (st_globs){everything, i == 1};
        st_plan *plan = test_plan(workload, schedules[i], ST_NO_BUDGET);
        for (int32_t step = 0; step < plan->program.instructions.count; step++)
            assert_meets_storage_rule(&plan->program.instructions.items[step]);
        /* Random graphs have kinks and cancellations, so only the bits are compared. */
        uint64_t bits = test_step_within(device, workload, plan, FLT_MAX);
        first = i == 0 ? bits : first;
        ck_assert_msg(bits == first, "with %s", schedules[i]);
        st_plan_destroy(plan);
    }
    st_workload_destroy(workload);
    st_device_destroy(device);
}

static const char *const decoders[] = {
    "gpt:layers=2,width=16,heads=2,seq=8,batch=2,vocab=32",
    "llama:layers=2,width=16,heads=2,kv_heads=1,hidden=24,seq=8,batch=2,vocab=32",
};

TEST_EACH(a_decoders_step_is_right_but_for_rounding, 6) {
    static const char *const settings[] = {FUSED, FUSED " microbatches=2 checkpoint=block",
                                           "precision=bf16"};
    st_device *device = test_reference_device_create();
    st_workload *workload = test_model(decoders[iteration % 2]);
    st_plan *plan = test_plan(workload, settings[iteration / 2], ST_NO_BUDGET);
    test_step_within(device, workload, plan, rounding);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

static int32_t first_backward_step(const st_program *program) {
    int32_t step = 0;
    while (program->instructions.items[step].phase == ST_FORWARD)
        step++;
    return step;
}

TEST_EACH(only_statistics_and_weights_wait_in_float32, 3) {
    static const char *const models[] = {"gpt", "llama", "resnet18"};
    st_workload *workload = test_model(models[iteration]);
    st_plan *plan = test_plan(workload, FUSED, ST_NO_BUDGET);
    const st_program *program = &plan->program;
    int32_t turn = first_backward_step(program);
    int64_t bytes[ST_BF16 + 1] = {0};
    for (int32_t b = 0; b < program->buffers.count; b++) {
        const st_buffer *buffer = &program->buffers.items[b];
        if (!buffer->tensor->producer)
            ck_assert(buffer->tensor->dtype != ST_BF16);
        else if (buffer->first < turn && buffer->end > turn)
            bytes[buffer->tensor->dtype] += buffer->bytes;
    }
    ck_assert_int_lt(100 * bytes[ST_F32], 2 * bytes[ST_BF16]);
    for (int32_t step = 0; step < program->instructions.count; step++) {
        const st_instruction *call = &program->instructions.items[step];
        if (st_op_describe(call->op)->kind == ST_KIND_COMPUTE_BOUND)
            ck_assert(call->inputs[0].dtype == ST_BF16);
    }
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

/* Its weights are far larger than its activations. */
TEST_EACH(rounded_weights_are_not_kept_for_the_backward_pass, 2) {
    enum { LAYERS = 24, WIDTH = 256, ROUNDED_LAYER = WIDTH * WIDTH * 2 };
    st_graph *graph = test_empty_graph();
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(2, WIDTH), "x");
    for (int layer = 0; layer < LAYERS; layer += 2) { /* blocks that start with a product */
        st_tensor *y = st_matmul(graph, x, test_wave(graph, layer, ST_SHAPE(WIDTH, WIDTH)));
        y = st_matmul(graph, st_unary(graph, ST_OP_TANH, y),
                      test_wave(graph, layer + 1, ST_SHAPE(WIDTH, WIDTH)));
        x = st_binary(graph, ST_OP_ADD, x, y);
    }
    graph->output = x;
    st_workload *workload = test_workload(graph);
    st_plan *plan =
        test_plan(workload, iteration ? FUSED " checkpoint=block" : FUSED, ST_NO_BUDGET);
    int32_t turn = first_backward_step(&plan->program);
    int64_t waiting = 0;
    for (int32_t b = 0; b < plan->program.buffers.count; b++) {
        const st_buffer *buffer = &plan->program.buffers.items[b];
        if (buffer->tensor->producer && buffer->first < turn && buffer->end > turn)
            waiting += buffer->bytes;
    }
    ck_assert_int_lt(waiting, LAYERS / 6 * ROUNDED_LAYER);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

/* Each of these is wrong, or NaN, if all that depends on a weight is rounded. */
enum {
    LOWEST_MASK,
    LOG_OF_COMPLEMENT,
    INDEX,
    ANGLES,
    GATED_MASK,
    OFFSET,
    SLOPES,
    DECAY,
    LARGEST,
    DELICATE_KINDS
};

static st_tensor *delicate(st_graph *graph, int kind, st_tensor *x, st_tensor *y) {
    if (kind == LOWEST_MASK) { /* the lowest float32 rounds to -infinity */
        st_tensor *masked = st_binary_scalar(graph, ST_OP_ADD, y, -FLT_MAX);
        return st_binary(graph, ST_OP_MUL, st_softmax(graph, masked, -1), y);
    }
    if (kind == LOG_OF_COMPLEMENT) { /* the sigmoid rounds to 1 */
        st_tensor *high = st_binary_scalar(graph, ST_OP_ADD, st_unary(graph, ST_OP_TANH, y), 7);
        st_tensor *sure = st_unary(graph, ST_OP_SIGMOID, high);
        return st_unary(graph, ST_OP_LOG,
                        st_binary(graph, ST_OP_SUB, st_scalar(graph, ST_F32, 1), sure));
    }
    if (kind == INDEX) { /* 16 bits hold only every eighth number there */
        st_tensor *place = st_binary_scalar(graph, ST_OP_MUL, st_unary(graph, ST_OP_TANH, y), 0.1);
        place = st_binary_scalar(graph, ST_OP_ADD, place, 1027.5);
        st_tensor *table = test_weight(graph, "table", ST_SHAPE(1040));
        st_tensor *picked = st_gather(graph, table, st_cast(graph, place, ST_I64), 0);
        return st_binary(graph, ST_OP_MUL, picked, place);
    }
    if (kind == ANGLES) {
        st_tensor *rates = st_filled(graph, ST_F32, ST_SHAPE(4, 4), 301);
        return st_binary(graph, ST_OP_MUL, st_unary(graph, ST_OP_SIN, st_matmul(graph, x, rates)),
                         y);
    }
    if (kind == GATED_MASK) { /* -infinity times its sigmoid is NaN */
        st_tensor *masked = st_binary(graph, ST_OP_ADD, y, TEST_FLOATS(graph, 0, -FLT_MAX, 0, 0));
        return st_binary(graph, ST_OP_MUL, masked, st_unary(graph, ST_OP_SIGMOID, masked));
    }
    if (kind == OFFSET) { /* 16 bits hold only every fourth number there */
        st_tensor *places =
            st_binary(graph, ST_OP_ADD, st_binary_scalar(graph, ST_OP_ADD, x, 1000), y);
        st_tensor *mean = st_binary_scalar(
            graph, ST_OP_MUL, st_reduce(graph, ST_OP_REDUCE_SUM, places, 1 << 1), 0.25);
        return st_binary(graph, ST_OP_SUB, places, mean);
    }
    if (kind == SLOPES) { /* the softmax does not see the 1000, and nor must the slope's gradient */
        st_tensor *bias = st_binary(
            graph, ST_OP_MUL,
            st_binary_scalar(graph, ST_OP_MUL, test_weight(graph, "slope", ST_SHAPE(1)), 0.1),
            TEST_FLOATS(graph, 1000, 1001, 1002, 1003));
        return st_softmax(graph, st_binary(graph, ST_OP_ADD, y, bias), -1);
    }
    if (kind == DECAY) { /* each step is smaller than a rounding */
        st_tensor *rate = st_binary_scalar(
            graph, ST_OP_MUL, st_unary(graph, ST_OP_TANH, test_weight(graph, "rate", ST_SHAPE(4))),
            1e-4);
        st_tensor *kept = st_binary_scalar(graph, ST_OP_ADD, rate, 0.9985);
        for (int step = 0; step < 100; step++)
            y = st_binary(graph, ST_OP_MUL, y, kept);
        return y;
    }
    st_tensor *scaled = st_binary_scalar(graph, ST_OP_MUL, y, 1.37);
    return st_binary(graph, ST_OP_MUL, st_reduce(graph, ST_OP_REDUCE_MAX, scaled, 1 << 1), x);
}

TEST_EACH(what_rounding_would_spoil_stays_float32, DELICATE_KINDS) {
    st_graph *graph = test_empty_graph();
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(6, 4), "x");
    st_tensor *y =
        delicate(graph, iteration, x, st_matmul(graph, x, test_weight(graph, "a", ST_SHAPE(4, 4))));
    graph->output = st_matmul(graph, y, test_weight(graph, "b", ST_SHAPE(4, 3)));
    st_workload *workload = test_workload(graph);
    st_device *device = test_reference_device_create();
    st_plan *plan = test_plan(workload, FUSED, ST_NO_BUDGET);
    test_step_within(device, workload, plan, rounding);
    st_plan_destroy(plan);
    st_device_destroy(device);
    st_workload_destroy(workload);
}

TEST(ranks_average_float32_gradients_and_microbatches_add_them_up_so) {
    st_error error;
    st_workload *workload = test_model(decoders[0]);
    st_candidate candidate = test_candidate(FUSED " microbatches=2");
    st_problem problem = {workload, &test_target, ST_NO_BUDGET, .ranks = 2};
    st_plan *plan = NULL;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    int reduced = 0;
    for (int32_t n = 0; n < plan->graph->nodes.count; n++) {
        const st_node *node = plan->graph->nodes.items[n];
        if (node->op != ST_OP_ALL_REDUCE)
            continue;
        const st_node *sum = st_storage(&plan->layouts, node->inputs[0])->producer;
        ck_assert(sum->op == ST_OP_ADD);
        ck_assert(sum->inputs[0]->dtype == ST_F32 && sum->inputs[1]->dtype == ST_F32);
        reduced++;
    }
    ck_assert_int_eq(reduced, plan->program.gradients.count);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST_EACH(every_strategy_saves_about_half_of_what_it_needs_in_float32, 5) {
    static const char *const strategies[] = {"checkpoint=none", "checkpoint=balanced",
                                             "checkpoint=block", "checkpoint=sqrt",
                                             "mem_opt=recomputation_heuristics"};
    st_workload *workload = test_model("gpt:batch=32");
    double above[2];
    for (int narrow = 0; narrow < 2; narrow++) {
        char settings[200];
        snprintf(settings, sizeof settings,
                 "operator_fusion=true optimizer_in_backward=true precision=%s %s",
                 narrow ? "bf16" : "fp32", strategies[iteration]);
        st_plan *plan = test_plan(workload, settings, ST_NO_BUDGET);
        above[narrow] = (double)(plan->summary.planned_peak_bytes - plan->summary.persistent_bytes);
        st_plan_destroy(plan);
    }
    ck_assert_double_le(above[1], 0.6 * above[0]);
    st_workload_destroy(workload);
}
