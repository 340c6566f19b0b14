/* The tuner's stages, on made-up runners. */
#include "core/text/json.h"
#include "harness/protocol/failure.h"
#include "harness/protocol/protocol.h"
#include "harness/runner/answers.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

#include <math.h>

enum { NONE, BLOCK, SQRT, CANDIDATES, MAX_RANKS = 8, MIB = 1 << 20, STEPS = 3 };

typedef struct {
    /* The world. A second workload needs twice the memory of the first. */
    test_world base;
    bool has_second;
    const char *budget;
    int64_t free_bytes, peak_bytes[CANDIDATES];
    int program[CANDIDATES];
    double backward_ms[CANDIDATES];
    bool wrong[CANDIDATES];
    int faulty_task, fault_count; /* tasks from this number on, counted from 1, end so: */
    st_status fault;

    /* What happened. */
    int tasks, trials_by_rank[MAX_RANKS], references, data_checks;
    int reference_candidate;
} world;

static json_t *time_steps(const world *w, int index) {
    static const double hiccups[STEPS] = {100, 0, -1};
    json_t *times = json_array();
    for (int step = 0; step < STEPS; step++)
        times =
            st_json_append(times, json_pack("[ifi]", 5, w->backward_ms[index] + hiccups[step], 1));
    return times;
}

/* Each workload has gradients of its own. `balanced` saves nothing here. */
static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    world *w = (world *)base;
    double strategy = candidate->values[ST_KNOB_CHECKPOINT];
    int index = strategy == ST_CHECKPOINT_BLOCK  ? BLOCK
                : strategy == ST_CHECKPOINT_SQRT ? SQRT
                                                 : NONE;
    w->tasks++;
    if (w->tasks >= w->faulty_task && w->tasks < w->faulty_task + w->fault_count)
        return st_failure_reply(&(st_error){w->fault, "planted"});
    if (strcmp(kind, "open") == 0) {
        w->data_checks += task->checks_data;
        return st_json_merge(
            st_own_capabilities(),
            json_pack("{sI ss}", "free_bytes",
                      (json_int_t)w->free_bytes + (json_int_t)(base->ranks - 1 - rank) * MIB,
                      "workload", task->setup ? "second" : "first"));
    }
    if (strcmp(kind, "reference") == 0) {
        w->references++;
        w->reference_candidate = index;
        return json_pack("{so}", "fingerprint", test_fingerprint(task->setup));
    }
    if (strcmp(kind, "trial") == 0) {
        ck_assert(task->check || task->budget_bytes > 2 * w->peak_bytes[NONE]); /* a baseline */
        w->trials_by_rank[rank] += task->check != NULL;
        return json_pack("{so so}", "fingerprint", test_fingerprint(task->setup + w->wrong[index]),
                         "phase_ms", time_steps(w, index));
    }
    return json_pack("{s{sI} si}", "summary", "planned_peak_bytes",
                     (json_int_t)w->peak_bytes[index] << task->setup, "program", w->program[index]);
}

static world usual_world(int ranks) {
    return (world){{answer, .ranks = ranks},   .budget = "",
                   .free_bytes = 4000LL * MIB, .peak_bytes = {100 * MIB, 50 * MIB + 1, 60 * MIB},
                   .program = {11, 22, 33},    .backward_ms = {10, 14, 12}};
}

static st_status tune(world *w) {
    char line[512];
    snprintf(line, sizeof line,
             "tune model -o unused --search exhaustive --steps %d --set checkpoint=none,block,sqrt "
             "--set mem_opt=0 --set operator_fusion=true --set constant_folding=true --set "
             "graph_optimization=true "
             "--set optimizer_in_backward=false --set microbatches=1%s",
             STEPS, w->budget);
    st_workloads workloads = test_workloads(line);
    st_settings *settings = workloads.setups.items[0];
    if (w->has_second)
        ck_assert(ST_PUSH(&workloads.pool, &workloads.setups, settings) &&
                  ST_PUSH(&workloads.pool, &workloads.list, (st_workload_entry){settings, 1, 1}));
    st_status status = test_tune(&w->base, &workloads);
    st_pool_release(&workloads.pool);
    return status;
}

/* Checks each trial's status, with a star after the best, and releases the results. */
static void assert_statuses(world *w, const char *expected) {
    char found[512] = "", *end = found;
    for (int32_t id = 0; id < w->base.results.trials.count; id++) {
        const st_trial_row *trial = &w->base.results.trials.items[id];
        ck_assert_int_eq(trial->id, id); /* inherited plans come last */
        end = stpcpy(stpcpy(end, id ? " " : ""), st_row_status_names[trial->status]);
        end = stpcpy(end, trial->best ? "*" : "");
    }
    ck_assert_str_eq(found, expected);
    st_results_release(&w->base.results);
}

TEST_EACH(the_fastest_that_fits_wins_on_any_number_of_ranks, MAX_RANKS) {
    world w = usual_world(iteration + 1);
    w.budget = " --budget 75%";
    ck_assert_int_eq(tune(&w), ST_OK);
    const st_trial_row *trials = w.base.results.trials.items;
    ck_assert_int_eq(trials[SQRT].budget_bytes, 75 * MIB);
    ck_assert(trials[SQRT].step_ms == 18 && trials[SQRT].backward_ms == 12);
    ck_assert(trials[SQRT].step_ms_high == 118);
    /* A lone visit is no surer than a step: 1.96 deviations, by the median distance of 18 to 17. */
    ck_assert_double_eq_tol(trials[SQRT].step_ms_low, 18 * pow(17.0 / 18, 1.96 * 1.4826), 1e-9);
    ck_assert(isnan(trials[NONE].step_ms) && trials[NONE].rank == -1);
    ck_assert_int_eq(w.base.results.samples.count, 2 * STEPS);
    ck_assert_int_eq(w.trials_by_rank[0], w.base.ranks == 1 ? 2 : 1);
    ck_assert(w.references == ST_REFERENCE_RUNS && w.data_checks == 1);
    ck_assert_int_eq(w.reference_candidate, NONE); /* over the budget, but the device has room */
    assert_statuses(&w, "over_budget ok ok*");
}

TEST(ranks_on_one_host_share_its_memory_and_the_reference_fits_the_share) {
    world w = usual_world(4);
    w.free_bytes = 280 * MIB;
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_int_eq(w.base.results.trials.items[0].budget_bytes, 70 * MIB);
    ck_assert_int_eq(w.reference_candidate, BLOCK);
    assert_statuses(&w, "over_budget ok ok*");
}

TEST(a_program_is_measured_once) {
    world w = usual_world(1);
    w.program[SQRT] = w.program[BLOCK];
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert(w.trials_by_rank[0] == 2 && w.base.results.trials.items[SQRT].duplicate_of == BLOCK);
    assert_statuses(&w, "ok* ok duplicate");
}

TEST(a_wrong_plan_never_wins) {
    world w = usual_world(2);
    w.wrong[NONE] = true;
    ck_assert_int_eq(tune(&w), ST_OK);
    assert_statuses(&w, "wrong ok ok*");
}

TEST(if_nothing_fits_nothing_runs_and_the_smallest_budget_is_named) {
    world w = usual_world(2);
    w.budget = " --budget 50MiB";
    ck_assert_int_eq(tune(&w), ST_NO_FIT);
    ck_assert_ptr_nonnull(strstr(w.base.error.message, "the smallest needs 50.1 MiB"));
    ck_assert_int_eq(w.references, 0);
    assert_statuses(&w, "");
}

TEST(every_workload_and_budget_has_its_own_best) {
    world w = usual_world(3);
    w.has_second = true;
    w.budget = " --budget 100%,55MiB";
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert(w.references == 2 * ST_REFERENCE_RUNS && w.data_checks == 2);
    assert_statuses(&w, "ok* duplicate ok over_budget ok* over_budget "
                        "ok* ok ok over_budget over_budget over_budget ok");
}

/* One rank's tasks: open, size, three plans, the reference's plan, four references, the probe,
 * three trials.
 */
enum { FIRST_PLAN = 3, FIRST_REFERENCE = 7, FIRST_TRIAL = 12, TASKS = 14 };

TEST_EACH(a_crash_or_hang_in_any_task_costs_at_most_its_own_trial, 2 * TASKS) {
    world w = usual_world(1);
    bool hangs = iteration >= TASKS;
    w.faulty_task = iteration % TASKS + 1;
    w.fault_count = 1;
    w.fault = hangs ? ST_TIMED_OUT : ST_CRASHED;
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_int_eq(w.base.results.trials.count, CANDIDATES);
    for (int id = 0; id < CANDIDATES; id++) {
        bool hit = w.faulty_task == FIRST_PLAN + id || w.faulty_task == FIRST_TRIAL + id;
        st_row_status failure = hangs ? ST_STATUS_TIMEOUT : ST_STATUS_CRASHED;
        ck_assert_int_eq(w.base.results.trials.items[id].status, hit ? failure : ST_STATUS_OK);
    }
    st_results_release(&w.base.results);
}

TEST(a_reference_that_always_crashes_is_given_up) {
    world w = usual_world(1);
    w.faulty_task = FIRST_REFERENCE;
    w.fault_count = 1000;
    w.fault = ST_CRASHED;
    ck_assert_int_eq(tune(&w), ST_CRASHED);
    ck_assert_str_eq(w.base.error.message,
                     "computing the reference gradients failed 3 times, last on rank 0: planted");
}

TEST(bad_input_on_one_rank_ends_the_tuning_at_once) {
    world w = usual_world(3);
    w.faulty_task = 2;
    w.fault_count = 1;
    w.fault = ST_BAD_INPUT;
    ck_assert_int_eq(tune(&w), ST_BAD_INPUT);
    ck_assert_int_eq(w.tasks, 2);
}

TEST(after_one_trial_the_time_left_is_known) {
    world w = usual_world(1);
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_double_eq(w.base.promised_end, w.base.seconds);
    st_results_release(&w.base.results);
}

TEST(if_no_reference_fits_the_smallest_has_to_do) {
    world w = usual_world(1);
    w.free_bytes = 45 * MIB;
    w.budget = " --budget 1GiB";
    w.peak_bytes[SQRT] = 48 * MIB;
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_int_eq(w.reference_candidate, SQRT);
    assert_statuses(&w, "ok* ok ok");
}
