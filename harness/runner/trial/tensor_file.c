/* HDF5 lays the file out, with every dataset contiguous, and is done before any value is known. The
 * values then go straight to their offsets, where a full disk is a plain error. */
#include "harness/runner/trial/tensor_file.h"

#include "results/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <hdf5.h>
#include <string.h>
#include <unistd.h>

struct st_tensor_file {
    const char *group;
    const st_binding *bindings;
    int32_t count;
    int descriptor;
    int64_t loss_offset;
    int64_t *offsets; /* of each tensor */
};

static st_status cannot_write(int cause, st_error *error) {
    return ST_FAIL(error, ST_FAILED, "cannot save the tensors: %s",
                   cause ? strerror(cause) : "HDF5 failed");
}

static bool add_dataset(hid_t file, const char *path, const st_shape *shape, int64_t *offset) {
    hsize_t sizes[ST_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        sizes[axis] = (hsize_t)shape->sizes[axis];
    hid_t space = shape->rank ? H5Screate_simple(shape->rank, sizes, NULL) : H5Screate(H5S_SCALAR);
    hid_t link = H5Pcreate(H5P_LINK_CREATE);
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE);
    hid_t dataset = H5I_INVALID_HID;
    if (H5Pset_create_intermediate_group(link, 1) >= 0 &&
        H5Pset_char_encoding(link, H5T_CSET_UTF8) >= 0 &&
        H5Pset_alloc_time(layout, H5D_ALLOC_TIME_EARLY) >= 0 &&
        H5Pset_fill_time(layout, H5D_FILL_TIME_NEVER) >= 0)
        dataset = H5Dcreate2(file, path, H5T_NATIVE_FLOAT, space, link, layout, H5P_DEFAULT);
    *offset = (int64_t)H5Dget_offset(dataset);
    H5Pclose(layout);
    H5Pclose(link);
    H5Sclose(space);
    return H5Dclose(dataset) >= 0;
}

static st_status add_datasets(st_pool *pool, hid_t hdf5, st_tensor_file *file, st_error *error) {
    if (!add_dataset(hdf5, "loss", &(st_shape){0}, &file->loss_offset))
        return cannot_write(errno, error);
    for (int32_t i = 0; i < file->count; i++) {
        const st_tensor *parameter = file->bindings[i].tensor;
        const char *path = st_pool_format(pool, "%s/%s", file->group, parameter->name);
        if (!path)
            return ST_OUT_OF_MEMORY(error);
        errno = 0;
        if (add_dataset(hdf5, path, &parameter->shape, &file->offsets[i]))
            continue;
        if (errno)
            return cannot_write(errno, error);
        return ST_FAIL(error, ST_BAD_INPUT,
                       "cannot save \"%s\": as a path in an HDF5 file, its name "
                       "clashes with another parameter's",
                       parameter->name);
    }
    return ST_OK;
}

static st_status lay_out(st_pool *pool, const char *path, st_tensor_file *file, st_error *error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 10, 7)
    H5Pset_file_locking(access, false, true); /* it fails on many cluster file systems */
#endif
    errno = 0;
    hid_t hdf5 = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    st_status status =
        hdf5 < 0 ? cannot_write(errno, error) : add_datasets(pool, hdf5, file, error);
    if (hdf5 >= 0 && H5Fclose(hdf5) < 0 && status == ST_OK)
        status = cannot_write(errno, error);
    H5Pclose(access);
    return status;
}

st_status st_tensor_file_create(st_pool *pool, const char *path, const char *group,
                                const st_binding *bindings, int32_t count, st_tensor_file **file,
                                st_error *error) {
    st_tensor_file *created = ST_NEW(pool, st_tensor_file, 1);
    if (!created || !(created->offsets = ST_NEW(pool, int64_t, count)))
        return ST_OUT_OF_MEMORY(error);
    created->group = group;
    created->bindings = bindings;
    created->count = count;
    ST_TRY(lay_out(pool, path, created, error));
    created->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (created->descriptor < 0)
        return cannot_write(errno, error);
    *file = created;
    return ST_OK;
}

static st_status write_floats(const st_tensor_file *file, int64_t offset, const float *values,
                              int64_t count, st_error *error) {
    if (lseek(file->descriptor, offset, SEEK_SET) < 0 ||
        !st_file_write_all(file->descriptor, values, (size_t)count * sizeof *values))
        return cannot_write(errno, error);
    return ST_OK;
}

st_status st_tensor_file_write(st_tensor_file *file, const st_piece *piece, st_error *error) {
    int64_t offset = file->offsets[piece->index] + piece->first * (int64_t)sizeof(float);
    return write_floats(file, offset, piece->values, piece->count, error);
}

st_status st_tensor_file_write_loss(st_tensor_file *file, double loss, st_error *error) {
    return write_floats(file, file->loss_offset, &(float){(float)loss}, 1, error);
}

void st_tensor_file_close(st_tensor_file *file) {
    if (file)
        close(file->descriptor);
}
