/* What reading a chunked, compressed dataset takes: its filters, and a cache that suits it. */
#pragma once

#include "core/base/error.h"

#include <hdf5.h>

/* Teaches the HDF5 library to read h5py's LZF. */
void st_register_lzf(void);

/* Refuses a filter that the library lacks, by name. The message does not name the dataset. */
st_status st_check_filters(hid_t dataset, st_error *error);

/* Sets a cache in `access_list` with which reading in order unpacks each chunk once. False if the
 * dataset needs none. */
bool st_choose_chunk_cache(hid_t dataset, hid_t access_list);
