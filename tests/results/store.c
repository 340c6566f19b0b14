/* Picking the best trials, and the results file. */
#include "core/base/hash.h"
#include "results/analysis/overview.h"
#include "results/store/hdf5_file.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>

static bool beats(const st_trial_row *a, const st_trial_row *b) {
    return a->status == ST_STATUS_OK && a->budget_bytes == b->budget_bytes &&
           a->step_ms < b->step_ms;
}

TEST_EACH(best_and_pareto_agree_with_comparing_all_pairs, 5) {
    enum { COUNT = 60 };
    st_error error;
    st_results results = {0};
    for (int id = COUNT - 1; id >= 0; id--) {
        uint64_t bits = st_hash_integer((uint64_t)iteration, id);
        st_trial_record record = measured_trial(id, (double)(bits >> 20), (int64_t)(bits % 17));
        record.row.budget_bytes = id % 3;
        record.row.status = id % 4 ? ST_STATUS_OK : ST_STATUS_WRONG;
        ASSERT_OK(st_results_add_trial(&results, &record, &error));
    }
    st_results_judge(&results);
    for (int id = 0; id < COUNT; id++) {
        const st_trial_row *trial = &results.trials.items[id];
        bool best = trial->status == ST_STATUS_OK, pareto = best;
        for (const st_trial_row *other = trial - id; other < trial - id + COUNT; other++) {
            best &= !beats(other, trial);
            pareto &= !beats(other, trial) || other->planned_peak_bytes > trial->planned_peak_bytes;
        }
        ck_assert(trial->id == id && trial->best == best && trial->pareto == pareto);
    }
    st_results_release(&results);
}

static void write_example(st_results *results, int trial_count) {
    st_error error;
    describe_run(results);
    for (int id = 0; id < trial_count; id++) {
        st_trial_record record = measured_trial(id, 10.0 / (id + 3), 100 + id);
        ASSERT_OK(st_results_add_trial(results, &record, &error));
    }
    st_baseline_row baseline = {.workload = "net", .kind = "plain", .trial = -1, .ratio = 1.25};
    if (trial_count > 0)
        ASSERT_OK(st_results_add_baseline(results, &baseline, &error));
    st_results_judge(results);
    ASSERT_OK(st_results_write(results, "run.h5", &error));
}

TEST(the_file_gives_back_what_was_written) {
    st_error error;
    enter_scratch_folder();
    st_results written = {.complete = true}, read = {0};
    write_example(&written, 3);
    ASSERT_OK(st_results_read("run.h5", &read, &error));
    json_t *expected = st_results_to_json(&written), *found = st_results_to_json(&read);
    ck_assert(json_equal(expected, found));
    ck_assert(read.trials.items[2].best && isnan(read.trials.items[2].loss));
    ck_assert_int_eq(read.trials.items[2].measured_peak_bytes, -1);
    ck_assert(read.baselines.count == 1 && read.baselines.items->ratio == 1.25);
    ck_assert_int_eq(read.samples.count, 6);
    ck_assert(read.samples.items[4].trial == 2 && read.samples.items[4].backward_ms == 1.0 / 3);
    ck_assert_str_eq(read.ranks.items[0].host, "n\\xff-é");
    ck_assert_str_eq(read.run.command, "steptune tune net");
    ck_assert_str_eq(st_results_find_plan(&read, 1), "{\"order\":[1]}");
    json_decref(expected);
    json_decref(found);
    st_results_release(&written);
    st_results_release(&read);
}

TEST(results_without_trials_can_be_written_and_read) {
    st_error error;
    enter_scratch_folder();
    st_results written = {0}, read = {0};
    write_example(&written, 0);
    ASSERT_OK(st_results_read("run.h5", &read, &error));
    ck_assert(read.trials.count == 0 && read.ranks.count == 1 && !read.complete);
    st_results_release(&written);
    st_results_release(&read);
}

TEST(a_truncated_file_is_refused_wherever_it_ends) {
    st_error error;
    enter_scratch_folder();
    st_results written = {0}, read = {0};
    write_example(&written, 3);
    size_t length;
    char *bytes = read_whole_file("run.h5", &length);
    for (size_t missing = 1; missing + 8 < length; missing += 997) {
        write_whole_file("cut.h5", bytes, length - missing);
        ASSERT_FAILS(st_results_read("cut.h5", &read, &error), ST_BAD_INPUT,
                     "cut.h5: the HDF5 file is truncated");
    }
    free(bytes);
    st_results_release(&written);
}
