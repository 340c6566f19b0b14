/* The journal's lines: 16 hexadecimal digits of checksum, a space, JSON and a newline. */
#include "results/store/journal.h"

#include "core/base/hash.h"
#include "core/text/json.h"
#include "core/text/json_io.h"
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

/* Takes the object. NULL if that is, or when memory runs out. */
static const char *make_line(st_pool *pool, json_t *object) {
    st_pool scratch = {0};
    const char *json = st_json_print(&scratch, object, JSON_COMPACT);
    json_decref(object);
    const char *line =
        json ? st_pool_format(pool, "%s%s\n", checksum(json, strlen(json)).text, json) : NULL;
    st_pool_release(&scratch);
    return line;
}

static st_status write_line(st_journal *journal, const char *line, bool sync, st_error *error) {
    size_t length = strlen(line);
    bool written = st_file_write_all(journal->descriptor, line, length) &&
                   (!sync || fdatasync(journal->descriptor) == 0);
    int cause = errno;
    if (written) {
        journal->length += (int64_t)length;
        return ST_OK;
    }
    /* A torn line would hide all that is appended after it. */
    bool mended = ftruncate(journal->descriptor, journal->length) == 0;
    return ST_FAIL(error, ST_FAILED, "cannot write %s: %s%s", journal->path, strerror(cause),
                   mended ? "" : "; its last line is torn");
}

/* Takes the object, which is NULL if memory ran out. */
static st_status append_line(st_journal *journal, json_t *object, bool sync, st_error *error) {
    st_pool scratch = {0};
    const char *line = make_line(&scratch, object);
    st_status status = line ? write_line(journal, line, sync, error) : ST_OUT_OF_MEMORY(error);
    st_pool_release(&scratch);
    return status;
}

static json_t *rows_to_json(const st_table *table, const void *rows, int32_t count) {
    json_t *array = json_array();
    for (int32_t i = 0; i < count; i++) {
        const char *row = (const char *)rows + (size_t)i * table->row_size;
        array = st_json_append(array, st_row_to_stored_json(table, row));
    }
    return array;
}

static json_t *header_to_json(const st_results *results) {
    return json_pack("{sssisoso}", "format", FORMAT, "format_version", ST_RESULTS_FORMAT_VERSION,
                     "run", st_row_to_stored_json(&st_run_table, &results->run), "ranks",
                     rows_to_json(&st_rank_table, results->ranks.items, results->ranks.count));
}

static json_t *record_to_json(const st_trial_record *record) {
    return json_pack("{sososs?}", "trial", st_row_to_stored_json(&st_trial_table, &record->row),
                     "samples",
                     rows_to_json(&st_sample_table, record->samples, record->sample_count), "plan",
                     record->plan);
}

static json_t *flow_row_to_json(const st_flow_row *row) {
    return json_pack("{ssso}", "workload", row->workload, "flow", st_flow_to_json(&row->flow));
}

static int by_trial(const void *left, const void *right) {
    const st_sample_row *a = left, *b = right;
    return a->trial != b->trial ? (a->trial > b->trial ? 1 : -1) : (a->id > b->id ? 1 : -1);
}

static bool add_line(st_pool *pool, st_texts *lines, json_t *object) {
    const char *line = make_line(pool, object);
    return line && ST_PUSH(pool, lines, line);
}

/* Each trial is one line, with its samples and its plan. False when memory runs out. */
static bool list_lines(st_pool *pool, st_results *results, st_texts *lines) {
    st_results_judge(results);
    int32_t count = results->samples.count, first = 0;
    st_sample_row *samples = st_pool_copy(pool, results->samples.items, count, sizeof *samples);
    if (!samples || !st_results_index(results))
        return false;
    qsort(samples, (size_t)count, sizeof *samples, by_trial);
    bool ok = add_line(pool, lines, header_to_json(results));
    for (int32_t i = 0; ok && i < results->flows.count; i++)
        ok = add_line(pool, lines, flow_row_to_json(&results->flows.items[i]));
    for (int32_t i = 0; ok && i < results->trials.count; i++) {
        const st_trial_row *row = &results->trials.items[i];
        while (first < count && samples[first].trial < row->id)
            first++;
        st_trial_record record = {*row, samples + first, 0, st_results_find_plan(results, row->id)};
        for (; first < count && samples[first].trial == row->id; first++)
            record.sample_count++;
        ok = add_line(pool, lines, record_to_json(&record));
    }
    return ok;
}

static st_status replace_lines(st_journal *journal, const st_texts *lines, st_error *error) {
    if (ftruncate(journal->descriptor, 0) != 0)
        return ST_FAIL(error, ST_FAILED, "cannot write %s: %s", journal->path, strerror(errno));
    journal->length = 0;
    ST_TRY(write_line(journal, lines->items[0], true, error));
    st_file_sync_folder(journal->path);
    for (int32_t i = 1; i < lines->count; i++)
        ST_TRY(write_line(journal, lines->items[i], i + 1 == lines->count, error));
    return ST_OK;
}

/* All the lines are made first, so that a lack of memory leaves the old ones in place. */
st_status st_journal_begin(st_journal *journal, st_results *results, st_error *error) {
    st_pool scratch = {0};
    st_texts lines = {0};
    st_status status = list_lines(&scratch, results, &lines) ? replace_lines(journal, &lines, error)
                                                             : ST_OUT_OF_MEMORY(error);
    st_pool_release(&scratch);
    return status;
}

st_status st_journal_append(st_journal *journal, const st_trial_record *record, bool sync,
                            st_error *error) {
    return append_line(journal, record_to_json(record), sync, error);
}

st_status st_journal_append_flow(st_journal *journal, const st_flow_row *row, st_error *error) {
    return append_line(journal, flow_row_to_json(row), false, error);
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

static st_status read_line(const char *line, bool is_first, st_results *results, st_error *error) {
    json_t *entry;
    if (!st_json_parse(line + PREFIX_LENGTH, &entry))
        return ST_OUT_OF_MEMORY(error);
    st_pool scratch = {0};
    st_status status =
        is_first ? read_header(entry, results, error) : read_entry(entry, results, &scratch, error);
    st_pool_release(&scratch);
    json_decref(entry);
    return status;
}

static st_status read_lines(FILE *file, st_results *results, st_error *error) {
    char *line = NULL;
    size_t capacity = 0;
    st_status status = ST_OK;
    for (int64_t number = 1; status == ST_OK; number++) {
        ssize_t length = getline(&line, &capacity, file);
        if (length < 0 && !feof(file) && errno == ENOMEM) /* it is not the end, nor a torn line */
            status = ST_OUT_OF_MEMORY(error);
        if (!is_whole(line, length))
            break;
        status = read_line(line, number == 1, results, error);
        if (status != ST_OK)
            st_error_locate(error, "line %" PRId64, number);
    }
    free(line);
    return status == ST_OK && ferror(file) ? ST_FAIL(error, ST_FAILED, "%s", strerror(errno))
                                           : status;
}

st_status st_journal_read(const char *path, st_results *results, st_error *error) {
    FILE *file = fopen(path, "re");
    if (!file && errno == ENOMEM)
        return ST_OUT_OF_MEMORY(error);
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
