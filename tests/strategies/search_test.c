/* checkpoint=solver, against the other strategies and its own promises. */
#include "core/random.h"
#include "strategies/plan_file.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/random_graph.h"
#include "tests/support/rounds.h"
#include "tests/support/test.h"

static const char model[] = "gpt:layers=2,width=16,heads=2,seq=16,batch=4,vocab=32";

static st_plan *plan_with(const st_workload *workload, st_candidate candidate, int checkpoint,
                          int64_t budget_bytes) {
    st_error error;
    st_plan *plan = NULL;
    st_problem problem = {workload, &test_target, .budget_bytes = budget_bytes};
    candidate.values[ST_KNOB_CHECKPOINT] = checkpoint;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    ck_assert_int_le(plan->summary.lower_bound_bytes, plan->summary.live_peak_bytes);
    return plan;
}

static int64_t peak_of(const st_workload *workload, const char *settings, int64_t budget_bytes) {
    st_plan *plan = test_plan(workload, settings, budget_bytes);
    int64_t peak = plan->summary.planned_peak_bytes;
    st_plan_destroy(plan);
    return peak;
}

static uint64_t program_of(const st_workload *workload, const char *settings, int64_t budget) {
    st_plan *plan = test_plan(workload, settings, budget);
    uint64_t fingerprint = st_program_fingerprint(&plan->program);
    st_plan_destroy(plan);
    return fingerprint;
}

/* Where the plain plan fits, it is the one to match. */
TEST_EACH(the_solver_is_never_slower_than_another_strategy_at_that_ones_peak, 12) {
    if (!test_takes_round(iteration))
        return;
    st_workload *workload = test_workload(test_random_graph(2000 + iteration, 8 + iteration));
    st_space space = {0};
    st_candidate candidate =
        st_space_at(&space, st_random_bits(iteration, 0) % st_space_size(&space));
    st_plan *plain = plan_with(workload, candidate, ST_CHECKPOINT_NONE, ST_NO_BUDGET);
    for (int checkpoint = 0; checkpoint < ST_CHECKPOINT_SOLVER; checkpoint++) {
        st_plan *other = plan_with(workload, candidate, checkpoint, ST_NO_BUDGET);
        int64_t budget = other->summary.planned_peak_bytes;
        st_plan *solved = plan_with(workload, candidate, ST_CHECKPOINT_SOLVER, budget);
        const st_plan *rival = plain->summary.planned_peak_bytes <= budget ? plain : other;
        ck_assert_int_le(solved->summary.planned_peak_bytes, budget);
        ck_assert_double_le(solved->summary.estimate.seconds, rival->summary.estimate.seconds);
        st_plan_destroy(solved);
        st_plan_destroy(other);
    }
    st_plan_destroy(plain);
    st_workload_destroy(workload);
}

TEST_EACH(the_peak_of_a_plan_that_misses_works_as_a_budget, 8) {
    if (!test_takes_round(iteration))
        return;
    st_workload *workload = test_workload(test_random_graph(3000 + iteration, 12));
    const char *settings = iteration % 2 ? "checkpoint=solver mem_opt=0 operator_fusion=true"
                                         : "checkpoint=solver optimizer_in_backward=true";
    int64_t smallest = peak_of(workload, settings, 1);
    ck_assert_int_le(peak_of(workload, settings, smallest), smallest);
    st_workload_destroy(workload);
}

static double erratic_seconds(void *observer, const st_instruction *instruction) {
    return 1e-6 *
           (double)(1 + st_random_bits(st_call_signature(instruction), *(int *)observer) % 99);
}

TEST(the_smallest_plan_is_the_same_whatever_was_measured) {
    st_error error;
    st_workload *workload = test_model("gpt:layers=1,width=16,heads=2,seq=16,batch=4,vocab=32");
    st_candidate candidate = test_candidate("checkpoint=solver operator_fusion=true");
    int noise = 1;
    st_target target = test_target;
    target.measured_seconds = erratic_seconds;
    target.observer = &noise;
    st_plan *plan = NULL;
    ASSERT_OK(st_plan_create(&(st_problem){workload, &target, .budget_bytes = 1}, &candidate, &plan,
                             &error));
    ck_assert(st_program_fingerprint(&plan->program) ==
              program_of(workload, "checkpoint=solver operator_fusion=true", 2));
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(where_the_plain_plan_fits_the_solver_gives_it) {
    st_workload *workload = test_model(model);
    int64_t budgets[] = {ST_NO_BUDGET, peak_of(workload, "", ST_NO_BUDGET)};
    for (int i = 0; i < ST_COUNT(budgets); i++)
        ck_assert(program_of(workload, "checkpoint=solver", budgets[i]) ==
                  program_of(workload, "", budgets[i]));
    st_workload_destroy(workload);
}

TEST(the_solver_beats_blocks_at_their_peak_and_a_seed_repeats_its_plan) {
    st_workload *workload = test_model(model);
    const char *settings = "checkpoint=solver operator_fusion=true solver_seed=5";
    st_plan *block = test_plan(workload, "checkpoint=block operator_fusion=true", ST_NO_BUDGET);
    int64_t budget = block->summary.planned_peak_bytes;
    st_plan *solved = test_plan(workload, settings, budget);
    ck_assert_int_le(solved->summary.planned_peak_bytes, budget);
    ck_assert_double_lt(solved->summary.estimate.seconds, block->summary.estimate.seconds);
    ck_assert_int_eq(solved->swaps.count, 0);
    ck_assert(program_of(workload, settings, budget) == st_program_fingerprint(&solved->program));

    bool updating = false; /* without optimizer_in_backward, the optimizer comes last */
    for (int32_t i = 0; i < solved->program.instructions.count; i++) {
        bool updates = solved->program.instructions.items[i].phase == ST_OPTIMIZER;
        ck_assert(updates || !updating);
        updating = updates;
    }
    st_plan_destroy(solved);
    st_plan_destroy(block);
    st_workload_destroy(workload);
}

static int runs_of(const st_plan *plan, int32_t node) {
    int runs = 0;
    for (int32_t step = 0; step < plan->schedule.count; step++)
        runs += plan->schedule.items[step] == node;
    return runs;
}

TEST(the_solver_recomputes_what_is_marked) {
    static const char *const block[] = {"blocks.1"};
    st_workload *workload = test_model(model);
    workload->recompute = (st_globs){block, 1};
    st_plan *marked = test_plan(workload, "mem_opt=manual operator_fusion=true", ST_NO_BUDGET);
    int64_t budget = marked->summary.planned_peak_bytes * 19 / 20;
    st_plan *solved =
        test_plan(workload, "checkpoint=solver mem_opt=manual operator_fusion=true", budget);
    ck_assert(marked->summary.recomputed_flops > 0);
    ck_assert_int_le(solved->summary.planned_peak_bytes, budget);
    for (int32_t n = 0; n < marked->graph->nodes.count; n++)
        ck_assert_int_ge(runs_of(solved, n), runs_of(marked, n));
    st_plan_destroy(solved);
    st_plan_destroy(marked);
    st_workload_destroy(workload);
}

TEST_EACH(a_solved_plan_is_refused_for_another_model_or_once_illegal, 2) {
    st_error error;
    st_workload *workload = test_model("mlp:width=32,layers=3"), *other = test_model(model);
    st_plan *plan = test_plan(workload, "checkpoint=solver optimizer_in_backward=true", 1);
    st_problem problem = {workload, &test_target, .budget_bytes = ST_NO_BUDGET};
    json_t *file = st_plan_to_json(&problem, plan);
    if (iteration)
        problem.workload = other;
    else
        json_array_extend(json_object_get(file, "schedule"), json_object_get(file, "schedule"));
    st_plan *loaded = NULL;
    bool replanned;
    ASSERT_FAILS(st_plan_from_json(&problem, file, &loaded, &replanned, &error), ST_BAD_INPUT,
                 iteration ? "another model" : "wrong side of an update");
    json_decref(file);
    st_plan_destroy(plan);
    st_workload_destroy(other);
    st_workload_destroy(workload);
}
