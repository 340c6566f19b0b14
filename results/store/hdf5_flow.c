/* A group for each workload, which also has the workload's name as an attribute, since a link's
 * name cannot hold every text. */
#include "results/store/hdf5_flow.h"

#include "core/text/utf8.h"

#include <hdf5.h>
#include <hdf5_hl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GROUP "gradient_flow"

enum { MAX_VALUES = 100 * 1000 * 1000 };

static bool write_array(hid_t group, const char *name, hid_t type, const st_shape *shape,
                        const void *values) {
    hsize_t sizes[] = {(hsize_t)shape->sizes[0], (hsize_t)shape->sizes[1]};
    return H5LTmake_dataset(group, name, shape->rank, sizes, type, values) >= 0;
}

static bool write_text_attribute(hid_t owner, const char *path, const char *name, hid_t text_type,
                                 const char *text) {
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate_by_name(owner, path, name, text_type, scalar, H5P_DEFAULT,
                                        H5P_DEFAULT, H5P_DEFAULT);
    bool written = H5Awrite(attribute, text_type, &text) >= 0;
    H5Aclose(attribute);
    H5Sclose(scalar);
    return written;
}

static bool can_name_a_link(const char *name) {
    return *name && strcmp(name, ".") != 0 && !strchr(name, '/');
}

/* Where two names come to the same link, as "a/b" and "a_b" do, the later gets a number. The caller
 * frees it. NULL when memory runs out. */
static char *name_link(hid_t parent, const char *workload) {
    enum { NUMBER_BYTES = 16 };
    const char *name = *workload && strcmp(workload, ".") != 0 ? workload : "_";
    size_t length = strlen(name);
    char *link = malloc(length + NUMBER_BYTES);
    if (!link)
        return NULL;
    memcpy(link, name, length + 1);
    for (char *slash = link; (slash = strchr(slash, '/'));)
        *slash = '_';
    for (int number = 2; H5Lexists(parent, link, H5P_DEFAULT) > 0; number++)
        snprintf(link + length, NUMBER_BYTES, "_%d", number);
    return link;
}

static st_status write_flow(hid_t parent, hid_t text_type, const st_flow_row *row) {
    char *link = name_link(parent, row->workload);
    if (!link)
        return ST_NO_MEMORY;
    hid_t group = H5Gcreate2(parent, link, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    free(link);
    bool written =
        write_text_attribute(group, ".", "workload", text_type, row->workload) &&
        write_array(group, "layer", text_type, &ST_SHAPE(row->flow.layer_count), row->flow.layers);
    for (int i = 0; written && i < ST_FLOW_ARRAYS; i++) {
        st_flow_array array = st_flow_array_at(&row->flow, i);
        written = write_array(group, array.name, H5T_NATIVE_DOUBLE, &array.shape, *array.values) &&
                  write_text_attribute(group, array.name, "units", text_type,
                                       strstr(array.name, "score") ? "decades" : "1");
    }
    H5Gclose(group);
    return written ? ST_OK : ST_FAILED;
}

st_status st_store_write_flows(int64_t file, int64_t text_type, const st_results *results) {
    hid_t group = H5Gcreate2(file, GROUP, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    st_status status = group >= 0 ? ST_OK : ST_FAILED;
    /* Names that can stand as they are come first, so that each has its own link. */
    for (int pass = 0; pass < 2; pass++)
        for (int32_t i = 0; status == ST_OK && i < results->flows.count; i++)
            if (can_name_a_link(results->flows.items[i].workload) == (pass == 0))
                status = write_flow(group, text_type, &results->flows.items[i]);
    H5Gclose(group);
    return status;
}

/* Negative if there is no such dataset. */
static int64_t count_values(hid_t group, const char *name) {
    hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT), space = H5Dget_space(dataset);
    int64_t count = H5Sget_simple_extent_npoints(space);
    H5Sclose(space);
    H5Dclose(dataset);
    return count;
}

static st_status damaged(st_error *error) {
    return ST_FAIL(error, ST_BAD_INPUT, "the file is damaged: cannot read /" GROUP);
}

static st_status read_names(hid_t group, hid_t text_type, st_pool *pool, st_flow_row *row,
                            st_error *error) {
    char *workload = NULL, **names = (char **)row->flow.layers;
    hid_t attribute = H5Aopen(group, "workload", H5P_DEFAULT), space = H5Aget_space(attribute);
    bool read = H5Sget_simple_extent_npoints(space) == 1 &&
                H5Aread(attribute, text_type, &workload) >= 0 &&
                H5LTread_dataset(group, "layer", text_type, names) >= 0;
    bool copied = (row->workload = st_text_to_utf8(pool, workload)) != NULL;
    H5free_memory(workload);
    H5Sclose(space);
    H5Aclose(attribute);
    for (int32_t i = 0; i < row->flow.layer_count; i++) {
        char *stored = names[i];
        copied &= (names[i] = st_text_to_utf8(pool, stored)) != NULL;
        H5free_memory(stored);
    }
    return !read ? damaged(error) : copied ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status read_flow(hid_t group, hid_t text_type, st_results *results, st_error *error) {
    int64_t layers = count_values(group, "layer");
    int64_t steps = count_values(group, "vanishing_gradient_score");
    if (layers <= 0 || steps <= 0 || layers > MAX_VALUES / steps)
        return damaged(error);
    st_flow_row row;
    if (!st_flow_allocate(&results->pool, (int32_t)layers, (int32_t)steps, &row.flow))
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(read_names(group, text_type, &results->pool, &row, error));
    for (int i = 0; i < ST_FLOW_ARRAYS; i++) {
        st_flow_array array = st_flow_array_at(&row.flow, i);
        if (count_values(group, array.name) != st_shape_elements(&array.shape) ||
            H5LTread_dataset_double(group, array.name, *array.values) < 0)
            return damaged(error);
    }
    return ST_PUSH(&results->pool, &results->flows, row) ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_store_read_flows(int64_t file, int64_t text_type, st_results *results,
                              st_error *error) {
    if (H5Lexists(file, GROUP, H5P_DEFAULT) == 0)
        return ST_OK;
    H5G_info_t info = {0};
    if (H5Gget_info_by_name(file, GROUP, &info, H5P_DEFAULT) < 0)
        return damaged(error);
    st_status status = ST_OK;
    for (hsize_t i = 0; status == ST_OK && i < info.nlinks; i++) {
        hid_t group = H5Oopen_by_idx(file, GROUP, H5_INDEX_NAME, H5_ITER_INC, i, H5P_DEFAULT);
        status = read_flow(group, text_type, results, error);
        H5Oclose(group);
    }
    return status;
}
