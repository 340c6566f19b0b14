/* The journal, and the recorder that keeps it and the results file. */
#include "results/store/journal.h"
#include "core/base/hash.h"
#include "results/store/hdf5_file.h"
#include "results/store/recorder.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static st_recorder *start_run(bool overwrite) {
    st_error error;
    st_recorder *recorder;
    ASSERT_OK(st_recorder_create("run.h5", overwrite, &recorder, &error));
    describe_run(st_recorder_results(recorder));
    return recorder;
}

static void add_trials(st_recorder *recorder, int first, int end) {
    st_error error;
    for (int id = first; id < end; id++) {
        st_trial_record record = measured_trial(id, 10 - id, 100);
        ASSERT_OK(st_recorder_add(recorder, &record, record.row.rank >= 0, &error));
    }
}

/* The journal of a run that stopped after three trials. */
static char *abandoned_journal(size_t *length) {
    enter_scratch_folder();
    st_recorder *recorder = start_run(false);
    add_trials(recorder, 0, 3);
    st_recorder_destroy(recorder);
    return read_whole_file("run.h5.journal", length);
}

static int count_trials(st_status (*read)(const char *, st_results *, st_error *),
                        const char *path) {
    st_error error;
    st_results results = {0};
    ASSERT_OK(read(path, &results, &error));
    int count = results.trials.count;
    ck_assert(results.samples.count == 2 * count && results.plans.count == count);
    ck_assert(count == 0 || results.trials.items[count - 1].step_ms == 11 - count);
    st_results_release(&results);
    return count;
}

TEST(a_journal_cut_or_damaged_at_any_byte_gives_the_trials_before_it) {
    size_t length;
    char *bytes = abandoned_journal(&length);
    int whole_lines = 0;
    for (size_t at = 0; at < length; at++) {
        int expected = whole_lines > 0 ? whole_lines - 1 : 0;
        write_whole_file("cut", bytes, at);
        ck_assert_int_eq(count_trials(st_journal_read, "cut"), expected);
        bytes[at] ^= 1;
        write_whole_file("damaged", bytes, length);
        bytes[at] ^= 1;
        ck_assert_int_eq(count_trials(st_journal_read, "damaged"), expected);
        whole_lines += bytes[at] == '\n';
    }
    ck_assert_int_eq(count_trials(st_results_load, "run.h5.journal"), 3);
    free(bytes);
}

TEST(a_journal_of_a_newer_format_is_refused) {
    st_error error;
    enter_scratch_folder();
    const char *header = "{\"format\":\"steptune-journal\",\"format_version\":2}";
    char line[128];
    snprintf(line, sizeof line, "%016" PRIx64 " %s\n", st_hash(0, header, strlen(header)), header);
    write_whole_file("new", line, strlen(line));
    st_results results = {0};
    ASSERT_FAILS(st_results_load("new", &results, &error), ST_BAD_INPUT, "format version 2");
}

TEST(a_full_disk_loses_no_trial_that_was_recorded) {
    st_error error;
    enter_scratch_folder();
    st_recorder *recorder = start_run(false);
    add_trials(recorder, 0, 1);
    ASSERT_OK(st_recorder_refresh(recorder, &error));
    add_trials(recorder, 1, 2);
    size_t before, after;
    free(read_whole_file("run.h5.journal", &before));
    st_trial_record record = measured_trial(2, 8, 100);
    limit_file_size((int64_t)before + 50);
    st_status finished = st_recorder_finish(recorder, false, &error);
    st_status added = st_recorder_add(recorder, &record, record.row.rank >= 0, &error);
    limit_file_size(-1);
    ck_assert_int_eq(finished, ST_FAILED);
    ASSERT_FAILS(added, ST_FAILED, "cannot write run.h5.journal");
    st_recorder_destroy(recorder);
    free(read_whole_file("run.h5.journal", &after));
    ck_assert_uint_eq(after, before);
    ck_assert_int_eq(count_trials(st_results_read, "run.h5"), 1);
    ck_assert_int_eq(count_trials(st_results_load, "run.h5"), 2);
    ck_assert_int_eq(count_files(), 2);
}

TEST(a_finished_run_leaves_only_the_results_file) {
    st_error error;
    enter_scratch_folder();
    st_recorder *recorder = start_run(false);
    add_trials(recorder, 0, 2);
    ASSERT_OK(st_recorder_finish(recorder, false, &error));
    st_recorder_destroy(recorder);
    ck_assert_int_eq(count_files(), 1);
    ck_assert_int_eq(count_trials(st_results_read, "run.h5"), 2);
    ASSERT_FAILS(st_recorder_create("run.h5", ST_EXISTING_REFUSE, &recorder, &error), ST_BAD_INPUT,
                 "--force");
    ck_assert_int_eq(count_files(), 1);
}

TEST(an_earlier_run_survives_until_a_trial_has_run) {
    st_error error;
    size_t length;
    free(abandoned_journal(&length));
    st_recorder *recorder;
    ASSERT_FAILS(st_recorder_create("run.h5", ST_EXISTING_REFUSE, &recorder, &error), ST_BAD_INPUT,
                 "did not finish");
    recorder = start_run(true);
    st_trial_record unrun = {.row = st_trial_row_blank()};
    unrun.row.id = 7;
    unrun.row.status = ST_STATUS_OVER_BUDGET;
    ASSERT_OK(st_recorder_add(recorder, &unrun, false, &error));
    ASSERT_OK(st_recorder_refresh(recorder, &error));
    ck_assert_int_eq(count_files(), 1);
    ck_assert_int_eq(count_trials(st_journal_read, "run.h5.journal"), 3);
    add_trials(recorder, 0, 1);
    st_recorder_destroy(recorder);
    st_results results = {0};
    ASSERT_OK(st_journal_read("run.h5.journal", &results, &error));
    ck_assert(results.trials.count == 2 && results.trials.items[1].id == 7);
    st_results_release(&results);
}

TEST(two_runs_cannot_share_an_output) {
    st_error error;
    enter_scratch_folder();
    st_recorder *first = start_run(false), *second;
    ASSERT_FAILS(st_recorder_create("run.h5", ST_EXISTING_OVERWRITE, &second, &error), ST_BAD_INPUT,
                 "another run");
    st_recorder_destroy(first);
    ck_assert_int_eq(count_files(), 0);
}
