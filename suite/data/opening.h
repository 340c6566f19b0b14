/* Opens an HDF5 file of data for reading: the one that the user named, or a shard of it. */
#pragma once

#include "core/base/error.h"

#include <hdf5.h>

/* The caller closes it with H5Fclose. The message does not name the file. */
st_status st_open_hdf5(const char *path, hid_t *file, st_error *error);
