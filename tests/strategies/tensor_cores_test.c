/* What is done only for a GPU: padding the classes, and finding causal masks. */
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <float.h>
#include <math.h>

static st_plan *plan_for_gpu(const st_workload *workload, const char *settings, int loss_chunks) {
    st_error error;
    st_target target = test_target;
    target.precisions = 1 << ST_PRECISION_TF32;
    target.speedups[ST_PRECISION_TF32] = 8;
    target.wants_causal = true;
    st_candidate candidate = test_candidate(settings);
    candidate.values[ST_KNOB_PRECISION] = ST_PRECISION_TF32; /* float32 to the reference */
    st_problem problem = {workload, &target, ST_NO_BUDGET, .loss_chunks = loss_chunks};
    st_plan *plan = NULL;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    return plan;
}

enum { BATCH = 4, SEQ = 3, WIDTH = 8, CLASSES = 261, PADDED = 320 };
enum { PLAIN, BIAS, COLUMNS, TIED, SOFT_CAP, TEMPERATURE, HEADS };

static st_workload *classifier(int head) {
    st_graph *graph = test_empty_graph();
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(BATCH, SEQ, WIDTH), "x");
    st_tensor *table =
        head == COLUMNS
            ? st_swap_axes(graph, test_weight(graph, "head", ST_SHAPE(WIDTH, CLASSES)), 0, 1)
            : test_weight(graph, "head", ST_SHAPE(CLASSES, WIDTH));
    st_tensor *body = head == TIED ? st_slice(graph, table, 0, 2, WIDTH, 1)
                                   : test_weight(graph, "body", ST_SHAPE(WIDTH, WIDTH));
    x = st_unary(graph, ST_OP_TANH, st_matmul(graph, x, body));
    st_tensor *logits = st_matmul(graph, x, st_swap_axes(graph, table, 0, 1));
    if (head == BIAS || head == SOFT_CAP)
        logits = st_binary(graph, ST_OP_ADD, test_weight(graph, "bias", ST_SHAPE(CLASSES)), logits);
    if (head == SOFT_CAP)
        logits = st_binary_scalar(graph, ST_OP_MUL, st_unary(graph, ST_OP_TANH, logits), 3);
    if (head == TEMPERATURE)
        logits =
            st_binary(graph, ST_OP_DIV, logits, test_weight(graph, "temperature", ST_SHAPE(1)));
    graph->output = logits;
    st_workload *workload = test_workload(graph);
    workload->training.loss = ST_LOSS_CROSS_ENTROPY;
    workload->batch = BATCH;
    return workload;
}

TEST_EACH(padded_classes_give_the_same_step_and_no_odd_product, 3 * HEADS) {
    static const char *const settings[] = {
        "", "operator_fusion=true graph_optimization=true constant_folding=true",
        "operator_fusion=true microbatches=2"};
    st_workload *workload = classifier(iteration % HEADS);
    st_device *device = test_reference_device_create();
    st_plan *plan = plan_for_gpu(workload, settings[iteration / HEADS], 3);
    test_assert_step(device, workload, plan);
    for (int32_t step = 0; step < plan->program.instructions.count; step++) {
        const st_instruction *call = &plan->program.instructions.items[step];
        for (int i = 0; call->op == ST_OP_MATMUL && i < 2; i++)
            ck_assert(call->inputs[i].shape.sizes[0] != CLASSES &&
                      call->inputs[i].shape.sizes[1] != CLASSES);
        if (call->op == ST_OP_CROSS_ENTROPY)
            ck_assert_int_eq(call->inputs[0].shape.sizes[call->inputs[0].shape.rank - 1], PADDED);
    }
    if (iteration / HEADS == 1 && iteration % HEADS != TEMPERATURE)
        ck_assert_int_eq(test_count_calls(plan, ST_OP_CROSS_ENTROPY), 3); /* still in chunks */
    st_plan_destroy(plan);
    st_device_destroy(device);
    st_workload_destroy(workload);
}

enum { LENGTH = 5 };
enum { ADDED, LOWEST, SELECTED, WINDOW, SLOPED, SEES_NEXT, AN_INPUT, MASKS };

static float mask_element(int kind, int query, int key) {
    bool hidden =
        key > query + (kind == SEES_NEXT && query == 3) || (kind == WINDOW && key < query - 2);
    return hidden           ? (kind == LOWEST ? -FLT_MAX : -INFINITY)
           : kind == SLOPED ? (float)(key - query)
                            : 0;
}

TEST_EACH(only_a_mask_that_is_exactly_causal_is_called_so, MASKS) {
    st_graph *graph = test_empty_graph();
    float values[LENGTH * LENGTH];
    for (int i = 0; i < LENGTH * LENGTH; i++)
        values[i] = mask_element(iteration, i / LENGTH, i % LENGTH);
    st_tensor *mask = st_constant(graph, ST_F32, ST_SHAPE(LENGTH, LENGTH), values);
    if (iteration == AN_INPUT)
        mask = st_binary(graph, ST_OP_ADD, mask,
                         st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(LENGTH), "padding"));
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(2, LENGTH, WIDTH), "x");
    x = st_matmul(graph, x, test_weight(graph, "w", ST_SHAPE(WIDTH, WIDTH)));
    st_tensor *scores = st_matmul(graph, x, st_swap_axes(graph, x, 1, 2));
    scores = iteration == SELECTED ? st_select(graph, st_binary_scalar(graph, ST_OP_EQUAL, mask, 0),
                                               scores, st_scalar(graph, ST_F32, -INFINITY))
                                   : st_binary(graph, ST_OP_ADD, scores, mask);
    graph->output = st_matmul(graph, st_softmax(graph, scores, -1), x);
    st_workload *workload = test_workload(graph);
    st_plan *plan = plan_for_gpu(workload, "operator_fusion=true", 0);
    int calls = 0;
    for (int32_t step = 0; step < plan->program.instructions.count; step++) {
        const st_instruction *call = &plan->program.instructions.items[step];
        if (call->op == ST_OP_ATTENTION || call->op == ST_OP_ATTENTION_GRAD) {
            ck_assert_int_eq(call->attributes.attention.causal, iteration <= SELECTED);
            calls++;
        }
    }
    ck_assert_int_eq(calls, 2);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(a_padded_vocabulary_goes_in_whole_tiles_and_its_gradient_is_not_copied) {
    st_workload *workload = test_model("gpt:layers=1,width=64,heads=1,seq=1024,vocab=50257");
    st_plan *plan = plan_for_gpu(workload, "operator_fusion=true", 3);
    ck_assert_int_eq(test_count_calls(plan, ST_OP_CROSS_ENTROPY), 3);
    for (int32_t step = 0; step < plan->program.instructions.count; step++) {
        const st_instruction *call = &plan->program.instructions.items[step];
        const int64_t *sizes = call->inputs[0].shape.sizes;
        if (call->op == ST_OP_CROSS_ENTROPY)
            ck_assert(sizes[0] % 128 == 0 && sizes[1] == 50304);
        ck_assert(call->op != ST_OP_COPY || sizes[0] != 50257);
    }
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}
