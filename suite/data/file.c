/* The data file, through the HDF5 library. */
#include "suite/data/file.h"

#include "suite/data/chunks.h"
#include "suite/data/links.h"
#include "suite/data/opening.h"
#include "suite/data/shards.h"

#include <hdf5.h>
#include <stdlib.h>
#include <string.h>

enum { BOOLS_AT_ONCE = 4096 };

struct st_data_file {
    hid_t handle;
    st_pool pool;
    st_texts shards;
    ST_LIST(hid_t) datasets; /* open ones; HDF5 would not list those behind external links */
};

st_status st_data_file_open(const char *path, st_data_file **file, st_error *error) {
    hid_t handle;
    ST_TRY(st_open_hdf5(path, &handle, error));
    st_data_file *opened = calloc(1, sizeof *opened);
    if (!opened) {
        H5Fclose(handle);
        return ST_OUT_OF_MEMORY(error);
    }
    opened->handle = handle;
    *file = opened;
    return ST_OK;
}

void st_data_file_close(st_data_file *file) {
    if (!file)
        return;
    for (int32_t i = 0; i < file->datasets.count; i++)
        H5Dclose(file->datasets.items[i]);
    H5Fclose(file->handle);
    st_pool_release(&file->pool);
    free(file);
}

const st_texts *st_data_file_shards(const st_data_file *file) {
    return &file->shards;
}

bool st_data_file_has(const st_data_file *file, const char *path) {
    return H5Lexists(file->handle, path, H5P_DEFAULT) > 0;
}

typedef struct {
    st_pool *pool;
    st_texts *names;
    bool out_of_memory;
} listing;

static herr_t add_name(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    (void)group, (void)link;
    listing *list = context;
    const char *copy = st_pool_text(list->pool, name, strlen(name));
    list->out_of_memory = !copy || !ST_PUSH(list->pool, list->names, copy);
    return list->out_of_memory ? -1 : 0;
}

st_status st_data_file_list(const st_data_file *file, const char *group, st_pool *pool,
                            st_texts *names, st_error *error) {
    ST_TRY(st_follow_links(file->handle, group, pool, &(st_texts){0}, error));
    listing list = {pool, names, false};
    hid_t opened = H5Gopen2(file->handle, group, H5P_DEFAULT);
    if (opened >= 0) {
        H5Literate(opened, H5_INDEX_NAME, H5_ITER_INC, NULL, add_name, &list);
        H5Gclose(opened);
    }
    return list.out_of_memory ? ST_OUT_OF_MEMORY(error) : ST_OK;
}

static st_status read_shape(st_dataset *dataset, st_error *error) {
    hsize_t sizes[H5S_MAX_RANK];
    hid_t space = H5Dget_space(dataset->handle);
    int rank = H5Sget_simple_extent_dims(space, sizes, NULL);
    bool empty = H5Sget_simple_extent_type(space) == H5S_NULL;
    H5Sclose(space);
    if (rank < 0 || empty)
        return ST_FAIL(error, ST_BAD_INPUT, "%s has no shape", dataset->path);
    dataset->shape.rank = rank;
    for (int axis = 0; axis < rank && axis < ST_MAX_RANK; axis++)
        dataset->shape.sizes[axis] = (int64_t)sizes[axis];
    if (!st_shape_is_valid(&dataset->shape))
        return ST_FAIL(error, ST_BAD_INPUT, "%s has more than %d axes or 2^40 elements",
                       dataset->path, ST_MAX_RANK);
    return ST_OK;
}

/* A cache can only be given on opening, but its size depends on the dataset. */
static hid_t open_with_cache(hid_t file, const char *path) {
    hid_t dataset = H5Dopen2(file, path, H5P_DEFAULT), access_list = H5Pcreate(H5P_DATASET_ACCESS);
    if (dataset >= 0 && st_choose_chunk_cache(dataset, access_list)) {
        H5Dclose(dataset);
        dataset = H5Dopen2(file, path, access_list);
    }
    H5Pclose(access_list);
    return dataset;
}

st_status st_dataset_open(st_data_file *file, const char *path, st_dataset *dataset,
                          st_error *error) {
    ST_TRY(st_follow_links(file->handle, path, &file->pool, &file->shards, error));
    *dataset = (st_dataset){.path = path, .handle = open_with_cache(file->handle, path)};
    if (dataset->handle < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "%s is not a dataset", path);
    if (!ST_PUSH(&file->pool, &file->datasets, dataset->handle)) {
        H5Dclose(dataset->handle);
        return ST_OUT_OF_MEMORY(error);
    }
    if (st_check_shards(dataset->handle, &file->pool, &file->shards, error) != ST_OK) {
        st_error_locate(error, "%s", path);
        return error->status;
    }
    hid_t type = H5Dget_type(dataset->handle);
    H5T_class_t kind = H5Tget_class(type);
    H5Tclose(type);
    /* h5py stores booleans as an enumeration. */
    if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM)
        return ST_FAIL(error, ST_BAD_INPUT, "%s holds neither integers nor floats", path);
    dataset->is_float = kind == H5T_FLOAT;
    return read_shape(dataset, error);
}

/* The largest box that starts at element `first`, is contiguous in row-major order, and has no
 * more than `count` elements. Returns how many it has. */
static int64_t next_box(const st_shape *shape, int64_t first, int64_t count, hsize_t *corner,
                        hsize_t *sizes) {
    int64_t elements = 1;
    bool inner_axes_whole = true;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t size = shape->sizes[axis], start = first % size, taken = 1;
        if (inner_axes_whole)
            taken = size - start < count / elements ? size - start : count / elements;
        corner[axis] = (hsize_t)start;
        sizes[axis] = (hsize_t)taken;
        inner_axes_whole &= taken == size;
        elements *= taken;
        first /= size;
    }
    return elements;
}

static bool read_box(const st_dataset *dataset, hid_t type, const hsize_t *corner,
                     const hsize_t *sizes, void *elements) {
    hid_t from = H5Dget_space(dataset->handle);
    hid_t to = H5Screate_simple(dataset->shape.rank, sizes, NULL);
    bool read = (dataset->shape.rank == 0 ||
                 H5Sselect_hyperslab(from, H5S_SELECT_SET, corner, NULL, sizes, NULL) >= 0) &&
                H5Dread(dataset->handle, type, to, from, H5P_DEFAULT, elements) >= 0;
    H5Sclose(to);
    H5Sclose(from);
    return read;
}

static st_status read_numbers(const st_dataset *dataset, st_dtype dtype, int64_t first,
                              int64_t count, void *elements, st_error *error) {
    hid_t type = dtype == ST_F32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_INT64;
    for (int64_t done = 0; done < count;) {
        hsize_t corner[ST_MAX_RANK] = {0}, sizes[ST_MAX_RANK] = {0};
        int64_t taken = next_box(&dataset->shape, first + done, count - done, corner, sizes);
        if (!read_box(dataset, type, corner, sizes,
                      (char *)elements + done * st_dtype_bytes(dtype)))
            return ST_FAIL(error, ST_BAD_INPUT, "%s cannot be read: it is damaged", dataset->path);
        done += taken;
    }
    return ST_OK;
}

st_status st_dataset_read(const st_dataset *dataset, st_dtype dtype, int64_t first, int64_t count,
                          void *elements, st_error *error) {
    if (dtype != ST_BOOL)
        return read_numbers(dataset, dtype, first, count, elements, error);
    int64_t numbers[BOOLS_AT_ONCE] = {0};
    for (int64_t done = 0; done < count; done += BOOLS_AT_ONCE) {
        int64_t taken = count - done < BOOLS_AT_ONCE ? count - done : BOOLS_AT_ONCE;
        ST_TRY(read_numbers(dataset, ST_I64, first + done, taken, numbers, error));
        for (int64_t i = 0; i < taken; i++)
            ((uint8_t *)elements)[done + i] = numbers[i] != 0;
    }
    return ST_OK;
}
