/* A dataset's values may lie in other files: behind an external link, in external storage, or in a
 * virtual dataset's sources. Where these are missing or too short, HDF5 reads zeros and reports
 * nothing. */
#pragma once

#include "core/base/pool.h"

#include <hdf5.h>

/* Fails unless every value can be read from where it is said to lie. Adds the files concerned, the
 * dataset's own among them, to `files`. */
st_status st_check_shards(hid_t dataset, st_pool *pool, st_texts *files, st_error *error);
