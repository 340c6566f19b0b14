/* Random graphs under random candidates and budgets compute what the unplanned graph does. */
#include "core/random.h"
#include "kernels/devices.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/reference_device.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"

enum { GRAPHS_PER_TEST = 25 };

static void check_random_plan(st_device *device, uint64_t seed) {
    if (!test_takes_round(st_random_bits(seed, 2)))
        return;
    st_error error;
    st_workload *workload = test_workload(test_random_graph(seed, 5 + (int)(seed % 30)));
    st_space space = {0};
    st_candidate candidate = st_space_at(&space, st_random_bits(seed, 0) % st_space_size(&space));
    if (candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER && seed % 4)
        candidate.values[ST_KNOB_CHECKPOINT] = (double)(seed % 4); /* solving takes far longer */
    st_problem problem = {
        .workload = workload, .target = &device->target, .budget_bytes = ST_NO_BUDGET};
    static const char *const everything[] = {"*"};
    workload->swap =
        (st_globs){everything, seed % 3 == 0}; /* the tensors are too small to be chosen */
    workload->recompute = (st_globs){everything, seed % 7 == 0};
    st_plan *plan = NULL;
    /* Many of the graphs mix their samples. The others run in two microbatches, half the time. */
    candidate.values[ST_KNOB_MICROBATCHES] = 1 + seed % 2;
    st_status status = st_plan_create(&problem, &candidate, &plan, &error);
    if (status == ST_RULED_OUT) {
        candidate.values[ST_KNOB_MICROBATCHES] = 1;
        status = st_plan_create(&problem, &candidate, &plan, &error);
    }
    ASSERT_OK(status);
    problem.budget_bytes = plan->program.arena_bytes * (3 + st_random_bits(seed, 1) % 8) / 10;
    st_plan_destroy(plan);
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    test_assert_step(device, workload, plan);

    json_t *file = st_plan_to_json(&problem, plan);
    st_plan *replayed = NULL;
    bool replanned = true;
    ASSERT_OK(st_plan_from_json(&problem, file, &replayed, &replanned, &error));
    ck_assert(!replanned);
    ck_assert(st_program_fingerprint(&replayed->program) == st_program_fingerprint(&plan->program));

    json_decref(file);
    st_plan_destroy(replayed);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST_EACH(random_plans_are_right_with_freed_memory_poisoned, 12) {
    st_device *device = test_reference_device_create();
    for (int i = 0; i < GRAPHS_PER_TEST; i++)
        check_random_plan(device, iteration * GRAPHS_PER_TEST + i);
    st_device_destroy(device);
}

/* As if every rank had the same batch. */
static st_status average_equals(const st_group *group, float *values, int64_t count,
                                st_error *error) {
    (void)group, (void)values, (void)count, (void)error;
    return ST_OK;
}

/* The graphs have dropout and batch norm. No budget is too small to try. */
TEST_EACH(solved_data_parallel_plans_are_right_and_reduce_each_gradient_once, 12) {
    if (!test_takes_round(iteration))
        return;
    st_error error;
    st_device *device = test_reference_device_create();
    st_group group = {.size = 2, .average = average_equals};
    ASSERT_OK(device->functions->join(device, &group, &error));
    st_workload *workload = test_workload(test_random_graph(500 + iteration, 20));
    st_candidate candidate = test_candidate("checkpoint=solver operator_fusion=true");
    candidate.values[ST_KNOB_OPTIMIZER_IN_BACKWARD] = iteration % 2;
    st_problem problem = {workload, &device->target, .budget_bytes = 1, .ranks = group.size};
    st_plan *plan = NULL;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    test_assert_step(device, workload, plan);
    int32_t reduced = 0;
    for (int32_t step = 0; step < plan->schedule.count; step++)
        reduced += plan->graph->nodes.items[plan->schedule.items[step]]->op == ST_OP_ALL_REDUCE;
    ck_assert_int_eq(reduced, plan->program.gradients.count);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

TEST_EACH(random_plans_are_right_on_the_cpu, 4) {
    st_error error;
    st_device *device = NULL;
    ASSERT_OK(st_device_create("cpu", &(st_device_options){.threads = 1}, &device, &error));
    for (int i = 0; i < GRAPHS_PER_TEST; i++)
        check_random_plan(device, 1000 + iteration * GRAPHS_PER_TEST + i);
    st_device_destroy(device);
}
