/* When the journal and the results file are written, and which of them is read. */
#include "results/store/recorder.h"

#include "core/base/clock.h"
#include "results/analysis/utilisation.h"
#include "results/store/file.h"
#include "results/store/hdf5_file.h"
#include "results/store/journal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEAST_REFRESH_SECONDS 1.0
#define WAIT_PER_SECOND_OF_WRITING 20.0

struct st_recorder {
    st_pool pool;
    st_results results;
    const char *path;
    st_journal journal;
    bool resumes;
    bool begun; /* until then nothing is written, so that an earlier run's journal survives */
    bool behind;
    bool torn; /* memory ran out in the middle of a trial, so the results must not be written */
    double next_refresh_seconds;
};

static bool is_same_run(const st_results *a, const st_results *b) {
    return strcmp(a->run.created, b->run.created) == 0 &&
           strcmp(a->run.command, b->run.command) == 0;
}

static bool is_ahead(const st_results *journal, const st_results *file) {
    return is_same_run(journal, file) && !file->complete &&
           (int64_t)journal->trials.count + journal->samples.count >
               (int64_t)file->trials.count + file->samples.count;
}

/* A journal of another run than the file's is the later: that run was started with --force. */
static st_status take_earlier_attempt(st_recorder *recorder, st_error *error) {
    st_results *journal = &recorder->results, file = {0};
    ST_TRY(st_journal_read(recorder->journal.path, journal, error));
    recorder->resumes = journal->trials.count > 0;
    st_error fault;
    st_status status =
        access(recorder->path, F_OK) == 0 ? st_results_read(recorder->path, &file, &fault) : ST_OK;
    if (status == ST_NO_MEMORY || (status != ST_OK && !recorder->resumes))
        return ST_FAIL(error, status, "cannot resume: %s", fault.message);
    if (file.trials.count > 0 &&
        (!recorder->resumes || (is_same_run(journal, &file) && !is_ahead(journal, &file)))) {
        st_results_release(journal);
        *journal = file;
        recorder->resumes = true;
        return ST_OK;
    }
    st_results_release(&file);
    if (!recorder->resumes)
        st_results_release(journal);
    return ST_OK;
}

static st_status check_path(const char *path, st_existing existing, st_error *error) {
    ST_TRY(st_file_check_writable(path, error));
    struct stat info;
    if (stat(path, &info) != 0)
        return ST_OK;
    if (!S_ISREG(info.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write results to %s: not a regular file", path);
    if (existing == ST_EXISTING_REFUSE)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s exists; choose another name, continue it with --resume, or overwrite it "
                       "with --force",
                       path);
    return ST_OK;
}

static st_status claim(st_recorder *recorder, const char *path, st_existing existing,
                       st_error *error) {
    const char *journal_path = st_pool_format(&recorder->pool, "%s", st_journal_path(path).text);
    recorder->path = st_pool_text(&recorder->pool, path, strlen(path));
    if (!journal_path || !recorder->path)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(check_path(path, existing, error));
    ST_TRY(st_journal_open(journal_path, &recorder->journal, error));
    st_status status = ST_OK;
    if (existing == ST_EXISTING_RESUME)
        status = take_earlier_attempt(recorder, error);
    if (existing == ST_EXISTING_REFUSE && recorder->journal.length > 0)
        status = ST_FAIL(error, ST_BAD_INPUT,
                         "%s exists, from a run that did not finish; choose another name, continue "
                         "it with --resume, or overwrite it with --force",
                         journal_path);
    if (status != ST_OK)
        st_journal_close(&recorder->journal, false);
    return status;
}

static void release(st_recorder *recorder) {
    st_results_release(&recorder->results);
    st_pool_release(&recorder->pool);
    free(recorder);
}

st_status st_recorder_create(const char *path, st_existing existing, st_recorder **recorder,
                             st_error *error) {
    st_recorder *made = calloc(1, sizeof *made);
    if (!made)
        return ST_OUT_OF_MEMORY(error);
    st_status status = claim(made, path, existing, error);
    if (status == ST_OK)
        *recorder = made;
    else
        release(made);
    return status;
}

void st_recorder_destroy(st_recorder *recorder) {
    if (!recorder)
        return;
    st_journal_close(&recorder->journal, recorder->results.complete);
    release(recorder);
}

bool st_recorder_resumes(const st_recorder *recorder) {
    return recorder->resumes;
}

st_results *st_recorder_results(st_recorder *recorder) {
    return &recorder->results;
}

static st_status write_file(st_recorder *recorder, st_error *error) {
    if (recorder->torn)
        return ST_OUT_OF_MEMORY(error);
    st_results_judge(&recorder->results);
    ST_TRY(st_results_write(&recorder->results, recorder->path, error));
    recorder->behind = false;
    return ST_OK;
}

/* The journal is started afresh from all that is known. Before that, the results file must hold as
 * much as the old journal does. */
static st_status begin(st_recorder *recorder, st_error *error) {
    recorder->results.complete = recorder->results.cut_short = false;
    if (recorder->resumes)
        ST_TRY(write_file(recorder, error));
    ST_TRY(st_journal_begin(&recorder->journal, &recorder->results, error));
    recorder->begun = recorder->behind = true;
    return ST_OK;
}

st_status st_recorder_add(st_recorder *recorder, const st_trial_record *record, bool ran,
                          st_error *error) {
    st_trial_record kept = *record;
    if (recorder->torn || !st_set_utilisation(&recorder->results, &kept.row))
        return ST_OUT_OF_MEMORY(error);
    st_status status = st_results_add_trial(&recorder->results, &kept, error);
    recorder->torn = status == ST_NO_MEMORY;
    ST_TRY(status);
    if (!recorder->begun)
        return ran ? begin(recorder, error) : ST_OK;
    kept.row = *st_results_find_trial(&recorder->results, record->row.id); /* with UTF-8 text */
    recorder->behind = true;
    return st_journal_append(&recorder->journal, &kept, ran, error);
}

st_status st_recorder_add_flow(st_recorder *recorder, const char *workload, const st_flow *flow,
                               st_error *error) {
    st_results *results = &recorder->results;
    ST_TRY(st_results_add_flow(results, workload, flow, error));
    if (!recorder->begun)
        return ST_OK;
    recorder->behind = true;
    return st_journal_append_flow(&recorder->journal,
                                  &results->flows.items[results->flows.count - 1], error);
}

st_status st_recorder_flush(st_recorder *recorder, st_error *error) {
    return recorder->behind ? write_file(recorder, error) : ST_OK;
}

st_status st_recorder_refresh(st_recorder *recorder, st_error *error) {
    double start = st_clock_seconds();
    if (!recorder->behind || start < recorder->next_refresh_seconds)
        return ST_OK;
    ST_TRY(write_file(recorder, error));
    double end = st_clock_seconds();
    recorder->next_refresh_seconds =
        end + fmax(LEAST_REFRESH_SECONDS, WAIT_PER_SECOND_OF_WRITING * (end - start));
    return ST_OK;
}

st_status st_recorder_finish(st_recorder *recorder, bool cut_short, st_error *error) {
    recorder->results.cut_short = cut_short;
    recorder->results.complete = true;
    st_status status = write_file(recorder, error);
    recorder->results.complete = status == ST_OK;
    return status;
}

st_status st_results_load(const char *path, st_results *results, st_error *error) {
    st_path beside = st_journal_path(path);
    const char *journal_path = beside.text;
    if (st_journal_recognize(path))
        return st_journal_read(path, results, error);
    if (access(path, F_OK) != 0 && st_journal_recognize(journal_path))
        return st_journal_read(journal_path, results, error);
    ST_TRY(st_results_read(path, results, error));
    if (results->complete || !st_journal_recognize(journal_path))
        return ST_OK;
    st_results journal = {0};
    st_status status = st_journal_read(journal_path, &journal, error);
    if (status == ST_OK && is_ahead(&journal, results)) {
        st_results_release(results);
        *results = journal;
        return ST_OK;
    }
    st_results_release(&journal);
    if (status != ST_NO_MEMORY) /* the file stands by itself, and the run may end at this moment */
        return ST_OK;
    st_results_release(results);
    return status;
}
