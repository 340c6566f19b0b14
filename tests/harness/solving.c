/* How the tuner uses the solver and several budgets, on made-up runners. The plain plan takes 100
 * bytes and 10 ms, and the other fixed ones 70 bytes and 20 ms. The solver fills any budget from 50
 * bytes on, in a time that depends on its seed. No plan can take less than 40 bytes. */
#include "core/text/json.h"
#include "harness/runner/answers.h"
#include "results/analysis/curve.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

enum { SEARCHES = 2, LUCKY_BUDGET = 55 };

typedef struct {
    test_world base;
    int solver_plans, plain_trials, trials_by_seed[4];
} world;

static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    static const double ms_by_seed[] = {16, 18, 14, 15};
    (void)rank;
    world *w = (world *)base;
    if (strcmp(kind, "open") == 0)
        return st_json_put(st_own_capabilities(), "free_bytes", json_integer(2000));
    int seed = (int)candidate->values[ST_KNOB_SOLVER_SEED];
    bool solves = candidate->values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
    bool has_file = json_object_get(task->request, "file"),
         measures = st_json_flag_at(task->request, "measure_costs");
    json_int_t budget = st_json_integer_at(task->request, "budget_bytes");
    json_int_t bytes = solves ? (budget > 50 ? budget : 50)
                       : candidate->values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_NONE ? 100
                                                                                     : 70;
    double ms = solves ? ms_by_seed[seed] - 2 * (bytes == LUCKY_BUDGET) : bytes == 100 ? 10 : 20;
    ck_assert(measures == (solves && strcmp(kind, "plan") == 0 && !has_file));
    w->solver_plans += measures;
    json_t *times = json_array();
    if (strcmp(kind, "trial") == 0) {
        ck_assert(has_file);
        w->trials_by_seed[seed] += solves && task->check;
        w->plain_trials += !solves;
        for (int64_t step = 0; step < st_json_integer_at(task->request, "steps"); step++)
            times = st_json_append(times, json_pack("[fii]", ms, 0, 0));
    }
    return json_pack("{s{sI si sf sf sf} sI so so}", "summary", "planned_peak_bytes", bytes,
                     "lower_bound_bytes", 40, "recomputed_flops", ms - 10, "predicted_ms", ms,
                     "predicted_overhead_ms", ms - 10, "program", (json_int_t)(1000 * ms) + bytes,
                     "fingerprint", test_fingerprint(0), "phase_ms", times);
}

static st_status tune(world *w, int search, const char *budgets, const st_results *earlier) {
    char line[256];
    snprintf(line, sizeof line, "tune model -o unused --steps 4 --search %s --budget %s",
             search == ST_SEARCH_RACE ? "race" : "exhaustive", budgets);
    st_workloads workloads = test_workloads(line);
    w->base.answer = answer;
    w->base.ranks = 2;
    w->base.earlier = earlier;
    st_status status = test_tune(&w->base, &workloads);
    st_pool_release(&workloads.pool);
    return status;
}

/* Checks each budget's best time or outcome, and releases the results. */
static void assert_curve(world *w, const char *expected) {
    char found[256] = "";
    json_t *curve = st_curve_to_json(&w->base.results);
    for (size_t i = 0, used = 0; i < json_array_size(curve); i++, used = strlen(found)) {
        const json_t *point = json_array_get(curve, i), *ms = json_object_get(point, "step_ms");
        if (json_is_real(ms))
            snprintf(found + used, sizeof found - used, "%.0f ", json_real_value(ms));
        else
            snprintf(found + used, sizeof found - used, "%s ",
                     json_string_value(json_object_get(point, "outcome")));
    }
    ck_assert_str_eq(found, expected);
    json_decref(curve);
    st_results_release(&w->base.results);
}

TEST_EACH(the_solver_is_not_asked_where_the_plain_plan_fits, SEARCHES) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, "100B", NULL), ST_OK);
    ck_assert_int_eq(w.solver_plans, 0);
    assert_curve(&w, "10 ");
}

TEST_EACH(only_the_most_promising_seeds_are_measured, SEARCHES) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, "80B", NULL), ST_OK);
    ck_assert(w.trials_by_seed[1] == 0 && w.trials_by_seed[2] > 0);
    ck_assert_int_le(w.solver_plans, 2 * 2 + 3 + 1); /* swaps, early updates; seeds; more memory */
    assert_curve(&w, "14 ");
}

TEST_EACH(a_plan_for_one_budget_counts_for_the_larger_ones, SEARCHES) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, "90B,100B,55B,80B", NULL), ST_OK);
    if (iteration == ST_SEARCH_EXHAUSTIVE)
        ck_assert_int_eq(w.plain_trials, 2);
    assert_curve(&w, "12 12 12 10 ");
}

TEST(a_resumed_run_keeps_the_plans_of_further_seeds) {
    world w = {0};
    const char *budgets = "55B,80B";
    ck_assert_int_eq(tune(&w, ST_SEARCH_EXHAUSTIVE, budgets, NULL), ST_OK);
    int trials = w.trials_by_seed[2], rows = w.base.results.trials.count;
    ck_assert_int_eq(tune(&w, ST_SEARCH_EXHAUSTIVE, budgets, &w.base.results), ST_OK);
    ck_assert(trials == 2 && w.trials_by_seed[2] == trials && w.base.results.trials.count == rows);
    assert_curve(&w, "12 12 ");
}

TEST_EACH(budgets_that_nothing_meets_are_told_apart_and_spoil_no_other, SEARCHES) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, "39B,40B,60B", NULL), ST_OK);
    assert_curve(&w, "impossible not_found 14 ");
    ck_assert_int_eq(tune(&w, iteration, "45B", NULL), ST_NO_FIT);
    ck_assert(strstr(w.base.error.message, "no plan found") && w.base.miss.smallest_bytes == 50);
    w.solver_plans = 0;
    ck_assert_int_eq(tune(&w, iteration, "39B", NULL), ST_NO_FIT);
    ck_assert(strstr(w.base.error.message, "no plan can exist") &&
              w.base.miss.lower_bound_bytes == 40);
    ck_assert_int_eq(w.solver_plans, 0);
}
