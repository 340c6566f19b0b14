/* The results file: HDF5, laid out as docs/reference/results.md describes. */
#pragma once

#include "results/results.h"

/* Replaces the file, whole or not at all. */
st_status st_results_write(const st_results *results, const char *path, st_error *error);

/* True for a results file of any format version. */
bool st_results_recognize(const char *path);

/* Fills empty results. Fails with ST_BAD_INPUT on a file that is foreign, damaged or of a newer
 * format, and leaves the results empty. */
st_status st_results_read(const char *path, st_results *results, st_error *error);
