/* The HDF5 files of --save-gradients and --save-weights: /loss and /<group>/<name>, as float32. A
 * "/" in a name makes groups. It is written piece by piece, so no tensor is ever held whole. */
#pragma once

#include "harness/runner/trial/executor.h"

typedef struct st_tensor_file st_tensor_file;

/* Replaces the contents of `path` with room for the loss and for each binding's tensor. The handle
 * lives in the pool, and must be closed. */
st_status st_tensor_file_create(st_pool *pool, const char *path, const char *group,
                                const st_binding *bindings, int32_t count, st_tensor_file **file,
                                st_error *error);

st_status st_tensor_file_write(st_tensor_file *file, const st_piece *piece, st_error *error);
st_status st_tensor_file_write_loss(st_tensor_file *file, double loss, st_error *error);

/* Accepts NULL. Syncing the file is left to whoever named it. */
void st_tensor_file_close(st_tensor_file *file);
