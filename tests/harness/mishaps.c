/* Seeded searches in which any visit may fail, with several budgets, sizes and ranks, cut short at
 * any moment and resumed. Whatever happens, they end, and their results agree with themselves. */
#include "core/random.h"
#include "core/text/json.h"
#include "harness/protocol/failure.h"
#include "harness/runner/answers.h"
#include "tests/harness/made_up.h"
#include "tests/support/test.h"

#include <math.h>

enum { SEEDS = 70 };

typedef struct {
    test_world base;
    uint64_t key, draws;
    double failures, noise;
} world;

static double uniform(world *w) {
    return st_random_uniform(w->key, w->draws++);
}

static json_t *answer(test_world *base, int rank, const st_task *task, const char *kind,
                      const st_candidate *candidate) {
    (void)rank;
    world *w = (world *)base;
    if (strcmp(kind, "open") == 0)
        return st_json_merge(
            st_own_capabilities(),
            json_pack("{si si}", "free_bytes", 110 * base->ranks, "batch", 4 << task->setup));
    const double *values = candidate->values;
    int program = (int)(values[ST_KNOB_CHECKPOINT] + 5 * values[ST_KNOB_OPTIMIZER_IN_BACKWARD] +
                        10 * values[ST_KNOB_MICROBATCHES]);
    double ms = 10 + 5 * st_random_uniform(w->key + 1, (uint64_t)program);
    double bytes = 20 + (80 - 12 * values[ST_KNOB_CHECKPOINT]) * (1 + task->setup) /
                            values[ST_KNOB_MICROBATCHES];
    json_t *times = json_array();
    for (int64_t step = 0; step < st_json_integer_at(task->request, "steps"); step++)
        times = st_json_append(times, json_pack("[fii]", ms * (1 + w->noise * uniform(w)), 0, 0));
    json_t *reply = json_pack("{s{si sf} si so so}", "summary", "planned_peak_bytes", (int)bytes,
                              "predicted_ms", 12.0, "program", program, "fingerprint",
                              test_fingerprint(0), "phase_ms", times);
    if (strcmp(kind, "trial") != 0 || uniform(w) >= w->failures)
        return reply;
    json_decref(reply);
    return st_failure_reply(&(st_error){ST_CRASHED, "planted"});
}

static void assert_sound(const st_results *results) {
    for (int32_t i = 0; i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        if (row->status != ST_STATUS_OK)
            continue;
        ck_assert(row->step_ms_low <= row->step_ms && row->step_ms <= row->step_ms_high);
        ck_assert(row->step_ms > 1 && row->step_ms < 100);
        ck_assert(row->planned_peak_bytes <= row->budget_bytes && !(row->best && row->tied));
    }
    for (int32_t i = 0; i < results->baselines.count; i++) {
        const st_baseline_row *row = &results->baselines.items[i];
        ck_assert(row->status == ST_STATUS_OK
                      ? row->ratio_low <= row->ratio && row->ratio <= row->ratio_high &&
                            isfinite(row->ratio_high)
                      : isnan(row->ratio) && *row->message);
        ck_assert(row->trial < 0 || st_results_find_trial(results, row->trial));
    }
}

static void tune(world *w, const char *options, double limit_seconds) {
    st_pool pool = {0};
    st_workloads workloads = test_workloads(
        st_pool_format(&pool, "tune model -o unused %s --time-limit %g", options, limit_seconds));
    ck_assert_msg(test_tune(&w->base, &workloads) == ST_OK, "%s", w->base.error.message);
    assert_sound(&w->base.results);
    st_pool_release(&workloads.pool);
    st_pool_release(&pool);
}

TEST_EACH(a_search_ends_soundly_whatever_fails_and_whenever_it_is_cut_short, SEEDS) {
    static const char *const options[] = {"--budget 70B",
                                          "--budget 50B,100B,75B",
                                          "--budget 60B --objective memory",
                                          "--budget 80B --objective throughput --dim batch=4,8",
                                          "--budget 70B --set checkpoint=sqrt",
                                          "--budget 50B,70B --search exhaustive --set mem_opt=0",
                                          "--budget 70B --steps 3 --warmup 0"};
    world w = {{answer, .ranks = 1 + iteration % 5}, .key = st_random_key(3, (uint64_t)iteration)};
    w.failures = pow(uniform(&w), 3) / 2;
    w.noise = pow(uniform(&w), 3);
    tune(&w, options[iteration % ST_COUNT(options)], 1 + 300 * pow(uniform(&w), 2));
    w.base.earlier = &w.base.results;
    if (w.base.results.cut_short)
        tune(&w, options[iteration % ST_COUNT(options)], 1e6);
    ck_assert(!w.base.results.cut_short);
    for (int32_t i = 0; i < w.base.results.trials.count; i++) {
        const st_trial_row *row = &w.base.results.trials.items[i];
        ck_assert_msg(strcmp(row->message, ST_TIME_LIMIT_MESSAGE) != 0, "trial %d is left over",
                      (int)row->id);
    }
    st_results_release(&w.base.results);
}
