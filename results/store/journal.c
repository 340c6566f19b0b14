/* The journal's lines: 16 hexadecimal digits of checksum, a space, JSON and a newline. */
#include "results/store/journal.h"

#include "core/base/hash.h"
#include "results/columns.h"
#include "results/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT "steptune-journal"

enum { PREFIX_LENGTH = 17 };

typedef struct {
    char text[PREFIX_LENGTH + 1];
} line_prefix;

static line_prefix checksum(const char *json, size_t length) {
    line_prefix prefix;
    snprintf(prefix.text, sizeof prefix.text, "%016" PRIx64 " ", st_hash(0, json, length));
    return prefix;
}

st_path st_journal_path(const char *results_path) {
    st_path path;
    char target[PATH_MAX];
    struct stat about;
    snprintf(path.text, sizeof path.text, "%s" ST_JOURNAL_ENDING, results_path);
    if (lstat(results_path, &about) == 0 && S_ISLNK(about.st_mode) &&
        access(path.text, F_OK) != 0 && st_file_target(results_path, target))
        snprintf(path.text, sizeof path.text, "%s" ST_JOURNAL_ENDING, target);
    return path;
}

st_status st_journal_open(const char *path, st_journal *journal, st_error *error) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    /* Some cluster file systems have no locks; there the run goes on without. A file that has lost
     * its name belonged to a run that has just ended. */
    bool busy = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    struct stat info;
    if (busy || fstat(descriptor, &info) != 0 || info.st_nlink == 0) {
        close(descriptor);
        return ST_FAIL(error, ST_BAD_INPUT, "another run is writing %s; choose another output",
                       path);
    }
    *journal = (st_journal){path, descriptor, info.st_size};
    return ST_OK;
}

void st_journal_close(st_journal *journal, bool remove) {
    if (remove || journal->length == 0)
        unlink(journal->path);
    close(journal->descriptor);
}

/* Takes the object, which is NULL if memory ran out. */
static st_status append_line(st_journal *journal, json_t *object, bool sync, st_error *error) {
    char *json = json_dumps(object, JSON_COMPACT), *line = NULL;
    json_decref(object);
    int length = json ? asprintf(&line, "%s%s\n", checksum(json, strlen(json)).text, json) : -1;
    free(json);
    if (length < 0)
        return ST_OUT_OF_MEMORY(error);
    bool written = st_file_write_all(journal->descriptor, line, (size_t)length) &&
                   (!sync || fdatasync(journal->descriptor) == 0);
    int cause = errno;
    free(line);
    if (written) {
        journal->length += length;
        return ST_OK;
    }
    /* A torn line would hide all that is appended after it. */
    bool mended = ftruncate(journal->descriptor, journal->length) == 0;
    return ST_FAIL(error, ST_FAILED, "cannot write %s: %s%s", journal->path, strerror(cause),
                   mended ? "" : "; its last line is torn");
}

static json_t *rows_to_json(const st_table *table, const void *rows, int32_t count) {
    json_t *array = json_array();
    for (int32_t i = 0; i < count; i++) {
        const char *row = (const char *)rows + (size_t)i * table->row_size;
        if (json_array_append_new(array, st_row_to_stored_json(table, row)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static int by_trial(const void *left, const void *right) {
    const st_sample_row *a = left, *b = right;
    return a->trial != b->trial ? (a->trial > b->trial ? 1 : -1) : (a->id > b->id ? 1 : -1);
}

/* Each trial is one line, with its samples and its plan. */
static st_status append_trials(st_journal *journal, st_results *results, st_error *error) {
    st_results_judge(results);
    st_pool scratch = {0};
    int32_t count = results->samples.count, first = 0;
    st_sample_row *samples = st_pool_copy(&scratch, results->samples.items, count, sizeof *samples);
    st_status status = samples && st_results_index(results) ? ST_OK : ST_OUT_OF_MEMORY(error);
    if (samples)
        qsort(samples, (size_t)count, sizeof *samples, by_trial);
    for (int32_t i = 0; status == ST_OK && i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        while (first < count && samples[first].trial < row->id)
            first++;
        st_trial_record record = {*row, samples + first, 0, st_results_find_plan(results, row->id)};
        for (; first < count && samples[first].trial == row->id; first++)
            record.sample_count++;
        status = st_journal_append(journal, &record, i + 1 == results->trials.count, error);
    }
    st_pool_release(&scratch);
    return status;
}

st_status st_journal_begin(st_journal *journal, st_results *results, st_error *error) {
    if (ftruncate(journal->descriptor, 0) != 0)
        return ST_FAIL(error, ST_FAILED, "cannot write %s: %s", journal->path, strerror(errno));
    journal->length = 0;
    json_t *header =
        json_pack("{sssisoso}", "format", FORMAT, "format_version", ST_RESULTS_FORMAT_VERSION,
                  "run", st_row_to_stored_json(&st_run_table, &results->run), "ranks",
                  rows_to_json(&st_rank_table, results->ranks.items, results->ranks.count));
    ST_TRY(append_line(journal, header, true, error));
    st_file_sync_folder(journal->path);
    for (int32_t i = 0; i < results->flows.count; i++)
        ST_TRY(st_journal_append_flow(journal, &results->flows.items[i], error));
    return append_trials(journal, results, error);
}

st_status st_journal_append(st_journal *journal, const st_trial_record *record, bool sync,
                            st_error *error) {
    json_t *entry =
        json_pack("{sososs?}", "trial", st_row_to_stored_json(&st_trial_table, &record->row),
                  "samples", rows_to_json(&st_sample_table, record->samples, record->sample_count),
                  "plan", record->plan);
    return append_line(journal, entry, sync, error);
}

st_status st_journal_append_flow(st_journal *journal, const st_flow_row *row, st_error *error) {
    json_t *entry =
        json_pack("{ssso}", "workload", row->workload, "flow", st_flow_to_json(&row->flow));
    return append_line(journal, entry, false, error);
}

#define OPENING "{\"format\":\"" FORMAT "\""

enum { START_LENGTH = PREFIX_LENGTH + sizeof OPENING - 1 };

/* Returns how many bytes there are; the rest are zeros. */
static ssize_t read_start(const char *path, char start[START_LENGTH + 1]) {
    memset(start, 0, START_LENGTH + 1);
    struct stat about;
    bool is_regular = stat(path, &about) == 0 && S_ISREG(about.st_mode);
    int descriptor = is_regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return -1;
    ssize_t length = pread(descriptor, start, START_LENGTH, 0);
    close(descriptor);
    return length;
}

bool st_journal_recognize(const char *path) {
    char start[START_LENGTH + 1];
    read_start(path, start);
    return strcmp(start + PREFIX_LENGTH, OPENING) == 0;
}

bool st_journal_is_begun(const char *path) {
    static const char zeros[START_LENGTH];
    char start[START_LENGTH + 1];
    ssize_t length = read_start(path, start);
    size_t digits = strspn(start, "0123456789abcdef");
    return st_journal_recognize(path) || memcmp(start, zeros, sizeof zeros) == 0 ||
           (length < START_LENGTH && (digits == (size_t)length || digits == PREFIX_LENGTH - 1));
}

static st_status read_header(const json_t *header, st_results *results, st_error *error) {
    json_int_t version = json_integer_value(json_object_get(header, "format_version"));
    if (version < 1 || version > ST_RESULTS_FORMAT_VERSION)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "the journal has format version %lld, and this steptune reads up to "
                       "version %d; use a newer release",
                       version, ST_RESULTS_FORMAT_VERSION);
    ST_TRY(st_row_from_json(&st_run_table, json_object_get(header, "run"), &results->run,
                            &results->pool, error));
    const json_t *ranks = json_object_get(header, "ranks");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        st_rank_row rank;
        ST_TRY(st_row_from_json(&st_rank_table, json_array_get(ranks, i), &rank, &results->pool,
                                error));
        ST_TRY(st_results_add_rank(results, &rank, error));
    }
    return ST_OK;
}

static st_status read_trial(const json_t *entry, st_results *results, st_pool *scratch,
                            st_error *error) {
    const json_t *stored = json_object_get(entry, "samples");
    int32_t count = (int32_t)json_array_size(stored);
    st_sample_row *samples = ST_NEW(scratch, st_sample_row, count);
    if (!samples)
        return ST_OUT_OF_MEMORY(error);
    for (int32_t i = 0; i < count; i++)
        ST_TRY(st_row_from_json(&st_sample_table, json_array_get(stored, (size_t)i), &samples[i],
                                scratch, error));
    st_trial_record record = {.samples = samples,
                              .sample_count = count,
                              .plan = json_string_value(json_object_get(entry, "plan"))};
    ST_TRY(st_row_from_json(&st_trial_table, json_object_get(entry, "trial"), &record.row, scratch,
                            error));
    return st_results_add_trial(results, &record, error);
}

static st_status read_entry(const json_t *entry, st_results *results, st_pool *scratch,
                            st_error *error) {
    if (!json_object_get(entry, "flow"))
        return read_trial(entry, results, scratch, error);
    st_flow flow;
    ST_TRY(st_flow_from_json(scratch, json_object_get(entry, "flow"), &flow, error));
    return st_results_add_flow(results, json_string_value(json_object_get(entry, "workload")),
                               &flow, error);
}

static bool is_whole(const char *line, ssize_t length) {
    if (length <= PREFIX_LENGTH || line[length - 1] != '\n')
        return false;
    line_prefix expected = checksum(line + PREFIX_LENGTH, (size_t)length - PREFIX_LENGTH - 1);
    return memcmp(line, expected.text, PREFIX_LENGTH) == 0;
}

static st_status read_lines(FILE *file, st_results *results, st_error *error) {
    char *line = NULL;
    size_t capacity = 0;
    st_status status = ST_OK;
    for (int64_t number = 1; status == ST_OK; number++) {
        ssize_t length = getline(&line, &capacity, file);
        if (!is_whole(line, length))
            break;
        json_t *entry = json_loads(line + PREFIX_LENGTH, 0, NULL);
        st_pool scratch = {0};
        status = number == 1 ? read_header(entry, results, error)
                             : read_entry(entry, results, &scratch, error);
        st_pool_release(&scratch);
        json_decref(entry);
        if (status != ST_OK)
            st_error_locate(error, "line %" PRId64, number);
    }
    free(line);
    return ferror(file) ? ST_FAIL(error, ST_FAILED, "%s", strerror(errno)) : status;
}

st_status st_journal_read(const char *path, st_results *results, st_error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return ST_FAIL(error, ST_BAD_INPUT, "%s: %s", path, strerror(errno));
    st_row_clear(&st_run_table, &results->run);
    st_status status = read_lines(file, results, error);
    fclose(file);
    if (status != ST_OK) {
        st_results_release(results);
        st_error_locate(error, "%s", path);
        return status;
    }
    st_results_judge(results);
    return ST_OK;
}
