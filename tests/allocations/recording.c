/* Recording a run, resuming it and reading it back, without enough memory. */
#include "results/store/journal.h"
#include "tests/allocations/made_up.h"
#include "tests/allocations/sweep.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RESULTS, JOURNAL, FILES };
enum { TRIALS_PER_ATTEMPT = 2 };

static const char *const paths[FILES] = {"run.h5", "run.h5" ST_JOURNAL_ENDING};

/* How far an attempt gets. One that is killed leaves its last trial in the journal alone. */
typedef enum { NEVER_STARTED, KILLED, FINISHED } ending;

typedef struct {
    const char *name;
    ending earlier;
    st_existing existing;
} scenario;

typedef struct {
    const char *created;
    st_existing existing;
    ending ends;
    int32_t safe_trials; /* how many the recorder has said are on the disk */
    struct {
        char *bytes; /* NULL if there was no such file */
        size_t length;
    } before[FILES];
    st_results loaded;
} recording;

static st_status record_trials(recording *self, st_recorder *recorder, st_error *error) {
    st_results *results = st_recorder_results(recorder);
    int32_t first = results->trials.count;
    if (!st_recorder_resumes(recorder))
        ST_TRY(test_begin_run(results, self->created, error));
    ST_TRY(st_recorder_add_flow(recorder, first ? "resumed" : "net", &test_flow, error));
    for (int32_t id = first; id < first + TRIALS_PER_ATTEMPT; id++) {
        ST_TRY(st_recorder_flush(recorder, error));
        st_trial_record record = test_trial(id);
        ST_TRY(st_recorder_add(recorder, &record, true, error));
        self->safe_trials = id + 1;
    }
    return self->ends == FINISHED ? st_recorder_finish(recorder, false, error) : ST_OK;
}

static st_status record_run(void *context, st_error *error) {
    recording *self = context;
    st_recorder *recorder;
    self->safe_trials = 0;
    ST_TRY(st_recorder_create(paths[RESULTS], self->existing, &recorder, error));
    st_status status = record_trials(self, recorder, error);
    if (status != ST_OK) /* a run that fails saves what it can */
        st_recorder_flush(recorder, &(st_error){0});
    st_recorder_destroy(recorder);
    return status;
}

static bool exists(int file) {
    return access(paths[file], F_OK) == 0;
}

/* Makes the files of an earlier attempt, and keeps a copy of them. */
static void set_up(recording *self, ending earlier) {
    st_error error;
    enter_scratch_folder();
    if (earlier != NEVER_STARTED)
        ASSERT_OK(record_run(&(recording){.created = "yesterday", .ends = earlier}, &error));
    for (int file = 0; file < FILES; file++)
        if (exists(file))
            self->before[file].bytes = read_whole_file(paths[file], &self->before[file].length);
}

static void tear_down(recording *self) {
    for (int file = 0; file < FILES; file++)
        free(self->before[file].bytes);
}

static bool is_unchanged(const recording *self, int file) {
    if (!exists(file) || !self->before[file].bytes)
        return !exists(file) && !self->before[file].bytes;
    size_t length;
    char *bytes = read_whole_file(paths[file], &length);
    bool same =
        length == self->before[file].length && memcmp(bytes, self->before[file].bytes, length) == 0;
    free(bytes);
    return same;
}

/* Also expects that the file can be read, and that each trial has all its samples and its plan. */
static int32_t count_trials_in(int file, uint64_t *hash) {
    st_error error;
    st_results results = {0};
    if (!exists(file))
        return 0;
    test_expect(st_results_load(paths[file], &results, &error) == ST_OK, error.message);
    int32_t count = results.trials.count;
    test_expect(results.samples.count == count * TEST_SAMPLES_PER_TRIAL &&
                    results.plans.count == count,
                "a trial was stored in part");
    *hash += test_hash_results(&results);
    st_results_release(&results);
    return count;
}

/* Reading skips the knobs' own columns, which are for other programs. */
static uint64_t count_columns(void) {
    H5G_info_t group;
    hid_t file = H5Fopen(paths[RESULTS], H5F_ACC_RDONLY, H5P_DEFAULT);
    test_expect(H5Gget_info_by_name(file, "trials", &group, H5P_DEFAULT) >= 0, "it has no trials");
    H5Fclose(file);
    return group.nlinks;
}

static uint64_t check_files(void *context, st_status status) {
    recording *self = context;
    uint64_t hash = status == ST_OK ? count_columns() : 0;
    test_expect(count_files() == exists(RESULTS) + exists(JOURNAL), "a temporary file is left");
    int32_t in_results = count_trials_in(RESULTS, &hash);
    int32_t in_journal = count_trials_in(JOURNAL, &hash);
    bool resumes = self->existing == ST_EXISTING_RESUME;
    int32_t safe = self->safe_trials == 0 && resumes ? TRIALS_PER_ATTEMPT : self->safe_trials;
    test_expect(in_results >= safe || in_journal >= safe, "a trial is lost");
    if (self->safe_trials == 0)
        test_expect(is_unchanged(self, JOURNAL) && (resumes || is_unchanged(self, RESULTS)),
                    "an earlier run's files were given up for nothing");
    for (int file = 0; file < FILES; file++) {
        remove(paths[file]);
        if (self->before[file].bytes)
            write_whole_file(paths[file], self->before[file].bytes, self->before[file].length);
    }
    return hash;
}

static const scenario scenarios[] = {
    {"a new run", NEVER_STARTED, ST_EXISTING_REFUSE},
    {"overwriting a run that was killed", KILLED, ST_EXISTING_OVERWRITE},
    {"resuming a run that was killed", KILLED, ST_EXISTING_RESUME},
    {"resuming a finished run", FINISHED, ST_EXISTING_RESUME},
};

TEST_EACH(a_run_that_runs_out_of_memory_loses_no_trial_and_damages_no_file, ST_COUNT(scenarios)) {
    const scenario *chosen = &scenarios[iteration];
    recording self = {.created = "today", .existing = chosen->existing, .ends = FINISHED};
    set_up(&self, chosen->earlier);
    test_sweep(&(test_work){chosen->name, &self, record_run, .conclude = check_files});
    tear_down(&self);
}

static st_status load_run(void *context, st_error *error) {
    recording *self = context;
    return st_results_load(paths[RESULTS], &self->loaded, error);
}

static uint64_t conclude_loading(void *context, st_status status) {
    recording *self = context;
    if (status != ST_OK)
        return 0;
    test_expect(self->loaded.trials.count == TRIALS_PER_ATTEMPT, "a trial is missing");
    uint64_t hash = test_hash_results(&self->loaded);
    st_results_release(&self->loaded);
    return hash;
}

TEST(an_unfinished_run_is_read_back_whole_or_not_at_all) {
    recording self = {0};
    set_up(&self, KILLED);
    test_sweep(&(test_work){"reading a run back", &self, load_run, .conclude = conclude_loading});
    tear_down(&self);
}
