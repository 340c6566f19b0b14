/* The tuner, on made-up runners and a virtual clock on which every task takes a second. */
#include "harness/tuner/tuner.h"
#include "tests/harness/ignoring.h"
#include "tests/support/test.h"

#include <math.h>

enum { NONE, BLOCK, SQRT, CANDIDATES, MAX_RANKS = 8, MIB = 1 << 20, STEPS = 3 };

typedef struct {
    /* The world. Each workload needs twice the memory of the one before. */
    int ranks, workloads, budget_count;
    st_budget budgets[2];
    int64_t free_bytes, peak_bytes[CANDIDATES];
    uint64_t program[CANDIDATES];
    double backward_ms[CANDIDATES];
    bool wrong[CANDIDATES];
    int faulty_task, fault_count; /* tasks from this number on, counted from 1, end so: */
    st_task_ending fault;
    st_status refusal;

    /* What happened. */
    st_space space;
    st_results results;
    int tasks, trials_by_rank[MAX_RANKS], references, data_checks;
    int reference_candidate;
    double seconds, promised_end;
    st_error error;
} world;

static world usual_world(int ranks) {
    return (world){.ranks = ranks,
                   .workloads = 1,
                   .budget_count = 1,
                   .free_bytes = 4000LL * MIB,
                   .peak_bytes = {100 * MIB, 50 * MIB + 1, 60 * MIB},
                   .program = {11, 22, 33},
                   .backward_ms = {10, 14, 12},
                   .refusal = ST_FAILED};
}

static int index_of(const world *w, const st_candidate *candidate) {
    int index = 0;
    if (candidate->values[ST_KNOB_CHECKPOINT] == 1) /* balanced saves nothing here */
        return NONE;
    while (index < CANDIDATES - 1 &&
           w->space.values[ST_KNOB_CHECKPOINT][index] != candidate->values[ST_KNOB_CHECKPOINT])
        index++;
    return index;
}

static st_status combine(json_t *const references[ST_REFERENCE_RUNS], double least_tolerance,
                         json_t **check, st_error *error) {
    (void)least_tolerance;
    (void)error;
    json_int_t first = json_integer_value(references[0]);
    for (int run = 0; run < ST_REFERENCE_RUNS; run++)
        ck_assert_int_eq(json_integer_value(references[run]), first + run);
    *check = json_integer(first / ST_REFERENCE_RUNS);
    return ST_OK;
}

static st_status collect(void *context, const st_trial_record *record, bool ran, st_error *error) {
    (void)ran;
    return st_results_add_trial(&((world *)context)->results, record, error);
}

/* `value` stands for the plan file or the reference. */
static void answer(world *w, int rank, const st_task *task, json_t *value, st_step_time *times,
                   st_task_outcome *outcome) {
    int index = index_of(w, &task->candidate);
    st_plan_reply plan = {.summary = {.planned_peak_bytes = w->peak_bytes[index] << task->setup,
                                      .persistent_bytes = 40 * MIB},
                          .program = w->program[index],
                          .file = value};
    if (task->kind == ST_TASK_OPEN) {
        w->data_checks += task->check_data;
        *outcome->opens = (st_open_reply){.device_name = "abacus",
                                          .libraries = "",
                                          .free_bytes = w->free_bytes + (w->ranks - 1 - rank) * MIB,
                                          .workload = task->setup ? "second" : "first"};
    } else if (task->kind == ST_TASK_PLAN) {
        outcome->plan = plan;
    } else if (task->kind == ST_TASK_REFERENCE) {
        w->references++;
        w->reference_candidate = index;
        outcome->reference = value;
    } else if (task->kind == ST_TASK_TRIAL) {
        ck_assert_int_eq(json_integer_value(task->trial.check), task->setup);
        w->trials_by_rank[rank]++;
        static const double hiccups[STEPS] = {100, 0, -1};
        for (int step = 0; step < STEPS; step++)
            times[step] = (st_step_time){.phase_ms = {5, w->backward_ms[index] + hiccups[step], 1}};
        *outcome->trials =
            (st_trial_reply){.verdict = w->wrong[index] ? ST_VERDICT_WRONG : ST_VERDICT_OK,
                             .plan = plan,
                             .times = times,
                             .time_count = w->wrong[index] ? 0 : task->trial.steps};
    }
}

static st_status perform(world *w, st_tuner *tuner, int rank, const st_task *task) {
    st_task_outcome outcome = {
        .ending = ST_TASK_DONE, .opens = &(st_open_reply){0}, .trials = &(st_trial_reply){0}};
    st_step_time times[STEPS];
    json_t *value = task->kind == ST_TASK_REFERENCE
                        ? json_integer(task->setup * ST_REFERENCE_RUNS + task->perturbation)
                        : json_object();
    w->tasks++;
    if (w->tasks >= w->faulty_task && w->tasks < w->faulty_task + w->fault_count) {
        outcome.ending = w->fault;
        st_error_set(&outcome.error, w->refusal, "planted");
    } else {
        answer(w, rank, task, value, times, &outcome);
    }
    st_status status = st_tuner_tell(tuner, rank, &outcome, w->seconds, &w->error);
    json_decref(value);
    return status;
}

/* All ranks ask, and a second later they answer, the last rank first. */
static st_status run_round(world *w, st_tuner *tuner) {
    int busy = 0;
    for (int rank = 0; rank < w->ranks; rank++)
        busy += st_tuner_ask(tuner, rank, w->seconds) != NULL;
    ck_assert_msg(busy > 0, "the tuner is stuck");
    st_tuner_progress progress = st_tuner_get_progress(tuner, w->seconds);
    if (progress.done == 1)
        w->promised_end = w->seconds + progress.seconds_left;
    w->seconds++;
    for (int rank = w->ranks - 1; rank >= 0; rank--)
        if (st_tuner_task_of(tuner, rank))
            ST_TRY(perform(w, tuner, rank, st_tuner_task_of(tuner, rank)));
    return ST_OK;
}

static st_status tune(world *w) {
    st_error error;
    ASSERT_OK(st_space_set(&w->space, "checkpoint=none,block,sqrt", &error));
    for (int knob = 0; knob < ST_KNOB_COUNT; knob++) {
        w->space.counts[knob] += knob != ST_KNOB_CHECKPOINT;
        w->space.values[knob][0] = st_candidate_default().values[knob];
    }
    st_tuned_workload workloads[] = {{0, 1, w->budgets, w->budget_count, &w->space},
                                     {1, 1, w->budgets, w->budget_count, &w->space}};
    int sharers[MAX_RANKS];
    for (int rank = 0; rank < w->ranks; rank++)
        sharers[rank] = w->ranks;
    st_tuner_options options = {.group_count = w->ranks,
                                .group_size = 1,
                                .search = ST_SEARCH_EXHAUSTIVE,
                                .max_loss_increase = NAN,
                                .sharers = sharers,
                                .workload_count = w->workloads,
                                .workloads = workloads,
                                .steps = STEPS,
                                .combine = combine,
                                .listener = {w, NULL, ignore_survey, collect, ignore_flow, NULL}};
    st_tuner *tuner;
    ASSERT_OK(st_tuner_create(&options, &tuner, &error));
    st_status status = ST_OK;
    while (status == ST_OK && !st_tuner_finished(tuner))
        status = run_round(w, tuner);
    st_tuner_destroy(tuner);
    st_results_judge(&w->results);
    return status;
}

/* Checks each trial's status, with a star after the best, and releases the results. */
static void assert_statuses(world *w, const char *expected) {
    char found[512] = "", *end = found;
    for (int32_t id = 0; id < w->results.trials.count; id++) {
        const st_trial_row *trial = &w->results.trials.items[id];
        ck_assert(trial->id == id || trial->duplicate_of >= 0); /* inherited plans come last */
        end = stpcpy(stpcpy(end, id ? " " : ""), st_row_status_names[trial->status]);
        end = stpcpy(end, trial->best ? "*" : "");
    }
    ck_assert_str_eq(found, expected);
    st_results_release(&w->results);
}

TEST_EACH(the_fastest_that_fits_wins_on_any_number_of_ranks, MAX_RANKS) {
    world w = usual_world(iteration + 1);
    w.budgets[0] = (st_budget){.kind = ST_BUDGET_PERCENT, .percent = 75};
    ck_assert_int_eq(tune(&w), ST_OK);
    const st_trial_row *trials = w.results.trials.items;
    ck_assert_int_eq(trials[SQRT].budget_bytes, 75 * MIB);
    ck_assert(trials[SQRT].step_ms == 18 && trials[SQRT].backward_ms == 12);
    ck_assert(trials[SQRT].step_ms_low == 17 && trials[SQRT].step_ms_high == 118);
    ck_assert(isnan(trials[NONE].step_ms) && trials[NONE].rank == -1);
    ck_assert_int_eq(w.results.samples.count, 2 * STEPS);
    ck_assert_int_eq(w.trials_by_rank[0], w.ranks == 1 ? 2 : 1);
    ck_assert(w.references == ST_REFERENCE_RUNS && w.data_checks == 1);
    ck_assert_int_eq(w.reference_candidate, NONE); /* over the budget, but the device has room */
    assert_statuses(&w, "over_budget ok ok*");
}

TEST(ranks_on_one_host_share_its_memory_and_the_reference_fits_the_share) {
    world w = usual_world(4);
    w.free_bytes = 280 * MIB;
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_int_eq(w.results.trials.items[0].budget_bytes, 70 * MIB);
    ck_assert_int_eq(w.reference_candidate, BLOCK);
    assert_statuses(&w, "over_budget ok ok*");
}

TEST(a_program_is_measured_once) {
    world w = usual_world(1);
    w.program[SQRT] = w.program[BLOCK];
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert(w.trials_by_rank[0] == 2 && w.results.trials.items[SQRT].duplicate_of == BLOCK);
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
    w.budgets[0] = (st_budget){.kind = ST_BUDGET_BYTES, .bytes = 50 * MIB};
    ck_assert_int_eq(tune(&w), ST_NO_FIT);
    ck_assert_ptr_nonnull(strstr(w.error.message, "the smallest needs 50.1 MiB"));
    ck_assert_int_eq(w.references, 0);
    assert_statuses(&w, "");
}

TEST(every_workload_and_budget_has_its_own_best) {
    world w = usual_world(3);
    w.workloads = w.budget_count = 2;
    w.budgets[0] = (st_budget){.kind = ST_BUDGET_PERCENT, .percent = 100};
    w.budgets[1] = (st_budget){.kind = ST_BUDGET_BYTES, .bytes = 55 * MIB};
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
    w.fault = hangs ? ST_TASK_TIMED_OUT : ST_TASK_CRASHED;
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_int_eq(w.results.trials.count, CANDIDATES);
    for (int id = 0; id < CANDIDATES; id++) {
        bool hit = w.faulty_task == FIRST_PLAN + id || w.faulty_task == FIRST_TRIAL + id;
        st_row_status failure = hangs ? ST_STATUS_TIMEOUT : ST_STATUS_CRASHED;
        ck_assert_int_eq(w.results.trials.items[id].status, hit ? failure : ST_STATUS_OK);
    }
    st_results_release(&w.results);
}

TEST(a_reference_that_always_crashes_is_given_up) {
    world w = usual_world(1);
    w.faulty_task = FIRST_REFERENCE;
    w.fault_count = 1000;
    w.fault = ST_TASK_CRASHED;
    ck_assert_int_eq(tune(&w), ST_FAILED);
    ck_assert_str_eq(w.error.message,
                     "computing the reference gradients failed 3 times, last on rank 0: planted");
}

TEST(bad_input_on_one_rank_ends_the_tuning_at_once) {
    world w = usual_world(3);
    w.faulty_task = 2;
    w.fault_count = 1;
    w.fault = ST_TASK_REFUSED;
    w.refusal = ST_BAD_INPUT;
    ck_assert_int_eq(tune(&w), ST_BAD_INPUT);
    ck_assert_int_eq(w.tasks, 2);
}

TEST(after_one_trial_the_time_left_is_known) {
    world w = usual_world(1);
    ck_assert_int_eq(tune(&w), ST_OK);
    ck_assert_double_eq(w.promised_end, w.seconds);
    st_results_release(&w.results);
}
