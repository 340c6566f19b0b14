/* The loss in chunks of rows gives the same step, and no buffer holds all the logits. */
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

enum { BATCH = 4, SEQ = 5, WIDTH = 3, CLASSES = 23, CHUNKS = 3 };
enum { LOGIT_BYTES = BATCH * SEQ * CLASSES * sizeof(float) };
enum { PLAIN, BIAS, TIED, FROZEN_HEAD, FROZEN_BODY, SOFT_CAP, MIXED_ROWS, HEADS };

static st_tensor *weight(st_graph *graph, const char *name, st_shape shape, bool frozen) {
    st_tensor *wave = test_weight(graph, name, shape);
    wave->role = frozen ? ST_ROLE_FROZEN : ST_ROLE_PARAMETER;
    return wave;
}

static st_workload *classifier(int head) {
    st_graph *graph = test_empty_graph();
    st_tensor *x = st_graph_leaf(graph, ST_ROLE_INPUT, ST_F32, ST_SHAPE(BATCH, SEQ, WIDTH), "x");
    st_tensor *table = weight(graph, "head", ST_SHAPE(CLASSES, WIDTH), head == FROZEN_HEAD);
    st_tensor *body = head == TIED
                          ? st_slice(graph, table, 0, 2, WIDTH, 1)
                          : weight(graph, "body", ST_SHAPE(WIDTH, WIDTH), head == FROZEN_BODY);
    x = st_unary(graph, ST_OP_TANH, st_matmul(graph, x, body));
    st_tensor *logits = st_matmul(graph, x, st_swap_axes(graph, table, 0, 1));
    if (head == BIAS)
        logits =
            st_binary(graph, ST_OP_ADD, weight(graph, "bias", ST_SHAPE(CLASSES), false), logits);
    if (head == SOFT_CAP)
        logits = st_binary_scalar(graph, ST_OP_MUL, st_unary(graph, ST_OP_TANH, logits), 3);
    if (head == MIXED_ROWS)
        logits = st_binary(graph, ST_OP_SUB, logits, st_mean(graph, logits, 1 << 1));
    graph->output = logits;
    st_workload *workload = test_workload(graph);
    workload->training.loss = ST_LOSS_CROSS_ENTROPY;
    workload->batch = BATCH;
    return workload;
}

static st_plan *plan_of(st_problem problem, const char *settings) {
    st_error error;
    st_plan *plan = NULL;
    st_candidate candidate = test_candidate(settings);
    candidate.values[ST_KNOB_OPERATOR_FUSION] = 1;
    problem.target = &test_target;
    problem.budget_bytes = ST_NO_BUDGET;
    problem.loss_chunks = CHUNKS;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    return plan;
}

static bool holds_all_logits(const st_plan *plan) {
    for (int32_t b = 0; b < plan->program.buffers.count; b++)
        if (st_elements(plan->program.buffers.items[b].tensor) * sizeof(float) >= LOGIT_BYTES)
            return true;
    return false;
}

TEST_EACH(a_loss_in_chunks_gives_the_same_step, HEADS) {
    static const struct {
        const char *text;
        int passes;
    } settings[] = {
        {"", 1},
        {"graph_optimization=true constant_folding=true checkpoint=sqrt", 1},
        {"checkpoint=block optimizer_in_backward=true mem_opt=heuristics", 1},
        {"microbatches=2 graph_optimization=true", 2},
        {"microbatches=2 checkpoint=balanced optimizer_in_backward=true", 0},
    };
    st_workload *workload = classifier(iteration);
    st_device *device = test_reference_device_create();
    for (int i = 0; i < ST_COUNT(settings); i++) {
        st_plan *plan = plan_of((st_problem){.workload = workload}, settings[i].text);
        test_assert_step(device, workload, plan);
        int chunks = iteration == MIXED_ROWS ? 1 : CHUNKS;
        if (settings[i].passes)
            ck_assert_int_eq(test_count_calls(plan, ST_OP_CROSS_ENTROPY_GRAD),
                             chunks * settings[i].passes);
        ck_assert(chunks == 1 || !holds_all_logits(plan));
        st_plan_destroy(plan);
    }
    st_device_destroy(device);
    st_workload_destroy(workload);
}

TEST_EACH(probes_validation_and_ranks_need_no_whole_logits, MIXED_ROWS) {
    st_workload *workload = classifier(iteration);
    for (st_purpose purpose = ST_TO_TRAIN; purpose <= ST_TO_VALIDATE; purpose++) {
        st_plan *plan = plan_of((st_problem){workload, .ranks = 2, .purpose = purpose}, "");
        ck_assert(!holds_all_logits(plan));
        st_plan_destroy(plan);
    }
    st_workload_destroy(workload);
}
