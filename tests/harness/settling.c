/* When a device counts as settled, for clocks that are made up. */
#include "harness/runner/trial/settling.h"
#include "harness/runner/trial/executor.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/reference_device.h"
#include "tests/support/test.h"

#include <math.h>

static double warm(int run) {
    (void)run;
    return 1980;
}

static double climbing(int run) {
    return fmin(1980, 345 + 100 * run); /* there from run 17 */
}

static double capped(int run) {
    return fmax(1500, 1980 - 60 * run); /* there from run 8 */
}

static double swinging(int run) {
    return run % 2 ? 1700 : 1980;
}

static double ever_faster(int run) {
    return 100 * pow(1.03, run);
}

static const struct {
    double (*mhz)(int run);
    double step_ms;
    int runs;
} cases[] = {
    {warm, 20, 5},          {warm, 400, 2},      {warm, 60e3, 1},       {warm, 0.001, 2000},
    {climbing, 20, 16 + 5}, {capped, 20, 8 + 5}, {swinging, 20, 1 + 5}, {ever_faster, 20, 75},
};

TEST_EACH(settling_ends_soon_after_the_clock_has_and_always_ends, ST_COUNT(cases)) {
    st_settling settling = {0};
    int runs = 0;
    for (bool settled = false; !settled; runs++)
        settled =
            st_settling_add(&settling, &(st_step_time){.phase_ms = {cases[iteration].step_ms},
                                                       .clock_mhz = cases[iteration].mhz(runs)});
    ck_assert_int_eq(runs, cases[iteration].runs);
}

TEST(without_a_clock_rate_the_times_decide) {
    static const double ms[] = {80, 70, 60, 50, 40, 40.1, 39.9};
    st_settling settling = {0};
    for (int i = 0; i < ST_COUNT(ms); i++)
        ck_assert(st_settling_add(&settling, &(st_step_time){.phase_ms = {ms[i]}}) ==
                  (i == ST_COUNT(ms) - 1));
}

/* A member whose own device is warm. It notes a letter for each meeting, rehearsal and run. */
static struct {
    char story[64];
    int runs;
} member;

enum { RUNS_OF_THE_OTHER = 4 };

static void note(char letter) {
    member.story[strlen(member.story)] = letter;
}

static st_status meet(const st_group *group, float *values, int64_t count, st_error *error) {
    (void)group, (void)count, (void)error;
    note('m');
    *values = (*values + (float)(member.runs < RUNS_OF_THE_OTHER)) / 2;
    return ST_OK;
}

static st_status rehearse(st_device *device, int32_t first, int32_t end, st_error *error) {
    (void)device, (void)first, (void)end, (void)error;
    note('R');
    return ST_OK;
}

static st_status finish(st_device *device, st_step_time *time, st_error *error) {
    (void)device, (void)error;
    note('r');
    member.runs++;
    *time = (st_step_time){.phase_ms = {ST_STEADY_MS}};
    return ST_OK;
}

TEST_EACH(members_meet_before_a_rehearsal_and_settle_until_the_last_has, 2) {
    bool is_like_a_gpu = iteration;
    st_error error;
    st_device *device = test_reference_device_create();
    st_device_functions functions = *device->functions;
    functions.finish = finish;
    functions.rehearse = is_like_a_gpu ? rehearse : NULL;
    device->functions = &functions;
    st_workload *workload = test_model("mlp:batch=2,inputs=3,width=4,layers=2");
    st_plan *plan = test_plan(workload, "checkpoint=none", ST_NO_BUDGET);
    st_execution execution = {device, workload, plan, .group = &(st_group){0, 2, .average = meet}};
    st_executor *executor = NULL;
    ASSERT_OK(st_executor_create(&execution, &executor, &error));
    ASSERT_OK(st_executor_rehearse(executor, &error));
    ASSERT_OK(st_executor_reset(executor, 0, &error));
    ASSERT_OK(st_executor_settle(executor, &error));
    ck_assert_str_eq(member.story, is_like_a_gpu ? "mRmrmrmrmrm" : "");
    st_executor_destroy(executor);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}
