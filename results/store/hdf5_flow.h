/* /gradient_flow/ in the results file. `file` and `text_type` are HDF5's handles. */
#pragma once

#include "results/results.h"

/* ST_FAILED if HDF5 does. Its caller has the message. */
st_status st_store_write_flows(int64_t file, int64_t text_type, const st_results *results);
st_status st_store_read_flows(int64_t file, int64_t text_type, st_results *results,
                              st_error *error);
