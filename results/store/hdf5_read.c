/* Reads the results file, trusting nothing in it. */
#include "core/text/utf8.h"
#include "results/columns.h"
#include "results/store/hdf5_file.h"
#include "results/store/hdf5_flow.h"

#include <errno.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ROWS = 100 * 1000 * 1000 };

typedef struct {
    hid_t file, text_type;
    st_results *results;
} reader;

static st_status damaged(const char *group, const char *name, st_error *error) {
    return ST_FAIL(error, ST_BAD_INPUT, "the file is damaged: cannot read /%s/%s", group, name);
}

/* Takes the handle of a dataspace. Negative if it is invalid. */
static int64_t count_elements(hid_t space) {
    hssize_t count = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    return count;
}

static bool read_attribute(const reader *in, const char *name, hid_t type, void *value) {
    hid_t attribute = H5Aopen(in->file, name, H5P_DEFAULT);
    bool read =
        count_elements(H5Aget_space(attribute)) == 1 && H5Aread(attribute, type, value) >= 0;
    H5Aclose(attribute);
    return read;
}

static bool read_dataset(hid_t group, const char *name, hid_t type, int64_t count, void *values) {
    hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
    bool read = count_elements(H5Dget_space(dataset)) == count &&
                H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0;
    H5Dclose(dataset);
    return read;
}

static bool is_ours(const reader *in) {
    char *format = NULL;
    bool ours = read_attribute(in, "format", in->text_type, &format) && format &&
                strcmp(format, "steptune") == 0;
    H5free_memory(format);
    return ours;
}

static st_status check_format(const reader *in, st_error *error) {
    int64_t version = 0;
    if (!is_ours(in))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "not a steptune results file: it is HDF5, but its \"format\" attribute is "
                       "not \"steptune\"");
    if (!read_attribute(in, "format_version", H5T_NATIVE_INT64, &version) || version < 1)
        return ST_FAIL(error, ST_BAD_INPUT, "the file is damaged: it has no format version");
    if (version > ST_RESULTS_FORMAT_VERSION)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "format version %" PRId64 " is newer than this steptune, which reads up to "
                       "version %d; use a newer release",
                       version, ST_RESULTS_FORMAT_VERSION);
    return ST_OK;
}

static st_status read_attributes(const reader *in, st_error *error) {
    st_results *results = in->results;
    int64_t complete = 0;
    results->complete = read_attribute(in, "complete", H5T_NATIVE_INT64, &complete) && complete;
    st_row_clear(&st_run_table, &results->run);
    st_status status = ST_OK;
    for (int i = 0; i < st_run_table.column_count && status == ST_OK; i++) {
        const st_column *column = &st_run_table.columns[i];
        char *text = NULL;
        if (read_attribute(in, column->name, in->text_type, &text))
            status = st_row_set_text(column, &results->run, text, &results->pool, error);
        H5free_memory(text);
    }
    return status;
}

/* One table on its way into memory. */
typedef struct {
    const st_table *layout;
    hid_t group;
    int64_t row_count;
    char *rows;
    void *values; /* room for one column */
} sheet;

static st_status read_texts(const reader *in, const sheet *table, const st_column *column,
                            st_error *error) {
    char **texts = table->values;
    if (!read_dataset(table->group, column->name, in->text_type, table->row_count, texts))
        return damaged(table->layout->name, column->name, error);
    st_status status = ST_OK;
    for (int64_t i = 0; i < table->row_count; i++) {
        void *row = table->rows + (size_t)i * table->layout->row_size;
        if (status == ST_OK)
            status = st_row_set_text(column, row, texts[i], &in->results->pool, error);
        H5free_memory(texts[i]);
    }
    return status;
}

static st_status read_numbers(const sheet *table, const st_column *column, st_error *error) {
    hid_t type = column->type == ST_COLUMN_NUMBER ? H5T_NATIVE_DOUBLE : H5T_NATIVE_INT64;
    if (!read_dataset(table->group, column->name, type, table->row_count, table->values))
        return damaged(table->layout->name, column->name, error);
    for (int64_t i = 0; i < table->row_count; i++) {
        void *row = table->rows + (size_t)i * table->layout->row_size;
        if (column->type == ST_COLUMN_NUMBER)
            ST_FIELD(double, row, column) = ((const double *)table->values)[i];
        else if (column->type == ST_COLUMN_INTEGER)
            ST_FIELD(int64_t, row, column) = ((const int64_t *)table->values)[i];
        else
            ST_FIELD(bool, row, column) = ((const int64_t *)table->values)[i] != 0;
    }
    return ST_OK;
}

static st_status read_columns(const reader *in, const sheet *table, st_error *error) {
    const st_table *layout = table->layout;
    for (int64_t i = 0; i < table->row_count; i++)
        st_row_clear(layout, table->rows + (size_t)i * layout->row_size);
    for (int c = 0; c < layout->column_count; c++) {
        const st_column *column = &layout->columns[c];
        if (!column->required && H5Lexists(table->group, column->name, H5P_DEFAULT) == 0)
            continue;
        bool numeric = column->type == ST_COLUMN_INTEGER || column->type == ST_COLUMN_NUMBER ||
                       column->type == ST_COLUMN_FLAG;
        ST_TRY(numeric ? read_numbers(table, column, error) : read_texts(in, table, column, error));
    }
    return ST_OK;
}

static st_status count_rows(sheet *table, st_error *error) {
    const st_column *column = table->layout->columns;
    while (!column->required)
        column++;
    hid_t dataset = H5Dopen2(table->group, column->name, H5P_DEFAULT);
    table->row_count = count_elements(H5Dget_space(dataset));
    H5Dclose(dataset);
    if (table->row_count < 0)
        return damaged(table->layout->name, column->name, error);
    if (table->row_count > MAX_ROWS)
        return ST_FAIL(error, ST_BAD_INPUT, "/%s has %" PRId64 " rows; the limit is %d",
                       table->layout->name, table->row_count, MAX_ROWS);
    return ST_OK;
}

/* `items` is the address of a list's pointer, as for `st_pool_reserve`. */
static st_status read_table(const reader *in, const st_table *layout, void *items, int32_t *count,
                            int32_t *capacity, st_error *error) {
    sheet table = {.layout = layout, .group = H5Gopen2(in->file, layout->name, H5P_DEFAULT)};
    st_status status = count_rows(&table, error);
    if (status == ST_OK) {
        table.values = calloc((size_t)table.row_count + 1, sizeof(int64_t));
        if (!table.values || !st_pool_reserve(&in->results->pool, items, capacity, table.row_count,
                                              layout->row_size))
            status = ST_OUT_OF_MEMORY(error);
    }
    if (status == ST_OK) {
        memcpy(&table.rows, items, sizeof table.rows);
        *count = (int32_t)table.row_count;
        status = read_columns(in, &table, error);
    }
    free(table.values);
    H5Gclose(table.group);
    return status;
}

#define READ_TABLE(in, layout, list, error)                                                        \
    read_table(in, layout, &(list)->items, &(list)->count, &(list)->capacity, error)

static st_status read_plan(const reader *in, hid_t group, int64_t trial, st_error *error) {
    char name[24], *text = NULL;
    snprintf(name, sizeof name, "%" PRId64, trial);
    if (H5Lexists(group, name, H5P_DEFAULT) == 0)
        return ST_OK;
    if (!read_dataset(group, name, in->text_type, 1, &text))
        return damaged("plans", name, error);
    st_results *results = in->results;
    st_plan_row plan = {trial, st_text_to_utf8(&results->pool, text)};
    H5free_memory(text);
    if (!plan.json || !ST_PUSH(&results->pool, &results->plans, plan))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

/* In a file without that attribute, the trials that the time limit left untried say so. */
static bool was_cut_short(const reader *in) {
    int64_t cut_short = 0;
    if (read_attribute(in, "cut_short", H5T_NATIVE_INT64, &cut_short))
        return cut_short;
    for (int32_t i = 0; i < in->results->trials.count; i++)
        cut_short |= strcmp(in->results->trials.items[i].message, ST_TIME_LIMIT_MESSAGE) == 0;
    return cut_short;
}

static st_status read_contents(const reader *in, st_error *error) {
    st_results *results = in->results;
    ST_TRY(check_format(in, error));
    ST_TRY(read_attributes(in, error));
    ST_TRY(READ_TABLE(in, &st_trial_table, &results->trials, error));
    results->cut_short = was_cut_short(in);
    ST_TRY(READ_TABLE(in, &st_sample_table, &results->samples, error));
    ST_TRY(READ_TABLE(in, &st_rank_table, &results->ranks, error));
    if (H5Lexists(in->file, st_baseline_table.name, H5P_DEFAULT) != 0) /* older files have none */
        ST_TRY(READ_TABLE(in, &st_baseline_table, &results->baselines, error));
    ST_TRY(st_store_read_flows(in->file, in->text_type, results, error));
    hid_t plans = H5Gopen2(in->file, "plans", H5P_DEFAULT);
    st_status status = ST_OK;
    for (int32_t i = 0; i < results->trials.count && status == ST_OK; i++)
        status = read_plan(in, plans, results->trials.items[i].id, error);
    H5Gclose(plans);
    return status;
}

static st_status open_file(const char *path, hid_t *file, st_error *error) {
    struct stat info;
    if (stat(path, &info) != 0 || access(path, R_OK) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s", strerror(errno));
    if (!S_ISREG(info.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "not a regular file");
    if (info.st_size == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the file is empty");
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 10, 7) && !(H5_VERS_MINOR == 12 && H5_VERS_RELEASE == 0)
    H5Pset_file_locking(access, false, true); /* it fails on many cluster file systems */
#endif
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    H5Pclose(access);
    if (*file >= 0)
        return ST_OK;
    if (H5Fis_hdf5(path) > 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the HDF5 file is truncated or damaged");
    return ST_FAIL(error, ST_BAD_INPUT, "not a steptune results file: it is not HDF5");
}

static st_status open_reader(const char *path, reader *in, st_error *error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    ST_TRY(open_file(path, &in->file, error));
    in->text_type = H5Tcopy(H5T_C_S1);
    H5Tset_size(in->text_type, H5T_VARIABLE);
    H5Tset_cset(in->text_type, H5T_CSET_UTF8);
    return ST_OK;
}

static void close_reader(const reader *in) {
    H5Tclose(in->text_type);
    H5Fclose(in->file);
}

bool st_results_recognize(const char *path) {
    reader in = {0};
    if (open_reader(path, &in, &(st_error){0}) != ST_OK)
        return false;
    bool ours = is_ours(&in);
    close_reader(&in);
    return ours;
}

st_status st_results_read(const char *path, st_results *results, st_error *error) {
    reader in = {.results = results};
    st_status status = open_reader(path, &in, error);
    if (status == ST_OK) {
        status = read_contents(&in, error);
        close_reader(&in);
    }
    if (status != ST_OK) {
        st_results_release(results);
        st_error_locate(error, "%s", path);
    }
    return status;
}
