/* Reads arrays of numbers from an HDF5 file, a piece at a time. Messages do not name the file. */
#pragma once

#include "core/base/pool.h"
#include "core/shape.h"

typedef struct st_data_file st_data_file;

typedef struct {
    const char *path; /* within the file */
    int64_t handle;
    bool is_float; /* else integers or booleans */
    st_shape shape;
} st_dataset;

st_status st_data_file_open(const char *path, st_data_file **file, st_error *error);
void st_data_file_close(st_data_file *file); /* and its datasets */

/* Every file in which the datasets that have been opened lie, or that links to one. */
const st_texts *st_data_file_shards(const st_data_file *file);

bool st_data_file_has(const st_data_file *file, const char *path);

/* The names in a group; none if there is no such group. */
st_status st_data_file_list(const st_data_file *file, const char *group, st_pool *pool,
                            st_texts *names, st_error *error);

/* Fails if a shard is missing. `path` must outlive the dataset. */
st_status st_dataset_open(st_data_file *file, const char *path, st_dataset *dataset,
                          st_error *error);

/* Converts elements [first, first + count), in row-major order, from any width and byte order. */
st_status st_dataset_read(const st_dataset *dataset, st_dtype dtype, int64_t first, int64_t count,
                          void *elements, st_error *error);
