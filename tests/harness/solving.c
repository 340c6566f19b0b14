/* How the tuner uses the solver and several budgets, on made-up runners. The plain plan takes 100
 * bytes and 10 ms, and the other fixed ones 70 bytes and 20 ms. The solver fills any budget from 50
 * bytes on, in a time that depends on its seed. No plan can take less than 40 bytes. */
#include "harness/tuner/tuner.h"
#include "results/analysis/curve.h"
#include "tests/harness/ignoring.h"
#include "tests/support/test.h"

#include <math.h>

enum { RANKS = 2, MOST_BUDGETS = 4, MOST_STEPS = 64, LUCKY_BUDGET = 55 };

typedef struct {
    st_results results;
    int solver_plans, plain_trials, trials_by_seed[4];
    st_miss miss;
    st_error error;
} world;

static st_status combine(json_t *const references[ST_REFERENCE_RUNS], double least_tolerance,
                         json_t **check, st_error *error) {
    (void)least_tolerance;
    (void)references, (void)error;
    *check = json_object();
    return ST_OK;
}

static st_status collect(void *context, const st_trial_record *record, bool ran, st_error *error) {
    (void)ran;
    return st_results_add_trial(&((world *)context)->results, record, error);
}

static st_plan_reply plan_for(const st_task *task) {
    static const double ms_by_seed[] = {16, 18, 14, 15};
    const double *knobs = task->candidate.values;
    int64_t bytes = knobs[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_NONE ? 100 : 70;
    double ms = bytes == 100 ? 10 : 20;
    if (knobs[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER) {
        bytes = task->budget_bytes > 50 ? task->budget_bytes : 50;
        ms = ms_by_seed[(int)knobs[ST_KNOB_SOLVER_SEED]] - 2 * (bytes == LUCKY_BUDGET);
    }
    return (st_plan_reply){.summary = {.planned_peak_bytes = bytes,
                                       .lower_bound_bytes = 40,
                                       .recomputed_flops = ms - 10,
                                       .estimate = {ms / 1e3, .overhead_seconds = (ms - 10) / 1e3}},
                           .program = (uint64_t)(1000 * ms) + (uint64_t)bytes};
}

static st_status perform(world *w, st_tuner *tuner, int rank, const st_task *task) {
    st_step_time times[MOST_STEPS];
    st_plan_reply plan = plan_for(task);
    json_t *file = json_object();
    plan.file = file;
    for (int step = 0; step < MOST_STEPS; step++)
        times[step] = (st_step_time){.phase_ms = {1e3 * plan.summary.estimate.seconds}};
    bool solves = task->candidate.values[ST_KNOB_CHECKPOINT] == ST_CHECKPOINT_SOLVER;
    ck_assert(task->measures == (solves && task->kind == ST_TASK_PLAN && !task->plan));
    w->solver_plans += task->measures;
    if (task->kind == ST_TASK_TRIAL) {
        ck_assert(task->plan && task->trial.steps <= MOST_STEPS);
        w->trials_by_seed[(int)task->candidate.values[ST_KNOB_SOLVER_SEED]] += solves;
        w->plain_trials += !solves;
    }
    st_task_outcome outcome = {
        .opens = &(st_open_reply){.free_bytes = 1000, .workload = "model"},
        .plan = plan,
        .reference = file,
        .trials = &(st_trial_reply){.plan = plan, .times = times, .time_count = task->trial.steps}};
    st_status status = st_tuner_tell(tuner, rank, &outcome, 0, &w->error);
    json_decref(file);
    return status;
}

/* The budgets end in 0. */
static st_status tune(world *w, int search, const int64_t *bytes, const st_results *earlier) {
    st_error error;
    st_budget budgets[MOST_BUDGETS];
    st_space space = {0};
    st_tuned_workload workload = {0, 1, budgets, 0, &space};
    for (; *bytes; bytes++)
        budgets[workload.budget_count++] = (st_budget){ST_BUDGET_BYTES, .bytes = *bytes};
    st_tuner_options options = {RANKS,
                                1,
                                (int[]){1, 1},
                                &workload,
                                1,
                                .search = (st_search_kind)search,
                                .steps = 4,
                                .max_loss_increase = NAN,
                                .earlier = earlier,
                                .combine = combine,
                                .listener = {w, NULL, ignore_survey, collect, ignore_flow, NULL}};
    st_tuner *tuner;
    ASSERT_OK(st_tuner_create(&options, &tuner, &error));
    st_status status = ST_OK;
    while (status == ST_OK && !st_tuner_finished(tuner)) {
        for (int rank = 0; rank < RANKS; rank++)
            st_tuner_ask(tuner, rank, 0);
        for (int rank = 0; rank < RANKS && status == ST_OK; rank++)
            if (st_tuner_task_of(tuner, rank))
                status = perform(w, tuner, rank, st_tuner_task_of(tuner, rank));
        if (status == ST_OK)
            status = st_tuner_tick(tuner, 0, &(bool){0}, &w->error);
    }
    w->miss = *st_tuner_miss(tuner);
    st_tuner_destroy(tuner);
    w->results.complete = true;
    st_results_judge(&w->results);
    return status;
}

/* Checks each budget's best time or outcome, and releases the results. */
static void assert_curve(world *w, const char *expected) {
    char found[256] = "";
    json_t *curve = st_curve_to_json(&w->results);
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
    st_results_release(&w->results);
}

TEST_EACH(the_solver_is_not_asked_where_the_plain_plan_fits, ST_SEARCH_COUNT) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){100, 0}, NULL), ST_OK);
    ck_assert_int_eq(w.solver_plans, 0);
    assert_curve(&w, "10 ");
}

TEST_EACH(only_the_most_promising_seeds_are_measured, ST_SEARCH_COUNT) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){80, 0}, NULL), ST_OK);
    ck_assert(w.trials_by_seed[1] == 0 && w.trials_by_seed[2] > 0);
    ck_assert_int_le(w.solver_plans, 2 * 2 + 3); /* swapping or not, early updates or not; seeds */
    assert_curve(&w, "14 ");
}

TEST_EACH(a_plan_for_one_budget_counts_for_the_larger_ones, ST_SEARCH_COUNT) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){90, 100, LUCKY_BUDGET, 80, 0}, NULL), ST_OK);
    if (iteration == ST_SEARCH_EXHAUSTIVE)
        ck_assert_int_eq(w.plain_trials, 2);
    assert_curve(&w, "12 12 12 10 ");
}

TEST(a_resumed_run_keeps_the_plans_of_further_seeds) {
    world w = {0};
    const int64_t budgets[] = {LUCKY_BUDGET, 80, 0};
    ck_assert_int_eq(tune(&w, ST_SEARCH_EXHAUSTIVE, budgets, NULL), ST_OK);
    int trials = w.trials_by_seed[2], rows = w.results.trials.count;
    ck_assert(st_results_index(&w.results));
    ck_assert_int_eq(tune(&w, ST_SEARCH_EXHAUSTIVE, budgets, &w.results), ST_OK);
    ck_assert(trials == 2 && w.trials_by_seed[2] == trials && w.results.trials.count == rows);
    assert_curve(&w, "12 12 ");
}

TEST_EACH(budgets_that_nothing_meets_are_told_apart_and_spoil_no_other, ST_SEARCH_COUNT) {
    world w = {0};
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){39, 40, 60, 0}, NULL), ST_OK);
    assert_curve(&w, "impossible not_found 14 ");
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){45, 0}, NULL), ST_NO_FIT);
    ck_assert(strstr(w.error.message, "no plan found") && w.miss.smallest_bytes == 50);
    w.solver_plans = 0;
    ck_assert_int_eq(tune(&w, iteration, (int64_t[]){39, 0}, NULL), ST_NO_FIT);
    ck_assert(strstr(w.error.message, "no plan can exist") && w.miss.lower_bound_bytes == 40);
    ck_assert_int_eq(w.solver_plans, 0);
}
