/* The files of --plan and of `plan -o`, for any runner. */
#pragma once

#include "strategies/knobs.h"

/* `is_ours` if our own executor is to run it. The caller owns `file`, even if this fails.
 * `budget_bytes` becomes the budget that the plan was made for, or 0. */
st_status st_plan_file_load(const char *path, bool is_ours, json_t **file, int64_t *budget_bytes,
                            st_error *error);

/* Adds to another runner's file what --plan needs to know of it. */
st_status st_plan_file_annotate(json_t *file, const st_candidate *candidate, int64_t budget_bytes,
                                st_error *error);

st_status st_plan_file_save(const char *path, const json_t *file, st_error *error);
