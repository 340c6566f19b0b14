/* Writes the results file. HDF5 builds it in memory and never touches the disk: a kill during an
 * append leaves a file unreadable, and on a full disk the library crashes at exit. */
#include "core/text/json.h"
#include "core/text/json_io.h"
#include "results/columns.h"
#include "results/store/file.h"
#include "results/store/hdf5_file.h"
#include "results/store/hdf5_flow.h"

#include <hdf5.h>
#include <hdf5_hl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGE_GROWTH_BYTES = 1 << 20 };

/* An HDF5 call that is given a failed call's handle fails too, so failures are only collected. */
typedef struct {
    hid_t file, text_type, scalar, ordered_group;
    bool failed, out_of_memory;
} writer;

/* One table. Plain 1-D columns that share a dimension scale open in h5py, pandas and xarray;
 * compound and enumerated types do not. */
typedef struct {
    hid_t group, scale;
    hsize_t row_count;
    void *values; /* room for one column */
} sheet;

static hid_t check(writer *out, hid_t result) {
    out->failed |= result < 0;
    return result;
}

static void write_attribute(writer *out, hid_t owner, const char *name, hid_t type,
                            const void *value) {
    hid_t attribute = H5Acreate2(owner, name, type, out->scalar, H5P_DEFAULT, H5P_DEFAULT);
    check(out, H5Awrite(attribute, type, value));
    H5Aclose(attribute);
}

static void write_attributes(writer *out, const st_results *results) {
    const char *format = "steptune";
    int64_t version = ST_RESULTS_FORMAT_VERSION, complete = results->complete,
            cut_short = results->cut_short;
    write_attribute(out, out->file, "format", out->text_type, &format);
    write_attribute(out, out->file, "format_version", H5T_NATIVE_INT64, &version);
    write_attribute(out, out->file, "complete", H5T_NATIVE_INT64, &complete);
    write_attribute(out, out->file, "cut_short", H5T_NATIVE_INT64, &cut_short);
    for (int i = 0; i < st_run_table.column_count; i++) {
        const st_column *column = &st_run_table.columns[i];
        const char *text = st_row_text(column, &results->run);
        write_attribute(out, out->file, column->name, out->text_type, &text);
    }
}

static hid_t create_group(writer *out, const char *name) {
    return check(out, H5Gcreate2(out->file, name, H5P_DEFAULT, out->ordered_group, H5P_DEFAULT));
}

static hid_t stored_type(const writer *out, st_column_type type) {
    switch (type) {
    case ST_COLUMN_INTEGER:
        return H5T_NATIVE_INT64;
    case ST_COLUMN_NUMBER:
        return H5T_NATIVE_DOUBLE;
    case ST_COLUMN_FLAG:
        return H5T_NATIVE_INT8;
    default:
        return out->text_type;
    }
}

/* Stores `table->values`. The first column becomes the scale of the others. */
static void write_values(writer *out, sheet *table, const st_column *column) {
    hid_t type = stored_type(out, column->type);
    hid_t space = H5Screate_simple(1, &table->row_count, NULL);
    hid_t dataset =
        H5Dcreate2(table->group, column->name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Sclose(space);
    check(out, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, table->values));
    if (column->units)
        write_attribute(out, dataset, "units", out->text_type, &column->units);
    if (table->scale < 0) {
        table->scale = dataset;
        check(out, H5DSset_scale(dataset, column->name));
    } else {
        check(out, H5DSattach_scale(dataset, table->scale, 0));
        H5Dclose(dataset);
    }
}

static void gather_field(const st_column *column, const void *row, void *values, hsize_t index) {
    if (column->type == ST_COLUMN_INTEGER)
        ((int64_t *)values)[index] = ST_FIELD(const int64_t, row, column);
    else if (column->type == ST_COLUMN_NUMBER)
        ((double *)values)[index] = ST_FIELD(const double, row, column);
    else if (column->type == ST_COLUMN_FLAG)
        ((int8_t *)values)[index] = (int8_t)ST_FIELD(const bool, row, column);
    else
        ((const char **)values)[index] = st_row_text(column, row);
}

static void gather_member(st_column_type type, const json_t *member, void *values, hsize_t index) {
    if (type == ST_COLUMN_INTEGER)
        ((int64_t *)values)[index] = member ? json_integer_value(member) : -1;
    else if (type == ST_COLUMN_NUMBER)
        ((double *)values)[index] = member ? json_number_value(member) : NAN;
    else if (type == ST_COLUMN_FLAG)
        ((int8_t *)values)[index] = (int8_t)json_is_true(member);
    else
        ((const char **)values)[index] = json_is_string(member) ? json_string_value(member) : "";
}

static st_column_type member_type(const json_t *objects, const char *name) {
    st_column_type type = ST_COLUMN_INTEGER;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const json_t *member = json_object_get(json_array_get(objects, i), name);
        if (json_is_string(member))
            return ST_COLUMN_TEXT;
        if (json_is_boolean(member))
            return ST_COLUMN_FLAG;
        if (json_is_real(member))
            type = ST_COLUMN_NUMBER;
    }
    return type;
}

/* A column for each member of the objects in `column`: this is how knobs get theirs. */
static void write_members(writer *out, sheet *table, const st_column *column, const char *rows,
                          size_t row_size) {
    json_t *objects = json_array(), *members = json_object(); /* of the latter, only keys count */
    json_t *by_text = json_object(); /* candidates recur under each workload and budget */
    for (hsize_t i = 0; objects && members && by_text && i < table->row_count; i++) {
        const char *text = st_row_text(column, rows + i * row_size);
        json_t *object = json_incref(json_object_get(by_text, text));
        out->out_of_memory |= !object && !st_json_parse(text, &object);
        if (!json_is_object(object)) {
            out->failed = true;
            json_decref(object);
            continue;
        }
        members = st_json_merge(members, json_incref(object));
        by_text = st_json_put(by_text, text, json_incref(object));
        objects = st_json_append(objects, object);
    }
    out->out_of_memory |= !objects || !members || !by_text;
    json_decref(by_text);
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at)) {
        const char *name = json_object_iter_key(at);
        st_column member = {.name = name, .type = member_type(objects, name)};
        for (hsize_t i = 0; i < table->row_count; i++)
            gather_member(member.type, json_object_get(json_array_get(objects, i), name),
                          table->values, i);
        write_values(out, table, &member);
    }
    json_decref(members);
    json_decref(objects);
}

static void write_table(writer *out, const st_table *layout, const void *rows, int32_t count) {
    sheet table = {.scale = H5I_INVALID_HID, .row_count = (hsize_t)count};
    table.values = calloc((size_t)count + 1, sizeof(int64_t));
    if (!table.values) {
        out->out_of_memory = true;
        return;
    }
    table.group = create_group(out, layout->name);
    for (int c = 0; c < layout->column_count; c++) {
        const st_column *column = &layout->columns[c];
        for (hsize_t i = 0; i < table.row_count; i++)
            gather_field(column, (const char *)rows + i * layout->row_size, table.values, i);
        write_values(out, &table, column);
        if (column->type == ST_COLUMN_OBJECT)
            write_members(out, &table, column, rows, layout->row_size);
    }
    H5Dclose(table.scale);
    H5Gclose(table.group);
    free(table.values);
}

static void write_plans(writer *out, const st_results *results) {
    hid_t group = create_group(out, "plans");
    for (int32_t i = 0; i < results->plans.count; i++) {
        const st_plan_row *plan = &results->plans.items[i];
        char name[24];
        snprintf(name, sizeof name, "%" PRId64, plan->trial);
        hid_t dataset = H5Dcreate2(group, name, out->text_type, out->scalar, H5P_DEFAULT,
                                   H5P_DEFAULT, H5P_DEFAULT);
        check(out, H5Dwrite(dataset, out->text_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, &plan->json));
        H5Dclose(dataset);
    }
    H5Gclose(group);
}

/* Tracking the order of creation makes readers list the columns as the tables do. */
static hid_t ordered_properties(writer *out, hid_t kind) {
    hid_t properties = H5Pcreate(kind);
    check(out,
          H5Pset_link_creation_order(properties, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    return properties;
}

static void open_writer(writer *out) {
    hid_t creation = ordered_properties(out, H5P_FILE_CREATE), access = H5Pcreate(H5P_FILE_ACCESS);
    check(out, H5Pset_fapl_core(access, IMAGE_GROWTH_BYTES, false));
    /* HDF5 first looks for a file of this name, so it is one that cannot exist. */
    out->file = check(out, H5Fcreate("/dev/null/results", H5F_ACC_TRUNC, creation, access));
    H5Pclose(access);
    H5Pclose(creation);
    out->ordered_group = ordered_properties(out, H5P_GROUP_CREATE);
    out->scalar = H5Screate(H5S_SCALAR);
    out->text_type = H5Tcopy(H5T_C_S1);
    check(out, H5Tset_size(out->text_type, H5T_VARIABLE));
    check(out, H5Tset_cset(out->text_type, H5T_CSET_UTF8));
}

/* Returns the file's bytes, to be freed, or NULL if anything failed. */
static void *close_writer(writer *out, size_t *length) {
    check(out, H5Fflush(out->file, H5F_SCOPE_GLOBAL));
    ssize_t size = out->failed || out->out_of_memory ? -1 : H5Fget_file_image(out->file, NULL, 0);
    void *image = size > 0 ? malloc((size_t)size) : NULL;
    out->out_of_memory |= size > 0 && !image;
    if (image && H5Fget_file_image(out->file, image, (size_t)size) != size) {
        free(image);
        image = NULL;
    }
    H5Tclose(out->text_type);
    H5Sclose(out->scalar);
    H5Pclose(out->ordered_group);
    H5Fclose(out->file);
    *length = (size_t)size;
    return image;
}

st_status st_results_write(const st_results *results, const char *path, st_error *error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    writer out = {0};
    open_writer(&out);
    write_attributes(&out, results);
    write_table(&out, &st_trial_table, results->trials.items, results->trials.count);
    write_table(&out, &st_sample_table, results->samples.items, results->samples.count);
    write_table(&out, &st_rank_table, results->ranks.items, results->ranks.count);
    write_table(&out, &st_baseline_table, results->baselines.items, results->baselines.count);
    write_plans(&out, results);
    st_status flows = st_store_write_flows(out.file, out.text_type, results);
    out.failed |= flows != ST_OK;
    out.out_of_memory |= flows == ST_NO_MEMORY;
    size_t length;
    void *image = close_writer(&out, &length);
    if (out.out_of_memory)
        return ST_FAIL(error, ST_NO_MEMORY, "cannot write %s: out of memory", path);
    if (!image)
        return ST_FAIL(error, ST_FAILED, "cannot write %s: HDF5 could not build it in memory",
                       path);
    st_status status = st_file_replace(path, image, length, error);
    free(image);
    return status;
}
