/* The oracle here is the evaluator, which knows nothing of strides, schedules or arenas. */
#include "tests/support/planning.h"

#include "core/base/hash.h"
#include "core/random.h"
#include "core/rebuild.h"
#include "kernels/reference/evaluate.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>

const st_target test_target = {.device = "test",
                               .threads = 1,
                               .alignment = 64,
                               .flops_per_second = 1e9,
                               .memory_bytes_per_second = 1e9,
                               .swap_bytes_per_second = 1e9,
                               .precisions = 1 << ST_PRECISION_BF16};

st_workload *test_workload(st_graph *forward) {
    st_error error;
    st_workload *workload = calloc(1, sizeof *workload);
    ck_assert_ptr_nonnull(workload);
    workload->name = "test";
    workload->training = (st_training){.loss = ST_LOSS_MSE, .optimizer = ST_OPTIMIZER_SGD};
    workload->training.learning_rate = 0.1;
    for (int32_t t = 0; t < forward->tensors.count; t++) { /* tests find state again by name */
        st_tensor *tensor = forward->tensors.items[t];
        if (tensor->role == ST_ROLE_STATE && !tensor->name)
            tensor->name = st_pool_format(&forward->pool, "state%d", t);
    }
    ASSERT_OK(st_rebuild(forward, NULL, NULL, &workload->forward, &error));
    st_graph_inherit(workload->forward, forward);
    return workload;
}

st_workload *test_model(const char *model) {
    st_error error;
    st_workload *workload = NULL;
    st_workload_spec spec = {.model = model,
                             .training = {.learning_rate = ST_DEFAULT_LEARNING_RATE,
                                          .temperature = ST_DEFAULT_TEMPERATURE,
                                          .alpha = ST_DEFAULT_ALPHA}};
    ASSERT_OK(st_workload_create(&spec, &workload, &error));
    return workload;
}

st_candidate test_candidate(const char *settings) {
    st_error error;
    st_space space = {0};
    char *copy = strdup(settings);
    for (char *rest = copy; rest && *rest;)
        ASSERT_OK(st_space_set(&space, strsep(&rest, " "), &error));
    free(copy);
    st_candidate candidate = st_candidate_plainest();
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++)
        if (space.counts[knob])
            candidate.values[knob] = space.values[knob][0];
    return candidate;
}

st_plan *test_plan(const st_workload *workload, const char *settings, int64_t budget_bytes) {
    st_error error;
    st_plan *plan = NULL;
    st_candidate candidate = test_candidate(settings);
    st_problem problem = {.workload = workload, .target = &test_target};
    problem.budget_bytes = budget_bytes;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    return plan;
}

int test_count_calls(const st_plan *plan, st_op op) {
    int count = 0;
    for (int32_t i = 0; i < plan->program.instructions.count; i++)
        count += plan->program.instructions.items[i].op == op;
    return count;
}

typedef struct {
    st_pool pool;
    st_device *device;
    st_graph *plain;
    st_evaluator *evaluator;
    float tolerance;   /* of the largest element */
    uint64_t all_bits; /* of what has been compared, in any order */
} comparison;

static bool is_fed(const st_tensor *leaf) {
    return leaf->role == ST_ROLE_INPUT || leaf->role == ST_ROLE_TARGET ||
           leaf->role == ST_ROLE_CLOCK;
}

/* Integers that are fed are 0 or 1, which any table or number of classes allows. Every
 * seventh class is ignored. */
static void *contents(comparison *self, const st_tensor *leaf) {
    st_error error;
    void *elements = st_pool_alloc(&self->pool, st_bytes(leaf), 1);
    ck_assert_ptr_nonnull(elements);
    if (!is_fed(leaf))
        ASSERT_OK(st_tensor_read(leaf, 0, st_elements(leaf), elements, &error));
    for (int64_t i = 0; is_fed(leaf) && i < st_elements(leaf); i++) {
        float value = st_random_normal(st_hash_text(0, leaf->name), i);
        st_element_set(leaf->dtype, elements, i, leaf->dtype == ST_F32 ? value : value > 0);
        if (leaf->role == ST_ROLE_TARGET && leaf->dtype == ST_I64 && i % 7 == 6)
            st_element_set(ST_I64, elements, i, ST_IGNORED_TARGET);
    }
    return elements;
}

static void evaluate_plain(comparison *self, const st_workload *workload) {
    st_error error;
    ASSERT_OK(st_rebuild(workload->forward, NULL, NULL, &self->plain, &error));
    ASSERT_OK(st_add_loss(self->plain, workload->training.loss, &error));
    ASSERT_OK(st_add_backward(self->plain, &error));
    ASSERT_OK(st_evaluator_create(self->plain, INT64_C(1) << 30, &self->evaluator, &error));
    for (int32_t t = 0; t < self->plain->tensors.count; t++) {
        const st_tensor *leaf = self->plain->tensors.items[t];
        if (is_fed(leaf))
            ASSERT_OK(st_evaluator_bind(self->evaluator, leaf, contents(self, leaf), &error));
    }
}

static const float *value_of(comparison *self, const st_tensor *tensor) {
    st_error error;
    const void *elements = NULL;
    ASSERT_OK(st_evaluate(self->evaluator, tensor, &elements, &error));
    return elements;
}

static const st_tensor *plain_leaf(const comparison *self, const st_tensor *leaf) {
    for (int32_t t = 0; t < self->plain->tensors.count; t++) {
        const st_tensor *other = self->plain->tensors.items[t];
        if (other->name && strcmp(other->name, leaf->name) == 0)
            return other;
    }
    ck_abort_msg("the model has no \"%s\"", leaf->name);
    return NULL;
}

static void assert_close(comparison *self, const char *what, int64_t offset, const float *expected,
                         int64_t count) {
    st_error error;
    float *actual = ST_NEW(&self->pool, float, count);
    ck_assert_ptr_nonnull(actual);
    ASSERT_OK(self->device->functions->read(self->device, offset, actual,
                                            count * (int64_t)sizeof(float), &error));
    self->all_bits += st_hash(st_hash_text(0, what), actual, (size_t)count * sizeof(float));
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(actual[i] - expected[i]) <= self->tolerance * largest + 1e-5F))
            ck_abort_msg("%s[%ld] is %g, not %g", what, (long)i, actual[i], expected[i]);
}

static void assert_state(comparison *self, const st_binding *binding) {
    const st_tensor *state = plain_leaf(self, binding->tensor);
    float *expected = contents(self, state);
    for (int32_t n = 0; n < self->plain->nodes.count; n++) {
        const st_node *node = self->plain->nodes.items[n];
        if (node->op != ST_OP_RUNNING_AVERAGE || node->inputs[0] != state)
            continue;
        const float *x = value_of(self, node->inputs[1]);
        for (int64_t i = 0; i < st_elements(state); i++)
            expected[i] = (float)(node->attributes.average.keep * expected[i] +
                                  node->attributes.average.gain * x[i]);
    }
    assert_close(self, state->name, binding->offset, expected, st_elements(state));
}

static int count_gradients(const st_graph *graph) {
    int count = 0;
    for (int32_t t = 0; t < graph->tensors.count; t++)
        count +=
            graph->tensors.items[t]->role == ST_ROLE_PARAMETER && graph->tensors.items[t]->gradient;
    return count;
}

uint64_t test_step_within(st_device *device, const st_workload *workload, const st_plan *plan,
                          float tolerance) {
    st_error error;
    const st_program *program = &plan->program;
    const st_device_functions *functions = device->functions;
    comparison self = {.device = device, .tolerance = tolerance};
    evaluate_plain(&self, workload);
    ASSERT_OK(functions->load(device, program, &error));
    for (int32_t i = 0; i < program->leaves.count; i++) {
        const st_binding *leaf = &program->leaves.items[i];
        ASSERT_OK(functions->write(device, leaf->offset, contents(&self, leaf->tensor),
                                   st_bytes(leaf->tensor), &error));
    }

    ck_assert_int_eq(program->gradients.count, count_gradients(self.plain));
    int32_t done = 0;
    for (int32_t i = 0; i < program->gradients.count; i++) {
        const st_binding *gradient = &program->gradients.items[i];
        const st_tensor *parameter = plain_leaf(&self, gradient->tensor);
        ASSERT_OK(functions->run(device, done, gradient->ready, &error));
        done = gradient->ready;
        assert_close(&self, parameter->name, gradient->offset, value_of(&self, parameter->gradient),
                     st_elements(parameter));
    }
    ASSERT_OK(functions->run(device, done, program->instructions.count, &error));
    ASSERT_OK(functions->finish(device, &(st_step_time){0}, &error));
    assert_close(&self, "loss", program->loss_offset, value_of(&self, self.plain->loss), 1);
    for (int32_t i = 0; i < program->leaves.count; i++)
        if (program->leaves.items[i].tensor->role == ST_ROLE_STATE)
            assert_state(&self, &program->leaves.items[i]);

    functions->unload(device);
    st_evaluator_destroy(self.evaluator);
    st_graph_destroy(self.plain);
    st_pool_release(&self.pool);
    return self.all_bits;
}

void test_assert_step(st_device *device, const st_workload *workload, const st_plan *plan) {
    test_step_within(device, workload, plan, 1e-3F);
}
