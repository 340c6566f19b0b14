/* Trials by key, on a made-up runner whose every candidate is a program of its own. */
#include "core/text/json.h"
#include "harness/runner/answers.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

#define SEEDS                                                                                      \
    "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define PARTS                                                                                      \
    "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31,32"

/* 560 candidates by default, and so 1,146,880. */
#define HUGE_SPACE                                                                                 \
    "tune model -o unused --steps 1 --set compile=false,true --set solver_seed=" SEEDS             \
    " --set microbatches=" PARTS

typedef struct {
    test_world base;
    int plans, checks;
} world;

static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    (void)rank;
    world *w = (world *)base;
    if (strcmp(kind, "open") == 0)
        return st_json_merge(st_own_capabilities(),
                             json_pack("{si si}", "free_bytes", 1000, "batch", 32));
    w->plans += strcmp(kind, "plan") == 0 && task->budget_bytes > 0;
    w->checks += task->check != NULL;
    double ms =
        10 + candidate->values[ST_KNOB_CHECKPOINT] + candidate->values[ST_KNOB_MICROBATCHES];
    json_t *times = json_array();
    for (int64_t step = 0; step < st_json_integer_at(task->request, "steps"); step++)
        times = st_json_append(times, json_pack("[fii]", ms, 0, 0));
    return json_pack("{s{si sf} so so}", "summary", "planned_peak_bytes", 100, "predicted_ms", ms,
                     "fingerprint", test_fingerprint(0), "phase_ms", times);
}

static void tune(world *w, const char *command_line) {
    st_workloads workloads = test_workloads(command_line);
    w->base.answer = answer;
    w->base.ranks = 1;
    ck_assert_msg(test_tune(&w->base, &workloads) == ST_OK, "%s", w->base.error.message);
    st_pool_release(&workloads.pool);
}

/* The solver's candidates get a row without a request, where there is nothing to solve. So does
 * one that stands for all that the time limit left out. */
static int count_planned(const st_results *results) {
    int count = 0;
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        ck_assert(row->planned_peak_bytes >= 0 || strstr(row->message, "nothing to solve") ||
                  strcmp(row->message, ST_TIME_LIMIT_MESSAGE) == 0);
        count += row->planned_peak_bytes >= 0;
    }
    return count;
}

TEST(a_race_makes_only_the_trials_that_it_looks_at) {
    world w = {0};
    tune(&w, HUGE_SPACE);
    ck_assert_int_lt(w.base.results.trials.count, 1000);
    ck_assert_int_eq(count_planned(&w.base.results), w.plans);
    ck_assert(!w.base.results.cut_short);
    st_results_release(&w.base.results);
}

TEST(an_exhaustive_search_goes_wave_by_wave_and_resumes_where_it_stood) {
    world w = {0};
    tune(&w, HUGE_SPACE " --search exhaustive --time-limit 1000s");
    st_results *results = &w.base.results;
    int checks = w.checks, rows = results->trials.count;
    ck_assert(results->cut_short && rows > 400 && rows <= 1024 && checks > 400);
    ck_assert_int_eq(count_planned(results), w.plans);
    int64_t last_id = results->trials.items[rows - 1].id;
    const char *last =
        st_pool_format(&results->pool, "%s", results->trials.items[rows - 1].candidate);

    w.base.earlier = results;
    tune(&w, HUGE_SPACE " --search exhaustive --time-limit 4000s");
    int ran = 0;
    for (int32_t i = 0; i < results->trials.count; i++)
        ran += results->trials.items[i].rank >= 0;
    ck_assert(results->trials.count > rows && w.checks > checks);
    ck_assert_int_eq(ran, w.checks); /* so none ran twice */
    ck_assert_str_eq(st_results_find_trial(results, last_id)->candidate, last);
    st_results_release(results);
}

TEST(a_search_that_ends_just_in_time_is_not_cut_short) {
    world w = {0};
    tune(
        &w,
        "tune model -o unused --set checkpoint=none --set mem_opt=0 --search exhaustive --steps 1");
    double seconds = w.base.seconds;
    for (int missing = 0; missing < 2; missing++) {
        char line[256];
        snprintf(line, sizeof line,
                 "tune model -o unused --set checkpoint=none --set mem_opt=0 --search exhaustive "
                 "--steps 1 --time-limit %g",
                 seconds - missing);
        st_results_release(&w.base.results);
        tune(&w, line);
        ck_assert_int_eq(w.base.results.cut_short, missing);
    }
    st_results_release(&w.base.results);
}
