/* What a winner is set against, and what a time limit leaves, on a made-up runner. Its plain plan
 * takes 100 ms in 100 bytes, of which microbatches divide 80. */
#include "core/text/json.h"
#include "results/analysis/curve.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

#include <math.h>

enum { SEARCHES = 2 };

typedef struct {
    test_world base;
    int free_bytes, most_bytes_run;
    bool swaps;
    bool parts_are_faster; /* as when they fit a cache */
    bool compiles;         /* it offers two more knobs */
    double excess;         /* of a measured peak over the planned one */
} world;

/* By checkpoint: none, balanced, block and sqrt. */
static const double extra_ms[] = {0, 4, 30, 20}, activation_bytes[] = {80, 56, 32, 40};

/* Compiling saves a fifth of the time, from the fifth step of a visit on. Updating early saves ten
 * bytes, and costs 3 ms. */
static json_t *offer_knobs(const world *w) {
    json_t *knobs = json_pack("{s{s[ssss]} s{} s{}}", "checkpoint", "search", "none", "balanced",
                              "block", "sqrt", "microbatches", "mem_opt");
    if (!w->compiles)
        return knobs;
    return st_json_merge(knobs, json_pack("{s{s[bb]} s{s[bb]}}", "compile", "search", false, true,
                                          "optimizer_in_backward", "search", false, true));
}

static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    (void)rank;
    world *w = (world *)base;
    if (strcmp(kind, "open") == 0)
        return json_pack("{si si si so}", "version", 1, "free_bytes", w->free_bytes, "batch", 24,
                         "knobs", offer_knobs(w));
    int strategy = (int)candidate->values[ST_KNOB_CHECKPOINT];
    double parts = candidate->values[ST_KNOB_MICROBATCHES];
    double ms = 100 + extra_ms[strategy] + (w->parts_are_faster ? -10 : 25) * (parts - 1);
    int bytes = 20 + (int)(activation_bytes[strategy] / parts), swapped = 0;
    bool compiled = candidate->values[ST_KNOB_COMPILE] == 1,
         early = candidate->values[ST_KNOB_OPTIMIZER_IN_BACKWARD] == 1;
    ms = (ms + 3 * early) * (compiled ? 0.8 : 1);
    bytes -= 10 * early;
    int64_t warmup = st_json_integer_at(task->request, "warmup");
    int64_t budget = st_json_integer_at(task->request, "budget_bytes");
    if (w->swaps && budget > 0 && bytes > budget &&
        candidate->values[ST_KNOB_MEM_OPT] == ST_DEFAULT_MEM_OPT)
        swapped = bytes - (int)budget;
    json_t *times = json_array();
    for (int64_t step = 0; step < st_json_integer_at(task->request, "steps"); step++)
        times = st_json_append(
            times,
            json_pack("[fii]", (ms + swapped / 4.0) * (compiled && warmup + step < 4 ? 1.5 : 1), 0,
                      0));
    if (strcmp(kind, "trial") == 0 && bytes - swapped > w->most_bytes_run)
        w->most_bytes_run = bytes - swapped;
    return json_pack("{s{si si sf} si si so so}", "summary", "planned_peak_bytes", bytes - swapped,
                     "swapped_bytes", swapped, "predicted_ms", ms + swapped / 4.0,
                     "measured_peak_bytes",
                     (int)((bytes - swapped) * (strcmp(kind, "trial") == 0 ? 1 + w->excess : 1)),
                     "program", ((int)ms * 1000 + bytes) * 1000 + swapped, "fingerprint",
                     test_fingerprint(0), "phase_ms", times);
}

static void tune(world *w, int search, const char *options) {
    char line[256];
    snprintf(line, sizeof line, "tune model -o unused --runner true --search %s %s",
             search == ST_SEARCH_RACE ? "race" : "exhaustive", options);
    st_workloads workloads = test_workloads(line);
    w->base.answer = answer;
    w->base.ranks = 1;
    w->free_bytes = w->free_bytes ? w->free_bytes : 1000;
    ck_assert_msg(test_tune(&w->base, &workloads) == ST_OK, "%s", w->base.error.message);
    st_pool_release(&workloads.pool);
}

/* Each as its kind, its bytes, and its ratio or why it has none. It releases the results. */
static void assert_baselines(world *w, const char *expected) {
    st_results *results = &w->base.results;
    const char *found = "";
    for (int32_t i = 0; i < results->baselines.count; i++) {
        const st_baseline_row *row = &results->baselines.items[i];
        ck_assert(row->status != ST_STATUS_OK ||
                  (row->ratio_low <= row->ratio && row->ratio <= row->ratio_high));
        found = st_pool_format(
            &results->pool, "%s%s %d %s; ", found, row->kind, (int)row->planned_peak_bytes,
            row->status == ST_STATUS_OK ? st_pool_format(&results->pool, "%.2f", row->ratio)
                                        : st_row_status_names[row->status]);
    }
    ck_assert_str_eq(found, expected);
    st_results_release(results);
}

/* The winner is sqrt, at 120 ms. */
TEST_EACH(the_winner_is_set_against_plans_by_hand_and_larger_ones, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--budget 60B");
    for (int32_t i = 0; i < w.base.results.trials.count; i++) {
        const st_trial_row *row = &w.base.results.trials.items[i];
        ck_assert(isnan(row->step_ms) || row->planned_peak_bytes <= 60);
    }
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.08; microbatches 60 1.04; "
                         "no_budget 100 0.83; more_memory 76 0.87; ");
}

TEST_EACH(a_budget_that_does_not_bind_costs_nothing, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--budget 100B");
    assert_baselines(&w, "plain 100 1.00; every_block 52 1.30; no_budget 100 1.00; ");
}

TEST_EACH(nothing_runs_beyond_the_free_memory, SEARCHES) {
    world w = {.free_bytes = 80};
    tune(&w, iteration, "--budget 60B");
    ck_assert_int_eq(w.most_bytes_run, 76);
    ck_assert_double_eq_tol(w.base.results.baselines.items[3].predicted_ratio, 100.0 / 120, 1e-9);
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.08; microbatches 60 1.04; "
                         "no_budget 100 over_budget; more_memory 76 0.87; ");
}

/* Eight microbatches alone need 30 bytes. Every block in four takes 205 ms, and sqrt in eight 295.
 */
TEST_EACH(microbatches_get_checkpoints_too_if_they_must, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--budget 22B");
    ck_assert_int_eq(w.base.results.baselines.items[2].planned_peak_bytes, 22);
    ck_assert_double_eq_tol(w.base.results.baselines.items[2].step_ms, 405, 1e-6);
    st_results_release(&w.base.results);
}

/* The winner is balanced with 16 bytes swapped, at 108 ms; with a quarter more it takes 104.25. */
TEST_EACH(nobody_swaps_by_hand, SEARCHES) {
    world w = {.swaps = true};
    tune(&w, iteration, "--budget 60B");
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.20; microbatches 60 1.16; "
                         "no_budget 100 0.93; more_memory 75 0.97; ");
}

TEST_EACH(what_the_user_left_out_is_timed_but_neither_listed_nor_chosen, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--set checkpoint=sqrt");
    ck_assert(w.base.results.trials.count == 1 && w.base.results.trials.items[0].best);
    ck_assert_int_eq(w.base.results.baselines.items[0].trial, -1);
    assert_baselines(&w, "plain 100 0.83; every_block 52 1.08; no_budget 60 1.00; ");
}

TEST_EACH(the_next_step_of_a_budget_is_the_next_budget, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--budget 60B,100B");
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.08; microbatches 60 1.04; "
                         "no_budget 100 0.83; more_memory 100 0.83; "
                         "plain 100 1.00; every_block 52 1.30; no_budget 100 1.00; ");
}

/* Five microbatches would fit too, but do not divide the batch of 24. */
TEST_EACH(the_fewest_microbatches_need_be_no_power_of_two, SEARCHES) {
    world w = {0};
    tune(&w, iteration, "--budget 36B");
    ck_assert_ptr_nonnull(
        strstr(w.base.results.baselines.items[2].candidate, "\"microbatches\": 6"));
    st_results_release(&w.base.results);
}

/* Each as its budget, its microbatches and its status, with a star after the best. */
static void assert_microbatches(world *w, int search, const char *expected) {
    tune(w, search, "--set checkpoint=none --set mem_opt=0 --budget 40B,100B");
    st_results *results = &w->base.results;
    const char *found = "";
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        json_t *knobs = json_loads(row->candidate, 0, NULL);
        found = st_pool_format(&results->pool, "%s%d %d %s%s; ", found, (int)row->budget_bytes,
                               (int)st_json_integer_at(knobs, "microbatches"),
                               st_row_status_names[row->status], row->best ? "*" : "");
        json_decref(knobs);
    }
    ck_assert_str_eq(found, expected);
    st_results_release(results);
}

/* The last row is the inherited one. */
TEST_EACH(a_budget_that_needs_no_microbatches_only_inherits_them, SEARCHES) {
    assert_microbatches(&(world){0}, iteration,
                        "40 1 over_budget; 100 1 ok*; 40 2 over_budget; 40 3 over_budget; "
                        "40 4 ok*; 100 4 ok; ");
}

TEST(a_race_tries_fewer_microbatches_where_the_inherited_ones_lead) {
    assert_microbatches(&(world){.parts_are_faster = true}, ST_SEARCH_RACE,
                        "40 1 over_budget; 100 1 ok; 40 2 over_budget; 40 3 over_budget; "
                        "40 4 ok*; 100 4 duplicate; 100 2 ok; 100 4 ok*; ");
}

/* The plain plan is planned to fit, but takes 125 bytes. The winner is balanced, at 104 ms. */
TEST_EACH(a_budget_binds_if_the_plain_plan_outgrows_it_when_it_runs, SEARCHES) {
    world w = {.excess = 0.25};
    tune(&w, iteration, "--budget 100B");
    ck_assert_int_eq(w.base.results.baselines.items[3].measured_peak_bytes, 125);
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.25; microbatches 60 1.20; "
                         "no_budget 100 0.96; more_memory 100 0.96; ");
}

/* Balanced needs 76 bytes, and so fits only with the early updates that slow the leader down. */
TEST(a_plan_that_fits_only_with_a_second_knob_wins_and_its_baselines_warm_up_like_it) {
    world w = {.compiles = true};
    tune(&w, ST_SEARCH_RACE, "--budget 70B");
    for (int32_t i = 0; i < w.base.results.trials.count; i++)
        if (w.base.results.trials.items[i].best)
            ck_assert_double_eq_tol(w.base.results.trials.items[i].step_ms, 0.8 * 107, 0.01);
    assert_baselines(&w, "plain 100 over_budget; every_block 52 1.52; microbatches 60 1.46; "
                         "no_budget 90 0.96; more_memory 90 0.96; ");
}

#define MANY_CANDIDATES "--set mem_opt=0,1,2,3,4,5,6 --set microbatches=1,2,3,4,5,6,7,8 "

static const char *outcome_of(world *w, size_t budget) {
    json_t *curve = st_curve_to_json(&w->base.results);
    const char *name = st_pool_format(&w->base.results.pool, "%s",
                                      st_json_text_at(json_array_get(curve, budget), "outcome"));
    json_decref(curve);
    return name;
}

/* Each task takes a second, and there are 224 candidates. */
TEST_EACH(the_time_limit_ends_planning_that_finds_nothing, SEARCHES) {
    world w = {0};
    tune(&w, iteration, MANY_CANDIDATES "--budget 20B --time-limit 20s");
    ck_assert(w.base.results.cut_short && w.base.seconds == 20);
    ck_assert_str_eq(outcome_of(&w, 0), "not_measured");
    st_results_release(&w.base.results);
}

TEST_EACH(slow_planning_leaves_time_to_measure, SEARCHES) {
    world w = {0};
    tune(&w, iteration, MANY_CANDIDATES "--budget 60B,20B --time-limit 50s");
    ck_assert(w.base.results.cut_short && w.base.seconds <= 50);
    ck_assert_str_eq(outcome_of(&w, 0), "not_measured");
    ck_assert_str_eq(outcome_of(&w, 1), "found");
    for (int32_t i = 0; i < w.base.results.trials.count; i++)
        ck_assert(!w.base.results.trials.items[i].best ||
                  fabs(w.base.results.trials.items[i].step_ms - 120) < 1e-6);
    st_results_release(&w.base.results);
}
