/* A path within an HDF5 file may lead through external links, and so through other files. */
#pragma once

#include "core/base/pool.h"

#include <hdf5.h>

/* Adds each file that holds such a link to `files`, unless it is there. Fails if the path ends
 * nowhere behind a link, but not if `file` itself simply lacks it. */
st_status st_follow_links(hid_t file, const char *path, st_pool *pool, st_texts *files,
                          st_error *error);
